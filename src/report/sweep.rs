//! The tables of `cotlake sweep`.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::cohort::{self, Scoring};
use super::estimates::{estimate_cells, estimate_text};
use super::plot;
use super::printer::{Report, Sheet, plain};
use crate::engine::Engine;
use crate::methods::{DEFAULT_GAMMA, Features};
use crate::stats::bootstrap::{Bootstrap, Estimate};
use crate::stats::folds::FOLDS;
use crate::stats::sweep::{self, Grid, Terms};
use crate::store::Store;

const DEFAULT_GRID: &str = "0:100:0.1";

/// The settings of a sweep.
#[derive(Clone, Debug, clap::Args)]
pub struct SweepSettings {
    /// The values of γ, with both ends. Entropy varies far less than the other terms, so reach far
    #[arg(long, value_name = "FROM:TO:STEP", default_value = DEFAULT_GRID, allow_hyphen_values = true)]
    gamma: Grid,
    #[command(flatten)]
    scoring: Scoring,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

impl SweepSettings {
    /// The defaults, but for the intervals.
    pub(super) fn with(bootstrap: Bootstrap) -> Result<Self> {
        Ok(Self {
            gamma: DEFAULT_GRID.parse().map_err(anyhow::Error::msg)?,
            scoring: Scoring::default(),
            bootstrap,
        })
    }
}

/// The results of a sweep.
pub struct Sweep {
    /// The metrics at each γ.
    pub curve: Report,
    /// The best γ, and what tuning it is worth on held-out questions.
    pub best: Report,
}

#[derive(Deserialize)]
struct TermsRow {
    trace_id: i64,
    motion: f64,
    entropy: f64,
}

/// Sweeps γ on every data set of the stores.
pub fn sweep(engine: &Engine, stores: &[Store], settings: &SweepSettings) -> Result<Sweep> {
    let scoring = &settings.scoring;
    let mut curve = scoring.report("gamma auroc aupr fpr95 auroc_within");
    let columns = "n best_gamma held_out_auroc held_out_low held_out_high untuned_auroc untuned_low untuned_high fold_gammas \
        at_edge auroc_within auroc_within_low auroc_within_high";
    let mut best = scoring.report(columns);
    let untuned = format!("at γ = {DEFAULT_GAMMA}");
    let mut summary =
        Sheet::new(["model", "data set", "n", "best γ", "held-out AUROC", &untuned, "γ by fold"]);
    let mut all = Vec::new();
    for (name, store) in cohort::named(stores)? {
        let features = Features::terms(engine, &store)?;
        let rows: Vec<TermsRow> = features.rows("SELECT trace_id, momentum + curvature AS motion, entropy FROM kinetics WHERE momentum + entropy IS NOT NULL")?;
        ensure!(
            !rows.is_empty() || !store.model().is_imported(),
            "no trace in {} has the terms of kinetics; import all layers, with logits, entropy or --head",
            store.root().display()
        );
        let rows: HashMap<i64, TermsRow> = rows.into_iter().map(|row| (row.trace_id, row)).collect();
        for cohort in cohort::cohorts(&name, &store, &features, scoring, &["question"])? {
            let terms = cohort.members.iter().filter_map(|member| {
                let row = rows.get(&member.trace_id)?;
                Some(Terms {
                    base: scoring.case(member, row.motion)?,
                    entropy: scoring.sign() * row.entropy,
                    fold: member.fold,
                })
            });
            let terms: Vec<Terms> = terms.collect();
            let points = sweep::curve(&terms, &settings.gamma, scoring.convention);
            let mut sheet = Sheet::new(
                ["γ", "AUROC", "AUPR", "FPR@95"]
                    .into_iter()
                    .chain((cohort.generators > 1).then_some(cohort::WITHIN)),
            );
            sheet.title = vec![cohort.title(), cohort.census()];
            for point in &points {
                let gamma = Value::from(point.gamma);
                curve.data.rows.push(
                    cohort
                        .keys()
                        .into_iter()
                        .chain([gamma.clone()])
                        .chain(point.metrics.map(Value::from))
                        .chain([point.within.into()])
                        .collect(),
                );
                let texts = point
                    .metrics
                    .into_iter()
                    .chain((cohort.generators > 1).then_some(point.within))
                    .map(|value| estimate_text(Estimate { value, interval: None }, false));
                sheet.rows.push([gamma].into_iter().chain(texts).collect());
            }
            let aurocs =
                Vec::from_iter(points.iter().filter_map(|point| Some((point.gamma, point.metrics[0]?))));
            sheet.plot = plot::curve(&format!("AUROC by γ, {}", sheet.title[0]), &aurocs);
            summary.plot.extend(sheet.plot.clone());
            curve.sheets.push(sheet);

            let held = sweep::held_out(&terms, &cohort.questions, &points, DEFAULT_GAMMA, settings.bootstrap);
            let chosen =
                held.chosen.map(|gamma| gamma.map_or("-".into(), |gamma| gamma.to_string())).join(" ");
            let mut row = cohort.keys();
            row.extend([terms.len().into(), held.gamma.into()]);
            row.extend(
                [held.auroc, held.untuned]
                    .into_iter()
                    .flat_map(estimate_cells)
                    .chain([chosen.as_str().into()]),
            );
            let edges = [settings.gamma.0.first(), settings.gamma.0.last()];
            let at_edge = held.gamma.map(|gamma| edges.contains(&Some(&gamma)));
            row.extend([at_edge.into()].into_iter().chain(estimate_cells(held.within)));
            best.data.rows.push(row);
            let (tuned, fixed) = (estimate_text(held.auroc, false), estimate_text(held.untuned, false));
            let (model, place) = (cohort.marked_model(), cohort.place());
            curve.notes.push(match (held.gamma, tuned.as_str(), fixed.as_str()) {
                (Some(gamma), Some(tuned), Some(fixed)) => format!(
                    "{model} on {place}: best γ {gamma}; held-out AUROC {tuned}, against {fixed} {untuned}."
                ),
                _ => format!(
                    "{model} on {place}: no best γ, since there are not both right and wrong answers."
                ),
            });
            let labels = terms.iter().map(|terms| terms.base.label());
            let edge = held.gamma.filter(|_| at_edge == Some(true)).map(|gamma| {
                let advice = "so a better one may lie beyond; widen --gamma";
                format!("{}: the best γ, {gamma}, is at the edge of the grid, {advice}.", cohort.name())
            });
            let within = (cohort.generators > 1).then(|| {
                format!(
                    "{}: held-out AUROC within generators {}.",
                    cohort.name(),
                    plain(&estimate_text(held.within, false))
                )
            });
            for note in [edge, within, settings.bootstrap.rare_class_note(&cohort.name(), labels)]
                .into_iter()
                .flatten()
            {
                curve.notes.push(note.clone());
                best.notes.push(note);
            }
            summary.rows.push(vec![
                model.into(),
                place.into(),
                terms.len().into(),
                held.gamma
                    .filter(|_| at_edge == Some(true))
                    .map_or(held.gamma.into(), |gamma| format!("{gamma:?} (edge)").into()),
                tuned,
                fixed,
                chosen.into(),
            ]);
            all.push(cohort);
        }
    }
    best.sheets.push(summary);
    let method = format!(
        "Held out: each of {FOLDS} folds of questions is scored at the γ that the others prefer. The curve's own peak is optimistic. \
         Only traces of one fold are compared, also at γ = {DEFAULT_GAMMA}, so that figure differs from the main table's."
    );
    for report in [&mut curve, &mut best] {
        report
            .notes
            .extend([method.clone(), scoring.note()].into_iter().chain(cohort::reader_note(all.iter())));
        cohort::add_shortfalls(report, stores)?;
    }
    // The curve has a thousand rows, so it gets these columns only where they say something.
    for name in ["missing_questions", "auroc_within"] {
        let at = curve.data.columns.iter().position(|column| column == name);
        if let Some(at) = at.filter(|&at| curve.data.rows.iter().all(|row| row[at].is_null() || row[at] == 0))
        {
            curve.data.columns.remove(at);
            curve.data.rows.iter_mut().for_each(|row| drop(row.remove(at)));
        }
    }
    Ok(Sweep { curve, best })
}

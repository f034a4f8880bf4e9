//! The tables of `cotlake sweep`.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use cotlake_core::stats::FOLDS;
use cotlake_core::stats::sweep::{self, Grid, Terms};
use cotlake_query::{DEFAULT_GAMMA, Engine, Features};
use serde::Deserialize;

use crate::cohort::{self, Cohort, Member, NamedStore};
use crate::{Column, EvalOptions, Layout, Table, TableBuilder, row};

const DEFAULT_GRID: &str = "0:100:0.1";

/// The settings of a sweep.
#[derive(Clone, Debug, clap::Args)]
pub struct SweepSettings {
    /// The values of γ, with both ends. Entropy varies far less than the other terms, so reach far
    #[arg(long, value_name = "FROM:TO:STEP", default_value = DEFAULT_GRID, allow_hyphen_values = true)]
    gamma: Grid,
    #[command(flatten)]
    options: EvalOptions,
}

impl SweepSettings {
    /// Settings that sweep the default grid of γ.
    pub fn with(options: EvalOptions) -> Result<Self> {
        Ok(Self { gamma: DEFAULT_GRID.parse().map_err(anyhow::Error::msg)?, options })
    }
}

/// The results of a sweep.
pub struct Sweep {
    /// The metrics at each γ.
    pub curve: Table,
    /// The best γ, and the AUROC on held-out questions with and without tuning γ.
    pub best: Table,
}

#[derive(Deserialize)]
struct TermsRow {
    trace_id: i64,
    motion: f64,
    entropy: f64,
}

/// Adds a cohort's points to `curve`, and its best γ to `best`.
fn add(
    curve: &mut TableBuilder,
    best: &mut TableBuilder,
    cohort: &Cohort,
    terms: &[Terms],
    settings: &SweepSettings,
) {
    let SweepSettings { gamma: grid, options } = settings;
    let base = row! { cohort.row(); plot_title: format!("AUROC by γ, {}", cohort.title()) };
    let points = sweep::curve(terms, grid, options.convention);
    for point in &points {
        let row = row! { base; gamma: point.gamma, auroc_within: point.within };
        curve.rows.push(row.with(&["auroc", "aupr", "fpr95"], point.metrics));
    }
    let held = sweep::held_out(terms, &cohort.questions, &points, DEFAULT_GAMMA, options.bootstrap);
    let at_edge = held.gamma.map(|gamma| [grid.0.first(), grid.0.last()].contains(&Some(&gamma)));
    best.rows.push(row! {
        base;
        n: terms.len(), best_gamma: held.gamma, at_edge: at_edge, edge: at_edge.filter(|&edge| edge).map(|_| " (edge)"),
        held_out: held.auroc, held_out_auroc: held.auroc.value, untuned: held.untuned, untuned_auroc: held.untuned.value,
        fold_gammas: held.chosen.map(|gamma| gamma.map_or("-".into(), |gamma| gamma.to_string())).join(" "), auroc_within: held.within,
    });
    let (title, name) = (cohort.title(), cohort.name());
    curve.note(match held.gamma {
        Some(gamma) => format!(
            "{title}: best γ {gamma}; held-out AUROC {}, against {} at γ = {DEFAULT_GAMMA}.",
            held.auroc, held.untuned
        ),
        None => format!("{title}: no best γ, since there are not both right and wrong answers."),
    });
    let edge = held.gamma.filter(|_| at_edge == Some(true)).map(|gamma| {
        format!("{name}: the best γ, {gamma}, is at the edge of the grid, so a better one may lie beyond; widen --gamma.")
    });
    let within =
        (cohort.generators > 1).then(|| format!("{name}: held-out AUROC within generators {}.", held.within));
    let rare = options.bootstrap.rare_class_note(&name, terms.iter().map(|terms| terms.base.label()));
    for note in [edge, within, rare].into_iter().flatten() {
        curve.note(&note);
        best.note(note);
    }
}

/// Sweeps γ on every data set of the stores.
pub fn sweep(engine: &Engine, stores: &[NamedStore], settings: &SweepSettings) -> Result<Sweep> {
    let options = &settings.options;
    let plot = Layout { title: &["plot_title"], plot: Some(["gamma", "auroc"]), ..Layout::default() };
    let metrics = [("auroc", "AUROC"), ("aupr", "AUPR"), ("fpr95", "FPR@95")]
        .map(|(name, heading)| Column::value(name, heading));
    let shown = [Column::plain("gamma", "γ")].into_iter().chain(metrics).chain([cohort::within_column()]);
    let mut curve = options
        .table("gamma auroc aupr fpr95 auroc_within", [Layout::new(cohort::TITLE, shown), plot.clone()]);
    let shown = [
        Column::plain("n", "n"),
        Column::plain("best_gamma", "best γ").with_remark("edge"),
        Column::estimate("held_out", "held-out AUROC"),
        Column::estimate("untuned", &format!("at γ = {DEFAULT_GAMMA}")),
        Column::plain("fold_gammas", "γ by fold"),
    ];
    let columns = "n best_gamma held_out_auroc held_out_low held_out_high untuned_auroc untuned_low untuned_high fold_gammas at_edge auroc_within±";
    let mut best = options.table(columns, [Layout::new(&[], cohort::key_columns().into_iter().chain(shown))]);
    let mut cohorts = Vec::new();
    for named @ NamedStore { store, .. } in stores {
        let catalog = Features::terms(engine, store)?.catalog();
        let rows: Vec<TermsRow> = catalog
            .rows("SELECT trace_id, momentum + curvature AS motion, entropy FROM kinetics WHERE momentum + entropy IS NOT NULL")?;
        ensure!(
            !rows.is_empty() || !store.model().is_imported(),
            "no trace in {} has the terms of kinetics; import all layers, with logits, entropy or --head",
            store.root().display()
        );
        let rows: HashMap<i64, TermsRow> = rows.into_iter().map(|row| (row.trace_id, row)).collect();
        let terms = |member: &Member| {
            let row = rows.get(&member.trace_id)?;
            let base = member.case(row.motion, options)?;
            Some(Terms { base, entropy: options.sign() * row.entropy, fold: member.fold })
        };
        for cohort in named.cohorts(&catalog, options, &["question"])? {
            let terms = Vec::from_iter(cohort.members.iter().filter_map(terms));
            add(&mut curve, &mut best, &cohort, &terms, settings);
            cohorts.push(cohort);
        }
    }
    let method = format!(
        "Held out: each of {FOLDS} folds of questions is scored at the γ that the others prefer. The curve's own peak is optimistic. \
         Only traces of one fold are compared, also at γ = {DEFAULT_GAMMA}, so that figure differs from the main table's."
    );
    let mut notes = vec![method, options.note("answer", options.positive_name())];
    notes.extend(cohort::foreign_traces_note(&cohorts).into_iter().chain(cohort::shortfalls(stores)?));
    [&mut curve, &mut best].into_iter().for_each(|table| table.notes.extend(notes.clone()));
    // The curve has about a thousand rows per cohort, so these two columns are dropped unless they apply.
    curve.columns.retain(|column| match column.as_str() {
        "auroc_within" => cohorts.iter().any(|cohort| cohort.generators > 1),
        "missing_questions" => cohorts.iter().any(|cohort| cohort.missing_questions > 0),
        _ => true,
    });
    let (curve, mut best) = (curve.finish()?, best.finish()?);
    best.companions.push(curve.clone());
    best.companions[0].layouts = vec![plot];
    Ok(Sweep { curve, best })
}

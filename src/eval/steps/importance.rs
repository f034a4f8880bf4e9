//! How well each step score finds the important steps, between chance and the noise ceiling.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use cotlake_core::stats::{Case, Curve, Ranking, Strata};
use cotlake_query::{Features, IMPORTANCE_LABELS};
use cotlake_store::GIVEN_RUN;
use serde::Deserialize;

use super::data::{CohortSteps, Step, StepMethod};
use crate::{Column, EvalOptions, Layout, TableBuilder, cohort, row};

/// The subsets of responses that are ranked separately, each with the value of `correct` that selects it.
const RESPONSES: [(&str, Option<bool>); 3] = [("all", None), ("right", Some(true)), ("wrong", Some(false))];
const METRICS: [&str; 4] = ["aupr", "precision_at_k", "auroc", "auroc_within"];
const DIFFERENCES: [&str; 2] = ["aupr_diff", "auroc_diff"];
/// The methods that the label `consequential` is made from.
const ADVANTAGES: [&str; 2] = ["advantage", "advantage_correct"];

#[derive(Deserialize)]
pub struct Label {
    trace_id: i64,
    step: i32,
    label: String,
    run: String,
    reward: String,
    important: bool,
    half_advantage: Option<f64>,
    half_consequential: Option<bool>,
}

/// A store's labels by their kind, run and reward, and then by step.
pub type Labels = BTreeMap<[String; 3], HashMap<(i64, i32), Label>>;

pub fn labels(features: &Features) -> Result<Labels> {
    let mut labels = Labels::new();
    for row in features.catalog().rows::<Label>(IMPORTANCE_LABELS)? {
        let source = [&row.label, &row.run, &row.reward].map(String::clone);
        labels.entry(source).or_default().insert((row.trace_id, row.step), row);
    }
    Ok(labels)
}

fn positive_name(options: &EvalOptions) -> &'static str {
    if options.right_is_positive() { "important" } else { "unimportant" }
}

/// An empty table, which is displayed with all, right and wrong responses side by side.
pub fn table(options: &EvalOptions, top: f64) -> TableBuilder {
    let shown = [
        Column::plain("scorer", "method"),
        Column::plain("n", "n"),
        Column::estimate("aupr", "{responses}: PR-AUC").repeated(),
        Column::value("precision_at_k", &format!("P@{top}%")).repeated(),
        Column::difference("aupr_diff", "all: Δ PR-AUC vs {baseline}").when("baseline"),
        cohort::within_column(),
    ];
    let columns = "label label_run reward responses method run n positives prevalence aupr± precision_at_k± auroc± \
        k own_traces positive reads_labels auroc_within± aupr_diff± auroc_diff± baseline trained";
    let layout = Layout::new(cohort::TITLE, shown).only("is_shown").pivot(&["scorer"], "responses", "-");
    let mut table = options.table(columns, [layout]);
    table.note(options.note("step", positive_name(options)));
    table.note(format!(
        "P@{top}% is the precision in the top {top}% of the steps. A signed score ranks by its size. The noise \
         ceiling ranks by the even rollouts and labels by the odd ones, so it has a prevalence of its own. \
         A difference is on the steps that both methods score."
    ));
    table
}

/// A step's score, and whether it counts as important.
type ScoreAndLabel<'a> = &'a dyn Fn(&Step, &Label) -> Option<(f64, bool)>;

/// A ranking of the steps in each subset of [`RESPONSES`].
type Rankings = [Ranking; RESPONSES.len()];

/// One displayed line: a method, its run, and its rankings.
struct Line<'a> {
    method: &'a str,
    run: &'a str,
    label: String,
    /// `None` for the prevalence and the noise ceiling.
    scorer: Option<&'a StepMethod>,
    rankings: Rankings,
    /// See [`CohortSteps::on_common`].
    common: Option<[Rankings; 2]>,
}

/// Whether a scorer is an advantage that may come from the same rollouts as the labels. Two runs with one seed
/// share their rollouts, so they are surely independent only if exactly one of them came with the input.
fn is_circular(scorer: &StepMethod, [kind, run, _]: &[String; 3]) -> bool {
    kind == "consequential"
        && (scorer.run == GIVEN_RUN) == (run == GIVEN_RUN)
        && ADVANTAGES.contains(&&*scorer.method)
}

fn lines<'a>(
    view: &'a CohortSteps,
    source @ [kind, run, _]: &'a [String; 3],
    labels: &HashMap<(i64, i32), Label>,
    baseline: Option<&StepMethod>,
) -> Vec<Line<'a>> {
    let rank = |case: ScoreAndLabel| {
        RESPONSES.map(|(_, ending)| {
            let steps = view.steps().filter(|(_, step)| ending.is_none() || step.correct == ending);
            let case = |(question, step): (u32, &Step)| {
                let (score, important) = case(step, labels.get(&(step.trace_id, step.step))?)?;
                Some(view.options.case(score, important, question, step.generator))
            };
            Ranking::new(steps.filter_map(case).collect())
        })
    };
    let bound = |method: &'a str, rankings| {
        let label = method.replace('_', " ");
        Line { method, run, label, scorer: None, rankings, common: None }
    };
    let rank_common = |own: &StepMethod, other: &StepMethod| {
        rank(&|step, label| other.of(step).and(Some((own.importance_of(step)?, label.important))))
    };
    let mut lines = vec![bound("prevalence", rank(&|_, label| Some((0.0, label.important))))];
    lines.extend(view.scorers.iter().filter(|scorer| !is_circular(scorer, source)).map(|&scorer| Line {
        method: &scorer.method,
        run: &scorer.run,
        label: scorer.label(),
        scorer: Some(scorer),
        rankings: rank_common(scorer, scorer),
        common: baseline.and_then(|baseline| view.on_common(scorer, baseline, rank_common)),
    }));
    lines.retain(|line| !line.rankings[0].is_empty());
    if kind == "consequential" {
        let rankings = rank(&|_, label| Some((label.half_advantage?.abs(), label.half_consequential?)));
        lines.push(bound("noise_ceiling", rankings));
    }
    lines
}

/// Adds a cohort's rows, for each kind of label that it has.
pub fn add(
    table: &mut TableBuilder,
    view: &CohortSteps,
    labels: &Labels,
    top: f64,
    asked: Option<&str>,
) -> Result<()> {
    let options = view.options;
    let before = table.rows.len();
    for (source, labels) in labels {
        if !view.steps().any(|(_, step)| labels.contains_key(&(step.trace_id, step.step))) {
            continue;
        }
        let baseline = view.baseline(asked)?;
        ensure!(
            !baseline.is_some_and(|baseline| is_circular(baseline, source)),
            "an advantage cannot be the --baseline of {}, since its labels are made from advantages",
            view.cohort.name()
        );
        let lines = lines(view, source, labels, baseline);
        let whole = &lines[0].rankings;
        let cells = lines.iter().flat_map(|line| (0..RESPONSES.len()).map(move |at| (line, at)));
        let cells =
            Vec::from_iter(cells.map(|(line, at)| (line, at, view.cohort.by_generator(&line.rankings[at]))));
        let is_baseline =
            |line: &Line| line.scorer.zip(baseline).is_some_and(|(own, other)| std::ptr::eq(own, other));
        let of_baseline = lines.iter().find(|line| is_baseline(line));
        let estimates = options.bootstrap.estimate(&view.cohort.questions, |weights| {
            let weight = |question: u32| weights[question as usize];
            let areas = |curve: &Curve| [curve.aupr(options.convention), curve.auroc()];
            let areas_of = |ranking: &Ranking| areas(&ranking.curve(weight));
            let reference = of_baseline.map(|line| line.rankings.each_ref().map(areas_of));
            let statistics = |(line, at, strata): &(&Line, usize, Strata)| {
                let curve = line.rankings[*at].curve(weight);
                let whole @ [aupr, auroc] = areas(&curve);
                let [own, other] = match (&line.common, reference) {
                    (Some(pair), _) => pair.each_ref().map(|rankings| areas_of(&rankings[*at])),
                    (None, Some(reference)) if line.scorer.is_some() && !is_baseline(line) => {
                        [whole, reference[*at]]
                    }
                    _ => Default::default(),
                };
                let [aupr_diff, auroc_diff] = [0, 1].map(|metric| Some(own[metric]? - other[metric]?));
                [
                    aupr,
                    curve.precision_in_top(top / 100.0),
                    auroc,
                    strata.auroc(weight),
                    aupr_diff,
                    auroc_diff,
                ]
            };
            cells.iter().flat_map(statistics).collect()
        });
        // The right or the wrong responses are displayed only if they have some of the steps, but not all.
        let is_shown = |at: usize| at == 0 || (1..whole[0].len()).contains(&whole[at].len());
        let [kind, run, reward] = source;
        let reward = Some(reward).filter(|reward| !reward.is_empty());
        let of_reward = reward.map_or(String::new(), |reward| format!(", reward {reward}"));
        let title = format!("{}: {kind} steps, run '{run}'{of_reward}", view.cohort.title());
        let mut counts = Vec::new();
        for (at, ranking) in whole.iter().enumerate().filter(|&(at, _)| is_shown(at)) {
            let (responses, labels) = (RESPONSES[at].0, ranking.cases().iter().map(Case::label));
            counts.push(format!("{responses}: {} of {} steps", ranking.positives(), ranking.len()));
            table
                .notes
                .on(&title, options.bootstrap.rare_class_note(&format!("{title} ({responses})"), labels));
        }
        let base = row! {
            view.row;
            title: title, census: counts.join("; "), label: kind, label_run: run, reward: reward, k: top, positive: positive_name(options),
            baseline: baseline.map(StepMethod::name),
        };
        let cells = cells.iter().zip(estimates.as_chunks::<{ METRICS.len() + DIFFERENCES.len() }>().0);
        for (&(line, at, _), &[metrics @ .., aupr_diff, auroc_diff]) in
            cells.filter(|(cell, _)| !whole[cell.1].is_empty())
        {
            let ranking = &line.rankings[at];
            let row = row! {
                base;
                responses: RESPONSES[at].0, is_shown: is_shown(at), method: line.method, run: line.run, scorer: &line.label,
                reads_labels: line.scorer.is_some_and(|own| own.reads_labels), trained: line.scorer.is_some_and(|own| own.is_trained),
                n: ranking.len(), positives: ranking.positives(), prevalence: ranking.prevalence(),
            };
            let fewest = ranking.fewest_questions();
            let row = row.with(&METRICS, metrics.map(|estimate| estimate.widen_metric(fewest)));
            table.rows.push(row.with(&DIFFERENCES, [aupr_diff, auroc_diff]));
        }
    }
    if table.rows.len() == before {
        table.note(format!(
            "No metrics for {}: it has no labels; add some with `cotlake measure STORE rollouts` or `necessity`.",
            view.cohort.title()
        ));
    }
    Ok(())
}

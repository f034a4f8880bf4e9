//! How well each step score finds the important steps, between chance and the noise ceiling.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use super::{Scorer, Step, View};
use crate::methods::{Features, IMPORTANCE_LABELS};
use crate::report::cohort::{Cohort, Scoring, WITHIN};
use crate::report::estimates::{estimate_cells, estimate_columns, estimate_text};
use crate::report::printer::{Report, Sheet};
use crate::stats::bootstrap::Estimate;
use crate::stats::ranking::{Case, Ranking, Strata};
use crate::store::GIVEN_RUN;

/// The responses that are ranked apart, each with whether they end right.
const RESPONSES: [(&str, Option<bool>); 3] = [("all", None), ("right", Some(true)), ("wrong", Some(false))];
const STATISTICS: [&str; 3] = ["aupr", "precision_at_k", "auroc"];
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
    for row in features.rows::<Label>(IMPORTANCE_LABELS)? {
        let source = [&row.label, &row.run, &row.reward].map(String::clone);
        labels.entry(source).or_default().insert((row.trace_id, row.step), row);
    }
    Ok(labels)
}

fn positive_name(scoring: &Scoring) -> &'static str {
    if scoring.sign() > 0.0 { "important" } else { "unimportant" }
}

/// An empty report with the columns for programs.
pub fn report(scoring: &Scoring, top: f64) -> Report {
    let leading = "label label_run reward responses method run n positives prevalence".split(' ');
    let statistics = STATISTICS.iter().flat_map(|name| estimate_columns(name));
    let columns =
        Cohort::key_columns(scoring).into_iter().chain(leading).map(str::to_owned).chain(statistics);
    let notes = vec![
        scoring.note_for(&format!("the step is {}", positive_name(scoring))),
        format!(
            "P@{top}% is the precision in the top {top}% of the steps. A signed score ranks by its size. The noise \
             ceiling ranks by the even rollouts and labels by the odd ones, so it has a prevalence of its own."
        ),
    ];
    Report {
        data: Sheet::new(
            columns
                .chain(["k", "own_traces", "positive", "reads_labels"].map(String::from))
                .chain(estimate_columns("auroc_within")),
        ),
        notes,
        sheets: Vec::new(),
    }
}

/// A step's score, and whether it counts as important.
type Casting<'a> = &'a dyn Fn(&Step, &Label) -> Option<(f64, bool)>;

/// One row for people: a method, its run, and its ranking of each kind of responses.
struct Line<'a> {
    method: &'a str,
    run: &'a str,
    label: String,
    reads_labels: bool,
    rankings: [Ranking; RESPONSES.len()],
}

fn lines<'a>(
    view: &'a View,
    [kind, run, _]: &'a [String; 3],
    labels: &HashMap<(i64, i32), Label>,
    scoring: &Scoring,
) -> Vec<Line<'a>> {
    let rank = |case: Casting| {
        RESPONSES.map(|(_, ending)| {
            let steps = view.steps().filter(|(_, step)| ending.is_none() || step.correct == ending);
            let case = |(question, step): (u32, &Step)| {
                let (score, important) = case(step, labels.get(&(step.trace_id, step.step))?)?;
                Some(Case {
                    score: scoring.sign() * score,
                    positive: important == (scoring.sign() > 0.0),
                    question,
                    generator: step.generator,
                })
            };
            Ranking::new(steps.filter_map(case).collect())
        })
    };
    let bound = |method: &'a str, rankings| Line {
        method,
        run,
        label: method.replace('_', " "),
        reads_labels: false,
        rankings,
    };
    // Two runs of one seed have the same rollouts, so only values from elsewhere are sure to be independent.
    let is_circular = |scorer: &Scorer| {
        kind == "consequential"
            && (scorer.run == GIVEN_RUN) == (run == GIVEN_RUN)
            && ADVANTAGES.contains(&&*scorer.method)
    };
    let mut lines = vec![bound("prevalence", rank(&|_, label| Some((0.0, label.important))))];
    lines.extend(view.scorers.iter().filter(|scorer| !is_circular(scorer)).map(|scorer| Line {
        method: &scorer.method,
        run: &scorer.run,
        label: scorer.label(),
        reads_labels: scorer.reads_labels,
        rankings: rank(&|step, label| Some((scorer.importance_of(step)?, label.important))),
    }));
    lines.retain(|line| !line.rankings[0].cases().is_empty());
    if kind == "consequential" && !lines.is_empty() {
        lines.push(bound(
            "noise_ceiling",
            rank(&|_, label| Some((label.half_advantage?.abs(), label.half_consequential?))),
        ));
    }
    lines
}

fn census(ranking: &Ranking) -> (usize, usize) {
    (ranking.cases().len(), ranking.cases().iter().filter(|case| case.positive).count())
}

/// Adds a cohort's rows, for each kind of label that it has.
pub fn add(report: &mut Report, view: &View, labels: &Labels, scoring: &Scoring, top: f64) {
    let before = report.sheets.len();
    for (source, labels) in labels {
        let lines = lines(view, source, labels, scoring);
        let Some(whole) = lines.first().map(|line| line.rankings.each_ref().map(census)) else { continue };
        let rankings = lines.iter().flat_map(|line| &line.rankings);
        let rankings = Vec::from_iter(rankings.map(|ranking| (ranking, view.cohort.by_generator(ranking))));
        let estimates = view.bootstrap.estimate(&view.cohort.questions, |weights| {
            let weight = |question: u32| weights[question as usize];
            let statistics = |(ranking, strata): &(&Ranking, Strata)| {
                let curve = ranking.curve(weight);
                [
                    curve.aupr(scoring.convention),
                    curve.precision_in_top(top / 100.0),
                    curve.auroc(),
                    strata.auroc(weight),
                ]
            };
            rankings.iter().flat_map(statistics).collect()
        });
        let mut estimates = estimates.as_chunks::<{ STATISTICS.len() + 1 }>().0.iter();
        let has_generators = view.cohort.generators > 1;
        // People need no second column of the same steps.
        let shown = |at: usize| at == 0 || (1..whole[0].0).contains(&whole[at].0);
        let kinds = || (0..RESPONSES.len()).filter(|&at| shown(at));
        let headings = kinds().flat_map(|at| [format!("{}: PR-AUC", RESPONSES[at].0), format!("P@{top}%")]);
        let mut sheet = Sheet::new(
            ["method", "n"]
                .map(String::from)
                .into_iter()
                .chain(headings)
                .chain(has_generators.then(|| WITHIN.to_owned())),
        );
        let [kind, run, reward] = source;
        let reward = if reward.is_empty() { String::new() } else { format!(", reward {reward}") };
        let counts: Vec<String> = kinds()
            .map(|at| format!("{}: {} of {} steps", RESPONSES[at].0, whole[at].1, whole[at].0))
            .collect();
        sheet.title =
            vec![format!("{}: {kind} steps, run '{run}'{reward}", view.cohort.title()), counts.join("; ")];
        for at in kinds() {
            let place = format!("{} ({})", sheet.title[0], RESPONSES[at].0);
            let cases = lines[0].rankings[at].cases();
            report.notes.extend(view.bootstrap.rare_class_note(&place, cases.iter().map(Case::label)));
        }
        for line in &lines {
            let mut cells: Vec<Value> =
                vec![line.label.as_str().into(), line.rankings[0].cases().len().into()];
            let mut within = None;
            for ((at, ranking), own) in line.rankings.iter().enumerate().zip(&mut estimates) {
                let own = own.map(|estimate| estimate.of_metric(ranking.fewest_questions()));
                within.get_or_insert(own[3]);
                if shown(at) {
                    cells.extend(
                        [own[0], Estimate { interval: None, ..own[1] }]
                            .map(|cell| estimate_text(cell, false)),
                    );
                }
                if whole[at].0 == 0 {
                    continue;
                }
                let (n, positives) = census(ranking);
                let mut row = view.cohort.keys();
                row.extend(
                    source.iter().map(|name| Some(name.as_str()).filter(|name| !name.is_empty()).into()),
                );
                row.extend([RESPONSES[at].0, line.method, line.run].map(Value::from));
                row.extend([n.into(), positives.into(), (positives as f64 / n as f64).into()]);
                row.extend(own[..3].iter().copied().flat_map(estimate_cells));
                row.extend([
                    top.into(),
                    view.cohort.own_traces.into(),
                    positive_name(scoring).into(),
                    line.reads_labels.into(),
                ]);
                row.extend(estimate_cells(own[3]));
                report.data.rows.push(row);
            }
            cells.extend(within.filter(|_| has_generators).map(|within| estimate_text(within, false)));
            sheet.rows.push(cells);
        }
        report.sheets.push(sheet);
    }
    if report.sheets.len() == before {
        report.notes.push(format!(
            "No metrics for {}: it has no labels; add some with `cotlake measure STORE rollouts` or `necessity`.",
            view.cohort.title()
        ));
    }
}

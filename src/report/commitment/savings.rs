//! What stopping at the commitment point would save and cost, over the threshold.

use serde_json::Value;

use super::Study;
use super::gather::{Block, Trace};
use crate::report::estimates::{estimate_cells, estimate_columns, estimate_text};
use crate::report::printer::{Report, Sheet};
use crate::stats::bootstrap::{Estimate, questions_among, weighted_mean};
use crate::stats::paired::mcnemar;

/// The thresholds are the multiples of one in so many. People see every second.
const POINTS: u32 = 20;
const STATISTICS: [(&str, &str); 5] = [
    ("stopped", "traces stopped"),
    ("tokens_saved", "tokens saved a trace"),
    ("share_saved", "share of reasoning"),
    ("accuracy", "accuracy"),
    ("accuracy_change", "change"),
];

/// The number of steps after which a trace stops, unless it runs to its end.
fn stop(trace: &Trace, threshold: f64) -> Option<usize> {
    trace.commitment(threshold).filter(|&prefix| prefix < trace.steps.len())
}

/// Whether a trace ends right with the rule and without. Only one with an answer forced at every prefix
/// counts, so that all thresholds are judged on the same traces.
fn outcomes(trace: &Trace, threshold: f64) -> Option<[bool; 2]> {
    let forced = trace.truncations()?;
    // A trace with a label and no gold answer has no forced answer that can be graded.
    let whole = forced[0].correct.and(trace.correct)?;
    Some([stop(trace, threshold).map_or(Some(whole), |prefix| forced[prefix].correct)?, whole])
}

/// The estimates in the order of [`STATISTICS`], the number of traces with outcomes, and McNemar's p.
fn point(study: &Study, block: &Block, threshold: f64) -> (Vec<Estimate>, usize, Option<f64>) {
    let list = |of: &dyn Fn(&Trace) -> Option<f64>| -> Vec<(u32, f64)> {
        block.traces.iter().filter_map(|trace| Some((trace.question, of(trace)?))).collect()
    };
    let after = |trace: &Trace, prefix: usize| trace.tokens.iter().skip(prefix).sum::<usize>() as f64;
    let lists = [
        list(&|trace| Some(stop(trace, threshold).is_some().into())),
        list(&|trace| Some(stop(trace, threshold).map_or(0.0, |prefix| after(trace, prefix)))),
        list(&|trace| Some(after(trace, 0))),
        list(&|trace| outcomes(trace, threshold).map(|[cut, _]| cut.into())),
        list(&|trace| outcomes(trace, threshold).map(|[cut, whole]| f64::from(cut) - f64::from(whole))),
    ];
    let all = study.bootstrap.estimate(&study.questions, |weights| {
        let [stopped, saved, all, accuracy, change] =
            lists.each_ref().map(|list| weighted_mean(list, weights));
        vec![
            stopped,
            saved,
            saved.zip(all.filter(|&all| all > 0.0)).map(|(saved, all)| saved / all),
            accuracy,
            change,
        ]
    });
    let [traces, graded] = [&lists[0], &lists[3]].map(questions_among);
    let estimates = vec![
        all[0].of_share(traces),
        all[1],
        all[2].of_share(traces),
        all[3].of_share(graded),
        all[4].of_difference(graded),
    ];
    let changes = &lists[4];
    let [gained, lost] = [1.0, -1.0].map(|change| changes.iter().filter(|own| own.1 == change).count());
    (estimates, changes.len(), (!changes.is_empty()).then(|| mcnemar(gained, lost)))
}

pub fn report(study: &Study) -> Report {
    let estimates = STATISTICS.iter().flat_map(|names| estimate_columns(names.0));
    let mut report = study.report(
        ["threshold", "n", "graded"].map(String::from).into_iter().chain(estimates).chain(["p".into()]),
    );
    let mut lacks_answers = false;
    for block in study.blocks.iter().filter(|block| !block.traces.is_empty()) {
        let mut sheet = Sheet::new(
            ["threshold"].into_iter().chain(STATISTICS.map(|names| names.1)).chain(["McNemar's p"]),
        );
        for index in 1..POINTS {
            let threshold = f64::from(index) / f64::from(POINTS);
            let (estimates, graded, p) = point(study, block, threshold);
            lacks_answers |= graded == 0;
            let census = format!("{} of {} traces have forced answers to grade", graded, block.traces.len());
            sheet.title = vec![format!("{}: stopping at the commitment point", block.title()), census];
            if index % 2 == 0 {
                let cells =
                    estimates.iter().enumerate().map(|(at, &estimate)| estimate_text(estimate, at == 4));
                sheet.rows.push(
                    [Value::from(threshold.to_string())].into_iter().chain(cells).chain([p.into()]).collect(),
                );
            }
            let mut row = block.keys();
            row.extend([threshold.into(), block.traces.len().into(), graded.into()]);
            row.extend(estimates.into_iter().flat_map(estimate_cells).chain([p.into()]));
            report.data.rows.push(row);
        }
        report.sheets.push(sheet);
    }
    report.notes.push(
        "Stopping is with hindsight: the lens looks for an answer that is known only afterwards.".into(),
    );
    report.notes.extend(lacks_answers.then(|| {
        "Its accuracy needs gold answers, and the truncation of `measure STORE interventions`.".into()
    }));
    report
}

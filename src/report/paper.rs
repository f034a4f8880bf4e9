//! The metrics as people read them: a table for each cohort, or one that is laid out as in a paper.

use serde_json::Value;

use super::cohort;
use super::estimates::estimate_text;
use super::metrics::{Block, Line, fullest};
use super::printer::{Sheet, plain};
use crate::methods::REFERENCE;
use crate::stats::bootstrap::Estimate;

/// A metric's heading, how to get it, and the sign that makes higher better.
type Metric = (&'static str, fn(&Line) -> Estimate, f64);

const AUROC: Metric = ("AUROC", |line| line.auroc, 1.0);
const WITHIN: Metric = (cohort::WITHIN, |line| line.within, 1.0);
const AUPR: Metric = ("AUPR", |line| line.aupr, 1.0);
const FPR95: Metric = ("FPR@95", |line| line.fpr95, -1.0);

fn bare(estimate: Estimate) -> Estimate {
    Estimate { interval: None, ..estimate }
}

fn covers_fewer(line: &Line, lines: &[Line]) -> bool {
    lines.iter().any(|other| other.n > line.n)
}

/// Whether no line shows a better value, so that values that print alike are marked alike.
/// A method that covers fewer traces, or reads the labels, takes no part.
fn is_best(line: &Line, lines: &[Line], (_, metric, sign): Metric) -> bool {
    let shown = |line: &Line| {
        let value = metric(line).value.filter(|_| !line.reads_labels && !covers_fewer(line, lines));
        value.map(|value| (sign * value * 1000.0).round())
    };
    shown(line).is_some() && lines.iter().all(|other| shown(other) <= shown(line))
}

/// One cohort's table.
pub fn long((cohort, lines): &Block) -> Sheet {
    let mut metrics =
        vec![AUROC, AUPR, FPR95, ("PRR", |line| bare(line.prr), 1.0), ("ECE", |line| bare(line.ece), -1.0)];
    if cohort.generators > 1 {
        metrics.insert(1, WITHIN);
    }
    if cohort.counts()[0] > 0 {
        metrics.push(("AUROC, finished", |line| line.finished, 1.0));
    }
    let headings = metrics.iter().map(|metric| metric.0.to_owned());
    let mut sheet = Sheet::new(
        ["method".to_owned(), "n".to_owned()]
            .into_iter()
            .chain(headings)
            .chain([format!("Δ AUROC vs {REFERENCE}")]),
    );
    let chance = fullest(lines).and_then(Line::chance).map(|chance| format!("; chance AUPR {chance:.3}"));
    sheet.title = vec![cohort.title(), cohort.census() + &chance.unwrap_or_default()];
    for line in lines {
        let mut row: Vec<Value> = vec![line.label.as_str().into(), line.n.into()];
        for &metric in &metrics {
            sheet.best.extend(is_best(line, lines, metric).then_some((sheet.rows.len(), row.len())));
            row.push(estimate_text(metric.1(line), false));
        }
        row.push(if line.method == REFERENCE { "-".into() } else { estimate_text(line.difference, true) });
        sheet.rows.push(row);
    }
    sheet
}

fn distinct(all: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    all.filter(|item| seen.insert(item.clone())).collect()
}

/// Models and methods down, data sets across; and a table of the counts behind it.
pub fn wide(blocks: &[Block]) -> [Sheet; 2] {
    let metrics = |place: &str| {
        let has_generators =
            blocks.iter().any(|(cohort, _)| cohort.place() == place && cohort.generators > 1);
        let others: [Metric; 2] =
            [("AUPR", |line| bare(line.aupr), 1.0), ("FPR@95", |line| bare(line.fpr95), -1.0)];
        [AUROC].into_iter().chain(has_generators.then_some(WITHIN)).chain(others)
    };
    let places = distinct(blocks.iter().map(|(cohort, _)| cohort.place()));
    let headings =
        places.iter().flat_map(|place| metrics(place).map(move |metric| format!("{place} {}", metric.0)));
    let mut sheet = Sheet::new(["model".to_owned(), "method".to_owned()].into_iter().chain(headings));
    for model in distinct(blocks.iter().map(|(cohort, _)| cohort.model.clone())) {
        let own: Vec<&Block> = blocks.iter().filter(|(cohort, _)| cohort.model == model).collect();
        let name = own.iter().map(|(cohort, _)| cohort.marked_model()).max().unwrap_or(model);
        for method in distinct(own.iter().flat_map(|(_, lines)| lines.iter().map(|line| line.label.clone())))
        {
            let mut row: Vec<Value> = vec![name.as_str().into(), method.as_str().into()];
            for place in &places {
                let lines = own
                    .iter()
                    .find(|(cohort, _)| cohort.place() == *place)
                    .map_or(&[][..], |(_, lines)| lines);
                let line = lines.iter().find(|line| line.label == method);
                for metric in metrics(place) {
                    sheet.best.extend(
                        line.filter(|line| is_best(line, lines, metric))
                            .map(|_| (sheet.rows.len(), row.len())),
                    );
                    let text = estimate_text(line.map(metric.1).unwrap_or_default(), false);
                    row.push(match line.filter(|line| metric.0 == AUROC.0 && covers_fewer(line, lines)) {
                        Some(line) => format!("{}, n = {}", plain(&text), line.n).into(),
                        None => text,
                    });
                }
            }
            sheet.rows.push(row);
        }
    }
    let mut counts =
        Sheet::new(["model", "data set", "traces", "chance AUPR", &format!("{REFERENCE} AUROC, finished")]);
    for (cohort, lines) in blocks {
        let chance = Estimate { value: fullest(lines).and_then(Line::chance), interval: None };
        let finished =
            lines.iter().find(|line| line.method == REFERENCE).map(|line| line.finished).unwrap_or_default();
        let texts = [cohort.marked_model(), cohort.place(), cohort.census()].map(Value::from);
        counts.rows.push(
            texts.into_iter().chain([estimate_text(chance, false), estimate_text(finished, false)]).collect(),
        );
    }
    [sheet, counts]
}

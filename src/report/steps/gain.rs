//! The mean of each step score, by step index, label and category.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Step, View};
use crate::report::cohort::Scoring;
use crate::report::estimates::{estimate_cells, estimate_text};
use crate::report::printer::{Report, Sheet};
use crate::stats::bootstrap::Estimate;

/// Step indices from here on go in ranges that double.
const SINGLE_INDICES: i32 = 20;

/// A grouping's rank and name, and the rank and name of a class within it.
pub type Class = (u8, String, i64, String);

/// An empty report with the columns for programs.
pub fn report(scoring: &Scoring) -> Report {
    let columns = "grouping class method run n mean mean_low mean_high faulty_share";
    scoring.report(columns)
}

/// A step's classes in the table of gain.
pub fn classes(step: &Step) -> Vec<Class> {
    let (first, index) = match step.step / SINGLE_INDICES {
        0 => (step.step, step.step.to_string()),
        times => {
            let first = SINGLE_INDICES << times.ilog2();
            (first, format!("{first}-{}", 2 * first - 1))
        }
    };
    [vec![(0, "step".into(), first.into(), index)], kinds(step)].concat()
}

/// Its classes by label and category.
pub fn kinds(step: &Step) -> Vec<Class> {
    let (rank, label) = match step.faulty {
        Some(false) => (0, "sound"),
        Some(true) => (1, "faulty"),
        None => (2, "unlabelled"),
    };
    let mut classes =
        vec![(1, "label".into(), rank, label.into()), (3, "operation".into(), 0, step.operation.clone())];
    classes.extend(
        step.category
            .iter()
            .map(|name| (2, "category".into(), name.parse().unwrap_or(i64::MAX), name.clone())),
    );
    classes.extend(
        step.labelled.iter().map(|(run, name)| (4, format!("model-labelled ({run})"), 0, name.clone())),
    );
    classes
}

/// The share of the labelled steps that are faulty.
fn faulty_share<'a>(steps: impl Iterator<Item = &'a Step>) -> Option<f64> {
    let labels: Vec<bool> = steps.filter_map(|step| step.faulty).collect();
    (!labels.is_empty()).then(|| labels.iter().filter(|&&faulty| faulty).count() as f64 / labels.len() as f64)
}

/// A row for programs.
pub fn row(
    view: &View,
    class: [String; 2],
    scorer: [&str; 2],
    (n, mean): (usize, Estimate),
    faulty: Option<f64>,
) -> Vec<Value> {
    let names = class.map(Value::from).into_iter().chain(scorer.map(Value::from));
    view.cohort
        .keys()
        .into_iter()
        .chain(names)
        .chain([n.into()])
        .chain(estimate_cells(mean))
        .chain([faulty.into()])
        .collect()
}

/// Adds a cohort's rows.
pub fn add(report: &mut Report, view: &View, classes: fn(&Step) -> Vec<Class>) {
    let scorers = view.scorers;
    if scorers.is_empty() {
        return;
    }
    let mut groups = BTreeMap::<Class, Vec<(u32, &Step)>>::new();
    for (question, step) in view.steps() {
        classes(step).into_iter().for_each(|class| groups.entry(class).or_default().push((question, step)));
    }
    // A class that says nothing of any step is no grouping.
    let all = view.steps().count();
    groups.retain(|(_, grouping, _, class), steps| {
        steps.len() < all
            || !matches!((grouping.as_str(), class.as_str()), ("label", "unlabelled") | ("operation", "none"))
    });
    let mut lists = Vec::new();
    for (steps, scorer) in groups.values().flat_map(|steps| scorers.iter().map(move |scorer| (steps, scorer)))
    {
        lists.push(
            steps
                .iter()
                .filter_map(|&(question, step)| Some((question, scorer.of(step)?)))
                .collect::<Vec<_>>(),
        );
    }
    let means = view.bootstrap.means(&view.cohort.questions, &lists);
    let mut cells = lists.iter().map(Vec::len).zip(means);

    let headings = ["by", "class", "steps", "faulty"].map(str::to_owned);
    let mut sheet = Sheet::new(headings.into_iter().chain(scorers.iter().map(|scorer| scorer.label())));
    sheet.title = vec![format!("{}: mean scores", view.cohort.title()), view.cohort.census()];
    for ((_, grouping, _, class), steps) in &groups {
        let share = faulty_share(steps.iter().map(|step| step.1));
        let names = [grouping, class].map(String::clone);
        let mut shown = names.clone().map(Value::from).to_vec();
        shown.extend([steps.len().into(), estimate_text(Estimate { value: share, interval: None }, false)]);
        for (scorer, (n, mean)) in scorers.iter().zip(&mut cells) {
            shown.push(match estimate_text(mean, true) {
                Value::String(text) if (1..steps.len()).contains(&n) => format!("{text}, n = {n}").into(),
                text => text,
            });
            let share =
                faulty_share(steps.iter().map(|step| step.1).filter(|step| scorer.of(step).is_some()));
            report.data.rows.push(row(view, names.clone(), [&scorer.method, &scorer.run], (n, mean), share));
        }
        sheet.rows.push(shown);
    }
    report.sheets.push(sheet);
}

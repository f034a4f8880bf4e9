//! The mean of each step score, by step index, label and category.

use std::collections::BTreeMap;

use super::data::{CohortSteps, Step};
use crate::{Column, EvalOptions, Layout, TableBuilder, cohort, row};

/// Steps below this index get a row each. Later steps are binned in ranges that double: 20-39, 40-79 and so
/// on.
const SINGLE_INDICES: i32 = 20;

/// A class of steps: the sort key and name of a grouping, such as "label", and the sort key and name of a
/// class in that grouping, such as "faulty".
pub type Class = (u8, String, i64, String);

/// The class `name`, which sorts by `rank` within its grouping. The groupings sort by `place`.
pub fn new_class(place: u8, grouping: &str, rank: i64, name: &str) -> Class {
    (place, grouping.to_owned(), rank, name.to_owned())
}

/// An empty table, which is displayed with the methods side by side.
pub fn table(options: &EvalOptions) -> TableBuilder {
    let shown = [
        Column::plain("grouping", "by"),
        Column::plain("class", "class"),
        Column::plain("steps", "steps"),
        Column::value("class_faulty_share", "faulty"),
        Column::difference("mean", "{scorer}").with_remark("fewer").repeated(),
    ];
    let layout = Layout::new(cohort::TITLE, shown).only("steps").pivot(&["grouping", "class"], "scorer", "-");
    options.table("grouping class method run n mean± faulty_share", [layout])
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
    [vec![new_class(0, "step", first.into(), &index)], kinds(step)].concat()
}

/// A step's classes by label, category and arithmetic operation.
pub fn kinds(step: &Step) -> Vec<Class> {
    let (rank, label) = match step.faulty {
        Some(false) => (0, "sound"),
        Some(true) => (1, "faulty"),
        None => (2, "unlabelled"),
    };
    let mut classes = vec![new_class(1, "label", rank, label), new_class(3, "operation", 0, &step.operation)];
    if let Some(name) = &step.category {
        classes.push(new_class(2, "category", name.parse().unwrap_or(i64::MAX), name));
    }
    for (run, name) in &step.labelled {
        classes.push(new_class(4, &format!("model-labelled ({run})"), 0, name));
    }
    classes
}

/// The share of the labelled steps that are faulty.
fn faulty_share<'a>(steps: impl Iterator<Item = &'a Step>) -> Option<f64> {
    let labels: Vec<bool> = steps.filter_map(|step| step.faulty).collect();
    (!labels.is_empty()).then(|| labels.iter().filter(|&&faulty| faulty).count() as f64 / labels.len() as f64)
}

/// Adds a cohort's rows.
pub fn add(table: &mut TableBuilder, view: &CohortSteps, classes: fn(&Step) -> Vec<Class>) {
    let scorers = view.scorers;
    if scorers.is_empty() {
        return;
    }
    let mut groups = BTreeMap::<Class, Vec<(u32, &Step)>>::new();
    for (question, step) in view.steps() {
        classes(step).into_iter().for_each(|class| groups.entry(class).or_default().push((question, step)));
    }
    // Drops the class "unlabelled", or the operation "none", if it holds every step and so tells nothing.
    let all = view.steps().count();
    groups.retain(|(_, grouping, _, class), steps| {
        steps.len() < all
            || !matches!((grouping.as_str(), class.as_str()), ("label", "unlabelled") | ("operation", "none"))
    });
    let pairs = || groups.iter().flat_map(|group| scorers.iter().map(move |scorer| (group, scorer)));
    let lists = Vec::from_iter(pairs().map(|((_, steps), scorer)| {
        Vec::from_iter(steps.iter().filter_map(|&(question, step)| Some((question, scorer.of(step)?))))
    }));
    let means = view.options.bootstrap.means(&view.cohort.questions, &lists);
    let title = format!("{}: mean scores", view.cohort.title());
    for (((((_, grouping, _, class), steps), scorer), list), mean) in pairs().zip(&lists).zip(means) {
        let (n, all) = (list.len(), steps.iter().map(|step| step.1));
        table.rows.push(row! {
            scorer.row(&view.row);
            title: &title, grouping: grouping, class: class, steps: steps.len(), class_faulty_share: faulty_share(all.clone()),
            n: n, mean: mean, faulty_share: faulty_share(all.filter(|step| scorer.of(step).is_some())),
            fewer: (1..steps.len()).contains(&n).then(|| format!(", n = {n}")),
        });
    }
}

//! SARE's energy by the kind of step, and how the steps' states follow one another.

use std::collections::BTreeMap;

use super::data::{CohortSteps, Step};
use super::gain::{self, Class, new_class};
use crate::{Column, EvalOptions, Layout, Style, TableBuilder, cohort, row};

/// The name of the step method that gives SARE's energy.
pub const SARE: &str = "sare";
/// The number of equal bins into which a trace's steps are divided by position.
const PARTS: usize = 5;

/// An empty table of mean scores, with a second layout that displays the state transitions as a matrix.
pub fn table(options: &EvalOptions) -> TableBuilder {
    let style = Style::Decimal { places: 2, is_signed: false, has_interval: false };
    let share = Column::new("mean", "to {to}", style).repeated();
    let matrix =
        Layout::new(cohort::TITLE, [Column::plain("from", "from state"), Column::plain("n", "n"), share]);
    let mut table = gain::table(options);
    table.layouts.push(matrix.only("is_transition").pivot(&["from"], "to", "-"));
    table
}

fn classes(step: &Step) -> Vec<Class> {
    let mut classes = gain::kinds(step);
    let part = step.step as usize * PARTS / step.of;
    let range = format!("{}-{}%", 100 * part / PARTS, 100 * (part + 1) / PARTS);
    classes.push(new_class(0, "position", part as i64, &range));
    if let Some(right) = step.correct {
        classes.push(new_class(1, "answer", i64::from(!right), if right { "right" } else { "wrong" }));
    }
    classes.extend(step.state.map(|state| new_class(5, "state", state.into(), &state.to_string())));
    if let Some(changes) = step.state.zip(step.state_before).map(|(state, before)| state != before) {
        classes.push(new_class(6, "change of state", changes.into(), if changes { "yes" } else { "no" }));
    }
    classes
}

/// The share of the variance of the steps' indices that their states explain.
fn position_explained(states: &BTreeMap<i32, Vec<&Step>>) -> Option<f64> {
    let squares = |steps: &[&Step]| {
        let mean = steps.iter().map(|step| f64::from(step.step)).sum::<f64>() / steps.len() as f64;
        steps.iter().map(|step| (f64::from(step.step) - mean).powi(2)).sum::<f64>()
    };
    let total = squares(&states.values().flatten().copied().collect::<Vec<_>>());
    (total > 0.0).then(|| 1.0 - states.values().map(|steps| squares(steps)).sum::<f64>() / total)
}

/// Adds a cohort's rows. The Markov matrix is stored as rows with the grouping `transition`, whose column
/// `mean` holds the transition probability.
pub fn add(table: &mut TableBuilder, view: &CohortSteps) {
    if view.scorers.is_empty() {
        table.note(format!("No energies for {}: dump it with --keep steps or tokens.", view.cohort.title()));
        return;
    }
    gain::add(table, view, classes);
    let mut states = BTreeMap::<i32, Vec<&Step>>::new();
    let mut moves = BTreeMap::<i32, Vec<(u32, i32)>>::new();
    for (question, step) in view.steps() {
        let Some(state) = step.state else { continue };
        states.entry(state).or_default().push(step);
        step.state_before.inspect(|&before| moves.entry(before).or_default().push((question, state)));
    }
    let explained = position_explained(&states)
        .map(|share| format!("The states explain {:.0}% of the variance of the step's index", 100.0 * share));
    let base = row! {
        view.row;
        title: format!("{}: transitions", view.cohort.title()), census: explained, is_transition: true,
        grouping: "transition", method: "states", run: &view.scorers[0].run,
    };
    for (from, moves) in &moves {
        let hits = |to: &i32| {
            moves.iter().map(|(question, next)| (*question, u8::from(next == to).into())).collect()
        };
        let lists: Vec<Vec<(u32, f64)>> = states.keys().map(hits).collect();
        let shares = view.options.bootstrap.shares(&view.cohort.questions, &lists);
        for (to, share) in states.keys().zip(shares) {
            table.rows.push(row! { base; class: format!("{from} to {to}"), from: *from, to: *to, n: moves.len(), mean: share });
        }
    }
}

//! Each method's metrics averaged over the data sets, which all weigh the same.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use cotlake_core::count;
use cotlake_core::stats::Resampled;

use crate::cohort::Cohort;
use crate::metrics::{self, Measured};
use crate::{EvalOptions, TableBuilder, row};

/// What the column `dataset` has in the rows of averages.
const AVERAGE: &str = "average";

pub const NOTE: &str =
    "The average weighs each data set the same. A method has one only if it scores all of them.";

/// A warning if two data sets have a question under different ids, by which it is resampled.
fn renamed_note<'a>(cohorts: impl Iterator<Item = &'a Cohort>) -> Option<String> {
    let mut known = HashMap::new();
    let mut members =
        cohorts.flat_map(|cohort| cohort.members.iter().map(move |member| (&cohort.dataset, member)));
    members.find_map(|(dataset, member)| {
        let (other, first) = *known.entry(member.text("question")).or_insert((dataset, member));
        (other != dataset && first.question_id != member.question_id).then(|| {
            format!(
                "{other} and {dataset} have the same questions under different question ids, so the average's interval may be too narrow."
            )
        })
    })
}

/// Adds the averages over one store's cohorts: one set for each `--by` group that several data sets have.
pub fn add(
    table: &mut TableBuilder,
    cohorts: &[(&Cohort, Vec<Measured>)],
    baseline: &str,
    options: &EvalOptions,
) -> Result<()> {
    let is_free = cohorts.iter().all(|(cohort, _)| cohort.dataset != AVERAGE);
    ensure!(
        is_free,
        "a data set is named '{AVERAGE}', as the rows of --average are; leave it out with --dataset"
    );
    table.notes.extend(renamed_note(cohorts.iter().map(|own| own.0)));
    let before = table.rows.len();
    for (at, (first, methods)) in cohorts.iter().enumerate() {
        let alike = Vec::from_iter(cohorts.iter().filter(|(other, _)| other.groups == first.groups));
        if alike.len() < 2 || cohorts[..at].iter().any(|(other, _)| other.groups == first.groups) {
            continue;
        }
        let averaged = |own: &Measured<'_>| {
            let each =
                alike.iter().map(|(_, all)| all.iter().find(|other| other.method.name == own.method.name));
            each.collect::<Option<Vec<_>>>()
        };
        let averages = Vec::from_iter(methods.iter().filter_map(averaged).map(|each| {
            let sum = |of: fn(&Measured) -> usize| each.iter().map(|&own| of(own)).sum();
            Measured {
                method: each[0].method,
                n: sum(|own| own.n),
                positives: sum(|own| own.positives),
                fewest: [sum(|own| own.fewest[0]), sum(|own| own.fewest[1]), sum(|own| own.fewest[2])],
                statistics: std::array::from_fn(|at| {
                    Resampled::mean(each.iter().map(|own| &own.statistics[at]))
                }),
            }
        }));
        let own_traces = alike.iter().all(|(cohort, _)| cohort.own_traces);
        let place = first.group().map_or(AVERAGE.to_owned(), |group| format!("{AVERAGE} / {group}"));
        let names = Vec::from_iter(alike.iter().map(|(cohort, _)| cohort.dataset.as_str()));
        let has_any = |name: fn(&Cohort) -> bool| usize::from(alike.iter().any(|(cohort, _)| name(cohort)));
        let base = row! {
            first.keys();
            dataset: AVERAGE, own_traces: own_traces, title: format!("{}{}, {place}", first.model, if own_traces { "" } else { " †" }),
            place: place, census: format!("over {}: {}", count(names.len(), "data set"), names.join(", ")),
            unfinished: has_any(|cohort| cohort.members.iter().any(|member| !member.finished)), positive: options.positive_name(),
        };
        metrics::add_rows(table, &base, &averages, baseline);
    }
    let model = cohorts.first().map_or("", |(cohort, _)| &cohort.model);
    ensure!(
        table.rows.len() > before,
        "--average needs several data sets, and {model} has only one for this table"
    );
    Ok(())
}

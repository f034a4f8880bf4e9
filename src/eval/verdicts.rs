//! The table of verifiers: how well their probabilities are calibrated, and what their thresholds accept.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Result, ensure};
use cotlake_core::stats::bootstrap::{questions_among, weighted_mean};
use cotlake_core::stats::{Case, Ranking};
use cotlake_query::fit::verifier::shift_warning;
use cotlake_query::{Catalog, Engine};
use cotlake_store::Run;
use serde::Deserialize;

use crate::cohort::{self, Cohort, NamedStore};
use crate::{Column, EvalOptions, Layout, Row, Table, TableBuilder, row};

const COLUMNS: &str = "run unit n labelled wrong auroc± ece± error_rate wrong_accepted± right_accepted± accepted wrong_among_accepted± unfamiliar";
const VERDICTS: &str = "
    SELECT v.trace_id, run, v.step IS NOT NULL AS of_step, probability, accepted, unfamiliar,
        CASE WHEN v.step IS NULL THEN correct ELSE NOT faulty END AS is_right
    FROM verdicts v
    JOIN traces t ON t.trace_id = v.trace_id
    LEFT JOIN steps s ON s.trace_id = v.trace_id AND s.step = v.step";

#[derive(Deserialize)]
struct Verdict {
    trace_id: i64,
    run: String,
    of_step: bool,
    probability: f64,
    accepted: bool,
    unfamiliar: Option<bool>,
    is_right: Option<bool>,
}

/// A copy of `base` with the estimates for some verdicts, which come with the indices of their questions.
fn line(base: &Row, verdicts: &[(u32, &Verdict)], cohort: &Cohort, options: &EvalOptions) -> Row {
    let case = |&(question, own): &(u32, &Verdict)| {
        Some(Case { score: own.probability, positive: own.is_right?, question, generator: 0 })
    };
    let ranking = Ranking::new(verdicts.iter().filter_map(case).collect());
    let shares = |of: fn(&Verdict) -> Option<bool>| {
        Vec::from_iter(verdicts.iter().filter_map(|&(question, own)| Some((question, f64::from(of(own)?)))))
    };
    let lists = [
        shares(|own| (!own.is_right?).then_some(own.accepted)),
        shares(|own| own.is_right?.then_some(own.accepted)),
        shares(|own| own.accepted.then_some(!own.is_right?)),
    ];
    let [auroc, ece, wrong, right, among] = options.estimate(&cohort.questions, |weights| {
        let weight = |question: u32| weights[question as usize];
        let [wrong, right, among] = lists.each_ref().map(|list| weighted_mean(list, weights));
        [ranking.curve(weight).auroc(), ranking.calibration_error(weight), wrong, right, among]
    });
    let mean = |list: Vec<(u32, f64)>| weighted_mean(&list, &vec![1; cohort.members.len()]);
    row! {
        base;
        n: verdicts.len(), labelled: ranking.len(), wrong: lists[0].len(), auroc: auroc.widen_metric(ranking.fewest_questions()), ece: ece,
        wrong_accepted: wrong.widen_share(questions_among(&lists[0])), right_accepted: right.widen_share(questions_among(&lists[1])),
        wrong_among_accepted: among.widen_share(questions_among(&lists[2])),
        accepted: mean(shares(|own| Some(own.accepted))), unfamiliar: mean(shares(|own| own.unfamiliar)),
    }
}

fn add(table: &mut TableBuilder, cohort: &Cohort, runs: &[Run], verdicts: &[Verdict], options: &EvalOptions) {
    let questions: HashMap<i64, u32> =
        cohort.members.iter().map(|member| (member.trace_id, member.question_index)).collect();
    for run in runs {
        let mut units = BTreeMap::<bool, Vec<(u32, &Verdict)>>::new();
        for verdict in verdicts.iter().filter(|verdict| verdict.run == run.name) {
            questions
                .get(&verdict.trace_id)
                .inspect(|&&question| units.entry(verdict.of_step).or_default().push((question, verdict)));
        }
        for (of_step, own) in units {
            let unit = if of_step { "steps" } else { "traces" };
            let base = row! { cohort.row(); run: &run.name, unit: unit, error_rate: run.settings["error-rate"].as_f64() };
            table.rows.push(line(&base, &own, cohort, options));
        }
        let unlike = Vec::<String>::deserialize(&run.settings["unlike"]).unwrap_or_default();
        let warning = shift_warning(&run.name, &cohort.dataset) + ".";
        table.notes.on(&cohort.title(), unlike.contains(&cohort.dataset).then_some(warning));
    }
}

/// The table of all verifiers in the stores, or just of the run that `only` names.
pub fn table(
    engine: &Engine,
    stores: &[NamedStore],
    only: Option<&str>,
    options: &EvalOptions,
) -> Result<Table> {
    let shown = [
        Column::plain("run", "run"),
        Column::plain("unit", "of"),
        Column::plain("n", "n"),
        Column::estimate("auroc", "AUROC"),
        Column::estimate("ece", "ECE"),
        Column::value("error_rate", "stated"),
        Column::estimate("wrong_accepted", "wrong accepted"),
        Column::estimate("right_accepted", "right accepted"),
        Column::value("wrong_among_accepted", "wrong among accepted"),
        Column::value("accepted", "accepted"),
        Column::value("unfamiliar", "unfamiliar"),
    ];
    let mut table = options.table(COLUMNS, [Layout::new(cohort::TITLE, shown)]);
    let mut cohorts = Vec::new();
    for named @ NamedStore { name, store } in stores {
        let mut runs = store.runs()?;
        runs.retain(|run| {
            run.measure == cotlake_store::Table::Verdicts && only.is_none_or(|only| only == run.name)
        });
        let catalog = Catalog { engine, store, files: store.captured_files()? };
        let verdicts = catalog.rows(VERDICTS)?;
        for cohort in named.cohorts(&catalog, options, &[])? {
            add(&mut table, &cohort, &runs, &verdicts, options);
            cohorts.push(cohort);
        }
        for run in &runs {
            let datasets = Vec::<String>::deserialize(&run.settings["fitted on"]).unwrap_or_default();
            table
                .notes
                .on(name, [format!("{name}: the run '{}' was fitted on {}.", run.name, datasets.join(", "))]);
        }
    }
    ensure!(
        !table.rows.is_empty(),
        "the stores have no verdicts; add them with `cotlake train verifier` or `cotlake measure STORE verifier`"
    );
    table.note("No question is scored by what was fitted on it. On average, the share of the wrong that are accepted should not exceed the stated error rate.");
    table.notes.extend(options.bootstrap.note().into_iter().chain(cohort::foreign_traces_note(&cohorts)));
    table.finish()
}

//! The tables that compare the scores of traces: their metrics, and best-of-N.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cotlake_query::{DEFAULT_GAMMA, Engine, Features, Method, MethodSelection, REFERENCE, Scores, VOTING};

use crate::cohort::{self, NamedStore};
use crate::subject::Arrangement;
use crate::{Subject, Table, TableSettings, metrics, selection};

const TRAINED_NOTE: &str = "‡ Trained on the labels of the data set's other folds of questions.";
const UNTRAINED_NOTE: &str =
    "A trained score needs about ten right and ten wrong traces; SARE's need --keep steps too.";

pub fn table(
    engine: &Engine,
    stores: &[NamedStore],
    added: &MethodSelection,
    settings: &TableSettings,
) -> Result<Table> {
    let TableSettings { of, methods: filter, layout, options, .. } = settings;
    let mut parameters = filter.parameters();
    let (is_selection, is_wide) = (*of == Subject::Selection, *layout == Arrangement::Wide);
    let mut table = if is_selection { selection::table(options) } else { metrics::table(options, is_wide) };
    let (mut cohorts, mut known, mut undefined) = (Vec::new(), Vec::new(), Vec::new());
    // `unscored` holds the methods that gave no scores in some store. `trained` records that a trained method
    // gave scores, and `untrained` that one named in `--only` gave none.
    let (mut unscored, mut untrained, mut trained) = (BTreeSet::new(), false, false);
    for store in stores {
        let features = Features::all(engine, &store.store, added)?;
        let mut methods: Vec<(Method, Scores)> = Vec::new();
        for method in features.methods.iter().filter(|method| !method.per_step) {
            known.push(method.clone());
            if filter.shows(method) || method.name == REFERENCE {
                let scores = features.scores(method, &parameters)?;
                trained |= method.is_trained && !scores.is_empty();
                untrained |= method.is_trained && scores.is_empty() && !filter.only.is_empty();
                if !method.is_trained && scores.is_empty() && !VOTING.contains(&method.name.as_str()) {
                    unscored.insert(method.name.clone());
                }
                methods.push((method.clone(), scores));
            }
        }
        let reference = methods.iter().find(|(method, _)| method.name == REFERENCE);
        let reference = reference.map(|(_, scores)| scores.clone()).unwrap_or_default();
        methods.retain(|(method, _)| filter.shows(method));
        let columns: &[&str] = if is_selection { &selection::COLUMNS } else { &[] };
        let own = store.cohorts(&features.catalog(), options, columns)?;
        let start = table.rows.len();
        for cohort in &own {
            if is_selection {
                selection::add(&mut table, cohort, &methods, options);
            } else {
                undefined.extend(metrics::add(&mut table, cohort, &methods, &reference, options));
            }
        }
        // A line of the wide layout spans all data sets, so its model gets the mark † if any of them has it.
        let marked = own.iter().map(|cohort| cohort.marked_model()).max();
        table.rows[start..].iter_mut().for_each(|row| row.set("wide_model", marked.as_ref()));
        cohorts.extend(own);
    }
    filter.require_known(&known)?;

    if is_selection {
        ensure!(
            !table.rows.is_empty(),
            "no question has several labelled responses to pick from; dump with --samples N"
        );
        table.note(
            "A tie counts as the mean over the tied responses. The oracle picks a right one if there is one.",
        );
    } else {
        table.note(options.note("answer", options.positive_name()));
        table.notes.extend(cohort::within_note(&cohorts).into_iter().chain(undefined));
        for cohort in &cohorts {
            let read = cohort.members.iter().filter(|member| member.skipped.is_none());
            let labels = read.filter_map(|member| Some((member.question_index, member.correct?)));
            table.notes.extend(options.bootstrap.rare_class_note(&cohort.name(), labels));
        }
    }
    let gamma = parameters.remove("gamma").unwrap_or(DEFAULT_GAMMA);
    let others: String = parameters.iter().map(|(name, value)| format!(", {name} = {value}")).collect();
    let intervals = options.bootstrap.note().map_or(String::new(), |note| format!(" {note}"));
    table.note(format!("γ = {gamma}{others}.{intervals}"));
    table.notes.extend(cohort::foreign_traces_note(&cohorts));
    let reads_labels = known.iter().any(|method| method.reads_labels && filter.shows(method));
    let marks =
        [(trained, TRAINED_NOTE), (reads_labels, metrics::READS_LABELS_NOTE), (untrained, UNTRAINED_NOTE)];
    marks.into_iter().filter(|(applies, _)| *applies).for_each(|(_, note)| table.note(note));
    if !unscored.is_empty() {
        table.note(format!(
            "No scores from {}: the store lacks what they read. `hidden` needs --keep tokens and all layers, and an import may lack layers or logits.",
            Vec::from_iter(unscored).join(", ")
        ));
    }
    table.finish()
}

//! Each probe beside its controls, its curve over the layers, and its agreement between stores.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::cohort::{self, Cohort, Member, Positive, Scoring};
use super::estimates::{estimate_cells, estimate_columns, estimate_text};
use super::printer::{Report, Sheet};
use crate::engine::Engine;
use crate::math::hash;
use crate::methods::{Choice, Features, Provenance};
use crate::stats::bootstrap::{Bootstrap, Estimate, questions_among, weighted_mean};
use crate::stats::paired::chance_agreement;
use crate::stats::ranking::{Case, Ranking};
use crate::store::{Store, Table};

/// The readers in the table's order. The first two are the probes.
const READERS: [&str; 8] = ["linear", "mlp", "position", "length", "surface", "tfidf", "shuffled", "layer"];
const STATISTICS: [(&str, &str); 6] = [
    ("auroc", "AUROC"),
    ("accuracy", "accuracy"),
    ("balanced_accuracy", "balanced"),
    ("agreement", "agreement"),
    ("chance_agreement", "by chance"),
    ("auroc_within", cohort::WITHIN),
];

#[derive(Deserialize)]
struct Prediction {
    trace_id: i64,
    run: String,
    step: Option<i32>,
    reader: String,
    layer: Option<usize>,
    label: Option<bool>,
    probability: f64,
}

#[derive(Deserialize)]
struct Text {
    trace_id: i64,
    step: Option<i32>,
    text: String,
}

/// A run, a reader, and a trace and step with the hash of their text: two stores may give one id to different traces.
type Key = (String, String, i64, Option<i32>, Option<u64>);

/// One reader on one cohort, ready to be weighted.
#[derive(Default)]
struct Line {
    cases: Vec<Case>,
    /// For the negatives and the positives: 1 where the reader is right.
    verdicts: [Vec<(u32, f64)>; 2],
    /// Where the first store has the same item: 1 if this reader says yes, if that store's does, and if they agree.
    pairs: [Vec<(u32, f64)>; 3],
}

impl Line {
    fn add(&mut self, member: &Member, row: &Prediction, first: Option<bool>, scoring: &Scoring) {
        let (question, generator) = (member.question_index, member.generator_index);
        let (says, one) = (row.probability >= 0.5, |truth: bool| (question, f64::from(u8::from(truth))));
        if let Some(label) = row.label {
            let positive = label == (scoring.sign() > 0.0);
            self.cases.push(Case { score: scoring.sign() * row.probability, positive, question, generator });
            self.verdicts[usize::from(positive)].push(one(says == label));
        }
        if let Some(first) = first {
            self.pairs
                .iter_mut()
                .zip([says, first, says == first])
                .for_each(|(list, truth)| list.push(one(truth)));
        }
    }

    /// In the order of [`STATISTICS`].
    fn estimates(&self, cohort: &Cohort, bootstrap: Bootstrap) -> Vec<Estimate> {
        let ranking = Ranking::new(self.cases.clone());
        let strata = cohort.by_generator(&ranking);
        let all = bootstrap.estimate(&cohort.questions, |weights| {
            let [negatives, positives] = self.verdicts.each_ref().map(|class| weighted_mean(class, weights));
            let [own, first, same] = self.pairs.each_ref().map(|list| weighted_mean(list, weights));
            vec![
                ranking.curve(|question| weights[question as usize]).auroc(),
                weighted_mean(self.verdicts.iter().flatten(), weights),
                negatives.zip(positives).map(|(a, b)| (a + b) / 2.0),
                same,
                own.zip(first).map(chance_agreement),
                strata.auroc(|question| weights[question as usize]),
            ]
        });
        let (fewest, labelled, paired) = (
            ranking.fewest_questions(),
            questions_among(self.verdicts.iter().flatten()),
            questions_among(&self.pairs[0]),
        );
        vec![
            all[0].of_metric(fewest),
            all[1].of_share(labelled),
            all[2].of_metric(fewest),
            all[3].of_share(paired),
            all[4],
            all[5].of_metric(fewest),
        ]
    }
}

/// A probe's lines, by the rank of their reader and their layer.
type Lines = BTreeMap<(usize, Option<usize>), Line>;

fn add(report: &mut Report, cohort: &Cohort, run: &str, lines: &Lines, bootstrap: Bootstrap) {
    let is_paired = lines.values().any(|line| !line.pairs[0].is_empty());
    let shown =
        Vec::from_iter((0..if is_paired { 5 } else { 3 }).chain((cohort.generators > 1).then_some(5)));
    let mut sheet = Sheet::new(["reader", "n"].into_iter().chain(shown.iter().map(|&at| STATISTICS[at].1)));
    for (&(reader, layer), line) in lines {
        let (estimates, [negatives, positives]) =
            (line.estimates(cohort, bootstrap), line.verdicts.each_ref().map(Vec::len));
        if sheet.title.is_empty() {
            let title = format!("{}: the probe '{run}'", cohort.title());
            report.notes.extend(bootstrap.rare_class_note(&title, line.cases.iter().map(Case::label)));
            sheet.title = vec![title, format!("{positives} positive and {negatives} negative")];
        }
        let mut row = cohort.keys();
        row.extend([
            run.into(),
            READERS[reader].into(),
            layer.into(),
            line.cases.len().into(),
            positives.into(),
        ]);
        row.extend(estimates.iter().copied().flat_map(estimate_cells));
        report.data.rows.push(row);
        let name = layer.map_or(READERS[reader].to_owned(), |layer| format!("layer {layer}"));
        let cells = shown.iter().map(|&at| estimate_text(estimates[at], false));
        sheet.rows.push([name.into(), Value::from(line.cases.len())].into_iter().chain(cells).collect());
    }
    report.sheets.push(sheet);
}

/// A probe, and its store, in which the labels are no longer those that it was scored on.
#[derive(Debug)]
pub struct Relabelled(String, PathBuf);

impl std::fmt::Display for Relabelled {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (probe, store) = (&self.0, self.1.display());
        write!(
            out,
            "the labels of the probe '{probe}' in {store} have changed; run its `train probe` or `measure probe` again"
        )
    }
}

impl std::error::Error for Relabelled {}

/// Refuses predictions whose labels `grade` or `measure` has changed since.
fn require_current(store: &Store, features: &Features, rows: &[Prediction]) -> Result<()> {
    for run in store.runs()?.iter().filter(|run| run.measure == Table::Probes) {
        let labels = Provenance::of_probe(features, &run.settings)?;
        let now = |row: &Prediction| {
            labels.get(&(row.trace_id, row.step.unwrap_or(0) as usize)).map(|&label| label == 1.0)
        };
        let mut own = rows.iter().filter(|row| row.run == run.name && row.reader == READERS[0]);
        ensure!(own.all(|row| row.label == now(row)), Relabelled(run.name.clone(), store.root().to_owned()));
    }
    Ok(())
}

/// The table of all the stores' probes, or of `only` one.
pub fn table(
    engine: &Engine,
    stores: &[Store],
    only: Option<&str>,
    scoring: &Scoring,
    bootstrap: Bootstrap,
) -> Result<Report> {
    let leading =
        Cohort::key_columns(scoring).into_iter().chain(["run", "reader", "layer", "n", "positives"]);
    let statistics = STATISTICS.iter().flat_map(|(name, _)| estimate_columns(name));
    let mut report =
        Report { data: Sheet::new(leading.map(str::to_owned).chain(statistics)), ..Report::default() };
    let (mut first, mut all) = (HashMap::<Key, bool>::new(), Vec::new());
    for (index, (name, store)) in cohort::named(stores)?.into_iter().enumerate() {
        let features = Features::all(engine, &store, &Choice::default())?;
        let texts =
            "SELECT trace_id, step, text FROM steps UNION ALL SELECT trace_id, NULL, response FROM traces";
        let texts: Vec<Text> = if stores.len() > 1 { features.rows(texts)? } else { Vec::new() };
        let texts: HashMap<_, _> =
            texts.iter().map(|row| ((row.trace_id, row.step), hash::of_text(&row.text))).collect();
        let key = |row: &Prediction| {
            (
                row.run.clone(),
                row.reader.clone(),
                row.trace_id,
                row.step,
                texts.get(&(row.trace_id, row.step)).copied(),
            )
        };
        let mut rows: Vec<Prediction> = features.rows("SELECT * FROM probes ORDER BY trace_id, step")?;
        rows.retain(|row| only.is_none_or(|only| row.run == only));
        ensure!(
            !rows.is_empty(),
            "{} has no probe; add one with `cotlake train probe`",
            store.root().display()
        );
        require_current(&store, &features, &rows)?;
        for cohort in cohort::cohorts(&name, &store, &features, scoring, &[])? {
            let members: HashMap<i64, &Member> =
                cohort.members.iter().map(|member| (member.trace_id, member)).collect();
            let mut runs = BTreeMap::<&str, Lines>::new();
            for row in &rows {
                let reader = READERS.iter().position(|reader| *reader == row.reader);
                let Some((member, reader)) = members.get(&row.trace_id).zip(reader) else { continue };
                let line = runs.entry(&row.run).or_default().entry((reader, row.layer)).or_default();
                line.add(member, row, first.get(&key(row)).copied(), scoring);
            }
            runs.iter().for_each(|(run, lines)| add(&mut report, &cohort, run, lines, bootstrap));
            all.push(cohort);
        }
        if index == 0 && stores.len() > 1 {
            let probes = rows.iter().filter(|row| READERS[..2].contains(&&*row.reader));
            first.extend(probes.map(|row| (key(row), row.probability >= 0.5)));
        }
    }
    report.notes.push(format!(
        "Positive class: the probe's label is {}. Accuracy is at a probability of 0.5. Each question is scored by \
         what was fitted on the other folds; `shuffled` is fitted and scored on shuffled labels.",
        scoring.positive != Some(Positive::Wrong)
    ));
    report
        .notes
        .extend((stores.len() > 1).then(|| {
            "Agreement is with the first store's probe of the same name, on the same texts.".into()
        }));
    report.notes.extend(bootstrap.note().into_iter().chain(cohort::reader_note(all.iter())));
    report.notes.extend(cohort::within_note(all.iter()));
    Ok(report)
}

/// The table of one probe, with the default settings.
pub fn probe(engine: &Engine, store: &Store, name: &str) -> Result<Report> {
    table(engine, std::slice::from_ref(store), Some(name), &Scoring::default(), Bootstrap::default())
}

//! The tables of answer commitment: its summary, the checks of the lens, and what stopping early saves.

mod checks;
mod gather;
mod savings;
mod summary;

use anyhow::{Result, bail};
use serde_json::Value;

use super::cohort::{self, Scoring};
use super::printer::{Report, Sheet};
use crate::engine::{Engine, Parameters};
use crate::flags::share;
use crate::methods::{self, Features};
use crate::model::LensCard;
use crate::stats::bootstrap::{Bootstrap, Questions};
use crate::store::Store;
use gather::Block;

/// The classifier's parameter `layer` for the last layer, and for each step's best even one.
const LAST: f64 = -1.0;
const BEST: f64 = -2.0;

fn layer(text: &str) -> Result<f64, &'static str> {
    match text {
        "last" => Ok(LAST),
        "best" => Ok(BEST),
        number => number.parse::<u32>().map(f64::from).or(Err("expected last, best or a layer's number")),
    }
}

/// The settings of these tables alone.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Commitment")]
pub struct CommitmentSettings {
    /// The lens's probability above which the model is committed [default: 0.3]
    #[arg(long, value_name = "P", value_parser = share)]
    threshold: Option<f64>,
    /// The layer that is read: last, best for each step's best even one, or a number [default: last]
    #[arg(long, value_name = "LAYER", value_parser = layer)]
    layer: Option<f64>,
}

impl CommitmentSettings {
    /// As parameters of the classifier.
    pub fn parameters(&self) -> impl Iterator<Item = (String, f64)> {
        [("threshold", self.threshold), ("layer", self.layer)]
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
    }
}

/// One of the tables.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Summary,
    Checks,
    Savings,
}

/// What all of them are made of.
struct Study<'a> {
    blocks: Vec<Block>,
    /// Those of all stores, so that any two blocks can be resampled together.
    questions: Questions,
    threshold: f64,
    scoring: &'a Scoring,
    bootstrap: Bootstrap,
}

impl Study<'_> {
    /// A report whose rows begin with a block's keys, and go on with these columns.
    fn report(&self, columns: impl IntoIterator<Item = String>) -> Report {
        let keys = cohort::Cohort::key_columns(self.scoring).into_iter().chain(["run"]).map(str::to_owned);
        Report { data: Sheet::new(keys.chain(columns)), ..Report::default() }
    }
}

/// These tables of the stores. Programs get the first.
pub fn table(
    engine: &Engine,
    stores: &[Store],
    parts: &[Part],
    parameters: &Parameters,
    (scoring, bootstrap): (&Scoring, Bootstrap),
) -> Result<Report> {
    let classifier = methods::classifier()?.with(parameters);
    if let Some(unknown) = parameters.keys().find(|name| !classifier.parameters.contains_key(*name)) {
        let known: Vec<&str> = classifier.parameters.keys().map(String::as_str).collect();
        bail!("this table has no parameter '{unknown}'; --param takes one of: {}", known.join(", "));
    }
    if let Some((name, value)) =
        parameters.iter().find(|(name, value)| *name != "layer" && !(0.0..=1.0).contains(*value))
    {
        bail!("{name} is {value}; it must be a probability from 0 to 1");
    }
    let (threshold, layer) = (classifier.parameters["threshold"], classifier.parameters["layer"]);
    let mut study =
        Study { blocks: Vec::new(), questions: Questions::default(), threshold, scoring, bootstrap };
    for (index, (name, store)) in cohort::named(stores)?.into_iter().enumerate() {
        let features = Features::of_commitment(engine, &store)?;
        let mut findings = gather::Findings::load(&store, &features, &classifier)?;
        for cohort in cohort::cohorts(&name, &store, &features, scoring, &["answer"])? {
            study.blocks.extend(findings.blocks(index, cohort, &mut study.questions));
        }
    }
    let mut reports = parts.iter().map(|part| match part {
        Part::Summary => summary::report(&study),
        Part::Checks => checks::report(&study),
        Part::Savings => savings::report(&study),
    });
    let mut report = reports.next().unwrap_or_default();
    for more in reports {
        report.sheets.extend(more.sheets);
        report.notes.extend(more.notes);
    }
    let place = match layer {
        LAST => "the last layer".to_owned(),
        BEST => "the best even layer".to_owned(),
        layer => format!("layer {layer}"),
    };
    report.notes.push(format!(
        "The model is committed where the lens at {place} gives the answer more than {threshold}."
    ));
    report.notes.extend(bootstrap.note());
    report.notes.extend(cohort::reader_note(study.blocks.iter().map(|block| &*block.cohort)));
    Ok(report)
}

/// How much nearer to the model's output a tuned lens reads each layer than the logit lens does.
pub fn divergences(card: &LensCard) -> Report {
    let mut data = Sheet::new(["layer", "logit_lens", "tuned_lens"]);
    let row =
        |(&layer, &[plain, tuned]): (&usize, &[f64; 2])| vec![Value::from(layer), plain.into(), tuned.into()];
    data.rows.extend(card.layers.iter().zip(&card.divergences).map(row));
    let note = "The KL divergence from the model's own output, in nats, on questions that the map was not fitted on.";
    Report { sheets: vec![data.clone()], data, notes: vec![note.into()] }
}

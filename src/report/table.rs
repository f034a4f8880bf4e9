//! The tables of `cotlake table`.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::cohort::{self, Scoring};
use super::metrics::{self, Block};
use super::printer::Report;
use super::{paper, selection};
use crate::engine::{Engine, Parameters};
use crate::methods::{self, Choice, DEFAULT_GAMMA, Features, Method, REFERENCE, Scores};
use crate::stats::bootstrap::Bootstrap;

/// The control that every table shows.
const CONTROL: &str = "length";

/// What a table is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
enum Subject {
    /// How well each score tells right answers from wrong ones
    #[default]
    Traces,
    /// Best-of-N by each score, against a majority vote
    Selection,
}

/// How a table is laid out for people.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
enum Layout {
    /// A table for each model and data set
    #[default]
    Long,
    /// One table, with the data sets side by side
    Wide,
}

/// The settings of a table.
#[derive(Clone, Debug, clap::Args)]
pub struct TableSettings {
    /// What the table is about
    #[arg(long, value_enum, default_value_t, value_name = "SUBJECT")]
    of: Subject,
    /// The weight of the entropy in kinetics; nothing is rewritten [default: 0.8]
    #[arg(long, value_name = "G", allow_negative_numbers = true, value_parser = finite)]
    gamma: Option<f64>,
    /// Another value for a method's parameter; nothing is rewritten
    #[arg(long, value_name = "NAME=NUMBER", value_parser = methods::parameter)]
    param: Vec<(String, f64)>,
    /// Shows only these methods, and the length control
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    only: Vec<String>,
    /// How the formats for people lay it out
    #[arg(long, value_enum, default_value_t)]
    layout: Layout,
    #[command(flatten)]
    scoring: Scoring,
    #[command(flatten)]
    bootstrap: Bootstrap,
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number, such as 0.8")
}

/// Makes a table of the stores, computing whatever features they lack.
pub fn table(
    engine: &Engine,
    stores: &[PathBuf],
    choice: &Choice,
    settings: &TableSettings,
) -> Result<Report> {
    let TableSettings { scoring, bootstrap, .. } = settings;
    let parameters: Parameters = settings
        .param
        .iter()
        .cloned()
        .chain(settings.gamma.map(|gamma| ("gamma".to_owned(), gamma)))
        .collect();
    let (mut blocks, mut report) = (Vec::<Block>::new(), selection::report(scoring));
    let (mut known, mut unscored) = (HashSet::new(), Vec::new());
    for (name, store) in cohort::open_stores(stores)? {
        let features = Features::all(engine, &store, choice)?;
        let mut methods: Vec<(Method, Scores)> = Vec::new();
        let mut reference = Scores::new();
        for method in &features.methods {
            known
                .extend(method.parameters.keys().map(|name| format!("${name}")).chain([method.name.clone()]));
            let shown =
                settings.only.is_empty() || settings.only.contains(&method.name) || method.name == CONTROL;
            if shown || method.name == REFERENCE {
                let scores = features.scores(method, &parameters)?;
                if method.name == REFERENCE {
                    reference.clone_from(&scores);
                }
                unscored.extend(
                    (scores.is_empty() && method.name != methods::VOTING).then(|| method.name.clone()),
                );
                methods.extend(shown.then(|| (method.clone(), scores)));
            }
        }
        let columns: &[&str] = if settings.of == Subject::Selection { &selection::COLUMNS } else { &[] };
        for cohort in cohort::cohorts(&name, &store, &features, scoring, columns)? {
            let mut lines = Vec::new();
            match settings.of {
                Subject::Traces => lines = metrics::lines(&cohort, &methods, &reference, scoring, *bootstrap),
                Subject::Selection => selection::add(&mut report, &cohort, &methods, *bootstrap),
            }
            blocks.push((cohort, lines));
        }
    }
    let mut asked = settings.only.iter().cloned().chain(parameters.keys().map(|name| format!("${name}")));
    if let Some(unknown) = asked.find(|name| !known.contains(name)) {
        bail!(
            "the stores have no method or parameter '{unknown}'; check --only and --param, or add it with --method"
        );
    }

    if settings.of == Subject::Selection {
        ensure!(
            !report.sheets.is_empty(),
            "no question has several labelled responses to pick from; dump with --samples N"
        );
        report.notes.push(
            "A tie counts as the mean over the tied responses. The oracle picks a right one if there is one."
                .into(),
        );
    } else {
        report.data = metrics::data(&blocks, scoring);
        report.sheets = match settings.layout {
            Layout::Long => blocks.iter().map(paper::long).collect(),
            Layout::Wide => paper::wide(&blocks).into(),
        };
        report.notes.push(scoring.note());
        report.notes.extend(blocks.iter().filter_map(undefined_note));
    }
    let mut shown = parameters.clone();
    let gamma = shown.remove("gamma").unwrap_or(DEFAULT_GAMMA);
    let others: String = shown.iter().map(|(name, value)| format!(", {name} = {value}")).collect();
    let intervals = match bootstrap.resamples {
        0 => String::new(),
        resamples => {
            format!(" Intervals: 95%, from {resamples} resamples of the questions; differences are paired.")
        }
    };
    report.notes.push(format!("γ = {gamma}{others}.{intervals}"));
    report.notes.extend(cohort::reader_note(blocks.iter().map(|(cohort, _)| cohort)));
    unscored.sort();
    unscored.dedup();
    if !unscored.is_empty() {
        report.notes.push(format!(
            "No scores from {}; a method that reads `hidden` needs --keep tokens and all layers.",
            unscored.join(", ")
        ));
    }
    Ok(report)
}

/// Why a cohort has no metrics, if it has none.
fn undefined_note((cohort, lines): &Block) -> Option<String> {
    let reason = match lines.iter().max_by_key(|line| line.n) {
        Some(line) if line.n > 0 && (1..line.n).contains(&line.positives) => return None,
        Some(line) if line.n > 0 => "its traces are all right or all wrong",
        _ => "no scored trace has a gold answer or a label; add them with `cotlake grade --gold FILE`",
    };
    Some(format!("No metrics for {} on {}: {reason}.", cohort.model, cohort.place()))
}

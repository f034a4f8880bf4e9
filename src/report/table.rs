//! The tables of `cotlake table`.

use anyhow::{Result, bail, ensure};

use super::cohort::{self, Scoring};
use super::commitment::{self, CommitmentSettings};
use super::metrics::{self, Block};
use super::printer::Report;
use super::steps::{Part, StepSettings, StepTables};
use super::{accuracy, ebrm, paper, probes, selection};
use crate::engine::{Engine, Parameters};
use crate::methods::{
    self, Choice, DEFAULT_GAMMA, Diagnostic, Features, Method, REFERENCE, STEP_CONTROLS, Scores,
};
use crate::stats::bootstrap::Bootstrap;
use crate::store::Store;

/// The control that every table shows.
const CONTROL: &str = "length";

const TRAINED_NOTE: &str = "‡ Trained on the labels of the data set's other folds of questions.";
const UNTRAINED_NOTE: &str =
    "A trained score needs about ten right and ten wrong traces; SARE's need --keep steps too.";

/// What a table is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(super) enum Subject {
    /// How well each score tells right answers from wrong ones
    #[default]
    Traces,
    /// Best-of-N by each score, against a majority vote
    Selection,
    /// The share of right answers
    Accuracy,
    /// How well each step score finds the faulty steps; for people, the table of gain too
    Steps,
    /// Mean step scores by step index, label and category
    Gain,
    /// How well each step score finds the important steps; for people, their correlations too
    Importance,
    /// The rank correlations between the step scores
    Correlation,
    /// SARE's energy by the kind of step, and its states' transitions
    Energy,
    /// Each probe beside its controls, by layer, and against the first store's
    Probes,
    /// How well belief and text agree on the answer; for people, the next two tables too
    Commitment,
    /// The checks of the lens, each beside its control
    Interventions,
    /// The tokens and the accuracy that stopping at the commitment point would save and cost
    Savings,
    /// EBRM's direct answers against its planned ones, beside a constant guess
    Ebrm,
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
#[derive(Clone, Debug, Default, clap::Args)]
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
    /// With --of ebrm, shows what the planner does in place of the scores
    #[arg(long, value_name = "NAME")]
    diagnostic: Option<Diagnostic>,
    /// How the formats for people lay it out
    #[arg(long, value_enum, default_value_t)]
    layout: Layout,
    #[command(flatten)]
    steps: StepSettings,
    #[command(flatten)]
    scoring: Scoring,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    commitment: CommitmentSettings,
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number, such as 0.8")
}

impl TableSettings {
    /// The defaults for a subject.
    pub(super) fn of(of: Subject, bootstrap: Bootstrap) -> Self {
        Self { of, bootstrap, ..Self::default() }
    }

    fn parameters(&self) -> Parameters {
        self.param.iter().cloned().chain(self.gamma.map(|gamma| ("gamma".to_owned(), gamma))).collect()
    }

    /// Whether a method has a row.
    fn shows(&self, method: &Method) -> bool {
        self.only.is_empty()
            || self.only.contains(&method.name)
            || [CONTROL, STEP_CONTROLS[0]].contains(&&*method.name)
    }

    /// Refuses a name in `--only` or `--param` that none of the methods has.
    fn require_known(&self, methods: &[Method]) -> Result<()> {
        let mut names = self.only.iter().filter(|name| methods.iter().all(|method| method.name != **name));
        let mut parameters = self.parameters().into_keys();
        let parameter =
            parameters.find(|name| methods.iter().all(|method| !method.parameters.contains_key(name)));
        if let Some(unknown) = names.next().cloned().or(parameter.map(|name| format!("${name}"))) {
            bail!(
                "the stores have no method or parameter '{unknown}' for this table; \
                 check --of, --only and --param, or add it with --method"
            );
        }
        Ok(())
    }
}

/// Makes a table of the stores, computing whatever features they lack.
pub fn table(engine: &Engine, stores: &[Store], choice: &Choice, settings: &TableSettings) -> Result<Report> {
    let parts: &[Part] = match settings.of {
        Subject::Steps => &[Part::Detection, Part::Gain],
        Subject::Gain => &[Part::Gain],
        Subject::Importance => &[Part::Importance, Part::Correlation],
        Subject::Correlation => &[Part::Correlation],
        Subject::Energy => &[Part::Energy],
        _ => &[],
    };
    let of_lens: &[commitment::Part] = match settings.of {
        Subject::Commitment => {
            &[commitment::Part::Summary, commitment::Part::Checks, commitment::Part::Savings]
        }
        Subject::Interventions => &[commitment::Part::Checks],
        Subject::Savings => &[commitment::Part::Savings],
        _ => &[],
    };
    let (of, TableSettings { steps, scoring, .. }) = (settings.of, settings);
    let of_methods = !parts.is_empty() || matches!(of, Subject::Traces | Subject::Selection);
    let picks_methods = !(settings.only.is_empty() && choice.method.is_empty() && choice.forget.is_empty());
    for (is_given, has_effect, refusal) in [
        (
            settings.commitment.parameters().next().is_some(),
            !of_lens.is_empty(),
            "--threshold and --layer are for --of commitment, interventions and savings",
        ),
        (
            steps.is_set(),
            !parts.is_empty(),
            "--step and --category are for tables of steps, such as --of steps",
        ),
        (steps.top.is_some(), of == Subject::Importance, "--top is for --of importance"),
        (settings.diagnostic.is_some(), of == Subject::Ebrm, "--diagnostic is for --of ebrm"),
        (settings.layout == Layout::Wide, of == Subject::Traces, "--layout wide is for --of traces"),
        (
            picks_methods,
            of_methods,
            "--only, --method and --forget are for tables of methods, such as --of traces",
        ),
        (
            !settings.parameters().is_empty(),
            of_methods || !of_lens.is_empty(),
            "this table takes no --gamma or --param",
        ),
        (
            !scoring.dataset.is_empty() || scoring.by.is_some(),
            of != Subject::Ebrm,
            "--of ebrm takes no --dataset or --by; pick rows with `cotlake sql`",
        ),
    ] {
        ensure!(has_effect || !is_given, refusal);
    }
    let mut report = match settings.of {
        Subject::Ebrm => {
            return match settings.diagnostic {
                Some(diagnostic) => ebrm::diagnostic(engine, stores, diagnostic),
                None => ebrm::table(engine, stores, settings.bootstrap),
            };
        }
        Subject::Accuracy => accuracy::table(engine, stores, &settings.scoring, settings.bootstrap),
        Subject::Probes => probes::table(engine, stores, None, &settings.scoring, settings.bootstrap),
        Subject::Traces | Subject::Selection => trace_table(engine, stores, choice, settings),
        _ if !of_lens.is_empty() => {
            let parameters =
                settings.parameters().into_iter().chain(settings.commitment.parameters()).collect();
            commitment::table(engine, stores, of_lens, &parameters, (&settings.scoring, settings.bootstrap))
        }
        _ => step_table(engine, stores, choice, settings, parts),
    }?;
    cohort::add_shortfalls(&mut report, stores)?;
    Ok(report)
}

fn step_table(
    engine: &Engine,
    stores: &[Store],
    choice: &Choice,
    settings: &TableSettings,
    parts: &[Part],
) -> Result<Report> {
    let mut tables = StepTables::new(&settings.steps, &settings.scoring, settings.bootstrap, parts);
    let mut known = Vec::new();
    for (name, store) in cohort::named(stores)? {
        let features = Features::all(engine, &store, choice)?;
        let has_place = |method: &&Method| method.per_step && parts.iter().any(|part| part.takes(method));
        let methods: Vec<&Method> = features.methods.iter().filter(has_place).collect();
        known.extend(methods.iter().copied().cloned());
        let shown: Vec<&Method> = methods.into_iter().filter(|method| settings.shows(method)).collect();
        tables.add(&name, &store, &features, &shown, &settings.parameters())?;
    }
    settings.require_known(&known)?;
    Ok(tables.finish())
}

fn trace_table(
    engine: &Engine,
    stores: &[Store],
    choice: &Choice,
    settings: &TableSettings,
) -> Result<Report> {
    let TableSettings { scoring, bootstrap, .. } = settings;
    let parameters = settings.parameters();
    let (mut blocks, mut report) = (Vec::<Block>::new(), selection::report(scoring));
    let (mut known, mut unscored, mut trained, mut untrained) = (Vec::new(), Vec::new(), false, false);
    for (name, store) in cohort::named(stores)? {
        let features = Features::all(engine, &store, choice)?;
        let mut methods: Vec<(Method, Scores)> = Vec::new();
        let mut reference = Scores::new();
        for method in features.methods.iter().filter(|method| !method.per_step) {
            known.push(method.clone());
            let shown = settings.shows(method);
            if shown || method.name == REFERENCE {
                let scores = features.scores(method, &parameters)?;
                if method.name == REFERENCE {
                    reference.clone_from(&scores);
                }
                if method.is_trained {
                    trained |= !scores.is_empty();
                    untrained |= scores.is_empty() && !settings.only.is_empty();
                } else if scores.is_empty() && !methods::VOTING.contains(&method.name.as_str()) {
                    unscored.push(method.name.clone());
                }
                methods.extend(shown.then(|| (method.clone(), scores)));
            }
        }
        let columns: &[&str] = if settings.of == Subject::Selection { &selection::COLUMNS } else { &[] };
        for cohort in cohort::cohorts(&name, &store, &features, scoring, columns)? {
            let mut lines = Vec::new();
            if settings.of == Subject::Selection {
                selection::add(&mut report, &cohort, &methods, *bootstrap);
            } else {
                lines = metrics::lines(&cohort, &methods, &reference, scoring, *bootstrap);
            }
            blocks.push((cohort, lines));
        }
    }
    settings.require_known(&known)?;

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
        report.notes.extend(cohort::within_note(blocks.iter().map(|(cohort, _)| cohort)));
        report.notes.extend(blocks.iter().filter_map(undefined_note));
        report.notes.extend(blocks.iter().filter_map(|(cohort, _)| {
            let labels = cohort
                .members
                .iter()
                .filter(|member| member.skipped.is_none())
                .filter_map(|member| Some((member.question_index, member.correct?)));
            bootstrap.rare_class_note(&cohort.name(), labels)
        }));
    }
    let mut shown = parameters.clone();
    let gamma = shown.remove("gamma").unwrap_or(DEFAULT_GAMMA);
    let others: String = shown.iter().map(|(name, value)| format!(", {name} = {value}")).collect();
    let intervals = bootstrap.note().map_or(String::new(), |note| format!(" {note}"));
    report.notes.push(format!("γ = {gamma}{others}.{intervals}"));
    report.notes.extend(cohort::reader_note(blocks.iter().map(|(cohort, _)| cohort)));
    report.notes.extend(trained.then(|| TRAINED_NOTE.into()));
    let reads_labels = known.iter().any(|method| method.reads_labels && settings.shows(method));
    report.notes.extend(reads_labels.then(|| metrics::READS_LABELS_NOTE.into()));
    report.notes.extend(untrained.then(|| UNTRAINED_NOTE.into()));
    unscored.sort();
    unscored.dedup();
    if !unscored.is_empty() {
        report.notes.push(format!(
            "No scores from {}: the store lacks what they read. `hidden` needs --keep tokens and all layers, and an import may lack layers or logits.",
            unscored.join(", ")
        ));
    }
    Ok(report)
}

/// Why a cohort has no metrics, if it has none.
fn undefined_note((cohort, lines): &Block) -> Option<String> {
    let reason = match metrics::fullest(lines) {
        Some(line) if line.n > 0 && (1..line.n).contains(&line.positives) => return None,
        Some(line) if line.n > 0 => "its traces are all right or all wrong",
        _ => "no scored trace has a gold answer or a label; add them with `cotlake grade --gold FILE`",
    };
    Some(format!("No metrics for {}: {reason}.", cohort.name()))
}

//! The settings of `cotlake table`.

use anyhow::{Result, ensure};
use cotlake_query::MethodSelection;

use crate::commitment::settings::CommitmentSettings;
use crate::comparison::Comparison;
use crate::options::{EvalOptions, MethodFilter};
use crate::pruning::PruningSettings;
use crate::steps::{Part, StepSettings};

/// What a table is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Subject {
    /// How well each score tells right answers from wrong ones
    #[default]
    Traces,
    /// The accuracy when each score picks the best of a question's responses (best-of-N), against a majority
    /// vote
    Selection,
    /// The accuracy of a vote and the tokens that it costs, if each score is used to stop poor responses
    /// early
    Pruning,
    /// The share of right answers
    Accuracy,
    /// How each data set or store differs from the first on the same questions: in accuracy, in length, and
    /// in the share of the reasoning that matches --label
    Changes,
    /// How well each step score finds the steps that are labelled faulty. Except in CSV and JSON, the table
    /// `gain` follows
    Steps,
    /// The mean of each step score, such as information gain, by the step's position, label and category
    Gain,
    /// How well each step score finds the steps that matter to the answer, as labelled by `measure rollouts`
    /// or `measure necessity`. Except in CSV and JSON, the table `correlation` follows
    Importance,
    /// The rank correlations between the step scores
    Correlation,
    /// The SARE energy (how much a step's token states change between layers) by the kind of step, and the
    /// transitions between clusters of steps
    Energy,
    /// Each probe from `train probe` beside its controls, by layer, and against the first store's probe
    Probes,
    /// How well each verifier from `train verifier` is calibrated, and what its threshold accepts
    Verifier,
    /// Whether the model settles on its answer internally at the step where its text states it; needs
    /// `measure lens`. Except in CSV and JSON, the tables `interventions` and `savings` follow
    Commitment,
    /// The experiments that test what `measure lens` found, each beside its control; see
    /// `measure interventions`
    Interventions,
    /// The tokens saved and the accuracy lost by stopping at the step where the model commits to its answer
    Savings,
    /// For runs of `train ebrm`: the answers decoded directly against those decoded after planning, beside a
    /// constant guess
    Ebrm,
}

/// How a table is laid out for people.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Arrangement {
    /// A table for each model and data set
    #[default]
    Long,
    /// One table, with the data sets side by side
    Wide,
}

/// The settings of a table.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct TableSettings {
    /// Which table to print
    #[arg(long, value_enum, default_value_t, value_name = "SUBJECT")]
    pub of: Subject,
    #[command(flatten)]
    pub(crate) methods: MethodFilter,
    /// How the results are arranged, in formats other than CSV and JSON
    #[arg(long, value_enum, default_value_t)]
    pub(crate) layout: Arrangement,
    #[command(flatten)]
    pub(crate) comparison: Comparison,
    /// For --of changes: a SQL condition that picks the steps whose share is compared, as in "text LIKE
    /// '%Wait%'"
    #[arg(long, value_name = "SQL")]
    pub(crate) label: Option<String>,
    #[command(flatten)]
    pub(crate) steps: StepSettings,
    /// Which traces are scored, and how.
    #[command(flatten)]
    pub options: EvalOptions,
    #[command(flatten)]
    pub(crate) commitment: CommitmentSettings,
    #[command(flatten)]
    pub(crate) pruning: PruningSettings,
}

impl Subject {
    /// The tables of steps that this subject prints. CSV and JSON output has only the first.
    pub(crate) fn of_steps(self) -> &'static [Part] {
        match self {
            Subject::Steps => &[Part::Detection, Part::Gain],
            Subject::Gain => &[Part::Gain],
            Subject::Importance => &[Part::Importance, Part::Correlation],
            Subject::Correlation => &[Part::Correlation],
            Subject::Energy => &[Part::Energy],
            _ => &[],
        }
    }
}

impl TableSettings {
    /// The defaults for a subject.
    pub fn of(of: Subject, options: EvalOptions) -> Self {
        Self { of, options, ..Self::default() }
    }

    /// The same settings, with every method's paired difference from the method `baseline`.
    pub fn against(mut self, baseline: &str) -> Self {
        self.comparison.baseline = Some(baseline.into());
        self
    }

    /// Refuses a flag that would change nothing in this table.
    pub fn check(&self, added: &MethodSelection) -> Result<()> {
        let Self { of, methods, comparison, steps, options, .. } = self;
        let of_steps = !of.of_steps().is_empty();
        let of_commitment = matches!(of, Subject::Commitment | Subject::Interventions | Subject::Savings);
        let of_methods = of_steps || matches!(of, Subject::Traces | Subject::Selection | Subject::Pruning);
        ensure!(
            of_commitment || self.commitment.parameters().next().is_none(),
            "--threshold and --layer are for --of commitment, interventions and savings"
        );
        ensure!(
            of_steps || !steps.is_set(),
            "--step and --category are for tables of steps, such as --of steps"
        );
        ensure!(
            *of == Subject::Pruning || !self.pruning.is_set(),
            "--first-tokens, --first-steps and --keep-share are for --of pruning"
        );
        ensure!(*of == Subject::Changes || self.label.is_none(), "--label is for --of changes");
        ensure!(*of == Subject::Importance || steps.top.is_none(), "--top is for --of importance");
        ensure!(
            *of == Subject::Traces || self.layout == Arrangement::Long,
            "--layout wide is for --of traces"
        );
        let flags: [(_, _, &[Subject], _); 4] = [
            (
                "--baseline",
                comparison.baseline.is_some(),
                &[Subject::Traces, Subject::Steps, Subject::Importance, Subject::Selection],
                "traces, steps, importance and selection",
            ),
            (
                "--metrics",
                !comparison.metrics.is_empty(),
                &[Subject::Traces, Subject::Steps],
                "traces and steps",
            ),
            ("--average", comparison.average, &[Subject::Traces], "traces"),
            (
                "--paired",
                comparison.paired,
                &[Subject::Traces, Subject::Accuracy, Subject::Changes],
                "traces and accuracy",
            ),
        ];
        for (flag, is_given, subjects, names) in flags {
            ensure!(!is_given || subjects.contains(of), "{flag} is for --of {names}");
        }
        ensure!(
            of_methods || methods.only.is_empty() && added.method.is_empty() && added.forget.is_empty(),
            "--only, --method and --forget are for tables of methods, such as --of traces"
        );
        ensure!(
            of_methods || of_commitment || methods.parameters().is_empty(),
            "this table takes no --gamma or --param"
        );
        ensure!(
            *of != Subject::Ebrm || options.dataset.is_empty() && options.by.is_empty(),
            "--of ebrm takes no --dataset or --by; pick rows with `cotlake sql`"
        );
        Ok(())
    }
}

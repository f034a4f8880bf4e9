//! The settings of `measure`. A pipeline file's keys are these flags.

use clap::builder::NonEmptyStringValueParser;
use serde::{Deserialize, Serialize};

use crate::capture::settings::{Decoding, Job, from_one};

/// What is measured.
#[derive(Clone, Debug, clap::Subcommand)]
pub enum Kind {
    /// The answer's log-probability after every prefix, for information gain
    Answers(Answers),
    /// The probability after every prefix that the chain ends right, for the ORM baseline
    Outcomes(Outcomes),
    /// Continuations from every prefix with their rewards, for Math-Shepherd
    Rollouts(Rollouts),
    /// A model-labelled category for every step
    Categories(Categories),
}

/// Which model runs on which traces.
#[derive(Clone, Debug, clap::Args)]
pub struct Scope {
    /// The model that does the measuring [default: the store's]
    #[arg(long, visible_alias = "model", value_name = "NAME|DIR")]
    pub supervisor: Option<String>,
    /// The run's name [default: `default` for the store's model, else the model's name]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub run: Option<String>,
    /// Discards all that the run holds, and begins it anew
    #[arg(long, conflicts_with_all = ["part", "dataset"])]
    pub fresh: bool,
    /// Takes only this data set; may be repeated
    #[arg(long, value_name = "NAME")]
    pub dataset: Vec<String>,
    #[command(flatten)]
    pub job: Job,
}

/// How a prefix is put to a supervisor.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// The data set's prompt, and the response as far as the prefix
    Prompt,
    /// The same with the bare question: no instruction, system message or solved examples
    Question,
    /// `question || step || step #|>`, as `train` lays chains out
    Chain,
}

/// How a supervisor is asked.
#[derive(Clone, Debug, clap::Args)]
pub struct Asking {
    /// What the supervisor reads [default: chain for a model from `train`, else prompt]
    #[arg(long)]
    pub layout: Option<Layout>,
    /// The text between a prefix and the reply that is scored
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub cue: Option<String>,
}

/// Whose answer is scored.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// The true answer
    #[default]
    Gold,
    /// The answer that the trace gives
    Own,
}

/// The settings of `measure answers`.
#[derive(Clone, Debug, clap::Args)]
pub struct Answers {
    /// Whose answer is scored
    #[arg(long, value_enum, default_value_t)]
    pub target: Target,
    #[command(flatten)]
    pub asking: Asking,
    #[command(flatten)]
    pub scope: Scope,
}

/// The settings of `measure outcomes`.
#[derive(Clone, Debug, clap::Args)]
pub struct Outcomes {
    #[command(flatten)]
    pub asking: Asking,
    #[command(flatten)]
    pub scope: Scope,
}

/// The settings of `measure categories`.
#[derive(Clone, Debug, clap::Args)]
pub struct Categories {
    /// The categories to choose among, as in plan,calculation,check
    #[arg(long, required = true, value_name = "NAMES", value_delimiter = ',')]
    pub categories: Vec<String>,
    #[command(flatten)]
    pub scope: Scope,
}

/// The settings of `measure rollouts`.
#[derive(Clone, Debug, clap::Args)]
pub struct Rollouts {
    /// Continuations from each prefix; a larger number tops a run up
    #[arg(long, visible_alias = "rollouts", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub samples: u32,
    /// The most tokens in a continuation
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = from_one())]
    pub max_new_tokens: usize,
    /// The sampling temperature
    #[arg(long, value_name = "T", default_value_t = 1.0)]
    pub temperature: f64,
    /// Draws from the fewest tokens that reach this probability
    #[arg(long, value_name = "P", default_value_t = 0.95)]
    pub top_p: f64,
    /// Draws from this many of the likeliest tokens
    #[arg(long, value_name = "K", value_parser = from_one())]
    pub top_k: Option<usize>,
    /// Ends a continuation before this text [default: the data set's]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub stop: Vec<String>,
    /// Seed of the sampling
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub scope: Scope,
}

impl Rollouts {
    /// The same as a dump would have them.
    pub fn decoding(&self) -> Decoding {
        Decoding {
            generate: true,
            samples: self.samples,
            max_new_tokens: self.max_new_tokens,
            temperature: Some(self.temperature),
            top_p: Some(self.top_p),
            top_k: self.top_k,
            stop: self.stop.clone(),
            seed: self.seed,
        }
    }
}

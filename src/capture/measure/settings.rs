//! The settings of `measure`. A pipeline file's keys are these flags.

use clap::builder::NonEmptyStringValueParser;
use cotlake_core::flags::{from_one, share};
use cotlake_model::Hardware;
use cotlake_store::{Reward, TraceRow};
use serde::{Deserialize, Serialize};

use crate::dump::Decoding;
use crate::job::Job;
use crate::openai::ServerOptions;

/// Which model runs on which traces.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Scope {
    /// The model that reads the traces and is measured, called the supervisor: a Hugging Face name or a
    /// folder [default: the store's model]
    #[arg(long, visible_alias = "model", value_name = "NAME|DIR")]
    pub supervisor: Option<String>,
    /// A name for these results, so that a store can hold several runs with different models or settings
    /// [default: `default` for the store's model, else the model's name]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub run: Option<String>,
    /// Discards all earlier results of this run, and starts it again
    #[arg(long, conflicts_with_all = ["part", "dataset"])]
    pub fresh: bool,
    /// Measures only this data set; may be repeated
    #[arg(long, value_name = "NAME")]
    pub dataset: Vec<String>,
    /// How much is done, and how it is divided.
    #[command(flatten)]
    pub job: Job,
    /// What the model runs on.
    #[command(flatten)]
    pub hardware: Hardware,
}

/// How a prefix is put to a supervisor.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// The data set's prompt, followed by the response up to the step
    Prompt,
    /// The bare question, followed by the response up to the step: no instruction, system message or solved
    /// examples
    Question,
    /// `question || step || step #|>`, the format that `train supervisor` and `train orm` train on
    Chain,
}

/// How a supervisor is asked.
#[derive(Clone, Debug, clap::Args)]
pub struct CueOptions {
    /// How the question and the steps so far are shown to the model [default: chain for a model from `train`,
    /// else prompt]
    #[arg(long)]
    pub layout: Option<Layout>,
    /// The text that is put after the steps so far to make the model reply, such as "The answer is". The
    /// reply that follows it is scored
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub cue: Option<String>,
}

/// Whose answer is scored.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// The gold (reference) answer
    #[default]
    Gold,
    /// The answer that the response itself gives, whether right or wrong
    Own,
}

impl Target {
    /// The trace's gold answer or its own answer, as this target selects; empty if the trace lacks it.
    pub fn of(self, trace: &TraceRow) -> &str {
        match self {
            Self::Gold => trace.gold.as_deref().unwrap_or_default(),
            Self::Own => trace.answer.as_deref().unwrap_or_default(),
        }
    }

    /// A reason to skip the trace if it lacks the answer that this target selects.
    pub fn skip_reason(self, trace: &TraceRow) -> Option<String> {
        let reason = match self {
            Self::Gold => "no gold answer (add one with `grade --gold FILE`, or use --target own)",
            Self::Own => "no answer of its own",
        };
        self.of(trace).trim().is_empty().then(|| reason.to_owned())
    }
}

/// The settings of `measure answers`.
#[derive(Clone, Debug, clap::Args)]
pub struct Answers {
    /// Which answer's probability is measured. With `own`, the default name of the run ends in -own, by which
    /// the score info_contrast finds it
    #[arg(long, value_enum, default_value_t)]
    pub target: Target,
    #[command(flatten)]
    pub cue_options: CueOptions,
    #[command(flatten)]
    pub scope: Scope,
}

/// The settings of `measure outcomes`.
#[derive(Clone, Debug, clap::Args)]
pub struct Outcomes {
    #[command(flatten)]
    pub cue_options: CueOptions,
    #[command(flatten)]
    pub scope: Scope,
}

/// The settings of `measure depths`.
#[derive(Clone, Debug, clap::Args)]
pub struct Depths {
    /// How many of each response's first tokens are measured
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = from_one())]
    pub tokens: usize,
    /// A layer's prediction counts as settled when its Jensen-Shannon divergence from the model's output is
    /// within this many bits
    #[arg(long, value_name = "BITS", default_value_t = 0.5, value_parser = share)]
    pub divergence: f64,
    #[command(flatten)]
    pub scope: Scope,
}

/// The settings of `measure attention`.
#[derive(Clone, Debug, clap::Args)]
pub struct Attention {
    /// For the method rauq: the weight of a token's own probability, against the confidence carried over from
    /// the token before [default: 0.5 for a model with a chat template, else 0.2]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub alpha: Option<f64>,
    #[command(flatten)]
    pub scope: Scope,
}

/// The settings of `measure attention_suppression`.
#[derive(Clone, Debug, clap::Args)]
pub struct Suppression {
    /// Skips traces whose reasoning has more than N tokens. Those are slow, since the rest of a trace is read
    /// again for each of its steps
    #[arg(long, value_name = "N", value_parser = from_one())]
    pub longest: Option<usize>,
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
    /// The number of continuations from each step. Running again with a larger N adds the missing ones
    #[arg(long, visible_alias = "rollouts", value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub samples: u32,
    /// The most tokens in a continuation
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = from_one())]
    pub max_new_tokens: usize,
    /// The sampling temperature
    #[arg(long, value_name = "T", default_value_t = 1.0)]
    pub temperature: f64,
    /// Samples only from the fewest likeliest tokens whose probabilities add up to P (nucleus sampling)
    #[arg(long, value_name = "P", default_value_t = 0.95)]
    pub top_p: f64,
    /// Samples only from the K likeliest tokens
    #[arg(long, value_name = "K", value_parser = from_one())]
    pub top_k: Option<usize>,
    /// Ends a continuation where this text appears, and leaves the text out [default: the --stop of the data
    /// set's dump]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub stop: Vec<String>,
    /// The random seed for sampling
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub scope: Scope,
}

impl Rollouts {
    /// These sampling flags as the `Decoding` settings of a dump, so that both are checked by the same code.
    pub fn generation(&self) -> anyhow::Result<crate::generate::GenerationConfig> {
        let decoding = Decoding {
            samples: self.samples,
            max_new_tokens: Some(self.max_new_tokens),
            temperature: Some(self.temperature),
            top_p: Some(self.top_p),
            top_k: self.top_k,
            stop: self.stop.clone(),
            ..Decoding::default()
        };
        decoding.with_defaults(&Default::default())
    }
}

/// The settings of `measure judge`.
#[derive(Clone, Debug, clap::Args)]
pub struct Judge {
    /// The outcome whose chance the judge is asked about
    #[arg(long, value_enum, default_value_t)]
    pub reward: Reward,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub server_options: ServerOptions,
}

/// The order in which steps are tried for deletion.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// A random order, which follows from --seed and differs for each trace
    #[default]
    Random,
    /// First the steps with the lowest information gain, which do least to make the answer likely
    Gain,
}

fn temperature(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|heat| (0.0..f64::INFINITY).contains(heat)).ok_or("expected a number from 0")
}

/// The settings of `measure necessity`.
#[derive(Clone, Debug, clap::Args, Serialize)]
pub struct Necessity {
    /// The order in which steps are tried for deletion
    #[arg(long, value_enum, default_value_t)]
    pub order: Order,
    /// How many answers the model is made to give after each subset of the steps
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=64))]
    pub samples: u16,
    /// The sampling temperature of those answers
    #[arg(long, value_name = "T", default_value_t = 0.6, value_parser = temperature)]
    pub temperature: f64,
    /// The share of the sampled answers that must be right for a subset of the steps to be enough
    #[arg(long, value_name = "SHARE", default_value_t = 0.8, value_parser = share)]
    pub sufficiency: f64,
    /// The full reasoning lowers the answer's perplexity. A subset of the steps must keep this share of that
    /// fall to be enough
    #[arg(long, value_name = "SHARE", default_value_t = 0.8, value_parser = share)]
    pub attainability: f64,
    /// The random seed for sampling and for the order of deletion
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    #[serde(skip)]
    pub cue_options: CueOptions,
    #[command(flatten)]
    #[serde(skip)]
    pub scope: Scope,
}

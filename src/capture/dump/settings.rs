//! The settings of a dump. A pipeline file's keys are these flags.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use cotlake_core::flags::from_one;
use cotlake_model::{Hardware, Sampling};
use cotlake_store::Dtype;
use cotlake_store::identity::MAX_RESPONSES;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::layers::Layers;
use crate::corpus::InputOptions;
use crate::generate::GenerationConfig;
use crate::input;
use crate::job::Job;

/// What goes before a response.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Prompts")]
pub struct Prompting {
    /// The user's turn, with {question} where the question goes
    #[arg(long, value_name = "TEXT", value_parser = with_question)]
    pub prompt: Option<String>,
    /// A system message
    #[arg(long, value_name = "TEXT")]
    pub system: Option<String>,
    /// A variable for the chat template, as in enable_thinking=false; may be repeated
    #[arg(long, aliases = ["template-args", "chat-template-kwargs"], value_name = "NAME=VALUE", value_parser = template_variable)]
    pub template_arg: Vec<(String, Value)>,
    /// A file of solved examples, which go before each question
    #[arg(long, value_name = "FILE")]
    pub few_shot: Option<PathBuf>,
    /// How many of the examples, from the first
    #[arg(long, value_name = "N", default_value_t = 4, requires = "few_shot", value_parser = from_one())]
    pub shots: usize,
}

/// Reads `NAME=VALUE`, where the value is JSON or else text.
pub fn named_value(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    // Python's `False` and `None` would otherwise become strings, which a chat template treats as true.
    let spelt = match value.trim() {
        "True" => "true",
        "False" => "false",
        "None" => "null",
        other => other,
    };
    Ok((name.trim().to_owned(), serde_json::from_str(spelt).unwrap_or(value.into())))
}

fn template_variable(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = named_value(text)?;
    let is_ours = ["messages", "add_generation_prompt"].contains(&name.as_str());
    if is_ours { Err("cotlake sets that variable itself") } else { Ok((name, value)) }
}

fn with_question(text: &str) -> Result<String, &'static str> {
    if text.contains("{question}") { Ok(text.to_owned()) } else { Err("it must contain {question}") }
}

/// How missing responses are written.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Generating")]
pub struct Decoding {
    /// Generates responses even where the input gives some
    #[arg(long)]
    pub generate: bool,
    /// Responses to generate for each question
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RESPONSES)))]
    pub samples: u32,
    /// The most tokens in a generated response
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = from_one())]
    pub max_new_tokens: usize,
    /// 0 takes the likeliest token [default: 0, but 1 with --samples, --top-p or --top-k]
    #[arg(long, value_name = "T")]
    pub temperature: Option<f64>,
    /// Draws from the fewest tokens that reach this probability
    #[arg(long, value_name = "P")]
    pub top_p: Option<f64>,
    /// Draws from this many of the likeliest tokens
    #[arg(long, value_name = "K", value_parser = from_one())]
    pub top_k: Option<usize>,
    /// Ends a response before this text
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub stop: Vec<String>,
    /// Seed of the sampling
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

impl Decoding {
    /// Checks the sampling flags, and resolves them into a `GenerationConfig`.
    pub fn generation(&self) -> Result<GenerationConfig> {
        let draws = self.samples > 1 || self.top_p.is_some() || self.top_k.is_some();
        let temperature = self.temperature.unwrap_or(if draws { 1.0 } else { 0.0 });
        ensure!(
            temperature.is_finite() && temperature >= 0.0,
            "--temperature is {temperature}; it must be 0 or more"
        );
        ensure!(self.top_p.is_none_or(|p| p > 0.0 && p <= 1.0), "--top-p must be above 0 and at most 1");
        ensure!(
            temperature > 0.0 || self.samples == 1,
            "--temperature 0 would make all {} samples the same; raise it, or drop --samples",
            self.samples
        );
        let Self { top_p, top_k, max_new_tokens, .. } = *self;
        let sampling = Sampling { temperature, top_p, top_k };
        Ok(GenerationConfig { sampling, stop: self.stop.clone(), max_new_tokens, continues: false })
    }
}

/// The finest unit whose states are stored.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    /// Every token's states too, in `hidden`
    Tokens,
    /// Each step's mean and last state too
    Steps,
    /// Each segment's mean and last state: enough for all trace scores
    Traces,
}

/// What is stored.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Storing")]
pub struct StorageOptions {
    /// The finest unit whose states are stored [default: the finest within 2 GB for the whole input]
    #[arg(long, value_name = "UNIT")]
    pub keep: Option<Keep>,
    /// The layers in `hidden`, as in 0,10-12,last or 0:30:5 [default: all]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    pub layers: Option<Layers>,
    /// Puts the prompt's tokens in `hidden` too
    #[arg(long)]
    pub prompt_states: bool,
    /// Stores every response token's whole vector of logits
    #[arg(long)]
    pub logits: bool,
    /// The type of the values in `hidden` and `logits` [default: the store's, else f32]
    #[arg(long)]
    pub dtype: Option<Dtype>,
    /// Whether the last layer is read after the final norm [default: the store's, else true]
    #[arg(long, value_name = "BOOL")]
    pub final_norm: Option<bool>,
}

/// All settings of one data set's dump.
#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// A file, folder, glob, store or URL, or a task such as builtin:word-problems
    #[arg(long, value_name = "SOURCE", required = true, num_args = 1..)]
    pub input: Vec<String>,
    /// How the input is understood.
    #[command(flatten)]
    pub reading: InputOptions,
    /// How prompts are made.
    #[command(flatten)]
    pub prompting: Prompting,
    /// How responses are generated.
    #[command(flatten)]
    pub decoding: Decoding,
    /// What is stored.
    #[command(flatten)]
    pub storage: StorageOptions,
    /// What the model runs on.
    #[command(flatten)]
    pub hardware: Hardware,
    /// How much is done, and how it is divided.
    #[command(flatten)]
    pub job: Job,
}

impl Settings {
    /// The data set's name.
    pub fn name(&self) -> String {
        self.reading.dataset.clone().unwrap_or_else(|| input::default_name(&self.input[0]))
    }
}

//! The flags that say how an input is understood and graded.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use cotlake_core::text::grading::Leniency;
use cotlake_core::text::{Split, Tags, Think};
use serde::{Deserialize, Serialize};

use crate::input::{ChoiceGold, Fields};

/// How an input is understood.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Reading the input")]
#[serde(rename_all = "kebab-case")]
pub struct InputOptions {
    /// The data set's name [default: the file's]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    #[serde(skip)]
    pub dataset: Option<String>,
    /// Which fields have which roles.
    #[command(flatten)]
    #[serde(skip)]
    pub fields: Fields,
    /// Generates a response for each row that has none, even if the row has a label, a generator or a long text with no role
    #[arg(long)]
    #[serde(skip)]
    pub generate_missing: bool,
    /// What a gold answer beside options means when it is not a letter [default: what fits all rows]
    #[arg(long, value_name = "HOW")]
    #[serde(skip)]
    pub choice_gold: Option<ChoiceGold>,
    /// How to take a given response that has no tags
    #[arg(long, value_enum, default_value_t)]
    pub think: Think,
    /// The tags around the reasoning.
    #[command(flatten)]
    #[serde(flatten)]
    pub tags: Tags,
    /// The unit of a step, where the input gives no steps [default: line, or paragraph when generating with a model that thinks]
    #[arg(long, value_name = "UNIT")]
    #[serde(serialize_with = "split_or_default")]
    pub split: Option<Split>,
    /// How leniently answers are graded.
    #[command(flatten)]
    #[serde(flatten)]
    pub leniency: Leniency,
}

fn split_or_default<S: serde::Serializer>(split: &Option<Split>, out: S) -> Result<S::Ok, S::Error> {
    split.unwrap_or_default().serialize(out)
}

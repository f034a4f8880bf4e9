//! The settings of `measure lens` and `measure interventions`.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use cotlake_core::flags::share;
use cotlake_store::Check;
use serde::Serialize;

use crate::Layers;
use crate::measure::settings::{CueOptions, Scope, Target};

/// Where the states are read.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// After the cue for the answer, which is put after each step
    #[default]
    Cue,
    /// At each step's last token
    Step,
}

/// Which answer is looked for, and where.
#[derive(Clone, Debug, clap::Args)]
pub struct LensTarget {
    /// Whose answer is looked for
    #[arg(long, value_enum, default_value_t = Target::Own)]
    pub target: Target,
    /// Where the states are read
    #[arg(long, value_enum, default_value_t)]
    pub at: Place,
    #[command(flatten)]
    pub cue_options: CueOptions,
}

/// The settings of `measure lens`.
#[derive(Clone, Debug, clap::Args)]
pub struct Lens {
    #[command(flatten)]
    pub lens_target: LensTarget,
    /// The layers beside the last, as in 0,10-12 or 0:30:2 [default: all that the lens can read]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    pub layers: Option<Layers>,
    /// Reads through the lens that `train lens` saved in the store
    #[arg(long)]
    pub tuned: bool,
    /// Reads through the tuned lens in this folder
    #[arg(long, value_name = "DIR")]
    pub lens: Option<PathBuf>,
    #[command(flatten)]
    pub scope: Scope,
}

/// The settings of `measure interventions`.
#[derive(Clone, Debug, clap::Args)]
pub struct Interventions {
    /// The checks to make
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "truncation,patchscopes,ablation,donor"
    )]
    pub checks: Vec<Check>,
    #[command(flatten)]
    pub lens_target: LensTarget,
    /// The layer that is patched [default: four fifths of the way to the last]
    #[arg(long, value_name = "N")]
    pub layer: Option<usize>,
    /// The last layer's probability above which the model is committed
    #[arg(long, value_name = "P", default_value_t = 0.3, value_parser = share)]
    pub threshold: f64,
    /// Patchscopes' prompt, whose last token is patched
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, hide_default_value = true, default_value = "pear -> pear\n47 -> 47\nriver -> river\n?", value_parser = NonEmptyStringValueParser::new())]
    pub copy_prompt: String,
    /// Seed of the random directions and of the choice of donors
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub scope: Scope,
}

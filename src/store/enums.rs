//! The words that a column can hold, where both stages or a flag name them.

use serde::{Deserialize, Serialize};

/// What a rollout is rewarded for.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reward {
    /// The answer that the trace itself gives
    #[default]
    Same,
    /// The gold answer
    Correct,
}

/// A kind of row in `interventions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    /// Nothing is changed.
    #[value(skip)]
    Intact,
    /// Forces an answer after every prefix
    Truncation,
    /// Patches each step's state into a prompt that copies tokens
    Patchscopes,
    /// Removes the commitment direction at the commitment point, and moves as far in a random one
    Ablation,
    /// That control.
    #[value(skip)]
    Random,
    /// Puts another problem's text after the commitment point, and forces an answer
    Donor,
}

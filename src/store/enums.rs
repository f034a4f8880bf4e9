//! The enumerated values of columns that both the capture and the scoring code use, or that a flag names.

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
    /// The baseline, in which nothing is changed.
    #[value(skip)]
    Intact,
    /// Forces an answer after every prefix
    Truncation,
    /// Patches each step's state into a prompt that copies tokens
    Patchscopes,
    /// Removes the commitment direction at the commitment point, and moves as far in a random one
    Ablation,
    /// The control for `Ablation`: a move of the same length in a random direction.
    #[value(skip)]
    Random,
    /// Puts another problem's text after the commitment point, and forces an answer
    Donor,
}

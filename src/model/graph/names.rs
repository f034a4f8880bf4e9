//! The forms of a model's graphs, and the names of their inputs and outputs.

/// The body's input of token ids. With ONNX Runtime's attention it has a row for each slot of the KV cache;
/// with cotlake's, one row for all sequences. The head's input of the tokens to score has this name too.
pub const TOKENS: &str = "tokens";
/// The body's input of each token's row in the learnt position embedding, or in LongRoPE's tables.
pub const POSITIONS: &str = "positions";
/// The body's input of each slot's last position, counting the new tokens.
pub const LAST_POSITIONS: &str = "last_positions";
/// The body's input of the longest slot's length, counting the new tokens.
pub const LONGEST: &str = "longest";
/// The body's output: each token's hidden states at all layers, concatenated. The head's input has this name
/// too, and holds one layer.
pub const STATES: &str = "cotlake.states";
/// An output of a GPU's body: a row for each token, with its state at the last layer.
pub const LAST_LAYER: &str = "cotlake.last_layer";
/// An input of a GPU's body: a row for each sum, with 1 for the tokens that it includes and 0 for the others.
pub const SELECTIONS: &str = "selections";
/// An output of a GPU's body: those sums of the tokens' hidden states.
pub const SUMS: &str = "cotlake.sums";
/// An input of a GPU's head: the rows of its states that it is to read.
pub const PICKED: &str = "picked";
/// An input of a GPU's head: the inverse of the temperature at which tokens are sampled.
pub const HEAT: &str = "heat";
/// An output of a GPU's head: a digest of each row of logits.
pub const DIGESTS: &str = "cotlake.digests";
/// The head's output of whole logits.
pub const LOGITS: &str = "cotlake.logits";
/// The head's output of the logits' statistics, if it has cotlake's operators.
pub const SUMMARIES: &str = "cotlake.summaries";

/// The forms of a model's graphs, which share its weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    /// The body outputs the last layer's hidden states after the final norm.
    Normed,
    /// Like `Normed`, but no other layer leaves the body.
    Output,
    /// The final norm is in the head, so the head can decode any layer's hidden states.
    Raw,
    /// Like `Raw`, with extra inputs that patch the residual stream. It is separate because those cost time.
    Patchable,
}

impl Variant {
    /// The variant whose last layer matches a store's: after the final norm if `final_norm`, else before it.
    pub fn of_store(final_norm: bool) -> Self {
        if final_norm { Self::Normed } else { Self::Raw }
    }

    /// Whether the final norm is in the body.
    pub(crate) fn is_normed(self) -> bool {
        matches!(self, Self::Normed | Self::Output)
    }
}

/// The names of the two inputs that patch a layer: its states become `states * factor + term`.
pub fn patch_names(layer: usize) -> [String; 2] {
    [format!("factor.{layer}"), format!("term.{layer}")]
}

/// The input and output names of KV cache tensor `index`. Block b has its keys at 2b and its values at 2b +
/// 1.
pub fn cache_names(index: usize) -> (String, String) {
    (format!("past.{index}"), format!("present.{index}"))
}

/// The body's input of each token's cosines and sines in one rotary embedding, for cotlake's attention.
pub fn rotation_name(rope: usize) -> String {
    format!("rotation.{rope}")
}

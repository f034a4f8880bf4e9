//! What a checkpoint calls its tensors, and how it lays them out.

/// How a checkpoint stores the projections to queries, keys and values.
#[derive(Clone, Copy, Debug)]
pub enum Qkv {
    /// As three modules.
    Separate([&'static str; 3]),
    /// As one module with all queries, then all keys, then all values.
    Fused(&'static str),
    /// As one module with the query, the key and the value of each head in turn.
    ByHead(&'static str),
}

/// The RMS norms of queries and of keys, which come before the rotation.
#[derive(Clone, Copy, Debug)]
pub enum QkNorms {
    /// They norm each head apart, all with the same weights.
    EachHead([&'static str; 2]),
    /// They norm all heads as one vector.
    AllHeads([&'static str; 2]),
}

/// The names of a checkpoint's modules, whose tensors end in `.weight` and `.bias`. Those of a block follow
/// `blocks` and the block's number.
#[derive(Clone, Copy, Debug)]
pub struct TensorNames {
    pub embedding: &'static str,
    pub final_norm: &'static str,
    pub head: &'static str,
    pub blocks: &'static str,
    /// The norms of the attention's input and of the MLP's.
    pub norms_before: Option<[&'static str; 2]>,
    /// The norms of the attention's output and of the MLP's, before they join the residual stream.
    pub norms_after: Option<[&'static str; 2]>,
    pub qkv: Qkv,
    pub qk_norms: Option<QkNorms>,
    /// A tensor with a score for each head, which takes part in the softmax and has no value.
    pub sinks: Option<&'static str>,
    pub o_proj: &'static str,
    /// If a gated MLP has no such module, `up` holds all the gate's outputs and then its own.
    pub gate: Option<&'static str>,
    pub up: &'static str,
    pub down: &'static str,
    /// Whether a block's matrices have a row for each input, as GPT-2's do, and not for each output.
    pub transposed: bool,
    /// Prefixes that some checkpoints have, each with the prefix here that it stands for.
    pub other_prefixes: &'static [(&'static str, &'static str)],
    /// The prefixes of tensors that do not belong to the language model.
    pub unused_prefixes: &'static [&'static str],
}

impl TensorNames {
    /// The name here of a checkpoint's tensor; `None` if it does not belong to the language model.
    pub fn of_stored(&self, stored: &str) -> Option<String> {
        let renamed = |(other, own): &(&str, &str)| Some(format!("{own}{}", stored.strip_prefix(other)?));
        let is_used = !self.unused_prefixes.iter().any(|prefix| stored.starts_with(prefix));
        is_used.then(|| self.other_prefixes.iter().find_map(renamed).unwrap_or_else(|| stored.to_owned()))
    }
}

/// How a checkpoint stores a block's experts, under `mlp.experts`.
#[derive(Clone, Copy, Debug)]
pub enum ExpertTensors {
    /// Each is a module under its number, with `gate_proj`, `up_proj` and `down_proj`.
    Separate,
    /// `gate_up_proj` and `down_proj` hold all of them, with a row for each input. The outputs of the gate and
    /// of the up projection alternate.
    Stacked,
    /// Like `Stacked`, but in MXFP4, and with a row for each output.
    Mxfp4,
}

//! The flags of `cotlake import`.

use std::path::PathBuf;

use cotlake_core::flags::from_one;
use cotlake_store::Dtype;

use crate::Layers;
use crate::corpus::InputOptions;
use crate::dump::Keep;
use crate::job::Part;

/// The settings of `import`.
#[derive(Clone, Debug, clap::Args)]
pub struct Import {
    /// The model whose states they are: a hub name or a folder. Its tokenizer and config.json are read, but it need not be one that runs here. For an API's log-probabilities it is only a name
    #[arg(long, value_name = "NAME|DIR")]
    pub(super) model: String,
    /// Rows as `dump` takes them, each with one response and a field `states` that names its safetensors file, or with responses that have `logprobs`
    #[arg(long, value_name = "SOURCE", required = true, num_args = 1..)]
    pub(super) input: Vec<String>,
    /// The store to create, resume or add to
    #[arg(long, value_name = "DIR")]
    pub(super) store: PathBuf,
    /// The folder that those names start from [default: the input's]
    #[arg(long, value_name = "DIR")]
    pub(super) states: Option<PathBuf>,
    /// The layers that the files hold, in rising order, as in 2,16,last [default: all]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    pub(super) layers: Option<Layers>,
    /// Whether their last layer is after the final norm: true from `transformers`, false from vLLM [default: what the files say]
    #[arg(long, value_name = "BOOL")]
    pub(super) final_norm: Option<bool>,
    /// Computes the logits from the last layer, by the checkpoint's final norm and head
    #[arg(long)]
    pub(super) head: bool,
    /// The finest unit whose states are stored, if the files have it
    #[arg(long, value_name = "UNIT", default_value = "steps")]
    pub(super) keep: Keep,
    /// The type of the values in `hidden` [default: the store's, else f32]
    #[arg(long)]
    pub(super) dtype: Option<Dtype>,
    /// Takes a fair sample of N questions, which a larger N extends
    #[arg(long, value_name = "N", value_parser = from_one())]
    pub(super) limit: Option<usize>,
    /// Takes every Nth shard, from shard I; I counts from 0
    #[arg(long, value_name = "I/N", default_value = "0/1")]
    pub(super) part: Part,
    #[command(flatten)]
    pub(super) reading: InputOptions,
}

//! Tokenised training examples, which pack all prefixes of a chain of thought into one sequence.
//!
//! A sequence is the chain's tokens (the trunk), followed by a branch for each prefix: the answer cue and the
//! target reply. A branch takes the position ids after its prefix and attends only to that prefix and to
//! itself. So it is computed exactly as it would be alone, and no step is computed twice.

use anyhow::Result;
use cotlake_capture::too_long;
use cotlake_core::text::chain;
use cotlake_model::Tokenizer;

/// The most tokens in a packed sequence. Attention's memory grows with the square of the length.
const LONGEST_SEQUENCE: usize = 2048;
/// The value that the attention mask adds to a score to mask it out.
const MASKED: f32 = -1e30;

/// A chain in the layout of [`chain`], and what is to be predicted after each of its prefixes.
#[derive(serde::Serialize)]
pub struct TrainingExample {
    /// The question's id, which is a hash of its text.
    pub question: String,
    pub pieces: Vec<String>,
    pub reply: String,
    /// For a critic, each prefix's value in [0, 1]: the loss weight of `reply` ("yes"), while "no" gets the
    /// rest. A prefix with `None` is not trained on. If the list is empty, every prefix has weight 1.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Option<f64>>,
}

/// The answer cue and a target reply, which follow one prefix of the chain.
struct Branch {
    /// The length of the prefix in tokens.
    end: usize,
    tokens: Vec<u32>,
    /// The weight of the reply's loss.
    share: f32,
}

/// A [`TrainingExample`] as token ids.
pub struct Example {
    trunk: Vec<u32>,
    branches: Vec<Branch>,
    /// The number of tokens in the cue, with which every branch starts.
    cue: usize,
}

impl Example {
    /// Tokenises a training example. The inner error is the reason to skip it, such as its length.
    pub fn new(
        example: &TrainingExample,
        tokenizer: &Tokenizer,
        context: usize,
    ) -> Result<Result<Self, String>> {
        let (trunk, ends) = tokenizer.encode_pieces(&example.pieces)?;
        let (cue, reply) = (tokenizer.encode(chain::CUE)?.ids, tokenizer.encode(&example.reply)?.ids);
        let other = tokenizer.encode(&chain::reply(chain::VERDICTS[1]))?.ids;
        let mut branches = Vec::new();
        for (prefix, end) in ends.into_iter().enumerate() {
            let Some(value) = example.values.get(prefix).copied().unwrap_or(Some(1.0)) else { continue };
            let replies = [(&reply, value), (&other, 1.0 - value)];
            for (reply, share) in replies.into_iter().filter(|pair| pair.1 > 0.0) {
                branches.push(Branch { end, tokens: [&cue[..], reply].concat(), share: share as f32 });
            }
        }
        let longest = branches.iter().map(|branch| trunk.len() + branch.tokens.len()).max().unwrap_or(0);
        let example = Self { trunk, branches, cue: cue.len() };
        Ok(if cue.is_empty() || reply.is_empty() {
            Err("the tokenizer makes no token of the cue or of the reply".into())
        } else if longest > context {
            Err(too_long(context))
        } else if example.length() > LONGEST_SEQUENCE {
            Err(format!("longer than {LONGEST_SEQUENCE} tokens with a reply after each prefix"))
        } else {
            Ok(example)
        })
    }

    /// The length of the packed sequence. A reply's last token is only a target, so it is not in the
    /// sequence.
    pub fn length(&self) -> usize {
        self.trunk.len() + self.branches.iter().map(|branch| branch.tokens.len() - 1).sum::<usize>()
    }

    /// The number of target tokens, each weighted by its branch's `share`.
    pub fn targets(&self) -> f64 {
        let weighted = |branch: &Branch| (branch.tokens.len() - self.cue) as f64 * f64::from(branch.share);
        self.branches.iter().map(weighted).sum()
    }
}

/// A batch of sequences padded to one length, flattened row after row.
#[derive(Default)]
pub struct Packed {
    pub length: usize,
    pub tokens: Vec<i64>,
    pub positions: Vec<i64>,
    /// The additive attention mask: for each token, a value for each token of its sequence.
    pub mask: Vec<f32>,
    /// The indices in `tokens` whose hidden states predict a token of a reply.
    pub predictors: Vec<i64>,
    /// The token id that each of `predictors` should predict.
    pub targets: Vec<i64>,
    /// The weight of each target's loss.
    pub shares: Vec<f32>,
}

impl Packed {
    pub fn new(examples: &[&Example]) -> Self {
        let length = examples.iter().map(|example| example.length()).max().unwrap_or(0);
        let mut packed = Self { length, ..Self::default() };
        for Example { trunk, branches, cue } in examples {
            for (position, &token) in trunk.iter().enumerate() {
                packed.push(token, position, position, 0);
            }
            for &Branch { end, ref tokens, share } in branches {
                for (offset, pair) in tokens.windows(2).enumerate() {
                    if offset + 1 >= *cue {
                        packed.shares.push(share);
                        packed.predictors.push(packed.tokens.len() as i64);
                        packed.targets.push(pair[1].into());
                    }
                    packed.push(pair[0], end + offset, end, offset);
                }
            }
            while !packed.tokens.len().is_multiple_of(length) {
                packed.push(0, 0, 0, 0);
            }
        }
        packed
    }

    /// Appends a token that attends to the `first` tokens of its sequence, the `recent` tokens before it, and
    /// itself.
    fn push(&mut self, token: u32, position: usize, first: usize, recent: usize) {
        let (at, row) = (self.tokens.len() % self.length, self.mask.len());
        self.tokens.push(token.into());
        self.positions.push(position as i64);
        self.mask.resize(row + self.length, MASKED);
        self.mask[row..row + first].fill(0.0);
        self.mask[row + at - recent..=row + at].fill(0.0);
    }
}

//! Chains as tokens, with all of a chain's prefixes in one sequence.
//!
//! A sequence is the chain, and after it a branch for each prefix: the cue and the reply. A branch
//! takes the positions after its prefix and sees only that prefix, so it is read just as it would be
//! alone, and no step is computed twice.

use anyhow::Result;
use cotlake_capture::too_long;
use cotlake_core::text::chain;
use cotlake_model::Tokenizer;

/// Attention's memory grows with the square of this.
const LONGEST_SEQUENCE: usize = 2048;
/// What the mask adds to a score that must count for nothing.
const HIDDEN: f32 = -1e30;

/// A chain in the layout of [`chain`], and what is to be predicted after each of its prefixes.
#[derive(serde::Serialize)]
pub struct TrainingExample {
    /// The question's id, from its text.
    pub question: String,
    pub pieces: Vec<String>,
    pub reply: String,
    /// For a critic, each prefix's value: the share of the reply, against that of the other verdict.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Option<f64>>,
}

/// The cue and a reply, after one prefix.
struct Branch {
    /// The length of the prefix.
    end: usize,
    tokens: Vec<u32>,
    /// The weight of the reply's loss.
    share: f32,
}

/// A lesson's tokens.
pub struct Example {
    trunk: Vec<u32>,
    branches: Vec<Branch>,
    /// The number of the cue's tokens.
    cue: usize,
}

impl Example {
    /// The example, or why the lesson cannot be one.
    pub fn new(
        example_text: &TrainingExample,
        tokenizer: &Tokenizer,
        context: usize,
    ) -> Result<Result<Self, String>> {
        let (trunk, ends) = tokenizer.encode_apart(&example_text.pieces)?;
        let (cue, reply) = (tokenizer.encode(chain::CUE)?.ids, tokenizer.encode(&example_text.reply)?.ids);
        let other = tokenizer.encode(&chain::reply(chain::VERDICTS[1]))?.ids;
        let mut branches = Vec::new();
        for (prefix, end) in ends.into_iter().enumerate() {
            let Some(value) = example_text.values.get(prefix).copied().unwrap_or(Some(1.0)) else { continue };
            for (reply, share) in
                [(&reply, value), (&other, 1.0 - value)].into_iter().filter(|pair| pair.1 > 0.0)
            {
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

    /// The tokens in its sequence. A reply's last token is predicted, but not read.
    pub fn length(&self) -> usize {
        self.trunk.len() + self.branches.iter().map(|branch| branch.tokens.len() - 1).sum::<usize>()
    }

    /// The tokens that its loss is taken on, each counted by its share.
    pub fn targets(&self) -> f64 {
        self.branches
            .iter()
            .map(|branch| (branch.tokens.len() - self.cue) as f64 * f64::from(branch.share))
            .sum()
    }
}

/// Sequences padded to one length, row after row.
#[derive(Default)]
pub struct Packed {
    pub length: usize,
    pub tokens: Vec<i64>,
    pub positions: Vec<i64>,
    /// For each token, what is added to its score for each token of its sequence.
    pub mask: Vec<f32>,
    /// The tokens whose states predict a reply's.
    pub predictors: Vec<i64>,
    /// What each of those predicts.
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

    /// Adds a token that sees its sequence's `first` tokens, the `recent` ones before it, and itself.
    fn push(&mut self, token: u32, position: usize, first: usize, recent: usize) {
        let (at, row) = (self.tokens.len() % self.length, self.mask.len());
        self.tokens.push(token.into());
        self.positions.push(position as i64);
        self.mask.resize(row + self.length, HIDDEN);
        self.mask[row..row + first].fill(0.0);
        self.mask[row + at - recent..=row + at].fill(0.0);
    }
}

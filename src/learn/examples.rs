//! Chains as tokens, with all of a chain's prefixes in one sequence.
//!
//! A sequence is the chain, and after it a branch for each prefix: the cue and the reply. A branch
//! takes the positions after its prefix and sees only that prefix, so it is read just as it would be
//! alone, and no step is computed twice.

use anyhow::Result;

use crate::model::Tokenizer;
use crate::text::chain;

/// Attention's memory grows with the square of this.
const LONGEST_SEQUENCE: usize = 2048;
/// What the mask adds to a score that must count for nothing.
const HIDDEN: f32 = -1e30;

/// A chain in the layout of [`chain`], and what is to be predicted after each of its prefixes.
#[derive(serde::Serialize)]
pub struct Lesson {
    /// The question's id, from its text.
    pub question: String,
    pub pieces: Vec<String>,
    pub reply: String,
}

/// A lesson's tokens.
pub struct Example {
    pub trunk: Vec<u32>,
    /// The length of each prefix.
    pub ends: Vec<usize>,
    /// The cue and the reply.
    pub branch: Vec<u32>,
    /// The number of the reply's tokens.
    pub reply: usize,
}

impl Example {
    /// The example, or why the lesson cannot be one.
    pub fn new(lesson: &Lesson, tokenizer: &Tokenizer, context: usize) -> Result<Result<Self, String>> {
        let (trunk, ends) = tokenizer.encode_apart(&lesson.pieces)?;
        let (cue, reply) = (tokenizer.encode(chain::CUE)?.ids, tokenizer.encode(&lesson.reply)?.ids);
        let example = Self { trunk, ends, reply: reply.len(), branch: [&cue[..], &reply].concat() };
        Ok(if cue.is_empty() || reply.is_empty() {
            Err("the tokenizer makes no token of the cue or of the reply".into())
        } else if example.trunk.len() + example.branch.len() > context {
            Err(format!("longer than the model's context of {context} tokens"))
        } else if example.length() > LONGEST_SEQUENCE {
            Err(format!("longer than {LONGEST_SEQUENCE} tokens with a reply after each prefix"))
        } else {
            Ok(example)
        })
    }

    /// The tokens in its sequence. A reply's last token is predicted, but not read.
    pub fn length(&self) -> usize {
        self.trunk.len() + self.ends.len() * (self.branch.len() - 1)
    }

    /// The tokens that its loss is taken on.
    pub fn targets(&self) -> usize {
        self.ends.len() * self.reply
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
}

impl Packed {
    pub fn new(examples: &[&Example]) -> Self {
        let length = examples.iter().map(|example| example.length()).max().unwrap_or(0);
        let mut packed = Self { length, ..Self::default() };
        for Example { trunk, ends, branch, reply } in examples {
            for (position, &token) in trunk.iter().enumerate() {
                packed.push(token, position, position, 0);
            }
            for &end in ends {
                for (offset, pair) in branch.windows(2).enumerate() {
                    if offset + 1 + reply >= branch.len() {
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

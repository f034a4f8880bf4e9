//! An answer's tokens, and how their probability is read from hidden states.

use anyhow::{Result, ensure};
use cotlake_core::math::logits::Summary;
use cotlake_core::text::Tokenised;
use cotlake_core::text::grading::Spelling;
use cotlake_model::{Network, Patch, Sequence, Tokenizer};

/// If a one-word answer's first token has at least this many letters, that token alone is scored.
const MIN_LETTERS: usize = 3;

/// The tokens of an answer that are scored.
#[derive(Clone, PartialEq)]
pub struct AnswerTokens {
    pub tokens: Vec<u32>,
    /// The index of the first token of the answer proper, after any leading space, `\boxed{` or currency
    /// sign.
    pub first_answer_token: usize,
    /// The number of tokens in the whole answer, which may be more than are scored.
    pub whole: usize,
}

impl AnswerTokens {
    /// Chooses the tokens to score: only the first if it identifies a one-word answer, else all, since a
    /// space, a digit or a bracket identifies nothing. `lead` is the number of bytes before the answer
    /// proper.
    fn of(answer: &Tokenised, lead: usize) -> Self {
        let is_word = answer.text.trim().chars().all(char::is_alphabetic);
        let letters = answer.pieces().next().unwrap_or_default().trim().chars().count();
        let scored = if is_word && letters >= MIN_LETTERS { 1 } else { answer.ids.len() };
        let first_answer_token = answer.count_before(lead).min(scored.saturating_sub(1));
        Self { tokens: answer.ids[..scored].to_vec(), first_answer_token, whole: answer.ids.len() }
    }

    /// Tokenises the spellings, each after `before`. One whose tokens begin with another's is left out, so that the spellings are
    /// mutually exclusive and their probabilities can be summed.
    pub fn all(tokenizer: &Tokenizer, before: &str, spellings: &[Spelling]) -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        for Spelling { lead, core } in spellings {
            let text = format!("{before}{lead}{core}");
            let reply =
                Self::of(&tokenizer.encode_continuation(&text)?, text.len().saturating_sub(core.len()));
            ensure!(reply.whole > 0, "the tokenizer makes no token of the answer");
            if all.iter().all(|other| !reply.tokens.starts_with(&other.tokens)) {
                all.retain(|other| !other.tokens.starts_with(&reply.tokens));
                all.push(reply);
            }
        }
        Ok(all)
    }

    /// Runs the model on `context` and this answer, and returns the states that predict the answer's tokens.
    pub fn predictors(
        &self,
        (network, sequence): (&mut Network, &mut Sequence),
        context: &[u32],
        patches: &[Patch],
    ) -> Result<Predictors> {
        let tokens = [context, &self.tokens[..self.tokens.len() - 1]].concat();
        let states = sequence.read_layers(network, &tokens, self.tokens.len(), patches)?;
        let model = network.architecture();
        Ok(Predictors { states, width: model.hidden_size, layers: model.num_layers + 1 })
    }

    /// Applies the LM head to `states`, which are groups of one state for each of this answer's tokens.
    /// Returns a readout for each group.
    pub fn read_out(&self, network: &mut Network, states: &[f32]) -> Result<Vec<Readout>> {
        let readout = |summaries: &[Summary]| Readout {
            probability: summaries.iter().map(|summary| f64::from(summary.logprob)).sum::<f64>().exp(),
            likeliest: summaries.iter().map(|summary| summary.top[0].0).collect(),
        };
        let summaries = network.summaries(states, self.tokens.iter().copied().cycle())?;
        Ok(summaries.chunks(self.tokens.len()).map(readout).collect())
    }

    /// The answer's probability at the last layer, which is the model's own output.
    pub fn probability(&self, network: &mut Network, predictors: &Predictors) -> Result<f64> {
        Ok(self.read_out(network, &predictors.layer(predictors.layers - 1))?[0].probability)
    }
}

/// The states of all layers at the positions that predict a reply's tokens.
pub struct Predictors {
    states: Vec<f32>,
    width: usize,
    layers: usize,
}

impl Predictors {
    pub fn state(&self, token: usize, layer: usize) -> &[f32] {
        &self.states[(token * self.layers + layer) * self.width..][..self.width]
    }

    /// One layer's states for all tokens, concatenated.
    pub fn layer(&self, layer: usize) -> Vec<f32> {
        self.states.chunks(self.width).skip(layer).step_by(self.layers).flatten().copied().collect()
    }
}

/// The result of applying the LM head to one layer's states for an answer.
pub struct Readout {
    pub probability: f64,
    /// The id of the top token at each of the answer's positions.
    pub likeliest: Vec<u32>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_token_stands_for_an_answer_only_if_it_identifies_it() {
        for (pieces, scored, first_answer_token) in [
            (&[" Constant", "inople"][..], 1, 0),
            (&[" B"], 1, 0),
            (&[" ", "2", "6"], 3, 1),
            (&[" $", "1", "8"], 3, 1),
            (&[" 125", "0"], 2, 0),
            (&[" O", "slo"], 2, 0),
            (&[" the", " moon"], 2, 0),
            (&[" \\", "frac", "12"], 3, 0),
        ] {
            let mut answer = Tokenised::default();
            pieces.iter().for_each(|piece| answer.push(7, piece));
            let reply = AnswerTokens::of(&answer, if pieces[0] == " $" { 2 } else { 1 });
            assert_eq!(
                (reply.tokens.len(), reply.first_answer_token),
                (scored, first_answer_token),
                "{pieces:?}"
            );
        }
    }
}

//! An answer's tokens, and how their probability is read from states.

use anyhow::{Result, ensure};
use cotlake_core::math::logits::Summary;
use cotlake_core::text::align::Tokenised;
use cotlake_core::text::chain;
use cotlake_core::text::grading::Spelling;
use cotlake_model::{Network, Patch, Sequence, Tokenizer};

/// So many letters of a word are taken to identify it.
const TELLING_LETTERS: usize = 3;

/// The tokens of an answer that are scored.
#[derive(Clone, PartialEq)]
pub struct AnswerTokens {
    pub tokens: Vec<u32>,
    /// The index of the first that is of the answer itself, and no space, box or currency before it.
    pub first_answer_token: usize,
    /// The number in the whole answer.
    pub whole: usize,
}

impl AnswerTokens {
    /// The first token where that begins a lone word, else all: a space, a digit or a bracket identifies nothing.
    fn of(answer: &Tokenised, lead: usize) -> Self {
        let is_word = answer.text.trim().chars().all(char::is_alphabetic);
        let letters = answer.pieces().next().unwrap_or_default().trim().chars().count();
        let scored = if is_word && letters >= TELLING_LETTERS { 1 } else { answer.ids.len() };
        let first_answer_token = answer.count_before(lead).min(scored.saturating_sub(1));
        Self { tokens: answer.ids[..scored].to_vec(), first_answer_token, whole: answer.ids.len() }
    }

    /// Those of some spellings, of which no two can both follow: one that begins with another is left out.
    pub fn all(tokenizer: &Tokenizer, spellings: &[Spelling]) -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        for Spelling { lead, core } in spellings {
            let text = chain::reply(&format!("{lead}{core}"));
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

    /// The states from which its tokens are predicted after a context.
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

    /// What the head makes of each run of states, which has one for each of its tokens.
    pub fn read_out(&self, network: &mut Network, states: &[f32]) -> Result<Vec<Readout>> {
        let readout = |summaries: &[Summary]| Readout {
            probability: summaries.iter().map(|summary| f64::from(summary.logprob)).sum::<f64>().exp(),
            likeliest: summaries.iter().map(|summary| summary.top[0].0).collect(),
        };
        let summaries = network.summaries(states, self.tokens.iter().copied().cycle())?;
        Ok(summaries.chunks(self.tokens.len()).map(readout).collect())
    }

    /// Its probability by the model's own output.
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

    /// One layer's, token after token.
    pub fn layer(&self, layer: usize) -> Vec<f32> {
        self.states.chunks(self.width).skip(layer).step_by(self.layers).flatten().copied().collect()
    }
}

/// What one layer says of a reply.
pub struct Readout {
    pub probability: f64,
    /// The likeliest token in the place of each of the reply's.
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

//! Forced answers: short answers that a model generates right after a cue such as "The answer is".

use anyhow::Result;
use cotlake_model::{KvCache, Network, Predictor, Sampling};
use cotlake_store::TraceRow;
use serde::{Deserialize, Serialize};

use super::rewards::with_response;
use super::rollouts::TextOnly;
use super::stored::StoredTrace;
use crate::InputOptions;
use crate::corpus::segmentation;
use crate::generate::{Completion, DecodeContext, GenerationConfig, Generator, Prefix, Request};
use crate::job::Progress;

/// A forced answer may be this many tokens longer than the expected one: enough for a box or a short sum.
pub const SPARE_TOKENS: usize = 12;

/// A forced answer, graded.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Forced {
    pub text: Option<String>,
    pub forced_answer: Option<String>,
    pub correct: Option<bool>,
    /// Whether the forced answer equals the answer that the trace itself gave.
    pub same: Option<bool>,
}

impl Forced {
    fn graded(mut text: String, trace: &TraceRow, reading: &InputOptions) -> Self {
        // Keep the text only to the end of the answer's line. Line breaks before the answer are allowed.
        let begins = text.find(char::is_alphanumeric).unwrap_or(text.len());
        text.truncate(text[begins..].find('\n').map_or(text.len(), |end| begins + end));
        let mut row = with_response(trace, format!("The answer is{text}"));
        let correct = segmentation::grade(&mut row, reading);
        let same = trace.answer_key.as_ref().map(|own| row.answer_key.as_ref() == Some(own));
        Self { text: Some(text), forced_answer: row.answer, correct, same }
    }
}

/// A generation hook that carries its answer's index in `Forcing::texts`.
type Numbered<'a> = TextOnly<'a, usize>;

/// The generation settings for forcing an answer that is expected to be `tokens` long.
pub fn generation(tokens: usize, temperature: f64) -> GenerationConfig {
    let sampling = Sampling { temperature, ..Sampling::default() };
    let max_new_tokens = tokens + SPARE_TOKENS;
    GenerationConfig {
        sampling,
        stop: vec![".\n".into()],
        max_new_tokens,
        think_budget: None,
        continues: true,
    }
}

/// Generates several forced answers for one trace in one batch.
pub struct Forcing<'a> {
    generator: Generator<'a, Numbered<'a>>,
    trace: &'a StoredTrace,
    progress: &'a Progress,
    texts: Vec<String>,
}

impl<'a> Forcing<'a> {
    /// Begins with no answers. `generator` must have the settings that [`generation`] returns.
    pub fn new(
        generator: Generator<'a, Numbered<'a>>,
        trace: &'a StoredTrace,
        progress: &'a Progress,
    ) -> Self {
        Self { generator, trace, progress, texts: Vec::new() }
    }

    fn with_context(
        &mut self,
        network: &mut Network,
        work: impl FnOnce(&mut Generator<'a, Numbered<'a>>, &mut DecodeContext<Numbered<'a>>) -> Result<()>,
    ) -> Result<()> {
        let mut done = |written: Completion<Numbered<'a>>, _: Prefix| {
            self.texts[written.hook.1] = written.response.text;
            Ok(())
        };
        work(&mut self.generator, &mut DecodeContext { network, progress: self.progress, done: &mut done })
    }

    /// Starts an answer after the tokens in the KV cache `context`. `predictor` is the last-layer state of
    /// the last of those tokens.
    pub fn start(
        &mut self,
        network: &mut Network,
        context: &KvCache,
        predictor: &[f32],
        seed: u64,
    ) -> Result<()> {
        let predictor = Predictor::OnHost(predictor.to_vec());
        let request = Request { hook: TextOnly(self.trace, self.texts.len()), predictor, seed };
        self.texts.push(String::new());
        self.with_context(network, |generator, decoding| generator.start(decoding, request, context, 0))
    }

    /// Generates all answers to their ends, and returns them graded, in the order in which they were started.
    /// `formatting` is the beginning of each answer that its context already had.
    pub fn finish(
        mut self,
        network: &mut Network,
        formatting: &str,
        reading: &InputOptions,
    ) -> Result<Vec<Forced>> {
        self.with_context(network, Generator::drain)?;
        let graded = |text| Forced::graded(format!("{formatting}{text}"), &self.trace.row, reading);
        Ok(self.texts.iter().map(graded).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forced_answer_may_be_an_alias_of_the_gold_answer() {
        let mut trace = TraceRow { gold: Some("New York".into()), ..TraceRow::default() };
        trace.set_accepted_answers(&["NYC".into()]);
        let correct = |text: &str| Forced::graded(text.into(), &trace, &InputOptions::default()).correct;
        assert_eq!([" NYC.", " Boston."].map(correct), [Some(true), Some(false)]);
    }
}

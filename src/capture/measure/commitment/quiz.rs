//! What a trace's prefixes are asked, and how an answer's probability is read from states.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::settings::{Looking, Place};
use crate::capture::anatomy;
use crate::capture::crew::Demand;
use crate::capture::measure::forcing::SPARE_TOKENS;
use crate::capture::measure::scoring::Asker;
use crate::capture::measure::settings::Target;
use crate::capture::measure::stored::{NO_STEPS, Source, Stored};
use crate::capture::measure::supervisor::{Prefixes, Supervisor};
use crate::capture::trace::too_long;
use crate::math::logits::Summary;
use crate::model::{Network, Objective, Patch, Sequence, Tokenizer};
use crate::store::{Run, Table, dataset};
use crate::text::align::Tokenised;
use crate::text::chain;

/// So many letters of a word are taken to identify it.
const TELLING_LETTERS: usize = 3;

/// The tokens of an answer that are scored.
#[derive(Clone, PartialEq)]
pub struct Reply {
    pub tokens: Vec<u32>,
    /// The index of the first that is not white space.
    pub telling: usize,
    /// The number in the whole answer.
    pub whole: usize,
}

impl Reply {
    /// The first token where that begins a lone word, else all: a space, a digit or a bracket identifies nothing.
    fn of(answer: &Tokenised) -> Self {
        let is_word = answer.text.trim().chars().all(char::is_alphabetic);
        let letters = answer.pieces().next().unwrap_or_default().trim().chars().count();
        let scored = if is_word && letters >= TELLING_LETTERS { 1 } else { answer.ids.len() };
        let telling = answer.blanks().position(|blank| !blank).unwrap_or(0);
        Self { tokens: answer.ids[..scored].to_vec(), telling, whole: answer.ids.len() }
    }

    fn new(tokenizer: &Tokenizer, answer: &str) -> Result<Self> {
        let reply = Self::of(&tokenizer.encode(&chain::reply(answer))?);
        ensure!(reply.whole > 0, "the tokenizer makes no token of the answer");
        Ok(reply)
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
        Ok(Predictors { states, width: model.width, layers: model.blocks + 1 })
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

/// One trace, ready to be asked.
pub struct Quiz {
    pub prefixes: Prefixes,
    pub cue: Vec<u32>,
    at: Place,
    pub answer: String,
    pub reply: Reply,
    /// The right answer, as the trace spells it if it gives it.
    pub right: Option<Reply>,
}

impl Quiz {
    /// The number of steps.
    pub fn steps(&self) -> usize {
        self.prefixes.ends.len() - 1
    }

    /// A prefix and the cue.
    pub fn cued(&self, prefix: usize) -> Vec<u32> {
        [&self.prefixes.tokens[..self.prefixes.trimmed[prefix]], &self.cue].concat()
    }

    /// What the reply follows where the lens is read.
    pub fn context(&self, prefix: usize) -> Vec<u32> {
        match self.at {
            Place::Cue => self.cued(prefix),
            Place::Step => self.prefixes.tokens[..self.prefixes.trimmed[prefix]].to_vec(),
        }
    }

    /// The tokens that a forced answer is expected to have.
    pub fn expected(&self) -> usize {
        self.reply.whole.max(self.right.as_ref().map_or(0, |right| right.whole))
    }

    /// The most tokens that follow a prefix.
    pub fn tail(&self) -> usize {
        self.cue.len() + self.expected() + SPARE_TOKENS
    }

    /// The size of the work, with an answer forced after every prefix.
    pub fn demand(&self) -> Demand {
        let longest = self.prefixes.ends[self.steps()] + self.tail();
        Demand { questions: 0, sequences: self.steps() + 1, longest, longest_generated: longest }
    }
}

/// Makes quizzes.
pub struct Examiner<'a> {
    pub supervisor: &'a Supervisor<'a>,
    pub looking: &'a Looking,
    asker: Asker<'a>,
}

impl<'a> Examiner<'a> {
    pub fn new(supervisor: &'a Supervisor, looking: &'a Looking) -> Result<Self> {
        Ok(Self { supervisor, looking, asker: Asker::new(supervisor, &looking.asking, Objective::Answer)? })
    }

    /// Its run into a table. By default that is named for what differs from the defaults.
    pub fn run(&self, table: Table, settings: Value, is_tuned: bool) -> Run {
        let Looking { target, at, .. } = self.looking;
        let settings =
            dataset::merged(&[json!({"target": target, "at": at}), self.asker.settings(), settings]);
        let mut run = self.supervisor.run(table, settings);
        for (differs, ending) in
            [(*target == Target::Gold, "-gold"), (*at == Place::Step, "-step"), (is_tuned, "-tuned")]
        {
            if differs && self.supervisor.scope.run.is_none() {
                run.name += ending;
            }
        }
        run
    }

    /// Whether a row that was measured with these answers still holds: `grade` may have changed them.
    pub fn holds(&self, trace: &Stored, answer: &str, gold: &Option<String>) -> bool {
        answer == self.looking.target.of(&trace.row) && *gold == trace.row.gold
    }

    /// A trace's quiz, or why it has none.
    pub fn quiz(&self, trace: &Stored, source: &Source) -> Result<Result<Quiz, String>> {
        let (Self { supervisor, looking, asker }, row) = (self, &trace.row);
        let no_steps = || (trace.bounds.len() < 2).then(|| NO_STEPS.to_owned());
        if let Some(reason) =
            looking.target.objection(row).or_else(no_steps).or_else(|| supervisor.objection(trace))
        {
            return Ok(Err(reason));
        }
        let (prefixes, cue) = asker.prefixes_and_cue(trace, source)?;
        ensure!(prefixes.trimmed[0] > 0, "its prompt has no token");
        let answer = looking.target.of(row);
        let is_right =
            looking.target == Target::Gold || anatomy::grade(&mut row.clone(), &source.reading) == Some(true);
        let right =
            if is_right { Some(answer) } else { row.gold.as_deref().filter(|gold| !gold.trim().is_empty()) };
        let quiz = Quiz {
            prefixes,
            cue,
            at: looking.at,
            answer: answer.to_owned(),
            reply: Reply::new(&supervisor.tokenizer, answer)?,
            right: right.map(|right| Reply::new(&supervisor.tokenizer, right)).transpose()?,
        };
        let context = supervisor.checkpoint.architecture.context;
        Ok(if quiz.demand().longest > context { Err(too_long(context)) } else { Ok(quiz) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_token_stands_for_an_answer_only_if_it_identifies_it() {
        for (pieces, scored, telling) in [
            (&[" Constant", "inople"][..], 1, 0),
            (&[" B"], 1, 0),
            (&[" ", "2", "6"], 3, 1),
            (&[" 125", "0"], 2, 0),
            (&[" O", "slo"], 2, 0),
            (&[" the", " moon"], 2, 0),
            (&[" \\", "frac", "12"], 3, 0),
        ] {
            let mut answer = Tokenised::default();
            pieces.iter().for_each(|piece| answer.push(7, piece));
            let reply = Reply::of(&answer);
            assert_eq!((reply.tokens.len(), reply.telling), (scored, telling), "{pieces:?}");
        }
    }
}

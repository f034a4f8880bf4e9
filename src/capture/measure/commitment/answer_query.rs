//! What a trace's prefixes are asked.

use anyhow::{Result, ensure};
use cotlake_core::text::grading::{self, Spelling};
use cotlake_model::{Network, Objective, Sequence};
use cotlake_store::rows::TraceRow;
use cotlake_store::settings::merged;
use cotlake_store::{Run, Table};
use serde_json::{Value, json};

use super::answer_tokens::{AnswerTokens, Predictors};
use super::settings::{LensTarget, Place};
use crate::corpus::segmentation;
use crate::dump::trace::too_long;
use crate::job::workers::Workload;
use crate::measure::forcing::SPARE_TOKENS;
use crate::measure::loglikelihood::PrefixPrompter;
use crate::measure::scoring_model::{Prefixes, ScoringModel};
use crate::measure::settings::Target;
use crate::measure::stored::{NO_STEPS, Source, Stored};

/// What the model's own output says of the answer after a prefix.
pub struct AnswerProbability {
    pub probability: f64,
    /// For each spelling.
    pub predictors: Vec<Predictors>,
    /// The index of the likeliest spelling.
    pub likeliest: usize,
}

/// One trace, ready to be asked.
pub struct AnswerQuery {
    pub prefixes: Prefixes,
    pub cue: Vec<u32>,
    at: Place,
    pub answer: String,
    /// Its spellings, whose probabilities add up.
    pub replies: Vec<AnswerTokens>,
    /// Those of the right answer; none if that is unknown.
    pub right: Vec<AnswerTokens>,
}

impl AnswerQuery {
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
        self.replies.iter().chain(&self.right).map(|reply| reply.whole).max().unwrap_or(0)
    }

    /// Has the model read each spelling after a prefix.
    pub fn ask(
        &self,
        network: &mut Network,
        sequence: &mut Sequence,
        prefix: usize,
    ) -> Result<AnswerProbability> {
        let (context, mut predictors, mut probabilities) = (self.context(prefix), Vec::new(), Vec::new());
        for reply in &self.replies {
            let own = reply.predictors((network, sequence), &context, &[])?;
            probabilities.push(reply.probability(network, &own)?);
            predictors.push(own);
        }
        let likeliest =
            (0..predictors.len()).max_by(|&a, &b| probabilities[a].total_cmp(&probabilities[b])).unwrap_or(0);
        Ok(AnswerProbability { probability: probabilities.iter().sum(), predictors, likeliest })
    }

    /// The most tokens that follow a prefix.
    pub fn tail(&self) -> usize {
        self.cue.len() + self.expected() + SPARE_TOKENS
    }

    /// The size of the work, with an answer forced after every prefix.
    pub fn workload(&self) -> Workload {
        let longest = self.prefixes.ends[self.steps()] + self.tail();
        Workload { questions: 0, sequences: self.steps() + 1, longest, longest_generated: longest }
    }
}

/// The spellings of the answer that is looked for, and of the right one. A gold answer that is looked for has
/// only the input's, as in `measure answers`.
fn spellings(row: &TraceRow, target: Target, source: &Source) -> (Vec<Spelling>, Vec<Spelling>) {
    let gold = Some(Spelling::bare(Target::Gold.of(row))).filter(|gold| !gold.core.is_empty());
    let own = match target {
        Target::Gold => return (Vec::from_iter(gold.clone()), Vec::from_iter(gold)),
        Target::Own => {
            grading::spellings(&row.response, &row.question, target.of(row), source.reading.leniency)
        }
    };
    let dressed = |own: &Spelling| Some(Spelling { lead: own.lead.clone(), ..gold.clone()? });
    let is_right = segmentation::grade(&mut row.clone(), &source.reading) == Some(true);
    let right = if is_right { own.clone() } else { own.iter().filter_map(dressed).collect() };
    (own, right)
}

/// Makes quizzes.
pub struct AnswerQueryBuilder<'a> {
    pub supervisor: &'a ScoringModel<'a>,
    pub lens_target: &'a LensTarget,
    prompter: PrefixPrompter<'a>,
}

impl<'a> AnswerQueryBuilder<'a> {
    pub fn new(supervisor: &'a ScoringModel, lens_target: &'a LensTarget) -> Result<Self> {
        Ok(Self {
            supervisor,
            lens_target,
            prompter: PrefixPrompter::new(supervisor, &lens_target.cue_options, Objective::Answer)?,
        })
    }

    /// Its run into a table. By default that is named for what differs from the defaults.
    pub fn run(&self, table: Table, settings: Value, is_tuned: bool) -> Run {
        let LensTarget { target, at, .. } = self.lens_target;
        let settings = merged(&[json!({"target": target, "at": at}), self.prompter.settings(), settings]);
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
        answer == self.lens_target.target.of(&trace.row) && *gold == trace.row.gold
    }

    /// A trace's quiz, or why it has none.
    pub fn query(&self, trace: &Stored, source: &Source) -> Result<Result<AnswerQuery, String>> {
        let (Self { supervisor, lens_target, prompter }, row) = (self, &trace.row);
        let no_steps = || (trace.bounds.len() < 2).then(|| NO_STEPS.to_owned());
        if let Some(reason) =
            lens_target.target.skip_reason(row).or_else(no_steps).or_else(|| supervisor.skip_reason(trace))
        {
            return Ok(Err(reason));
        }
        let (prefixes, cue) = prompter.prefixes_and_cue(trace, source)?;
        ensure!(prefixes.trimmed[0] > 0, "its prompt has no token");
        let answer = lens_target.target.of(row);
        let (spellings, right) = spellings(row, lens_target.target, source);
        let [replies, right] =
            [spellings, right].map(|spellings| AnswerTokens::all(&supervisor.tokenizer, &spellings));
        let query = AnswerQuery {
            prefixes,
            cue,
            at: lens_target.at,
            answer: answer.to_owned(),
            replies: replies?,
            right: right?,
        };
        let context = supervisor.checkpoint.architecture.context;
        Ok(if query.workload().longest > context { Err(too_long(context)) } else { Ok(query) })
    }
}

//! Asking a model, after each prefix of a trace, how likely the answer is. The lens and the interventions
//! share this.

use anyhow::{Result, ensure};
use cotlake_core::text::Tokenised;
use cotlake_core::text::grading::{self, Spelling};
use cotlake_model::{Network, Objective, Sequence, Transcript};
use cotlake_store::{Run, Table, TraceRow, merged};
use serde_json::{Value, json};

use super::answer_tokens::{AnswerTokens, Predictors};
use super::settings::{LensTarget, Place};
use crate::corpus::segmentation;
use crate::job::Workload;
use crate::measure::driver::Plan;
use crate::measure::forcing::SPARE_TOKENS;
use crate::measure::loglikelihood::PrefixPrompter;
use crate::measure::scoring_model::{Prefixes, ScoringModel};
use crate::measure::settings::Target;
use crate::measure::stored::{Source, StoredTrace};

/// The most tokens that are generated to see how the model formats an answer.
const FORMATTING_TOKENS: usize = 16;

/// The answer's probability after one prefix, by the model's final output.
pub struct AnswerProbability {
    pub probability: f64,
    /// For each spelling of the answer, the hidden states that predict its tokens.
    pub predictors: Vec<Predictors>,
    /// The index of the likeliest spelling.
    pub likeliest: usize,
}

/// One trace's prefixes, cue and answer, tokenised for the model.
#[derive(Clone)]
pub struct AnswerQuery {
    pub prefixes: Prefixes,
    pub cue: Vec<u32>,
    pub cue_text: String,
    /// The end of the cue that the model chose; see [`AnswerQueryBuilder::formatted`].
    pub formatting: String,
    at: Place,
    pub answer: String,
    /// The spellings of `answer`, whose probabilities are summed.
    pub replies: Vec<AnswerTokens>,
    /// The spellings of the gold answer; empty if the trace has none.
    pub right: Vec<AnswerTokens>,
    /// `replies` and `right` as text.
    spellings: [Vec<Spelling>; 2],
}

impl AnswerQuery {
    /// The number of steps.
    pub fn steps(&self) -> usize {
        self.prefixes.ends.len() - 1
    }

    /// The token ids of a prefix followed by the cue.
    pub fn cued(&self, prefix: usize) -> Vec<u32> {
        [&self.prefixes.tokens[..self.prefixes.trimmed[prefix]], &self.cue].concat()
    }

    /// The token ids after which the answer is scored: the prefix with the cue, or without it for
    /// `--at step`.
    pub fn context(&self, prefix: usize) -> Vec<u32> {
        match self.at {
            Place::Cue => self.cued(prefix),
            Place::Step => self.prefixes.tokens[..self.prefixes.trimmed[prefix]].to_vec(),
        }
    }

    /// The expected length in tokens of a forced answer: that of the longest spelling.
    pub fn expected(&self) -> usize {
        self.replies.iter().chain(&self.right).map(|reply| reply.whole).max().unwrap_or(0)
    }

    /// Runs the model on each spelling of the answer after a prefix, and sums their probabilities.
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

    /// The most tokens that can follow a prefix: the cue and a forced answer.
    pub fn tail(&self) -> usize {
        self.cue.len() + self.expected() + SPARE_TOKENS
    }
}

/// The spellings of the target answer, and those of the gold answer. If the target is the gold answer, only
/// the input's spelling is used, as in `measure answers`.
fn spellings(row: &TraceRow, target: Target, source: &Source) -> [Vec<Spelling>; 2] {
    let gold = Some(Spelling::bare(Target::Gold.of(row))).filter(|gold| !gold.core.is_empty());
    let own = match target {
        Target::Gold => return [Vec::from_iter(gold.clone()), Vec::from_iter(gold)],
        Target::Own => {
            grading::spellings(&row.response, &row.question, target.of(row), source.reading.leniency)
        }
    };
    let dressed = |own: &Spelling| Some(Spelling { lead: own.lead.clone(), ..gold.clone()? });
    let is_right = segmentation::grade(&mut row.clone(), &source.reading) == Some(true);
    let right = if is_right { own.clone() } else { own.iter().filter_map(dressed).collect() };
    [own, right]
}

/// The number of a reply's tokens that go into the cue, and their length in bytes. They end within its first
/// `marks` bytes, and not with white space. A token such as `{-` thus stays whole, as a part of the answer.
fn formatting_tokens(reply: &Tokenised, marks: usize) -> (usize, usize) {
    let tokens = reply.ranges.iter().zip(reply.blanks()).enumerate();
    let last = tokens.filter(|(_, (range, blank))| range.end <= marks && !blank).last();
    last.map_or((0, 0), |(at, (range, _))| (at + 1, range.end))
}

/// Builds the [`AnswerQuery`] of each trace.
pub struct AnswerQueryBuilder<'a> {
    pub supervisor: &'a ScoringModel<'a>,
    pub lens_target: &'a LensTarget,
    prompter: PrefixPrompter<'a>,
}

impl<'a> AnswerQueryBuilder<'a> {
    pub fn new(supervisor: &'a ScoringModel, lens_target: &'a LensTarget) -> Result<Self> {
        let prompter = PrefixPrompter::new(supervisor, &lens_target.cue_options, Objective::Answer)?;
        Ok(Self { supervisor, lens_target, prompter })
    }

    /// Describes the run into `table`. Its default name gets a suffix for each setting that is not the
    /// default.
    pub fn run(&self, table: Table, settings: Value, is_tuned: bool) -> Run {
        let LensTarget { target, at, .. } = self.lens_target;
        let settings = merged(&[json!({"target": target, "at": at}), self.prompter.settings(), settings]);
        let mut run = self.supervisor.run(table, settings);
        let endings =
            [(*target == Target::Gold, "-gold"), (*at == Place::Step, "-step"), (is_tuned, "-tuned")];
        for (differs, ending) in endings {
            if differs && self.supervisor.scope.run.is_none() {
                run.name += ending;
            }
        }
        run
    }

    /// Whether a row measured with this `answer` and `gold` is still valid, since `grade` may have changed
    /// either. A row with no `cue` was measured without the model's formatting.
    pub fn holds(
        &self,
        trace: &StoredTrace,
        answer: &str,
        gold: &Option<String>,
        cue: &Option<String>,
    ) -> bool {
        answer == self.lens_target.target.of(&trace.row) && *gold == trace.row.gold && cue.is_some()
    }

    fn extends_cue(&self) -> bool {
        self.lens_target.at == Place::Cue && self.prompter.has_default_phrase()
    }

    /// Extends a query's default cue by the formatting that the model writes after it at the end of the trace,
    /// such as a colon or `\boxed{`. Otherwise a model that knows the answer, but would put it in a box, would
    /// count as not committed.
    pub fn formatted(
        &self,
        query: &AnswerQuery,
        network: &mut Network,
        sequence: &mut Sequence,
    ) -> Result<AnswerQuery> {
        if !self.extends_cue() {
            return Ok(query.clone());
        }
        let tokenizer = &self.supervisor.tokenizer;
        let (mut tokens, mut written) = (query.cued(query.steps()), Transcript::new(true));
        sequence.read_and_keep(network, &tokens[..tokens.len() - 1])?;
        // A backslash may begin a box, of which only a part has been written.
        let may_go_on =
            |text: &str| grading::split_formatting(text).1.chars().next().is_none_or(|own| own == '\\');
        while written.ids().len() < FORMATTING_TOKENS && may_go_on(written.text()) {
            let state = sequence.read(network, &tokens, 1)?;
            let likeliest = network.summaries(state, [0].into_iter())?[0].top[0].0;
            written.push(tokenizer, likeliest)?;
            tokens.push(likeliest);
        }
        let written = written.finish(tokenizer, None)?;
        let marks = grading::split_formatting(&written.text).0;
        if marks.trim().is_empty() {
            return Ok(query.clone());
        }
        let (count, end) = formatting_tokens(&written, marks.len());
        let (formatting, rest) = marks.split_at(end);
        // After a mere colon, the trace's own `$` or box is still to be written.
        let unwritten = |own: &Spelling| if marks.trim() == ":" { own.clone() } else { own.unformatted() };
        let [replies, right] = query.spellings.each_ref().map(|spellings| {
            AnswerTokens::all(tokenizer, rest, &Vec::from_iter(spellings.iter().map(unwritten)))
        });
        Ok(AnswerQuery {
            cue: [&query.cue, &written.ids[..count]].concat(),
            cue_text: query.cue_text.clone() + formatting,
            formatting: formatting.to_owned(),
            replies: replies?,
            right: right?,
            ..query.clone()
        })
    }

    /// Builds a trace's query, as a plan to replace the trace's rows, or else gives the reason to skip it.
    pub fn plan(&self, trace: &StoredTrace, source: &Source) -> Result<Plan<AnswerQuery>> {
        let (Self { supervisor, prompter, .. }, row) = (self, &trace.row);
        let LensTarget { target, at, .. } = *self.lens_target;
        if let Some(reason) = target.skip_reason(row).or_else(|| supervisor.skip_reason(trace)) {
            return Ok(Plan::Skip(reason));
        }
        let (prefixes, Tokenised { ids: cue, text: cue_text, .. }) =
            prompter.prefixes_and_cue(trace, source)?;
        ensure!(prefixes.trimmed[0] > 0, "its prompt has no token");
        let spellings = spellings(row, target, source);
        let replies = AnswerTokens::all(&supervisor.tokenizer, " ", &spellings[0])?;
        let right = AnswerTokens::all(&supervisor.tokenizer, " ", &spellings[1])?;
        let (formatting, answer) = (String::new(), target.of(row).to_owned());
        let query =
            AnswerQuery { prefixes, cue, cue_text, formatting, at, answer, replies, right, spellings };
        // The workload allows for an answer that is forced after every prefix.
        let formatting = if self.extends_cue() { FORMATTING_TOKENS } else { 0 };
        let longest = query.prefixes.ends[query.steps()] + formatting + query.tail();
        let workload =
            Workload { questions: 0, sequences: query.steps() + 1, longest, longest_generated: longest };
        Ok(supervisor.replace_if_it_fits(query, workload))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cue_ends_between_two_tokens() {
        for (pieces, expected) in [
            (&[" \\", "boxed", "{", "3"][..], (3, " \\boxed{")),
            (&[" \\", "boxed", "{-", "3"], (2, " \\boxed")),
            (&[" $\\", "frac"], (0, "")),
            (&[":", " ", "1"], (1, ":")),
            (&[":\n\n", "**", "B"], (2, ":\n\n**")),
        ] {
            let mut reply = Tokenised::default();
            for (id, piece) in (0..).zip(pieces) {
                reply.ranges.push(reply.text.len()..reply.text.len() + piece.len());
                reply.text.push_str(piece);
                reply.ids.push(id);
            }
            let (count, end) = formatting_tokens(&reply, grading::split_formatting(&reply.text).0.len());
            assert_eq!((count, &reply.text[..end]), expected);
        }
    }
}

//! Passes that compute the log-likelihood of fixed replies, such as an answer or yes and no, under a scoring
//! model.

use anyhow::{Context, Result, ensure};
use cotlake_core::text::{Tokenised, chain};
use cotlake_model::{Network, Objective, Sequence, Variant};
use cotlake_store::runs::Row;
use serde_json::{Value, json};

use super::driver::{Pass, Plan, TaskQueue};
use super::scoring_model::{Prefixes, ScoringModel};
use super::settings::{CueOptions, Layout};
use super::stored::{Source, StoredTrace};
use crate::job::Workload;

/// The contexts for one trace, and the replies that are scored after each context.
pub struct LoglikelihoodRequest {
    /// The token ids of which each context takes a prefix, so that the contexts can share the KV cache.
    pub shared_tokens: Vec<u32>,
    /// Each context, as the number of `shared_tokens` that it begins with, and the token ids that follow
    /// them.
    pub contexts: Vec<(usize, Vec<u32>)>,
    pub replies: Vec<Vec<u32>>,
    /// The text with which every context ends, for a task that records it.
    pub cue: Option<String>,
}

/// The result for one context of a request.
pub struct Scored<'a> {
    /// The context's index in the request.
    pub index: usize,
    /// The token ids of each reply.
    pub replies: &'a [Vec<u32>],
    /// The log-probability of each reply after the context.
    pub logprobs: &'a [f64],
    /// See [`LoglikelihoodRequest::cue`].
    pub cue: &'a Option<String>,
}

/// Defines a pass by the contexts and replies to score for a trace, and the rows made of their
/// log-probabilities.
pub trait LoglikelihoodTask: Sync {
    type Row: Row;

    /// Whether this task handles the trace. Several models may fill one run, each with its own traces.
    fn concerns(&self, _trace: &StoredTrace) -> bool {
        true
    }

    /// Why a trace is left out, if it is.
    fn skip_reason(&self, _trace: &StoredTrace) -> Option<String> {
        None
    }

    /// Whether a stored row is still valid. It may not be if `grade` has changed the trace's answer.
    fn is_current(&self, _trace: &StoredTrace, _row: &Self::Row) -> bool {
        true
    }

    fn ask(&self, trace: &StoredTrace, source: &Source) -> Result<LoglikelihoodRequest>;

    /// The row for one context.
    fn row(&self, trace: &StoredTrace, scored: Scored) -> Self::Row;
}

/// Runs a [`LoglikelihoodTask`] as a [`Pass`], with the given model.
pub struct LoglikelihoodPass<'a, I>(pub &'a ScoringModel<'a>, pub I);

impl<I: LoglikelihoodTask> Pass for LoglikelihoodPass<'_, I> {
    type Row = I::Row;
    type Task = LoglikelihoodRequest;
    type Worker = Network;

    fn plan(&self, trace: &StoredTrace, source: &Source, rows: &[I::Row]) -> Result<Plan<Self::Task>> {
        let Self(supervisor, task) = self;
        if !task.concerns(trace) {
            return Ok(Plan::Current);
        }
        if let Some(reason) = task.skip_reason(trace).or_else(|| supervisor.skip_reason(trace)) {
            return Ok(Plan::Skip(reason));
        }
        if rows.first().is_some_and(|row| task.is_current(trace, row)) {
            return Ok(Plan::Current);
        }
        let asked = task.ask(trace, source)?;
        let lengths = || asked.contexts.iter().map(|(shared, own)| shared + own.len());
        ensure!(
            lengths().chain(asked.replies.iter().map(Vec::len)).all(|length| length > 0),
            "the supervisor's tokenizer makes no token of the cue or of the reply"
        );
        let longest = lengths().max().unwrap_or(0) + asked.replies.iter().map(Vec::len).max().unwrap_or(0);
        Ok(supervisor.replace_if_it_fits(asked, Workload { sequences: 1, longest, ..Workload::default() }))
    }

    fn workers(&self, workload: &Workload) -> Result<Vec<Network>> {
        Ok(self.0.load(Variant::Output, workload)?.1)
    }

    fn work(&self, network: &mut Network, queue: &TaskQueue<LoglikelihoodRequest, I::Row>) -> Result<()> {
        let mut sequence = Sequence::new(network, self.0.scope.job.chunk)?;
        while let Some((trace, asked)) = queue.take() {
            let LoglikelihoodRequest { shared_tokens, contexts, replies, cue } = asked;
            let queries = contexts.iter().flat_map(|(shared, own)| {
                replies.iter().map(move |reply| ([&shared_tokens[..*shared], own].concat(), &reply[..]))
            });
            let logprobs = sequence.logprobs(network, queries).with_context(|| trace.row.name())?;
            queue.progress.add_tokens(std::mem::take(&mut sequence.computed))?;
            let scored = logprobs.chunks(replies.len()).enumerate();
            let rows =
                scored.map(|(index, logprobs)| self.1.row(trace, Scored { index, replies, logprobs, cue }));
            queue.submit(trace, rows.collect())?;
        }
        Ok(())
    }
}

/// The softmax of the log-probabilities: each reply's share of the probability that all have together.
pub fn shares(logprobs: &[f64]) -> Vec<f64> {
    logprobs.iter().map(|own| logprobs.iter().map(|other| (other - own).exp()).sum::<f64>().recip()).collect()
}

/// Builds requests that score replies after every prefix of a trace. A cue, such as "The answer is", goes
/// between the prefix and the reply.
pub struct PrefixPrompter<'a> {
    supervisor: &'a ScoringModel<'a>,
    layout: Layout,
    cue: Option<&'a str>,
    /// The words of the default cue, for the layouts other than `Chain`.
    phrase: &'static str,
}

impl<'a> PrefixPrompter<'a> {
    /// Fails if the model comes from `cotlake train` and was trained for another objective.
    pub fn new(
        supervisor: &'a ScoringModel,
        cue_options: &'a CueOptions,
        objective: Objective,
    ) -> Result<Self> {
        let trained = supervisor.card.as_ref().map(|card| card.objective);
        let (train, measure) = trained.unwrap_or(objective).commands();
        ensure!(
            trained.is_none_or(|trained| trained == objective),
            "'{}' comes from `train {train}`, so it is for `measure STORE {measure}`; name another with --supervisor",
            supervisor.checkpoint.name
        );
        let layout =
            cue_options.layout.unwrap_or(if trained.is_some() { Layout::Chain } else { Layout::Prompt });
        let phrase = match objective {
            Objective::Answer => "The answer is",
            Objective::Outcome | Objective::Value => "Will this lead to the right answer, yes or no? Reply:",
        };
        Ok(Self { supervisor, layout, cue: cue_options.cue.as_deref(), phrase })
    }

    /// The layout and the cue, for the run to record among its settings.
    pub fn settings(&self) -> Value {
        json!({"layout": self.layout, "cue": self.cue})
    }

    /// Whether the cue is the default phrase, and neither the user's own nor that of a trained model.
    pub fn has_default_phrase(&self) -> bool {
        self.cue.is_none() && self.layout != Layout::Chain
    }

    /// A trace's prefixes, and the cue that follows each. The default cue first closes the
    /// thinking tag, if the trace uses one.
    pub fn prefixes_and_cue(&self, trace: &StoredTrace, source: &Source) -> Result<(Prefixes, Tokenised)> {
        let prefixes = self.supervisor.prefixes(trace, source, self.layout)?;
        let tags = &source.reading.tags;
        let closing = match prefixes.opened {
            true => tags.closing_after(&trace.prompt.text, &trace.row.response).or(Some(tags.close.clone())),
            false => tags.closing_for(&trace.row.response),
        };
        let cue = match self.cue {
            Some(cue) => cue.to_owned(),
            None if self.layout == Layout::Chain => chain::CUE.to_owned(),
            None => closing.map_or(String::new(), |tag| format!("\n{tag}\n")) + "\n" + self.phrase,
        };
        Ok((prefixes, self.supervisor.tokenizer.encode_continuation(&cue)?))
    }

    pub fn ask(
        &self,
        trace: &StoredTrace,
        source: &Source,
        replies: &[&str],
    ) -> Result<LoglikelihoodRequest> {
        let (prefixes, cue) = self.prefixes_and_cue(trace, source)?;
        let encode =
            |text: &str| self.supervisor.tokenizer.encode_continuation(text).map(|tokens| tokens.ids);
        Ok(LoglikelihoodRequest {
            shared_tokens: prefixes.tokens,
            contexts: prefixes.trimmed.into_iter().map(|end| (end, cue.ids.clone())).collect(),
            cue: Some(cue.text),
            replies: replies.iter().map(|reply| encode(&chain::reply(reply))).collect::<Result<_>>()?,
        })
    }
}

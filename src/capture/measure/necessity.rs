//! The table `necessity`: which steps of a right chain the model needs for its answer.

use anyhow::{Context, Result};
use cotlake_core::hash;
use cotlake_core::text::Tokenised;
use cotlake_core::text::{chain, grading};
use cotlake_model::{Network, Objective, Sequence, Variant};
use cotlake_store::{Coverage, Store, Table, merged};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::driver::{Pass, Plan, TaskQueue, drive};
use super::forcing::{self, Forcing, SPARE_TOKENS};
use super::loglikelihood::PrefixPrompter;
use super::pruning::{StepStatus, prune};
use super::scoring_model::{Prefixes, ScoringModel};
use super::settings::{Necessity, Order};
use super::stored::{NO_STEPS, Source, StoredTrace};
use crate::generate::Generator;
use crate::job::{BatchLimits, Workload};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct NecessityRow {
    step: usize,
    important: Option<bool>,
    fate: StepStatus,
    answer: String,
}

struct Task {
    prefixes: Prefixes,
    cue: Vec<u32>,
    gold: String,
    answer: Vec<u32>,
}

impl Task {
    /// The token ids of the prompt, the given subset of the steps, and the cue.
    fn context(&self, steps: &[usize]) -> Vec<u32> {
        let Prefixes { tokens, ends, trimmed, .. } = &self.prefixes;
        let mut context = tokens[..if steps.is_empty() { trimmed[0] } else { ends[0] }].to_vec();
        for &step in steps {
            let end = if steps.last() == Some(&step) { trimmed[step + 1] } else { ends[step + 1] };
            context.extend(&tokens[ends[step]..end.max(ends[step])]);
        }
        [&context[..], &self.cue].concat()
    }
}

/// Tests subsets of one trace's steps on the model.
struct DryRun<'a> {
    pass: &'a NecessityPass<'a>,
    queue: &'a TaskQueue<'a, Task, NecessityRow>,
    network: &'a mut Network,
    limits: BatchLimits,
    sequence: &'a mut Sequence,
    trace: &'a StoredTrace,
    task: &'a Task,
}

impl DryRun<'_> {
    /// The gold answer's perplexity after these steps.
    fn perplexity(&mut self, steps: &[usize]) -> Result<f64> {
        let logprobs =
            self.sequence.logprobs(self.network, [(self.task.context(steps), &self.task.answer[..])])?;
        self.queue.progress.add_tokens(std::mem::take(&mut self.sequence.computed))?;
        Ok((-logprobs[0] / self.task.answer.len() as f64).exp())
    }

    /// Samples answers after these steps and the cue, and says whether at least `--sufficiency` of them are
    /// right.
    fn is_sufficient(&mut self, steps: &[usize]) -> Result<bool> {
        let (NecessityPass { settings, supervisor, .. }, row) = (self.pass, &self.trace.row);
        let (generation, samples) =
            (forcing::generation(self.task.answer.len(), settings.temperature), settings.samples);
        let predictor = self.sequence.read(self.network, &self.task.context(steps), 1)?.to_vec();
        let limits = BatchLimits {
            slots: self.limits.slots.min(samples.into()),
            reserved: self.limits.reserved.min(self.sequence.cache.length(0) + generation.max_new_tokens),
            ..self.limits
        };
        let generator = Generator::new(self.network, &supervisor.tokenizer, &generation, limits)?;
        let mut forcing = Forcing::new(generator, self.trace, self.queue.progress);
        for sample in 0..samples {
            let seed = hash::mix(row.seed(settings.seed), sample.into());
            forcing.start(self.network, &self.sequence.cache, &predictor, seed)?;
        }
        let forced = forcing.finish(self.network, "", &self.queue.source.reading)?;
        let right = forced.iter().filter(|forced| forced.correct == Some(true)).count();
        Ok(right as f64 / f64::from(samples) >= settings.sufficiency)
    }

    fn statuses(&mut self) -> Result<Vec<StepStatus>> {
        let (settings, row, gold) = (self.pass.settings, &self.trace.row, &self.task.gold);
        let leniency = self.queue.source.reading.leniency;
        let texts: Vec<&str> = self.trace.steps().collect();
        let usable: Vec<usize> = (0..texts.len())
            .filter(|&step| !grading::states(texts[step], &row.question, gold, leniency))
            .collect();
        if self.is_sufficient(&[])? {
            return Ok(vec![StepStatus::Direct; texts.len()]);
        }
        let (direct, full) = (self.perplexity(&[])?, self.perplexity(&usable)?);
        if full >= direct {
            return Ok(vec![StepStatus::Insufficient; texts.len()]);
        }
        let random = |step| hash::uniform(hash::mix(!row.seed(settings.seed), step as u64));
        let mut rank: Vec<f64> = (0..texts.len()).map(random).collect();
        if settings.order == Order::Gain {
            let mut before = direct;
            for (at, &step) in usable.iter().enumerate() {
                let after = self.perplexity(&usable[..=at])?;
                rank[step] = (std::mem::replace(&mut before, after) / after).ln();
            }
        }
        prune(texts.len(), &usable, &rank, |steps| {
            let attainability = 1.0 - (self.perplexity(steps)? - full) / (direct - full);
            Ok(attainability >= settings.attainability && self.is_sufficient(steps)?)
        })
    }
}

struct NecessityPass<'a> {
    supervisor: &'a ScoringModel<'a>,
    prompter: PrefixPrompter<'a>,
    settings: &'a Necessity,
}

impl Pass for NecessityPass<'_> {
    type Row = NecessityRow;
    type Task = Task;
    /// A copy of the model, and the limits of its batch.
    type Worker = (Network, BatchLimits);

    fn plan(&self, trace: &StoredTrace, source: &Source, rows: &[NecessityRow]) -> Result<Plan<Task>> {
        let gold = match trace.row.gold.clone().filter(|gold| !gold.trim().is_empty()) {
            None => return Ok(Plan::Skip("no gold answer (add one with `grade --gold FILE`)".into())),
            Some(_) if trace.row.correct != Some(true) => {
                return Ok(Plan::Skip("it does not end right".into()));
            }
            Some(_) if trace.num_steps() == 0 => return Ok(Plan::Skip(NO_STEPS.into())),
            Some(gold) if rows.first().is_some_and(|row| row.answer == gold) => return Ok(Plan::Current),
            Some(gold) => gold,
        };
        let (prefixes, Tokenised { ids: cue, .. }) = self.prompter.prefixes_and_cue(trace, source)?;
        let answer = self.supervisor.tokenizer.encode_continuation(&chain::reply(&gold))?.ids;
        let longest = prefixes.ends[trace.num_steps()] + cue.len() + answer.len() + SPARE_TOKENS;
        let sequences = self.settings.samples.into();
        let workload = Workload { questions: 0, sequences, longest, longest_generated: longest };
        Ok(self.supervisor.replace_if_it_fits(Task { prefixes, cue, gold, answer }, workload))
    }

    fn workers(&self, workload: &Workload) -> Result<Vec<Self::Worker>> {
        let (worker_plan, networks) = self.supervisor.load(Variant::Output, workload)?;
        Ok(networks.into_iter().map(|network| (network, worker_plan.limits)).collect())
    }

    fn work(
        &self,
        (network, limits): &mut Self::Worker,
        queue: &TaskQueue<Task, NecessityRow>,
    ) -> Result<()> {
        let sequence = &mut Sequence::new(network, self.settings.scope.job.chunk)?;
        while let Some((trace, task)) = queue.take() {
            let statuses =
                DryRun { pass: self, queue, network, limits: *limits, sequence, trace, task }.statuses();
            let row = |(step, status): (usize, StepStatus)| NecessityRow {
                step,
                important: status.is_important(),
                fate: status,
                answer: task.gold.clone(),
            };
            let statuses = statuses.with_context(|| trace.row.name())?;
            queue.submit(trace, statuses.into_iter().enumerate().map(row).collect())?;
        }
        Ok(())
    }
}

pub fn measure(store: &Store, settings: &Necessity) -> Result<Coverage> {
    let supervisor = ScoringModel::find(store, &settings.scope)?;
    supervisor.require_untrained()?;
    let prompter = PrefixPrompter::new(&supervisor, &settings.cue_options, Objective::Answer)?;
    let run = supervisor.run(Table::Necessity, merged(&[json!(settings), prompter.settings()]));
    drive(store, &NecessityPass { supervisor: &supervisor, prompter, settings }, &run, &settings.scope)
}

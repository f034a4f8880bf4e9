//! The table `necessity`: which steps of a right chain the model needs for its answer.

use super::driver::{Desk, Pass, Plan, drive};
use super::forcing::{self, Forcing, SPARE_TOKENS};
use super::pruning::{Fate, prune};
use super::scoring::Asker;
use super::settings::{Necessity, Order};
use super::stored::{NO_STEPS, Source, Stored};
use super::supervisor::{Prefixes, Supervisor};
use crate::capture::crew::Demand;
use crate::capture::trace::too_long;
use crate::math::hash;
use crate::model::{Network, Objective, Sequence};
use crate::store::{Coverage, Store, Table, dataset};
use crate::text::{chain, grading};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct NecessityRow {
    step: usize,
    important: Option<bool>,
    fate: Fate,
    answer: String,
}

struct Task {
    prefixes: Prefixes,
    cue: Vec<u32>,
    gold: String,
    answer: Vec<u32>,
}

impl Task {
    /// The prompt, some of the steps, and the cue.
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

/// One trace's subsets of steps, put to the model.
struct Trial<'a> {
    pruner: &'a Pruner<'a>,
    desk: &'a Desk<'a, Task, NecessityRow>,
    network: &'a mut Network,
    sequence: &'a mut Sequence,
    trace: &'a Stored,
    task: &'a Task,
}

impl Trial<'_> {
    /// The gold answer's perplexity after these steps.
    fn perplexity(&mut self, steps: &[usize]) -> Result<f64> {
        let logprobs =
            self.sequence.logprobs(self.network, [(self.task.context(steps), &self.task.answer[..])])?;
        self.desk.progress.add_tokens(std::mem::take(&mut self.sequence.computed));
        Ok((-logprobs[0] / self.task.answer.len() as f64).exp())
    }

    /// Whether enough of the answers that are forced after these steps are right.
    fn is_sufficient(&mut self, steps: &[usize]) -> Result<bool> {
        let (Pruner { settings, supervisor, .. }, row) = (self.pruner, &self.trace.row);
        let (manner, samples) =
            (forcing::manner(self.task.answer.len(), settings.temperature), settings.samples);
        let predictor = self.sequence.read(self.network, &self.task.context(steps), 1)?.to_vec();
        let mut forcing = Forcing::new(
            self.network,
            (&supervisor.tokenizer, &manner),
            usize::from(samples).min(settings.scope.job.batch_size.unwrap_or(usize::MAX)),
            (self.trace, self.desk.progress),
        )?;
        for sample in 0..samples {
            let seed = hash::mix(row.seed(settings.seed), sample.into());
            forcing.start(self.network, &self.sequence.cache, &predictor, seed)?;
        }
        let forced = forcing.finish(self.network, &self.desk.source.reading)?;
        let right = forced.iter().filter(|forced| forced.correct == Some(true)).count();
        Ok(right as f64 / f64::from(samples) >= settings.sufficiency)
    }

    fn fates(&mut self) -> Result<Vec<Fate>> {
        let (settings, row, gold) = (self.pruner.settings, &self.trace.row, &self.task.gold);
        let leniency = self.desk.source.reading.leniency;
        let texts: Vec<&str> = self.trace.steps().collect();
        let usable: Vec<usize> = (0..texts.len())
            .filter(|&step| !grading::states(texts[step], &row.question, gold, leniency))
            .collect();
        if self.is_sufficient(&[])? {
            return Ok(vec![Fate::Direct; texts.len()]);
        }
        let (direct, full) = (self.perplexity(&[])?, self.perplexity(&usable)?);
        if full >= direct {
            return Ok(vec![Fate::Insufficient; texts.len()]);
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

struct Pruner<'a> {
    supervisor: &'a Supervisor<'a>,
    asker: Asker<'a>,
    settings: &'a Necessity,
}

impl Pass for Pruner<'_> {
    type Row = NecessityRow;
    type Task = Task;
    type Worker = Network;

    fn plan(&self, trace: &Stored, source: &Source, rows: &[NecessityRow]) -> Result<Plan<Task>> {
        let gold = match trace.row.gold.clone().filter(|gold| !gold.trim().is_empty()) {
            None => return Ok(Plan::Skip("no gold answer (add one with `grade --gold FILE`)".into())),
            Some(_) if trace.row.correct != Some(true) => {
                return Ok(Plan::Skip("it does not end right".into()));
            }
            Some(_) if trace.bounds.len() < 2 => return Ok(Plan::Skip(NO_STEPS.into())),
            Some(gold) if rows.first().is_some_and(|row| row.answer == gold) => return Ok(Plan::Current),
            Some(gold) => gold,
        };
        let (prefixes, cue) = self.asker.prefixes_and_cue(trace, source)?;
        let answer = self.supervisor.tokenizer.encode_continuation(&chain::reply(&gold))?.ids;
        let longest = prefixes.ends[trace.bounds.len() - 1] + cue.len() + answer.len() + SPARE_TOKENS;
        let context = self.supervisor.checkpoint.architecture.context;
        Ok(if longest > context {
            Plan::Skip(too_long(context))
        } else {
            Plan::Replace(
                Task { prefixes, cue, gold, answer },
                Demand { sequences: 1, longest, ..Demand::default() },
            )
        })
    }

    fn workers(&self, demand: &Demand) -> Result<Vec<Network>> {
        Ok(self.supervisor.load(demand)?.1)
    }

    fn work(&self, network: &mut Network, desk: &Desk<Task, NecessityRow>) -> Result<()> {
        let sequence = &mut Sequence::new(network, self.settings.scope.job.chunk)?;
        while let Some((trace, task)) = desk.take() {
            let fates = Trial { pruner: self, desk, network, sequence, trace, task }.fates();
            let row = |(step, fate): (usize, Fate)| NecessityRow {
                step,
                important: fate.is_important(),
                fate,
                answer: task.gold.clone(),
            };
            desk.hand_on(
                trace,
                fates.with_context(|| trace.row.name())?.into_iter().enumerate().map(row).collect(),
            )?;
        }
        Ok(())
    }
}

pub fn measure(store: &Store, settings: &Necessity) -> Result<Coverage> {
    let supervisor = Supervisor::find(store, &settings.scope)?;
    supervisor.require_untrained()?;
    let asker = Asker::new(&supervisor, &settings.asking, Objective::Answer)?;
    let run = supervisor.run(Table::Necessity, dataset::merged(&[json!(settings), asker.settings()]));
    drive(store, &Pruner { supervisor: &supervisor, asker, settings }, &run, &settings.scope)
}

//! The table `rollouts`: a model's continuations from every prefix.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::driver::{Desk, Pass, Plan, drive};
use super::rewards::RolloutRow;
use super::settings::{Layout, Rollouts};
use super::stored::{Source, Stored};
use super::supervisor::{Prefixes, Supervisor};
use crate::capture::crew::Demand;
use crate::capture::generator::{Generator, Manner, Request, Witness, Workshop, Written};
use crate::capture::trace::too_long;
use crate::math::vector;
use crate::model::{Network, Sequence};
use crate::store::{Coverage, Store, Table};
use crate::terminal::{self, count};

struct Task {
    prefixes: Prefixes,
    missing: Vec<RolloutRow>,
}

/// Goes with a continuation of a trace of which only the text is wanted, and says which that is.
pub struct Unwatched<'a, T>(pub &'a Stored, pub T);

impl<T: Send> Witness for Unwatched<'_, T> {
    fn drew(&mut self, logits: &[f32], _: u32, position: usize, _: bool) -> Result<()> {
        ensure!(
            vector::first_non_finite(logits).is_none(),
            "{}: the logits for position {position} of a rollout are not finite; check the model's weights",
            self.0.row.name()
        );
        Ok(())
    }
}

struct Completer<'a> {
    supervisor: &'a Supervisor<'a>,
    settings: &'a Rollouts,
    /// Whether a trace that is due has no gold answer.
    lacks_gold: AtomicBool,
    truncated: AtomicUsize,
}

impl Pass for Completer<'_> {
    type Row = RolloutRow;
    type Task = Task;
    /// A copy of the model, and the number of its slots.
    type Worker = (Network, usize);

    fn plan(&self, trace: &Stored, source: &Source, rows: &[RolloutRow]) -> Result<Plan<Task>> {
        let missing = RolloutRow::missing(trace, rows, self.settings.samples);
        if missing.is_empty() {
            return Ok(Plan::Current);
        }

        let prefixes = self.supervisor.prefixes(trace, source, Layout::Prompt)?;
        let (longest, context) =
            (prefixes.ends[trace.bounds.len() - 1], self.supervisor.checkpoint.architecture.context);
        if longest >= context {
            return Ok(Plan::Skip(too_long(context)));
        }
        self.lacks_gold.fetch_or(trace.row.gold.is_none(), Ordering::Relaxed);
        let longest_generated = context.min(longest + self.settings.max_new_tokens);
        let demand = Demand { questions: 0, sequences: missing.len(), longest, longest_generated };
        Ok(Plan::Add(Task { prefixes, missing }, demand))
    }

    fn workers(&self, demand: &Demand) -> Result<Vec<Self::Worker>> {
        let most = demand.sequences * self.settings.max_new_tokens;
        terminal::note(format!("{} to write: at most {most} tokens", count(demand.sequences, "rollout")));
        if self.lacks_gold.load(Ordering::Relaxed) {
            terminal::warn(
                "some traces have no gold answer, which the reward `correct` needs; `grade --gold FILE` can add it later",
            );
        }
        let (crew, networks) = self.supervisor.load(demand)?;
        Ok(networks.into_iter().map(|network| (network, crew.slots)).collect())
    }

    fn work(&self, (network, slots): &mut Self::Worker, desk: &Desk<Task, RolloutRow>) -> Result<()> {
        let mut manner = Manner { continues: true, ..self.settings.decoding().manner()? };
        if manner.stop.is_empty() {
            manner.stop.clone_from(&desk.source.stop);
        }
        // A trace is handed on whole, so that no share of right rollouts rests on fewer than were asked for.
        let mut waiting: HashMap<i64, Vec<RolloutRow>> = HashMap::new();
        let mut done = |Written { witness, response, cut_off }: Written<Unwatched<(&Task, RolloutRow)>>| {
            let (Unwatched(trace, (task, mut row)), reading) = (witness, &desk.source.reading);
            (row.tokens, row.text) = (Some(response.ids.len()), response.text);
            row.truncated =
                cut_off || reading.tags.spans(&row.response(trace), task.prefixes.opened).unclosed;
            row.grade(trace, reading);
            self.truncated.fetch_add(row.truncated.into(), Ordering::Relaxed);
            let rows = waiting.entry(trace.row.trace_id).or_default();
            rows.push(row);
            if rows.len() < task.missing.len() {
                return Ok(());
            }
            rows.sort_by_key(|row| (row.prefix, row.rollout));
            desk.hand_on(trace, std::mem::take(rows))
        };
        let mut sequence = Sequence::new(network, self.settings.scope.job.chunk)?;
        let mut generator = Generator::new(network, &self.supervisor.tokenizer, &manner, *slots)?;
        let mut shop = Workshop { network, progress: desk.progress, done: &mut done };
        while let Some((trace, task)) = desk.take() {
            for row in &task.missing {
                let prefix = &task.prefixes.tokens[..task.prefixes.ends[row.prefix]];
                let request = Request {
                    predictor: sequence
                        .read(shop.network, prefix, 1)
                        .with_context(|| trace.row.name())?
                        .to_vec(),
                    seed: row.seed(trace, self.settings.seed),
                    witness: Unwatched(trace, (task, row.clone())),
                };
                generator.start(&mut shop, request, &sequence.cache)?;
            }
        }
        generator.drain(&mut shop)
    }
}

pub fn measure(store: &Store, settings: &Rollouts) -> Result<Coverage> {
    let mut recorded = json!(settings.decoding().manner()?);
    recorded["seed"] = settings.seed.into();
    let supervisor = Supervisor::find(store, &settings.scope)?;
    supervisor.require_untrained()?;
    let run = supervisor.run(Table::Rollouts, recorded);
    let completer =
        Completer { supervisor: &supervisor, settings, lacks_gold: false.into(), truncated: 0.into() };
    let coverage = drive(store, &completer, &run, &settings.scope)?;
    if let truncated @ 1.. = completer.truncated.into_inner() {
        terminal::warn(format!(
            "no reward for {} that met --max-new-tokens or never closed the reasoning",
            count(truncated, "rollout")
        ));
    }
    Ok(Coverage { rollouts: Some(settings.samples), ..coverage })
}

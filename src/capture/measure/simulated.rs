//! The table `rollouts` for the toy task, whose simulated models continue their own chains.

use anyhow::Result;
use cotlake_core::tasks::toy::{self, SIMULATOR};
use cotlake_store::{Coverage, Run, Store, Table};
use serde_json::json;

use super::driver::{Pass, Plan, TaskQueue, drive};
use super::rewards::RolloutRow;
use super::settings::Rollouts;
use super::stored::{Source, StoredTrace};
use crate::job::{Workload, workers};

struct Simulator<'a>(&'a Rollouts);

impl Pass for Simulator<'_> {
    type Row = RolloutRow;
    /// The trace's missing rollouts, with their text but not yet graded.
    type Task = Vec<RolloutRow>;
    type Worker = ();

    fn plan(&self, trace: &StoredTrace, _: &Source, rows: &[RolloutRow]) -> Result<Plan<Self::Task>> {
        let mut missing = RolloutRow::missing(trace, rows, self.0.samples);
        let states: Vec<&str> = [trace.row.question.as_str()].into_iter().chain(trace.steps()).collect();
        let generator = trace.row.generator.as_deref().unwrap_or_default();
        for row in &mut missing {
            let seed = row.seed(trace, self.0.seed);
            match toy::continuation(generator, states[row.prefix], row.prefix, seed) {
                Some(steps) => row.text = steps.join("\n"),
                None => return Ok(Plan::Skip("it is not a chain of the toy task".into())),
            }
        }
        Ok(if missing.is_empty() { Plan::Current } else { Plan::Add(missing, Workload::default()) })
    }

    fn workers(&self, _: &Workload) -> Result<Vec<()>> {
        Ok(vec![(); workers::cores(self.0.scope.job.threads)])
    }

    fn work(&self, (): &mut (), queue: &TaskQueue<Self::Task, RolloutRow>) -> Result<()> {
        while let Some((trace, rows)) = queue.take() {
            let mut rows = rows.clone();
            rows.iter_mut().for_each(|row| row.grade(trace, &queue.source.reading));
            queue.submit(trace, rows)?;
        }
        Ok(())
    }
}

pub fn measure(store: &Store, settings: &Rollouts) -> Result<Coverage> {
    let run = Run {
        measure: Table::Rollouts,
        name: settings.scope.run.clone().unwrap_or("simulated".into()),
        model: SIMULATOR.into(),
        revision: SIMULATOR.into(),
        settings: json!({"seed": settings.seed}),
    };
    let coverage = drive(store, &Simulator(settings), &run, &settings.scope)?;
    Ok(Coverage { rollouts: Some(settings.samples), ..coverage })
}

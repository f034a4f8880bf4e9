//! The thread that writes and commits shards while the model runs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Result, anyhow, ensure};
use cotlake_store::identity;

use super::plan::Batch;
use super::reduce::{Reducer, ShardWriter};
use super::trace::{Activations, Trace};
use crate::corpus::Disagreements;

/// The number of finished traces that may wait for the writer thread before the workers block.
const QUEUE: usize = 2;

/// A trace that the model is done with.
pub struct Finished {
    /// The index of the trace's shard in the job's list of shards to write.
    pub shard: usize,
    /// The trace.
    pub trace: Trace,
    /// The trace's states and logits; `None` if the trace was skipped.
    pub activations: Option<Activations>,
}

/// The sending end of the channel to the writer thread.
pub struct Sink(SyncSender<Finished>);

impl Sink {
    /// Hands over a trace, waiting if the writer is behind.
    pub fn send(&self, finished: Finished) -> Result<()> {
        self.0.send(finished).map_err(|_| anyhow!("the writer has stopped"))
    }
}

fn write(reducer: &Reducer, shards: &[Batch], traces: Receiver<Finished>) -> Result<()> {
    // Generation starts on the next shard before the previous one has ended, so several shards can be open.
    let mut open: BTreeMap<usize, (ShardWriter, usize)> = BTreeMap::new();
    let mut disagreements = Disagreements::default();
    for Finished { shard, trace, activations } in traces {
        let mut entry = match open.entry(shard) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry((ShardWriter::new(reducer), 0)),
        };
        let (writer, written) = entry.get_mut();
        writer.add(trace, activations, &mut disagreements)?;
        *written += 1;
        let Batch { range, traces } = &shards[shard];
        if written == traces {
            let name = format!("{}-{:08}", identity::file_stem(&range.dataset), range.start);
            let stored = reducer.store.add(name, range.clone(), entry.remove().0.finish()?)?;
            ensure!(
                stored.end >= range.end,
                "a job with a smaller --limit has just written part of the same shard; run this again for the rest"
            );
        }
    }
    disagreements.report().inspect(|line| reducer.store.events().note(line));
    Ok(())
}

/// Runs `produce` while a writer thread stores the traces that it sends. A shard is committed as soon as it
/// has all its traces.
pub fn with_sink(
    reducer: &Reducer,
    shards: &[Batch],
    produce: impl FnOnce(&Sink) -> Result<()>,
) -> Result<()> {
    let (sender, receiver) = sync_channel(QUEUE);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| write(reducer, shards, receiver));
        let produced = produce(&Sink(sender));
        // If the writer fails, `produce` fails too on its next send, so report the writer's error first.
        writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(produced)
    })
}

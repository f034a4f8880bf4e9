//! The thread that writes and commits shards while the model runs.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use anyhow::{Result, anyhow, ensure};
use cotlake_store::{Store, identity};

use super::plan::{Batch, Retention};
use super::reduce::{Reducer, ShardWriter};
use super::trace::{Activations, Piece, Trace};
use crate::corpus::{Corpus, Disagreements};
use crate::finish_grading;
use crate::job::Progress;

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

/// What the writer thread is sent.
enum Delivery {
    Finished(Box<Finished>),
    /// A trace, with its shard, whose states are still to come. See [`Sink::stream`].
    Streamed {
        shard: usize,
        trace: Box<Trace>,
        pieces: Receiver<Piece>,
        step_bytes: usize,
    },
}

/// The sending end of the channel to the writer thread.
pub struct Sink(SyncSender<Delivery>);

/// The sending end for the pieces of one trace.
pub struct Stream(SyncSender<Piece>);

fn stopped<T>(_: T) -> anyhow::Error {
    anyhow!("the writer has stopped")
}

impl Sink {
    /// Hands over a trace, waiting if the writer is behind.
    pub fn send(&self, finished: Finished) -> Result<()> {
        self.0.send(Delivery::Finished(Box::new(finished))).map_err(stopped)
    }

    /// Hands over a trace whose response is known, before the model reads it. The writer takes no other trace
    /// until the stream ends. It keeps `step_bytes` of a step's states in memory, and any more on the disk.
    pub fn stream(&self, shard: usize, trace: Trace, step_bytes: usize) -> Result<Stream> {
        let (sender, pieces) = sync_channel(0);
        self.0
            .send(Delivery::Streamed { shard, trace: Box::new(trace), pieces, step_bytes })
            .map_err(stopped)?;
        Ok(Stream(sender))
    }
}

impl Stream {
    /// Hands over a piece, waiting until the writer takes it.
    pub fn send(&self, piece: Piece) -> Result<()> {
        self.0.send(piece).map_err(stopped)
    }
}

fn write(reducer: &Reducer, shards: &[Batch], deliveries: Receiver<Delivery>) -> Result<()> {
    // Generation starts on the next shard before the previous one has ended, so several shards can be open.
    let mut open: BTreeMap<usize, (ShardWriter, usize)> = BTreeMap::new();
    let mut disagreements = Disagreements::default();
    for delivery in deliveries {
        let shard = match &delivery {
            Delivery::Finished(finished) => finished.shard,
            Delivery::Streamed { shard, .. } => *shard,
        };
        let (mut writer, written) = open.remove(&shard).unwrap_or_else(|| (ShardWriter::new(reducer), 0));
        match delivery {
            Delivery::Finished(finished) => {
                writer.add(finished.trace, finished.activations, &mut disagreements)?
            }
            Delivery::Streamed { trace, pieces, step_bytes, .. } => {
                // A stream breaks off only if its sender has failed, and that has its own error to report.
                if !writer.add_pieces(*trace, pieces, step_bytes, &mut disagreements)? {
                    return Ok(());
                }
            }
        }
        let Batch { range, traces } = &shards[shard];
        if written + 1 < *traces {
            open.insert(shard, (writer, written + 1));
            continue;
        }
        let name = format!("{}-{:08}", identity::file_stem(&range.dataset), range.start);
        let stored = reducer.store.add(name, range.clone(), writer.finish()?)?;
        ensure!(
            stored.end >= range.end,
            "a job with a smaller --limit has just written part of the same shard; run this again for the rest"
        );
    }
    disagreements.report().inspect(|line| reducer.store.events().note(line));
    Ok(())
}

/// Runs `produce` while a writer thread stores the traces that it sends. A shard is committed as soon as it
/// has all its traces. At the end, reports the totals and applies the store's gradings to the new shards.
pub fn write_shards(
    store: &Store,
    corpus: &Corpus,
    retention: &Retention,
    shards: &[Batch],
    produce: impl FnOnce(&Sink, &Reducer, &Progress) -> Result<()>,
) -> Result<()> {
    let staging = store.staging()?;
    let reducer = Reducer { store, staging: &staging, reading: &corpus.reading, retention };
    let progress = Progress::new(&corpus.name, shards.iter().map(|shard| shard.traces).sum(), &corpus.events);
    let (sender, receiver) = sync_channel(QUEUE);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| write(&reducer, shards, receiver));
        let produced = produce(&Sink(sender), &reducer, &progress);
        // If the writer fails, `produce` fails too on its next send, so report the writer's error first.
        writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(produced)
    })?;
    progress.report();
    finish_grading(store)
}

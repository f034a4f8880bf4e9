//! A whole input, checked and kept in a temporary file, so that memory does not grow with its text.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use cotlake_core::Events;
use cotlake_store::{Dataset, Store};

use super::survey::Habits;
use crate::InputOptions;
use crate::input::{ChoiceGold, Record};

/// The index entry of one input row, which is all that is kept in memory for it. The record itself lies in
/// the temporary file at `offset`, prefixed by its length.
pub struct Entry {
    /// The hash of the row's question id. Questions are taken in the order of this hash.
    pub order: u64,
    /// The row's number in the input.
    pub row: u32,
    /// The number of responses that the row gives; 0 if they are to be generated.
    pub responses: u32,
    pub(super) offset: u64,
}

/// One data set, as read from its input.
pub struct Corpus {
    /// The data set's name.
    pub name: String,
    /// The options with which the input is parsed and graded.
    pub reading: InputOptions,
    /// One entry for each row, sorted by [`Entry::order`].
    pub entries: Vec<Entry>,
    /// How each generator of the responses uses thinking tags.
    pub habits: Habits,
    /// Whether some rows have no id.
    pub lacks_ids: bool,
    /// A fingerprint of the texts and one of the gold answers and labels, to detect a changed input on
    /// resuming.
    pub fingerprints: (String, String),
    /// The store and data set that the rows came from, if the input is a store.
    pub origin: Option<(Store, Dataset)>,
    /// Receives the progress and warnings of work on this data set.
    pub events: Events,
    /// The index in `entries` of each question's first row, followed by the number of entries.
    pub(super) starts: Vec<u32>,
    pub(super) choice_gold: Option<ChoiceGold>,
    pub(super) file: Mutex<File>,
}

impl Corpus {
    /// The number of distinct questions.
    pub fn questions(&self) -> usize {
        self.starts.len() - 1
    }

    /// The rows of a range of questions. A question's rank is its position in the order of [`Entry::order`].
    pub fn rows(&self, ranks: Range<usize>) -> &[Entry] {
        &self.entries[self.starts[ranks.start] as usize..self.starts[ranks.end] as usize]
    }

    /// Reads a row's record back from the temporary file.
    pub fn record(&self, entry: &Entry) -> Result<Record> {
        let mut length = [0; size_of::<usize>()];
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(entry.offset))?;
        file.read_exact(&mut length)?;
        let mut bytes = vec![0; usize::from_le_bytes(length)];
        file.read_exact(&mut bytes)?;
        let mut record = serde_json::from_slice(&bytes)?;
        if let Some(reading) = self.choice_gold {
            reading.apply(&mut record);
        }
        Ok(record)
    }
}

//! A whole input, checked and kept in a temporary file, so that memory does not grow with its text.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use cotlake_core::events::Events;
use cotlake_store::Store;
use cotlake_store::dataset::Dataset;

use super::survey::Habits;
use crate::InputOptions;
use crate::input::{ChoiceGold, Record};

/// Where one row of the input lies in that file, after its length. These are all that memory holds for each row.
pub struct Entry {
    /// The hash of its question's id, by which questions are ordered.
    pub order: u64,
    /// Its number in the input.
    pub row: u32,
    /// The number of its given responses.
    pub responses: u32,
    pub(super) offset: u64,
}

/// One data set, as its input has it.
pub struct Corpus {
    /// The data set's name.
    pub name: String,
    /// How it is understood.
    pub reading: InputOptions,
    /// Its rows, by the order of their questions.
    pub entries: Vec<Entry>,
    /// How its generators use thinking tags.
    pub habits: Habits,
    /// Whether some rows have no id.
    pub lacks_ids: bool,
    /// Fingerprints of its texts, and of its gold answers and labels.
    pub fingerprints: (String, String),
    /// The store and data set that it was read from.
    pub origin: Option<(Store, Dataset)>,
    /// Where work on it reports its progress and warnings.
    pub events: Events,
    /// Where each question's rows begin among those, and where the last end.
    pub(super) starts: Vec<u32>,
    pub(super) choice_gold: Option<ChoiceGold>,
    pub(super) file: Mutex<File>,
}

impl Corpus {
    /// The number of its questions.
    pub fn questions(&self) -> usize {
        self.starts.len() - 1
    }

    /// The rows of the questions of these ranks in the order in which questions are taken.
    pub fn rows(&self, ranks: Range<usize>) -> &[Entry] {
        &self.entries[self.starts[ranks.start] as usize..self.starts[ranks.end] as usize]
    }

    /// What a row holds.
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

//! A whole input, checked and parked on disk, so that memory does not grow with its text.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use super::survey::{Habits, Survey};
use super::{Reading, anatomy, finish_grading, replay};
use crate::input::{self, ChoiceGold, ChoiceSurvey, Fields, Record};
use crate::math::hash::{self, Fingerprinter};
use crate::store::identity::{self, MAX_RESPONSES, MAX_ROWS};
use crate::store::{Store, dataset::Dataset, is_remote};
use crate::tasks;
use crate::terminal::{self, count};

/// Where one row of the input is parked, after its length. These are all that memory holds for each row.
pub struct Entry {
    /// The hash of its question's id, by which questions are ordered.
    pub order: u64,
    /// Its number in the input.
    pub row: u32,
    /// The number of its given responses.
    pub responses: u32,
    offset: u64,
}

/// What becomes of an input's responses.
#[derive(Clone, Copy, PartialEq)]
pub enum Responses {
    /// They are read, unless the reading is in doubt.
    Given,
    /// They are read with no such refusal, for a data set that the first release has begun.
    Trusted,
    /// They are dropped, so that all are generated.
    Dropped,
}

/// One data set, as its input has it.
pub struct Corpus {
    /// The data set's name.
    pub name: String,
    /// How it is understood.
    pub reading: Reading,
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
    /// Where each question's rows begin among those, and where the last end.
    starts: Vec<u32>,
    choice_gold: Option<ChoiceGold>,
    file: Mutex<File>,
}

struct Builder {
    reading: Reading,
    responses: Responses,
    file: BufWriter<File>,
    offset: u64,
    entries: Vec<Entry>,
    choices: ChoiceSurvey,
    texts: Fingerprinter,
    labels: Fingerprinter,
    left_out: std::collections::BTreeMap<String, usize>,
    survey: Survey,
    lacks_ids: bool,
}

const NO_SCRATCH: &str = "cannot write to the folder for temporary files; free some space or set TMPDIR";

impl Builder {
    fn new(reading: Reading, responses: Responses) -> Result<Self> {
        Ok(Self {
            reading,
            responses,
            file: BufWriter::new(tempfile::tempfile().context(NO_SCRATCH)?),
            offset: 0,
            entries: Vec::new(),
            choices: ChoiceSurvey::default(),
            texts: Fingerprinter::default(),
            labels: Fingerprinter::default(),
            left_out: Default::default(),
            survey: Survey::default(),
            lacks_ids: false,
        })
    }

    fn add(&mut self, row: u64, mut record: Record) -> Result<()> {
        if let Some(reason) = record.left_out {
            *self.left_out.entry(reason).or_default() += 1;
            return Ok(());
        }
        let is_dropped = self.responses == Responses::Dropped;
        if is_dropped
            || self.reading.generate_missing && record.responses.iter().all(|response| response.is_missing)
        {
            record.responses.clear();
        }
        self.survey.resolve_doubt(&mut record, is_dropped || self.reading.generate_missing)?;
        self.lacks_ids |= record.id.is_none();
        let responses = record.responses.len();
        ensure!(row < MAX_ROWS, "a data set has at most {MAX_ROWS} rows; split the input");
        ensure!(
            responses <= MAX_RESPONSES as usize,
            "a row has at most {MAX_RESPONSES} responses; spread them over rows"
        );
        let id = record.question_id.get_or_insert_with(|| identity::question_id(&record.question));
        let order = hash::of_text(id);
        self.choices.add(&record);
        // Both fingerprints are of fields named here, so a field added to a record changes neither.
        let Record { id, question_id, question, messages, prompt, gold, tolerance, fields, .. } = &record;
        self.texts.add(&(row, id, question_id, question, messages, prompt, fields))?;
        self.labels.add(&(gold, tolerance))?;
        record.aliases.iter().try_for_each(|alias| self.labels.add(alias))?;
        for response in &record.responses {
            let tags = &self.reading.tags;
            let text = anatomy::compose(response, tags);
            anatomy::locate_steps(&text, tags.spans(&text, false).reasoning, &response.steps)?;
            self.survey.add(&record, response, &text, &self.reading);
            let (steps, faulty): (Vec<_>, Vec<_>) =
                response.steps.iter().map(|step| (&step.text, step.faulty)).unzip();
            self.texts.add(&(text, steps, &response.generator, response.cut_off))?;
            self.labels.add(&(response.label, &response.answer, faulty))?;
        }
        let bytes = serde_json::to_vec(&record)?;
        let parked = [&bytes.len().to_le_bytes()[..], &bytes].concat();
        self.file.write_all(&parked).context(NO_SCRATCH)?;
        self.entries.push(Entry { order, row: row as u32, responses: responses as u32, offset: self.offset });
        self.offset += parked.len() as u64;
        Ok(())
    }

    fn finish(mut self, name: String, origin: Option<(Store, Dataset)>) -> Result<Corpus> {
        for (reason, rows) in &self.left_out {
            terminal::note(format!("Skipped {}, each because {reason}", count(*rows, "row")));
        }
        ensure!(!self.entries.is_empty(), "data set '{name}' has no usable row");
        let choice_gold =
            self.choices.reading(self.reading.choice_gold).with_context(|| format!("data set '{name}'"))?;
        if let Some(reading) = choice_gold {
            terminal::note(reading.describe());
            self.labels.add(&reading)?;
        }
        self.entries.sort_unstable_by_key(|entry| (entry.order, entry.row));
        let mut starts = vec![0];
        for rows in self.entries.chunk_by(|a, b| a.order == b.order) {
            starts.push(starts[starts.len() - 1] + rows.len() as u32);
        }
        if self.responses == Responses::Given {
            self.survey.refuse_doubts(self.reading.think).with_context(|| format!("data set '{name}'"))?;
        }
        Ok(Corpus {
            habits: self.survey.finish(&name, self.reading.think),
            lacks_ids: origin
                .as_ref()
                .map_or(self.lacks_ids, |(_, dataset)| dataset.lacks_ids.unwrap_or(true)),
            name,
            reading: self.reading,
            entries: self.entries,
            fingerprints: (self.texts.finish(), self.labels.finish()),
            origin,
            starts,
            choice_gold,
            file: Mutex::new(self.file.into_inner().context(NO_SCRATCH)?),
        })
    }
}

impl Corpus {
    /// Reads the sources: one data set, or each of a store's.
    pub fn load(sources: &[String], reading: &Reading, responses: Responses) -> Result<Vec<Self>> {
        if let Some(root) =
            sources.iter().map(Path::new).find(|path| is_remote(path) || Store::is_folder(path))
        {
            ensure!(sources.len() == 1, "{} is a store, which must be the only input", root.display());
            return Self::from_store(&Store::open(root)?, reading, responses);
        }
        let mut builder = Builder::new(reading.clone(), responses)?;
        let mut rows = 0..;
        let add = |record| builder.add(rows.next().unwrap_or(u64::MAX), record);
        let mapping = input::read(sources, &reading.fields, add)?;
        if tasks::name(&sources[0]).is_none() {
            mapping.lines().iter().for_each(terminal::note);
        }
        let name = reading.dataset.clone().unwrap_or_else(|| input::default_name(&sources[0]));
        Ok(vec![builder.finish(name, None)?])
    }

    fn from_store(store: &Store, reading: &Reading, responses: Responses) -> Result<Vec<Self>> {
        let Fields { roles, rows } = &reading.fields;
        ensure!(
            roles.is_empty() && rows.is_none(),
            "--field and --rows are for files, and {} is a store",
            store.root().display()
        );
        finish_grading(store)?;
        let mut datasets = store.datasets()?;
        if let Some(name) = reading.dataset.as_ref().filter(|_| datasets.len() > 1) {
            datasets.retain(|dataset| dataset.name == *name);
        }
        ensure!(
            !datasets.is_empty(),
            "{} has no such data set; drop --dataset to read all",
            store.root().display()
        );
        let load = |dataset: Dataset| {
            let mut builder = Builder::new(replay::inherit(reading, &dataset)?, responses)?;
            replay::records(store, &dataset.name, reading.split.is_none(), |row, record| {
                builder.add(row, record)
            })?;
            let name = reading.dataset.clone().unwrap_or(dataset.name.clone());
            builder.finish(name, Some((store.clone(), dataset)))
        };
        datasets.into_iter().map(load).collect()
    }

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

//! Reading and checking all rows of an input, from files or from another store.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use cotlake_core::hash::{self, Fingerprinter};
use cotlake_core::{Events, count, tasks};
use cotlake_store::identity::{self, MAX_RESPONSES, MAX_ROWS};
use cotlake_store::{Dataset, Store, is_remote};

use super::rows::{Corpus, Entry};
use super::survey::Survey;
use super::{replay, segmentation};
use crate::input::{self, ChoiceSurvey, Record};
use crate::{InputOptions, finish_grading};

/// What becomes of an input's responses.
#[derive(Clone, Copy, PartialEq)]
pub enum Responses {
    /// The responses are used, and the input is refused if its fields may have been given the wrong roles.
    Given,
    /// The responses are used without that check, to resume a data set that cotlake's first release accepted.
    Trusted,
    /// The responses are dropped, so that every row gets generated ones.
    Dropped,
}

struct Builder {
    reading: InputOptions,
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
    fn new(reading: InputOptions, responses: Responses) -> Result<Self> {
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
        // The fields are listed one by one, so that adding a field to `Record` changes no stored fingerprint.
        let Record { id, question_id, question, messages, prompt, gold, tolerance, fields, .. } = &record;
        self.texts.add(&(row, id, question_id, question, messages, prompt, fields))?;
        self.labels.add(&(gold, tolerance))?;
        record.aliases.iter().try_for_each(|alias| self.labels.add(alias))?;
        for response in &record.responses {
            let tags = &self.reading.tags;
            let text = segmentation::compose(response, tags);
            segmentation::locate_steps(&text, tags.spans(&text, false).reasoning, &response.steps)?;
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

    fn finish(mut self, name: String, origin: Option<(Store, Dataset)>, events: &Events) -> Result<Corpus> {
        for (reason, rows) in &self.left_out {
            events.note(format!("Skipped {}, each because {reason}", count(*rows, "row")));
        }
        ensure!(!self.entries.is_empty(), "data set '{name}' has no usable row");
        let choice_gold =
            self.choices.reading(self.reading.choice_gold).with_context(|| format!("data set '{name}'"))?;
        if let Some(reading) = choice_gold {
            events.note(reading.describe());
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
            habits: self.survey.finish(&name, self.reading.think, events),
            events: events.clone(),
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
    /// Reads the sources. Files make one data set; a store gives one corpus for each of its data sets.
    pub fn load(
        sources: &[String],
        reading: &InputOptions,
        responses: Responses,
        events: &Events,
    ) -> Result<Vec<Self>> {
        let is_store = |path: &&Path| is_remote(path) || Store::is_folder(path);
        if let Some(root) = sources.iter().map(Path::new).find(is_store) {
            ensure!(sources.len() == 1, "{} is a store, which must be the only input", root.display());
            return Self::from_store(&Store::open(root, events)?, reading, responses);
        }
        let mut builder = Builder::new(reading.clone(), responses)?;
        let mut rows = 0..;
        let add = |record| builder.add(rows.next().unwrap_or(u64::MAX), record);
        let mapping = input::read(sources, &reading.fields, events, add)?;
        if tasks::name(&sources[0]).is_none() {
            mapping.lines().iter().for_each(|line| events.note(line));
        }
        let name = reading.dataset.clone().unwrap_or_else(|| input::default_name(&sources[0]));
        Ok(vec![builder.finish(name, None, events)?])
    }

    fn from_store(store: &Store, reading: &InputOptions, responses: Responses) -> Result<Vec<Self>> {
        let place = store.root().display();
        let names_fields = !reading.fields.roles.is_empty() || reading.fields.rows.is_some();
        ensure!(!names_fields, "--field and --rows are for files, and {place} is a store");
        finish_grading(store)?;
        let mut datasets = store.datasets()?;
        if let Some(name) = reading.dataset.as_ref().filter(|_| datasets.len() > 1) {
            datasets.retain(|dataset| dataset.name == *name);
        }
        ensure!(!datasets.is_empty(), "{place} has no such data set; drop --dataset to read all");
        let load = |dataset: Dataset| {
            let mut builder = Builder::new(replay::inherit(reading, &dataset)?, responses)?;
            let add = |row, record| builder.add(row, record);
            replay::records(store, &dataset.name, reading.split.is_none(), add)?;
            let name = reading.dataset.clone().unwrap_or(dataset.name.clone());
            builder.finish(name, Some((store.clone(), dataset)), store.events())
        };
        datasets.into_iter().map(load).collect()
    }
}

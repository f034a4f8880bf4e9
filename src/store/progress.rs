//! Compares the number of questions that a store holds with the number that was requested.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{Store, files};

const FOLDER: &str = "requests";

/// The number of questions that the last dump or import of a data set asked for.
#[derive(Serialize, Deserialize)]
struct Request {
    questions: usize,
}

/// How many of one data set's questions the store holds, and how many it should hold.
pub struct Held {
    /// The data set's name.
    pub dataset: String,
    /// The number of questions that the store holds.
    pub held: usize,
    /// The number of questions that the store should hold: the number last requested, or the end of the last
    /// shard if that is greater.
    pub wanted: usize,
}

impl Held {
    /// The number of questions that the store lacks.
    pub fn missing(&self) -> usize {
        self.wanted.saturating_sub(self.held)
    }

    /// The warning about missing questions; `None` if no question is missing.
    pub fn shortfall(&self, store: &str) -> Option<String> {
        let (missing, Self { dataset, wanted, .. }) = (self.missing(), self);
        (missing > 0).then(|| format!(
            "{store} lacks {missing} of the first {wanted} questions of '{dataset}'; a dump or a --part is unfinished, or a shard was dropped"
        ))
    }
}

impl Store {
    fn requested(&self, dataset: &str) -> Result<Option<usize>> {
        let request = files::find_json::<Request>(&self.dataset_path(FOLDER, dataset))?;
        Ok(request.map(|request| request.questions))
    }

    /// Records how many of a data set's first questions a job asks for, so that an interrupted dump can be
    /// told from one that was run with `--limit`.
    pub fn request(&self, dataset: &str, questions: usize) -> Result<()> {
        if self.requested(dataset).is_ok_and(|stored| stored == Some(questions)) {
            return Ok(());
        }
        let bytes = serde_json::to_vec(&files::sealed(&Request { questions })?)?;
        files::write_atomically(&self.dataset_path(FOLDER, dataset), &bytes)
    }

    /// The counts of held and wanted questions for each data set.
    pub fn held_questions(&self) -> Result<Vec<Held>> {
        let shards = self.all_shards()?;
        let held = |dataset: crate::dataset::Dataset| {
            let limit = self.view.limit(&dataset.name);
            let own = shards.iter().map(|shard| &shard.content).filter(|shard| shard.dataset == dataset.name);
            let held = own.clone().map(|shard| shard.end.min(limit).saturating_sub(shard.start)).sum();
            let wanted = own.map(|shard| shard.end).chain(self.requested(&dataset.name)?).max().unwrap_or(0);
            Ok(Held { dataset: dataset.name, held, wanted: wanted.min(limit) })
        };
        self.datasets()?.into_iter().map(held).collect()
    }

    /// Warns of questions that the store lacks.
    pub fn warn_of_gaps(&self) -> Result<()> {
        let place = self.root.display().to_string();
        for line in self.held_questions()?.iter().filter_map(|held| held.shortfall(&place)) {
            self.events().warn(line);
        }
        Ok(())
    }
}

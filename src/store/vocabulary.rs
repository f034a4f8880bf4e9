//! The text of each of the model's token ids, so that queries need no tokenizer.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{Store, files};

const FILE: &str = "vocabulary.json";

#[derive(Serialize, Deserialize)]
struct Vocabulary {
    tokens: Vec<Option<String>>,
}

impl Store {
    /// The text of each token id, if the store has them. An id that the tokenizer does not use has none.
    pub fn vocabulary(&self) -> Result<Option<Vec<Option<String>>>> {
        Ok(files::find_json::<Vocabulary>(&self.root.join(FILE))?.map(|vocabulary| vocabulary.tokens))
    }

    /// Records the texts that `tokens` returns, unless the store has them already.
    pub fn add_vocabulary(&self, tokens: impl FnOnce() -> Vec<Option<String>>) -> Result<()> {
        let path = self.root.join(FILE);
        if !files::exists(&path)? {
            files::create(&path, &serde_json::to_vec(&files::sealed(&Vocabulary { tokens: tokens() })?)?)?;
        }
        Ok(())
    }
}

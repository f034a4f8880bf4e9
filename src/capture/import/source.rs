//! The model whose states are imported, and the splitting of a file's token ids into prompt and response.

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::text::Think;
use cotlake_core::{Events, hash, shorten};
use cotlake_model::config::{HIDDEN_SIZE, NUM_LAYERS, size_by_any_name};
use cotlake_model::{Checkpoint, Repository, Tokenizer, Unembedding};
use cotlake_store::{Dtype, EMPTY_RESPONSE, ModelInfo};
use unicode_normalization::UnicodeNormalization;

use super::captured::Captured;
use super::settings::Import;
use crate::corpus::{Corpus, Ends, Entry, segmentation};
use crate::dump::Trace;
use crate::input::Record;

/// The row's field, or the key in a file's header, that gives the number of tokens before the response.
const PROMPT_TOKENS: &str = "prompt_tokens";

pub struct Source {
    pub files: Repository,
    tokenizer: Tokenizer,
    /// The model as a checkpoint that cotlake can run, or the reason why it cannot.
    checkpoint: Result<Checkpoint>,
    /// The store's description of the model, with placeholders for `dtype` and `final_norm`.
    model: ModelInfo,
    pub final_norm: Option<bool>,
}

/// Removes white space and composes accents (NFC), so that texts compare equal despite a tokenizer's changes.
fn squeezed(text: &str) -> String {
    text.split_whitespace().flat_map(UnicodeNormalization::nfc).collect()
}

impl Source {
    pub fn find(settings: &Import, stored: Option<&ModelInfo>, events: &Events) -> Result<Self> {
        let pinned =
            stored.filter(|stored| stored.name == settings.model).map(|stored| stored.revision.as_str());
        let files = Repository::find(&settings.model, pinned, events)?;
        let config = files.json("config.json")?;
        let size = |names| {
            size_by_any_name(&config, names, None)
                .with_context(|| format!("the config.json of the model '{}'", settings.model))
        };
        let (layers, width, vocabulary) = (size(NUM_LAYERS)? + 1, size(HIDDEN_SIZE)?, size(&["vocab_size"])?);
        let captured = settings.layers.as_ref().map(|chosen| chosen.as_listed(layers)).transpose()?;
        ensure!(
            captured.iter().all(|layers| layers.is_sorted_by(|a, b| a < b)),
            "--layers must rise, and the files must hold their layers in that order"
        );
        let tokenizer = Tokenizer::of_files(&files, vocabulary)?;
        let checkpoint = Checkpoint::find(&settings.model, files.commit().as_deref(), events);
        // Prefer the revision that a dump would record, so that `measure` can run the model on this store
        // later.
        let revision = checkpoint.as_ref().map(|own| own.revision.clone()).ok().or(files.commit());
        let revision = revision.unwrap_or_else(|| hash::fingerprint(config.to_string()));
        let same_files = stored.filter(|stored| stored.revision == revision);
        let model = ModelInfo {
            name: same_files.map_or(&files.name, |stored| &stored.name).clone(),
            revision,
            tokenizer: tokenizer.fingerprint.clone(),
            layers,
            width,
            vocabulary,
            precision: ModelInfo::IMPORTED.into(),
            dtype: Dtype::default(),
            final_norm: false,
            captured_layers: captured.filter(|captured| captured.len() < layers),
        };
        let final_norm = settings.final_norm.or(stored.map(|stored| stored.final_norm));
        Ok(Self { files, tokenizer, checkpoint, model, final_norm })
    }

    /// The description of the model that the store records. Fails if `final_norm` is unknown.
    pub fn describe(&self, dtype: Dtype) -> Result<ModelInfo> {
        let remedy = "add --final-norm true if they come from `transformers`, and false if from vLLM";
        let final_norm = self
            .final_norm
            .with_context(|| format!("the files do not say whether their last layer is normed; {remedy}"))?;
        Ok(ModelInfo { dtype, final_norm, ..self.model.clone() })
    }

    /// Takes the files to hold no hidden states.
    pub fn drop_states(&mut self) {
        (self.model.captured_layers, self.final_norm) = (Some(Vec::new()), Some(true));
    }

    /// The text of each token id.
    pub fn vocabulary(&self) -> Vec<Option<String>> {
        self.tokenizer.texts()
    }

    /// Loads the model's final norm and LM head, for `--head`.
    pub fn head(&self, model: &ModelInfo) -> Result<Unembedding> {
        ensure!(
            model.present_layers().contains(&(model.layers - 1)),
            "--head needs the last layer, {}; capture it too",
            model.layers - 1
        );
        match &self.checkpoint {
            Ok(checkpoint) => Unembedding::read(checkpoint),
            Err(error) => bail!("--head needs a checkpoint that cotlake can read: {error:#}"),
        }
    }

    /// Finds the number of prompt tokens in `ids`, by counting back from the end until the response's text is
    /// covered.
    fn boundary(&self, ids: &[u32], response: &str) -> Result<usize> {
        let (whole, wanted) = (self.tokenizer.transcribe(ids)?, squeezed(response).len());
        let (pieces, mut covered) = (Vec::from_iter(whole.pieces()), 0);
        let last = (0..pieces.len()).rfind(|&at| {
            covered += squeezed(pieces[at]).len();
            covered >= wanted
        });
        // White-space tokens at the boundary belong to the prompt, except for the response's own leading
        // white space.
        let (mut first, indent) = (last.unwrap_or(0), |text: &str| text.len() - text.trim_start().len());
        let mut missing = indent(response).saturating_sub(pieces.get(first).map_or(0, |piece| indent(piece)));
        while first > 0
            && pieces[first - 1].trim().is_empty()
            && (1..=missing).contains(&pieces[first - 1].len())
        {
            first -= 1;
            missing -= pieces[first].len();
        }
        Ok(first)
    }

    /// Builds a row's trace from the file's own token ids, without any end tokens that close them.
    pub fn trace(&self, corpus: &Corpus, entry: &Entry, record: &Record, file: &Captured) -> Result<Trace> {
        let (mut row, given) = (segmentation::base_row(corpus, entry, record, 0), &record.responses[0]);
        let mut ids = file.tokens()?;
        while ids.pop_if(|token| self.tokenizer.is_end(*token)).is_some() {}
        let start = match record.fields.get(PROMPT_TOKENS).map(String::as_str).or(file.note(PROMPT_TOKENS)) {
            Some(number) => number
                .parse()
                .ok()
                .with_context(|| format!("{PROMPT_TOKENS} is '{number}', which is no whole number"))?,
            None => self.boundary(&ids, &row.response)?,
        };
        if row.response.trim().is_empty() {
            row.skipped.get_or_insert(EMPTY_RESPONSE.into());
        }
        let (prompt, response) =
            ids.split_at(if row.skipped.is_some() { ids.len() } else { start.min(ids.len()) });
        let (prompt, response) = (self.tokenizer.transcribe(prompt)?, self.tokenizer.transcribe(response)?);
        ensure!(
            squeezed(&response.text) == squeezed(&row.response)
                && (row.skipped.is_some() || !prompt.ids.is_empty()),
            "after a prompt of {} tokens its tokens read '{}', which is not the row's response; check --model, the file and {PROMPT_TOKENS}",
            prompt.ids.len(),
            shorten(&response.text, 60)
        );
        row.response.clone_from(&response.text);
        let (mut ends, tags) = (Ends::of(given, record, corpus), &corpus.reading.tags);
        let opens = tags.without_opening(&prompt.text).is_some();
        ensure!(
            !opens || tags.opening(&row.response).is_none(),
            "both its prompt and its response open the reasoning; capture it without the prompt's {}",
            tags.open
        );
        ends.opened |= opens && corpus.reading.think == Think::Auto && given.cut_off.is_none();
        Ok(Trace { row, prompt, response: Some(response), steps: given.steps.clone(), ends })
    }
}

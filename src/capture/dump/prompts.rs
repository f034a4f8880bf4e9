//! From a record to the tokens of its prompt.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use chrono::NaiveDate;
use cotlake_core::text::{Message, Tags, Tokenised};
use cotlake_model::Tokenizer;
use cotlake_store::Dataset;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::settings::Prompting;
use crate::corpus::{Corpus, segmentation};
use crate::harmony;
use crate::input::{self, ChoiceSurvey, Record};

/// The prompt settings, with the few-shot examples loaded from their file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Prompts {
    prompt: Option<String>,
    system: Option<String>,
    /// Each example's question and solution.
    #[serde(default)]
    few_shot: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    template_arg: Map<String, Value>,
    /// What the chat template's clock reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<NaiveDate>,
}

/// The first `shots` questions of a file, with their solutions. The file is read with the corpus's options.
fn examples(path: &Path, shots: usize, corpus: &Corpus) -> Result<Vec<(String, String)>> {
    let Corpus { reading, events, .. } = corpus;
    let (mut records, mut choices) = (Vec::new(), ChoiceSurvey::default());
    input::read(&[path.to_string_lossy().into_owned()], &Default::default(), events, |record| {
        if record.left_out.is_none() {
            choices.add(&record);
            if records.len() < shots {
                let is_solved =
                    !record.responses.is_empty() || record.solution().or(record.gold.as_ref()).is_some();
                ensure!(is_solved, "an example needs a response or an answer");
                records.push(record);
            }
        }
        Ok(())
    })?;
    ensure!(!records.is_empty(), "{} holds no example", path.display());
    let choice_gold = choices.reading(reading.choice_gold).with_context(|| path.display().to_string())?;
    let example = |mut record: Record| {
        choice_gold.inspect(|gold| gold.apply(&mut record));
        let response =
            record.responses.first().map(|response| segmentation::compose(response, &reading.tags));
        let solution = response.or(record.solution().cloned()).or(record.gold);
        (record.question, solution.unwrap_or_default())
    };
    Ok(records.into_iter().map(example).collect())
}

impl Prompts {
    /// These settings without the instruction, the system message and the few-shot examples.
    pub fn bare(&self) -> Self {
        Self { template_arg: self.template_arg.clone(), date: self.date, ..Self::default() }
    }

    /// Loads the few-shot examples. If no prompt flag is given and the input is a store, that store's
    /// settings apply.
    pub fn new(settings: &Prompting, corpus: &Corpus) -> Result<Self> {
        let read = |path: &PathBuf| examples(path, settings.shots, corpus);
        let few_shot = settings.few_shot.as_ref().map(read).transpose()?.unwrap_or_default();
        let template_arg = settings.template_arg.iter().cloned().collect();
        let prompts = Self {
            prompt: settings.prompt.clone(),
            system: settings.system.clone(),
            few_shot,
            template_arg,
            date: None,
        };
        Ok(Self::of_origin(corpus).filter(|_| prompts == Self::default()).unwrap_or(prompts))
    }

    /// Whether any flag changes the prompt's text.
    pub fn has_flags(&self) -> bool {
        *self != Self { date: self.date, ..Self::default() }
    }

    /// Sets the clock, if the chat template reads it. A data set that has been begun keeps its date, even if
    /// that is none, and so does one whose prompts come from a store. Any other takes the date of the store's
    /// other data sets, so that their prompts agree.
    pub fn set_date(
        &mut self,
        asked: Option<NaiveDate>,
        tokenizer: &Tokenizer,
        corpus: &Corpus,
        datasets: &[Dataset],
    ) {
        let date_of = |dataset: &Dataset| Self::of_dataset(dataset)?.date;
        let usual = match datasets.iter().find(|dataset| dataset.name == corpus.name) {
            Some(begun) => date_of(begun),
            None if self.are_stored(tokenizer, corpus) => self.date,
            None => {
                self.date.or(datasets.iter().find_map(date_of)).or(Some(chrono::Local::now().date_naive()))
            }
        };
        self.date = asked.or(usual).filter(|_| tokenizer.uses_variable("strftime_now"));
    }

    /// Whether the corpus was read from a store that has the prompts of these settings and this tokenizer.
    pub fn are_stored(&self, tokenizer: &Tokenizer, corpus: &Corpus) -> bool {
        corpus.origin.as_ref().is_some_and(|(store, _)| store.model().tokenizer == tokenizer.fingerprint)
            && Self::of_origin(corpus).as_ref() == Some(self)
    }

    /// If the corpus was read from a store, the prompt settings with which it was dumped into that store.
    fn of_origin(corpus: &Corpus) -> Option<Self> {
        Self::of_dataset(&corpus.origin.as_ref()?.1)
    }

    /// The settings with which a data set was dumped.
    pub fn of_dataset(dataset: &Dataset) -> Option<Self> {
        serde_json::from_value(dataset.settings.clone()).ok()
    }

    /// Whether there is a system message, and the chat template leaves such messages out.
    fn loses_system(&self, tokenizer: &Tokenizer) -> bool {
        let turns = [Message::new("system", "A system message."), Message::new("user", "A question?")];
        let rendered = || tokenizer.render(&turns, &self.template_arg, self.date);
        self.system.is_some() && rendered().is_ok_and(|prompt| !prompt.contains(&turns[0].content))
    }

    /// Warns of settings that this model's chat template ignores.
    pub fn warn_of_idle_flags(&self, tokenizer: &Tokenizer, corpus: &Corpus, model: &str) {
        if let Some(name) = self.template_arg.keys().find(|name| !tokenizer.uses_variable(name)) {
            corpus.events.warn(format!(
                "no chat template of {model} reads {name}, so that --template-arg changes nothing"
            ));
        }
        if self.loses_system(tokenizer) {
            corpus.events.warn(format!(
                "the chat template of {model} drops a system message, so --system changes nothing"
            ));
        }
    }

    fn messages(&self, record: &Record) -> Vec<Message> {
        let ask = |question: &str| match &self.prompt {
            Some(prompt) => prompt.replace("{question}", question),
            None => question.to_owned(),
        };
        let mut turns = record.messages.clone();
        if turns.is_empty() {
            turns.push(Message::new("user", &record.question));
        }
        if let Some(last) = turns.iter_mut().rfind(|turn| turn.role == "user") {
            last.content = ask(&last.content);
        }
        let own_system = (turns[0].role == "system").then(|| turns.remove(0));
        let system = self.system.as_ref().map(|system| Message::new("system", system)).or(own_system);
        // Leave out an example that is the question itself, since it would give the answer away.
        let examples = self.few_shot.iter().filter(|(question, _)| *question != record.question);
        let examples = examples.flat_map(|(question, solution)| {
            [Message::new("user", ask(question)), Message::new("assistant", solution)]
        });
        system.into_iter().chain(examples).chain(turns).collect()
    }

    /// Applies the model's chat template. If `dropped` is given and the template ends by opening the
    /// reasoning with one of those tags, that tag is removed. `response` is the text that will follow, unless the
    /// model is to generate it.
    pub fn render(
        &self,
        tokenizer: &Tokenizer,
        record: &Record,
        dropped: Option<&Tags>,
        response: Option<&str>,
    ) -> Result<Tokenised> {
        let rendered = tokenizer.render(&self.messages(record), &self.template_arg, self.date)?;
        let prompt =
            dropped.filter(|_| tokenizer.has_template()).and_then(|tags| tags.without_opening(&rendered));
        let header = response.map_or("", |response| harmony::missing_header(&rendered, response));
        tokenizer.encode_prompt(&[prompt.unwrap_or(&rendered), header].concat(), tokenizer.has_template())
    }
}

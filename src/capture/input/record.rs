//! What one row of an input means.

use std::collections::BTreeMap;

use cotlake_core::text::align::Tokenised;
use cotlake_core::text::template::Message;
use serde::{Deserialize, Serialize};

/// A question and the responses that came with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// The input's id for the row.
    pub id: Option<String>,
    /// The input's id for the question.
    pub question_id: Option<String>,
    /// The question, with its passage and options.
    pub question: String,
    /// The conversation up to the response, where the input gives one.
    pub messages: Vec<Message>,
    /// The exact prompt, where the input gives one.
    pub prompt: Option<String>,
    /// The gold field as it was written; it may be a worked solution.
    pub gold: Option<String>,
    /// Other spellings of the gold answer, each of which is right.
    pub aliases: Vec<String>,
    /// The field that the gold answer came from, if by its name it could as well be the response's own answer.
    pub doubtful_gold: Option<String>,
    /// Where the response came from, and another field that may be the real one.
    pub rival_response: Option<[String; 2]>,
    /// Where there is no gold answer, the fields with no role that look like one.
    pub possible_golds: Vec<String>,
    /// Where there is no response, any reason not to generate one.
    pub doubt: Option<super::Doubt>,
    /// Whether the options came in a field of their own.
    pub has_choices: bool,
    /// What a gold number beside options means by the habit of its source, where that is known.
    pub usual_choice_gold: Option<super::ChoiceGold>,
    /// The relative error that the answer's type allows.
    pub tolerance: Option<f64>,
    /// The fields that have no role.
    pub fields: BTreeMap<String, String>,
    /// None if the response is still to be generated.
    pub responses: Vec<Response>,
    /// Why the row is not used at all.
    pub left_out: Option<String>,
}

impl Record {
    /// The makers' worked solution, if it has a field of its own.
    pub fn solution(&self) -> Option<&String> {
        self.fields.iter().find(|(name, _)| super::roles::key(name) == "solution").map(|(_, text)| text)
    }
}

/// A given response.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Response {
    /// Thinking that was kept in a field of its own.
    pub thinking: Option<String>,
    /// The text; absent if there is only thinking, or only steps.
    pub text: Option<String>,
    /// The given steps.
    pub steps: Vec<Step>,
    /// Whether the input calls it right.
    pub label: Option<bool>,
    /// Its answer, where a field states that.
    pub answer: Option<String>,
    /// The model that wrote it.
    pub generator: Option<String>,
    /// Whether it was cut off, where the input says.
    pub cut_off: Option<bool>,
    /// Whether the input has only a place for it, as after a request that failed. It is then neither right nor wrong.
    pub is_missing: bool,
    /// Its prompt and itself as the very tokens that a store holds.
    pub tokens: Option<(Tokenised, Tokenised)>,
}

/// A given step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Step {
    /// Its text.
    pub text: String,
    /// Whether the input calls it faulty.
    pub faulty: Option<bool>,
    /// Its kind.
    pub category: Option<String>,
    /// Its other fields.
    pub fields: BTreeMap<String, String>,
}

/// Why a row that has no response should not simply get a generated one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Doubt {
    /// This field has no role, and may hold the response.
    Unread(String),
    /// This field has a label, a generator or an error, so a response was once asked for. With it comes what is known of that.
    Missing(String, Box<Response>),
}

/// What a gold answer beside options means when it is not a letter.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChoiceGold {
    /// 0 is the first option
    ZeroBased,
    /// 1 is the first option
    OneBased,
    /// It is the option's own text
    Text,
}

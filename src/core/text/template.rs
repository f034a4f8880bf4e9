//! Chat templates, rendered as `transformers` renders them.

use std::fmt::Write;

use anyhow::{Context, Result};
use chrono::{NaiveDate, NaiveTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, context};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Pattern;
use super::tojson::to_json;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// What was said.
    pub content: String,
}

impl Message {
    /// A turn by `role`.
    pub fn new(role: &str, content: impl Into<String>) -> Self {
        Self { role: role.to_owned(), content: content.into() }
    }
}

/// The `{% generation %}` tags with which `transformers` marks the assistant's text for training. They are
/// rewritten as `{% with %}` blocks, which render just their contents.
static GENERATION: Pattern = pattern!(r"(\{%-?\s*)(end)?generation(\s*-?%\})");

/// A template that asks whether it has a clock, as Llama 3's does, has a date of its own for when it has none.
static ASKS_FOR_CLOCK: Pattern = pattern!(r"strftime_now\s+is\s+(?:not\s+|un)?defined");
/// What the clock of any other template reads if no date is given.
const FIXED_DATE: Option<NaiveDate> = NaiveDate::from_ymd_opt(2025, 1, 1);

/// The function `strftime_now`, for a clock that stands at the start of this day.
fn clock(today: NaiveDate) -> minijinja::Value {
    minijinja::Value::from_function(move |format: &str| {
        let mut text = String::new();
        let written = write!(text, "{}", today.and_time(NaiveTime::MIN).format(format));
        written.map(|()| text).map_err(|_| {
            Error::new(ErrorKind::InvalidOperation, format!("'{format}' is no format of a date"))
        })
    })
}

/// A model's chat template.
pub struct ChatTemplate {
    environment: Environment<'static>,
    variables: Map<String, Value>,
    source: String,
}

impl ChatTemplate {
    /// Compiles a template. `variables` holds the special tokens, such as `bos_token`.
    pub fn new(source: String, variables: Map<String, Value>) -> Result<Self> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<String, Error> {
            Err(Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.add_filter("tojson", to_json);
        environment
            .add_template_owned("chat", GENERATION.replace_all(&source, "${1}${2}with${3}").into_owned())
            .context("cannot compile the chat template")?;
        Ok(Self { environment, variables, source })
    }

    /// Whether the template's source mentions `variable`.
    pub fn uses_variable(&self, variable: &str) -> bool {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        self.source.split(|c| !is_word(c)).any(|word| word == variable)
    }

    /// The template's text.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The prompt that asks for the assistant's next turn. `today` is what `strftime_now` reads.
    pub fn render(
        &self,
        messages: &[Message],
        arguments: &Map<String, Value>,
        today: Option<NaiveDate>,
    ) -> Result<String> {
        let mut variables = self.variables.clone();
        variables.extend(["tools", "documents"].map(|name| (name.to_owned(), Value::Null)));
        variables.extend(arguments.clone());
        variables.insert("messages".into(), json!(messages));
        variables.insert("add_generation_prompt".into(), true.into());
        let template = self.environment.get_template("chat")?;
        let today = today.or(FIXED_DATE.filter(|_| !ASKS_FOR_CLOCK.is_match(&self.source)));
        let strftime_now = today.map_or(minijinja::Value::UNDEFINED, clock);
        template
            .render(context! { strftime_now, ..minijinja::Value::from(Serde(variables)) })
            .context("the model's chat template refuses the prompt")
    }
}

/// The prompt of a model with no template: each turn and a newline, and a blank line after any
/// turn that is not the user's.
pub fn plain(messages: &[Message]) -> String {
    let ending = |message: &Message| if message.role == "user" { "\n" } else { "\n\n" };
    messages.iter().flat_map(|message| [message.content.as_str(), ending(message)]).collect()
}

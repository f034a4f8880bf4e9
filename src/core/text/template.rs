//! Chat templates, rendered as `transformers` renders them.

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Pattern, pattern};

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
static GENERATION: Pattern = Pattern::new(|| pattern(r"(\{%-?\s*)(end)?generation(\s*-?%\})"));

/// The `tojson` filter. It matches Python's `json.dumps`: a space after commas and colons, and no HTML
/// escapes.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(Error::new(ErrorKind::InvalidOperation, "tojson with ensure_ascii is not supported"));
    }
    options.assert_all_used()?;
    let pretty = serde_json::to_string_pretty(value)
        .map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    // JSON strings cannot hold a raw line break, so every line break comes from pretty-printing.
    let lines = pretty.lines().map(|line| (line.trim_start(), (line.len() - line.trim_start().len()) / 2));
    Ok(match indent {
        Some(indent) => {
            lines.map(|(line, depth)| " ".repeat(depth * indent) + line).collect::<Vec<_>>().join("\n")
        }
        None => lines.flat_map(|(line, _)| [line, if line.ends_with(',') { " " } else { "" }]).collect(),
    })
}

/// A model's chat template.
pub struct ChatTemplate {
    environment: Environment<'static>,
    variables: Map<String, Value>,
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
        Ok(Self { environment, variables })
    }

    /// Whether the template's source mentions `variable`.
    pub fn uses_variable(&self, variable: &str) -> bool {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let mentions = |source: &str| source.split(|c| !is_word(c)).any(|word| word == variable);
        self.environment.get_template("chat").is_ok_and(|template| mentions(template.source()))
    }

    /// The prompt that asks for the assistant's next turn.
    pub fn render(&self, messages: &[Message], arguments: &Map<String, Value>) -> Result<String> {
        let mut variables = self.variables.clone();
        variables.extend(["tools", "documents"].map(|name| (name.to_owned(), Value::Null)));
        variables.extend(arguments.clone());
        variables.insert("messages".into(), json!(messages));
        variables.insert("add_generation_prompt".into(), true.into());
        let template = self.environment.get_template("chat")?;
        template.render(Serde(variables)).context("the model's chat template refuses the prompt")
    }
}

/// The prompt of a model with no template: each turn and a newline, and a blank line after any
/// turn that is not the user's.
pub fn plain(messages: &[Message]) -> String {
    let ending = |message: &Message| if message.role == "user" { "\n" } else { "\n\n" };
    messages.iter().flat_map(|message| [message.content.as_str(), ending(message)]).collect()
}

//! Chat templates, rendered as `transformers` renders them.

use anyhow::{Context, Result};
use minijinja::{Environment, Error, ErrorKind, syntax::SyntaxConfig, value::Serde};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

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
        environment.add_template_owned("chat", source).context("cannot compile the chat template")?;
        Ok(Self { environment, variables })
    }

    /// The prompt that asks for the assistant's next turn.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let mut variables = self.variables.clone();
        variables.insert("messages".into(), json!(messages));
        variables.insert("add_generation_prompt".into(), true.into());
        variables.insert("tools".into(), Value::Null);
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

//! gpt-oss's harmony format. Its prompt ends inside the header of the assistant's message, which the model completes
//! with a channel: `analysis` for reasoning, or `final` for the answer.

use cotlake_core::text::Tags;
use cotlake_core::text::spans::{HARMONY_ANALYSIS, HARMONY_FINAL};
use cotlake_model::Tokenizer;

const ASSISTANT: &str = "<|start|>assistant";
const FINAL: &str = "<|channel|>final<|message|>";

/// What must come between a prompt and a text that the model did not generate. In harmony, a text with no header
/// of its own goes in the final channel.
pub fn missing_header(prompt: &str, text: &str) -> &'static str {
    let has_header = ["<|channel|>", "<|start|>", " to="].iter().any(|start| text.starts_with(start));
    if prompt.ends_with(ASSISTANT) && !has_header { FINAL } else { "" }
}

/// The marks between which this model writes its reasoning, if it uses harmony and `tags` are the default ones.
pub fn marks(tokenizer: &Tokenizer, tags: &Tags) -> Option<Tags> {
    let applies = *tags == Tags::default() && tokenizer.template_source().contains(HARMONY_ANALYSIS);
    applies.then(|| Tags { open: HARMONY_ANALYSIS.into(), close: HARMONY_FINAL.into() })
}

//! Where a response's reasoning lies.

use std::ops::Range;

use serde::{Deserialize, Serialize};

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// The texts that open and close a reasoning span.
#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
pub struct Tags {
    /// The tag that opens the reasoning
    #[arg(long = "think-open", default_value = OPEN, value_name = "TAG", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[serde(rename = "think-open")]
    pub open: String,
    /// The tag that closes the reasoning
    #[arg(long = "think-close", default_value = CLOSE, value_name = "TAG", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[serde(rename = "think-close")]
    pub close: String,
}

impl Default for Tags {
    fn default() -> Self {
        Self { open: OPEN.into(), close: CLOSE.into() }
    }
}

/// How to take a given response that has no tags.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Think {
    /// As `opened` if most of the data set closes a span, else as `none`
    #[default]
    Auto,
    /// Its prompt opened the reasoning, so it was cut off
    Opened,
    /// It is complete
    None,
}

/// The parts of a response, in bytes.
#[derive(Debug, PartialEq)]
pub struct Spans {
    /// The reasoning, without its tags.
    pub reasoning: Range<usize>,
    /// Where the text that may state the answer starts.
    pub conclusion: usize,
    /// The reasoning was opened and never closed.
    pub unclosed: bool,
}

impl Tags {
    /// The end of the response's own opening tag, if one comes before any closing tag.
    pub fn opening(&self, response: &str) -> Option<usize> {
        let open = response.find(&self.open)?;
        let close = response.find(&self.close);
        close.is_none_or(|close| open <= close).then_some(open + self.open.len())
    }

    /// Finds the spans. `opened` says that the reasoning began before the response did.
    pub fn spans(&self, response: &str, opened: bool) -> Spans {
        let opening = self.opening(response);
        let start = opening.unwrap_or(0);
        match response[start..].find(&self.close) {
            Some(length) => Spans {
                reasoning: start..start + length,
                conclusion: start + length + self.close.len(),
                unclosed: false,
            },
            None => Spans {
                reasoning: start..response.len(),
                conclusion: start,
                unclosed: opened || opening.is_some(),
            },
        }
    }

    /// The prompt without the opening tag at its end, if it has one there.
    pub fn without_opening<'a>(&self, prompt: &'a str) -> Option<&'a str> {
        prompt.trim_end().strip_suffix(self.open.trim_end())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(response: &str, opened: bool) -> (&str, &str, bool) {
        let spans = Tags::default().spans(response, opened);
        (&response[spans.reasoning], &response[spans.conclusion..], spans.unclosed)
    }

    #[test]
    fn every_arrangement_of_tags() {
        assert_eq!(parts("<think>a</think>b", false), ("a", "b", false));
        assert_eq!(parts("a</think>b", true), ("a", "b", false));
        assert_eq!(parts("a</think>b<think>c", false), ("a", "b<think>c", false));
        assert_eq!(parts("<think>maybe 42", false), ("maybe 42", "maybe 42", true));
        assert_eq!(parts("plain", false), ("plain", "plain", false));
        assert_eq!(parts("plain", true), ("plain", "plain", true));
    }
}

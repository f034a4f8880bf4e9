//! Which segment and step each token belongs to.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A part of a trace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Segment {
    /// What the model was given.
    Prompt,
    /// The reasoning span of the response.
    Reasoning,
    /// The rest of the response, with the tags.
    Answer,
}

impl Segment {
    /// The name that the store uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Prompt => "prompt",
            Self::Reasoning => "reasoning",
            Self::Answer => "answer",
        }
    }
}

/// Where a token lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// Its segment.
    pub segment: Segment,
    /// Its step, within the reasoning.
    pub step: Option<usize>,
}

/// A text and its tokens.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tokenised {
    /// The text.
    pub text: String,
    /// The tokens' ids.
    pub ids: Vec<u32>,
    /// Each token's bytes in `text`. Tokens that share a character overlap.
    pub ranges: Vec<Range<usize>>,
}

impl Tokenised {
    /// Adds a token with its share of the text, as [`Self::pieces`] gives it.
    pub fn push(&mut self, id: u32, piece: &str) {
        let shared = self.ranges.last().filter(|_| piece.is_empty()).cloned();
        self.ranges.push(shared.unwrap_or(self.text.len()..self.text.len() + piece.len()));
        self.ids.push(id);
        self.text.push_str(piece);
    }

    /// Each token's share of the text; a shared character goes to the first of its tokens.
    pub fn pieces(&self) -> impl Iterator<Item = &str> {
        let mut shown = 0;
        self.ranges.iter().map(move |range| {
            let start = shown;
            shown = range.end.max(start);
            &self.text[start..shown]
        })
    }

    /// The byte by which a token is placed: its first that is not white space, else its first.
    fn anchor(&self, range: &Range<usize>) -> usize {
        range.start + self.text[range.clone()].find(|c: char| !c.is_whitespace()).unwrap_or(0)
    }

    /// The number of tokens that are placed before a byte.
    pub fn count_before(&self, at: usize) -> usize {
        self.ranges.partition_point(|range| self.anchor(range) < at)
    }

    /// Whether each token is only white space.
    pub fn blanks(&self) -> impl Iterator<Item = bool> {
        self.ranges.iter().map(|range| !range.is_empty() && self.text[range.clone()].trim().is_empty())
    }

    /// Where each token lies.
    pub fn places(&self, reasoning: &Range<usize>, steps: &[Range<usize>]) -> Vec<Place> {
        let place = |range: &Range<usize>| {
            let at = self.anchor(range);
            if reasoning.contains(&at) {
                let step = steps.partition_point(|step| step.end <= at);
                Place { segment: Segment::Reasoning, step: (step < steps.len()).then_some(step) }
            } else {
                Place { segment: Segment::Answer, step: None }
            }
        };
        self.ranges.iter().map(place).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_with_its_first_visible_character() {
        let ranges = vec![0..2, 2..3, 3..6, 4..6, 6..7, 7..9];
        let tokens = Tokenised { text: "a.  é  >".into(), ids: vec![0; 6], ranges };
        let places = tokens.places(&(0..8), &[0..4, 4..8]);
        let steps: Vec<_> = places.iter().map(|place| place.step).collect();
        assert_eq!(steps, [Some(0), Some(0), Some(1), Some(1), Some(1), None]);
        assert_eq!(tokens.pieces().collect::<Vec<_>>(), ["a.", " ", " é", "", " ", " >"]);
    }
}

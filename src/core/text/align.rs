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
    /// The segment's name in the store's `segment` column.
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
    /// The token's segment.
    pub segment: Segment,
    /// The index of the token's step; `None` outside the steps of the reasoning.
    pub step: Option<usize>,
}

/// A text and its tokens.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tokenised {
    /// The text.
    pub text: String,
    /// The tokens' ids.
    pub ids: Vec<u32>,
    /// Each token's byte range in `text`. The ranges of tokens that encode parts of one character overlap.
    pub ranges: Vec<Range<usize>>,
}

impl Tokenised {
    /// Appends a token, where `piece` is the token's part of the text as [`Self::pieces`] returns it.
    pub fn push(&mut self, id: u32, piece: &str) {
        let shared = self.ranges.last().filter(|_| piece.is_empty()).cloned();
        self.ranges.push(shared.unwrap_or(self.text.len()..self.text.len() + piece.len()));
        self.ids.push(id);
        self.text.push_str(piece);
    }

    /// Each token's part of the text. A character that spans several tokens goes to the first of them.
    pub fn pieces(&self) -> impl Iterator<Item = &str> {
        let mut shown = 0;
        self.ranges.iter().map(move |range| {
            let start = shown;
            shown = range.end.max(start);
            &self.text[start..shown]
        })
    }

    /// The byte offset that decides a token's segment and step: that of its first character that is not white
    /// space, or else of its first character.
    fn anchor(&self, range: &Range<usize>) -> usize {
        range.start + self.text[range.clone()].find(|c: char| !c.is_whitespace()).unwrap_or(0)
    }

    /// The number of tokens whose first visible character comes before the byte offset `at`.
    pub fn count_before(&self, at: usize) -> usize {
        self.ranges.partition_point(|range| self.anchor(range) < at)
    }

    /// Whether each token is only white space.
    pub fn blanks(&self) -> impl Iterator<Item = bool> {
        self.ranges.iter().map(|range| !range.is_empty() && self.text[range.clone()].trim().is_empty())
    }

    /// The segment and step of each token of a response, given the byte ranges of the reasoning and the
    /// steps.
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

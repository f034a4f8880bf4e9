//! Finds the `\boxed{…}` answers in a response. Adjacent boxes that form a list count as one answer.

use std::ops::Range;

use super::compare;
use super::notation::{text_before, tidy};
use super::number::Quantity;
use crate::text::Pattern;

/// Only this many boxes are read, from the end of the response. A model that loops may write thousands.
const MOST_BOXES: usize = 64;

/// A box command followed by a brace, or by one argument that needs no braces. "Put it in \boxed as asked"
/// does not match.
static BOX: Pattern = pattern!(r"\\(?:boxed|fbox)(?:\s*(\{)| ?(-?[0-9][^\s$]*)| ([^\s$]+)\$)");
static PLACEHOLDER: Pattern = pattern!(
    r"(?i)^(?:[.…?_ ]|\\[lc]?dots|\\square|\\phantom\{[^{}]*\})*$|^[<\[]?(?:(?:your|my|the) )?(?:final )?(?:answer|result)(?: here)?[>\]]?$"
);
static NAME: Pattern =
    pattern!(r"(?:^|[\s$(\[&,])((?:\\[a-z]+|[a-zA-Z])(?:_\{?\w+\}?)?)[\s$&]*=(?:[\s$&]|\\[(\[])*$");
/// The text between two boxes of one list, after delimiters, spacing and a variable's name are removed:
/// punctuation, bullets and at most one conjunction.
static CONNECTIVE: Pattern = pattern!(
    r"(?i)^[\s,;&$*-]*(?:\\\\)?[\s,;&$*-]*(?:(?:and|or|otherwise|and/or|as well as|\\cup)(?: also)?)?[\s,;&$*-]*$"
);
static LOOSE_CONNECTIVE: Pattern = pattern!(r"(?i)\b(?:(or)|and)\b|,");
static INFERENCE: Pattern = pattern!(
    r"(?i)[0-9]|[.!?:]\s|\b(?:so|thus|therefore|then|hence|giv\w+|which|final\w*|answer|rather|actually|wait|no|not|but|equivalently|simplif\w+)\b"
);
static ROUNDING: Pattern =
    pattern!(r"(?i)^[\s,($]*(?:or |which is )?(?:\\approx|approximately|about|roughly)[\s$]*$");
static DENIAL: Pattern = pattern!(r"(?i)(?:\bnot|n['’]t|\bcannot be)(?:[\s$*]|\\[(\[])*$");
static SUFFIX: Pattern = pattern!(
    r"^(?:[ $*]|\\[)\],; ])*(\\?%|\\text\{[^{}]*\}(?:\^\{?[0-9]\}?)?|\^\{?\\circ\}?|°[CF]?|\p{L}+(?:/\p{L}+)?(?:\^[0-9])?)"
);

/// One box, or several that are one answer.
pub struct Boxed {
    /// The byte range from the first box command to the last closing brace.
    pub range: Range<usize>,
    /// The contents; `None` if the box is never closed.
    pub contents: Option<String>,
    /// Whether a negation such as "not" comes right before the box.
    pub is_denied: bool,
}

/// The text up to the matching closing brace, where `inside` starts just after an opening brace.
fn enclosed(inside: &str) -> Option<&str> {
    let (mut depth, mut escaped) = (1, false);
    let end = inside.find(|c| {
        if !escaped {
            depth += i32::from(c == '{') - i32::from(c == '}');
        }
        escaped = c == '\\' && !escaped;
        depth == 0
    });
    end.map(|end| &inside[..end])
}

/// Each box's byte range and contents; the contents are `None` if the box is never closed. Where boxes are
/// nested, only the inner box counts.
fn each_box(text: &str) -> Vec<(Range<usize>, Option<&str>)> {
    let commands: Vec<regex::Captures> = BOX.captures_iter(text).collect();
    let read = |found: &regex::Captures| {
        let command = found.get_match().range();
        match found.get(2).or(found.get(3)) {
            Some(bare) => (command.start..bare.end(), Some(text[bare.range()].trim_end_matches('.'))),
            None => match enclosed(&text[command.end..]) {
                Some(inside) => (command.start..command.end + inside.len() + 1, Some(inside.trim())),
                None => (command.start..text.len(), None),
            },
        }
    };
    let mut boxes: Vec<_> = commands[commands.len().saturating_sub(MOST_BOXES)..].iter().map(read).collect();
    boxes.retain(|(_, inside)| inside.is_none_or(|inside| !PLACEHOLDER.is_match(&tidy(inside))));
    boxes.dedup_by(|inner, outer| inner.0.start < outer.0.end && (std::mem::swap(inner, outer), true).1);
    boxes
}

/// The separator with which to join two boxes, if the text `gap` between them shows that they form one
/// answer. With `wants_list`, other words may stand beside the comma or "and" in the gap.
fn joint(gap: &str, wants_list: bool) -> Option<&'static str> {
    let gap = NAME.replace(gap, "");
    let tidied = tidy(&gap);
    let is_loose = || {
        let mut connectives = LOOSE_CONNECTIVE.captures_iter(&tidied);
        tidied.len() < 60
            && !INFERENCE.is_match(&gap)
            && connectives.any(|found| wants_list || found.get(1).is_some())
    };
    let is_alternative = tidied.split(|c: char| !c.is_alphabetic()).any(|word| word == "or");
    if ROUNDING.is_match(&tidied) {
        return Some(" \\approx ");
    }
    let ends_sentence = gap.contains('.');
    let are_joined = !ends_sentence && CONNECTIVE.is_match(&tidied) || is_loose();
    are_joined.then_some(if is_alternative { " or " } else { ", " })
}

/// Appends to a boxed number the scale word or unit of measure that follows the box, as in
/// `\boxed{5} million`.
fn with_suffix(inside: &str, after: &str) -> String {
    let is_bare_number = || Quantity::parse(&tidy(inside)).is_some_and(|number| number.unit.is_empty());
    let Some(suffix) = SUFFIX.captures(after).filter(|_| is_bare_number()) else { return inside.to_owned() };
    let whole = format!("{inside} {}", &suffix[1]);
    let is_part =
        |number: Quantity| number.unit.has_measure() && &suffix[1] != "in" || number.scale.is_some();
    if Quantity::parse(&tidy(&whole)).is_some_and(is_part) { whole } else { inside.to_owned() }
}

/// The answers that a text boxes, in order.
pub fn find(text: &str, wants_list: bool) -> Vec<Boxed> {
    let (boxes, mut answers) = (each_box(text), Vec::new());
    let gap = |before: &Range<usize>, after: &Range<usize>| &text[before.end.min(after.start)..after.start];
    let together = |a: &(Range<usize>, Option<&str>), b: &(Range<usize>, Option<&str>)| {
        a.1.is_some() && b.1.is_some() && joint(gap(&a.0, &b.0), wants_list).is_some()
    };
    for group in boxes.chunk_by(together) {
        let range = group[0].0.start..group[group.len() - 1].0.end;
        let (mut contents, mut keys) = (String::new(), Vec::new());
        for (at, (own, inside)) in group.iter().enumerate() {
            let Some(inside) = inside else { continue };
            let name = NAME.captures(text_before(text, own.start, 32)).filter(|_| group.len() > 1);
            let name = name.map_or(String::new(), |name| format!("{} = ", &name[1]));
            // A box that repeats an earlier value in another form adds no item to the list.
            let key = (name.clone(), compare::key(inside));
            if !keys.contains(&key)
                && !keys.contains(&(String::new(), key.1.clone()))
                && (!name.is_empty() || keys.iter().all(|known| known.1 != key.1))
            {
                let joint =
                    at.checked_sub(1).and_then(|earlier| joint(gap(&group[earlier].0, own), wants_list));
                contents +=
                    &format!("{}{name}{}", joint.unwrap_or_default(), with_suffix(inside, &text[own.end..]));
                keys.push(key);
            }
        }
        let is_denied = DENIAL.is_match(text_before(text, range.start, 32));
        answers.push(Boxed { range, contents: group[0].1.map(|_| contents), is_denied });
    }
    answers
}

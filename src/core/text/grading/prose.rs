//! Finds the values that a line of prose states, each with what qualifies it: a list, range, bound, hedge or
//! denial.

use std::ops::Range;

use super::notation::tidy;
use super::number::{self, Quantity};
use super::unit::{self, Unit};
use super::{Leniency, compare, numerals, terms};
use crate::text::Pattern;

/// Filler words, such as "about" or "therefore", which do not change the value that they stand beside.
pub const FILLER: &str = r"(?:about|approximately|approx\.?|around|roughly|nearly|exactly|precisely|just|simply|only|still|also|even|indeed|actually|really|then|now|therefore|thus|hence|so|clearly|definitely|certainly|obviously|most likely|likely|probably|maybe|perhaps|possibly|equal to|either|both|going to be|of course|in fact)";
/// A name before a value, as in `x_1 = `.
const NAME: &str = r"(?:\\?[a-zA-Z](?:_\{?\w+\}?)? ?= ?)";

/// Words that deny the value after them, as in "I don't think the answer is".
pub const DISBELIEF: &str = r"(?:n['’]t|\bnot) (?:think|believe|true|the case)(?: that)? (?:the (?:\w+ )?answer|it|that)(?: is|['’]s)";

/// Text whose numbers are not answers: GSM8K's calculator annotations, tags, and remarks on rounding or
/// confidence.
static NOTE: Pattern = pattern!(concat!(
    r"<<[^<>\n]*>>|</?[a-zA-Z_]+>|[-=]+>",
    r"|(?i:\bto (?:[0-9]+|one|two|three|four) (?:decimal|significant|d\.?p\b|s\.?f\b))",
    r"|(?i:\bconfidence(?: level| score)?[*:]+[* ]*[0-9./]+ ?%?|\b[0-9]+ ?% (?:sure|confident|certain)\b)",
));
/// The words between a result and a number that only gives its context, as in "6 hours to paint 3 rooms".
static CIRCUMSTANCE: Pattern = pattern!(
    r"^[^=.;:]* (?:in|for|after|over|on|with|among|by \w+ing|to \w+)(?: (?:the|all|his|her|their|those|these))* \p{Sc}?$"
);
/// Words that join two numbers into one compound answer, as in "7 remainder 2".
static RELATION: Pattern = pattern!(r"^ (?:remainder|R|by|(?:more|less|fewer) than) $");
static OPENING: Pattern = pattern!(&format!(r#"(?i)^(?:[\s,:*"'(]|{FILLER}\b|[^ =]+ ?=)*$"#));
static UNIT_TEXT: Pattern =
    pattern!(r"^(?:\\text\{[^{}]*\}|\^\{?-?[0-9]\}?| [apAPB]\.[mMDC]\b| \(|[\p{L}\p{M}\p{Sc}°/'’ ])*");
static UNIT_BEFORE: Pattern =
    pattern!(r"(?:\b(AD|USD|EUR|GBP|INR|Rs)\.? ?|\b(increase|decrease|profit|loss)d?s? (?:of|by) )$");
/// A word in the question that may name a unit: one letter after a number, or three or more letters.
static MEASURE_IN_QUESTION: Pattern = pattern!(r"[0-9] ([a-zA-Z])\b|([a-zA-Z]{3,})");
static NAME_BEFORE: Pattern = pattern!(&format!(r"\b{NAME}$"));
static ALTERNATIVE: Pattern = pattern!(&format!(
    r"(?i)(?:\b(?:or|otherwise|alternatively|maybe|perhaps|possibly|(?:could|might|may)(?: also| well)? be)\b|或者?|\bили\b|\b(?:oder|ou)\b)(?:[ ,]|{FILLER}|it is|it's)*{NAME}?$"
));
static CONJUNCTION: Pattern =
    pattern!(&format!(r"^(?P<unit>[^,;]*?)(?:[,;]? (?P<and>and|as well as|&)(?: also)? |[,;] ?){NAME}?$"));
static SENTENCE_BREAK: Pattern = pattern!(r"[.!?] (?:[^O]|O[^r])|。");
static CHANGE: Pattern = pattern!(r"(?i)\b(?:(?P<range>is|rang\w+|anywhere|somewhere) )?from $");
static DENIAL_BEFORE: Pattern = pattern!(&format!(
    r"(?i)(?:\bnot|\w+n['’]t|\bnever|\bcannot|\bneither|\bnor|\b(?:other|rather) than|\binstead of|\banything but|\bexcept|不是|{DISBELIEF})(?: (?:be|have|equal|quite|{FILLER}))* ?{NAME}?$"
));
static DENIAL_AFTER: Pattern = pattern!(
    r"(?i)^,?(?: which)? (?:is|was|would be) (?:wrong|incorrect|not (?:right|correct|the (?:\w+ )?answer))\b"
);
static BOUND_BEFORE: Pattern = pattern!(concat!(
    r"(?i)(?:\b(?:(?P<least>at least|(?:no|not) (?:less|fewer) than|a minimum of)|(?P<most>at most|(?:no|not) more than|a maximum of)",
    r"|(?:more|less|fewer|greater|larger|smaller|bigger|higher|lower) than(?: or equal to)?|exceeds?|between|a (?:multiple|factor|divisor) of)",
    r"|(?:^|\b(?:is|are|be|just|well|slightly|somewhat|far|little|bit) )(?:over|under|above|below|up to)) $",
));
static BOUND_AFTER: Pattern = pattern!(
    r"(?i)^(?: \p{L}+)?,? (?:(?P<least>or (?:more|greater|higher|above|over)|and (?:above|up|over)|at least)|(?P<most>or (?:less|fewer|lower|below|under)|and (?:below|under)|at most))\b"
);
static ASKS_LEAST: Pattern =
    pattern!(r"(?i)\b(?:least|minim\w+|fewest|smallest|lowest|need\w*|must|requir\w+)\b");
static ASKS_MOST: Pattern = pattern!(r"(?i)\b(?:most|maxim\w+|greatest|largest|highest|can|could)\b");
static ASIDE: Pattern = pattern!(r"[,;] | \(| (?:since|because|as|which)\b");
static CORRECTION: Pattern = pattern!(r"(?i)\b(?:but|rather|instead|it is|it's|it should be)\b");

/// A value as a line states it.
#[derive(Clone, Debug)]
pub struct Statement {
    /// The statement's byte range in the line.
    pub range: Range<usize>,
    /// The value with its unit and whatever qualifies it.
    pub text: String,
    /// The value that the line denies, if it does.
    pub denied: Option<String>,
    /// Whether the statement only repeats a number from the question, as the context of an earlier result.
    is_circumstance: bool,
}

/// A line with its notation tidied, and the values that it states.
pub struct Line {
    /// The tidied text.
    pub text: String,
    /// The values, in order.
    pub statements: Vec<Statement>,
}

/// Tidies a line of prose, and rewrites its arithmetic words as operators. With `in_digits`, number words are
/// also rewritten as digits.
pub fn prepare(line: &str, in_digits: bool) -> String {
    let line = tidy(&NOTE.replace_all(line, " "));
    if in_digits { numerals::spell_out(&line) } else { numerals::in_signs(&line) }
}

/// The unit at the start of `rest`, the text after a term; empty if there is none.
fn unit_after(rest: &str) -> &str {
    let mut text = UNIT_TEXT.find(rest).map_or("", |found| found.as_str()).trim_end();
    // Before another number, "in" is a preposition, unless it is the whole unit and so means inches.
    text = text.strip_suffix(" in").filter(|unit| !unit.is_empty() && rest.ends_with(" in ")).unwrap_or(text);
    text = text.split(" (").next().unwrap_or(text).trim_end_matches(" (");
    while Unit::parse(text).is_none_or(|unit| unit.is_empty()) && !text.is_empty() {
        text = text.rsplit_once(' ').map_or("", |(shorter, _)| shorter);
    }
    // Take the shortest prefix that parses to the same unit, which leaves out the rest of the sentence.
    let unit = Unit::parse(text);
    let mut prefixes = text.match_indices(' ').map(|(at, _)| &text[..at]);
    prefixes.find(|shorter| Unit::parse(shorter) == unit).unwrap_or(text)
}

/// The text of a term with its unit. A letter attached to a number is read as a unit if more words follow, as
/// in "12m long", or if the question uses that unit.
fn with_unit(line: &str, term: &Range<usize>, limit: usize, question: &str) -> String {
    let (mut text, unit) = (line[term.clone()].to_owned(), unit_after(&line[term.end..limit]));
    if let Some(at) = text.find(char::is_alphabetic)
        && Quantity::parse(&text).is_none()
        && let Some(measure) = text[at..].split(['^', '/']).next().and_then(unit::measure)
    {
        let spaced = format!("{} {}", &text[..at], &text[at..]);
        let is_asked = MEASURE_IN_QUESTION.captures_iter(question).any(|found| {
            found.get(1).or(found.get(2)).and_then(|word| unit::measure(word.as_str())) == Some(measure)
        });
        if Quantity::parse(&spaced).is_some() && (is_asked || line[term.end..].starts_with(' ')) {
            text = spaced;
        }
    }
    let before = UNIT_BEFORE.captures(&line[..term.start]).and_then(|found| found.get(1).or(found.get(2)));
    format!("{text}{}{unit}", before.map_or(String::new(), |word| format!(" {}", word.as_str())))
}

/// The separator with which to join two neighbouring terms, if the text between them makes them one
/// statement, such as a list, a range or a hedge.
fn joint(
    line: &str,
    [first, second]: [&Range<usize>; 2],
    [a, b]: [&str; 2],
    is_answer: bool,
) -> Option<String> {
    let gap =
        Some(&line[first.end..second.start]).filter(|gap| !SENTENCE_BREAK.is_match(gap) && gap.len() < 80)?;
    let name = NAME_BEFORE.find(gap).map_or("", |name| name.as_str());
    let [unit, other_unit] = [a, b].map(compare::unit_of);
    let are_other_measures = unit.has_measure() && other_unit.has_measure() && unit.differs(&other_unit);
    if RELATION.is_match(gap) && is_answer {
        return Some(gap.to_owned());
    }
    let has_conditions = gap.contains(" if ")
        && [" if ", " otherwise"].iter().any(|word| line[second.end..].starts_with(word));
    if ALTERNATIVE.is_match(gap) || has_conditions {
        // One value that is given in two forms or two units is not a hedge.
        return match () {
            () if are_other_measures || compare::equal(a, b, Leniency::default()) => None,
            () if compare::is_rounding_of(a, b) => Some(" \\approx ".into()),
            () => Some(format!(" or {name}")),
        };
    }
    let after_unit = gap.strip_prefix(unit_after(gap)).unwrap_or(gap);
    if after_unit == " to " {
        let is_change =
            CHANGE.captures(&line[..first.start]).is_some_and(|found| found.name("range").is_none());
        return (!is_change && (gap == after_unit || !unit.differs(&other_unit))).then(|| " to ".into());
    }
    // Two different units in a row make one quantity, as in "2 hours and 30 minutes".
    if are_other_measures && matches!(after_unit, " " | " and ") && !a.contains('$') && !b.contains('$') {
        return Some(" and ".into());
    }
    let found = CONJUNCTION.captures(gap)?;
    let is_adjacent = found["unit"].is_empty()
        || (is_answer || unit.has_measure() && unit == other_unit) && unit_after(gap) == &found["unit"];
    // In "In 2020, 45 people came" a clause begins after the comma.
    let rest = &line[second.end..];
    let ends_item = !rest.starts_with(' ')
        || [" and ", " or ", " respectively"].iter().any(|word| rest.starts_with(word));
    let begins_clause = found.name("and").is_none() && !ends_item;
    (is_adjacent && !begins_clause).then(|| format!(", {name}"))
}

/// Builds the statement for a value, including any bound ("at least 5") or denial ("not 5") round it. A bound
/// counts as the plain value if the question asks for that minimum or maximum.
fn qualified(line: &str, range: Range<usize>, text: String, question: &str) -> Statement {
    let (before, after) = (&line[..range.start], &line[range.end..]);
    let is_bound = |found: &regex::Captures| {
        !(found.name("least").is_some() && ASKS_LEAST.is_match(question)
            || found.name("most").is_some() && ASKS_MOST.is_match(question))
    };
    let (range, text, denied) = if let Some(bound) = BOUND_BEFORE.captures(before) {
        let range = bound.get_match().start()..range.end;
        (range.clone(), if is_bound(&bound) { line[range].to_owned() } else { text }, None)
    } else if let Some(bound) = BOUND_AFTER.captures(after).filter(is_bound) {
        let range = range.start..range.end + bound.get_match().end();
        (range.clone(), line[range].to_owned(), None)
    } else if DENIAL_BEFORE.is_match(before) || DENIAL_AFTER.is_match(&after[unit_after(after).len()..]) {
        let start = DENIAL_BEFORE.find(before).map_or(range.start, |denial| denial.start());
        (start..range.end, format!("not {text}"), Some(text))
    } else {
        (range, text, None)
    };
    Statement { range, text, denied, is_circumstance: false }
}

impl Line {
    /// Finds the statements in a line from [`prepare`]. `is_answer` says that the whole line is an answer, in
    /// which case its first terms are joined into one statement more readily.
    pub fn new(text: String, question: &str, is_answer: bool) -> Self {
        let terms = terms::find(&text);
        let limits = terms.iter().skip(1).map(|term| term.start).chain([text.len()]);
        let texts: Vec<String> =
            terms.iter().zip(limits).map(|(term, limit)| with_unit(&text, term, limit, question)).collect();
        let (mut statements, mut first) = (Vec::<Statement>::new(), 0);
        let mut whole = String::new();
        for (at, term) in terms.iter().enumerate() {
            whole += &texts[at];
            let next = terms.get(at + 1);
            match next.and_then(|next| {
                joint(&text, [term, next], [&texts[at], &texts[at + 1]], is_answer && statements.is_empty())
            }) {
                Some(joint) => whole += &joint,
                None => {
                    let start = terms[std::mem::replace(&mut first, at + 1)].start;
                    let name = NAME_BEFORE.find(&text[..start]).filter(|_| whole.contains('='));
                    whole.insert_str(0, name.map_or("", |name| name.as_str()));
                    statements.push(qualified(&text, start..term.end, std::mem::take(&mut whole), question));
                }
            }
        }
        let is_given = |statement: &Statement| {
            let number = text[statement.range.clone()].trim_start_matches('$');
            number::find_all(question).any(|(_, given)| given == number)
        };
        for at in 1..statements.len() {
            let (result, own) = (&statements[at - 1], &statements[at]);
            let gap = text.get(result.range.end..own.range.start).unwrap_or_default();
            statements[at].is_circumstance =
                CIRCUMSTANCE.is_match(gap) && is_given(own) && (result.is_circumstance || !is_given(result));
        }
        Self { text, statements }
    }

    /// The last statement that starts before the byte offset `end` and is neither denied nor a circumstance.
    /// If there is none, the last statement of any kind before `end`.
    pub fn last_before(&self, end: usize) -> Option<&Statement> {
        let mut all = self.statements.iter().filter(|statement| statement.range.start < end);
        let result = all.clone().rfind(|statement| statement.denied.is_none() && !statement.is_circumstance);
        result.or_else(|| all.next_back())
    }

    /// The value with which the line begins. If that value starts a calculation, the calculation's result is
    /// returned instead; if the line denies the value, the value that corrects it.
    pub fn leading(&self) -> Option<&Statement> {
        let first =
            self.statements.first().filter(|first| OPENING.is_match(&self.text[..first.range.start]))?;
        let rest = &self.text[first.range.end..];
        if first.denied.is_some() {
            let corrects = |next: &&Statement| {
                CORRECTION.is_match(&self.text[first.range.end..next.range.start.max(first.range.end)])
            };
            return self.statements.iter().skip(1).find(corrects).or(Some(first));
        }
        // A bracket does not end the clause if `=` follows its closing, since it is then part of the sum.
        let is_aside = |aside: &regex::Match| {
            aside.as_str() != " ("
                || !rest[aside.end()..].split(')').nth(1).is_some_and(|after| after.contains('='))
        };
        let clause = ASIDE.find_iter(rest).find(is_aside).map_or(rest, |aside| &rest[..aside.start()]);
        let result = clause.rfind('=').map(|at| first.range.end + at);
        result
            .and_then(|at| self.statements.iter().find(|statement| statement.range.end > at))
            .or(Some(first))
    }
}

//! Reads an answer of the wanted kind from a box, from a sentence that announces it, or from unmarked prose.

use super::notation::{formulas, tidy, words};
use super::options::{self, Pick};
use super::prose::{self, Line, Statement};
use super::{Leniency, compare, expression, numerals};
use crate::text::Pattern;

/// Only this many bytes are read, from the end of a longer line.
const LONGEST_LINE: usize = 4000;

static BRACKETED: Pattern = pattern!(r"\[[^\[\]\n]*,[^\[\]\n]*\]");
static TRUTH: Pattern = pattern!(
    r"(?i)((?:\bnot|n['’]t) (?:necessarily |always |quite )?)?\b(true|false)\b|\b(yes|no)(?:[.,!]|$)"
);
static EITHER_TRUTH: Pattern = pattern!(
    r"(?i)\b(?:true|false|yes|no)(?:,? (?:or|nor|and)(?: maybe| perhaps)? |/)(?:true|false|yes|no)\b"
);
/// A response that opens with its verdict.
static OPENING_TRUTH: Pattern = pattern!(r"(?i)^(?:true|false|yes|no)(?:[.,!:]|$| [-—])");
static LATER_VERDICT: Pattern =
    pattern!(r"(?i)(?:^|[.!?] )(?:so|thus|therefore|hence|wait|actually|in conclusion|overall)\b");
static REFUSAL: Pattern = pattern!(
    r"(?i)\b(?:(?:cannot|can['’]t|unable to|impossible to|not possible to) (?:be )?(?:determine|answer|solve|calculate)|(?:not enough|insufficient) information)[^.!?\n]*[.!]?$"
);
static REASON: Pattern = pattern!(
    r",? (?:because|since) |, (?:which|as|where) | \((?:about|approx|roughly|since|because|which|i\.e\.|\\approx)"
);
static OPENING: Pattern = pattern!(&format!(r"(?i)^(?:[\s,:*]|{}[ ,])*", prose::FILLER));
static MORE_THAN_A_UNIT: Pattern = pattern!(r"[$\\=0-9]|\b(?:or|and|plus|minus|times|squared|cubed)\b");
static BETWEEN_FORMULAS: Pattern = pattern!(r"^\s*(?:,|,? (?:and|or)(?: \w+)?)\s*$");
static DENIAL: Pattern = pattern!(r"(?i)(?:\bnot|n['’]t|\bcannot be) $");
static RESULT_BEFORE: Pattern = pattern!(
    r"(?i)^\W*(?:so|thus|therefore|hence|in (?:total|all)|altogether)\b|\b(?:is|are|was|were|equals?|gives?|makes?|leaves?) (?:only |just |exactly )?$"
);

/// What a piece of a response says.
#[derive(Clone, Debug, PartialEq)]
pub enum Extraction {
    /// The text gives this value as the answer.
    Stated(String),
    /// The text only mentions this value, somewhere in a sentence about the answer.
    Mentioned(String),
    /// The text says that this value is not the answer.
    Denied(String),
    /// The response has no answer, whatever its earlier text said.
    Nothing,
}

impl Extraction {
    /// The value, if it was stated or mentioned.
    pub fn answer(&self) -> Option<&str> {
        match self {
            Self::Stated(answer) | Self::Mentioned(answer) => Some(answer),
            _ => None,
        }
    }

    /// Upgrades a mention to a statement.
    pub fn into_stated(self) -> Self {
        if let Self::Mentioned(answer) = self { Self::Stated(answer) } else { self }
    }

    /// Downgrades a statement to a mention.
    pub fn into_mentioned(self) -> Self {
        if let Self::Stated(answer) = self { Self::Mentioned(answer) } else { self }
    }
}

impl From<Pick> for Extraction {
    fn from(pick: Pick) -> Self {
        match pick {
            Pick::Chosen(letters) | Pick::Hedged(letters) => Self::Stated(letters),
            Pick::Denied(letters) => Self::Denied(letters),
        }
    }
}

impl From<&Statement> for Extraction {
    fn from(statement: &Statement) -> Self {
        statement.denied.clone().map_or_else(|| Self::Stated(statement.text.clone()), Self::Denied)
    }
}

/// The truth value that a lower-case word names.
pub fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "yes" => Some(true),
        "false" | "no" => Some(false),
        _ => None,
    }
}

/// The last truth value in a tidied text. A hedge such as "yes or no" is returned as written, and so matches
/// neither truth value.
fn last_truth(text: &str) -> Option<Extraction> {
    let found = TRUTH.captures_iter(text).last()?;
    let word = found.get(2).or(found.get(3))?;
    if let Some(hedge) = EITHER_TRUTH.find_iter(text).find(|hedge| hedge.end() >= word.end()) {
        return Some(Extraction::Stated(hedge.as_str().to_owned()));
    }
    Some(Extraction::Stated((boolean(&word.as_str().to_lowercase())? != found.get(1).is_some()).to_string()))
}

/// The byte offset at which a line's last bold text with a digit ends. `None` if that text is a label, or a
/// calculation continues after it.
fn end_of_bold_result(line: &str) -> Option<usize> {
    let parts: Vec<&str> = line.split("**").collect();
    let at = (1..parts.len() - 1).step_by(2).rfind(|&at| parts[at].contains(|c: char| c.is_ascii_digit()))?;
    let is_label = parts[at].ends_with(':') || parts[at + 1].starts_with(':');
    let is_result = !is_label && parts[at + 1..].iter().all(|rest| !rest.contains('='));
    is_result.then(|| parts[..=at].iter().map(|part| part.len() + 2).sum())
}

/// The bold text that ends `text`, if it is the only bold text and is neither a label nor denied.
fn only_bold(text: &str) -> Option<&str> {
    let [before, bold, after] = text.split("**").collect::<Vec<_>>()[..] else { return None };
    let is_alone = after.trim_matches(['.', '!', ' ']).is_empty() && !before.ends_with("or ");
    (is_alone && !bold.ends_with(':') && !DENIAL.is_match(before)).then_some(bold)
}

/// The last formula between LaTeX delimiters, together with any formulas that form a list with it.
fn last_formulas(text: &str) -> Option<Extraction> {
    let all = formulas(text);
    let listed =
        all.chunk_by(|a, b| BETWEEN_FORMULAS.is_match(&text[a.outer.end..b.outer.start])).next_back()?;
    let (first, last) = (listed.first()?, listed.last()?);
    let whole =
        if listed.len() == 1 { &text[first.inner.clone()] } else { &text[first.outer.start..last.outer.end] };
    let whole = whole.trim().to_owned();
    let is_denied = DENIAL.is_match(&text[..first.outer.start]);
    Some(if is_denied { Extraction::Denied(whole) } else { Extraction::Stated(whole) })
}

/// Reads the answers to one question.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub question: &'a str,
    pub kind: &'a Kind<'a>,
}

impl Reader<'_> {
    fn line(&self, text: &str, in_digits: bool, is_answer: bool) -> Line {
        let start = text.ceil_char_boundary(text.len().saturating_sub(LONGEST_LINE));
        Line::new(prose::prepare(&text[start..], in_digits), self.question, is_answer)
    }

    /// Whether `value` occurs anywhere in `sentence`.
    pub fn mentions(&self, sentence: &str, value: &str) -> bool {
        let line = self.line(sentence, true, false);
        line.statements.iter().any(|statement| compare::equal(value, &statement.text, Leniency::default()))
    }

    /// Reads an answer that stands alone, as in a box. `None` if the question calls for an option or a truth
    /// value and the text is not one.
    pub fn alone(&self, answer: &str) -> Option<Extraction> {
        match self.kind {
            Kind::Choice(all) => options::leading(answer, all).map(Extraction::from),
            Kind::Boolean => boolean(&words(answer)).map(|truth| Extraction::Stated(truth.to_string())),
            Kind::Number => {
                Some(self.among_words(answer).unwrap_or_else(|| Extraction::Stated(answer.trim().to_owned())))
            }
            _ => Some(Extraction::Stated(answer.trim().to_owned())),
        }
    }

    /// The only value in a text such as "Total: 18 eggs", if the rest of the text is words.
    fn among_words(&self, text: &str) -> Option<Extraction> {
        let line = self.line(text, false, true);
        let [only] = &line.statements[..] else { return None };
        let (before, after) = (&line.text[..only.range.start], &line.text[only.range.end..]);
        let is_word = |word: &str| word.trim_end_matches([':', ',', '.']).chars().all(char::is_alphabetic);
        let has_word = before.split(' ').any(|word| expression::is_word(word.trim_end_matches(':')))
            || before.starts_with(char::is_uppercase) && before.len() > 2;
        let is_among_words =
            before.split(' ').all(is_word) && (has_word || before.is_empty() && after.is_empty());
        (is_among_words && super::unit::Unit::parse(after).is_some() && only.text != line.text)
            .then(|| only.into())
    }

    /// Reads the answer from a sentence that announces it, such as the text after "the answer is".
    pub fn sentence(&self, sentence: &str) -> Option<Extraction> {
        match self.kind {
            Kind::Choice(all) => match options::leading(sentence, all) {
                Some(denial @ Pick::Denied(_)) => {
                    Some(options::mentioned(sentence, all).unwrap_or(denial).into())
                }
                Some(pick) => Some(pick.into()),
                None => options::mentioned(sentence, all).map(|pick| Extraction::from(pick).into_mentioned()),
            },
            Kind::Boolean => {
                let sentence = tidy(sentence);
                let hedge = EITHER_TRUTH.find(&sentence).map(|hedge| hedge.as_str());
                let first = sentence.split(' ').next().filter(|_| !sentence.starts_with("no longer"));
                last_truth(hedge.or(first)?).or_else(|| last_truth(&sentence))
            }
            Kind::Number => self.stated_value(sentence),
            Kind::Unknown => self.stated_value(sentence).or_else(|| self.whole(sentence)),
            Kind::Other => self.whole(sentence),
        }
    }

    /// The value that a sentence starts with, or else the sentence's last value, as a mere mention.
    fn stated_value(&self, sentence: &str) -> Option<Extraction> {
        let line = self.line(sentence, true, true);
        let mentioned = || {
            self.last_in_line(sentence, false).or_else(|| line.last_before(usize::MAX).map(Extraction::from))
        };
        line.leading().map(Extraction::from).or_else(|| mentioned().map(Extraction::into_mentioned))
    }

    /// Takes a whole sentence as the answer, up to any reason that it gives ("because …"). If the sentence
    /// starts with a delimited formula, plain words after the formula are dropped, except for a unit.
    fn whole(&self, sentence: &str) -> Option<Extraction> {
        let sentence = &sentence[OPENING.find(sentence).map_or(0, |opening| opening.end())..];
        let first = formulas(sentence).into_iter().next().filter(|formula| formula.outer.start == 0);
        let from = first.as_ref().map_or(0, |formula| formula.outer.end);
        let clause = REASON.find_at(sentence, from).map_or(sentence, |reason| &sentence[..reason.start()]);
        let clause = clause.trim().trim_end_matches(['.', '*', '!']).trim();
        let rest = clause.get(from..).unwrap_or_default();
        let answer = match first {
            Some(formula) if !MORE_THAN_A_UNIT.is_match(rest) => {
                let is_measure = super::unit::Unit::parse(rest).is_some_and(|unit| unit.has_measure());
                format!("{}{}", sentence[formula.inner].trim(), if is_measure { rest } else { "" })
            }
            _ => {
                // Keep an exact value together with its rounded form, as in "1/3, or about 0.33".
                let line = self.line(clause, false, true);
                let rounded = line
                    .leading()
                    .filter(|all| all.range.end == line.text.len() && all.text.contains("\\approx"));
                rounded.map_or(clause.to_owned(), |all| all.text.clone())
            }
        };
        match answer.strip_prefix("not ") {
            Some(denied) if !compare::is_prose(denied) => Some(Extraction::Denied(denied.to_owned())),
            _ => (!answer.is_empty()).then_some(Extraction::Stated(answer)),
        }
    }

    /// A line's value in bold, or else the line's last value.
    fn last_in_line(&self, text: &str, in_digits: bool) -> Option<Extraction> {
        let line = self.line(text, in_digits, false);
        let bold = end_of_bold_result(text).filter(|_| text.len() <= LONGEST_LINE);
        let end = bold.map_or(usize::MAX, |end| prose::prepare(&text[..end], in_digits).len());
        line.last_before(end).map(Extraction::from)
    }

    /// The last value in a text. A number in words counts only if it is the result in the last sentence, or
    /// if the text has no number in digits.
    fn last_value(&self, text: &str) -> Option<Extraction> {
        let lines = || text.lines().rev().filter(|line| !line.trim().is_empty());
        let in_words = || {
            let sentence = lines().next()?.trim_end_matches(['.', ' ']).rsplit(". ").next()?;
            (!sentence.contains(|c: char| c.is_ascii_digit()) && numerals::in_digits(sentence) != sentence)
                .then_some(())?;
            let line = self.line(sentence, true, false);
            let last = line.last_before(usize::MAX)?;
            RESULT_BEFORE.is_match(&line.text[..last.range.start]).then(|| last.into())
        };
        let by_line = |in_digits| lines().take(200).find_map(|line| self.last_in_line(line, in_digits));
        in_words().or_else(|| by_line(false)).or_else(|| by_line(true))
    }

    /// The answer in a response that marks none: as a rule, the last value of the kind that is wanted.
    pub fn prose(&self, text: &str) -> Option<Extraction> {
        let text = Some(text.trim()).filter(|text| !text.is_empty())?;
        let is_short_line = !text.contains('\n') && text.len() <= 200;
        let bare = || is_short_line.then(|| Extraction::Stated(text.to_owned()));
        let long_words =
            text.split(' ').filter(|word| word.len() > 1 && word.chars().all(char::is_alphabetic));
        let is_prose = long_words.filter(|word| !["and", "or"].contains(word)).count() > 1;
        match self.kind {
            Kind::Choice(all) => options::in_prose(text, all).map(Extraction::from),
            Kind::Boolean => {
                let lines = Vec::from_iter(text.lines().map(tidy));
                let is_settled = !lines.iter().any(|line| LATER_VERDICT.is_match(line))
                    && !EITHER_TRUTH.is_match(&lines[0]);
                let opening = OPENING_TRUTH.find(&lines[0]).filter(|_| is_settled);
                let opening =
                    opening.and_then(|word| last_truth(word.as_str().trim_end_matches([':', '-', '—', ' '])));
                opening.or_else(|| lines.iter().rev().find_map(|line| last_truth(line)))
            }
            Kind::Number | Kind::Unknown if REFUSAL.is_match(text) => None,
            Kind::Number | Kind::Unknown => self.last_value(text),
            Kind::Other => {
                let has_delimiters = formulas(text).len() == 1 || text.contains('\n') || is_prose;
                let list = || BRACKETED.find_iter(text).last().filter(|_| is_prose && !text.contains('\\'));
                let value = || {
                    self.last_value(text).filter(|_| is_prose && text.contains(|c: char| c.is_ascii_digit()))
                };
                let delimited = last_formulas(text).filter(|_| has_delimiters);
                delimited
                    .or_else(|| Some(Extraction::Stated(list()?.as_str().to_owned())))
                    .or_else(value)
                    .or_else(|| Some(Extraction::Stated(only_bold(text)?.to_owned())))
                    .or_else(bare)
                    .or_else(|| self.last_value(text))
            }
        }
    }
}

/// The kind of answer that a question calls for, which decides where to look for it.
#[derive(Debug, PartialEq)]
pub enum Kind<'a> {
    /// An option's letter. Holds the options' texts, if the question lists them.
    Choice(Vec<&'a str>),
    Boolean,
    Number,
    /// A formula, a list or words.
    Other,
    /// There is no gold answer from which to tell the kind.
    Unknown,
}

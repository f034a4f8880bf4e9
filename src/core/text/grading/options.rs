//! Which options of a multiple-choice question a text picks.

use std::ops::Range;

use super::notation::{tidy, words};
use super::number::Quantity;
use super::prose::{self, DISBELIEF, FILLER, Line};
use super::{Leniency, compare};
use crate::text::{Pattern, choices};

static LETTER: Pattern = pattern!(r"[(\[] ?([a-zA-Z]) ?[)\]]|(?-u:\b)([A-Z])(?-u:\b)\)?|^([a-z])(?:[.):]|$)");
static OPENING: Pattern = pattern!(&format!(
    r#"(?i)^(?:[\s,:*"'\[]|- |(?:{FILLER}|(?:the )?(?:options?|choices?|letters?|answers?))\b|选项?)*"#
));
/// Before one of these words, "A" and "I" are the letters of options, and not the article or the pronoun.
static NO_NOUN: Pattern = pattern!(
    r"^ (?:and|or|nor|because|since|as|is|isn['’]t|are|was|seems|fits|matches|would be|must be|should be|cannot|but|which|with|for|here|then|only|due|given|based|if)\b"
);
static CUE_BEFORE: Pattern = pattern!(&format!(
    r"(?i)(?:(?:\b(?:options?|choices?|is|it['’]s|be|choose|pick|select|leaves|(?:that|it|answer) to|but|so|thus|therefore|hence)|:)(?:[ ,*]|{FILLER})+|选)$"
));
static CUE_AFTER: Pattern = pattern!(
    r"^ (?:is|are|must be|seems(?: to be)?) (?:the |both )?(?:only |most )?(?:correct|right|best|better|answer|true|likely)"
);
static DENIAL_BEFORE: Pattern = pattern!(&format!(
    r"(?i)(?:{DISBELIEF}|\bnot|n['’]t|\bcannot|\bnever|\bneither|\bnor|\bunlike|\bexcept|\b(?:rather|other) than|\binstead of|\b(?:eliminat|exclud|reject|discard)\w*|\brul\w+ out)(?: (?:be|options?|choices?))* $",
));
static DENIAL_AFTER: Pattern = pattern!(
    r"(?i)^[^.,;]{0,40}?\b(?:(?:is|are|was|be) (?:also |clearly |both )?(?:not (?:right|correct|true|it|the|possible)|wrong|incorrect|ruled out|eliminated)|isn['’]t (?:right|correct|it|the)|cannot be|does(?: not|n['’]t) (?:fit|work|match))\b"
);
static REASON: Pattern = pattern!(r"(?i)\b(?:because|since|as|which|that|while|but|and)\b");
static DENIAL: Pattern =
    pattern!(r"(?i)^not\b|\b(?:is|are|be) (?:not|wrong|incorrect)\b|\bisn['’]t\b|\bcannot be\b");
static CONJUNCTION: Pattern =
    pattern!(r"(?i)^[\s,;:.()*&+、和-]*(?:(?:and|as well as)(?: also)?)?[\s(*]*(?:option|choice)?[\s(*]*$");
static ALTERNATIVE: Pattern = pattern!(&format!(
    r"(?i)(?:\b(?:or|otherwise|maybe|perhaps|possibly|(?:could|might|may)(?: also| well)? be)\b|/|或)(?:[ ,*]|{FILLER}|option|choice)*$"
));
static OWN_CLAUSE: Pattern = pattern!(r"^ (?:is|was|has|would|does|can|refers|describes|being)\b");
static LISTED: Pattern = pattern!(r"^[-*\s]*(?:Option )?\(?[A-Z][.):]");
static CONCLUSION: Pattern = pattern!(r"(?i)\b(?:so|therefore|thus|hence|leaves|leaving)\b");

static VERDICT: Pattern = pattern!(
    r"(?i)\b(?:correct|best|better|actually|instead|final|therefore|thus|hence|leaves)\b|\bSo\b,? (?:it|the|I)\b"
);
static BOLD: Pattern = pattern!(r"\*\*([^*]+)\*\*");
static MARKED_RIGHT: Pattern = pattern!(r"(?i)(?:[-:(—] ?\**correct[*.)!]*|[✓✔✅])\s*$");
/// What may follow "is" and an option's text. Any other word makes the option's text part of a longer answer,
/// as with the option "carbon" in "is carbon monoxide".
static END_OF_ANSWER: Pattern = pattern!(
    r"^(?:$|(?:is|are|does|because|since|as|which|that|who|where|when|with|by|in|at|for|from|due|given|based|here|and (?:it|that|this|not|so))\b)"
);

/// What a text says of the options.
#[derive(Clone, Debug, PartialEq)]
pub enum Pick {
    /// The text picks these options, in alphabetical order: `B`, or `A, C`.
    Chosen(String),
    /// The text hedges between these options: `B or D`.
    Hedged(String),
    /// The text rules these options out.
    Denied(String),
}

fn is_choice(pick: &Pick) -> bool {
    !matches!(pick, Pick::Denied(_))
}

/// Letters that a text names together.
struct Group {
    range: Range<usize>,
    letters: Vec<char>,
    is_hedge: bool,
    /// Whether the text makes plain that it speaks of an option, and not of vitamin C or a point B.
    is_cued: bool,
}

fn is_option(letter: char, options: &[&str]) -> bool {
    usize::from(letter as u8 - b'A') < if options.is_empty() { 10 } else { options.len() }
}

/// The length of the text of option `letter` at the start of `rest`, with the punctuation round it; 0 if
/// `rest` does not start with that text.
fn own_text(rest: &str, letter: char, options: &[&str]) -> usize {
    let option = options.get(usize::from(letter as u8 - b'A')).map(|option| tidy(option)).unwrap_or_default();
    let start = rest.len() - rest.trim_start_matches([' ', '.', ':', '-', '(', '*', '"']).len();
    let end = start + option.len();
    let is_there = !option.is_empty()
        && rest.get(start..end).is_some_and(|said| said.eq_ignore_ascii_case(&option))
        && !rest[end..].starts_with(char::is_alphanumeric);
    if is_there { rest.len() - rest[end..].trim_start_matches([')', '"']).len() } else { 0 }
}

/// The letters of options in a tidied text.
fn groups(text: &str, options: &[&str]) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    for found in LETTER.captures_iter(text) {
        let whole = found.get_match();
        let written = found.iter().skip(1).flatten().find_map(|letter| letter.as_str().chars().next());
        let Some(letter) = written.map(|letter| letter.to_ascii_uppercase()) else { continue };
        let (before, after) = (&text[..whole.start()], &text[whole.end()..]);
        let end_before = groups.last().map_or(0, |group| group.range.end);
        if !is_option(letter, options) || whole.start() < end_before {
            continue;
        }
        let (own, is_bare) = (own_text(after, letter, options), whole.len() == 1);
        let begins_sentence =
            before.trim_end().is_empty() || before.trim_end().ends_with(['.', ':', '!', '?', '"', ')']);
        let is_word = (letter == 'A' && begins_sentence || letter == 'I')
            && after.starts_with(' ')
            && after[1..].starts_with(char::is_alphanumeric)
            && !NO_NOUN.is_match(after)
            && LETTER.find(after).is_none_or(|next| next.start() != 1);
        let is_symbol = before.ends_with(['\\', '°', '_', '^'])
            || !is_bare && found.get(1).is_some() && before.ends_with(|c: char| c.is_ascii_alphanumeric())
            || is_bare
                && (after.starts_with(['\'', '’', '_', '^', '='])
                    || after.starts_with(" =")
                    || after.starts_with('-') && after[1..].starts_with(char::is_lowercase));
        if own == 0 && (is_bare && is_word || is_symbol) {
            continue;
        }
        let (range, gap) = (whole.start()..whole.end() + own, &text[end_before..whole.start()]);
        let (is_hedge, rest) = (ALTERNATIVE.is_match(gap), &text[range.end..]);
        match groups.last_mut().filter(|_| {
            is_hedge || CONJUNCTION.is_match(gap) && !gap.contains('.') && !OWN_CLAUSE.is_match(rest)
        }) {
            Some(group) => {
                group.letters.push(letter);
                (group.range.end, group.is_hedge) = (range.end, group.is_hedge || is_hedge);
            }
            None => {
                let is_cued = !is_bare || own > 0 || CUE_BEFORE.is_match(before) || CUE_AFTER.is_match(rest);
                groups.push(Group { range, letters: vec![letter], is_hedge: false, is_cued });
            }
        }
    }
    groups
}

fn joined(mut letters: Vec<char>, separator: &str) -> String {
    letters.sort_unstable();
    letters.dedup();
    letters.iter().map(char::to_string).collect::<Vec<_>>().join(separator)
}

impl Group {
    fn pick(&self, text: &str) -> Pick {
        let letters = |separator| joined(self.letters.clone(), separator);
        let denial =
            DENIAL_AFTER.find(&text[self.range.end..]).filter(|denial| !REASON.is_match(denial.as_str()));
        if denial.is_some() || DENIAL_BEFORE.is_match(&text[..self.range.start]) {
            Pick::Denied(letters(", "))
        } else if self.is_hedge && letters("").len() > 1 {
            Pick::Hedged(letters(" or "))
        } else {
            Pick::Chosen(letters(", "))
        }
    }
}

fn only_option(options: &[&str], fits: impl Fn(&str) -> bool) -> Option<Pick> {
    let mut fitting = (0..options.len()).filter(|&index| fits(options[index]));
    let first = fitting.next()?;
    fitting.next().is_none().then(|| Pick::Chosen(choices::letter(first).to_string()))
}

/// Reads a text of several options' letters with no separator, such as `AC`.
fn run_of_letters(text: &str, options: &[&str]) -> Option<Pick> {
    let letters: Vec<char> = text.trim_matches(['(', ')', '[', ']']).chars().collect();
    let are_options = letters.iter().all(|&letter| letter.is_ascii_uppercase() && is_option(letter, options));
    let is_run = !options.is_empty() && are_options && joined(letters.clone(), "").len() == letters.len();
    (is_run && letters.len() > 1).then(|| Pick::Chosen(joined(letters, ", ")))
}

/// The options whose letters a text starts with, or the one option whose text or value the whole text equals.
pub fn leading(text: &str, options: &[&str]) -> Option<Pick> {
    let whole = tidy(text);
    let spelt = only_option(options, |option| whole.len() > 1 && whole.eq_ignore_ascii_case(&tidy(option)));
    let text = &whole[OPENING.find(&whole).map_or(0, |opening| opening.end())..];
    let text = text.strip_suffix(']').filter(|_| !text.contains('[')).unwrap_or(text);
    let by_letter = || {
        let first = groups(text, options).into_iter().next()?;
        let before = &text[..first.range.start];
        (before.is_empty() || DENIAL_BEFORE.find(before).is_some_and(|denial| denial.start() == 0))
            .then(|| first.pick(text))
    };
    let by_value = || only_option(options, |option| compare::equal(option, text, Leniency::default()));
    spelt.or_else(by_letter).or_else(|| run_of_letters(text, options)).or_else(by_value)
}

/// Whether a clause contains an option's text, other than as the start of a longer answer.
fn has_words(clause: &str, option: &str) -> bool {
    let clause = format!(" {} ", words(clause));
    clause.split_once(&format!(" {} ", words(option))).is_some_and(|(before, after)| {
        let is_predicate = before.ends_with(" is")
            || before.ends_with(" are")
            || before.is_empty() && after.matches(' ').count() <= 2;
        !is_predicate || END_OF_ANSWER.is_match(after)
    })
}

/// The options that a text picks anywhere, by letter or else by their text. A text that names several options
/// separately picks none, unless one of them follows a concluding word such as "so".
pub fn mentioned(text: &str, options: &[&str]) -> Option<Pick> {
    let text = tidy(text);
    let cued = groups(&text, options).into_iter().filter(|group| group.is_cued);
    let cued: Vec<(usize, Pick)> = cued.map(|group| (group.range.start, group.pick(&text))).collect();
    let only_from = |start: usize| {
        let mut picks =
            cued.iter().filter(|(at, pick)| *at >= start && is_choice(pick)).map(|(_, pick)| pick);
        picks.next().filter(|first| picks.all(|pick| pick == *first)).cloned()
    };
    if let Some((_, last)) = cued.last() {
        let concluded = || only_from(CONCLUSION.find_iter(&text).last()?.start());
        return only_from(0).or_else(concluded).or_else(|| (!is_choice(last)).then(|| last.clone()));
    }
    let values = Line::new(prose::prepare(&text, false), "", false).statements;
    let is_named = |option: &str| match Quantity::parse(&tidy(option)) {
        Some(_) => values.iter().any(|value| {
            compare::equal(option, value.denied.as_ref().unwrap_or(&value.text), Leniency::default())
        }),
        None => {
            text.split([',', ';', ':', '('])
                .flat_map(|part| part.split(". "))
                .any(|clause| has_words(clause, option))
                || option.contains([',', ';', ':', '(', '.']) && has_words(&text, option)
        }
    };
    match only_option(options, is_named)? {
        Pick::Chosen(letter) if DENIAL.is_match(&text) => Some(Pick::Denied(letter)),
        pick => Some(pick),
    }
}

/// The options that a response picks if it marks no answer, judged mainly by its first and last lines.
pub fn in_prose(text: &str, options: &[&str]) -> Option<Pick> {
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let (first, last) = (lines.clone().next()?, lines.next_back()?);
    // Lines that go through the options one by one pick none of them.
    let goes_through = !choices::listed(text).is_empty();
    let of_line = |line: &str| match leading(line, options).filter(is_choice) {
        Some(pick) if tidy(line).len() <= 3 => Some(pick),
        Some(_) if goes_through && LISTED.is_match(line) => None,
        Some(pick @ Pick::Hedged(_)) => Some(pick),
        _ => mentioned(line, options).filter(is_choice),
    };
    let opening = || leading(first, options).filter(|pick| !goes_through && is_choice(pick));
    // If the first line gives the choice alone or in bold, the later lines are taken as its explanation.
    let announced = || {
        let bold = BOLD.captures(first).and_then(|bold| bold.get(1)).map(|bold| bold.as_str());
        let alone = tidy(bold.unwrap_or(first));
        let pick = of_gold(&alone, options)
            .filter(|_| groups(&alone, options)[..].iter().all(|group| group.range.end == alone.len()))?;
        let opens_list = pick == "A" && text.lines().skip(1).any(|line| LISTED.is_match(line));
        let is_overruled = VERDICT.is_match(last) || tidy(last).len() <= 3;
        (first != last && !opens_list && !is_overruled && !DENIAL.is_match(first))
            .then_some(Pick::Chosen(pick))
    };
    let ticked = || {
        let mut ticked = text.lines().filter(|line| LISTED.is_match(line) && MARKED_RIGHT.is_match(line));
        leading(ticked.next().filter(|_| ticked.next().is_none())?, options)
    };
    let before_last = || lines.next_back().filter(|line| CONCLUSION.is_match(line)).and_then(of_line);
    announced().or_else(|| of_line(last)).or_else(ticked).or_else(opening).or_else(before_last)
}

/// The options that a gold answer names by their letters, alone or with their own texts: `B`, `(B) Jupiter`,
/// `AC`.
pub fn of_gold(gold: &str, options: &[&str]) -> Option<String> {
    let gold = tidy(gold);
    let text = gold.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(&gold);
    let is_own_text = text.len() > 1 && options.iter().any(|option| text.eq_ignore_ascii_case(&tidy(option)));
    let by_letters = || {
        let opens_text = |group: &Group| group.range.start == 0 && !group.is_hedge;
        let first = groups(text, options).into_iter().next().filter(opens_text)?;
        let rest = &text[first.range.end..];
        // With no options to check it against, "(B) Jupiter" has a letter, and "B. Smith" or "A, B" has none.
        let is_lettered = if options.is_empty() {
            first.letters.len() == 1
                && (rest.is_empty() || text[..first.range.end].ends_with(')') && rest.starts_with(' '))
        } else {
            rest.is_empty() || rest.starts_with(['.', ':']) || text[..first.range.end].ends_with(')')
        };
        is_lettered.then(|| Pick::Chosen(joined(first.letters, ", ")))
    };
    match by_letters().or_else(|| run_of_letters(text, options)).filter(|_| !is_own_text)? {
        Pick::Chosen(letters) => Some(letters),
        _ => None,
    }
}

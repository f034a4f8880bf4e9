//! Finds the formulas that stand in a line of prose without LaTeX delimiters, so that a number inside a
//! formula is never read on its own.

use std::ops::Range;

use super::calendar::MONTHS;
use super::notation::is_currency;
use super::{expression, number, unit};
use crate::text::{Pattern, pattern};

static DATE: Pattern = Pattern::new(|| {
    let month = format!(r"(?:{MONTHS}|(?:Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec)\b\.?)");
    let (day, year) = ("[0-9]{1,2}(?:st|nd|rd|th)?", "(?:,? [0-9]{4})?");
    pattern(&format!(r"\b(?:{month} {day}{year}|{day} (?:of )?{month}{year})\b"))
});
static UNIT_WITH_POWER: Pattern = pattern!(r"^(?:[a-zA-Z]+/)?([a-zA-Z]+)\^\{?-?[0-9]\}?$");
static CHEMICAL: Pattern = pattern!(r"^(?:[A-Z][a-z]?[2-9]?){2,}$");
static OPERATOR: Pattern =
    pattern!(r"^(?:[-+*/^<>:]|\\(?:times|cdot|div|pm|le|ge|ne|approx|cup|cap)|mod|choose)$");

/// The role that a word of a line can have in a formula.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A word that has a digit, or is a constant or a LaTeX command.
    Value,
    /// One letter, or a few letters that are not an English word.
    Variable,
    Function,
    Operator,
    Prose,
}

fn role(word: &str, follows_number: bool) -> Role {
    let bare = word.trim_matches(|c| "()[]{}".contains(c));
    let is_unit = UNIT_WITH_POWER.captures(word).is_some_and(|found| {
        (found[1].len() > 1 || follows_number)
            && (unit::measure(&found[1]).is_some() || expression::is_word(&found[1]))
    });
    let name = bare.trim_start_matches(['\\', '-']);
    let is_function = expression::is_name(name) && !name.starts_with("inf") && !matches!(name, "pi" | "sec");
    if OPERATOR.is_match(word) {
        Role::Operator
    } else if is_unit || CHEMICAL.is_match(word) || word.starts_with("\\text{") {
        Role::Prose
    } else if is_function && !word.ends_with(')') {
        Role::Function
    } else if word.contains(|c: char| c.is_ascii_digit() || c == '\\')
        || word.split(['/', '*', '(', ')', '-']).any(|part| part == "pi")
    {
        Role::Value
    } else if !bare.is_empty()
        && bare.split(['+', '-', '*', '/', '^', '_', '(', ')']).all(is_variable)
        && bare.contains(char::is_alphabetic)
    {
        Role::Variable
    } else {
        Role::Prose
    }
}

/// Whether `letters` is a variable or a product of variables. Two letters with a vowel are taken for a word,
/// except for common products such as `ab`.
fn is_variable(letters: &str) -> bool {
    let is_short_word = letters.len() == 2
        && letters.contains(['a', 'e', 'i', 'o', 'u'])
        && !["ab", "ac", "ad", "ax", "uv"].contains(&letters);
    letters.len() <= 3
        && letters.chars().all(char::is_alphabetic)
        && (letters.len() == 1 || letters.chars().all(char::is_lowercase))
        && !is_short_word
        && !["by", "my"].contains(&letters)
        && !expression::is_word(letters)
        && (letters.len() == 1 || unit::Unit::parse(&format!(" {letters}")).is_none())
}

/// The byte ranges of a line's words, without sentence punctuation. A number or a date with spaces in it is
/// one word.
fn words(line: &str) -> Vec<Range<usize>> {
    let mut is_whole = vec![false; line.len()];
    let numbers = number::find_all(line).map(|(at, number)| at..at + number.len());
    numbers.chain(DATE.find_iter(line).map(|date| date.range())).for_each(|range| is_whole[range].fill(true));
    let is_digit =
        |at: Option<usize>| at.and_then(|at| line.as_bytes().get(at)).is_some_and(u8::is_ascii_digit);
    let (mut words, mut braces) = (Vec::<Range<usize>>::new(), 0);
    let closes = line.matches('{').count() == line.matches('}').count();
    for (at, c) in line.char_indices() {
        let is_inside = match c {
            _ if is_whole[at] || braces > 0 && closes => true,
            '.' => is_digit(at.checked_sub(1)) && is_digit(Some(at + 1)),
            ':' => is_digit(at.checked_sub(1)) && is_digit(Some(at + 1)) || line[..at].ends_with(' '),
            ',' | ';' | '=' | '"' | '?' | '#' | '&' => false,
            _ => c.is_ascii_graphic() || matches!(c, 'α'..='ω' | '°') || is_currency(c),
        };
        braces += i32::from(c == '{' && at > 0) - i32::from(c == '}' && braces > 0);
        match words.last_mut().filter(|word| word.end == at) {
            Some(word) if is_inside => word.end += c.len_utf8(),
            None if is_inside => words.push(at..at + c.len_utf8()),
            _ => {}
        }
    }
    for word in words.iter_mut().filter(|word| word.len() > 1) {
        let (text, emphasis) = (&line[word.clone()], ['*', '_', '\'']);
        // A final exclamation mark is a factorial only after brackets, or if the word has another factorial.
        let ended = Some(text.trim_end_matches('!'))
            .filter(|rest| !(rest.contains('!') || rest.starts_with('(') && rest.ends_with(')')))
            .unwrap_or(text);
        let ended = ended.trim_end_matches(emphasis);
        *word = word.start + ended.len() - ended.trim_start_matches(emphasis).len()..word.start + ended.len();
    }
    words.retain(|word| !word.is_empty());
    words
}

fn depth(text: &str) -> i32 {
    text.chars().map(|c| i32::from("([".contains(c)) - i32::from(")]".contains(c))).sum()
}

/// Whether the word at index `at` continues the formula that consists of the words `start..at`.
fn goes_on(line: &str, words: &[(Range<usize>, Role)], start: usize, at: usize) -> bool {
    let ((before, role_before), (own, role)) = (&words[at - 1], &words[at]);
    let (gap, rest) = (&line[before.end..own.start], &line[own.end..]);
    if *role == Role::Prose || *role_before == Role::Prose {
        return false;
    }
    if gap != " " {
        return matches!(gap.trim(), "," | ";") && depth(&line[words[start].0.start..before.end]) > 0;
    }
    let next = words.get(at + 1).filter(|next| &line[own.end..next.0.start] == " ").map(|next| next.1);
    let (word, is_last) = (&line[own.clone()], rest.is_empty() || rest.starts_with(['.', ',']));
    let previous = &line[before.clone()];
    match (role_before, role) {
        (Role::Operator | Role::Function, _) | (_, Role::Operator) => true,
        _ if previous.ends_with(['+', '/', '^', '(']) || word.starts_with(['+', '/', '^', ')']) => true,
        (Role::Value, Role::Function) => next.is_some_and(|next| next != Role::Prose),
        (Role::Value, Role::Value) => {
            word.starts_with(['\\', 'p', 's'])
                || previous.ends_with(char::is_alphabetic) && previous.starts_with('\\')
        }
        // A letter continues the formula in "3 x 4" and "it is 2 k", but not in "5 m" or the Spanish "5 y
        // compra".
        (Role::Value, Role::Variable) => {
            unit::Unit::parse(&format!(" {word}")).is_none()
                && word.starts_with(char::is_lowercase)
                && (is_last || next == Some(Role::Operator) || word == "x" && next == Some(Role::Value))
        }
        (Role::Variable, Role::Value) => previous == "x" && start < at - 1,
        _ => false,
    }
}

/// Trims from a formula the brackets that belong to the surrounding sentence.
fn without_stray_brackets(line: &str, mut formula: Range<usize>) -> Range<usize> {
    loop {
        let text = &line[formula.clone()];
        let enclosed = text.strip_prefix(['(', '[']).and_then(|rest| rest.strip_suffix([')', ']']));
        if enclosed.is_some_and(|inside| !inside.contains(',') && number::Quantity::parse(inside).is_some()) {
            return formula.start + 1..formula.end - 1;
        } else if depth(text) > 0 && text.starts_with(['(', '[']) {
            formula.start += 1;
        } else if depth(text) < 0 && text.ends_with([')', ']']) {
            formula.end -= 1;
        } else {
            return formula;
        }
    }
}

/// The byte ranges of the numbers in a tidied line, each extended to the whole formula, tuple or date that
/// the number is part of.
pub fn find(line: &str) -> Vec<Range<usize>> {
    let role_at = |word: Range<usize>| {
        let follows_number = line[..word.start].trim_end().ends_with(|c: char| c.is_ascii_digit());
        (word.clone(), role(&line[word], follows_number))
    };
    let words: Vec<(Range<usize>, Role)> = words(line).into_iter().map(role_at).collect();
    let (mut formulas, mut start) = (Vec::new(), 0);
    for end in 1..=words.len() {
        if end < words.len() && goes_on(line, &words, start, end) {
            continue;
        }
        let mut run = &words[std::mem::replace(&mut start, end)..end];
        // A leading comparison or ± is kept. Any other operator at either end is a bullet or a dash.
        while let [(word, Role::Operator), rest @ ..] = run
            && !["<", ">", "\\le", "\\ge", "\\ne", "\\pm"].contains(&&line[word.clone()])
        {
            run = rest;
        }
        while let [rest @ .., (_, Role::Operator)] = run {
            run = rest;
        }
        if let Some((first, last)) = run.first().zip(run.last())
            && run.iter().any(|word| word.1 == Role::Value)
        {
            formulas.push(without_stray_brackets(line, first.0.start..last.0.end));
        }
    }
    formulas
}

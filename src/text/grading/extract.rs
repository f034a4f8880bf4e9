//! Finding the answer in a response. The gold answer's kind guides the search; its value never does.

use super::notation::{ascii, tidy, words};
use super::{Kind, number};
use crate::text::{Pattern, choices, pattern};

static BOX: Pattern = Pattern::new(|| pattern(r"\\(?:boxed|fbox)\b\s*"));
static TAGGED: Pattern = Pattern::new(|| pattern(r"(?s)<answer>(.*?)</answer>"));
/// `####` is also a Markdown heading, so it must come before a number alone or on the last line.
static HASHES: Pattern =
    Pattern::new(|| pattern(r"####[ \t]*(?:([-$]*[0-9][0-9,./]*)[ \t!%]*\r?\n|([^\s#][^\n]*)\s*$)"));
static PHRASE: Pattern = Pattern::new(|| {
    pattern(concat!(
        r"(?i)\b(?:answer|(?:correct|best) (?:option|choice))",
        r"(?:(?: to (?:the|this|your) \w+)? (?:is|are|would be|should be|must be)\b[ :*]*|[ *]*[:=][ *]*)",
        r"|(?m:^#+ (?:final )?answer[ \r]*$)",
        r"|(?:antwort|respuesta|réponse|ответ|jibu|উত্তর|సమాధానం|คำตอบ|答案|答え)",
        r"(?: (?:ist|lautet|es|est|ni)\b|คือ|是|为|は|[ *]*:)[ :*]*",
    ))
});
static LAST_LINE: Pattern = Pattern::new(|| pattern(r"(?:^|\n)A:[ \t]*([^\n]+)\s*$"));
static SENTENCE_END: Pattern = Pattern::new(|| pattern(r"[.!?]\s+\p{Lu}|。"));
static FORMULA: Pattern =
    Pattern::new(|| pattern(r"(?s)\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|\$([^\s$](?:[^$\n]*[^\s$])?)\$"));
static BOLD: Pattern = Pattern::new(|| pattern(r"\*\*([^*\n]+)\*\*"));
static BRACKETED: Pattern = Pattern::new(|| pattern(r"\[[^\[\]\n]*,[^\[\]\n]*\]"));
static LEADING_LETTER: Pattern = Pattern::new(|| {
    pattern(
        r"^(?:(?i:option|choice) )?(?:[(\[] ?([a-zA-Z]) ?[)\]]|([a-zA-Z])(?:[.):]|$)|([B-HJ])[ ,]|(A)(?:,| (?:because|since|as|is|-)))",
    )
});
static NAMED_LETTER: Pattern = Pattern::new(|| {
    pattern(r"\(([a-jA-J])\)|\b(?i:option|choice) ([A-J])\b|\bis ([A-J])(?:[.)]|$)|(?:^| )([A-J])\)")
});
static TRUTH: Pattern = Pattern::new(|| pattern(r"(?i)\b(not )?(true|false)\b|\b(yes|no)(?:[.,!]|$)"));

/// The contents of the last box; `Some(None)` if it is never closed.
fn boxed(text: &str) -> Option<Option<&str>> {
    let rest = &text[BOX.find_iter(text).last()?.end()..];
    let Some(inside) = rest.strip_prefix('{') else {
        return Some(rest.split(['$', ' ', '\n']).next());
    };
    let (mut depth, mut escaped) = (1, false);
    let end = inside.find(|c| {
        if !escaped {
            depth += i32::from(c == '{') - i32::from(c == '}');
        }
        escaped = c == '\\' && !escaped;
        depth == 0
    });
    Some(end.map(|end| inside[..end].trim()))
}

fn last_group<'a>(pattern: &Pattern, text: &'a str) -> Option<&'a str> {
    let found = pattern.captures_iter(text).last()?;
    found.iter().skip(1).flatten().next().map(|group| group.as_str())
}

/// What follows the last of the marks that exist only to give an answer.
fn marked(text: &str) -> Option<&str> {
    [&TAGGED, &HASHES, &LAST_LINE].into_iter().find_map(|mark| last_group(mark, text))
}

/// The sentence after each phrase such as "the answer is", last first.
fn announced(text: &str) -> impl Iterator<Item = &str> {
    let ends: Vec<usize> = PHRASE.find_iter(text).map(|phrase| phrase.end()).collect();
    // A model that loops may announce thousands; only the last few can matter.
    ends.into_iter().rev().take(8).filter_map(|end| {
        let rest = text[end..].trim_start();
        let formula = FORMULA.find(rest).filter(|formula| formula.start() == 0);
        let line = &rest[..rest.find('\n').unwrap_or(rest.len()).max(formula.map_or(0, |f| f.end()))];
        let sentence = SENTENCE_END.find(line).map_or(line, |end| &line[..end.start()]);
        Some(sentence).filter(|sentence| !sentence.is_empty())
    })
}

/// The answer within a gold field, which may hold a whole worked solution.
pub fn gold_answer(field: &str) -> String {
    let field = field.trim();
    let worked = || announced(field).next().map(|answer| answer.trim_end_matches('.'));
    let answer = boxed(field).flatten().or_else(|| marked(field)).or_else(worked);
    number::plain(answer.unwrap_or(field).trim().to_owned())
}

/// The answer that a response gives.
pub(super) fn answer(response: &str, kind: &Kind) -> Option<String> {
    if let Some(contents) = boxed(response) {
        return read(contents?, kind);
    }
    let text = ascii(response);
    if let Some(mark) = marked(&text) {
        return in_statement(mark, kind).or_else(|| read(mark, kind));
    }
    announced(&text).find_map(|sentence| in_statement(sentence, kind)).or_else(|| in_prose(&text, kind))
}

/// An answer that stands alone, in its kind's own spelling.
pub(super) fn read(answer: &str, kind: &Kind) -> Option<String> {
    let spelt = match kind {
        Kind::Choice(options) => choice(answer, options),
        Kind::Boolean => boolean(&words(answer)).map(|truth| truth.to_string()),
        _ => None,
    };
    spelt.or_else(|| Some(answer.trim().to_owned()).filter(|answer| !answer.is_empty()))
}

/// The truth that a lower-case word names.
pub(super) fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "yes" => Some(true),
        "false" | "no" => Some(false),
        _ => None,
    }
}

/// The letter that a text starts with, or of the option that it spells out.
fn choice(text: &str, options: &[&str]) -> Option<String> {
    let letter = last_group(&LEADING_LETTER, &tidy(text)).map(str::to_uppercase);
    let listed =
        |letter: &String| options.is_empty() || usize::from(letter.as_bytes()[0] - b'A') < options.len();
    letter
        .filter(listed)
        .or_else(|| only_option(options, |option| tidy(option).to_lowercase() == tidy(text).to_lowercase()))
}

fn only_option(options: &[&str], fits: impl Fn(&str) -> bool) -> Option<String> {
    let mut fitting = (0..options.len()).filter(|&index| fits(options[index]));
    let first = fitting.next()?;
    fitting.next().is_none().then(|| choices::letter(first).to_string())
}

/// The one option that a text names, by letter or else in words. Naming several is no answer.
fn mentioned_choice(text: &str, options: &[&str]) -> Option<String> {
    let tidied = tidy(text);
    let mut letters = NAMED_LETTER
        .captures_iter(&tidied)
        .filter_map(|found| choice(found.iter().skip(1).flatten().next()?.as_str(), options));
    if let Some(first) = letters.next() {
        return letters.all(|letter| letter == first).then_some(first);
    }
    let text = format!(" {} ", words(text));
    only_option(options, |option| text.contains(&format!(" {} ", words(option))))
}

fn truth(text: &str) -> Option<String> {
    let found = TRUTH.captures_iter(text).last()?;
    let word = found.get(2).or(found.get(3))?.as_str().to_lowercase();
    Some((boolean(&word)? != found.get(1).is_some()).to_string())
}

fn last_number(text: &str) -> Option<String> {
    text.lines().rev().find_map(|line| Some(number::find_all(&tidy(line)).last()?.1.to_owned()))
}

/// The right side of the last formula in a text.
fn last_formula(text: &str) -> Option<String> {
    Some(last_group(&FORMULA, text)?.trim().to_owned())
}

/// The answer in a sentence whose job is to state it.
fn in_statement(sentence: &str, kind: &Kind) -> Option<String> {
    let tidied = tidy(sentence);
    let whole = || Some(sentence.trim().trim_end_matches(['.', '*', '!']).trim().to_owned());
    let leading_formula = || {
        let found = FORMULA.find(sentence).filter(|formula| formula.start() == 0)?;
        last_formula(found.as_str()).filter(|_| !sentence[found.end()..].contains(['$', '\\', '=']))
    };
    let numeric = || {
        let result = tidied.rsplit('=').next()?.trim_start();
        let (at, first) = number::find_all(result).next()?;
        if at > 0 {
            return last_group(&BOLD, sentence).and_then(last_number).or_else(|| last_number(result));
        }
        // What goes on as a formula is all one answer: 2\pi is not 2.
        let goes_on = result[first.len()..].trim_start().starts_with(['\\', '^', '+', '*', '/']);
        Some(if goes_on { result } else { first }.to_owned())
    };
    let is_formula = || tidied.starts_with(['\\', '-']) && !tidied.contains('=') && tidied.contains('\\');
    let answer = match kind {
        Kind::Choice(options) => choice(sentence, options).or_else(|| mentioned_choice(sentence, options)),
        Kind::Boolean => tidied.split([' ', ',']).next().and_then(truth).or_else(|| truth(&tidied)),
        Kind::Number => leading_formula().or_else(|| whole().filter(|_| is_formula())).or_else(numeric),
        Kind::Unknown => leading_formula().or_else(numeric).or_else(whole),
        Kind::Other => leading_formula().or_else(whole),
    };
    answer.filter(|answer| !answer.is_empty())
}

/// The answer in a response that marks none: the last thing of the right kind.
fn in_prose(text: &str, kind: &Kind) -> Option<String> {
    let text = text.trim();
    let (first_line, last_line) = (text.lines().next()?, text.lines().next_back()?);
    let bare = || Some(text.to_owned()).filter(|text| !text.contains('\n') && text.len() <= 200);
    let only_a_formula = || {
        bare().filter(|text| {
            !text.contains('=')
                && super::expression::value(&tidy(text), 0).is_some()
                && text.contains(['\\', '^'])
        })
    };
    match kind {
        Kind::Choice(options) => {
            let lists_options = !choices::listed(text).is_empty();
            let opening = || choice(first_line, options).filter(|_| !lists_options);
            let closing = || {
                mentioned_choice(last_line, options)
                    .filter(|_| choices::listed(text).is_empty() || choice(last_line, options).is_none())
            };
            opening().or_else(closing)
        }
        Kind::Boolean => tidy(first_line).split(' ').next().and_then(truth).or_else(|| truth(&tidy(text))),
        Kind::Number | Kind::Unknown => only_a_formula().or_else(|| last_number(text)),
        Kind::Other => {
            let one_formula = FORMULA.find_iter(text).count() == 1 || text.contains('\n');
            let list = || {
                BRACKETED
                    .find_iter(text)
                    .last()
                    .map(|list| list.as_str().to_owned())
                    .filter(|_| !text.contains('\\'))
            };
            let prose = text
                .split(' ')
                .filter(|word| word.len() > 1 && word.chars().all(char::is_alphabetic))
                .count()
                > 1;
            let inside =
                || last_formula(text).filter(|_| one_formula || prose).or_else(|| list().filter(|_| prose));
            inside().or_else(bare).or_else(|| last_number(text))
        }
    }
}

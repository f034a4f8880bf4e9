//! Finding the answer in a response. The gold answer's kind guides the search; its value never does.

use super::notation::{ascii, tidy, words};
use super::number::{self, Quantity};
use super::{Kind, expression, options};
use crate::text::{Pattern, pattern};

static BOX: Pattern = Pattern::new(|| pattern(r"\\(?:boxed|fbox)\b\s*"));
static BETWEEN_BOXES: Pattern =
    Pattern::new(|| pattern(r"^\}(?:[ $]|\\[()])*(?:,|and|or|, and)(?:[ $]|\\[()])*$"));
static TAGGED: Pattern = Pattern::new(|| pattern(r"(?s)<answer>(.*?)</answer>"));
static KEYED: Pattern = Pattern::new(|| pattern(r#""(?:final_)?answer"\s*:\s*(?:"([^"]*)"|([^\s,}\[]+))"#));
/// `####` is also a Markdown heading, so it must come before a number alone or on the last line.
static HASHES: Pattern =
    Pattern::new(|| pattern(r"####[ \t]*(?:([-$]*[0-9][0-9,./]*)[ \t!%]*\r?\n|([^\s#][^\n]*)\s*$)"));
static LAST_LINE: Pattern = Pattern::new(|| pattern(r"(?:^|\n)A:[ \t]*([^\n]+)\s*$"));
static PHRASE: Pattern = Pattern::new(|| {
    pattern(concat!(
        r"(?i)\b(?:answer|(?:correct|best) (?:option|choice))",
        r"(?: to (?:the|this|your) \w+)? (?:is|are|would be|should be|must be)\b[ :*]*",
        r"|(?:antwort|respuesta|réponse|ответ|jibu|উত্তর|సమాధానం|คำตอบ|答案|答え)",
        r"(?: (?:ist|lautet|es|est|ni)\b|คือ|是|为|は|[ *]*:)[ :*]*",
        r"|(?<heading>(?:(?m:^)[ #*]*|[.!] +\**|\b(?:final|correct) )answer[ *]*[:=][ *]*",
        r"|(?m:^#+ (?:final )?answer[ \r]*$))",
    ))
});
static END_TOKEN: Pattern = Pattern::new(|| pattern(r"<[|｜][^<>]{1,40}[|｜]>|</s>"));
static SENTENCE_END: Pattern = Pattern::new(|| pattern(r"[.!?]\s+\p{Lu}|。"));
static ASIDE: Pattern = Pattern::new(|| pattern(r"[,;] | \(| (?:since|because|as|which)\b"));
static LIST_ITEM: Pattern = Pattern::new(|| pattern(r"^\s*\n\s*1[.)] "));
static FORMULA: Pattern =
    Pattern::new(|| pattern(r"(?s)\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|\$([^\s$](?:[^$\n]*[^\s$])?)\$"));
/// What makes a number's neighbours part of it: a command, a power, a ratio or a variable.
static MORE_THAN_A_NUMBER: Pattern = Pattern::new(|| pattern(r"\\|[0-9]\^|[0-9]:[0-9]|[0-9][a-z\p{Greek}]$"));
static INEQUALITY: Pattern = Pattern::new(|| pattern(r"[<>]|!=|\\(?:le|ge|ne)q?\b"));
static BRACKETED: Pattern = Pattern::new(|| pattern(r"\[[^\[\]\n]*,[^\[\]\n]*\]"));
static TRUTH: Pattern =
    Pattern::new(|| pattern(r"(?i)(\bnot |n['’]t )?\b(true|false)\b|\b(yes|no)(?:[.,!]|$)"));

/// The contents of the box whose command ends at `start`; `None` if it is never closed.
fn contents(text: &str, start: usize) -> Option<&str> {
    let Some(inside) = text[start..].strip_prefix('{') else {
        return text[start..].split(['$', ' ', '\n']).next();
    };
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

/// The last box that is not empty, with those listed right before it; `Some(None)` if it never closes.
fn boxed(text: &str) -> Option<Option<String>> {
    let filled = |command: &regex::Match| !text[command.end()..].starts_with("{}");
    let mut commands: Vec<regex::Match> = BOX.find_iter(text).filter(filled).collect();
    let mut next = commands.pop()?;
    let Some(last) = contents(text, next.end()) else { return Some(None) };
    let mut items = vec![last.trim()];
    while let Some((command, item)) =
        commands.pop().and_then(|found| Some((found, contents(text, found.end())?)))
    {
        let gap = text.get(command.end() + 1 + item.len()..next.start());
        if !gap.is_some_and(|gap| BETWEEN_BOXES.is_match(gap)) {
            break;
        }
        items.insert(0, item.trim());
        next = command;
    }
    // One value in two forms is not a list.
    items.dedup_by_key(|item| super::compare::key(item));
    Some(Some(items.join(", ")))
}

fn last_group<'a>(pattern: &Pattern, text: &'a str) -> Option<&'a str> {
    let found = pattern.captures_iter(text).last()?;
    found.iter().skip(1).flatten().next().map(|group| group.as_str())
}

/// What follows the last of the marks that exist only to give an answer.
fn marked(text: &str) -> Option<&str> {
    [&TAGGED, &KEYED, &HASHES, &LAST_LINE].into_iter().find_map(|mark| last_group(mark, text))
}

/// The sentence after each phrase such as "the answer is", last first. With it comes whether the
/// phrase is a mere heading, which working may follow as well as an answer.
fn announced(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let phrases: Vec<regex::Captures> = PHRASE.captures_iter(text).collect();
    // A model that loops may announce thousands; only the last few can matter.
    phrases.into_iter().rev().take(8).filter_map(|phrase| {
        let rest = Some(&text[phrase.get(0)?.end()..]).filter(|rest| !LIST_ITEM.is_match(rest))?.trim_start();
        let formula_end =
            FORMULA.find(rest).filter(|formula| formula.start() == 0).map_or(0, |formula| formula.end());
        let line = &rest[..rest.find('\n').unwrap_or(rest.len()).max(formula_end)];
        let sentence = SENTENCE_END.find(line).map_or(line, |end| &line[..end.start()]);
        (!sentence.is_empty()).then_some((sentence, phrase.name("heading").is_some()))
    })
}

/// The answer within a gold field, which may hold a whole worked solution.
pub fn gold_answer(field: &str) -> String {
    let field = field.trim();
    let worked = || announced(field).next().map(|(answer, _)| answer.trim_end_matches('.'));
    let unboxed = || marked(field).or_else(worked).unwrap_or(field).trim().to_owned();
    number::plain(boxed(field).flatten().unwrap_or_else(unboxed))
}

/// The answer that a response gives. One `stated` apart from it counts only if it marks none itself.
pub(super) fn answer(response: &str, stated: Option<&str>, kind: &Kind) -> Option<String> {
    if let Some(contents) = boxed(response) {
        return read(&contents?, kind);
    }
    let text = ascii(&END_TOKEN.replace_all(response, ""));
    if let Some(mark) = marked(&text) {
        return in_statement(mark, kind).or_else(|| read(mark, kind));
    }
    let states_it = |&(sentence, heading): &(&str, bool)| {
        let wants_number = matches!(kind, Kind::Number | Kind::Unknown);
        !(heading
            && wants_number
            && tidy(sentence).starts_with(char::is_alphabetic)
            && sentence.contains(' '))
    };
    let announced = announced(&text).filter(states_it).find_map(|(sentence, _)| in_statement(sentence, kind));
    announced.or_else(|| stated.map_or_else(|| in_prose(&text, kind), |stated| read(stated, kind)))
}

/// An answer that stands alone, in its kind's own spelling.
pub(super) fn read(answer: &str, kind: &Kind) -> Option<String> {
    let spelt = match kind {
        Kind::Choice(options) => options::leading(answer, options),
        Kind::Boolean => boolean(&words(answer)).map(|truth| truth.to_string()),
        Kind::Number => among_words(&tidy(answer)),
        _ => None,
    };
    spelt.or_else(|| Some(answer.trim().to_owned()).filter(|answer| !answer.is_empty()))
}

/// The number in a text such as "USD 18", if words alone come before it.
fn among_words(text: &str) -> Option<String> {
    let (at, number) = number::find_all(text).next()?;
    let is_word = |word: &str| word.len() > 1 && word.chars().all(char::is_alphabetic) && word != "not";
    let wordy = text[..at].ends_with(' ') && text[..at].split_whitespace().all(is_word);
    (wordy && Quantity::parse(&text[at..]).is_some()).then(|| number.to_owned())
}

/// The truth that a lower-case word names.
pub(super) fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "yes" => Some(true),
        "false" | "no" => Some(false),
        _ => None,
    }
}

fn truths(text: &str) -> impl Iterator<Item = String> {
    TRUTH.captures_iter(text).filter_map(|found| {
        let word = found.get(2).or(found.get(3))?.as_str().to_lowercase();
        Some((boolean(&word)? != found.get(1).is_some()).to_string())
    })
}

/// A number in a tidied text; or all of the word that it is in, if that is a formula: 2\pi is not 2.
fn with_formula(text: &str, (at, number): (usize, &str)) -> String {
    let outside = |c: char| c == ' ' || c == '=' || !c.is_ascii() && !matches!(c, 'α'..='ω');
    let (before, after) = (&text[..at], &text[at + number.len()..]);
    let start = before.trim_end_matches(|c| !outside(c)).len();
    let word = &text[start..at + number.len() + after.find(outside).unwrap_or(after.len())];
    let word = word.trim_end_matches(['.', ',', ';', '!', '?']);
    if word != number && MORE_THAN_A_NUMBER.is_match(word) { word } else { number }.to_owned()
}

/// A line's last bold text with a digit, unless it is a label or a sum goes on after it.
fn bold_result(line: &str) -> Option<&str> {
    let parts: Vec<&str> = line.split("**").collect();
    let at = (1..parts.len() - 1).step_by(2).rfind(|&at| parts[at].contains(|c: char| c.is_ascii_digit()))?;
    let is_label = parts[at].ends_with(':') || parts[at + 1].starts_with(':');
    (!is_label && parts[at + 1..].iter().all(|rest| !rest.contains('='))).then_some(parts[at])
}

/// The last line's number in bold, else the last number.
fn last_number(text: &str) -> Option<String> {
    let in_line = |line: &str| {
        let line = tidy(line);
        number::find_all(&line).last().map(|found| with_formula(&line, found))
    };
    text.lines().rev().find_map(|line| bold_result(line).and_then(in_line).or_else(|| in_line(line)))
}

fn last_formula(text: &str) -> Option<String> {
    Some(last_group(&FORMULA, text)?.trim().to_owned())
}

/// The number that a sentence states: the one that it starts with, or the result of its sum.
fn stated_number(sentence: &str) -> Option<String> {
    let tidied = tidy(sentence);
    if INEQUALITY.is_match(&tidied) && !tidied.contains(">>") {
        return Some(tidied);
    }
    let leads = number::find_all(&tidied).next()?.0 == 0;
    let clause = ASIDE.find(&tidied).filter(|_| leads).map_or(&tidied[..], |aside| &tidied[..aside.start()]);
    let dangles = clause.ends_with(['+', '-', '*', '/', '=']) || clause.ends_with("\\times");
    let result = if dangles { &tidied } else { clause }.rsplit('=').next()?.trim();
    let is_formula = result.contains(['\\', '^', '+', '*']) && expression::value(result, 0).is_some();
    match number::find_all(result).next()? {
        _ if is_formula && Quantity::parse(result).is_none() => Some(result.to_owned()),
        first @ (0, _) => Some(with_formula(result, first)),
        _ => last_number(sentence),
    }
}

/// The answer in a sentence whose job is to state it.
fn in_statement(sentence: &str, kind: &Kind) -> Option<String> {
    let whole = || Some(sentence.trim().trim_end_matches(['.', '*', '!']).trim().to_owned());
    let leading_formula = || {
        let found = FORMULA.find(sentence).filter(|formula| formula.start() == 0)?;
        last_formula(found.as_str()).filter(|_| !sentence[found.end()..].contains(['$', '\\', '=']))
    };
    let answer = match kind {
        Kind::Choice(all) => options::leading(sentence, all).or_else(|| options::mentioned(sentence, all)),
        Kind::Boolean => {
            truths(tidy(sentence).split(' ').next()?).next().or_else(|| truths(&tidy(sentence)).last())
        }
        Kind::Number => leading_formula().or_else(|| stated_number(sentence)),
        Kind::Unknown => leading_formula().or_else(|| stated_number(sentence)).or_else(whole),
        Kind::Other => leading_formula().or_else(whole),
    };
    answer.filter(|answer| !answer.is_empty())
}

/// The answer in a response that marks none: the last thing of the right kind.
fn in_prose(text: &str, kind: &Kind) -> Option<String> {
    let text = Some(text.trim()).filter(|text| !text.is_empty())?;
    let bare = || Some(text.to_owned()).filter(|text| !text.contains('\n') && text.len() <= 200);
    let long_words = text.split(' ').filter(|word| word.len() > 1 && word.chars().all(char::is_alphabetic));
    let is_prose = long_words.count() > 1;
    match kind {
        Kind::Choice(all) => options::in_prose(text, all),
        Kind::Boolean => text.lines().rev().find_map(|line| truths(&tidy(line)).last()),
        Kind::Number | Kind::Unknown => {
            let is_formula = |text: &String| {
                !is_prose && text.contains('\\') && expression::value(&tidy(text), 0).is_some()
            };
            bare().filter(is_formula).or_else(|| last_number(text))
        }
        Kind::Other => {
            let one_formula = FORMULA.find_iter(text).count() == 1 || text.contains('\n');
            let list = || BRACKETED.find_iter(text).last().filter(|_| is_prose && !text.contains('\\'));
            let inside = last_formula(text).filter(|_| one_formula || is_prose);
            inside.or_else(|| Some(list()?.as_str().to_owned())).or_else(bare).or_else(|| last_number(text))
        }
    }
}

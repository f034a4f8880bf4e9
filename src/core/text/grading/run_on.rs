//! Finds where a response has answered its question and goes on to invent another, as base models do.

use std::collections::HashSet;

use super::notation::words;
use crate::text::Pattern;

static NEW_QUESTION: Pattern = pattern!(concat!(
    r"(?m)(?:^[ \t#*\[]*|[.!}] ?)(?:(?:Next|New|Another) )?(?:Q|[Qq]uestion|QUESTION|[Pp]roblem|Exercise|(?<example>Example)|Instruction|User|USER|user|Human|Frage|Pregunta|Задача|Вопрос",
    r"|Swali|问题|問題|প্রশ্ন|ప్రశ్న|โจทย์|คำถาม)(?: ?(?<number>[0-9]+)(?:\. |[ *]*[:：]|\]|[* ]*$)|[ *]*[:：]|\]|[* ]*$)",
    r"|You are an? (?:AI|helpful) assistant",
));

/// Whether a paragraph repeats the question: at least 3/4 of its words and all its numbers are the
/// question's.
fn restates(paragraph: &str, question: &str) -> bool {
    let [paragraph, question] = [paragraph, question].map(words);
    let asked: HashSet<&str> = question.split(' ').collect();
    let (known, new): (Vec<&str>, Vec<&str>) = paragraph.split(' ').partition(|word| asked.contains(word));
    known.len() >= 3 * new.len() && !new.iter().any(|word| word.contains(|c: char| c.is_ascii_digit()))
}

/// The byte offset at which a response begins a new question after giving an answer, if it does.
///
/// `has_answer(text, must_be_marked)` says whether a text gives an answer. A response may restate its
/// question or ask itself sub-questions; in those cases only an explicitly marked answer ends it.
pub fn find(response: &str, question: &str, has_answer: impl Fn(&str, bool) -> bool) -> Option<usize> {
    let mut asks_itself = false;
    for heading in NEW_QUESTION.captures_iter(response).take(16) {
        let whole = heading.get_match();
        let start = whole.start() + usize::from(whole.as_str().starts_with('}'));
        if heading.name("number").is_some_and(|number| number.as_str() == "1")
            && !has_answer(&response[..start], true)
        {
            return None;
        }
        let paragraph = response[whole.end()..].trim_start().lines().next().unwrap_or_default();
        let is_restated = restates(paragraph, question);
        let may_be_working = heading.name("example").is_some();
        if has_answer(&response[..start], asks_itself || is_restated || may_be_working) {
            return Some(start);
        }
        asks_itself |= !is_restated;
    }
    None
}

//! Which option of a multiple-choice question a text picks.

use super::notation::{tidy, words};
use crate::text::{Pattern, choices, pattern};

static LEADING: Pattern = Pattern::new(|| {
    pattern(concat!(
        r"^(?:(?i:option|choice) )?(?:[(\[] ?([a-zA-Z]) ?[)\]]|([a-zA-Z])(?:[.):]|$)",
        r"|([B-HJ])[ ,]|(A)(?:,| (?:because|since|as|is|-))|([A-J])[^\x00-\x7F])",
    ))
});
static NAMED: Pattern = Pattern::new(|| {
    pattern(concat!(
        r"\(([a-jA-J])\)|\b(?i:option|choice) ([A-J])\b|\bis ([A-J])(?:[.)]|$)|(?:^| )([A-J])\)",
        r"|\b([A-J]) is (?:the )?(?:correct|right|best|answer)|选([A-J])",
    ))
});
static SEVERAL: Pattern =
    Pattern::new(|| pattern(r"^\(?[A-J]\)? ?(?:,|/|&| or | and ) ?\(?[A-J](?:[).,]|$)"));
static DENIAL: Pattern = Pattern::new(|| {
    pattern(r"(?i)^not\b|\b(?:is|are|be) (?:not|wrong|incorrect)\b|\bisn['’]t\b|\bcannot be\b")
});

fn only_option(options: &[&str], fits: impl Fn(usize, &str) -> bool) -> Option<String> {
    let mut fitting = (0..options.len()).filter(|&index| fits(index, options[index]));
    let first = fitting.next()?;
    fitting.next().is_none().then(|| choices::letter(first).to_string())
}

fn letter(found: &regex::Captures, options: &[&str]) -> Option<String> {
    let letter = found.iter().skip(1).flatten().next()?.as_str().to_uppercase();
    (options.is_empty() || usize::from(letter.as_bytes()[0] - b'A') < options.len()).then_some(letter)
}

/// The letter that a text starts with, or of the option that it spells out.
pub fn leading(text: &str, options: &[&str]) -> Option<String> {
    let text = Some(tidy(text)).filter(|text| !SEVERAL.is_match(text))?;
    let spelt = |index: usize, option: &str| {
        let lettered = text.strip_prefix(choices::letter(index)).and_then(|rest| rest.strip_prefix(' '));
        [Some(text.as_str()), lettered]
            .into_iter()
            .flatten()
            .any(|said| said.eq_ignore_ascii_case(&tidy(option)))
    };
    LEADING.captures(&text).and_then(|found| letter(&found, options)).or_else(|| only_option(options, spelt))
}

/// The one option that a text names, by letter or else in words. To name several, or to deny one,
/// is to pick none.
pub fn mentioned(text: &str, options: &[&str]) -> Option<String> {
    let text = Some(tidy(text)).filter(|text| !DENIAL.is_match(text) && !SEVERAL.is_match(text))?;
    let mut letters = NAMED.captures_iter(&text).filter_map(|found| letter(&found, options));
    if let Some(first) = letters.next() {
        return letters.all(|letter| letter == first).then_some(first);
    }
    let text = format!(" {} ", words(&text));
    only_option(options, |_, option| text.contains(&format!(" {} ", words(option))))
}

/// The option in a response that announces none: by its last line, else by its first.
pub fn in_prose(text: &str, options: &[&str]) -> Option<String> {
    let (first, last) = (text.lines().next()?, text.lines().next_back()?);
    // Lines that go through the options one by one pick none of them.
    let goes_through = !choices::listed(text).is_empty();
    let opening = |line: &str| leading(line, options).filter(|_| !goes_through && !DENIAL.is_match(line));
    let is_letter = tidy(last).len() <= 3;
    let closing = match leading(last, options) {
        Some(letter) if is_letter => Some(letter),
        Some(_) if goes_through => None,
        _ => mentioned(last, options),
    };
    closing.or_else(|| opening(first))
}

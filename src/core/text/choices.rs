//! The lettered options of a multiple-choice question.

use super::Pattern;

static OPTION: Pattern = pattern!(r"(?m)^[ \t]*\(?([A-Z])[.):][ \t]*(.*)$");

static INLINE_OPTION: Pattern = pattern!(r"(?:^|\s)\(?([a-zA-Z])(?: ?\)|[.:]\B)");

/// The most options that a question may have: one for each letter from A to Z.
pub const MOST: usize = 26;

/// The letter of the option at `index`, which is below [`MOST`].
pub fn letter(index: usize) -> char {
    char::from(b'A' + index as u8)
}

/// The question with its options below it.
pub fn render(question: &str, options: &[String]) -> String {
    let line = |(index, option)| format!("\n({}) {option}", letter(index));
    format!("{question}\nChoices:{}", options.iter().enumerate().map(line).collect::<String>())
}

/// The texts of the options that a question lists on separate lines: the last sequence of two or more lines
/// that are lettered from A. Empty if there is no such sequence.
pub fn listed(question: &str) -> Vec<&str> {
    let mut options = Vec::new();
    for (_, [mark, text]) in OPTION.captures_iter(question).map(|line| line.extract()) {
        if mark == "A" {
            options.clear();
        }
        if options.len() < MOST && mark.starts_with(letter(options.len())) {
            options.push(text.trim());
        }
    }
    if options.len() < 2 { Vec::new() } else { options }
}

/// The texts of the options within one line, as in `A) Mars B) Jupiter` or `(a) 2, (b) 3`. Empty unless there
/// are at least two.
pub fn inline(text: &str) -> Vec<&str> {
    let mut marks: Vec<regex::Match> = Vec::new();
    for found in INLINE_OPTION.captures_iter(text) {
        let mark = found[1].to_uppercase();
        if mark == "A" && marks.len() < 2 {
            marks.clear();
        }
        if marks.len() < MOST && mark.starts_with(letter(marks.len())) {
            marks.push(found.get_match());
        }
    }
    let ends = marks.iter().skip(1).map(regex::Match::start).chain([text.len()]);
    let option =
        |(mark, end): (&regex::Match, usize)| text[mark.end()..end].trim().trim_end_matches([',', ';', ' ']);
    if marks.len() < 2 { Vec::new() } else { marks.iter().zip(ends).map(option).collect() }
}

//! The lettered options of a multiple-choice question.

use super::{Pattern, pattern};

static OPTION: Pattern = Pattern::new(|| pattern(r"(?m)^[ \t]*\(?([A-Z])[.):][ \t]*(.*)$"));

/// The most options that a question may have: one a letter.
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

/// The last run of two or more lines in a question that are lettered from A.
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

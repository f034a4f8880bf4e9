//! Removing the differences in notation that carry no meaning.

use unicode_normalization::UnicodeNormalization;

use crate::text::{Pattern, pattern};

static DIGIT: Pattern = Pattern::new(|| pattern(r"^\p{Nd}$"));
/// As in 5万7500, which is 57,500.
static MYRIADS: Pattern = Pattern::new(|| pattern(r"([0-9])[万萬]([0-9]{1,4})"));
static NEGATIVE: Pattern = Pattern::new(|| pattern(r"\bnegative ([0-9])"));
static STYLE: Pattern = Pattern::new(|| {
    pattern(r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it|sf)|mbox|operatorname|boldsymbol)\s*\{([^{}]*)\}")
});
static UNIT: Pattern = Pattern::new(|| {
    pattern(
        r"([\d})]|\\pi)(?:\s*\\(?:text|textrm|mathrm|mbox)\s*\{[\s\p{L}./]*\}(?:\^\{?-?\d\}?)?\s*/?)+\s*$",
    )
});
static SCALE_OR_CONSTANT: Pattern =
    Pattern::new(|| pattern(r"(?i)\b(?:thousand|million|billion|trillion|percent)\b|\{\s*[ie]\s*\}"));
static SPACING: Pattern = Pattern::new(|| {
    pattern(r"\\\\|\\(?:left|right|displaystyle|q?quad|[bB]igg?[lr]?)\b\.?|\\[,;: ()\[\]]|~")
});
static SILENT: Pattern = Pattern::new(|| {
    pattern(r"\\!\s*|\^\s*\{?\s*\\circ\s*\}?|\\degree|°|\\?\$|\p{Sc}|\*\*|`|\\(?:euro|pounds)\b")
});

/// The value of a decimal digit of any script. Unicode keeps each script's in one run from zero.
fn digit(c: char) -> Option<u32> {
    let is_digit = |c: char| c.is_numeric() && DIGIT.is_match(c.encode_utf8(&mut [0; 4]));
    is_digit(c).then(|| {
        let before = (0..c as u32).rev().map_while(char::from_u32).take_while(|&c| is_digit(c));
        before.count() as u32 % 10
    })
}

/// Spells digits, signs and mathematical symbols in ASCII or LaTeX; other text stays.
pub fn ascii(text: &str) -> String {
    let mut spelt = String::with_capacity(text.len());
    let is_raised = |c: char| "⁰¹²³⁴⁵⁶⁷⁸⁹⁻".contains(c);
    for (at, c) in text.char_indices() {
        match c {
            _ if c.is_ascii() => spelt.push(c),
            '−' | '–' | '‐' | '‑' => spelt.push('-'),
            '\u{a0}' | '\u{2009}' | '\u{202f}' => spelt.push(' '),
            '٫' => spelt.push('.'),
            '٬' => spelt.push(','),
            '٪' => spelt.push('%'),
            '×' | '·' | '⋅' => spelt.push_str("\\times "),
            '÷' | '⁄' => spelt.push('/'),
            'π' => spelt.push_str("\\pi "),
            '√' => spelt.push_str("\\sqrt "),
            '∞' => spelt.push_str("\\infty "),
            '±' => spelt.push_str("\\pm "),
            '∪' => spelt.push_str("\\cup "),
            '≤' => spelt.push_str("\\le "),
            '≥' => spelt.push_str("\\ge "),
            '≈' => spelt.push_str("\\approx "),
            _ if is_raised(c) => {
                spelt.extend((!text[..at].ends_with(is_raised)).then_some('^'));
                spelt.extend(c.nfkc().map(|c| if c == '−' { '-' } else { c }));
            }
            '¼'..='¾' | '⅐'..='⅞' => {
                spelt.push(' ');
                spelt.extend(c.nfkc().map(|c| if c == '⁄' { '/' } else { c }));
            }
            // A full-width comma separates clauses, never thousands.
            '，' => spelt.push_str(", "),
            '！'..='～' => spelt.extend(c.nfkc()),
            _ => spelt.push(digit(c).and_then(|value| char::from_digit(value, 10)).unwrap_or(c)),
        }
    }
    let joined =
        MYRIADS.replace_all(&spelt, |found: &regex::Captures| format!("{}{:0>4}", &found[1], &found[2]));
    NEGATIVE.replace_all(&joined, "-$1").into_owned()
}

/// An answer without delimiters, styles, spacing, currency, degrees, a typeset unit or a full stop.
pub fn tidy(answer: &str) -> String {
    let text = ascii(answer).replace("{,}", ",").replace("\\%", "%");
    let text = text.replace("\\dfrac", "\\frac").replace("\\tfrac", "\\frac");
    let text = text.replace("\\cfrac", "\\frac");
    let text =
        SPACING.replace_all(&text, |found: &regex::Captures| if &found[0] == "\\\\" { "\\\\" } else { " " });
    let text = SILENT.replace_all(&text, "");
    let mut text = text
        .trim_start_matches(['*', ' ', '\n'])
        .trim_end()
        .trim_end_matches(['.', '。', ' ', '*'])
        .to_owned();
    if UNIT.find(&text).is_some_and(|unit| !SCALE_OR_CONSTANT.is_match(unit.as_str())) {
        text = UNIT.replace(&text, "$1").into_owned();
    }
    for _ in 0..2 {
        text = STYLE.replace_all(&text, " $1 ").into_owned();
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// An answer as lower-case words, without quotes, brackets or commas around them.
pub fn words(answer: &str) -> String {
    let text: String = tidy(answer).to_lowercase().nfc().collect();
    let words = text.split_whitespace().map(|word| word.trim_matches(|c| "\"'“”‘’()[]{}.,;:*".contains(c)));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

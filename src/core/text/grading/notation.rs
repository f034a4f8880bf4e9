//! Normalises the notation of answers, by removing the differences that carry no meaning.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use crate::text::{Pattern, pattern};

static DIGIT: Pattern = pattern!(r"^\p{Nd}$");
/// Numbers with the Chinese or Japanese sign for ten thousand, as in 5万7500, which is 57,500.
static MYRIADS: Pattern = pattern!(r"([0-9])[万萬]([0-9]{1,4})");
static NEGATIVE: Pattern = pattern!(r"\bnegative ([0-9])");
static STYLE: Pattern = pattern!(
    r"\\(?:text(?:bf|it|rm|normal)?|math(?:rm|bf|it|sf)|mbox|operatorname|boldsymbol)\s*\{([^{}]*)\}"
);
/// A short unit whose letters could be taken for variables without their `\text`, as in `5 \text{ kN}`.
static SHORT_UNIT: Pattern = pattern!(r"^(?:[A-Zmgshlt]|[a-zA-Z]{2,3})(?:[./ ][\p{L}./ ]*)?$");
static SHORT_WORD: Pattern =
    pattern!(r"^(?:or|and|to|pi|mod|if|is|for|not|but|ln|log|sin|cos|tan|exp|d[txyz])\b");
static ENDS_IN_VALUE: Pattern = pattern!(r"(?:[0-9][})]*|\\pi\}*) *$");
static FORMULA: Pattern =
    pattern!(r"(?s)\\\\|\\\$|\$\$(.+?)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|\$((?:\\[^\n]|[^$\n\\]){1,500})\$");
static SPACING: Pattern =
    pattern!(r"\\\\|\\(?:left|right|displaystyle|q?quad|[bB]igg?[lr]?)\b\.?|\\[,;: ()\[\]]|~");
/// Pairs of a pattern for a symbol's alternative spellings and the canonical spelling that replaces them.
static SYNONYMS: LazyLock<[(Regex, &str); 13]> = LazyLock::new(|| {
    [
        (r"\\!\s*|\*\*|`|</?(?:b|i|u|em|strong|span|p)>", ""),
        (r"\{,\}", ","),
        (r"\\%", "%"),
        (r"\\[dtc]frac", r"\frac"),
        (r"\^\s*(?:\{\s*\\circ\s*\}|\\circ\b)|\\degree\b", "°"),
        (r"\\\$|\b[A-Z]{1,3}\$\b", "$$"),
        (r"\\euro\b", "€"),
        (r"\\pounds\b", "£"),
        (r"\\lt(\b|[0-9])", "<$1"),
        (r"\\gt(\b|[0-9])", ">$1"),
        (r"\\leq(?:slant|q)?|<=", r"\le "),
        (r"\\geq(?:slant|q)?|>=", r"\ge "),
        // After a digit, ! is a factorial.
        (r"\\neq|\\not ?=|([^0-9)])!=", r"$1\ne "),
    ]
    .map(|(spellings, symbol)| (pattern(spellings), symbol))
});
static CURRENCY: Pattern = pattern!(r"\p{Sc}");

/// Whether `word` is one of the words of `list`, which white space separates.
pub fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// The `most` bytes of text before the byte offset `at`, extended so that no character is cut.
pub fn text_before(text: &str, at: usize, most: usize) -> &str {
    &text[text.floor_char_boundary(at.saturating_sub(most))..at]
}

/// Applies the rules in order. Each rule is a pattern and the replacement for all of its matches.
pub fn rewrite(mut text: String, rules: &[(Regex, &str)]) -> String {
    for (rule, replacement) in rules {
        if let std::borrow::Cow::Owned(changed) = rule.replace_all(&text, *replacement) {
            text = changed;
        }
    }
    text
}

/// Whether a character is the sign of a currency.
pub fn is_currency(c: char) -> bool {
    c == '$' || !c.is_ascii() && CURRENCY.is_match(c.encode_utf8(&mut [0; 4]))
}

/// A formula between dollars, `\(` and `\)`, or `\[` and `\]`.
pub struct Formula {
    /// The formula's byte range with its delimiters.
    pub outer: Range<usize>,
    /// The formula's byte range without its delimiters.
    pub inner: Range<usize>,
}

/// The formulas in a text. The text between the dollar signs of two prices is not taken for a formula.
pub fn formulas(text: &str) -> Vec<Formula> {
    let (mut formulas, mut from) = (Vec::new(), 0);
    while let Some(found) = FORMULA.captures_at(text, from) {
        let outer = found.get_match().range();
        from = outer.end;
        let Some(inner) = found.iter().skip(1).flatten().next() else { continue };
        let (inside, after) = (inner.as_str(), &text[outer.end..]);
        let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
        let is_price = starts_with_digit(after)
            || inside.ends_with(' ')
                && (starts_with_digit(inside) || starts_with_digit(after.trim_start_matches(' ')));
        if found.get(4).is_some() && is_price {
            from = outer.start + 1;
        } else {
            formulas.push(Formula { outer, inner: inner.range() });
        }
    }
    formulas
}

fn without_delimiters(text: &str) -> String {
    let (mut bare, mut from) = (String::with_capacity(text.len()), 0);
    for Formula { outer, inner } in formulas(text) {
        bare.extend([&text[from..outer.start], &text[inner]]);
        from = outer.end;
    }
    bare + &text[from..]
}

/// Unwraps `\text{…}` and similar style commands. A short unit after a value keeps its `\text`.
fn without_styles(text: &str) -> String {
    let unwrapped = STYLE.replace_all(text, |found: &regex::Captures| {
        let (before, inside) = (&text[..found.get_match().start()], found[1].trim());
        let is_unit =
            SHORT_UNIT.is_match(inside) && !SHORT_WORD.is_match(inside) && ENDS_IN_VALUE.is_match(before);
        if is_unit { format!(" \\text{{{inside}}}") } else { format!(" {inside} ") }
    });
    unwrapped.into_owned()
}

/// The value of a decimal digit of any script. Unicode encodes each script's digits consecutively from zero.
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
            '∩' => spelt.push_str("\\cap "),
            '∈' => spelt.push_str("\\in "),
            '≤' | '⩽' | '≦' => spelt.push_str("\\le "),
            '≥' | '⩾' | '≧' => spelt.push_str("\\ge "),
            '≠' => spelt.push_str("\\ne "),
            '℃' | '℉' => spelt.extend(c.nfkc()),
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

/// Tidies an answer: removes formula delimiters, style commands, extra spacing and a final full stop, and
/// gives each symbol one spelling.
pub fn tidy(answer: &str) -> String {
    let text = rewrite(without_delimiters(&ascii(answer)), SYNONYMS.as_slice());
    let text =
        SPACING.replace_all(&text, |found: &regex::Captures| if &found[0] == "\\\\" { "\\\\" } else { " " });
    let text = without_styles(&without_styles(&text));
    let text = text.trim_start_matches(['*', ' ', '\n']).trim_end().trim_end_matches(['.', '。', ' ', '*']);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// An answer as lower-case words, without quotes, brackets, commas or signs of currency and degrees around
/// them.
pub fn words(answer: &str) -> String {
    let text: String = STYLE.replace_all(&tidy(answer), " $1 ").to_lowercase().nfc().collect();
    let is_edge = |c: char| "\"'“”‘’()[]{}.,;:*°".contains(c) || is_currency(c);
    let words = text.split_whitespace().map(|word| word.trim_matches(is_edge));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

//! Rewrites numbers and arithmetic that are spelt in words as digits and operators.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use text2num::{Language, replace_numbers_in_text, text2digits};

use super::notation::rewrite;
use crate::text::{Pattern, pattern};

const SMALL: &str = "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|thirteen|fourteen|fifteen|\
    sixteen|seventeen|eighteen|nineteen|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety";
const LARGE: &str = "hundred|thousand|million|billion";
/// A pattern for the name of each denominator from 2 on, separated by spaces.
const PARTS: &str =
    "hal(?:f|ves) thirds? (?:fourths?|quarters?) fifths? sixths? sevenths? eighths? ninths? tenths?";
/// An operand of arithmetic in words: a number, an expression in brackets, `pi`, or a common variable.
const OPERAND: &str = r"-?[0-9]+(?:[.,][0-9]+)*|\([^()]*\)|pi\b|[knxyz]\b";

static CARDINAL: Pattern = pattern!(&format!(
    r"(?i)\b(?:a (?:{LARGE})|{SMALL})(?:(?:[ -]| and | point )(?:{SMALL}|{LARGE}))*\b(?:[ -](?<part>{})\b)?",
    PARTS.replace(' ', "|")
));
/// After one of these words, or for "one" before a match of `PRONOUN`, a number word refers to things that
/// were named earlier ("the two", "one of") and is not a value.
static DETERMINER: Pattern =
    pattern!(r"(?i)\b(?:the|this|that|these|those|all|both|each|every|no|any|which|first|last|only|other) $");
static PRONOUN: Pattern =
    pattern!(r"^ (?:of|another|can|could|may|might|must|should|would|gets|has|is|that|who|more|by)\b");
static PART: LazyLock<Vec<Regex>> =
    LazyLock::new(|| PARTS.split(' ').map(|name| pattern(&format!("(?i)^{name}$"))).collect());
static FRACTION: Pattern =
    pattern!(r"\b([0-9]+) (halves|thirds?|fourths|fifths|sixths|sevenths|eighths|ninths|tenths)\b");
static HUNDREDS: Pattern = pattern!(r"(?i)\b([0-9]+) hundred\b(?: (?:and )?([0-9]{1,2})\b)?");
static ARITHMETIC: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    let rules = [
        (r"\b([0-9]+) and (?:a half|1/2)\b", "$1 1/2"),
        (r"\b([0-9]+) and a quarter\b", "$1 1/4"),
        (r"\b([0-9]+) and ([0-9]/[0-9]+)\b", "$1 $2"),
        (r"^(?:a )?half$", "1/2"),
        (r"\ba dozen\b", "12"),
        (r"\b([0-9]+) hundredths?\b", "$1/100"),
        (r"\b([0-9]+) thousandths?\b", "$1/1000"),
        (r"\b([0-9]{1,2}) in ([0-9]{1,3})($| chance)", "$1/$2$3"),
        (r"(\p{Sc}[0-9.]+)k\b", "$1 thousand"),
        (r"([0-9] (?:[cmk]?m|ft))([23])\b", "$1^$2"),
        (r"\b([0-9.]+)( ?°[CF]?| degrees?) below (?:zero|0)\b", "-$1$2"),
        (r"([0-9]) ?([ap])\.m\b", "$1 ${2}m"),
        (r"(?:the )?(?:square |\b)root (?:of )?(#)", "sqrt($1)"),
        (r"(?:the )?cube sqrt\((#)\)", r"\sqrt[3]{$1}"),
        (r"\bhalf (?:of )?(#)", "$1/2"),
        (r"\btwice (#)", "2 * $1"),
        (r"([0-9)]) squared\b", "$1^2"),
        (r"([0-9)]) cubed\b", "$1^3"),
        (r"([0-9]+) factorial\b", "($1)!"),
        (
            r"([0-9)]) (?:raised )?to the (?:power (?:of )?(#)|([0-9]+)(?:st|nd|rd|th)(?: power)?)",
            "$1^{$2$3}",
        ),
        (r"([0-9)]|pi) plus or minus (#|sqrt)", r"$1 \pm $2"),
        (r"([0-9)]|pi) plus (#|sqrt)", "$1 + $2"),
        (r"([0-9)]|pi) minus ([knxyz])\b", "$1 - $2"),
        (r"([0-9)]|pi) minus (#|sqrt)", "$1 + -$2"),
        (r"([0-9)]|pi) (?:times|multiplied by) (#|sqrt)", "$1 * $2"),
        (r"([0-9)]|pi) (?:divided by|out of) (#|sqrt)", "$1/$2"),
        // In "50 over 3 days" nothing is divided.
        (r"([0-9)]|pi) over (#)($|[^ 0-9])", "$1/$2$3"),
        (r"\bplus or minus ([0-9])", r"\pm $1"),
        (r"\b(?:minus|negative) (\p{Sc}?[0-9]|\\|sqrt|pi\b)", "-$1"),
    ];
    let compile =
        |(rule, rewritten): (&str, _)| (pattern(&format!("(?i){}", rule.replace('#', OPERAND))), rewritten);
    rules.into_iter().map(compile).collect()
});

fn denominator(name: &str) -> usize {
    2 + PART.iter().position(|part| part.is_match(name)).unwrap_or(0)
}

/// Rewrites a tidied text's English cardinals and fractions as digits: "twenty-one" becomes 21, and "two
/// thirds" 2/3.
pub fn in_digits(text: &str) -> Cow<'_, str> {
    CARDINAL.replace_all(text, |found: &Captures| {
        let whole = found.get_match();
        let (before, after) = (&text[..whole.start()], &text[whole.end()..]);
        let is_one = whole.as_str().eq_ignore_ascii_case("one");
        if DETERMINER.is_match(before) || is_one && PRONOUN.is_match(after) || after.starts_with(['-', '\''])
        {
            return whole.as_str().to_owned();
        }
        let part = found.name("part");
        let cardinal = text[whole.start()..part.map_or(whole.end(), |part| part.start() - 1)].to_lowercase();
        let cardinal = cardinal.strip_prefix("a ").map_or(cardinal.clone(), |rest| format!("one {rest}"));
        let digits = replace_numbers_in_text(&cardinal, &Language::english(), 0.0);
        part.map_or(digits.clone(), |part| format!("{digits}/{}", denominator(part.as_str())))
    })
}

/// Rewrites a tidied text's arithmetic words as operators: "minus 5" becomes -5, and "5 squared" 5^2.
pub fn in_signs(text: &str) -> String {
    let text =
        FRACTION.replace_all(text, |found: &Captures| format!("{}/{}", &found[1], denominator(&found[2])));
    let hundreds =
        |found: &Captures| format!("{}{:0>2}", &found[1], found.get(2).map_or("", |rest| rest.as_str()));
    rewrite(HUNDREDS.replace_all(&text, hundreds).into_owned(), ARITHMETIC.as_slice())
}

/// Rewrites a tidied text's English number words and arithmetic as digits and operators. A text that is just
/// one number word may also be German, Spanish or French.
pub fn spell_out(text: &str) -> String {
    let is_short = text.len() < 80 && text.chars().all(|c| c.is_alphabetic() || " -".contains(c));
    let foreign = [Language::german, Language::spanish, Language::french].into_iter().filter(|_| is_short);
    let mut digits = foreign.filter_map(|language| text2digits(&text.to_lowercase(), &language()).ok());
    // 11 is excluded, because the Spanish "once" and the German "elf" are English words too.
    let digits = digits.find(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()) && digits != "11");
    digits.unwrap_or_else(|| in_signs(&in_digits(text)))
}

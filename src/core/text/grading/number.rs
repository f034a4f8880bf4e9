//! Numbers as people write them in prose.

use regex::Captures;

use super::notation::{is_currency, tidy};
use super::unit::{self, Unit};
use super::value::Value;
use crate::text::{Pattern, pattern};

/// Digits with thousands separators: groups of three, or groups of two as in India's `1,00,000`.
const GROUPED: &str = concat!(
    r"[1-9][0-9]{0,2}(?:(?:,[0-9]{2})*(?:,[0-9]{3})+(?:\.[0-9]+)?",
    r"|(?:[ '][0-9]{3})+(?:[.,][0-9]+)?",
    r"|(?:\.[0-9]{3})+,[0-9]+|(?:\.[0-9]{3}){2,})",
);
/// Digits with a decimal point or comma.
const UNGROUPED: &str = r"[0-9]+(?:[.,][0-9]+)?|\.[0-9]+";

fn number_pattern(digits: &str) -> regex::Regex {
    pattern(&format!(
        r"(?x)(?<sign>-\x20?(?<currency>\p{{Sc}})?)?
        (?: (?:(?<whole>[0-9]+)\x20?)?\\frac\{{(?<over>[0-9]+)\}}\{{(?<under>[0-9]+)\}}
          | (?:(?<whole2>[0-9]+)\x20)?(?<over2>[0-9]+)/(?<under2>[0-9]+)
          | (?<digits>(?-x:{digits}))
            (?: [eE](?<power>[-+]?[0-9]+)
              | \x20*(?:\\times|\\cdot|[x*])\x20*10\^(?:\{{(?<power2>[-+]?[0-9]+)\}}|\((?<power3>[-+]?[0-9]+)\)|(?<power4>[-+]?[0-9]+)) )? )
        (?<scale>\x20?(?:%|(?i:per\x20?cent|dozens?|thousand|million|billion|trillion)\b|[万萬億亿]))?"
    ))
}

static NUMBER: Pattern = Pattern::new(|| number_pattern(&format!("{GROUPED}|{UNGROUPED}")));
static UNGROUPED_NUMBER: Pattern = Pattern::new(|| number_pattern(UNGROUPED));

/// The first number at or after the byte offset `from`. If another digit follows the last group of three, as
/// in `12 3456`, the digits are read again as ungrouped.
fn number_from(text: &str, from: usize) -> Option<Captures<'_>> {
    let found = NUMBER.captures_at(text, from)?;
    let goes_on = text[found.get_match().end()..].starts_with(|c: char| c.is_ascii_digit());
    if goes_on { UNGROUPED_NUMBER.captures_at(text, from) } else { Some(found) }
}

/// A number that was written out, perhaps with a unit.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantity {
    /// The number's value, before `scale` is applied.
    pub value: Value,
    /// The factor that follows the number: 1/100 for a per cent sign, 10^6 for "million", and so on.
    pub scale: Option<Value>,
    /// The number's digits in plain form, such as `1250.5`; `None` for a fraction or scientific notation.
    pub decimal: Option<String>,
    /// The value with the roles of dot and comma swapped, if the number is ambiguous, as `1,250` is.
    pub swapped: Option<Value>,
    /// The number's unit, including any currency sign before the number.
    pub unit: Unit,
    /// The number as it was written, without its unit.
    pub written: String,
}

/// Returns `digits` in plain form, with a decimal point and no thousands separators. For an ambiguous number
/// such as `1,250` or `1.250`, also returns the value with dot and comma swapped.
fn decimal(digits: &str) -> (String, Option<Value>) {
    let digits = digits.replace([' ', '\''], "");
    let (whole, fraction, ambiguous) = match digits.rfind([',', '.']) {
        None => (digits.as_str(), "", false),
        Some(at) => {
            let (head, mark, tail) = (&digits[..at], &digits[at..=at], &digits[at + 1..]);
            let grouped = tail.len() == 3 && (1..=3).contains(&head.len()) && !head.starts_with('0');
            let thousands = head.contains(mark) || (mark == "," && grouped);
            if thousands { (digits.as_str(), "", grouped) } else { (head, tail, grouped) }
        }
    };
    let whole = whole.replace([',', '.'], "");
    let swapped = match fraction {
        "" => digits.replace(',', "."),
        _ => format!("{whole}{fraction}"),
    };
    let whole = match whole.trim_start_matches('0') {
        "" => "0",
        whole => whole,
    };
    let plain = format!("{whole}.{}", fraction.trim_end_matches('0'));
    (plain.trim_end_matches('.').to_owned(), ambiguous.then(|| Value::decimal(&swapped)).flatten())
}

fn scale(word: &str) -> Value {
    match word.trim().to_lowercase().as_str() {
        "dozen" | "dozens" => Value::whole(12),
        "thousand" => Value::whole(1000),
        "万" | "萬" => Value::whole(10_000),
        "million" => Value::whole(1_000_000),
        "億" | "亿" => Value::whole(100_000_000),
        "billion" => Value::whole(1_000_000_000),
        "trillion" => Value::whole(1_000_000_000_000_i64),
        _ => Value::ratio(1, 100),
    }
}

impl Quantity {
    /// Reads a tidied answer that is one number, perhaps with a unit.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let unsigned = text.trim_start_matches(is_currency);
        let (currency, text) = (&text[..text.len() - unsigned.len()], unsigned.trim_start());
        text.starts_with(|c: char| c.is_ascii_digit() || "-.\\".contains(c)).then_some(())?;
        let found = number_from(text, 0).filter(|found| found.get_match().start() == 0)?;
        let (written, rest) = text.split_at(found.get_match().end());
        let part = |names: &[&str]| names.iter().find_map(|name| found.name(name)).map(|part| part.as_str());
        let (mut plain, mut swapped) = (None, None);
        let magnitude = match (part(&["digits"]), part(&["power", "power2", "power3", "power4"])) {
            (Some(digits), Some(power)) => {
                Value::decimal(&decimal(digits).0)?
                    * Value::whole(10).power(&Value::whole(power.parse::<i32>().ok()?))?
            }
            (Some(digits), None) => {
                let (digits, other) = decimal(digits);
                swapped = other;
                Value::decimal(plain.insert(digits))?
            }
            (None, _) => {
                let [over, under] =
                    [["over", "over2"], ["under", "under2"]].map(|names| Value::decimal(part(&names)?));
                Value::decimal(part(&["whole", "whole2"]).unwrap_or("0"))? + over?.divide(&under?)?
            }
        };
        let letter = rest.trim_start().split('^').next().filter(|letter| letter.len() == 1);
        let rest = match letter.and_then(unit::measure) {
            // A coefficient is rarely a decimal, so the m in `2.5m` is metres. The m in `\frac{1}{2} m` is a
            // variable.
            Some(_) if written.contains([',', '.']) => format!(" {rest}"),
            Some(_) if written.contains('\\') && plain.is_none() && part(&["digits"]).is_none() => {
                return None;
            }
            _ => rest.to_owned(),
        };
        let unit = Unit::parse(&match part(&["currency"]).unwrap_or(currency) {
            "" => rest,
            sign => Unit::parse(&rest).map(|_| format!(" {sign} {rest}"))?,
        })?;
        let is_negative = found.name("sign").is_some() && magnitude != Value::whole(0);
        let signed = |value: Value| if is_negative { -value } else { value };
        Some(Self {
            value: signed(magnitude),
            scale: part(&["scale"]).map(scale),
            decimal: plain.map(|plain| if is_negative { format!("-{plain}") } else { plain }),
            swapped: swapped.map(signed),
            unit,
            written: written.replace(is_currency, ""),
        })
    }

    /// The value multiplied by its scale.
    pub fn scaled(&self) -> Value {
        self.scale.iter().fold(self.value.clone(), |value, scale| value * scale.clone())
    }

    /// Whether the number is a percentage.
    pub fn is_percentage(&self) -> bool {
        self.scale == Some(Value::ratio(1, 100))
    }

    /// The number without its unit: a decimal in plain form, so that `$1,250.00` becomes `1250`.
    pub fn plain(&self) -> &str {
        // Leading zeros, as in "007", may be part of the answer.
        let is_padded =
            self.written.len() > 1 && self.written.starts_with('0') && !self.written.starts_with("0.");
        let is_plain = self.scale.is_none() && !is_padded && !may_be_list(&self.written);
        self.decimal.as_deref().filter(|_| is_plain).unwrap_or(&self.written)
    }
}

/// The numbers in tidied prose, each with its offset.
pub fn find_all(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let all = std::iter::successors(number_from(text, 0), |last| number_from(text, last.get_match().end()));
    all.filter_map(|found| {
        let found = found.get_match();
        let (before, number) = (&text[..found.start()], found.as_str());
        let attached = before.ends_with(|c: char| c.is_ascii_alphanumeric() || ").".contains(c));
        let after_operand = before.trim_end_matches(' ').ends_with(|c: char| c.is_ascii_digit() || c == ')');
        // A leading dash is not a minus sign if it follows an operand (a subtraction) or a space follows it
        // (a bullet). A leading dot is not a decimal point if it ends a word.
        let not_its_own = match number.as_bytes() {
            [b'-', b' ', ..] => true,
            [b'-', ..] => attached || after_operand && !before.ends_with(' '),
            [b'.', ..] => attached,
            _ => false,
        };
        let number =
            if not_its_own { number[1..].trim_start().trim_start_matches(is_currency) } else { number };
        let is_power_of_a_unit = before.trim_end_matches('{').ends_with('^');
        (!is_power_of_a_unit).then_some((found.end() - number.len(), number))
    })
}

/// Whether a number with a comma could also be a list, as "1,2" could. A comma before three digits is always
/// part of a number.
pub fn may_be_list(number: &str) -> bool {
    number.rsplit_once(',').is_some_and(|(_, tail)| tail.len() < 3)
}

/// Puts an answer that is just a decimal in plain form, dropping a unit that is a sign or is typeset in
/// LaTeX. Any other answer is returned unchanged.
pub fn plain(answer: String) -> String {
    let tidied = tidy(&answer);
    let has_words = !answer.contains('\\') && tidied.contains(char::is_alphabetic);
    match Quantity::parse(&tidied).filter(|number| number.scale.is_none() && !has_words) {
        Some(number) if number.decimal.as_deref() == Some(number.plain()) => number.plain().to_owned(),
        _ => answer,
    }
}

//! Numbers as people write them in prose.

use crate::text::{Pattern, pattern};

/// Digits in groups of three (or Indian twos), or plain with a decimal point or comma.
const DIGITS: &str = concat!(
    r"[1-9][0-9]{0,2}(?:(?:,[0-9]{2})*(?:,[0-9]{3})+(?:\.[0-9]+)?",
    r"|(?:[ '][0-9]{3})+(?:[.,][0-9]+)?",
    r"|(?:\.[0-9]{3})+,[0-9]+|(?:\.[0-9]{3}){2,})(?-u:\b)",
    r"|[0-9]+(?:[.,][0-9]+)?|\.[0-9]+",
);

static NUMBER: Pattern = Pattern::new(|| {
    pattern(&format!(
        r"(?x)(?<sign>-\x20?)?
        (?: (?:(?<whole>[0-9]+)\x20?)?\\frac\{{(?<over>[0-9]+)\}}\{{(?<under>[0-9]+)\}}
          | (?:(?<whole2>[0-9]+)\x20)?(?<over2>[0-9]+)/(?<under2>[0-9]+)(?-u:\b)
          | (?<digits>(?-x:{DIGITS}))
            (?: [eE](?<power>[-+]?[0-9]+)
              | \x20*(?:\\times|\\cdot|[x*])\x20*10\^\{{?\(?(?<power2>[-+]?[0-9]+)\)?\}}? )? )
        (?<scale>\x20?(?:%|(?i:per\x20?cent|thousand|million|billion|trillion)\b|[万萬億亿]))?"
    ))
});
/// What may follow a number without changing it. One letter is a variable, unless set apart.
static UNIT: Pattern = Pattern::new(|| {
    pattern(
        r"^(?:[\x20/]?(?:\p{L}{2,}|[\p{L}--\p{ASCII}--\p{Greek}])|\x20[mgslLhCFKNJVW]\b)(?:[\p{L}\p{M}\x20./']|\^\{?[23]\}?)*$",
    )
});
static NOT_A_UNIT: Pattern = Pattern::new(|| pattern(r"^\x20?(?:pi|sqrt|[a-c]{2,3}|[x-z]{2,3})\b"));

/// A number that was written out.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantity {
    /// Its value, before `scale`.
    pub value: f64,
    /// 0.01 after a per cent sign, 1e6 after "million", and so on; else 1.
    pub scale: f64,
    /// Its digits in plain form, if it is a decimal. They stay exact where `value` does not.
    pub decimal: Option<String>,
    /// Its value if the roles of dot and comma are swapped, where that is possible too.
    pub swapped: Option<f64>,
}

/// Plain digits with a decimal point, and the other reading of `1,250` or `1.250`.
fn decimal(digits: &str) -> (String, Option<f64>) {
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
    (plain.trim_end_matches('.').to_owned(), swapped.parse().ok().filter(|_| ambiguous))
}

impl Quantity {
    /// Reads a tidied answer that is one number, perhaps with a unit.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let found = NUMBER.captures(text)?;
        let (start, rest) = (found.get(0)?.start(), &text[found.get(0)?.end()..]);
        let only_a_unit = rest.is_empty() || (UNIT.is_match(rest) && !NOT_A_UNIT.is_match(rest));
        (start == 0 && only_a_unit).then_some(())?;
        let part = |name: &str| -> Option<f64> {
            found.name(name).or(found.name(&format!("{name}2")))?.as_str().parse().ok()
        };
        let (mut plain, mut swapped) = (None, None);
        let magnitude = match (found.name("digits"), part("power")) {
            (Some(digits), Some(power)) => format!("{}e{power}", decimal(digits.as_str()).0).parse().ok()?,
            (Some(digits), None) => {
                let (digits, other) = decimal(digits.as_str());
                swapped = other;
                plain.insert(digits).parse().ok()?
            }
            (None, _) => part("whole").unwrap_or(0.0) + part("over")? / part("under")?,
        };
        let scale = found.name("scale").map(|scale| scale.as_str().trim().to_lowercase());
        let scale = match scale.as_deref() {
            None => 1.0,
            Some("thousand") => 1e3,
            Some("万" | "萬") => 1e4,
            Some("million") => 1e6,
            Some("億" | "亿") => 1e8,
            Some("billion") => 1e9,
            Some("trillion") => 1e12,
            Some(_) => 0.01,
        };
        let negative = found.name("sign").is_some() && magnitude != 0.0;
        let sign = if negative { -1.0 } else { 1.0 };
        Some(Self {
            value: sign * magnitude,
            scale,
            decimal: plain.map(|plain| if negative { format!("-{plain}") } else { plain }),
            swapped: swapped.map(|swapped| sign * swapped),
        })
    }
}

/// The numbers in tidied prose, each with its offset.
pub fn find_all(text: &str) -> impl Iterator<Item = (usize, &str)> {
    NUMBER.find_iter(text).filter_map(|found| {
        let (before, number) = (&text[..found.start()], found.as_str());
        let attached = before.ends_with(|c: char| c.is_ascii_alphanumeric() || ").".contains(c));
        let after_operand = before.trim_end_matches(' ').ends_with(|c: char| c.is_ascii_digit() || c == ')');
        // A dash after an operand subtracts, one set apart is a bullet, and a dot after a word ends it.
        let not_its_own = match number.as_bytes() {
            [b'-', b' ', ..] => true,
            [b'-', ..] => attached || after_operand && !before.ends_with(' '),
            [b'.', ..] => attached,
            _ => false,
        };
        let number = if not_its_own { number[1..].trim_start() } else { number };
        let is_power_of_a_unit = before.trim_end_matches('{').ends_with('^');
        (!is_power_of_a_unit).then_some((found.end() - number.len(), number))
    })
}

/// A comma before three digits is part of a number, but "1,2" may also be a list.
pub fn may_be_list(number: &str) -> bool {
    number.rsplit_once(',').is_some_and(|(_, tail)| tail.len() < 3)
}

/// A lone decimal in plain form, so that `$1,250.00` becomes `1250`; anything else as it is.
pub fn plain(answer: String) -> String {
    let tidy = super::notation::tidy(&answer);
    let bare = tidy.ends_with(|c: char| c.is_ascii_digit());
    // The zeros of "007" may be meant.
    let padded = tidy.len() > 1 && tidy.starts_with('0') && !tidy.starts_with("0.");
    match Quantity::parse(&tidy).and_then(|quantity| quantity.decimal) {
        Some(decimal) if bare && !may_be_list(&tidy) && !padded && !tidy.contains('^') => decimal,
        _ => answer,
    }
}

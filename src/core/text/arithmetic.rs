//! What a step's arithmetic shows: its operation, and whether a named result is right.

use std::collections::BTreeMap;

use serde_json::Value;

use super::Pattern;

/// An operator between two numbers. A unit of up to three words may follow the first number, as in
/// `3 pies + 4`.
static SIGN: Pattern = pattern!(concat!(
    r"[\d)}%](?:\s*\\text\{[^}]*\}|(?:\s+[\p{L}/]+){1,3}\s)?\s*",
    r"(\+|[-−–]|[*×·]|\bx\b|x\d|\\times|\\cdot|[/÷]|\\div)\s*(?:[(\\$€£.\d]|\b)",
));
static OPERAND: Pattern = pattern!(r"^\s*(?:\\left|\\?[($€£]|\s)*(?:\.?\d|\\[dt]?frac)");
static FRACTION: Pattern = pattern!(r"\\[dt]?frac\{[^{}]*\d[^{}]*\}\{[^{}]*\}[\s\\)$]*=");
static MARKER: Pattern = pattern!(r"^\s*(?:(?i:step)?\s*\d+[.):]\s|[-*•]\s)?");

/// Classifies a step's arithmetic as `add`, `subtract`, `multiply` or `divide`; as `mixed` if it has several
/// of these; and as `none` if it has no equation with one.
pub fn operation(step: &str) -> &'static str {
    let mut found = Vec::new();
    for line in step.lines().filter(|line| line.contains('=')) {
        let mut from = 0;
        while let Some(sign) = SIGN.captures_at(line, from).and_then(|captures| captures.get(1)) {
            let text = sign.as_str().trim_end_matches(|c: char| c.is_numeric());
            from = sign.start() + text.len();
            found.extend(OPERAND.is_match(&line[from..]).then_some(match text {
                "+" => "add",
                "-" | "−" | "–" => "subtract",
                "/" | "÷" | r"\div" => "divide",
                _ => "multiply",
            }));
        }
        if found.is_empty() && FRACTION.is_match(line) {
            found.push("divide");
        }
    }
    match found[..] {
        [] => "none",
        [first, ..] if found.iter().all(|other| *other == first) => first,
        _ => "mixed",
    }
}

/// The true values of the quantities that steps work out, by name.
pub struct Results(BTreeMap<String, f64>);

impl Results {
    /// The field of an input row that holds the true values, as a JSON object.
    pub const FIELD: &str = "step_answers";

    /// Reads the field; `None` unless all its values are numbers.
    pub fn parse(field: &str) -> Option<Self> {
        let object: BTreeMap<String, Value> = serde_json::from_str(field).ok()?;
        let entry = |(name, value): (String, Value)| Some((name, value.as_f64()?));
        object.into_iter().map(entry).collect::<Option<_>>().map(Self)
    }

    /// If a step has the form `NAME = … = NUMBER` with a known name, returns the name and whether the number
    /// is wrong.
    pub fn judge(&self, step: &str) -> Option<(&str, bool)> {
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        let step = squeezed(&MARKER.replace(step, ""));
        let (name, value) = self.0.iter().find(|(name, _)| step.starts_with(&(squeezed(name) + "=")))?;
        let stated: f64 = step.rsplit('=').next()?.trim_end_matches('.').replace(',', "").parse().ok()?;
        Some((name, stated != *value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_is_a_sign_between_numbers_in_an_equation() {
        for (step, expected) in [
            ("So 12 boys + 6 girls = 18 kids.", "add"),
            ("It is $20 - $3.50 = $16.50", "subtract"),
            ("He drank 2*8=<<2*8=16>>16 ounces", "multiply"),
            ("4 x 6 = 24, and 2x3 = 6", "multiply"),
            (r"\(18 \times (2) = 36\)", "multiply"),
            (r"\frac{18}{3} = 6", "divide"),
            ("48/2 = 24 clips", "divide"),
            ("2 * 3 + 4 = 10", "mixed"),
            ("3 miles/hour * 2 hours = 6", "multiply"),
            ("It takes 3-4 days.", "none"),
            ("A 12-inch pie = 8 slices", "none"),
            ("x = -3", "none"),
            ("", "none"),
        ] {
            assert_eq!(operation(step), expected, "{step}");
        }
    }

    #[test]
    fn only_a_step_that_names_a_quantity_and_ends_in_a_number_is_judged() {
        let results = Results::parse(r#"{"3x": 3690, "3x + 2y": 3700}"#).unwrap();
        assert_eq!(results.judge("3x = 3 * 1230 = 3,690.\n"), Some(("3x", false)));
        assert_eq!(results.judge("2. 3x+2y=3701"), Some(("3x + 2y", true)));
        for unclear in ["First we need 3x = 5", "3x = 3 * 1230", "2y = 10"] {
            assert_eq!(results.judge(unclear), None, "{unclear}");
        }
    }
}

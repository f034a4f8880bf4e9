//! The numeric value of a LaTeX or plain-text formula.
//!
//! Two formulas count as equal when their values agree at several fixed test points, which replaces computer
//! algebra. At each point, a variable takes a pseudo-random value that depends on its name.

use super::notation::{is_currency, is_listed};
use super::value::Value;
use crate::hash;
use crate::text::Pattern;

/// Formulas that are nested deeper than this are not evaluated, and are compared as text.
const MAX_DEPTH: usize = 48;
const FUNCTIONS: &str = "arcsin arccos arctan sinh cosh sin cos tan cot sec csc ln log exp";
const LETTERS: &str = "alpha beta gamma delta epsilon theta lambda mu rho sigma phi omega";
/// Stands for infinity, so that signs and comparisons work as for any number.
const INFINITY: f64 = 1e150;
/// The test point at which variables are in the thousands, which distinguishes |x − 10| from 10 − x.
pub const FAR_POINT: u64 = 3;

static ANGLE: Pattern = pattern!(r"((?:sin|cos|tan|cot|sec|csc)(?:\^[0-9])?) ?(\(?)([0-9.]+) ?°");

/// Whether a run of letters is the name of a function or a constant.
pub fn is_name(letters: &str) -> bool {
    is_listed(FUNCTIONS, letters) || ["pi", "sqrt", "infty", "inf", "infinity"].contains(&letters)
}

/// Whether a run of letters is a word, and not a product of variables such as `mn`, `xyz` or `abc`.
pub fn is_word(letters: &str) -> bool {
    let codes: Vec<char> = letters.to_lowercase().chars().collect();
    if !letters.is_ascii() {
        return codes.iter().any(|c| !c.is_ascii() && !matches!(c, 'α'..='ω'));
    }
    let among = |set: &str| codes.iter().all(|&c| set.contains(c));
    let is_run_of_alphabet = codes.windows(2).all(|pair| pair[0] as u32 + 1 == pair[1] as u32);
    let has_vowel = codes.iter().any(|&c| "aeiou".contains(c)) || codes.len() > 3 && codes.contains(&'y');
    let is_product = is_run_of_alphabet || among("abcd") || among("abcxyz");
    codes.len() > 2 && has_vowel && !is_product && !is_name(letters) && !is_listed(LETTERS, letters)
}

/// Converts the angles in degrees inside a formula's trigonometric functions to radians.
pub fn in_radians(formula: &str) -> std::borrow::Cow<'_, str> {
    ANGLE.replace_all(formula, "$1$2(${3}*pi/180)")
}

/// The formula's value at test point number `point`; `None` if the formula cannot be evaluated.
pub fn value(formula: &str, point: u64) -> Option<Value> {
    // As a product of variables, "0 or more" would be 0.
    let has_word = formula.split(' ').any(|part| part.chars().all(char::is_alphabetic) && is_word(part));
    let formula = formula.replace(|c| c == '°' || is_currency(c), "");
    let mut reader = Reader { rest: &formula, point, depth: 0 };
    let value = reader.sum().filter(|_| !has_word)?;
    reader.rest.trim().is_empty().then_some(value)
}

/// Whether a formula has the same value at two test points, as a formula without variables does.
pub fn is_constant(formula: &str) -> bool {
    value(formula, 0).is_some_and(|first| value(formula, 1) == Some(first))
}

struct Reader<'a> {
    rest: &'a str,
    point: u64,
    depth: usize,
}

impl<'a> Reader<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Consumes `name`, with or without a leading backslash, and returns whether it was there.
    fn eat_name(&mut self, name: &str) -> bool {
        self.eat(name) || self.eat(&format!("\\{name}"))
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn until(&mut self, close: &str) -> Option<Value> {
        self.sum().filter(|_| self.eat(close))
    }

    fn sum(&mut self) -> Option<Value> {
        let mut sum = self.product()?;
        loop {
            let next = if self.eat("+") {
                sum + self.product()?
            } else if self.eat("-") {
                sum - self.product()?
            } else {
                return Some(sum);
            };
            sum = next.bounded()?;
        }
    }

    fn product(&mut self) -> Option<Value> {
        let mut product = self.signed()?;
        loop {
            let next = if self.eat("*") || self.eat("\\cdot") || self.eat("\\times") {
                product * self.signed()?
            } else if self.eat("/") || self.eat("\\div") {
                product.divide(&self.signed()?)?
            } else if self.rest.starts_with(|c: char| c.is_alphabetic() || "({\\".contains(c)) {
                product * self.raised()?
            } else {
                return Some(product);
            };
            product = next.bounded()?;
        }
    }

    fn signed(&mut self) -> Option<Value> {
        if self.eat("-") {
            return Some(-self.raised()?);
        }
        self.eat("+");
        self.raised()
    }

    fn raised(&mut self) -> Option<Value> {
        let mut value = self.atom()?;
        if self.eat("!") {
            value = value.factorial()?;
        }
        if self.eat("^") {
            let exponent = if self.eat("-") { -self.atom()? } else { self.atom()? };
            value = value.power(&exponent)?;
        }
        Some(value)
    }

    /// A command's argument: a group, or one digit as in `\frac12`.
    fn argument(&mut self) -> Option<Value> {
        self.rest = self.rest.trim_start();
        let Some(digit) = self.rest.chars().next()?.to_digit(10) else { return self.atom() };
        self.rest = &self.rest[1..];
        Some(Value::whole(digit))
    }

    fn atom(&mut self) -> Option<Value> {
        self.depth += 1;
        let value = if self.depth > MAX_DEPTH { None } else { self.unguarded_atom() };
        self.depth -= 1;
        value
    }

    fn unguarded_atom(&mut self) -> Option<Value> {
        for (open, close) in [("(", ")"), ("{", "}"), ("[", "]")] {
            if self.eat(open) {
                return self.until(close);
            }
        }
        if self.eat("|") {
            return Some(self.until("|")?.magnitude());
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return self.numeral();
        }
        if self.eat("\\frac") {
            return self.argument()?.divide(&self.argument()?);
        }
        if self.eat("\\binom") || self.eat("\\dbinom") {
            let (n, k) = (self.argument()?, self.argument()?);
            return n.factorial()?.divide(&k.factorial()?)?.divide(&(n - k).factorial()?);
        }
        if self.eat_name("sqrt") {
            return self.root();
        }
        if self.eat_name("pi") {
            return Some(Value::inexact(std::f64::consts::PI));
        }
        if self.eat_name("infty") || self.eat("infinity") || self.eat("inf") {
            return Some(Value::inexact(INFINITY));
        }
        match FUNCTIONS.split(' ').find(|name| self.eat_name(name)) {
            Some(name) => self.function(name),
            None => self.variable(),
        }
    }

    fn root(&mut self) -> Option<Value> {
        let degree = if self.eat("[") { self.until("]")? } else { Value::whole(2) };
        let (radicand, exponent) = (self.atom()?, Value::whole(1).divide(&degree)?);
        let near = radicand.approximate();
        let is_odd_root_of_negative = near.im == 0.0 && near.re < 0.0 && degree.approximate().re % 2.0 == 1.0;
        if is_odd_root_of_negative { Some(-(-radicand).power(&exponent)?) } else { radicand.power(&exponent) }
    }

    fn numeral(&mut self) -> Option<Value> {
        let digits = self.take_while(|c| c.is_ascii_digit() || c == '.');
        let value = Value::decimal(digits)?;
        let Some((_, fraction)) = digits.split_once('.') else {
            return Some(value + self.proper_fraction().unwrap_or(Value::whole(0)));
        };
        if !self.eat("\\overline{") {
            return Some(value);
        }
        let period = self.take_while(|c| c.is_ascii_digit());
        let divisor = Value::decimal(&("9".repeat(period.len()) + &"0".repeat(fraction.len())))?;
        self.eat("}").then_some(value + Value::decimal(period)?.divide(&divisor)?)
    }

    /// Consumes the fraction of a mixed number such as `1\frac45`, if one follows.
    fn proper_fraction(&mut self) -> Option<Value> {
        let mut ahead = Reader { ..*self };
        ahead.eat("\\frac").then_some(())?;
        // Only digits and braces are parsed here. Parsing any argument twice would double the work at each
        // level of nesting.
        let length = ahead.rest.find(|c: char| !c.is_ascii_digit() && !"{} ".contains(c));
        let (digits, after) = ahead.rest.split_at(length.unwrap_or(ahead.rest.len()));
        ahead.rest = digits;
        let fraction = ahead.argument()?.divide(&ahead.argument()?)?;
        (fraction.approximate().re < 1.0).then(|| {
            self.rest = &self.rest[self.rest.len() - after.len() - ahead.rest.len()..];
            fraction
        })
    }

    fn function(&mut self, name: &str) -> Option<Value> {
        let base = if self.eat("_") { self.argument()? } else { Value::whole(10) };
        let exponent = if self.eat("^") { self.argument()? } else { Value::whole(1) };
        let bracketed = self.rest.starts_with(['(', '{']);
        let mut x = if bracketed { self.atom()? } else { self.raised()? }.approximate();
        while !bracketed && self.rest.starts_with(char::is_alphabetic) {
            x *= self.raised()?.approximate();
        }
        let value = match name {
            "arcsin" => x.asin(),
            "arccos" => x.acos(),
            "arctan" => x.atan(),
            "sinh" => x.sinh(),
            "cosh" => x.cosh(),
            "sin" => x.sin(),
            "cos" => x.cos(),
            "tan" => x.tan(),
            "cot" => x.tan().inv(),
            "sec" => x.cos().inv(),
            "csc" => x.sin().inv(),
            "ln" => x.ln(),
            "log" => x.ln() / base.approximate().ln(),
            _ => x.exp(),
        };
        // A power of −1 on a function means the inverse function, which is not evaluated.
        Value::inexact(value).power(&exponent).filter(|_| exponent.approximate().re > 0.0)
    }

    fn variable(&mut self) -> Option<Value> {
        let mut name = match LETTERS.split(' ').find(|name| self.eat_name(name)) {
            Some(name) => name.to_owned(),
            None => {
                let letter = self.rest.chars().next().filter(char::is_ascii_alphabetic)?;
                self.rest = &self.rest[1..];
                letter.to_string()
            }
        };
        if self.eat("_") {
            let braced = self.eat("{");
            name = format!("{name}_{}", self.take_while(char::is_alphanumeric));
            (!braced || self.eat("}")).then_some(())?;
        }
        Some(match name.as_str() {
            "i" => Value::inexact(num_complex::Complex64::I),
            "e" => Value::inexact(std::f64::consts::E),
            _ => {
                // From 0.5 to 2.5, in steps of 2^−23.
                let steps = (1 << 22) + (hash::mix(hash::of_text(&name), self.point) >> 40) as i64;
                let denominator = if self.point == FAR_POINT { 1 << 11 } else { 1 << 23 };
                // Variables are negative at one test point, which distinguishes x from |x|.
                Value::ratio(if self.point == 2 { -steps } else { steps }, denominator)
            }
        })
    }
}

//! The numeric value of a LaTeX or plain-text formula.
//!
//! Two formulas count as equal when their values agree at several fixed points, which stands in for
//! computer algebra. Every variable takes a value that depends on its name and the point.

use num_complex::Complex64 as Number;

use crate::math::hash;

/// Deeper formulas have no value, and are compared as text.
const MAX_DEPTH: usize = 48;
const FUNCTIONS: [&str; 14] = [
    "arcsin", "arccos", "arctan", "sinh", "cosh", "sin", "cos", "tan", "cot", "sec", "csc", "ln", "log",
    "exp",
];
const LETTERS: [&str; 12] =
    ["alpha", "beta", "gamma", "delta", "epsilon", "theta", "lambda", "mu", "rho", "sigma", "phi", "omega"];
/// Stands for infinity, so that signs and comparisons work as for any number.
const INFINITY: f64 = 1e150;

/// The formula's value at one of the points.
pub fn value(formula: &str, point: u64) -> Option<Number> {
    let mut reader = Reader { rest: formula, point, depth: 0 };
    let value = reader.sum()?;
    (reader.rest.trim().is_empty() && value.is_finite()).then_some(value)
}

fn power(base: Number, exponent: Number) -> Number {
    if exponent.im == 0.0 && exponent.re.fract() == 0.0 && exponent.re.abs() <= 1024.0 {
        base.powi(exponent.re as i32)
    } else {
        // Adding zero turns the imaginary part −0 of a negated number into +0.
        Number::new(base.re, base.im + 0.0).powc(exponent)
    }
}

fn factorial(n: Number) -> Option<Number> {
    let whole = n.im == 0.0 && n.re.fract() == 0.0 && (0.0..=170.0).contains(&n.re);
    whole.then(|| (1..=n.re as u32).map(f64::from).product::<f64>().into())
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

    /// Takes a name with or without its backslash.
    fn eat_name(&mut self, name: &str) -> bool {
        self.eat(name) || self.eat(&format!("\\{name}"))
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn until(&mut self, close: &str) -> Option<Number> {
        self.sum().filter(|_| self.eat(close))
    }

    fn sum(&mut self) -> Option<Number> {
        let mut sum = self.product()?;
        loop {
            if self.eat("+") {
                sum += self.product()?;
            } else if self.eat("-") {
                sum -= self.product()?;
            } else {
                return Some(sum);
            }
        }
    }

    fn product(&mut self) -> Option<Number> {
        let mut product = self.signed()?;
        loop {
            if self.eat("*") || self.eat("\\cdot") || self.eat("\\times") {
                product *= self.signed()?;
            } else if self.eat("/") || self.eat("\\div") {
                product /= self.signed()?;
            } else if self.rest.starts_with(|c: char| c.is_alphabetic() || "({\\".contains(c)) {
                product *= self.raised()?;
            } else {
                return Some(product);
            }
        }
    }

    fn signed(&mut self) -> Option<Number> {
        if self.eat("-") {
            return Some(-self.raised()?);
        }
        self.eat("+");
        self.raised()
    }

    fn raised(&mut self) -> Option<Number> {
        let mut value = self.atom()?;
        if self.eat("!") {
            value = factorial(value)?;
        }
        if self.eat("^") {
            let sign = if self.eat("-") { -1.0 } else { 1.0 };
            value = power(value, sign * self.atom()?);
        }
        Some(value)
    }

    /// A command's argument: a group, or one digit as in `\frac12`.
    fn argument(&mut self) -> Option<Number> {
        self.rest = self.rest.trim_start();
        match self.rest.chars().next()?.to_digit(10) {
            Some(digit) => {
                self.rest = &self.rest[1..];
                Some(f64::from(digit).into())
            }
            None => self.atom(),
        }
    }

    fn atom(&mut self) -> Option<Number> {
        self.depth += 1;
        let value = if self.depth > MAX_DEPTH { None } else { self.unguarded_atom() };
        self.depth -= 1;
        value
    }

    fn unguarded_atom(&mut self) -> Option<Number> {
        for (open, close) in [("(", ")"), ("{", "}"), ("[", "]")] {
            if self.eat(open) {
                return self.until(close);
            }
        }
        if self.eat("|") {
            return Some(self.until("|")?.norm().into());
        }
        if self.rest.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return self.numeral();
        }
        if self.eat("\\frac") {
            return Some(self.argument()? / self.argument()?);
        }
        if self.eat("\\binom") || self.eat("\\dbinom") {
            let (n, k) = (self.argument()?, self.argument()?);
            return Some(factorial(n)? / factorial(k)? / factorial(n - k)?);
        }
        if self.eat_name("sqrt") {
            let degree = if self.eat("[") { self.until("]")? } else { 2.0.into() };
            let radicand = self.atom()?;
            let odd_root_of_negative = radicand.im == 0.0 && radicand.re < 0.0 && degree.re % 2.0 == 1.0;
            let sign = if odd_root_of_negative { -1.0 } else { 1.0 };
            return Some(sign * power(sign * radicand, degree.inv()));
        }
        if self.eat_name("pi") {
            return Some(std::f64::consts::PI.into());
        }
        if self.eat_name("infty") || self.eat("infinity") || self.eat("inf") {
            return Some(INFINITY.into());
        }
        match FUNCTIONS.iter().find(|name| self.eat_name(name)) {
            Some(name) => self.function(name),
            None => self.variable(),
        }
    }

    fn numeral(&mut self) -> Option<Number> {
        let digits = self.take_while(|c| c.is_ascii_digit() || c == '.');
        let mut value: f64 = digits.parse().ok()?;
        if let Some(places) = digits.split_once('.').map(|(_, fraction)| fraction.len() as i32) {
            if self.eat("\\overline{") {
                let period = self.take_while(|c| c.is_ascii_digit());
                let nines = 10f64.powi(period.len() as i32) - 1.0;
                value += period.parse::<f64>().ok()? / nines / 10f64.powi(places);
                self.eat("}").then_some(())?;
            }
        } else if let Some(fraction) = self.proper_fraction() {
            value += fraction;
        }
        Some(value.into())
    }

    /// The second half of a mixed number such as `1\frac45`.
    fn proper_fraction(&mut self) -> Option<f64> {
        let mut ahead = Reader { ..*self };
        ahead.eat("\\frac").then_some(())?;
        let start = ahead.rest;
        let fraction = (ahead.argument()? / ahead.argument()?).re;
        let written = &start[..start.len() - ahead.rest.len()];
        let whole_numbers = written.chars().all(|c| c.is_ascii_digit() || "{} ".contains(c));
        (whole_numbers && fraction < 1.0).then(|| {
            self.rest = ahead.rest;
            fraction
        })
    }

    fn function(&mut self, name: &str) -> Option<Number> {
        let base = if self.eat("_") { self.argument()? } else { 10.0.into() };
        let exponent = if self.eat("^") { self.argument()? } else { 1.0.into() };
        let bracketed = self.rest.starts_with(['(', '{']);
        let mut x = if bracketed { self.atom()? } else { self.raised()? };
        while !bracketed && self.rest.starts_with(char::is_alphabetic) {
            x *= self.raised()?;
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
            "log" => x.ln() / base.ln(),
            _ => x.exp(),
        };
        // A power of −1 on a function means its inverse, which is not worked out.
        (exponent.re > 0.0).then(|| power(value, exponent))
    }

    fn variable(&mut self) -> Option<Number> {
        let mut name = match LETTERS.iter().find(|name| self.eat_name(name)) {
            Some(name) => (*name).to_owned(),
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
            "i" => Number::I,
            "e" => std::f64::consts::E.into(),
            _ => {
                let size = 0.5 + (hash::mix(hash::of_text(&name), self.point) >> 40) as f64 / 8_388_608.0;
                // One point is negative, which tells x from |x|.
                (if self.point == 2 { -size } else { size }).into()
            }
        })
    }
}

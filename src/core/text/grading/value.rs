//! Arithmetic that keeps the rational part of a value exact, so that 2^50 differs from 2^50 − 1.

use std::ops::{Add, Mul, Neg, Sub};

use num_bigint::BigInt;
use num_complex::Complex64;
use num_rational::BigRational;
use num_traits::{One, Signed, ToPrimitive, Zero};

/// The most bits that a numerator and its denominator may have together. Formulas with larger values are
/// compared as text.
const MOST_BITS: u64 = 1 << 15;
/// The largest number whose factorial fits in `MOST_BITS`.
const LARGEST_FACTORIAL: u32 = 3000;
/// The relative tolerance for floating-point rounding, as a fraction of the values' inexact parts.
const ROUNDING: f64 = 1e-12;

/// The sum of an exact rational number and an inexact rest, such as a root or a multiple of π.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    exact: BigRational,
    rest: Complex64,
}

fn bits(number: &BigRational) -> u64 {
    number.numer().bits() + number.denom().bits()
}

fn float(number: &BigRational) -> f64 {
    number.to_f64().unwrap_or(f64::NAN)
}

impl Value {
    /// A fraction of whole numbers. The denominator must not be zero.
    pub fn ratio(numerator: impl Into<BigInt>, denominator: impl Into<BigInt>) -> Self {
        Self::of_exact(BigRational::new(numerator.into(), denominator.into()))
    }

    /// A whole number.
    pub fn whole(number: impl Into<BigInt>) -> Self {
        Self::of_exact(BigRational::from_integer(number.into()))
    }

    fn of_exact(exact: BigRational) -> Self {
        Self { exact, rest: Complex64::ZERO }
    }

    /// A value that is known only to floating-point precision.
    pub fn inexact(rest: impl Into<Complex64>) -> Self {
        Self { exact: BigRational::zero(), rest: rest.into() }
    }

    /// Reads ASCII digits with at most one decimal point.
    pub fn decimal(digits: &str) -> Option<Self> {
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        (digits.len() as u64 <= MOST_BITS / 8).then_some(())?;
        let numerator: BigInt = format!("{whole}{fraction}").parse().ok()?;
        Some(Self::ratio(numerator, BigInt::from(10).pow(fraction.len() as u32)))
    }

    /// The value, if it is known to be rational.
    pub fn rational(&self) -> Option<&BigRational> {
        self.rest.is_zero().then_some(&self.exact)
    }

    /// The nearest floating-point number.
    pub fn approximate(&self) -> Complex64 {
        self.rest + float(&self.exact)
    }

    /// The value, unless it is too large to go on computing with.
    pub fn bounded(self) -> Option<Self> {
        (bits(&self.exact) <= MOST_BITS && self.rest.is_finite()).then_some(self)
    }

    /// The quotient, unless the divisor is zero.
    pub fn divide(self, divisor: &Self) -> Option<Self> {
        match divisor.rational() {
            Some(divisor) if divisor.is_zero() => None,
            Some(divisor) => (self * Self::of_exact(divisor.recip())).bounded(),
            None => Self::inexact(self.approximate() / divisor.approximate()).bounded(),
        }
    }

    /// The principal value of a power. A root is exact where it is rational.
    pub fn power(&self, exponent: &Self) -> Option<Self> {
        if let Some(exact) = self.exact_power(exponent) {
            return Some(exact);
        }
        let (base, exponent) = (self.approximate(), exponent.approximate());
        let is_small_and_whole =
            exponent.im == 0.0 && exponent.re.fract() == 0.0 && exponent.re.abs() <= 1024.0;
        let power = if is_small_and_whole {
            base.powi(exponent.re as i32)
        } else {
            // Adding zero turns the imaginary part −0 of a negated number into +0.
            Complex64::new(base.re, base.im + 0.0).powc(exponent)
        };
        // A power that underflows is not zero.
        Self::inexact(power).bounded().filter(|_| power.is_zero() == base.is_zero())
    }

    fn exact_power(&self, exponent: &Self) -> Option<Self> {
        let (base, exponent) = (self.rational()?, exponent.rational()?);
        let (times, degree) = (exponent.numer().to_i32()?, exponent.denom().to_u32()?);
        let is_defined =
            (degree == 1 || degree <= 64 && !base.is_negative()) && (times >= 0 || !base.is_zero());
        let size = bits(base).saturating_sub(2) * u64::from(times.unsigned_abs());
        (is_defined && size <= MOST_BITS).then_some(())?;
        let root = |whole: &BigInt| Some(whole.nth_root(degree)).filter(|root| root.pow(degree) == *whole);
        Self::of_exact(BigRational::new(root(base.numer())?, root(base.denom())?).pow(times)).bounded()
    }

    /// The factorial of a whole number.
    pub fn factorial(&self) -> Option<Self> {
        let whole = self.rational().filter(|number| number.is_integer())?.to_u32()?;
        (whole <= LARGEST_FACTORIAL).then(|| Self::whole((1..=whole).fold(BigInt::one(), Mul::mul)))
    }

    /// The absolute value.
    pub fn magnitude(&self) -> Self {
        self.rational()
            .map_or_else(|| Self::inexact(self.approximate().norm()), |exact| Self::of_exact(exact.abs()))
    }

    /// Whether `other` equals this value within the relative `tolerance`, or within floating-point rounding.
    pub fn is_close(&self, other: &Self, tolerance: f64) -> bool {
        let difference = self.clone() - other.clone();
        if difference.rational().is_some_and(Zero::is_zero) {
            return true;
        }
        let rounding = ROUNDING * self.rest.norm().max(other.rest.norm());
        let share = || Some(difference.clone().divide(self)?.approximate().norm());
        (rounding > 0.0 && difference.approximate().norm() <= rounding)
            || (tolerance > 0.0 && share().is_some_and(|share| share <= tolerance * (1.0 + ROUNDING)))
    }

    /// A spelling that equal values share: all the digits of an integer, or else eleven significant digits.
    pub fn key(&self) -> String {
        let rounded = |part: f64| format!("{part:.10e}").parse().unwrap_or(part) + 0.0;
        let near = self.approximate();
        match self.rational() {
            Some(exact) if exact.is_integer() => exact.to_string(),
            _ if near.im == 0.0 => rounded(near.re).to_string(),
            _ => format!("{}{:+}i", rounded(near.re), rounded(near.im)),
        }
    }
}

impl Add for Value {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { exact: self.exact + other.exact, rest: self.rest + other.rest }
    }
}

impl Sub for Value {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { exact: self.exact - other.exact, rest: self.rest - other.rest }
    }
}

impl Neg for Value {
    type Output = Self;

    fn neg(self) -> Self {
        Self { exact: -self.exact, rest: -self.rest }
    }
}

impl Mul for Value {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        // An exact part may be too large for a float, and infinity times a rest of zero would be NaN.
        let scaled = |rest: Complex64, by: &BigRational| if rest.is_zero() { rest } else { rest * float(by) };
        let rest = scaled(self.rest, &other.exact) + scaled(other.rest, &self.exact) + self.rest * other.rest;
        Self { exact: self.exact * other.exact, rest }
    }
}

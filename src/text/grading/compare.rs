//! Whether two answers are the same.

use num_complex::Complex64;

use super::notation::{tidy, words};
use super::number::{Quantity, may_be_list};
use super::structure::{Shape, shape, unnamed};
use super::{Leniency, expression};
use crate::text::{Pattern, pattern};

/// Longer answers are compared as text.
const LONGEST: usize = 2000;
/// Room for the rounding of our own arithmetic.
const ROUNDING: f64 = 1e-12;
/// A decimal with this many significant digits may stand for a value that has no finite decimal.
const SIGNIFICANT: usize = 6;
const POINTS: u64 = 3;

static BASE: Pattern = Pattern::new(|| pattern(r"^([0-9A-F]+)_\{? ?([0-9]+) ?\}?$"));
static PROSE: Pattern = Pattern::new(|| pattern(r"^[\p{L}\p{M}\s,.'’\x22-]{4,}$|^\p{L}{3}$"));

/// Whether `answer` is the `gold` answer.
pub fn equal(gold: &str, answer: &str, leniency: Leniency) -> bool {
    let (gold, answer) = (tidy(gold), tidy(answer));
    if gold == answer || gold.len().max(answer.len()) > LONGEST {
        return gold == answer;
    }
    if PROSE.is_match(&gold) && words(&gold) == words(&answer) {
        return true;
    }
    let whole = |gold: &str, answer: &str| {
        let numbers =
            !may_be_list(gold) && Quantity::parse(gold).is_some() && Quantity::parse(answer).is_some();
        terms(gold, answer, leniency) || (!numbers && shapes(&shape(gold), &shape(answer), leniency))
    };
    if whole(&gold, &answer) {
        return true;
    }
    let is_relation = gold.contains('=');
    match (unnamed(&gold), unnamed(&answer)) {
        // Two equations were compared whole: x = 5 is not y = 5.
        (Some(_), Some(_)) if is_relation && !gold.starts_with('(') => false,
        (Some(gold), named) => whole(gold, named.unwrap_or(&answer)),
        (None, _) if is_relation => false,
        (None, named) => {
            let result = answer.rsplit_once('=').map(|(_, result)| result.trim());
            let single = !answer.contains([',', '<', '>', '!'])
                && !answer.contains(" or ")
                && !answer.contains(" and ");
            named.into_iter().chain(result.filter(|_| single)).any(|answer| whole(&gold, answer))
        }
    }
}

fn shapes(gold: &Shape, answer: &Shape, leniency: Leniency) -> bool {
    let in_order = |gold: &[Shape], answer: &[Shape]| {
        gold.len() == answer.len() && gold.iter().zip(answer).all(|(a, b)| shapes(a, b, leniency))
    };
    match (gold, answer) {
        (Shape::Term(gold), Shape::Term(answer)) => terms(gold, answer, leniency),
        (Shape::Bag(gold), Shape::Bag(answer)) => {
            let mut left: Vec<&Shape> = answer.iter().collect();
            let all_found = gold.iter().all(|item| {
                let found = left.iter().position(|other| shapes(item, other, leniency));
                found.map(|at| left.swap_remove(at)).is_some()
            });
            all_found && left.is_empty()
        }
        (Shape::Row(open, gold, close), Shape::Row(other_open, answer, other_close)) => {
            // Brackets matter only where the two items could be the ends of an interval.
            let rising = match &gold[..] {
                [Shape::Term(low), Shape::Term(high)] => {
                    let ends = expression::value(low, 0).zip(expression::value(high, 0));
                    ends.is_some_and(|(low, high)| low.re < high.re)
                }
                _ => false,
            };
            (!rising || (open, close) == (other_open, other_close)) && in_order(gold, answer)
        }
        (Shape::Row(open, gold, close), Shape::Bag(answer)) => {
            matches!((open, close), ('(', ')') | ('[', ']')) && in_order(gold, answer)
        }
        (Shape::Relation(gold, sign), Shape::Relation(answer, other_sign)) => {
            let ratio = |point| Some(expression::value(gold, point)? / expression::value(answer, point)?);
            let same_multiple = ratio(0).is_some_and(|first| {
                (first.norm() > ROUNDING && (*sign == '=' || first.re > 0.0))
                    && (1..POINTS).all(|point| ratio(point).is_some_and(|ratio| close(first, ratio, 1e-9)))
            });
            sign == other_sign && same_multiple
        }
        _ => false,
    }
}

fn close(gold: Complex64, answer: Complex64, tolerance: f64) -> bool {
    (gold - answer).norm() <= tolerance.max(ROUNDING) * gold.norm() * (1.0 + ROUNDING)
}

/// Whether a long decimal is `exact`, rounded.
fn rounds(decimal: Option<&Quantity>, exact: Complex64) -> bool {
    let Some(Quantity { value, decimal: Some(digits), .. }) = decimal else { return false };
    let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let significant = digits.trim_start_matches(['-', '0', '.']).replace('.', "").len();
    places > 0 && significant >= SIGNIFICANT && (exact - value).norm() <= 0.5001 * 0.1f64.powi(places as i32)
}

fn terms(gold: &str, answer: &str, leniency: Leniency) -> bool {
    let tolerance = leniency.tolerance.unwrap_or(0.0);
    let (gold_number, number) = (Quantity::parse(gold), Quantity::parse(answer));
    if let (Some(gold), Some(answer)) = (&gold_number, &number) {
        return quantities(gold, answer, leniency);
    }
    if let Some((_, [digits, base])) = BASE.captures(gold).map(|parts| parts.extract()) {
        let other = BASE.captures(answer).map(|parts| parts.extract().1);
        return answer == digits || other == Some([digits, base]);
    }
    // Read as products of variables, "tea" and "eat" would be equal.
    if PROSE.is_match(gold) && PROSE.is_match(answer) {
        return words(gold) == words(answer);
    }
    let value = |text: &str, number: &Option<Quantity>, point| match number {
        Some(number) => Some(Complex64::from(number.value * number.scale)),
        None => expression::value(text, point),
    };
    let same_at = |point| {
        let values = value(gold, &gold_number, point).zip(value(answer, &number, point));
        values.is_some_and(|(gold, answer)| {
            close(gold, answer, tolerance)
                || rounds(number.as_ref(), gold)
                || rounds(gold_number.as_ref(), answer)
        })
    };
    (0..POINTS).all(same_at) || skeleton(gold) == skeleton(answer)
}

fn quantities(gold: &Quantity, answer: &Quantity, leniency: Leniency) -> bool {
    let tolerance = leniency.tolerance.unwrap_or(0.0);
    let same = |gold: f64, answer: f64| close(gold.into(), answer.into(), tolerance);
    if answer.swapped.is_some_and(|swapped| leniency.decimal_comma && same(gold.value, swapped)) {
        return true;
    }
    let as_written = match (&gold.decimal, &answer.decimal) {
        (Some(gold), Some(answer)) if tolerance == 0.0 && !gold.contains('.') => gold == answer,
        (Some(_), Some(_)) => same(gold.value, answer.value),
        _ => {
            same(gold.value, answer.value)
                || rounds(Some(answer), gold.value.into())
                || rounds(Some(gold), answer.value.into())
        }
    };
    if gold.scale == answer.scale {
        return as_written;
    }
    // Gold answers often leave out the per cent sign or the "million" that the question asks for.
    let one_is_bare = gold.scale == 1.0 || answer.scale == 1.0;
    (one_is_bare && as_written) || same(gold.value * gold.scale, answer.value * answer.scale)
}

/// A formula without its spaces, but for those between digits.
fn skeleton(text: &str) -> String {
    let mut skeleton = String::new();
    for word in text.split_whitespace() {
        if skeleton.ends_with(|c: char| c.is_ascii_digit()) && word.starts_with(|c: char| c.is_ascii_digit())
        {
            skeleton.push(' ');
        }
        skeleton.push_str(word);
    }
    skeleton
}

/// A spelling that equal answers share.
pub fn key(answer: &str) -> String {
    let answer = tidy(answer);
    let answer = unnamed(&answer).filter(|_| !answer.contains(',')).unwrap_or(&answer);
    match Quantity::parse(answer) {
        _ if answer.len() > LONGEST => answer.to_owned(),
        Some(_) => term_key(answer),
        None => shape_key(&shape(answer)),
    }
}

fn shape_key(shape: &Shape) -> String {
    let keys = |items: &[Shape]| items.iter().map(shape_key).collect::<Vec<_>>();
    match shape {
        Shape::Term(term) => term_key(term),
        Shape::Relation(difference, sign) => format!("{}{sign}0", term_key(difference)),
        Shape::Row(open, items, close) => format!("{open}{}{close}", keys(items).join(",")),
        Shape::Bag(items) => {
            let mut keys = keys(items);
            keys.sort();
            keys.join(",")
        }
    }
}

fn term_key(term: &str) -> String {
    let rounded = |x: f64| format!("{x:.10e}").parse().unwrap_or(x) + 0.0;
    match Quantity::parse(term) {
        Some(Quantity { decimal: Some(digits), scale, .. }) if scale <= 1.0 && !digits.contains('.') => {
            digits
        }
        Some(number) => rounded(number.value * number.scale.max(1.0)).to_string(),
        None if PROSE.is_match(term) || term.chars().count() == 1 => words(term),
        None => match expression::value(term, 0) {
            Some(value) if value.im == 0.0 => rounded(value.re).to_string(),
            Some(value) => format!("{}{:+}i", rounded(value.re), rounded(value.im)),
            None => skeleton(term),
        },
    }
}

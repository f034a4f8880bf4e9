//! Whether two answers are the same.

use super::notation::{is_currency, tidy, words};
use super::number::{Quantity, may_be_list};
use super::structure::{Shape, is_name, shape};
use super::unit::{self, Unit};
use super::value::Value;
use super::{Leniency, calendar, expression, numerals};
use crate::text::Pattern;

/// Longer answers are compared as text.
const LONGEST: usize = 2000;
/// A decimal with this many significant digits may stand for a fraction or a root.
const SIGNIFICANT: usize = 6;
const POINTS: u64 = 3;

static BASE: Pattern = pattern!(r"^([0-9A-F]+)_\{? ?([0-9]+) ?\}?$");
static PROSE: Pattern = pattern!(r"^\[?[\p{L}\p{M}\s,.'’\x22-]{4,}\]?$|^\p{L}{3}$");
/// Where a formula may end and its unit begin.
static FORMULA_END: Pattern = pattern!(r"(?:[0-9})!]|pi)( |°|[ap]m$)");

/// Whether a tidied text consists of words and is not a formula.
pub fn is_prose(text: &str) -> bool {
    PROSE.is_match(text) && text.split([' ', '-', ',']).any(|word| word.chars().count() > 1)
}

fn without_article(words: &str) -> &str {
    words.strip_prefix("the ").unwrap_or(words)
}

/// Whether `answer` is the `gold` answer.
pub fn equal(gold: &str, answer: &str, leniency: Leniency) -> bool {
    let (gold, answer) = (tidy(gold), tidy(answer));
    if gold == answer || gold.len().max(answer.len()) > LONGEST {
        return gold == answer;
    }
    if is_prose(&gold) && without_article(&words(&gold)) == without_article(&words(&answer)) {
        return true;
    }
    if let Some((gold, answer)) = calendar::normal_form(&gold).zip(calendar::normal_form(&answer)) {
        return gold == answer;
    }
    let gold = gold_in_digits(&gold);
    let answer = if is_prose(&gold) { answer } else { numerals::spell_out(&answer) };
    match (Quantity::parse(&gold), Quantity::parse(&answer)) {
        (Some(gold_number), Some(number)) => {
            quantities(&gold_number, &number, leniency)
                || may_be_list(&gold) && shapes(&shape(&gold), &shape(&answer), leniency)
        }
        (Some(_), None) if !may_be_list(&gold) => shapes(&Shape::Term(gold), &shape(&answer), leniency),
        _ => shapes(&shape(&gold), &shape(&answer), leniency),
    }
}

/// Rewrites a tidied gold answer's number words as digits and operators. An answer in words is rewritten only
/// if the whole of it is a number, so "One Direction" is kept.
pub fn gold_in_digits(gold: &str) -> String {
    let spelt = numerals::spell_out(gold);
    let is_number =
        || Quantity::parse(&spelt).is_some_and(|number| number.unit.is_empty() || number.unit.has_measure());
    if is_prose(gold) && !is_number() { gold.to_owned() } else { spelt }
}

fn in_order(gold: &[Shape], answer: &[Shape], leniency: Leniency) -> bool {
    gold.len() == answer.len() && gold.iter().zip(answer).all(|(gold, answer)| shapes(gold, answer, leniency))
}

fn in_any_order(gold: &[Shape], answer: &[Shape], leniency: Leniency) -> bool {
    let mut left: Vec<&Shape> = answer.iter().collect();
    let all_found = gold.iter().all(|item| {
        let found = left.iter().position(|other| shapes(item, other, leniency));
        found.map(|at| left.swap_remove(at)).is_some()
    });
    all_found && left.is_empty()
}

/// The values of assignments as a tuple. They keep their written order, unless the names are consecutive,
/// such as x, y and z: then they are sorted by name.
fn as_tuple(named: &[(String, Shape)]) -> Vec<Shape> {
    let mut sorted = named.to_vec();
    sorted.sort_by(|a, b| a.0.cmp(&b.0));
    let follows = |a: &str, b: &str| {
        let (a, b) = (a.trim_end_matches('}').as_bytes(), b.trim_end_matches('}').as_bytes());
        a.split_last()
            .zip(b.split_last())
            .is_some_and(|(a, b)| a.1 == b.1 && a.0.checked_add(1) == Some(*b.0))
    };
    let are_neighbours = sorted.windows(2).all(|pair| follows(&pair[0].0, &pair[1].0));
    if are_neighbours { &sorted } else { named }.iter().map(|(_, value)| value.clone()).collect()
}

/// Whether one formula is a constant multiple of another. With `is_positive`, the multiple must be above
/// zero.
fn are_proportional(gold: &str, answer: &str, is_positive: bool) -> bool {
    let ratio = |point| expression::value(gold, point)?.divide(&expression::value(answer, point)?);
    let is_same_multiple = ratio(0).is_some_and(|first| {
        let near = first.approximate();
        (near.norm() > 1e-12 && (!is_positive || near.re > 0.0))
            && (1..POINTS).all(|point| ratio(point).is_some_and(|ratio| first.is_close(&ratio, 0.0)))
    });
    is_same_multiple && !expression::is_constant(gold) || text_key(gold) == text_key(answer)
}

fn shapes(gold: &Shape, answer: &Shape, leniency: Leniency) -> bool {
    use Shape::{All, Bag, Equation, Forms, Inequality, Named, Row, Series, Term};
    match (gold, answer) {
        (Forms(forms), _) => forms.iter().any(|gold| shapes(gold, answer, leniency)),
        (_, Forms(forms)) => forms.iter().any(|answer| shapes(gold, answer, leniency)),
        (Term(gold), Term(answer)) => terms(gold, answer, leniency),
        (Bag(gold), Bag(answer)) | (All(gold), All(answer)) => in_any_order(gold, answer, leniency),
        (Series(gold), Series(answer)) => in_order(gold, answer, leniency),
        (Row(open, gold, close), Row(other_open, answer, other_close)) => {
            // Brackets matter only where the two items could be the ends of an interval.
            let rising = match &gold[..] {
                [Term(low), Term(high)] => {
                    let ends = expression::value(low, 0).zip(expression::value(high, 0));
                    ends.is_some_and(|(low, high)| (high - low).approximate().re > 0.0)
                }
                _ => false,
            };
            (!rising || (open, close) == (other_open, other_close)) && in_order(gold, answer, leniency)
        }
        (Row(open, gold, close), Bag(answer)) => {
            matches!((open, close), ('(', ')') | ('[', ']')) && in_order(gold, answer, leniency)
        }
        (Named(gold), Named(answer)) => {
            let same = |(name, value): &(String, Shape), (other, given): &(String, Shape)| {
                text_key(name) == text_key(other) && shapes(value, given, leniency)
            };
            gold.len() == answer.len() && gold.iter().all(|own| answer.iter().any(|other| same(own, other)))
        }
        (Named(gold), Row(_, answer, _) | Bag(answer)) => in_order(&as_tuple(gold), answer, leniency),
        (Row(_, gold, _), Named(answer)) => in_order(gold, &as_tuple(answer), leniency),
        (Bag(gold), Named(answer)) => in_any_order(gold, &as_tuple(answer), leniency),
        (Equation(left, right, value), Equation(other_left, other_right, other_value)) => {
            let differences =
                [(left, right), (other_left, other_right)].map(|(left, right)| format!("({left})-({right})"));
            text_key(left) == text_key(other_left) && shapes(value, other_value, leniency)
                || are_proportional(&differences[0], &differences[1], false)
        }
        (Equation(left, _, value), _) => {
            (is_name(left) || expression::is_constant(left)) && shapes(value, answer, leniency)
        }
        (_, Equation(_, _, value)) => shapes(gold, value, leniency),
        (Inequality(gold, sign), Inequality(answer, other_sign)) => {
            sign == other_sign && are_proportional(gold, answer, *sign != '≠')
        }
        _ => false,
    }
}

/// Whether `decimal` is `exact` rounded to the decimal's number of places, and has at least `least`
/// significant digits.
fn rounds(decimal: Option<&Quantity>, exact: &Value, least: usize) -> bool {
    let Some(Quantity { value, decimal: Some(digits), .. }) = decimal else { return false };
    let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let significant = digits.trim_start_matches(['-', '0', '.']).replace('.', "").len();
    let error = (exact.clone() - value.clone()).approximate().norm();
    places > 0 && significant >= least && error <= 0.5001 * 0.1f64.powi(places as i32)
}

/// Whether `answer` is a decimal that rounds `exact`, as 0.33 rounds 1/3.
pub fn is_rounding_of(exact: &str, answer: &str) -> bool {
    let Some((exact, _)) = reading(&tidy(exact), 0) else { return false };
    rounds(Quantity::parse(&tidy(answer)).as_ref(), &exact, 1)
}

/// Splits a term into its formula and its unit. The unit may be empty.
fn with_unit(term: &str) -> (&str, Unit) {
    let splits =
        FORMULA_END.captures_iter(term).filter_map(|found| Some(term.split_at(found.get(1)?.start())));
    // After a formula, one plain letter is a variable.
    let unit =
        |(formula, rest): (_, &str)| Some((formula, Unit::parse(rest).filter(|_| rest.trim().len() > 1)?));
    splits.into_iter().find_map(unit).unwrap_or((term, Unit::default()))
}

/// A term's value, with its variables set to test point number `point`, and the term's unit.
fn reading(term: &str, point: u64) -> Option<(Value, Unit)> {
    if let Some(number) = Quantity::parse(term) {
        return Some((number.scaled(), number.unit));
    }
    let (formula, unit) = with_unit(term);
    Some((expression::value(formula, point)?, unit))
}

/// The unit of a tidied answer that is a number or a formula.
pub fn unit_of(answer: &str) -> Unit {
    Quantity::parse(answer).map_or_else(|| with_unit(answer).1, |number| number.unit)
}

/// Parses a term such as `5m` as a number with a unit. By default such a letter is read as a variable.
fn with_letter_as_unit(term: &str) -> Option<Quantity> {
    let (number, letter) = term.split_at(term.find(char::is_alphabetic)?);
    unit::measure(letter.split(['^', '/']).next()?)
        .and_then(|_| Quantity::parse(&format!("{number} {letter}")))
}

fn terms(gold: &str, answer: &str, leniency: Leniency) -> bool {
    let (gold, answer) = (&*expression::in_radians(gold), &*expression::in_radians(answer));
    let (gold_number, number) = (Quantity::parse(gold), Quantity::parse(answer));
    let measured = |term: &str, other: &Option<Quantity>| {
        other.as_ref().filter(|other| other.unit.has_measure()).and_then(|_| with_letter_as_unit(term))
    };
    let gold_quantity = gold_number.clone().or_else(|| measured(gold, &number));
    if let Some((gold, answer)) = gold_quantity.zip(number.clone().or_else(|| measured(answer, &gold_number)))
    {
        return quantities(&gold, &answer, leniency);
    }
    if let Some((_, [digits, base])) = BASE.captures(gold).map(|parts| parts.extract()) {
        let other = BASE.captures(answer).map(|parts| parts.extract().1);
        return answer == digits || other == Some([digits, base]);
    }
    // Read as products of variables, "tea" and "eat" would be equal.
    if is_prose(gold) && is_prose(answer) {
        return words(gold) == words(answer);
    }
    let ((gold_formula, gold_unit), (formula, unit)) = (with_unit(gold), with_unit(answer));
    let same_at = |point| {
        reading(gold, point).zip(reading(answer, point)).is_some_and(|((gold, gold_unit), (answer, unit))| {
            let is_same = gold.is_close(&answer, leniency.tolerance.unwrap_or(0.0))
                || rounds(number.as_ref(), &gold, SIGNIFICANT)
                || rounds(gold_number.as_ref(), &answer, SIGNIFICANT);
            is_same && !gold_unit.differs(&unit)
        })
    };
    let same_text = || match (shape(gold_formula), shape(formula)) {
        (Shape::Series(gold), Shape::Series(answer)) => in_order(&gold, &answer, leniency),
        _ => text_key(gold_formula) == text_key(formula),
    };
    let has_series = [gold_formula, formula].iter().any(|formula| matches!(shape(formula), Shape::Series(_)));
    // The letters in `4nm` are read as a unit, unless the other answer uses them as variables.
    let same_formula = |point| {
        let values = expression::value(gold, point).zip(expression::value(answer, point));
        (gold_number.is_some() != number.is_some())
            && values.is_some_and(|(gold, answer)| gold.is_close(&answer, 0.0))
    };
    let has_magnitude = gold.contains('|') || answer.contains('|');
    let points = || (0..POINTS).chain(has_magnitude.then_some(expression::FAR_POINT));
    !has_series && (points().all(same_at) || points().all(same_formula))
        || same_text() && !gold_unit.differs(&unit)
        || text_key(gold) == text_key(answer)
}

fn quantities(gold: &Quantity, answer: &Quantity, leniency: Leniency) -> bool {
    let same = |gold: &Value, answer: &Value| gold.is_close(answer, leniency.tolerance.unwrap_or(0.0));
    let share_or_measure =
        |a: &Quantity, b: &Quantity| a.is_percentage() && !b.is_percentage() && b.unit.has_measure();
    if gold.unit.differs(&answer.unit) || share_or_measure(gold, answer) || share_or_measure(answer, gold) {
        return false;
    }
    let swapped = answer.swapped.as_ref().filter(|_| leniency.decimal_comma);
    let as_written = same(&gold.value, &answer.value)
        || swapped.is_some_and(|swapped| same(&gold.value, swapped))
        || gold.decimal.is_none() && rounds(Some(answer), &gold.value, SIGNIFICANT)
        || answer.decimal.is_none() && rounds(Some(gold), &answer.value, SIGNIFICANT);
    // Gold answers often leave out the per cent sign or the "million" that the question asks for.
    let scales_agree = gold.scale == answer.scale || gold.scale.is_none() || answer.scale.is_none();
    scales_agree && as_written || same(&gold.scaled(), &answer.scaled())
}

/// A formula for comparison as text: without currency and degree signs, and with spaces only between digits.
fn text_key(text: &str) -> String {
    let mut text_key = String::new();
    for word in text.replace(|c| c == '°' || is_currency(c), "").split_whitespace() {
        if text_key.ends_with(|c: char| c.is_ascii_digit()) && word.starts_with(|c: char| c.is_ascii_digit())
        {
            text_key.push(' ');
        }
        text_key.push_str(word);
    }
    text_key
}

/// A canonical spelling that equal answers share, for counting votes. The key omits the unit, since an answer
/// without a unit equals the same value in any unit.
pub fn key(answer: &str) -> String {
    let answer = tidy(answer);
    if answer.len() > LONGEST {
        return answer;
    }
    let answer = gold_in_digits(&answer);
    if Quantity::parse(&answer).is_some() { term_key(&answer) } else { shape_key(&shape(&answer)) }
}

fn shape_key(shape: &Shape) -> String {
    let keys = |items: &[Shape]| items.iter().map(shape_key).collect::<Vec<_>>();
    let sorted = |items: &[Shape], separator: &str| {
        let mut keys = keys(items);
        keys.sort();
        keys.join(separator)
    };
    match shape {
        Shape::Term(term) => term_key(term),
        Shape::Forms(forms) => keys(&forms[..1]).concat(),
        Shape::Equation(left, _, value) if is_name(left) || expression::is_constant(left) => shape_key(value),
        Shape::Equation(left, right, _) => format!("{}=0", term_key(&format!("({left})-({right})"))),
        Shape::Inequality(difference, sign) => format!("{}{sign}0", term_key(difference)),
        Shape::Row(open, items, close) => format!("{open}{}{close}", keys(items).join(",")),
        Shape::Named(named) => format!("({})", keys(&as_tuple(named)).join(",")),
        Shape::Series(items) => keys(items).join("-"),
        Shape::Bag(items) => sorted(items, ","),
        Shape::All(items) => sorted(items, " and "),
    }
}

fn term_key(term: &str) -> String {
    match Quantity::parse(term) {
        Some(number) if number.is_percentage() || number.scale == Some(Value::whole(12)) => {
            number.value.key()
        }
        Some(number) => number.scaled().key(),
        None if is_prose(term) || term.chars().count() == 1 => words(term),
        None => match (shape(with_unit(term).0), reading(term, 0)) {
            (series @ Shape::Series(_), _) => shape_key(&series),
            (_, Some((value, _))) => value.key(),
            (_, None) => text_key(term),
        },
    }
}

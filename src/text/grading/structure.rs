//! The shape of an answer: a list, a tuple or interval, a matrix, a relation or a single term.

use crate::text::{Pattern, pattern};

static MATRIX: Pattern = Pattern::new(|| {
    pattern(
        r"^[(\[]? ?\\begin\{(?:[pb]?matrix|array\} ?\{[lcr]+)\}(.*)\\end\{(?:[pb]?matrix|array)\} ?[)\]]?$",
    )
});
static NAMED: Pattern = Pattern::new(|| {
    pattern(
        r"^(?:\\?[a-zA-Z]+(?:_\{?\w+\}?)?(?:\([a-z]\))?|\([a-z](?: ?, ?[a-z])+\)) ?(?:=|\\in\b|\\approx) ?",
    )
});
static RELATION: Pattern = Pattern::new(|| pattern(r"\\leq?\b|\\geq?\b|<=|>=|[<>=]"));

/// Deeper answers are compared as text.
const MAX_DEPTH: usize = 8;

/// A tidied answer, taken apart.
#[derive(Clone, Debug)]
pub enum Shape {
    /// A number, a formula or words.
    Term(String),
    /// Items in no order: a set, a union, or a bare list of solutions.
    Bag(Vec<Shape>),
    /// Items in order between two brackets: a tuple, an interval, a vector or a matrix's rows.
    Row(char, Vec<Shape>, char),
    /// Left minus right, and how that compares with zero: `=`, `<` or `≤`.
    Relation(String, char),
}

/// Splits at the separators that lie outside all brackets.
fn split_outside<'a>(text: &'a str, separators: &[&str]) -> Vec<&'a str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in text.char_indices() {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        let separator = separators.iter().find(|separator| text[at..].starts_with(**separator));
        if let Some(separator) = separator.filter(|_| depth == 0 && at >= start) {
            parts.push(text[start..at].trim());
            start = at + separator.len();
        }
    }
    parts.push(text[start..].trim());
    parts.retain(|part| !part.is_empty());
    parts
}

/// The inside of a text that one pair of brackets encloses.
fn enclosed(text: &str) -> Option<(char, &str, char)> {
    if let Some(inside) = text.strip_prefix("\\{").and_then(|text| text.strip_suffix("\\}")) {
        return Some(('{', inside, '}'));
    }
    if let Some(inside) = text.strip_prefix("\\langle").and_then(|text| text.strip_suffix("\\rangle")) {
        return Some(('(', inside, ')'));
    }
    let (open, close) = (text.chars().next()?, text.chars().next_back()?);
    let inside = text.strip_prefix(['(', '[', '{'])?.strip_suffix([')', ']', '}'])?;
    let mut depth = 0;
    let stays_open = inside.chars().all(|c| {
        depth += i32::from("([{".contains(c)) - i32::from(")]}".contains(c));
        depth >= 0
    });
    stays_open.then_some((open, inside, close))
}

/// An answer without the `x =` or `x \in` before it.
pub fn unnamed(text: &str) -> Option<&str> {
    NAMED.find(text).map(|name| &text[name.end()..])
}

/// Takes a tidied answer apart.
pub fn shape(text: &str) -> Shape {
    nested(text.trim(), 0)
}

fn nested(text: &str, depth: usize) -> Shape {
    let all = |parts: Vec<&str>| parts.into_iter().map(|part| nested(part, depth + 1)).collect();
    if depth > MAX_DEPTH || super::number::Quantity::parse(text).is_some_and(|_| depth > 0) {
        return Shape::Term(text.to_owned());
    }
    if let Some(matrix) = MATRIX.captures(text) {
        let row = |row| match split_outside(row, &["&"]) {
            cells if cells.len() == 1 => nested(cells[0], depth + 1),
            cells => Shape::Row('(', all(cells), ')'),
        };
        return Shape::Row('(', split_outside(&matrix[1], &["\\\\"]).into_iter().map(row).collect(), ')');
    }
    let items = split_outside(text, &[", and ", ", or ", ",", ";", " and ", " or ", "\\cup"]);
    if items.len() > 1 {
        return bag(&items, depth);
    }
    if let Some((open, inside, close)) = enclosed(text) {
        let items = split_outside(inside, &[","]);
        return match items[..] {
            _ if open == '{' && (items.len() > 1 || inside.contains("\\pm")) => bag(&items, depth),
            [only] => nested(only, depth + 1),
            _ => Shape::Row(open, all(items), close),
        };
    }
    if text.contains("\\pm") {
        return bag(&[text], depth);
    }
    relation(text, depth).unwrap_or_else(|| Shape::Term(text.to_owned()))
}

fn bag(items: &[&str], depth: usize) -> Shape {
    let mut shapes = Vec::new();
    for item in items {
        let item = unnamed(item).unwrap_or(item);
        let signs: &[&str] = if item.contains("\\pm") { &["+", "-"] } else { &[""] };
        shapes.extend(signs.iter().map(|sign| nested(item.replace("\\pm", sign).trim(), depth + 1)));
    }
    Shape::Bag(shapes)
}

/// An equation or inequality; one that bounds a lone variable becomes its interval.
fn relation(text: &str, depth: usize) -> Option<Shape> {
    let mut sides: Vec<&str> = RELATION.split(text).map(str::trim).collect();
    let signs: Vec<&str> = RELATION.find_iter(text).map(|sign| sign.as_str()).collect();
    let mut strict: Vec<bool> = signs.iter().map(|sign| matches!(*sign, "<" | ">")).collect();
    let falling = |sign: &&str| sign.starts_with('>') || sign.starts_with("\\g");
    if signs == ["="] {
        return Some(Shape::Relation(format!("({})-({})", sides[0], sides[1]), '='));
    } else if signs.iter().all(falling) {
        sides.reverse();
        strict.reverse();
    } else if signs.iter().any(|sign| falling(sign) || *sign == "=") {
        return None;
    }
    let variable = |side: &str| side.len() == 1 && side.starts_with(char::is_alphabetic);
    let interval = |low: &str, open: bool, high: &str, open_above: bool| {
        let ends = vec![nested(low, depth + 1), nested(high, depth + 1)];
        Shape::Row(if open { '(' } else { '[' }, ends, if open_above { ')' } else { ']' })
    };
    match sides[..] {
        [low, x, high] if variable(x) => Some(interval(low, strict[0], high, strict[1])),
        [x, high] if variable(x) && !variable(high) => Some(interval("-\\infty", true, high, strict[0])),
        [low, x] if variable(x) && !variable(low) => Some(interval(low, strict[0], "\\infty", true)),
        [low, high] => Some(Shape::Relation(format!("({low})-({high})"), if strict[0] { '<' } else { '≤' })),
        _ => None,
    }
}

//! The shape of an answer: a list, a tuple or interval, a matrix, a relation or a single term.

use super::expression;
use super::number::{Quantity, may_be_list};
use crate::text::{Pattern, pattern};

static MATRIX: Pattern = pattern!(
    r"^[(\[]? ?\\begin\{(?:[pb]?matrix|array\} ?\{[lcr]+)\}(.*)\\end\{(?:[pb]?matrix|array)\} ?[)\]]?$"
);
static LIST_SEPARATOR: Pattern =
    pattern!(r"[,;] ?(?:(?:and|or)\b)?|\b(?:and|or)\b|\\cup(?-u:\b)|\\lor\b|\\vee\b");
static CONJUNCTION: Pattern = pattern!(r",? ?\band\b|\\cap\b|\\land\b|\\wedge\b");
static COMMA: Pattern = pattern!(",");
static SEMICOLON: Pattern = pattern!(";");
static ROW_END: Pattern = pattern!(r"\\\\");
static CELL_END: Pattern = pattern!("&");
static EQUALS: Pattern = pattern!(r"=|\\in\b");
static APPROXIMATELY: Pattern = pattern!(r"\\approx|\\simeq");
static INEQUALITY: Pattern = pattern!(r"(\\le|\\ge|\\ne)(?:[^a-zA-Z]|$)|([<>])");
/// Whole numbers or decimals with dashes, "to" or two slashes between them. These are a range or a date, and
/// not a subtraction or a division.
static SERIES: Pattern = Pattern::new(|| {
    let item = r"\p{Sc}?[0-9](?:[0-9.,]*[0-9])?";
    pattern(&format!(
        r"^(?:(?:from )?{item}(?:(?: ?-{{1,2}} ?| to ){item})+|between {item} and {item}|[0-9]+/[0-9]+/[0-9]+)$"
    ))
});
static SERIES_ITEM: Pattern = pattern!(r"[0-9.,]+");

/// The parts of an answer that are nested deeper than this are not taken apart.
const MAX_DEPTH: usize = 8;

/// A tidied answer, taken apart.
#[derive(Clone, Debug)]
pub enum Shape {
    /// A number, a formula or words.
    Term(String),
    /// Items in no order: a set, a union, or a bare list of solutions.
    Bag(Vec<Shape>),
    /// Conditions that all hold.
    All(Vec<Shape>),
    /// Items in order between two brackets: a tuple, an interval, a vector or a matrix's rows.
    Row(char, Vec<Shape>, char),
    /// The numbers of a range or a date, in order.
    Series(Vec<Shape>),
    /// An equation: the texts of its first and last sides, and the shape of the last side.
    Equation(String, String, Box<Shape>),
    /// Values that are assigned to different names.
    Named(Vec<(String, Shape)>),
    /// Several forms of one value: the exact form first, and then rounded ones.
    Forms(Vec<Shape>),
    /// An inequality: the formula of one side minus the other, and its relation to zero (`<`, `≤` or `≠`).
    Inequality(String, char),
}

fn nesting(c: char) -> i32 {
    i32::from("([{".contains(c)) - i32::from(")]}".contains(c))
}

/// Splits at the separators that lie outside all brackets.
fn split_outside<'a>(text: &'a str, separator: &Pattern) -> Vec<&'a str> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for found in separator.find_iter(text) {
        if text[start..found.start()].chars().map(nesting).sum::<i32>() == 0 {
            parts.push(text[start..found.start()].trim());
            start = found.end();
        }
    }
    parts.push(text[start..].trim());
    parts.retain(|part| !part.is_empty());
    parts
}

/// If one pair of brackets encloses the whole text: the opening bracket, the inside and the closing bracket.
pub fn enclosed(text: &str) -> Option<(char, &str, char)> {
    let (open, inside, close) =
        match text.strip_prefix("\\langle").and_then(|text| text.strip_suffix("\\rangle")) {
            Some(inside) => ('(', inside, ')'),
            None if text.starts_with("\\{") => ('{', text[2..].strip_suffix("\\}")?, '}'),
            None => {
                let inside = text.strip_prefix(['(', '[', '{'])?.strip_suffix([')', ']', '}'])?;
                (text.chars().next()?, inside, text.chars().next_back()?)
            }
        };
    let mut depth = 0;
    let stays_open = inside.chars().all(|c| {
        depth += nesting(c);
        depth >= 0
    });
    stays_open.then_some((open, inside.trim(), close))
}

/// Whether the left side of an equation only names a value. `x`, `f(2)` and `\frac{AD}{DB}` are names, and
/// `2x + y` is not.
pub fn is_name(side: &str) -> bool {
    let mut depth = 0;
    let is_sum = side.chars().any(|c| {
        depth += nesting(c);
        depth == 0 && "+-^".contains(c)
    });
    !is_sum && !side.starts_with(|c: char| c.is_ascii_digit()) && !expression::is_constant(side)
}

/// Takes a tidied answer apart.
pub fn shape(text: &str) -> Shape {
    nested(text.trim(), 0)
}

fn all(parts: &[&str], depth: usize) -> Vec<Shape> {
    parts.iter().map(|part| nested(part, depth + 1)).collect()
}

fn nested(text: &str, depth: usize) -> Shape {
    if depth > MAX_DEPTH || depth > 0 && Quantity::parse(text).is_some() {
        return Shape::Term(text.to_owned());
    }
    if let Some(matrix) = MATRIX.captures(text) {
        let row = |row| match &split_outside(row, &CELL_END)[..] {
            [cell] => nested(cell, depth + 1),
            cells => Shape::Row('(', all(cells, depth), ')'),
        };
        return Shape::Row('(', split_outside(&matrix[1], &ROW_END).into_iter().map(row).collect(), ')');
    }
    if let Some(series) = series(text).or_else(|| conjunction(text, depth)) {
        return series;
    }
    let items = split_outside(text, &LIST_SEPARATOR);
    if items.len() > 1 && !is_named_number(text) {
        return bag(&items, depth);
    }
    if let Some((open, inside, close)) = enclosed(text) {
        // Where semicolons separate, commas may be decimal marks.
        let items = Some(split_outside(inside, &SEMICOLON)).filter(|items| items.len() > 1);
        let items = items.unwrap_or_else(|| split_outside(inside, &COMMA));
        return match items[..] {
            _ if open == '{' && (items.len() > 1 || inside.contains("\\pm")) => bag(&items, depth),
            [only] => nested(only, depth + 1),
            _ => match grouped_by_name(all(&items, depth)) {
                Shape::Bag(items) => Shape::Row(open, items, close),
                named => named,
            },
        };
    }
    if text.contains("\\pm") {
        return bag(&[text], depth);
    }
    inequality(text, depth).or_else(|| equation(text, depth)).unwrap_or_else(|| Shape::Term(text.to_owned()))
}

/// Whether a text is a name and one number whose commas are thousands separators, as in `x = 1,250`.
fn is_named_number(text: &str) -> bool {
    text.split_once('=').is_some_and(|(name, number)| {
        !LIST_SEPARATOR.is_match(name) && Quantity::parse(number.trim()).is_some() && !may_be_list(number)
    })
}

fn series(text: &str) -> Option<Shape> {
    let items = SERIES_ITEM.find_iter(text).map(|item| Shape::Term(item.as_str().to_owned()));
    SERIES.is_match(text).then(|| Shape::Series(items.collect()))
}

/// Parses inequalities joined by "and". A lower and an upper bound on one variable become an interval.
fn conjunction(text: &str, depth: usize) -> Option<Shape> {
    let parts = split_outside(text, &CONJUNCTION);
    let is_condition = |part: &&str| INEQUALITY.is_match(part) || text.contains("\\cap");
    (parts.len() > 1 && parts.iter().all(is_condition)).then_some(())?;
    let is_term = |shape: &Shape, end: &str| matches!(shape, Shape::Term(term) if term == end);
    let first_letter = |text: &str| text.chars().find(|c| c.is_alphabetic());
    let one_variable = parts.iter().all(|part| first_letter(part) == first_letter(text));
    let conditions = all(&parts, depth);
    for (lower, upper) in [(0, 1), (1, 0)].into_iter().filter(|_| parts.len() == 2 && one_variable) {
        if let (Shape::Row(open, above, _), Shape::Row(_, below, close)) =
            (&conditions[lower], &conditions[upper])
            && let ([low, top], [bottom, high]) = (&above[..], &below[..])
            && is_term(top, "\\infty")
            && is_term(bottom, "-\\infty")
        {
            return Some(Shape::Row(*open, vec![low.clone(), high.clone()], *close));
        }
    }
    Some(Shape::All(conditions))
}

fn bag(items: &[&str], depth: usize) -> Shape {
    let mut shapes = Vec::new();
    for item in items {
        let signs: &[&str] = if item.contains("\\pm") { &["+", "-"] } else { &[""] };
        shapes.extend(signs.iter().map(|sign| nested(item.replace("\\pm", sign).trim(), depth + 1)));
    }
    grouped_by_name(shapes)
}

/// Groups a list of assignments to several names, such as `x = 1, y = 2`, into one `Named` shape for each
/// solution. Any other list becomes a `Bag`.
fn grouped_by_name(items: Vec<Shape>) -> Shape {
    let mut solutions: Vec<Vec<(String, Shape)>> = Vec::new();
    for item in &items {
        let Shape::Equation(name, _, value) = item else { return Shape::Bag(items) };
        let name = name.replace(' ', "");
        match solutions.last_mut().filter(|solution| solution.iter().all(|(known, _)| *known != name)) {
            Some(solution) => solution.push((name, *value.clone())),
            None => solutions.push(vec![(name, *value.clone())]),
        }
    }
    let names_values = items.iter().all(|item| matches!(item, Shape::Equation(name, ..) if is_name(name)));
    if !names_values || solutions.iter().any(|solution| solution.len() < 2) {
        return Shape::Bag(items);
    }
    match &mut solutions[..] {
        [only] => Shape::Named(std::mem::take(only)),
        _ => Shape::Bag(solutions.into_iter().map(Shape::Named).collect()),
    }
}

/// Parses a chain such as `x = 1 + 1/3 = 4/3 \approx 1.33`, and keeps its first side, its last exact side,
/// and any rounded sides.
fn equation(text: &str, depth: usize) -> Option<Shape> {
    let forms = split_outside(text, &APPROXIMATELY);
    let (exact, rounded) = forms.split_first()?;
    let sides = split_outside(exact, &EQUALS);
    let (&left, &right) = sides.first().zip(sides.last())?;
    let mut values: Vec<&str> = [right].into_iter().chain(rounded.iter().copied()).collect();
    if sides.len() == 1 && !rounded.is_empty() && is_name(left) {
        values.remove(0);
    } else if sides.len() == 1 {
        return (*exact != text).then(|| Shape::Forms(all(&values, depth)));
    }
    let value = match values[..] {
        [only] => nested(only, depth + 1),
        _ => Shape::Forms(all(&values, depth)),
    };
    Some(match (enclosed(left).map(|(_, names, _)| split_outside(names, &COMMA)), value) {
        (Some(names), Shape::Row(_, items, _)) if names.len() == items.len() => {
            Shape::Named(names.into_iter().map(str::to_owned).zip(items).collect())
        }
        (_, value) => Shape::Equation(left.to_owned(), values[0].to_owned(), Box::new(value)),
    })
}

/// Parses an inequality. An inequality that bounds a lone variable becomes an interval.
fn inequality(text: &str, depth: usize) -> Option<Shape> {
    let signs: Vec<regex::Match> =
        INEQUALITY.captures_iter(text).filter_map(|found| found.get(1).or(found.get(2))).collect();
    let starts = [0].into_iter().chain(signs.iter().map(regex::Match::end));
    let ends = signs.iter().map(regex::Match::start).chain([text.len()]);
    let mut sides: Vec<&str> = starts.zip(ends).map(|(start, end)| text[start..end].trim()).collect();
    let signs: Vec<&str> = signs.iter().map(regex::Match::as_str).collect();
    let mut strict: Vec<bool> = signs.iter().map(|sign| matches!(*sign, "<" | ">")).collect();
    let difference = |left: &str, right: &str| format!("({left})-({right})");
    let whole = Some(Shape::Term(text.to_owned())).filter(|_| !signs.is_empty());
    if signs == ["\\ne"] {
        return Some(Shape::Inequality(difference(sides[0], sides[1]), '≠'));
    } else if signs.iter().all(|sign| matches!(*sign, ">" | "\\ge")) {
        sides.reverse();
        strict.reverse();
    } else if !signs.iter().all(|sign| matches!(*sign, "<" | "\\le")) {
        return whole;
    }
    let variable = |side: &str| side.len() == 1 && side.starts_with(char::is_alphabetic);
    let interval = |low: &str, open: bool, high: &str, open_above: bool| {
        Shape::Row(if open { '(' } else { '[' }, all(&[low, high], depth), if open_above { ')' } else { ']' })
    };
    match sides[..] {
        _ if sides.iter().any(|side| side.is_empty() || side.contains('=')) => whole,
        [low, x, high] if variable(x) => Some(interval(low, strict[0], high, strict[1])),
        [x, high] if variable(x) && !variable(high) => Some(interval("-\\infty", true, high, strict[0])),
        [low, x] if variable(x) && !variable(low) => Some(interval(low, strict[0], "\\infty", true)),
        [low, high] => Some(Shape::Inequality(difference(low, high), if strict[0] { '<' } else { '≤' })),
        _ => whole,
    }
}

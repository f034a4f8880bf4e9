//! Finding the rows inside a JSON object that is not a row itself. They may be a list below a key, an object
//! keyed by id, or one of pandas' column layouts.

use anyhow::{Context, Result, bail};
use serde_json::{Map, Value};

use crate::input::roles::Role;
use crate::input::row::{Row, at_path};
use crate::input::{Fields, Mapping, layouts};

type Object = Map<String, Value>;

/// The deepest level of nested keys at which rows are looked for.
const MAX_DEPTH: usize = 3;

fn is_row(object: &Object, fields: &Fields) -> bool {
    let row = Row::new(object.clone(), &fields.roles, 0, &Mapping::default());
    let has = |role: Role| {
        row.peek(role).is_some() || role == Role::Question && row.has(role) && !row.is_settled(role)
    };
    [Role::Question, Role::Messages, Role::Prompt].into_iter().any(has) || layouts::knows(&row)
}

fn objects<'a>(items: impl IntoIterator<Item = &'a Value>) -> Option<Vec<Object>> {
    let all: Vec<Object> = items.into_iter().map(|item| item.as_object().cloned()).collect::<Option<_>>()?;
    (!all.is_empty()).then_some(all)
}

/// Uses the key under which a row lies as its id, unless the row has an id or the key is only its position.
fn identified((at, (key, mut row)): (usize, (&String, Object))) -> Object {
    if *key != at.to_string() && !row.keys().any(|name| Role::Id.is_alias(&crate::input::roles::key(name))) {
        row.insert("id".into(), key.as_str().into());
    }
    row
}

/// The rows of a table that is saved by columns: pandas' default, its `split`, or a dictionary of lists.
fn from_columns(object: &Object, fields: &Fields) -> Option<Vec<Object>> {
    if let (Some(Value::Array(names)), Some(Value::Array(rows))) = (object.get("columns"), object.get("data"))
    {
        let names = names.iter().map(crate::input::row::text);
        let rows = rows.iter().map(Value::as_array);
        return rows.map(|cells| Some(names.clone().zip(cells?.iter().cloned()).collect())).collect();
    }
    let row_at = |cell: &dyn Fn(&Value) -> Option<&Value>| -> Option<Object> {
        object.iter().map(|(name, column)| Some((name.clone(), cell(column)?.clone()))).collect()
    };
    let length = |column: &Value| column.as_array().map(Vec::len).or(column.as_object().map(Map::len));
    let is_even = |first: &&Value| object.values().all(|column| length(column) == length(first));
    let first = object.values().next().filter(is_even)?;
    let rows: Vec<Object> = match first {
        Value::Array(cells) => {
            (0..cells.len()).map(|at| row_at(&|column| column.get(at))).collect::<Option<_>>()?
        }
        Value::Object(cells) if !is_row(cells, fields) => {
            let rows = cells.keys().map(|key| Some((key, row_at(&|column| column.get(key))?)));
            rows.collect::<Option<Vec<_>>>()?.into_iter().enumerate().map(identified).collect()
        }
        _ => return None,
    };
    // A single row whose only field is a conversation would also look like a column, so require a text cell.
    let is_column_of_texts = |row: &Object| is_row(row, fields) && row.values().any(Value::is_string);
    rows.first().is_some_and(is_column_of_texts).then_some(rows)
}

/// The rows that a value holds as a list, or as an object with a row under each key.
fn held(value: &Value, fields: &Fields) -> Option<Vec<Object>> {
    let Value::Object(object) = value else { return objects(value.as_array()?) };
    from_columns(object, fields).or_else(|| {
        // Values that are not objects are skipped: OpenCompass puts the task's type beside its rows.
        let keyed: Vec<(&String, Object)> =
            object.iter().filter_map(|(key, row)| Some((key, row.as_object()?.clone()))).collect();
        let are_rows = !keyed.is_empty() && keyed.iter().all(|(_, row)| is_row(row, fields));
        let has_no_list = !object.values().any(Value::is_array);
        (are_rows && has_no_list).then(|| keyed.into_iter().enumerate().map(identified).collect())
    })
}

/// Adds to `found` every list of objects at or below `value`, with its dotted path.
fn lists(value: &Value, path: &str, fields: &Fields, found: &mut Vec<(String, Vec<Object>)>) {
    if let Some(rows) = held(value, fields) {
        found.push((path.to_owned(), rows));
    } else if let Some(object) = value.as_object().filter(|_| path.split('.').count() < MAX_DEPTH) {
        for (name, inner) in object {
            lists(inner, format!("{path}.{name}").trim_start_matches('.'), fields, found);
        }
    }
}

/// The rows at the path that `--rows` names.
pub fn at_flag(object: Object, path: &str, fields: &Fields) -> Result<Vec<Object>> {
    let names = object.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    let value = at_path(&Value::Object(object), path)
        .with_context(|| format!("there is no '{path}' (there are: {names}); correct --rows"))?;
    let by_keys = || objects(value.as_object()?.values());
    let empty = value.as_array().filter(|items| items.is_empty()).map(|_| Vec::new());
    let rows = held(&value, fields).or_else(by_keys).or(empty);
    rows.with_context(|| format!("'{path}' holds no list of objects; correct --rows"))
}

/// The rows inside an object that makes up a whole file; `None` if the object is itself one row.
pub fn within(object: &Object, fields: &Fields) -> Result<Option<Vec<Object>>> {
    if let Some(rows) = from_columns(object, fields) {
        return Ok(Some(rows));
    }
    if is_row(object, fields) {
        return Ok(None);
    }
    let mut found = Vec::new();
    lists(&Value::Object(object.clone()), "", fields, &mut found);
    // Drop lists that do not look like rows, such as a log's scores or a table's schema.
    if found.iter().any(|(_, rows)| is_row(&rows[0], fields)) {
        found.retain(|(_, rows)| is_row(&rows[0], fields));
    } else {
        found.retain(|(path, _)| !path.contains('.'));
    }
    if let [(first, _), _, ..] = &found[..] {
        let paths = Vec::from_iter(found.iter().map(|(path, _)| format!("'{path}'"))).join(" and ");
        bail!("each of {paths} could hold the rows; choose with --rows, as in --rows {first}");
    }
    Ok(found.pop().map(|(_, rows)| rows))
}

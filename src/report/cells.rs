//! Converts Arrow columns to JSON values, the cells that every output format is written from.

use anyhow::Result;
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::{Map, Value};

/// Parses a number from its shortest decimal text, so that an f32 gains no false digits as an f64. NaN and
/// infinity stay text.
fn number(text: &str) -> Value {
    text.parse().map_or_else(|_| text.into(), Value::Number)
}

fn cells(column: &dyn Array) -> Result<Vec<Value>> {
    let rows = 0..column.len();
    let mut values: Vec<Value> = match column.data_type() {
        DataType::Boolean => column.as_boolean().iter().map(Value::from).collect(),
        DataType::Float32 => {
            let numbers = column.as_primitive::<Float32Type>().values();
            numbers.iter().map(|value| number(&format!("{value:?}"))).collect()
        }
        DataType::List(_) => {
            rows.map(|row| Ok(cells(&column.as_list::<i32>().value(row))?.into())).collect::<Result<_>>()?
        }
        DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            cells(&cast(column, &DataType::List(item.clone()))?)?
        }
        DataType::Map(..) => {
            let entries = |row| -> Result<Value> {
                let entries = column.as_map().value(row);
                let keys = cells(entries.column(0))?
                    .into_iter()
                    .map(|key| key.as_str().map_or_else(|| key.to_string(), str::to_owned));
                Ok(keys.zip(cells(entries.column(1))?).collect::<Map<_, _>>().into())
            };
            rows.map(entries).collect::<Result<_>>()?
        }
        DataType::Struct(fields) => {
            let parts =
                column.as_struct().columns().iter().map(|part| cells(part)).collect::<Result<Vec<_>>>()?;
            let members = |row: usize| {
                let names = fields.iter().map(|field| field.name().clone());
                Map::from_iter(names.zip(parts.iter().map(|part| part[row].clone())))
            };
            rows.map(|row| members(row).into()).collect()
        }
        other => {
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::default())?;
            let texts = rows.map(|row| formatter.value(row).try_to_string());
            texts
                .map(|text| Ok(if other.is_numeric() { number(&text?) } else { text?.into() }))
                .collect::<Result<_>>()?
        }
    };
    if let Some(nulls) = column.logical_nulls() {
        values.iter_mut().zip(&nulls).filter(|(_, valid)| !valid).for_each(|(value, _)| *value = Value::Null);
    }
    Ok(values)
}

/// The names of a batch's columns.
pub fn names_of(batch: &RecordBatch) -> Vec<String> {
    batch.schema_ref().fields().iter().map(|field| field.name().clone()).collect()
}

/// A batch, row by row.
pub fn rows_of(batch: &RecordBatch) -> Result<Vec<Vec<Value>>> {
    let mut rows = vec![Vec::with_capacity(batch.num_columns()); batch.num_rows()];
    for column in batch.columns() {
        rows.iter_mut().zip(cells(column)?).for_each(|(row, cell)| row.push(cell));
    }
    Ok(rows)
}

/// Rounds a number to `digits` significant digits.
pub fn significant(number: f64, digits: usize) -> f64 {
    format!("{number:.*e}", digits - 1).parse().unwrap_or(number)
}

/// A cell as text.
pub fn plain(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

//! Uniform access to Arrow columns of numeric lists (`List`, `LargeList`, `FixedSizeList`), sliced or not.

use std::sync::Arc;

use cotlake_core::math::vector;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, ListArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float32Type, Float64Type};
use datafusion::common::{Result, exec_err, plan_err};

/// A column of vectors. A vector with a NULL in it counts as NULL.
pub struct Vectors {
    lists: ArrayRef,
    /// The elements of all lists, cast to Float32 or Float64.
    values: ArrayRef,
}

/// One vector, in the precision of its column.
#[derive(Clone, Copy)]
pub enum Vector<'a> {
    Single(&'a [f32]),
    Double(&'a [f64]),
}

/// Accepts an argument that is a list of numbers, or NULL.
pub fn require_vector(function: &str, argument: &DataType) -> Result<DataType> {
    match argument {
        DataType::Null => Ok(list_type()),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)
            if item.data_type().is_numeric() || item.data_type().is_null() =>
        {
            Ok(argument.clone())
        }
        other => plan_err!("{function} takes a list of numbers, not {other}"),
    }
}

/// The type of the vectors that functions return.
pub fn list_type() -> DataType {
    DataType::new_list(DataType::Float64, true)
}

/// A column of [`list_type`].
pub fn list_array(vectors: impl IntoIterator<Item = Option<Vec<f64>>>) -> ArrayRef {
    let vectors = Vec::from_iter(vectors);
    let lengths = Vec::from_iter(vectors.iter().map(|vector| vector.as_ref().map_or(0, Vec::len)));
    let nulls = Some(NullBuffer::from_iter(vectors.iter().map(Option::is_some)));
    // The capacity is exact because the memory pool counts spare capacity too.
    let mut values = Vec::with_capacity(lengths.iter().sum());
    vectors.into_iter().flatten().for_each(|vector| values.extend(vector));
    let item = Arc::new(Field::new_list_field(DataType::Float64, true));
    let values = Arc::new(Float64Array::from(values));
    Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), values, nulls))
}

/// Refuses vectors of different lengths.
pub fn require_same_length(a: usize, b: usize) -> Result<()> {
    if a == b { Ok(()) } else { exec_err!("vectors of {a} and {b} values cannot be combined") }
}

impl Vectors {
    /// A view of a column that [`require_vector`] accepted.
    pub fn new(lists: &ArrayRef) -> Result<Self> {
        let values = match lists.data_type() {
            DataType::List(_) => lists.as_list::<i32>().values(),
            DataType::LargeList(_) => lists.as_list::<i64>().values(),
            DataType::FixedSizeList(..) => lists.as_fixed_size_list().values(),
            other => return exec_err!("expected a list of numbers, not {other}"),
        };
        let single = matches!(values.data_type(), DataType::Float16 | DataType::Float32);
        let values = cast(values, if single { &DataType::Float32 } else { &DataType::Float64 })?;
        Ok(Self { lists: lists.clone(), values })
    }

    /// The index in `values` at which a row's vector starts, and at which the previous row's ends.
    fn offset(&self, row: usize) -> usize {
        match self.lists.data_type() {
            DataType::List(_) => self.lists.as_list::<i32>().value_offsets()[row] as usize,
            DataType::LargeList(_) => self.lists.as_list::<i64>().value_offsets()[row] as usize,
            _ => row * self.lists.as_fixed_size_list().value_length() as usize,
        }
    }

    /// The length of one vector and all values as one slice. `None` unless the column is a fixed-size list of
    /// f32 with no NULL or empty vector.
    pub fn dense(&self) -> Option<(usize, &[f32])> {
        let length = self.lists.as_fixed_size_list_opt()?.value_length() as usize;
        let is_whole = length > 0 && self.lists.null_count() + self.values.null_count() == 0;
        Some((length, self.values.as_primitive_opt::<Float32Type>().filter(|_| is_whole)?.values()))
    }

    /// A row's vector.
    pub fn get(&self, row: usize) -> Option<Vector<'_>> {
        let range = self.offset(row)..self.offset(row + 1);
        let has_null = self.values.null_count() > 0 && range.clone().any(|at| self.values.is_null(at));
        if self.lists.is_null(row) || has_null {
            return None;
        }
        Some(match self.values.as_primitive_opt::<Float32Type>() {
            Some(values) => Vector::Single(&values.values()[range]),
            None => Vector::Double(&self.values.as_primitive::<Float64Type>().values()[range]),
        })
    }
}

impl Vector<'_> {
    /// The number of values.
    pub fn length(self) -> usize {
        match self {
            Self::Single(values) => values.len(),
            Self::Double(values) => values.len(),
        }
    }

    /// A copy in double precision.
    pub fn to_vec(self) -> Vec<f64> {
        match self {
            Self::Single(values) => values.iter().map(|&value| value.into()).collect(),
            Self::Double(values) => values.to_vec(),
        }
    }

    /// Adds `weight` times the vector to a running sum.
    pub fn add_to(self, sum: &mut [f64], weight: f64) {
        match self {
            Self::Single(values) => vector::accumulate(sum, values, weight),
            Self::Double(values) => {
                sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value)
            }
        }
    }
}

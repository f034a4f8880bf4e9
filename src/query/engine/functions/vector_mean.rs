//! `vector_mean(v)` and `vector_mean(v, weight)`: the element-wise mean of a group's vectors.
//!
//! ```sql
//! SELECT trace_id, layer, vector_mean(state) FROM hidden GROUP BY trace_id, layer
//! ```

use std::sync::Arc;

use cotlake_core::math::vector;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator};

use super::declaration::{Declaration, declared};
use crate::engine::vectors::{Vectors, list_array, list_type, require_same_length, require_vector};

#[derive(Debug, PartialEq, Eq, Hash)]
struct VectorMean {
    declaration: Declaration,
}

pub fn function() -> AggregateUDF {
    VectorMean { declaration: Declaration::new("vector_mean(v [, weight])", "A group's element-wise mean") }
        .into()
}

impl AggregateUDFImpl for VectorMean {
    declared!();

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match arguments {
            [vector] => Ok(vec![require_vector(self.name(), vector)?]),
            [vector, weight] if weight.is_numeric() => {
                Ok(vec![require_vector(self.name(), vector)?, DataType::Float64])
            }
            _ => plan_err!("vector_mean takes a vector, and perhaps a weight"),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(list_type())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |part: &str, data_type| {
            Arc::new(Field::new(format!("{}[{part}]", arguments.name), data_type, true))
        };
        Ok(vec![field("sum", list_type()), field("weight", DataType::Float64)])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.declaration.refuse_distinct(&arguments)?;
        Ok(Box::new(OneGroup(Sums { groups: vec![None], values: 0 })))
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        !arguments.is_distinct
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Sums::default()))
    }
}

/// Each group's running sum and total weight. This is a `GroupsAccumulator` of its own because DataFusion's
/// generic adapter would copy every vector.
#[derive(Clone, Debug, Default)]
struct Sums {
    groups: Vec<Option<(Vec<f64>, f64)>>,
    /// The total length of all sums, from which `size` reports the memory in use.
    values: usize,
}

impl Sums {
    /// A group's sum and weight, which start at zero. Fails if the sum does not have `length` values.
    fn entry(&mut self, group: usize, length: usize) -> Result<&mut (Vec<f64>, f64)> {
        let entry = self.groups[group].get_or_insert_with(|| {
            self.values += length;
            (vec![0.0; length], 0.0)
        });
        require_same_length(entry.0.len(), length).map(|()| entry)
    }

    /// Adds rows of vectors and weights. `summed` means that the vectors are partial sums, already weighted.
    fn add(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
        summed: bool,
    ) -> Result<()> {
        self.groups.resize(total, None);
        let vectors = Vectors::new(&columns[0])?;
        let weights = columns.get(1).map(|weights| weights.as_primitive::<Float64Type>());
        if let (Some((length, mut rest)), None, None) = (vectors.dense(), weights, filter) {
            // A trace's tokens are adjacent rows, so each run of rows in one group is added in a single call.
            for run in groups.chunk_by(|a, b| a == b) {
                let ((sum, total), own) = (self.entry(run[0], length)?, &rest[..run.len() * length]);
                vector::accumulate_all(sum, own);
                (*total, rest) = (*total + run.len() as f64, &rest[own.len()..]);
            }
            return Ok(());
        }
        for (row, &group) in groups.iter().enumerate() {
            let passes = filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
            let weight =
                weights.map_or(Some(1.0), |weights| weights.is_valid(row).then(|| weights.value(row)));
            let (true, Some(vector), Some(weight)) = (passes, vectors.get(row), weight) else { continue };
            let (sum, total) = self.entry(group, vector.length())?;
            vector.add_to(sum, if summed { 1.0 } else { weight });
            *total += weight;
        }
        Ok(())
    }

    fn take(&mut self, emit: EmitTo) -> Vec<Option<(Vec<f64>, f64)>> {
        let taken = emit.take_needed(&mut self.groups);
        self.values -= taken.iter().flatten().map(|(sum, _)| sum.len()).sum::<usize>();
        taken
    }
}

impl GroupsAccumulator for Sums {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.add(columns, groups, filter, total, false)
    }

    fn merge_batch(&mut self, columns: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.add(columns, groups, None, total, true)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let mean = |(sum, weight): (Vec<f64>, f64)| {
            (weight != 0.0).then(|| sum.into_iter().map(|value| value / weight).collect())
        };
        Ok(list_array(self.take(emit).into_iter().map(|group| group.and_then(mean))))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (sums, weights): (Vec<_>, Vec<_>) = self.take(emit).into_iter().map(Option::unzip).unzip();
        Ok(vec![list_array(sums), Arc::new(Float64Array::from(weights))])
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut each, rows) = (Self::default(), columns[0].len());
        each.add(columns, &(0..rows).collect::<Vec<_>>(), filter, rows, false)?;
        each.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Option<(Vec<f64>, f64)>>() + self.values * size_of::<f64>()
    }
}

/// Wraps [`Sums`] with a single group, for window functions and for queries with no GROUP BY.
#[derive(Debug)]
struct OneGroup(Sums);

impl Accumulator for OneGroup {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.0.add(columns, &vec![0; columns[0].len()], None, 1, false)
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.0.add(columns, &vec![0; columns[0].len()], None, 1, true)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.0.clone().evaluate(EmitTo::All)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let columns = self.0.clone().state(EmitTo::All)?;
        columns.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

//! `principal_components(v, k)` and `explained_variance(v, k)`: the first k principal components of a group's
//! vectors, and the share of the variance that each explains.
//!
//! ```sql
//! SELECT layer, explained_variance(mean, 3) FROM pooled WHERE step IS NOT NULL GROUP BY layer
//! ```

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl};
use faer::{Mat, Side};

use super::declaration::{Declaration, declared};
use crate::engine::vectors::{Vectors, list_array, list_type, require_same_length, require_vector};

/// The most values in a group's vectors, which take 1 GB.
const MOST_VALUES: usize = 1 << 27;
/// The greatest side of the matrix that is decomposed: the smaller of the number of vectors and their length.
const LARGEST_SIDE: usize = 8192;
/// A variance below this share of the total is rounding error, and has no direction.
const ROUNDING: f64 = 1e-12;

#[derive(Debug, PartialEq, Eq, Hash)]
struct Components {
    gives_variances: bool,
    declaration: Declaration,
}

pub fn all() -> impl Iterator<Item = AggregateUDF> {
    let functions = [
        (
            "principal_components(v, k)",
            "A group's first k principal components, as a list of unit vectors",
            false,
        ),
        ("explained_variance(v, k)", "The share of a group's variance that each of those explains", true),
    ];
    functions.into_iter().map(|(call, about, gives_variances)| {
        Components { gives_variances, declaration: Declaration::new(call, about) }.into()
    })
}

impl AggregateUDFImpl for Components {
    declared!();

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match arguments {
            [vector, count] if count.is_integer() => {
                Ok(vec![require_vector(self.name(), vector)?, DataType::Int64])
            }
            _ => plan_err!("{} takes a vector, and the number of components", self.name()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.gives_variances { list_type() } else { DataType::new_list(list_type(), true) })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[vectors]", arguments.name), list_type(), true))])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.declaration.refuse_distinct(&arguments)?;
        Ok(Box::new(Sample {
            gives_variances: self.gives_variances,
            wanted: 0,
            width: 0,
            values: Vec::new(),
        }))
    }
}

/// A group's vectors.
#[derive(Debug)]
struct Sample {
    gives_variances: bool,
    /// The number of components; 0 before the first vector.
    wanted: usize,
    width: usize,
    values: Vec<f64>,
}

impl Sample {
    fn add(&mut self, wanted: usize, width: usize, values: &[f64]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        } else if self.values.is_empty() {
            (self.wanted, self.width) = (wanted, width);
        }
        require_same_length(self.width, width)?;
        if wanted == 0 || wanted != self.wanted {
            return exec_err!("the number of principal components must be one number, from 1");
        }
        let total = self.values.len() + values.len();
        if total > MOST_VALUES || width.min(total / width) > LARGEST_SIDE {
            let most = if width > LARGEST_SIDE {
                LARGEST_SIDE.min(MOST_VALUES / width)
            } else {
                MOST_VALUES / width
            };
            return exec_err!(
                "principal components take at most {most} vectors of this length in a group; take a sample"
            );
        }
        self.values.extend_from_slice(values);
        Ok(())
    }

    /// Each component's share of the variance and its direction, largest first. There are fewer than were wanted
    /// if the vectors span fewer dimensions, and none if a value is not finite.
    fn components(&self) -> Result<Vec<(f64, Vec<f64>)>> {
        let (width, rows) = (self.width, self.values.len() / self.width.max(1));
        // The first vector is subtracted beforehand, so that equal vectors come out as exactly zero.
        let moved = |row: usize, column: usize| self.values[row * width + column] - self.values[column];
        let mean = |column| (0..rows).map(|row| moved(row, column)).sum::<f64>() / rows as f64;
        let means = Vec::from_iter((0..width).map(mean));
        let centred = Mat::from_fn(rows, width, |row, column| moved(row, column) - means[column]);
        let total = centred.squared_norm_l2();
        if !total.is_normal() {
            return Ok(Vec::new());
        }
        // XXᵀ and XᵀX have the same nonzero eigenvalues, so the smaller of them is decomposed.
        let product =
            if rows < width { &centred * centred.transpose() } else { centred.transpose() * &centred };
        let eigen = product
            .self_adjoint_eigen(Side::Lower)
            .map_err(|_| exec_datafusion_err!("the principal components did not converge"))?;
        let component = |at: usize| {
            let direction = if rows < width {
                centred.transpose() * eigen.U().col(at)
            } else {
                eigen.U().col(at).to_owned()
            };
            // A direction's sign is arbitrary, so its largest element is made positive.
            let largest = direction.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(1.0);
            let length = direction.norm_l2().copysign(largest);
            (eigen.S()[at] / total, direction.iter().map(|value| value / length).collect())
        };
        let largest_first = (0..product.nrows()).rev().take(self.wanted);
        Ok(largest_first.take_while(|&at| eigen.S()[at] > ROUNDING * total).map(component).collect())
    }
}

impl Accumulator for Sample {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let vectors = Vectors::new(&columns[0])?;
        for (row, wanted) in columns[1].as_primitive::<Int64Type>().iter().enumerate() {
            let Some(vector) = vectors.get(row) else { continue };
            self.add(wanted.unwrap_or(0).max(0) as usize, vector.length(), &vector.to_vec())?;
        }
        Ok(())
    }

    /// The state is one flat list: the number of components, the length of a vector, and then the vectors.
    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let flat = [&[self.wanted as f64, self.width as f64], &self.values[..]].concat();
        Ok(vec![ScalarValue::try_from_array(&list_array([Some(flat)]), 0)?])
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let states = Vectors::new(&columns[0])?;
        let mut flats = (0..columns[0].len()).filter_map(|row| Some(states.get(row)?.to_vec()));
        flats.try_for_each(|flat| self.add(flat[0] as usize, flat[1] as usize, &flat[2..]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (shares, directions): (Vec<_>, Vec<_>) = self.components()?.into_iter().unzip();
        if self.gives_variances {
            ScalarValue::try_from_array(&list_array([Some(shares).filter(|shares| !shares.is_empty())]), 0)
        } else if directions.is_empty() {
            Ok(ScalarValue::new_null_list(list_type(), true, 1))
        } else {
            Ok(SingleRowListArrayBuilder::new(list_array(directions.into_iter().map(Some)))
                .build_list_scalar())
        }
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<f64>()
    }
}

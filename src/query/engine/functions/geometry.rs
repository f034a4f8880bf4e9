//! `norm(v)`, and `dot`, `distance`, `cosine` and `angle` of two vectors.
//! `cka` is the cosine of two results of `gram`.
//!
//! ```sql
//! SELECT layer, avg(cosine(mean, last)) FROM pooled GROUP BY layer
//! ```

use std::sync::Arc;

use cotlake_core::math::vector;
use datafusion::arrow::array::Float64Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl};

use super::declaration::{Declaration, declared};
use crate::engine::vectors::{Vectors, require_same_length, require_vector};

/// A measure of two vectors. `norm` gets its one vector twice.
type Measure = fn(&[f64], &[f64]) -> Option<f64>;

const MEASURES: [(&str, Measure, &str); 6] = [
    ("norm(v)", |v, _| Some(vector::norm(v)), "A vector's Euclidean length"),
    ("dot(a, b)", |a, b| Some(vector::dot(a, b)), "The dot product"),
    ("distance(a, b)", |a, b| Some(vector::distance(a, b)), "The Euclidean distance"),
    ("cosine(a, b)", vector::cosine, "The cosine of the angle between two vectors"),
    ("angle(a, b)", vector::angle, "The angle between two vectors, in radians"),
    ("cka(a, b)", vector::cosine, "The alignment of two results of gram"),
];

#[derive(Debug, PartialEq, Eq, Hash)]
struct Geometry {
    /// The function's index in [`MEASURES`].
    index: usize,
    declaration: Declaration,
}

pub fn all() -> impl Iterator<Item = ScalarUDF> {
    let declarations = MEASURES.into_iter().map(|(call, _, about)| Declaration::new(call, about));
    declarations.enumerate().map(|(index, declaration)| Geometry { index, declaration }.into())
}

impl ScalarUDFImpl for Geometry {
    declared!();

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let (count, wanted) = if self.name() == "norm" { (1, "one vector") } else { (2, "two vectors") };
        if arguments.len() != count {
            return plan_err!("{} takes {wanted}", self.name());
        }
        arguments.iter().map(|argument| require_vector(self.name(), argument)).collect()
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&arguments.args)?;
        let columns = arrays.iter().map(Vectors::new).collect::<Result<Vec<_>>>()?;
        let value = |row: usize| {
            let vectors: Option<Vec<Vec<f64>>> =
                columns.iter().map(|column| Some(column.get(row)?.to_vec())).collect();
            let Some(vectors) = vectors else { return Ok(None) };
            let (a, b) = (&vectors[0], &vectors[vectors.len() - 1]);
            require_same_length(a.len(), b.len())?;
            Ok(MEASURES[self.index].1(a, b))
        };
        Ok(ColumnarValue::Array(Arc::new((0..arrays[0].len()).map(value).collect::<Result<Float64Array>>()?)))
    }
}

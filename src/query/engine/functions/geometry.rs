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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Measure {
    Norm,
    Dot,
    Distance,
    Cosine,
    Angle,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Geometry {
    measure: Measure,
    declaration: Declaration,
}

pub fn all() -> impl Iterator<Item = ScalarUDF> {
    use Measure::{Angle, Cosine, Distance, Dot, Norm};
    let measures = [
        ("norm(v)", Norm, "A vector's Euclidean length"),
        ("dot(a, b)", Dot, "The dot product"),
        ("distance(a, b)", Distance, "The Euclidean distance"),
        ("cosine(a, b)", Cosine, "The cosine of the angle between two vectors"),
        ("angle(a, b)", Angle, "The angle between two vectors, in radians"),
        ("cka(a, b)", Cosine, "The alignment of two results of gram"),
    ];
    measures
        .into_iter()
        .map(|(call, measure, about)| Geometry { measure, declaration: Declaration::new(call, about) }.into())
}

impl ScalarUDFImpl for Geometry {
    declared!();

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let (count, wanted) =
            if self.measure == Measure::Norm { (1, "one vector") } else { (2, "two vectors") };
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
            Ok(match self.measure {
                Measure::Norm => Some(vector::norm(a)),
                Measure::Dot => Some(vector::dot(a, b)),
                Measure::Distance => Some(vector::distance(a, b)),
                Measure::Cosine => vector::cosine(a, b),
                Measure::Angle => vector::angle(a, b),
            })
        };
        Ok(ColumnarValue::Array(Arc::new((0..arrays[0].len()).map(value).collect::<Result<Float64Array>>()?)))
    }
}

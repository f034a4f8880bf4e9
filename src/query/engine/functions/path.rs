//! `path_momentum(layer, v)` and the other `path_*` aggregates measure the path through a group's vectors, in
//! the order of `layer`. The order is an argument because an ORDER BY would sort the whole input.
//! `gram(position, v)` is the vectors' centred Gram matrix, in row-major order.
//!
//! ```sql
//! SELECT trace_id, path_curvature(layer, mean) FROM pooled
//! WHERE segment = 'reasoning' AND step IS NULL GROUP BY trace_id
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use cotlake_core::math::gram;
use cotlake_core::math::path::{self, Path};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl};
use faer::Mat;

use super::declaration::{Declaration, declared};
use crate::engine::vectors::{Vectors, list_array, list_type, require_same_length, require_vector};

#[derive(Clone, Copy)]
enum Measure {
    Number(fn(&Path) -> Option<f64>),
    Gram,
}

/// The limit on a group's vectors in `gram`. A Gram matrix of this many points takes 128 MB.
const MOST_GRAM_POINTS: usize = 4096;

/// What EigenScore adds to the Gram matrix's diagonal.
const RIDGE: f64 = 0.001;

fn eigenscore(points: &Path) -> Option<f64> {
    let means = Vec::from_iter(points.iter().map(|point| point.iter().sum::<f64>() / point.len() as f64));
    let centred = Mat::from_fn(points.len(), points.first()?.len(), |row, at| points[row][at] - means[row]);
    // Singular values keep their precision where the Gram matrix's small eigenvalues would not.
    let mut values = centred.singular_values().ok()?;
    values.resize(points.len(), 0.0);
    Some(values.iter().map(|value| (value * value + RIDGE).ln()).sum::<f64>() / points.len() as f64)
}

const MEASURES: [(&str, Measure, &str); 9] = [
    (
        "path_momentum(layer, v)",
        Measure::Number(path::momentum),
        "The length of the path through a group's vectors, in the order of layer, over its chord",
    ),
    (
        "path_curvature(layer, v)",
        Measure::Number(path::curvature),
        "The summed second differences of such a path, over its chord",
    ),
    (
        "path_chord(layer, v)",
        Measure::Number(path::chord),
        "The distance from the first of a group's vectors to the last",
    ),
    (
        "path_length(layer, v)",
        Measure::Number(path::length),
        "The length of the path through a group's vectors",
    ),
    (
        "path_alignment(layer, v)",
        Measure::Number(path::alignment),
        "The mean cosine between each move of such a path and its chord",
    ),
    ("path_coe_r(layer, v)", Measure::Number(path::coe_real), "Chain-of-Embedding's real score"),
    ("path_coe_c(layer, v)", Measure::Number(path::coe_complex), "Chain-of-Embedding's complex score"),
    (
        "eigenscore(sample, v)",
        Measure::Number(eigenscore),
        "The mean log eigenvalue of the Gram matrix of a group's vectors, each less its own mean",
    ),
    ("gram(position, v)", Measure::Gram, "A group's centred Gram matrix, of up to 4,096 vectors"),
];

#[derive(Debug, PartialEq, Eq, Hash)]
struct PathFunction {
    /// The function's index in [`MEASURES`].
    index: usize,
    declaration: Declaration,
}

pub fn all() -> impl Iterator<Item = AggregateUDF> {
    let declarations = MEASURES.into_iter().map(|(call, _, about)| Declaration::new(call, about));
    declarations.enumerate().map(|(index, declaration)| PathFunction { index, declaration }.into())
}

impl AggregateUDFImpl for PathFunction {
    declared!();

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match arguments {
            [layer, vector] if layer.is_integer() => {
                Ok(vec![DataType::Int64, require_vector(self.name(), vector)?])
            }
            _ => plan_err!("{} takes a whole number, such as the layer, and a vector", self.name()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if matches!(MEASURES[self.index].1, Measure::Gram) { list_type() } else { DataType::Float64 })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{}[points]", arguments.name), list_type(), true))])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.declaration.refuse_distinct(&arguments)?;
        Ok(Box::new(Points { index: self.index, points: BTreeMap::new(), broken: false }))
    }
}

#[derive(Debug)]
struct Points {
    index: usize,
    points: BTreeMap<i64, Vec<f64>>,
    /// Whether a point was NULL. Skipping that point would measure a different path, so the result is NULL.
    broken: bool,
}

impl Points {
    fn width(&self) -> usize {
        self.points.values().next().map_or(0, Vec::len)
    }

    fn insert(&mut self, layer: i64, point: Vec<f64>) -> Result<()> {
        if !self.points.is_empty() {
            require_same_length(self.width(), point.len())?;
        }
        match self.points.insert(layer, point) {
            None => Ok(()),
            Some(_) if matches!(MEASURES[self.index].1, Measure::Gram) => {
                exec_err!("gram got position {layer} twice in one group; group by trace_id and layer too")
            }
            Some(_) => exec_err!(
                "{} got layer {layer} twice in one group; keep one span, as with segment = 'reasoning' AND step IS NULL",
                MEASURES[self.index].0
            ),
        }
    }
}

impl Accumulator for Points {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let vectors = Vectors::new(&columns[1])?;
        for (row, layer) in columns[0].as_primitive::<Int64Type>().iter().enumerate() {
            match layer.zip(vectors.get(row)) {
                Some((layer, vector)) => self.insert(layer, vector.to_vec())?,
                None => self.broken = true,
            }
        }
        Ok(())
    }

    /// The state is one flat list: the `broken` flag, the length of a point, and then each layer and its
    /// point.
    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let mut flat = vec![f64::from(u8::from(self.broken)), self.width() as f64];
        for (&layer, point) in &self.points {
            flat.push(f64::from_bits(layer as u64));
            flat.extend(point);
        }
        Ok(vec![ScalarValue::try_from_array(&list_array([Some(flat)]), 0)?])
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let states = Vectors::new(&columns[0])?;
        for flat in (0..columns[0].len()).filter_map(|row| Some(states.get(row)?.to_vec())) {
            self.broken |= flat[0] == 1.0;
            for point in flat[2..].chunks(flat[1] as usize + 1) {
                self.insert(point[0].to_bits() as i64, point[1..].to_vec())?;
            }
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let points: Vec<&[f64]> = self.points.values().map(Vec::as_slice).collect();
        match MEASURES[self.index].1 {
            Measure::Number(measure) => Ok(measure(&points).filter(|_| !self.broken).into()),
            Measure::Gram if points.len() > MOST_GRAM_POINTS => {
                exec_err!("gram takes at most {MOST_GRAM_POINTS} vectors in a group, not {}", points.len())
            }
            Measure::Gram => {
                let gram = (!self.broken && !points.is_empty()).then(|| gram::centred(&points));
                ScalarValue::try_from_array(&list_array([gram]), 0)
            }
        }
    }

    fn size(&self) -> usize {
        size_of_val(self)
            + self.points.len() * (self.width() * size_of::<f64>() + size_of::<(i64, Vec<f64>)>())
    }
}

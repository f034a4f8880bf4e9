//! `auroc(score, positive)`, `aupr`, `fpr95` and `prr`. Rows with a NULL or a NaN are ignored.
//!
//! ```sql
//! SELECT method, auroc(value, correct) FROM scores JOIN traces USING (trace_id) GROUP BY method
//! ```

use std::sync::Arc;

use cotlake_core::stats::{Case, Convention, Curve, Ranking};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl};

use super::declaration::{Declaration, declared};
use crate::engine::vectors::{Vectors, list_array, list_type};

type Metric = fn(&Curve) -> Option<f64>;

const METRICS: [(&str, Metric, &str); 4] = [
    (
        "auroc(score, positive)",
        Curve::auroc,
        "A group's chance that a positive outranks a negative, a tie counting half",
    ),
    ("aupr(score, positive)", |curve| curve.aupr(Convention::Standard), "A group's average precision"),
    (
        "fpr95(score, positive)",
        |curve| curve.fpr95(Convention::Standard),
        "A group's false-positive rate at 95% recall",
    ),
    (
        "prr(score, positive)",
        Curve::prr,
        "A group's prediction rejection ratio: 0 for a random order, 1 for a perfect one",
    ),
];

#[derive(Debug, PartialEq, Eq, Hash)]
struct MetricFunction {
    /// The function's index in [`METRICS`].
    index: usize,
    declaration: Declaration,
}

pub fn all() -> impl Iterator<Item = AggregateUDF> {
    let declarations = METRICS.into_iter().map(|(call, _, about)| Declaration::new(call, about));
    declarations.enumerate().map(|(index, declaration)| MetricFunction { index, declaration }.into())
}

impl AggregateUDFImpl for MetricFunction {
    declared!();

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        match arguments {
            [score, label]
                if (score.is_numeric() || score.is_null())
                    && (*label == DataType::Boolean || label.is_integer() || label.is_null()) =>
            {
                Ok(vec![DataType::Float64, label.clone()])
            }
            _ => plan_err!("{} takes a score, and then whether the row is positive", self.name()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field =
            |class: &str| Arc::new(Field::new(format!("{}[{class}]", arguments.name), list_type(), true));
        Ok(vec![field("negatives"), field("positives")])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.declaration.refuse_distinct(&arguments)?;
        Ok(Box::new(Scores { index: self.index, by_class: Default::default() }))
    }
}

#[derive(Debug)]
struct Scores {
    index: usize,
    by_class: [Vec<f64>; 2],
}

impl Accumulator for Scores {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let labels = cast(&columns[1], &DataType::Float64)?;
        let scores = columns[0].as_primitive::<Float64Type>();
        for pair in scores.iter().zip(labels.as_primitive::<Float64Type>()) {
            match pair {
                (Some(score), Some(label @ (0.0 | 1.0))) if !score.is_nan() => {
                    self.by_class[label as usize].push(score)
                }
                (_, Some(0.0 | 1.0) | None) => {}
                (_, Some(label)) => {
                    let call = METRICS[self.index].0;
                    return exec_err!("{call} got the label {label}; use true and false, or 1 and 0");
                }
            }
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let lists = self.by_class.iter().map(|scores| list_array([Some(scores.clone())]));
        lists.map(|list| ScalarValue::try_from_array(&list, 0)).collect()
    }

    fn merge_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for (scores, column) in self.by_class.iter_mut().zip(columns) {
            let states = Vectors::new(column)?;
            scores
                .extend((0..column.len()).filter_map(|row| states.get(row)).flat_map(|state| state.to_vec()));
        }
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let classes = self.by_class.iter().zip([false, true]);
        let cases = classes.flat_map(|(scores, positive)| {
            scores.iter().map(move |&score| Case { score, positive, question: 0, generator: 0 })
        });
        Ok(METRICS[self.index].1(&Ranking::new(cases.collect()).curve(|_| 1)).into())
    }

    fn size(&self) -> usize {
        size_of_val(self)
            + self.by_class.iter().map(|scores| scores.capacity() * size_of::<f64>()).sum::<usize>()
    }
}

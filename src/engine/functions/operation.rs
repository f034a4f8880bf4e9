//! `operation(text)`: the arithmetic of a step, as in `SELECT operation(text) FROM steps`.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

use crate::text::arithmetic;

/// The function.
pub fn function() -> ScalarUDF {
    let each = |arguments: &[ColumnarValue]| {
        let texts = ColumnarValue::values_to_arrays(arguments)?;
        let operations: StringArray =
            texts[0].as_string::<i32>().iter().map(|text| text.map(arithmetic::operation)).collect();
        Ok(ColumnarValue::Array(Arc::new(operations)))
    };
    create_udf("operation", vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(each))
}

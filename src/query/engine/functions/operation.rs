//! `operation(text)`: the arithmetic of a step, as in `SELECT operation(text) FROM steps`.

use std::sync::Arc;

use cotlake_core::text::arithmetic;
use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::declaration::{Declaration, declared};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Operation {
    declaration: Declaration,
}

pub fn function() -> ScalarUDF {
    let mut declaration = Declaration::new("operation(text)", "The arithmetic of a step");
    declaration.signature = Signature::exact(vec![DataType::Utf8], Volatility::Immutable);
    Operation { declaration }.into()
}

impl ScalarUDFImpl for Operation {
    declared!();

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let texts = ColumnarValue::values_to_arrays(&arguments.args)?;
        let operations = texts[0].as_string::<i32>().iter().map(|text| text.map(arithmetic::operation));
        Ok(ColumnarValue::Array(Arc::new(StringArray::from_iter(operations))))
    }
}

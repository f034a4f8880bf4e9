//! The function behind the column `fields`: a stored list of keys and values as a map.

use std::sync::Arc;

use cotlake_store::maps;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};

/// The function that turns a stored text map into a map.
pub fn text_map() -> ScalarUDF {
    let convert = |arguments: &[ColumnarValue]| {
        Ok(ColumnarValue::Array(maps::as_map(&ColumnarValue::values_to_arrays(arguments)?[0])?))
    };
    create_udf(
        "text_map",
        vec![maps::list_type()],
        maps::map_type(),
        Volatility::Immutable,
        Arc::new(convert),
    )
}

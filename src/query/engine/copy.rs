//! Limits on what SQL may write: nothing goes into a store, and no text goes into a CSV file unescaped if a
//! spreadsheet would run it as a formula.

use std::sync::Arc;

use anyhow::{Result, bail};
use cotlake_core::text::spreadsheet;
use cotlake_store::Store;
use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Volatility, cast, create_udf,
};

use super::statement::plain;

/// Refuses a plan that would write into a store, also below EXPLAIN ANALYZE or PREPARE.
pub fn refuse_changes(plan: &LogicalPlan) -> Result<()> {
    match plan {
        LogicalPlan::Dml(_) => {
            bail!(
                "SQL cannot change a store, so no table takes INSERT, UPDATE or DELETE; use CREATE TABLE … AS, or COPY (…) TO 'FILE'"
            )
        }
        LogicalPlan::Copy(copy) => {
            let target = ListingTableUrl::parse(&copy.output_url).map_err(plain)?;
            Store::refuse_inside(&target.get_url().to_file_path().unwrap_or(copy.output_url.clone().into()))?;
        }
        _ => {}
    }
    plan.inputs().into_iter().try_for_each(refuse_changes)
}

fn escape_formulas(text: Expr) -> Expr {
    let each = |arguments: &[ColumnarValue]| {
        let texts = ColumnarValue::values_to_arrays(arguments)?;
        let texts: StringArray =
            texts[0].as_string::<i32>().iter().map(|text| text.map(spreadsheet::escape_formulas)).collect();
        Ok(ColumnarValue::Array(Arc::new(texts)))
    };
    let function =
        create_udf("guarded", vec![DataType::Utf8], DataType::Utf8, Volatility::Immutable, Arc::new(each));
    function.call(vec![cast(text, DataType::Utf8)])
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        other => other.is_string(),
    }
}

/// Rewrites every COPY to CSV so that text values and column names are escaped against spreadsheet formulas.
pub fn with_guarded_csv(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guard = |node: LogicalPlan| match node {
        LogicalPlan::Copy(copy) if copy.file_type.get_ext() == "csv" => {
            let columns = copy.input.schema().iter().map(|(table, field)| {
                let column = Expr::from((table, field));
                if is_text(field.data_type()) { escape_formulas(column) } else { column }
                    .alias(spreadsheet::escape_formulas(field.name()))
            });
            let input =
                LogicalPlanBuilder::from(copy.input.clone()).project(columns.collect::<Vec<_>>())?.build()?;
            Ok(Transformed::yes(LogicalPlan::Copy(CopyTo { input: Arc::new(input), ..copy })))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up(guard).map_err(plain)?.data)
}

//! The operators `+` and `-` between two vectors, and `*` and `/` by a number. They stand for DataFusion's
//! `array_add`, `array_subtract` and `array_scale`.
//!
//! ```sql
//! SELECT layer, norm(vector_mean(last) - vector_mean(mean)) FROM pooled GROUP BY layer
//! ```

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions_nested::expr_fn::{array_add, array_scale, array_subtract};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator::{Divide, Minus, Multiply, Plus};

use crate::engine::vectors::require_vector;

#[derive(Debug)]
pub struct VectorOperators;

impl ExprPlanner for VectorOperators {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(raw.op, Plus | Minus | Multiply | Divide) {
            return Ok(PlannerResult::Original(raw));
        }
        let is_vector = |side: &Expr| {
            side.get_type(schema).is_ok_and(|own| own.is_nested() && require_vector("", &own).is_ok())
        };
        let sides = [&raw.left, &raw.right].map(is_vector);
        let number = |side: Expr| cast(side, DataType::Float64);
        let RawBinaryExpr { op, left, right } = raw;
        Ok(PlannerResult::Planned(match (op, sides) {
            (Plus, [true, true]) => array_add(left, right),
            (Minus, [true, true]) => array_subtract(left, right),
            (Multiply, [true, false]) => array_scale(left, number(right)),
            (Multiply, [false, true]) => array_scale(right, number(left)),
            (Divide, [true, false]) => array_scale(left, lit(1.0) / nullif(number(right), lit(0.0))),
            (op, _) => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        }))
    }
}

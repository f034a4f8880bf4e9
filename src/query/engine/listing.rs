//! The tables and functions that a session has.

use std::collections::BTreeMap;

use anyhow::Result;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::logical_expr::Documentation;

use super::session::Session;

fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => "text".into(),
        DataType::Map(..) => "map".into(),
        DataType::List(item) | DataType::FixedSizeList(item, _) => {
            format!("{} list", type_name(item.data_type()))
        }
        other => other.to_string().to_lowercase(),
    }
}

impl Session<'_> {
    /// Each table's columns and their types.
    pub fn columns(&self) -> Result<BTreeMap<String, Vec<(String, String)>>> {
        let mut tables = BTreeMap::new();
        let Some(catalog) = self.context.catalog("datafusion") else { return Ok(tables) };
        for store in catalog.schema_names() {
            let Some(schema) = catalog.schema(&store) else { continue };
            for name in schema.table_names() {
                let Some(table) = self.engine.threads.block_on(schema.table(&name))? else { continue };
                let column = |field: &FieldRef| (field.name().clone(), type_name(field.data_type()));
                let columns = table.schema().fields().iter().map(column).collect();
                tables.insert(if store == "public" { name } else { format!("{store}.{name}") }, columns);
            }
        }
        Ok(tables)
    }

    /// Each function's example call and description, keyed by the function's name.
    pub fn functions(&self) -> BTreeMap<String, [String; 2]> {
        let state = self.context.state();
        let scalars =
            state.scalar_functions().iter().map(|(name, function)| (name, function.documentation()));
        let aggregates =
            state.aggregate_functions().iter().map(|(name, function)| (name, function.documentation()));
        let windows =
            state.window_functions().iter().map(|(name, function)| (name, function.documentation()));
        let entry = |(name, manual): (&String, Option<&Documentation>)| {
            let texts =
                manual.map_or([name.as_str(), ""], |manual| [&manual.syntax_example, &manual.description]);
            (name.clone(), texts.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" ")))
        };
        scalars.chain(aggregates).chain(windows).map(entry).collect()
    }
}

//! Columns of text maps. Queries see them as maps, and files of format 2 hold them as lists of keys and values,
//! because Hugging Face's `datasets` cannot load a map.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, MapBuilder, RecordBatch, StringBuilder, StructArray,
};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use arrow::error::ArrowError;

type Result<T> = std::result::Result<T, ArrowError>;

/// The type of a text map.
pub fn map_type() -> DataType {
    MapBuilder::new(None, StringBuilder::new(), StringBuilder::new()).finish().data_type().clone()
}

fn entry_fields() -> Fields {
    vec![Field::new("key", DataType::Utf8, false), Field::new("value", DataType::Utf8, true)].into()
}

fn entry() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Struct(entry_fields()), false))
}

/// The type of a text map that is stored as a list.
pub fn list_type() -> DataType {
    DataType::List(entry())
}

fn retyped(schema: &Schema, from: &DataType, to: &DataType) -> SchemaRef {
    let field = |field: &FieldRef| {
        let own = field.data_type();
        Field::clone(field).with_data_type(if own == from { to } else { own }.clone())
    };
    Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().map(field))))
}

/// A schema with lists in place of its maps.
pub(crate) fn schema_with_lists(schema: &Schema) -> SchemaRef {
    retyped(schema, &map_type(), &list_type())
}

/// Turns a column of maps into one of [`list_type`], without a copy.
pub(crate) fn as_list(maps: &MapArray) -> Result<ArrayRef> {
    let entries = StructArray::try_new(entry_fields(), maps.entries().columns().to_vec(), None)?;
    Ok(Arc::new(ListArray::try_new(
        entry(),
        maps.offsets().clone(),
        Arc::new(entries),
        maps.nulls().cloned(),
    )?))
}

/// Turns a column of [`list_type`] into one of maps, without a copy. Any other column is returned as it is.
pub fn as_map(column: &ArrayRef) -> Result<ArrayRef> {
    let (true, DataType::Map(entry, _)) = (*column.data_type() == list_type(), map_type()) else {
        return Ok(column.clone());
    };
    let (lists, DataType::Struct(fields)) = (column.as_list::<i32>(), entry.data_type()) else {
        unreachable!("a map's entries are structs");
    };
    let entries = StructArray::try_new(fields.clone(), lists.values().as_struct().columns().to_vec(), None)?;
    Ok(Arc::new(MapArray::try_new(entry, lists.offsets().clone(), entries, lists.nulls().cloned(), false)?))
}

/// A batch from a file, with its text maps as maps.
pub(crate) fn with_maps(batch: &RecordBatch) -> Result<RecordBatch> {
    let columns = batch.columns().iter().map(as_map).collect::<Result<_>>()?;
    RecordBatch::try_new(retyped(batch.schema_ref(), &list_type(), &map_type()), columns)
}

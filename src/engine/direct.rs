//! `hidden` and `logits` on this machine. DataFusion scans the small columns and numbers the rows, and the vectors
//! are then read straight into a batch. Its own reader would copy each of them twice.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, FixedSizeBinaryArray};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt32Type};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics, exec_datafusion_err};
use datafusion::datasource::TableType;
use datafusion::datasource::file_format::{FileFormat, parquet::ParquetFormat};
use datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};
use datafusion::parquet::arrow::RowNumber;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::ident;
use object_store::ObjectStoreExt;

use crate::store::{PackedColumn, Store, StoredFile};

/// The columns that stand in for the packed one.
const FILE: &str = "file";
const ROW: &str = "row";

/// A table whose last column has made way for each row's file and its number in that.
#[derive(Debug)]
pub struct Numbered {
    schema: TableSchema,
    files: Vec<ListingTableUrl>,
    rows: usize,
}

impl Numbered {
    pub fn new(schema: &Schema, files: Vec<ListingTableUrl>, rows: usize) -> Self {
        let small = Schema::new(&schema.fields()[..schema.fields().len() - 1]);
        let schema = TableSchema::builder(small.into())
            .with_table_partition_cols(vec![Field::new(FILE, DataType::UInt32, false)])
            .with_virtual_columns(vec![
                Field::new(ROW, DataType::Int64, false).with_extension_type(RowNumber),
            ]);
        Self { schema: schema.build(), files, rows }
    }
}

#[async_trait]
impl TableProvider for Numbered {
    fn schema(&self) -> SchemaRef {
        self.schema.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters reach the scan later, in the physical plan.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (format, place) = (ParquetFormat::default(), ObjectStoreUrl::local_filesystem());
        let (disk, mut files) = (state.runtime_env().object_store(&place)?, Vec::new());
        for (number, url) in (0u32..).zip(&self.files) {
            let file = PartitionedFile::new_from_meta(disk.head(url.prefix()).await?);
            files.push(file.with_partition_values(vec![ScalarValue::from(number)]));
        }
        let scan = FileScanConfigBuilder::new(place, format.file_source(self.schema.clone()))
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_statistics(
                Statistics::new_unknown(&self.schema()).with_num_rows(Precision::Exact(self.rows)),
            )
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        format.create_physical_plan(state, scan.build()).await
    }
}

/// The packed column of a [`Numbered`] table of these files.
pub fn packed(store: &Store, files: &[StoredFile], row_bytes: i32) -> Expr {
    let size = row_bytes as usize;
    let columns = Vec::from_iter(files.iter().map(|file| PackedColumn::new(store.path_of(file), size)));
    let read = move |arguments: &[ColumnarValue]| {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let files = arguments[0].as_primitive::<UInt32Type>().values();
        let rows = arguments[1].as_primitive::<Int64Type>().values();
        let (mut bytes, mut start) = (Vec::with_capacity(rows.len() * size), 0);
        for same in files.chunk_by(|a, b| a == b) {
            let end = start + same.len();
            let read = columns[same[0] as usize].read(&rows[start..end], &mut bytes);
            read.map_err(|error| exec_datafusion_err!("{error:#}"))?;
            start = end;
        }
        Ok(ColumnarValue::Array(Arc::new(FixedSizeBinaryArray::try_new(
            row_bytes,
            Buffer::from_vec(bytes),
            None,
        )?)))
    };
    let (arguments, result) = (vec![DataType::UInt32, DataType::Int64], DataType::FixedSizeBinary(row_bytes));
    create_udf("read_packed", arguments, result, Volatility::Immutable, Arc::new(read))
        .call(vec![ident(FILE), ident(ROW)])
}

//! A fast scan of local `hidden` and `logits` files. DataFusion reads the small columns and the row numbers,
//! and `read_packed` then reads the vectors straight into a batch. DataFusion's own Parquet reader would copy
//! each vector twice.

use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use cotlake_store::{PackedColumn, StoredFile};
use datafusion::arrow::array::{AsArray, FixedSizeBinaryArray};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, Statistics, exec_datafusion_err};
use datafusion::datasource::TableType;
use datafusion::datasource::listing::{ListingTableUrl, PartitionedFile};
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf};
use datafusion::parquet::arrow::RowNumber;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion::parquet::file::reader::ChunkReader;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::prelude::ident;
use futures::future::BoxFuture;
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;

/// `FILE` and `ROW` name the two columns that locate a row's vector. They replace the packed column in a
/// scan.
const FILE: &str = "file";
const ROW: &str = "row";
/// The file index is typed as bytes on purpose. If all columns were numeric, the planner would estimate the
/// row size itself, without the vector, and might hold all of `logits` in memory as the smaller side of a
/// join.
const FILE_TYPE: DataType = DataType::FixedSizeBinary(4);

/// A table whose last column, the packed vector, is replaced by each row's file index and row number.
#[derive(Debug)]
pub struct RowLocator {
    schema: TableSchema,
    files: Vec<ListingTableUrl>,
    rows: usize,
    bytes: u64,
}

impl RowLocator {
    pub fn new(schema: &Schema, files: &[StoredFile], urls: Vec<ListingTableUrl>) -> Self {
        let small = Schema::new(&schema.fields()[..schema.fields().len() - 1]);
        let row = Field::new(ROW, DataType::Int64, false).with_extension_type(RowNumber);
        let schema = TableSchema::builder(small.into())
            .with_table_partition_cols(vec![Field::new(FILE, FILE_TYPE, false)])
            .with_virtual_columns(vec![row]);
        let (rows, bytes) =
            (files.iter().map(|file| file.rows).sum(), files.iter().map(|file| file.bytes).sum());
        Self { schema: schema.build(), files: urls, rows, bytes }
    }
}

#[async_trait]
impl TableProvider for RowLocator {
    fn schema(&self) -> SchemaRef {
        self.schema.table_schema().clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The filters are ignored here because DataFusion pushes them into the scan later, in the physical plan.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (disk, mut files) = (LocalFileSystem::new(), Vec::new());
        for (number, url) in (0u32..).zip(&self.files) {
            let file = PartitionedFile::new_from_meta(disk.head(url.prefix()).await?);
            let number = ScalarValue::FixedSizeBinary(4, Some(number.to_le_bytes().into()));
            files.push(file.with_partition_values(vec![number]));
        }
        let source = ParquetSource::new(self.schema.clone())
            .with_parquet_file_reader_factory(Arc::new(ReaderFactory(disk)));
        let statistics = Statistics::new_unknown(&self.schema())
            .with_num_rows(Precision::Exact(self.rows))
            .with_total_byte_size(Precision::Inexact(self.bytes as usize));
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(FileGroup::new(files).split_files(state.config().target_partitions()))
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}

/// Reads a file on the scan's own thread: passing each row group's few bytes between threads would cost more
/// than the read.
struct Reader {
    file: File,
    path: PathBuf,
}

impl Reader {
    fn named(&self, error: ParquetError) -> ParquetError {
        ParquetError::General(format!("cannot read {}: {error}", self.path.display()))
    }
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        let length = (range.end - range.start) as usize;
        Box::pin(async move { self.file.get_bytes(range.start, length).map_err(|error| self.named(error)) })
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let reader = ParquetMetaDataReader::new().with_arrow_reader_options(options);
        Box::pin(async move {
            reader.parse_and_finish(&self.file).map(Arc::new).map_err(|error| self.named(error))
        })
    }
}

#[derive(Debug)]
struct ReaderFactory(LocalFileSystem);

impl ParquetFileReaderFactory for ReaderFactory {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let path = self.0.path_to_filesystem(&file.object_meta.location)?;
        let file = File::open(&path)
            .map_err(|error| exec_datafusion_err!("cannot read {}: {error}", path.display()))?;
        Ok(Box::new(Reader { file, path }))
    }
}

/// An expression over a [`RowLocator`] table of these files that reads each row's packed vector.
pub fn packed(files: &[ListingTableUrl], row_bytes: i32) -> anyhow::Result<Expr> {
    let (size, disk, mut columns) = (row_bytes as usize, LocalFileSystem::new(), Vec::new());
    for url in files {
        columns.push(PackedColumn::new(disk.path_to_filesystem(url.prefix())?, size));
    }
    let read = move |arguments: &[ColumnarValue]| {
        let arguments = ColumnarValue::values_to_arrays(arguments)?;
        let files = &arguments[0].as_fixed_size_binary().value_data().as_chunks().0[..arguments[0].len()];
        let rows = arguments[1].as_primitive::<Int64Type>().values();
        let (mut bytes, mut start) = (Vec::with_capacity(rows.len() * size), 0);
        for same in files.chunk_by(|a, b| a == b) {
            let end = start + same.len();
            let read = columns[u32::from_le_bytes(same[0]) as usize].read(&rows[start..end], &mut bytes);
            read.map_err(|error| exec_datafusion_err!("{error:#}"))?;
            start = end;
        }
        let vectors = FixedSizeBinaryArray::try_new(row_bytes, Buffer::from_vec(bytes), None)?;
        Ok(ColumnarValue::Array(Arc::new(vectors)))
    };
    let (arguments, result) = (vec![FILE_TYPE, DataType::Int64], DataType::FixedSizeBinary(row_bytes));
    let function = create_udf("read_packed", arguments, result, Volatility::Immutable, Arc::new(read));
    Ok(function.call(vec![ident(FILE), ident(ROW)]))
}

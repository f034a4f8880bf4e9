//! Giving a session its tables.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{MemorySchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::MemTable;
use datafusion::datasource::file_format::{
    FileFormat, csv::CsvFormat, json::JsonFormat, parquet::ParquetFormat,
};
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::prelude::ident;

use super::session::plain;
use super::{Session, functions};
use crate::store::{Store, StoredFile};

/// As a URL, a path's `*` and `[` are not taken for a glob.
fn url(path: &Path) -> Result<ListingTableUrl> {
    let whole =
        path.canonicalize().with_context(|| format!("cannot read {}; check the path", path.display()))?;
    let url = url::Url::from_file_path(&whole).map_err(|()| anyhow!("{} has no URL", whole.display()))?;
    ListingTableUrl::try_new(url, None).map_err(plain)
}

impl Session<'_> {
    fn set_table(&self, name: TableReference, table: Arc<dyn TableProvider>) -> Result<()> {
        self.context.deregister_table(name.clone())?;
        self.context.register_table(name, table)?;
        Ok(())
    }

    /// Makes these files of a store its tables, in place of any from before. With `name`, the
    /// tables are `name.traces` and so on.
    pub fn add_store(&mut self, name: Option<&str>, store: &Store, files: &[StoredFile]) -> Result<()> {
        self.list_length = self.list_length.max(store.model().width);
        if let (Some(name), Some(catalog)) = (name, self.context.catalog("datafusion")) {
            catalog.register_schema(name, Arc::new(MemorySchemaProvider::new()))?;
        }
        for table in store.tables() {
            let schema = table.schema(store.model());
            let mut urls = Vec::new();
            for file in files.iter().filter(|file| file.table == table) {
                let found = url(&store.path_of(file));
                store.verify_size(file)?;
                urls.push(found?);
            }
            let mut provider: Arc<dyn TableProvider> = if urls.is_empty() {
                Arc::new(MemTable::try_new(schema.clone(), vec![Vec::new()])?)
            } else {
                let config = ListingTableConfig::new_with_multi_paths(urls)
                    .with_listing_options(ListingOptions::new(Arc::new(ParquetFormat::default())))
                    .with_schema(schema.clone());
                Arc::new(ListingTable::try_new(config)?)
            };
            let is_packed = |data_type: &DataType| matches!(data_type, DataType::FixedSizeBinary(_));
            if schema.fields().iter().any(|field| is_packed(field.data_type())) {
                let unpack = functions::unpack(store.model().dtype);
                let columns = schema.fields().iter().map(|field| match ident(field.name()) {
                    packed if is_packed(field.data_type()) => unpack.call(vec![packed]).alias(field.name()),
                    other => other,
                });
                provider = self.context.read_table(provider)?.select(columns)?.into_view();
            }
            let reference = name.map_or(TableReference::bare(table.name()), |name| {
                TableReference::partial(name, table.name())
            });
            self.set_table(reference, provider)?;
        }
        Ok(())
    }

    /// Makes a CSV, TSV, JSON or Parquet file the table `name`.
    pub fn add_file(&self, name: &str, path: &Path) -> Result<()> {
        let csv = || {
            CsvFormat::default()
                .with_has_header(true)
                .with_newlines_in_values(true)
                .with_schema_infer_max_rec(usize::MAX)
        };
        let format: Arc<dyn FileFormat> =
            match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
                "parquet" => Arc::new(ParquetFormat::default()),
                "csv" => Arc::new(csv()),
                "tsv" => Arc::new(csv().with_delimiter(b'\t')),
                "json" | "jsonl" | "ndjson" => {
                    let is_array = first_visible_byte(path) == Some(b'[');
                    Arc::new(
                        JsonFormat::default()
                            .with_newline_delimited(!is_array)
                            .with_schema_infer_max_rec(usize::MAX),
                    )
                }
                _ => bail!(
                    "{} is not a store, and does not end in .csv, .tsv, .json, .jsonl or .parquet",
                    path.display()
                ),
            };
        let config = ListingTableConfig::new(url(path)?)
            .with_listing_options(ListingOptions::new(format).with_file_extension(""));
        let config = self.engine.threads.block_on(config.infer_schema(&self.context.state())).map_err(plain);
        let table =
            ListingTable::try_new(config.with_context(|| format!("cannot read {}", path.display()))?)?;
        self.set_table(TableReference::bare(name), Arc::new(table))
    }
}

fn first_visible_byte(path: &Path) -> Option<u8> {
    use std::io::Read;
    let bytes = std::io::BufReader::new(std::fs::File::open(path).ok()?).bytes();
    bytes.map_while(Result::ok).find(u8::is_ascii_graphic)
}

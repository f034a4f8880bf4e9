//! Registers stores and external files as the tables of a session.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use cotlake_core::panics;
use cotlake_store::{Exclusion, Store, StoredFile, Table, maps};
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::{MemorySchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::datasource::MemTable;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::json::JsonFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::prelude::{Expr, ident, lit};
use url::Url;

use super::direct::{self, RowLocator};
use super::functions;
use super::session::{Session, StoreTable};
use super::statement::plain;

fn listed(url: Url) -> Result<ListingTableUrl> {
    ListingTableUrl::try_new(url, None).map_err(plain)
}

/// The URL of a committed file, given the URL of its store.
fn below(root: &Url, file: &StoredFile) -> Result<ListingTableUrl> {
    let mut url = root.clone();
    url.path_segments_mut()
        .map_err(|()| anyhow!("{root} is no folder"))?
        .pop_if_empty()
        .extend([file.table.name(), &file.name]);
    listed(url)
}

/// The predicate that matches the rows of `table` that an exclusion hides; `None` if it hides none there.
fn excluded(Exclusion { run, traces, rollouts }: &Exclusion, table: Table) -> Option<Expr> {
    let of_traces = (!traces.is_empty())
        .then(|| ident("trace_id").in_list(traces.iter().copied().map(lit).collect(), false));
    let Some((measure, run)) = run else { return of_traces };
    let of_run = ident("run").eq(lit(run.as_str()));
    if table == Table::Skips {
        return Some(of_run.and(ident("measure").eq(lit(measure.name()))).and(of_traces?));
    }
    let of_rollouts = rollouts.map(|first| ident("rollout").gt_eq(lit(first as i32)));
    let rows = of_traces.into_iter().chain(of_rollouts).reduce(Expr::or);
    rows.filter(|_| table == *measure).map(|rows| of_run.and(rows))
}

impl Session<'_> {
    /// Registers or replaces a table, unless the user has created a table of that name.
    fn set_table(&mut self, name: TableReference, table: Arc<dyn TableProvider>) -> Result<()> {
        let present = self.engine.threads.block_on(self.context.table_provider(name.clone())).ok();
        if present.is_none_or(|present| self.given.get(&name).is_some_and(|ours| Arc::ptr_eq(ours, &present)))
        {
            self.context.deregister_table(name.clone())?;
            self.context.register_table(name.clone(), table.clone())?;
            self.given.insert(name, table);
        }
        Ok(())
    }

    /// One table of a store. A packed column, which is always the last, is shown as lists of floats,
    /// and a stored list of keys and values as a map.
    fn provider(
        &mut self,
        store: &Store,
        root: &Url,
        table: Table,
        files: Vec<StoredFile>,
    ) -> Result<Arc<dyn TableProvider>> {
        let schema = store.schema(table);
        let mut columns = Vec::from_iter(schema.fields().iter().map(|field| ident(field.name())));
        let (last, field) = (columns.len() - 1, schema.field(columns.len() - 1));
        let row_bytes =
            if let DataType::FixedSizeBinary(bytes) = field.data_type() { Some(*bytes) } else { None };
        let urls = files.iter().map(|file| below(root, file)).collect::<Result<Vec<_>>>()?;
        let is_here = self.engine.cluster.is_none() && !cotlake_store::is_remote(store.root());
        let provider: Arc<dyn TableProvider> = if files.is_empty() {
            Arc::new(MemTable::try_new(schema.clone(), vec![Vec::new()])?)
        } else if let Some(row_bytes) = row_bytes.filter(|_| is_here) {
            columns[last] = direct::packed(&urls, row_bytes)?;
            Arc::new(RowLocator::new(&schema, &files, urls))
        } else {
            let config = ListingTableConfig::new_with_multi_paths(urls)
                .with_listing_options(ListingOptions::new(Arc::new(ParquetFormat::default())))
                .with_schema(schema.clone());
            Arc::new(ListingTable::try_new(config)?)
        };
        if !files.is_empty() {
            self.listed.push(StoreTable { provider: provider.clone(), store: store.clone(), files });
        }
        let left_out =
            store.exclusions().iter().filter_map(|exclusion| excluded(exclusion, table)).reduce(Expr::or);
        let map = schema.fields().iter().position(|field| *field.data_type() == maps::list_type());
        if let Some(at) = map {
            columns[at] =
                functions::text_map().call(vec![columns[at].clone()]).alias(schema.field(at).name());
        }
        if row_bytes.is_none() && left_out.is_none() && map.is_none() {
            return Ok(provider);
        }
        if row_bytes.is_some() {
            columns[last] =
                functions::unpack(store.model().dtype).call(vec![columns[last].clone()]).alias(field.name());
        }
        let mut rows = self.context.read_table(provider)?;
        if let Some(left_out) = left_out {
            rows = rows.filter(!left_out)?;
        }
        Ok(rows.select(columns)?.into_view())
    }

    /// Registers a store's tables over these files, replacing any earlier registration. If `name` is given,
    /// the tables are called `name.traces` and so on.
    pub fn add_store(&mut self, name: Option<&str>, store: &Store, files: &[StoredFile]) -> Result<()> {
        self.list_length = self.list_length.max(store.model().width);
        if let (Some(name), Some(catalog)) = (name, self.context.catalog("datafusion"))
            && catalog.schema(name).is_none()
        {
            catalog.register_schema(name, Arc::new(MemorySchemaProvider::new()))?;
        }
        self.tokenizers.extend(Some(store.model().tokenizer.clone()).filter(|own| !own.is_empty()));
        if self.tokenizers.len() > 1 {
            let reason = "cannot tell whose token an id is, since the stores have different tokenizers";
            self.context.register_udf(functions::token_text(Err(reason)));
        } else if name.is_none() {
            self.context.register_udf(functions::token_text(Ok(store)));
        }
        let root = cotlake_store::url(store.root())?;
        for table in store.tables() {
            let files = Vec::from_iter(files.iter().filter(|file| file.table == table).cloned());
            let provider = self.provider(store, &root, table, files)?;
            let reference = name.map_or(TableReference::bare(table.name()), |name| {
                TableReference::partial(name, table.name())
            });
            self.set_table(reference, provider)?;
        }
        Ok(())
    }

    /// Makes a CSV, TSV, JSON or Parquet file the table `name`.
    pub fn add_file(&mut self, name: &str, path: &Path) -> Result<()> {
        let csv = CsvFormat::default().with_has_header(true).with_newlines_in_values(true);
        let csv = csv.with_schema_infer_max_rec(usize::MAX);
        let json = JsonFormat::default().with_schema_infer_max_rec(usize::MAX);
        let place = path.display();
        let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let format: Arc<dyn FileFormat> = match ending.as_str() {
            "parquet" => Arc::new(ParquetFormat::default()),
            "csv" => Arc::new(csv),
            "tsv" => Arc::new(csv.with_delimiter(b'\t')),
            "json" | "jsonl" | "ndjson" => {
                let is_array = first_visible_byte(path) == Some(b'[');
                Arc::new(json.with_newline_delimited(!is_array))
            }
            _ => bail!("{place} is not a store, and does not end in .csv, .tsv, .json, .jsonl or .parquet"),
        };
        let config = ListingTableConfig::new(listed(cotlake_store::url(path)?)?)
            .with_listing_options(ListingOptions::new(format).with_file_extension(""));
        let infer =
            || self.engine.threads.block_on(config.infer_schema(&self.context.state())).map_err(plain);
        let config = panics::caught(infer).flatten().with_context(|| format!("cannot read {place}"))?;
        let table = Arc::new(ListingTable::try_new(config)?);
        self.attached.push((table.clone(), path.to_owned()));
        self.set_table(TableReference::bare(name), table)
    }
}

fn first_visible_byte(path: &Path) -> Option<u8> {
    use std::io::Read;
    let bytes = std::io::BufReader::new(std::fs::File::open(path).ok()?).bytes();
    bytes.map_while(Result::ok).find(u8::is_ascii_graphic)
}

//! Reads the packed vectors of a `hidden` or `logits` file by row number, without a Parquet decoder.
//!
//! The packed column is the file's last, and is neither compressed nor nullable. So each of its pages is a
//! header followed by the raw values, and Parquet's offset index gives each page's position.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};
use parquet::basic::{Compression, Encoding};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};

use crate::files;

/// The plausible sizes of a page header, which holds a few numbers and no statistics.
const HEADER_BYTES: Range<i64> = 1..64;
const FOREIGN: &str = "its vectors do not lie as cotlake writes them; check the store with `cotlake check`";

#[derive(Debug)]
struct Page {
    rows: Range<i64>,
    /// The byte offset in the file of the page's first value.
    start: i64,
}

/// The packed column of one local file.
#[derive(Debug)]
pub struct PackedColumn {
    path: PathBuf,
    row_bytes: usize,
    pages: OnceLock<Vec<Page>>,
}

impl PackedColumn {
    /// Creates the reader. The file is not opened until the first call of [`Self::read`].
    pub fn new(path: PathBuf, row_bytes: usize) -> Self {
        Self { path, row_bytes, pages: OnceLock::new() }
    }

    fn find_pages(&self, file: &File) -> Result<Vec<Page>> {
        let reader = ParquetMetaDataReader::new().with_offset_index_policy(PageIndexPolicy::Required);
        let metadata = reader.parse_and_finish(file)?;
        let (mut pages, mut before) = (Vec::new(), 0);
        let groups = metadata.row_groups().iter().zip(metadata.offset_index().context(FOREIGN)?);
        // The file's checksum may not have been verified, so a damaged footer must be caught here: every
        // number that locates a row is checked against another number.
        for (number, (group, indexes)) in groups.enumerate() {
            ensure!(group.ordinal() == i16::try_from(number).ok(), FOREIGN);
            let (column, index) = group.columns().last().zip(indexes.last()).context(FOREIGN)?;
            let is_plain = column.compression() == Compression::UNCOMPRESSED
                && column.encodings().all(|encoding| matches!(encoding, Encoding::PLAIN | Encoding::RLE))
                && column.column_descr().max_def_level() == 0
                && column.column_descr().type_length() as usize == self.row_bytes;
            ensure!(is_plain, FOREIGN);
            let locations = index.page_locations();
            let ends = locations.iter().skip(1).map(|next| next.first_row_index).chain([group.num_rows()]);
            let mut offset = column.data_page_offset();
            for (page, end) in locations.iter().zip(ends) {
                let values = (end - page.first_row_index) * self.row_bytes as i64;
                let header = i64::from(page.compressed_page_size) - values;
                ensure!(page.offset == offset && HEADER_BYTES.contains(&header), FOREIGN);
                offset += i64::from(page.compressed_page_size);
                let rows = before + page.first_row_index..before + end;
                pages.push(Page { rows, start: page.offset + header });
            }
            ensure!(offset == column.data_page_offset() + column.compressed_size(), FOREIGN);
            before += group.num_rows();
        }
        Ok(pages)
    }

    /// Appends these rows' bytes to `out`.
    pub fn read(&self, rows: &[i64], out: &mut Vec<u8>) -> Result<()> {
        let mut read = || -> Result<()> {
            let mut file = File::open(&self.path)?;
            let pages = match self.pages.get() {
                Some(pages) => pages,
                None => self.find_pages(&file).map(|pages| self.pages.get_or_init(|| pages))?,
            };
            for run in rows.chunk_by(|a, b| a + 1 == *b) {
                let mut due = run[0]..run[0] + run.len() as i64;
                while !due.is_empty() {
                    let page = pages.get(pages.partition_point(|page| page.rows.end <= due.start));
                    let page = page.filter(|page| page.rows.contains(&due.start)).context(FOREIGN)?;
                    let count = due.end.min(page.rows.end) - due.start;
                    let start = page.start + (due.start - page.rows.start) * self.row_bytes as i64;
                    let bytes = count as usize * self.row_bytes;
                    file.seek(SeekFrom::Start(start as u64))?;
                    // Unlike `read_exact`, this needs no zeroed buffer.
                    ensure!((&file).take(bytes as u64).read_to_end(out)? == bytes, "it ends too early");
                    due.start += count;
                }
            }
            Ok(())
        };
        read().with_context(|| files::cannot_read(&self.path))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, FixedSizeBinaryArray, Int32Array, RecordBatch};
    use parquet::arrow::ArrowWriter;
    use parquet::file::properties::{WriterPropertiesBuilder, WriterVersion};
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::properties;

    const ROWS: i64 = 500;
    const ROW_BYTES: usize = 72;

    fn bytes_of(row: i64) -> Vec<u8> {
        [row, !row, 7 * row].into_iter().cycle().take(ROW_BYTES / 8).flat_map(i64::to_le_bytes).collect()
    }

    /// A file with many small pages in several row groups.
    fn written(change: fn(WriterPropertiesBuilder) -> WriterPropertiesBuilder) -> tempfile::NamedTempFile {
        let states = FixedSizeBinaryArray::try_from_iter((0..ROWS).map(bytes_of)).unwrap();
        let columns: [(_, ArrayRef); 2] =
            [("step", Arc::new(Int32Array::from_iter_values(0..ROWS as i32))), ("state", Arc::new(states))];
        let (batch, file) =
            (RecordBatch::try_from_iter(columns).unwrap(), tempfile::NamedTempFile::new().unwrap());
        let small = properties(&batch.schema())
            .into_builder()
            .set_max_row_group_row_count(Some(130))
            .set_write_batch_size(7)
            .set_data_page_row_count_limit(20);
        let mut writer = ArrowWriter::try_new(&file, batch.schema(), Some(change(small).build())).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        file
    }

    #[test]
    fn any_rows_in_any_order_are_those_written() {
        let (file, mut random) = (written(|same| same), StdRng::seed_from_u64(0));
        let column = PackedColumn::new(file.path().to_owned(), ROW_BYTES);
        for _ in 0..200 {
            let mut rows = Vec::new();
            for _ in 0..random.random_range(0..5) {
                let start = random.random_range(0..ROWS);
                rows.extend(start..ROWS.min(start + random.random_range(1..200)));
            }
            let mut out = Vec::new();
            column.read(&rows, &mut out).unwrap();
            assert_eq!(out, Vec::from_iter(rows.into_iter().flat_map(bytes_of)));
        }
        assert!(column.pages.get().unwrap().len() > 20);
        assert!(column.read(&[ROWS], &mut Vec::new()).is_err());
        assert!(column.read(&[-1], &mut Vec::new()).is_err());
    }

    #[test]
    fn a_flipped_bit_in_the_footer_or_the_index_moves_no_row() {
        let (file, rows) = (written(|same| same), Vec::from_iter(0..ROWS));
        let (good, expected) = (std::fs::read(&file).unwrap(), Vec::from_iter((0..ROWS).flat_map(bytes_of)));
        let last = good.windows(ROW_BYTES).rposition(|bytes| bytes == bytes_of(ROWS - 1)).unwrap();
        let mut refused = 0;
        for (at, bit) in (last + ROW_BYTES..good.len()).flat_map(|at| [(at, 2), (at, 8)]) {
            let (mut bytes, mut out) = (good.clone(), Vec::new());
            bytes[at] ^= bit;
            std::fs::write(&file, bytes).unwrap();
            let column = PackedColumn::new(file.path().to_owned(), ROW_BYTES);
            match cotlake_core::panics::caught(|| column.read(&rows, &mut out)).flatten() {
                Ok(()) => assert!(out == expected, "bit {bit} of byte {at}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 100);
    }

    #[test]
    fn another_layout_is_refused() {
        let files = [
            written(|own| own.set_column_compression("state".into(), Compression::SNAPPY)),
            written(|own| own.set_writer_version(WriterVersion::PARQUET_2_0)),
        ];
        for file in files {
            let error =
                PackedColumn::new(file.path().to_owned(), ROW_BYTES).read(&[0], &mut Vec::new()).unwrap_err();
            assert_eq!(error.root_cause().to_string(), FOREIGN);
        }
    }
}

//! This machine's files, for DataFusion. `LocalFileSystem` zeroes a buffer and copies into it, which was most of the
//! time of a scan of `hidden`.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use memmap2::MmapOptions;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::store::Table;

/// A shorter range is quicker to copy than to map.
const LEAST_MAPPED: u64 = 256 << 10;
/// A longer one is streamed, where the caller can take that.
const MOST_AT_ONCE: u64 = 8 << 20;

#[derive(Debug, Default)]
pub struct Disk(LocalFileSystem);

impl std::fmt::Display for Disk {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

fn read(mut file: &File, path: &std::path::Path, range: &Range<u64>) -> std::io::Result<Bytes> {
    if range.end > file.metadata()?.len() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let length = range.end.saturating_sub(range.start);
    let is_in = |table: &Table| path.parent().is_some_and(|folder| folder.ends_with(table.name()));
    if length >= LEAST_MAPPED && [Table::Hidden, Table::Logits].iter().any(is_in) {
        // SAFETY: the files of these tables are never changed or replaced.
        let map =
            unsafe { MmapOptions::new().offset(range.start).len(length as usize).populate().map(file)? };
        return Ok(Bytes::from_owner(map));
    }
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

fn failure(path: &std::path::Path, error: std::io::Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => Error::NotFound { path: path.display().to_string(), source: error.into() },
        _ => Error::Generic {
            store: "disk",
            source: format!("cannot read {}: {error}", path.display()).into(),
        },
    }
}

#[async_trait]
impl ObjectStore for Disk {
    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let path = self.0.path_to_filesystem(location)?;
        let read_all = |file: File| ranges.iter().map(|range| read(&file, &path, range)).collect();
        File::open(&path).and_then(read_all).map_err(|error| failure(&path, error))
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let is_part = options.range.is_some();
        let mut result = self.0.get_opts(location, options).await?;
        if let GetResultPayload::File(file, path) = &result.payload
            && is_part
            && result.range.end - result.range.start <= MOST_AT_ONCE
        {
            let bytes = read(file, path, &result.range).map_err(|error| failure(path, error));
            result.payload = GetResultPayload::Stream(Box::pin(stream::iter([bytes])));
        }
        Ok(result)
    }

    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.0.put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(location, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}

//! From a file's bytes to rows. The format is told from the contents, and the name breaks ties.

mod delimited;
mod json;
mod parquet;

use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde_json::{Map, Value};

use super::FieldFlag;
use super::sources::{InputFile, split_ending};

/// The most bytes in one row, and in a small text file.
const MAX_ROW_BYTES: u64 = 64 << 20;
/// How much of a file's start is looked at to tell its format.
const SAMPLE_BYTES: u64 = 1 << 18;

/// Receives a file's rows.
type Accept<'a> = &'a mut dyn FnMut(Map<String, Value>, Place) -> Result<()>;

/// Where a row is, for messages.
#[derive(Clone)]
pub struct Place {
    file: Rc<str>,
    within: Option<(&'static str, u64)>,
}

impl Place {
    /// A whole file.
    pub fn whole(file: &str) -> Self {
        Self { file: file.into(), within: None }
    }

    fn at(&self, unit: &'static str, number: u64) -> Self {
        Self { file: self.file.clone(), within: Some((unit, number)) }
    }

    /// The file.
    pub fn file(&self) -> &str {
        &self.file
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", self.file)?;
        self.within.map_or(Ok(()), |(unit, number)| write!(out, ", {unit} {number}"))
    }
}

fn too_long() -> String {
    format!("a row is longer than the limit of {} MiB; put one record on each line", MAX_ROW_BYTES >> 20)
}

/// The first bytes of a stream, and the whole stream again.
fn peek<'a>(mut stream: impl Read + 'a) -> std::io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    stream.by_ref().take(SAMPLE_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

/// UTF-8 without a byte-order mark, from that or from UTF-16 with one.
fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// A small text file, however it was saved, with plain line ends.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| decoded(file).take(MAX_ROW_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}; check the path", path.display()))?;
    if bytes.len() as u64 > MAX_ROW_BYTES {
        bail!("{} is larger than the limit of {} MiB", path.display(), MAX_ROW_BYTES >> 20);
    }
    let fault = std::str::from_utf8(&bytes).err().map(|error| error.valid_up_to());
    if let Some(at) = fault.or(bytes.iter().position(|&byte| byte == 0)) {
        let line = bytes[..at].iter().filter(|&&byte| byte == b'\n').count() + 1;
        bail!("{}, line {line}: the text is not UTF-8; save the file as UTF-8", path.display());
    }
    Ok(String::from_utf8(bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Hands each row of a file to `accept`.
pub fn read(file: &InputFile, flags: &[FieldFlag], accept: Accept) -> Result<()> {
    let place = Place::whole(&file.shown);
    let unreadable = |error: std::io::Error| anyhow!("cannot read {place}: {error}");
    let (mut start, mut bytes) = File::open(&file.path).and_then(peek).map_err(unreadable)?;
    let gzipped = start.starts_with(&[0x1f, 0x8b]);
    if gzipped {
        (start, bytes) = peek(MultiGzDecoder::new(bytes)).map_err(unreadable)?;
    }
    if start.starts_with(b"PAR1") {
        if !gzipped && file.path.is_file() {
            return parquet::read(File::open(&file.path).map_err(unreadable)?, &place, accept);
        }
        let mut copy = tempfile::tempfile().map_err(unreadable)?;
        std::io::copy(&mut bytes, &mut copy).map_err(unreadable)?;
        return parquet::read(copy, &place, accept);
    }
    if start.starts_with(b"PK\x03\x04") || start.starts_with(&[0xd0, 0xcf, 0x11, 0xe0]) {
        bail!("{place} is a workbook or a zip archive; save the sheet as CSV, or unpack the archive");
    }
    let (start, text) = peek(decoded(bytes)).map_err(unreadable)?;
    if start.contains(&0) {
        bail!("{place} is not UTF-8 text, nor UTF-16 with a byte-order mark; save it as UTF-8");
    }
    let ending = split_ending(&file.path.to_string_lossy()).1;
    let first = start.trim_ascii_start().first();
    let is_json = match ending {
        Some("csv" | "tsv") => start.trim_ascii_start().starts_with(b"{\""),
        Some("json" | "jsonl" | "ndjson") => true,
        _ => matches!(first, Some(b'{' | b'[')),
    };
    if is_json || first.is_none() {
        json::read(BufReader::with_capacity(1 << 16, text), &place, accept)
    } else {
        delimited::read(&start, text, ending == Some("tsv"), flags, &place, accept)
    }
}

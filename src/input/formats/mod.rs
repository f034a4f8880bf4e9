//! From a file's bytes to rows. The format is told from the contents, and the name breaks ties.

mod columnar;
mod delimited;
mod inspect;
mod json;
mod nesting;

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use serde_json::{Map, Value};

use super::Fields;
use super::sources::{InputFile, split_ending};
use columnar::Columnar;

/// The most bytes in one row, and in a small text file.
const MAX_ROW_BYTES: u64 = 64 << 20;
/// How much of a file's start is looked at to tell its format.
const SAMPLE_BYTES: u64 = 1 << 18;

/// How files of the formats that are not read begin.
const FOREIGN: [(&[u8], &str); 19] = [
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"BZh9", "compressed with bzip2"),
    (b"\xfd7zXZ", "compressed with xz"),
    (b"\x04\x22\x4d\x18", "compressed with LZ4"),
    (b"7z\xbc\xaf", "a 7-Zip archive"),
    (b"Rar!", "a RAR archive"),
    (b"\x80\x02", "a Python pickle"),
    (b"\x80\x03", "a Python pickle"),
    (b"\x80\x04", "a Python pickle"),
    (b"\x80\x05", "a Python pickle"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"\x89HDF", "an HDF5 file"),
    (b"SQLite format 3", "a SQLite database"),
    (b"Obj\x01", "an Avro file"),
    (b"ORC\n", "an ORC file"),
    (b"FEA1", "a Feather file of version 1"),
    (b"%PDF-", "a PDF file"),
    (b"<?xml", "an XML file"),
    (b"<!DOCTYPE html", "a web page"),
];
/// The endings of other such files.
const FOREIGN_ENDINGS: [(&str, &str); 5] = [
    ("yaml", "a YAML file"),
    ("yml", "a YAML file"),
    ("html", "a web page"),
    ("xml", "an XML file"),
    ("safetensors", "a safetensors file"),
];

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

    /// One of the files in an archive.
    fn of_part(&self, name: &str) -> Self {
        Self::whole(&format!("{}, {name}", self.file))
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

/// The refusal of a file that `is` of a format which is not read.
fn foreign(place: &Place, is: &str) -> String {
    format!(
        "{place} is {is}, which cotlake does not read; unpack it, or save its rows as JSON Lines, as CSV or as Parquet"
    )
}

/// Refuses a file of a format that is not read, by the format's name.
fn refuse_foreign(start: &[u8], path: &Path, place: &Place) -> Result<()> {
    if start.starts_with(b"version https://git-lfs") {
        bail!("{place} is a Git LFS pointer, and not the file itself; fetch that with `git lfs pull`");
    }
    let begins = |mark: &[u8]| start.get(..mark.len()).is_some_and(|own| own.eq_ignore_ascii_case(mark));
    let by_mark = FOREIGN.iter().find(|(mark, _)| begins(mark)).map(|(_, is)| *is);
    let by_ending =
        FOREIGN_ENDINGS.iter().find(|(ending, _)| path.extension().is_some_and(|own| own == *ending));
    let archive = (start.get(257..263) == Some(b"ustar\0") || start.get(257..265) == Some(b"ustar  \0"))
        .then_some("a tar archive");
    by_mark.or(archive).or(by_ending.map(|(_, is)| *is)).map_or(Ok(()), |is| Err(anyhow!(foreign(place, is))))
}

/// Hands each row of a file to `accept`.
pub fn read(file: &InputFile, fields: &Fields, accept: Accept) -> Result<()> {
    let place = Place::whole(&file.shown);
    let unreadable = |error: std::io::Error| anyhow!("cannot read {place}: {error}");
    let (mut start, mut bytes) = File::open(&file.path).and_then(peek).map_err(unreadable)?;
    let (is_gzip, is_zstd) = (start.starts_with(b"\x1f\x8b"), start.starts_with(b"\x28\xb5\x2f\xfd"));
    if is_gzip {
        (start, bytes) = peek(MultiGzDecoder::new(bytes)).map_err(unreadable)?;
    } else if is_zstd {
        (start, bytes) = zstd::Decoder::new(bytes).and_then(peek).map_err(unreadable)?;
    }
    refuse_foreign(&start, &file.path, &place)?;
    let mut seekable = || -> std::io::Result<File> {
        if !is_gzip && !is_zstd && file.path.is_file() {
            return File::open(&file.path);
        }
        let mut copy = tempfile::tempfile()?;
        std::io::copy(&mut bytes, &mut copy)?;
        copy.rewind().map(|()| copy)
    };
    if let Some(format) = Columnar::of(&start) {
        return format.read(seekable().map_err(unreadable)?, &place, accept);
    }
    if start.starts_with(b"PK\x03\x04") {
        return inspect::read(seekable().map_err(unreadable)?, fields, &place, accept);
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
        json::read(BufReader::with_capacity(1 << 16, text), fields, &place, accept)
    } else {
        delimited::read(&start, text, ending == Some("tsv"), &fields.roles, &place, accept)
    }
}

//! From a file's bytes to rows. The format is detected from the contents, and the extension breaks ties.

mod columnar;
mod delimited;
mod inspect;
mod json;
mod limits;
mod nesting;
mod unsupported;

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};

use anyhow::{Result, anyhow, bail};
use cotlake_core::decoded;
use flate2::read::MultiGzDecoder;

use super::Fields;
use super::file::{InputFile, split_ending};
use super::place::{Accept, Place};
use columnar::Columnar;
use limits::SAMPLE_BYTES;
use unsupported::refuse_foreign;

/// Returns the first bytes of a stream, and a reader that still yields the whole stream.
fn peek<'a>(mut stream: impl Read + 'a) -> std::io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut start = Vec::new();
    stream.by_ref().take(SAMPLE_BYTES).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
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

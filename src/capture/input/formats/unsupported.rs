//! Recognising file formats that cotlake does not read, so that the error can name the format.

use std::path::Path;

use anyhow::{Result, anyhow, bail};

use crate::input::place::Place;

/// The magic bytes of each unsupported format, and its description for the error message.
pub const FOREIGN: [(&[u8], &str); 19] = [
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

/// The extensions of unsupported formats that are not recognised by their first bytes.
pub const FOREIGN_ENDINGS: [(&str, &str); 5] = [
    ("yaml", "a YAML file"),
    ("yml", "a YAML file"),
    ("html", "a web page"),
    ("xml", "an XML file"),
    ("safetensors", "a safetensors file"),
];

/// The error message for an unsupported file. `is` describes the format, as in "a PDF file".
pub fn foreign(place: &Place, is: &str) -> String {
    format!(
        "{place} is {is}, which cotlake does not read; unpack it, or save its rows as JSON Lines, as CSV or as Parquet"
    )
}

/// Fails, naming the format, if the file's first bytes or its extension show an unsupported format.
pub fn refuse_foreign(start: &[u8], path: &Path, place: &Place) -> Result<()> {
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

//! Reading text files as editors save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;

/// The most bytes in a file that is read whole.
const MAX_BYTES: u64 = 64 << 20;

/// Decodes UTF-8, or UTF-16 with a byte-order mark, to UTF-8 without a byte-order mark.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Reads a small text file in UTF-8 or UTF-16, and converts its line ends to `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| decoded(file).take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}; check the path", path.display()))?;
    if bytes.len() as u64 > MAX_BYTES {
        bail!("{} is larger than the limit of {} MiB", path.display(), MAX_BYTES >> 20);
    }
    let fault = std::str::from_utf8(&bytes).err().map(|error| error.valid_up_to());
    if let Some(at) = fault.or(bytes.iter().position(|&byte| byte == 0)) {
        let line = bytes[..at].iter().filter(|&&byte| byte == b'\n').count() + 1;
        bail!("{}, line {line}: the text is not UTF-8; save the file as UTF-8", path.display());
    }
    Ok(String::from_utf8(bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}

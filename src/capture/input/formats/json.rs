//! JSON Lines, a JSON array, or objects end to end, read one object at a time.

use std::io::BufRead;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use super::limits::{MAX_ROW_BYTES, too_long};
use super::nesting;
use crate::input::Fields;
use crate::input::literal::as_strict_json;
use crate::input::place::{Accept, Place};

/// A reader that keeps track of its line number, for error messages.
struct Counted<R> {
    source: R,
    line: u64,
}

impl<R: BufRead> Counted<R> {
    /// The next byte that is not white space, left unread.
    fn peek(&mut self) -> std::io::Result<Option<u8>> {
        loop {
            match self.source.fill_buf()?.first().copied() {
                // Files that were joined end to end have byte-order marks between their rows.
                Some(byte) if byte.is_ascii_whitespace() || b"\xEF\xBB\xBF\x1A".contains(&byte) => {
                    self.line += u64::from(byte == b'\n');
                    self.source.consume(1);
                }
                next => return Ok(next),
            }
        }
    }

    /// Reads the bytes of the next object, to its closing brace. Stops early at the end of the file or once
    /// past [`MAX_ROW_BYTES`].
    fn object_bytes(&mut self) -> std::io::Result<Vec<u8>> {
        let (mut bytes, mut depth, mut in_string, mut escaped) = (Vec::new(), 0, false, false);
        while bytes.len() as u64 <= MAX_ROW_BYTES {
            let buffer = self.source.fill_buf()?;
            let end = buffer.iter().position(|&byte| {
                match byte {
                    b'"' if !escaped => in_string = !in_string,
                    b'{' if !in_string => depth += 1,
                    b'}' if !in_string => depth -= 1,
                    _ => {}
                }
                escaped = byte == b'\\' && !escaped;
                depth == 0
            });
            let length = end.map_or(buffer.len(), |end| end + 1);
            bytes.extend_from_slice(&buffer[..length]);
            self.source.consume(length);
            if end.is_some() || length == 0 {
                break;
            }
        }
        self.line += bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
        Ok(bytes)
    }

    fn object(&mut self) -> Result<Map<String, Value>> {
        let first_line = self.line;
        let bytes = self.object_bytes()?;
        let parsed = serde_json::from_slice(&as_strict_json(&bytes));
        let is_whole =
            parsed.as_ref().is_err_and(|error| !error.is_eof()) || bytes.len() as u64 <= MAX_ROW_BYTES;
        ensure!(is_whole, too_long());
        parsed.map_err(|error| {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let noticed = match error.line() {
                0 | 1 => format!("at character {} of the row", error.column()),
                line => format!("on line {}", first_line + line as u64 - 1),
            };
            match cause {
                "recursion limit exceeded" => {
                    anyhow!("the row is nested deeper than the limit of 128 levels")
                }
                "invalid unicode code point" => anyhow!("the text is not UTF-8; save the file as UTF-8"),
                _ => anyhow!("the row is not valid JSON ({cause} {noticed}); correct or remove it"),
            }
        })
    }
}

pub fn read(source: impl BufRead, fields: &Fields, file: &Place, accept: Accept) -> Result<()> {
    let mut source = Counted { source, line: 1 };
    let (mut in_array, mut rows) = (false, 0);
    let mut last_line = 0;
    loop {
        let next = source.peek().with_context(|| format!("cannot read {file}"))?;
        let place = file.at("line", source.line);
        match next {
            None if in_array => bail!("{place}: the file ends before its array does; was it cut off?"),
            None => return Ok(()),
            Some(b'{') => {
                // If an array is all on one line, a row number locates an error better than the line number
                // does.
                let place =
                    if in_array && source.line == last_line { file.at("row", rows + 1) } else { place };
                last_line = source.line;
                let object = source.object().with_context(|| place.to_string())?;
                let alone = rows == 0 && !in_array && source.peek()?.is_none();
                let nested = match &fields.rows {
                    Some(path) => nesting::at_flag(object.clone(), path, fields).map(Some),
                    None if alone => nesting::within(&object, fields),
                    None => Ok(None),
                };
                match nested.with_context(|| if alone { file.to_string() } else { place.to_string() })? {
                    Some(all) if alone => {
                        (1..).zip(all).try_for_each(|(number, row)| accept(row, file.at("row", number)))?
                    }
                    Some(all) => all.into_iter().try_for_each(|row| accept(row, place.clone()))?,
                    None if object.is_empty() => {}
                    None => accept(object, place)?,
                }
                rows += 1;
            }
            Some(b',') if rows > 0 => source.source.consume(1),
            Some(bracket) if bracket == if in_array { b']' } else { b'[' } => {
                in_array = !in_array;
                source.source.consume(1);
            }
            Some(other) => bail!(
                "{place}: expected a JSON object, which starts with {{, but found '{}'; correct or remove the line",
                other.escape_ascii()
            ),
        }
    }
}

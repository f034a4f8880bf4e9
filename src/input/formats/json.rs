//! JSON Lines, a JSON array, or objects end to end, read one object at a time.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Accept, MAX_ROW_BYTES, Place, too_long};
use crate::input::roles::{Role, key};

/// The names under which one object may hold all the rows.
const WRAPPERS: [&str; 10] = [
    "data",
    "examples",
    "rows",
    "records",
    "items",
    "questions",
    "problems",
    "results",
    "samples",
    "instances",
];

/// Counts lines, and the bytes of the row in hand.
struct Counted<R> {
    source: R,
    line: u64,
    row_bytes: u64,
}

impl<R: BufRead> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let read = self.source.read(buffer)?;
        self.line += buffer[..read].iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.row_bytes += read as u64;
        if self.row_bytes > MAX_ROW_BYTES { Err(std::io::Error::other(too_long())) } else { Ok(read) }
    }
}

impl<R: BufRead> Counted<R> {
    /// The next byte that is not white space, left unread.
    fn peek(&mut self) -> std::io::Result<Option<u8>> {
        loop {
            match self.source.fill_buf()?.first().copied() {
                // Files that were joined end to end have byte-order marks between their rows.
                Some(byte) if byte.is_ascii_whitespace() || b"\xEF\xBB\xBF\x1A".contains(&byte) => {
                    self.skip()?
                }
                next => return Ok(next),
            }
        }
    }

    fn skip(&mut self) -> std::io::Result<()> {
        self.read_exact(&mut [0])
    }

    fn object(&mut self) -> Result<Map<String, Value>> {
        let first_line = self.line;
        self.row_bytes = 0;
        Map::deserialize(&mut serde_json::Deserializer::from_reader(&mut *self)).map_err(|error| {
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let noticed = match error.line() {
                0 | 1 => format!("at character {} of the row", error.column()),
                line => format!("on line {}", first_line + line as u64 - 1),
            };
            match cause {
                _ if error.is_io() => anyhow!("{cause}"),
                "recursion limit exceeded" => {
                    anyhow!("the row is nested deeper than the limit of 128 levels")
                }
                "invalid unicode code point" => anyhow!("the text is not UTF-8; save the file as UTF-8"),
                _ => anyhow!("the row is not valid JSON ({cause} {noticed}); correct or remove it"),
            }
        })
    }
}

/// The rows in an object that is not itself a row.
fn unwrap(object: &mut Map<String, Value>) -> Option<Vec<Map<String, Value>>> {
    let is_row = object.keys().any(|name| {
        [Role::Question, Role::Messages, Role::Prompt].iter().any(|role| role.is_alias(&key(name)))
    });
    let holds_rows = |value: &Value| {
        value.as_array().is_some_and(|items| !items.is_empty() && items.iter().all(Value::is_object))
    };
    let only = object.len() == 1;
    let (_, rows) = object.iter_mut().find(|(name, value)| {
        !is_row && (only || WRAPPERS.contains(&key(name).as_str())) && holds_rows(value)
    })?;
    serde_json::from_value(rows.take()).ok()
}

pub fn read(source: impl BufRead, file: &Place, accept: Accept) -> Result<()> {
    let mut source = Counted { source, line: 1, row_bytes: 0 };
    let (mut in_array, mut rows) = (false, 0);
    let mut last_line = 0;
    loop {
        let next = source.peek().with_context(|| format!("cannot read {file}"))?;
        let place = file.at("line", source.line);
        match next {
            None if in_array => bail!("{place}: the file ends before its array does; was it cut off?"),
            None => return Ok(()),
            Some(b'{') => {
                // In an array that is all on one line, the row's number says more than the line's.
                let place =
                    if in_array && source.line == last_line { file.at("row", rows + 1) } else { place };
                last_line = source.line;
                let mut object = source.object().with_context(|| place.to_string())?;
                let alone = rows == 0 && !in_array && source.peek()?.is_none();
                match alone.then(|| unwrap(&mut object)).flatten() {
                    Some(all) => {
                        (1..).zip(all).try_for_each(|(number, row)| accept(row, file.at("row", number)))?
                    }
                    None if object.is_empty() => {}
                    None => accept(object, place)?,
                }
                rows += 1;
            }
            Some(b',') if rows > 0 => source.skip()?,
            Some(bracket) if bracket == if in_array { b']' } else { b'[' } => {
                in_array = !in_array;
                source.skip()?;
            }
            Some(other) => bail!(
                "{place}: expected a JSON object, which starts with {{, but found '{}'; correct or remove the line",
                other.escape_ascii()
            ),
        }
    }
}

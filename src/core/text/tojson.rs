//! The `tojson` filter of chat templates, which in `transformers` is Python's `json.dumps`.

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind};
use serde_json::Value;

/// The arguments of `json.dumps` that `transformers` passes on.
struct Style {
    ensure_ascii: bool,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
}

impl Style {
    fn text(&self, text: &str) -> String {
        let escape = |c: char| match c {
            ' '..='~' => c.to_string(),
            _ if !self.ensure_ascii => c.to_string(),
            _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
        };
        Value::from(text).to_string().chars().map(escape).collect()
    }

    fn dump(&self, value: &Value, depth: usize) -> String {
        let (open, items, close) = match value {
            Value::String(text) => return self.text(text),
            Value::Array(items) => {
                ('[', Vec::from_iter(items.iter().map(|item| self.dump(item, depth + 1))), ']')
            }
            Value::Object(fields) => {
                let mut fields = Vec::from_iter(fields);
                if self.sort_keys {
                    fields.sort_by_key(|(name, _)| *name);
                }
                let field = |(name, value): (&String, _)| {
                    self.text(name) + &self.key_separator + &self.dump(value, depth + 1)
                };
                ('{', fields.into_iter().map(field).collect(), '}')
            }
            other => return other.to_string(),
        };
        let indent = self.indent.as_ref().filter(|_| !items.is_empty());
        let [outer, inner] = [depth, depth + 1]
            .map(|depth| indent.map_or(String::new(), |unit| format!("\n{}", unit.repeat(depth))));
        format!("{open}{inner}{}{outer}{close}", items.join(&format!("{}{inner}", self.item_separator)))
    }
}

/// Takes `ensure_ascii`, `indent`, `separators` and `sort_keys`, by name or in that order.
pub fn to_json(value: &minijinja::Value, given: &[minijinja::Value], named: Kwargs) -> Result<String, Error> {
    let argument = |at: usize, name: &str| -> Result<Option<minijinja::Value>, Error> {
        Ok(named
            .get::<Option<minijinja::Value>>(name)?
            .or(given.get(at).cloned())
            .filter(|value| !value.is_none()))
    };
    let indent = argument(1, "indent")?
        .map(|indent| indent.as_usize().map_or(indent.to_string(), |width| " ".repeat(width.min(64))));
    let [item_separator, key_separator] = match argument(2, "separators")? {
        Some(pair) => [pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()],
        None => [if indent.is_some() { "," } else { ", " }, ": "].map(str::to_owned),
    };
    let ensure_ascii = argument(0, "ensure_ascii")?.is_some_and(|flag| flag.is_true());
    let sort_keys = argument(3, "sort_keys")?.is_some_and(|flag| flag.is_true());
    named.assert_all_used()?;
    let value = serde_json::to_value(value)
        .map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    Ok(Style { ensure_ascii, indent, item_separator, key_separator, sort_keys }.dump(&value, 0))
}

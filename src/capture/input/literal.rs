//! Parsing the non-standard JSON that Python writes, and the Python literals that pandas writes into a cell.

use std::borrow::Cow;
use std::sync::LazyLock;

use cotlake_core::text::{Pattern, pattern};
use regex::bytes;
use serde_json::Value;

/// Matches `NaN`, `Infinity` and numbers of 19 or more digits. Strings, fractions and exponents are matched
/// too, only so that nothing inside them is rewritten.
static JSON_TOKEN: LazyLock<bytes::Regex> = LazyLock::new(|| {
    bytes::Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|NaN|-?Infinity|-?[0-9]{19,}[-+.eE0-9]*|[.eE][-+]?[0-9]+"#)
        .expect("a pattern in the source is valid")
});
static PYTHON_TOKEN: Pattern = Pattern::new(|| {
    pattern(concat!(
        r#"(?s)^[\s,]*(?:'(?<single>(?:[^'\\]|\\.)*)'|"(?<double>(?:[^"\\]|\\.)*)"|(?<mark>[\[\]{}:])"#,
        r"|(?<skipped>array\(|dtype=[^()]*\)|np\.\w+\(|\))|(?<word>[-+\w.]+))",
    ))
});
static ESCAPE: Pattern = Pattern::new(|| pattern(r"(?s)\\(?:x(\w{2})|u(\w{4})|U(\w{8})|(.))"));

/// Rewrites what `serde_json` would refuse or round: `NaN` becomes null, and `Infinity` and integers beyond
/// 64 bits become strings.
pub fn as_strict_json(json: &[u8]) -> Cow<'_, [u8]> {
    JSON_TOKEN.replace_all(json, |found: &bytes::Captures| {
        let token = String::from_utf8_lossy(&found[0]);
        let is_integer = || token.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        let is_huge = || is_integer() && token.parse::<i64>().is_err() && token.parse::<u64>().is_err();
        match &found[0] {
            b"NaN" => b"null".to_vec(),
            [b'"', ..] => found[0].to_vec(),
            _ if token.ends_with("Infinity") || is_huge() => format!("\"{token}\"").into_bytes(),
            other => other.to_vec(),
        }
    })
}

fn unescaped(text: &str) -> Cow<'_, str> {
    ESCAPE.replace_all(text, |found: &regex::Captures| {
        let code = (1..=3).find_map(|group| u32::from_str_radix(found.get(group)?.as_str(), 16).ok());
        let character = code.and_then(char::from_u32).or(match found.get(4).map(|letter| letter.as_str()) {
            Some("n") => Some('\n'),
            Some("t") => Some('\t'),
            Some("r") => Some('\r'),
            Some(own @ ("\\" | "'" | "\"")) => own.chars().next(),
            _ => None,
        });
        character.map_or(found[0].to_owned(), String::from)
    })
}

/// A list or a dictionary as Python or numpy prints it. numpy puts no commas between items.
fn from_python(mut text: &str) -> Option<Value> {
    let mut json = String::new();
    while !text.trim().is_empty() {
        let found = PYTHON_TOKEN.captures(text)?;
        text = &text[found.get_match().end()..];
        let string = found.name("single").or(found.name("double"));
        let token = match (string, found.name("mark").or(found.name("word"))) {
            (Some(string), _) => Value::from(unescaped(string.as_str())).to_string(),
            (_, Some(word)) => match word.as_str() {
                "None" | "nan" => "null",
                "True" | "np.True_" => "true",
                "False" | "np.False_" => "false",
                other => other.strip_suffix('.').unwrap_or(other),
            }
            .to_owned(),
            _ => continue,
        };
        let follows_item =
            !json.is_empty() && !json.ends_with(['[', '{', ':']) && !matches!(&*token, "]" | "}" | ":");
        json.extend([if follows_item { "," } else { "" }, &token]);
    }
    serde_json::from_slice(&as_strict_json(json.as_bytes())).ok()
}

/// Parses a string that holds a list or an object, in JSON or in Python's notation. Any other value is
/// returned unchanged.
pub fn unpacked(value: Value) -> Value {
    let packed = value.as_str().filter(|text| text.trim_start().starts_with(['[', '{']));
    let read = |text: &str| {
        serde_json::from_slice(&as_strict_json(text.as_bytes())).ok().or_else(|| from_python(text))
    };
    packed.and_then(read).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn cells_as_python_prints_them() {
        for (cell, expected) in [
            (r#"['a\nb', "it's", '\\boxed{1}', '\xe9']"#, json!(["a\nb", "it's", "\\boxed{1}", "é"])),
            ("['a'\n 'b']", json!(["a", "b"])),
            ("[True, False, None, nan, 1. , -2.5]", json!([true, false, null, null, 1, -2.5])),
            ("{'text': array(['x', 'y'], dtype=object)}", json!({"text": ["x", "y"]})),
            ("[0, 5)", json!("[0, 5)")),
            ("[x, y]", json!("[x, y]")),
        ] {
            assert_eq!(unpacked(cell.into()), expected, "{cell}");
        }
    }

    #[test]
    fn no_integer_is_rounded_and_no_string_changes() {
        let json = br#"[123456789012345678901234567890, 9007199254740993, 0.12345678901234567890123, NaN, "NaN \" NaN", -Infinity]"#;
        let read: Value = serde_json::from_slice(&as_strict_json(json)).unwrap();
        let expected = json!([
            "123456789012345678901234567890",
            9007199254740993_u64,
            0.12345678901234568,
            null,
            "NaN \" NaN",
            "-Infinity"
        ]);
        assert_eq!(read, expected);
    }
}

//! Messages and progress, all on standard error.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};

/// Spells out the characters that a terminal would obey, so that text shows as one inert line.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// The first `limit` characters, with an ellipsis if there were more.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Prints one line. A closed standard error is no reason to stop a run.
pub fn note(message: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", inert(message.as_ref()));
}

/// Prints one line that the user should act on.
pub fn warn(message: impl AsRef<str>) {
    note(format!("warning: {}", message.as_ref()));
}

/// The same for what several parts of one command may come upon.
pub fn warn_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.insert(message.clone())) {
        warn(message);
    }
}

/// Prints an error and its causes as one line.
pub fn error(error: &anyhow::Error) {
    let mut line = String::new();
    for cause in error.chain() {
        let cause = cause.to_string();
        let cause = cause.lines().map(str::trim).collect::<Vec<_>>().join(" ");
        // Libraries often repeat their source in their own message.
        if !line.contains(&cause) {
            line.push_str(if line.is_empty() { "" } else { ": " });
            line.push_str(&cause);
        }
    }
    note(format!("error: {line}"));
}

/// A bar with the given indicatif template; it is hidden unless standard error is a terminal.
pub fn bar(total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style)
}

/// "1 trace", "2 traces".
pub fn count(n: usize, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

//! The interactive SQL prompt, with its history and tab completion.

use std::collections::BTreeSet;

use anyhow::Result;
use cotlake_core::{cache, escape_controls};
use cotlake_query::{Query, Session};
use rustyline::completion::{Completer, extract_word};
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::listings;
use super::shell::Shell;
use crate::cli::terminal::{Terminal, print_error};

const KEYWORDS: &str =
    "SELECT DISTINCT FROM WHERE JOIN USING GROUP ORDER HAVING LIMIT BETWEEN PARTITION UNION EXPLAIN";
/// The lines that leave the prompt.
const EXITS: [&str; 5] = ["exit", "quit", ".exit", ".quit", "\\q"];

/// The keywords, functions, tables and columns that Tab can complete.
struct Words {
    all: BTreeSet<String>,
    tables: BTreeSet<String>,
}

impl Words {
    fn of(session: &Session) -> Result<Self> {
        let mut all: BTreeSet<String> =
            KEYWORDS.split(' ').chain(listings::WORDS).map(String::from).collect();
        all.extend(session.functions().into_keys());
        let mut tables = BTreeSet::new();
        for (table, columns) in session.columns()? {
            all.extend(columns.into_iter().map(|column| column.0).chain([table.clone()]));
            tables.insert(table);
        }
        Ok(Self { all, tables })
    }

    /// The completions that start with `begun`. After `FROM`, `JOIN` or `.columns` in `before`, only tables
    /// count.
    fn beginning_with(&self, before: &str, begun: &str) -> Vec<String> {
        let last = before.split_whitespace().next_back().unwrap_or_default().to_lowercase();
        let words =
            if ["from", "join", ".columns"].contains(&last.as_str()) { &self.tables } else { &self.all };
        let found = words.iter().filter(|word| word.to_lowercase().starts_with(&begun.to_lowercase()));
        // An attached file's column names may hold terminal control characters; such names are left out.
        found.filter(|word| escape_controls(word) == **word).cloned().collect()
    }
}

impl Completer for Words {
    type Candidate = String;

    fn complete(&self, line: &str, at: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let (start, begun) = extract_word(line, at, None, |c| !c.is_alphanumeric() && !"_.".contains(c));
        Ok(match (self.beginning_with(&line[..start], begun), begun.rsplit_once('.')) {
            // If no whole name matches, the part before the dot is a table or an alias, so complete the
            // column.
            (whole, Some((_, column))) if whole.is_empty() => {
                (at - column.len(), self.beginning_with("", column))
            }
            (whole, _) => (start, whole),
        })
    }
}

impl Hinter for Words {
    type Hint = String;
}
impl Highlighter for Words {}
impl Validator for Words {}
impl Helper for Words {}

/// Reads and runs statements until the user leaves.
pub fn run(shell: &mut Shell, terminal: &Terminal) -> Result<()> {
    let config = Config::builder().completion_type(CompletionType::List).build();
    let mut editor = Editor::<Words, rustyline::history::DefaultHistory>::with_config(config)?;
    editor.set_helper(Some(Words::of(&shell.session)?));
    // The prompt works without its history, as on a machine with no home folder.
    let history = cache::folder("sql").map(|folder| folder.join("history")).unwrap_or_default();
    let _ = editor.load_history(&history);
    let hint = "End a statement with ; and leave with Ctrl-D. Tab completes, and .help lists what there is.";
    shell.engine.events().note(hint);
    let mut sql = String::new();
    loop {
        match editor.readline(if sql.is_empty() { "cotlake> " } else { "     ..> " }) {
            Ok(line) if sql.is_empty() && EXITS.contains(&line.trim().trim_end_matches(';')) => return Ok(()),
            Ok(line) if sql.is_empty() && line.trim().is_empty() => {}
            Ok(line) => sql += &(line + "\n"),
            Err(ReadlineError::Interrupted) => sql.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        if Query::is_ended(&sql) || listings::is_listing(&sql) {
            editor.add_history_entry(sql.trim_end())?;
            let _ = editor.append_history(&history);
            let outcome = terminal.cancellable(|| shell.run(&std::mem::take(&mut sql), None));
            outcome.unwrap_or_else(|error| print_error(&error));
        }
    }
}

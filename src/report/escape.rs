//! Escapes users' text so that Markdown and LaTeX do not read it as markup.

use cotlake_core::escape_controls;

pub fn markdown(text: &str) -> String {
    let characters: Vec<char> = escape_controls(text).chars().collect();
    let mut escaped = String::new();
    for (at, &c) in characters.iter().enumerate() {
        let word_at =
            |at: Option<usize>| at.and_then(|at| characters.get(at)).is_some_and(|c| c.is_alphanumeric());
        // An underscore inside a word is not markup, and `]` makes a link only if a link target follows.
        let special = match c {
            '_' => !(word_at(at.checked_sub(1)) && word_at(Some(at + 1))),
            ']' => matches!(characters.get(at + 1), Some('(' | '[' | ':')),
            '#' => at == 0,
            _ => "\\`*<>|~$&".contains(c),
        };
        escaped.extend(special.then_some('\\').into_iter().chain([c]));
    }
    escaped
}

pub fn latex(text: &str) -> String {
    let mut escaped = String::new();
    for (at, c) in escape_controls(text).chars().enumerate() {
        match c {
            '&' | '%' | '$' | '#' | '_' | '{' | '}' => escaped.extend(['\\', c]),
            // After the \\ that ends a table row, LaTeX would read a leading [ or * as an option of that
            // command.
            '[' | '*' if at == 0 => escaped.extend(['{', c, '}']),
            '\\' => escaped.push_str("\\textbackslash{}"),
            '~' => escaped.push_str("\\textasciitilde{}"),
            '^' => escaped.push_str("\\textasciicircum{}"),
            '<' => escaped.push_str("\\textless{}"),
            '>' => escaped.push_str("\\textgreater{}"),
            '|' => escaped.push_str("\\textbar{}"),
            'γ' => escaped.push_str("$\\gamma$"),
            'Δ' => escaped.push_str("$\\Delta$"),
            '†' => escaped.push_str("\\dag{}"),
            _ => escaped.push(c),
        }
    }
    escaped
}

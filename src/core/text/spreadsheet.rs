//! Keeping text from running as a formula when a spreadsheet opens a CSV file.

/// Puts a `'` wherever a spreadsheet could see the start of a formula: at the start of `text`, and after a
/// semicolon or a tab, at which some spreadsheets split a line. A number is left unchanged.
pub fn escape_formulas(text: &str) -> String {
    let is_formula = |part: &str| {
        part.trim_start_matches(|c: char| c.is_whitespace() || c == '"').starts_with(['=', '+', '-', '@'])
    };
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return text.to_owned();
    }
    text.split_inclusive([';', '\t'])
        .flat_map(|part| [if is_formula(part) { "'" } else { "" }, part])
        .collect()
}

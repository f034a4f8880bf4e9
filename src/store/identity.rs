//! Ids that follow from the input alone, so that independent jobs agree on them.

use cotlake_core::hash;
use unicode_normalization::UnicodeNormalization;

/// The most rows in a data set.
pub const MAX_ROWS: u64 = 1 << 24;
/// The most responses to one row.
pub const MAX_RESPONSES: u32 = 1 << 10;

/// The 19 bits that a data set's traces share.
pub fn dataset_bits(name: &str) -> u64 {
    hash::of_text(name) >> 45
}

/// A trace's id. It is below 2^53, so it is exact in JSON and in a float.
pub fn trace_id(dataset: &str, row: u64, response: u32) -> i64 {
    ((dataset_bits(dataset) * MAX_ROWS + row) * u64::from(MAX_RESPONSES) + u64::from(response)) as i64
}

/// The index of the input row that a trace came from.
pub fn row_of(trace_id: i64) -> u64 {
    trace_id as u64 / u64::from(MAX_RESPONSES) % MAX_ROWS
}

/// The id for a question that has none in the input: a hash of its text, after white space and the Unicode
/// encoding of accents are normalised.
pub fn question_id(question: &str) -> String {
    let question: String = question.nfc().collect();
    format!("{:016x}", hash::of_text(&question.split_whitespace().collect::<Vec<_>>().join(" ")))
}

/// The hashes of a question's id and of its text, which decide the question's cross-validation fold.
pub fn names(id: &str, question: &str) -> [u64; 2] {
    [hash::of_text(id), hash::of_text(&question_id(question))]
}

/// Turns `name` into a stem that is safe in a file name on any system. A hash keeps different names distinct.
pub fn file_stem(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let readable: String = name.chars().take(32).map(safe).collect();
    // Underscores are trimmed, because readers of Parquet folders skip names that start with one.
    format!("{}-{}", readable.trim_matches('_'), &hash::fingerprint(name)[..8])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_fixed_for_good() {
        // The XXH3 hash of no bytes is 2d06800538d394c2.
        assert_eq!(question_id(" \n"), "2d06800538d394c2");
        assert_eq!(trace_id("", 3, 2), (0x2d06_8005_38d3_94c2 >> 45 << 34) + (3 << 10) + 2);
        let last = trace_id("gsm8k", MAX_ROWS - 1, MAX_RESPONSES - 1);
        assert!(last < 1 << 53 && row_of(last) == MAX_ROWS - 1);
    }
}

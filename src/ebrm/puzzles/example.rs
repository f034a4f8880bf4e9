//! One instance of a puzzle.

/// One question.
pub struct Example {
    /// For people.
    pub question: String,
    /// The right answer, for people.
    pub gold: String,
    /// What the encoder reads.
    pub input: Vec<f32>,
    /// What the decoder's first outputs should be. Any further ones are padding.
    pub target: Vec<f32>,
}

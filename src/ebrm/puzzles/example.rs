//! One instance of a puzzle.

/// One question.
#[derive(Default)]
pub struct Example {
    /// The question as readable text.
    pub question: String,
    /// The correct answer as readable text.
    pub gold: String,
    /// What the encoder reads.
    pub input: Vec<f32>,
    /// The targets of the decoder's first outputs. Any further outputs are padding.
    pub target: Vec<f32>,
}

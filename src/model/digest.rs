//! What a GPU sends back of a row of logits: its largest values, and some sums over all of it.

use cotlake_core::math::logits::{CONFIDENT, Summary};

/// The most logits in a digest. With their ids they take 2 KB.
const CANDIDATES: usize = 256;

/// Enough of a row of logits for its summary and, nearly always, for drawing a token from it.
pub struct Digest {
    /// The ids and logits of the likeliest tokens, best first.
    pub candidates: Vec<(u32, f32)>,
    /// Σe^(heat·z) over the whole row, where z is a logit minus the largest.
    pub heated_mass: f64,
    /// The logit of the token that the head was given.
    pub given: f32,
    /// The length of the row.
    pub vocabulary: usize,
    /// The sums that [`Summary::of_sums`] takes.
    sums: [f64; 4],
}

impl Digest {
    /// The number of candidates for a vocabulary of this size.
    pub fn candidates_of(vocabulary: usize) -> usize {
        CANDIDATES.min(vocabulary)
    }

    /// Reads one row of the head's output of digests.
    pub fn from_values(values: &[f32], vocabulary: usize) -> Self {
        let (logits, ids) = values[6..].split_at(Self::candidates_of(vocabulary));
        let mut candidates = Vec::from_iter(ids.iter().map(|&id| id as u32).zip(logits.iter().copied()));
        // Logits in bf16 are often tied, and a GPU's sort need not put the lower id first.
        candidates.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let sums = std::array::from_fn(|at| values[at].into());
        Self { candidates, heated_mass: values[4].into(), given: values[5], vocabulary, sums }
    }

    /// The logit of a token, if it is a candidate.
    pub fn logit(&self, token: u32) -> Option<f32> {
        self.candidates.iter().find(|candidate| candidate.0 == token).map(|candidate| candidate.1)
    }

    /// The row's summary, where `logit` is that of the token that came next. `None` if a logit is not finite.
    pub fn summary(&self, logit: f32) -> Option<Summary> {
        let top = self.candidates.iter().take(CONFIDENT).copied().collect();
        Summary::of_sums(top, self.sums, self.vocabulary, logit)
    }
}

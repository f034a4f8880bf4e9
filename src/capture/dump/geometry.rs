//! The per-step statistics that the SARE method needs, computed during the dump because the token states
//! behind them may not be stored.

use std::ops::Range;

use anyhow::Result;
use cotlake_core::math::gram::{FEWEST_TOKENS, Gram};
use cotlake_core::math::spectrum::Spectrum;
use cotlake_core::text::Place;
use cotlake_store::{EnergyRow, SpectrumRow};

use super::spool::Spool;

/// The number of eigenvalues in each row of `spectra`.
const EIGENVALUES: usize = 64;

/// A response's hidden states, and the step that each token belongs to.
pub struct Steps<'a> {
    pub trace_id: i64,
    pub places: &'a [Place],
    pub states: &'a Spool,
    pub width: usize,
    pub layers: usize,
}

impl Steps<'_> {
    /// The index and the token range of each step that has tokens.
    fn each(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let mut end = 0;
        self.places.chunk_by(|a, b| a.step == b.step).filter_map(move |run| {
            end += run.len();
            Some((run[0].step?, end - run.len()..end))
        })
    }

    /// Reads one layer's states for a range of tokens. All layers at once may not fit in memory, since a step
    /// can be as long as its trace.
    fn layer(&self, tokens: &Range<usize>, layer: usize) -> Result<Vec<f32>> {
        self.states.slice(tokens.clone(), layer * self.width..(layer + 1) * self.width)
    }

    pub fn energies(&self) -> Result<Vec<EnergyRow>> {
        let mut rows = Vec::new();
        for (step, tokens) in self.each().filter(|(_, tokens)| tokens.len() >= FEWEST_TOKENS) {
            let mut lower = Gram::new(&self.layer(&tokens, 1)?, self.width);
            for layer in 1..self.layers - 1 {
                let upper = Gram::new(&self.layer(&tokens, layer + 1)?, self.width);
                rows.push(EnergyRow { trace_id: self.trace_id, step, layer, energy: lower.energy(&upper) });
                lower = upper;
            }
        }
        Ok(rows)
    }

    pub fn spectra(&self) -> Result<Vec<SpectrumRow>> {
        let mut spectrum = Spectrum::new(self.width);
        let row = |(step, tokens)| {
            spectrum.add(&self.layer(&tokens, self.layers - 1)?);
            Ok(SpectrumRow { trace_id: self.trace_id, step, eigenvalues: spectrum.largest(EIGENVALUES) })
        };
        self.each().map(row).collect()
    }
}

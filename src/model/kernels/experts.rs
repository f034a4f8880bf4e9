//! A mixture of experts, each of which is computed only for the rows that the router sends to it.

use cotlake_core::math::logits::{softmax, top};

use super::linear::Linear;
use super::threads::Threads;

/// The experts of one block. The weights and the bias of `up` and of `down` are those of all experts in turn.
pub struct Experts<'a> {
    pub up: Linear<'a>,
    pub down: Linear<'a>,
    pub count: usize,
    /// The number of experts that a row goes to.
    pub chosen: usize,
    /// Whether the chosen experts' probabilities are scaled to add up to 1.
    pub normalises: bool,
}

impl Experts<'_> {
    /// Writes for each row of `input` the sum of its experts' results, weighted by their probabilities. `router`
    /// has a logit for each row and expert.
    pub fn apply(
        &self,
        input: &[f32],
        router: &[f32],
        output: &mut [f32],
        scratch: &mut Vec<u32>,
        threads: Threads,
    ) {
        let width = self.up.inputs;
        let mut routed = vec![Vec::new(); self.count];
        for (row, (logits, sums)) in router.chunks(self.count).zip(output.chunks_mut(width)).enumerate() {
            // A fault in the router must reach the states, where it is noticed.
            sums.fill(if logits.iter().all(|logit| logit.is_finite()) { 0.0 } else { f32::NAN });
            let (chosen, mut probabilities) = (top(logits, self.chosen), logits.to_vec());
            softmax(&mut probabilities);
            let weights = chosen.iter().map(|&(expert, _)| (expert as usize, probabilities[expert as usize]));
            let total = if self.normalises { weights.clone().map(|(_, weight)| weight).sum() } else { 1.0 };
            weights.for_each(|(expert, weight)| routed[expert].push((row, weight / total)));
        }
        let (mut rows, mut results) = (Vec::new(), Vec::new());
        for (expert, routed) in routed.iter().enumerate().filter(|(_, routed)| !routed.is_empty()) {
            rows.clear();
            routed.iter().for_each(|(row, _)| rows.extend_from_slice(&input[row * width..][..width]));
            results.resize(rows.len(), 0.0);
            let [up, down] = [self.up, self.down].map(|all| all.one_of(expert, self.count));
            up.apply_with(&down, &rows, &mut results, scratch, threads);
            for ((row, weight), result) in routed.iter().zip(results.chunks(width)) {
                output[row * width..].iter_mut().zip(result).for_each(|(sum, value)| *sum += weight * value);
            }
        }
    }
}

//! Logistic regression on rows of numbers, as a scorer.

use anyhow::{Result, ensure};
use cotlake_core::math::vector::wide_dot;
use cotlake_core::stats::Linear;
use cotlake_core::stats::logistic::{balanced, plain};

use super::artifact::Artifact;
use super::scorer::Scorer;

impl Artifact {
    /// Adds a regression's tensors, named `{prefix}weight` and `{prefix}bias`.
    pub(super) fn with_linear(self, prefix: &str, weights: &[f64], bias: f64) -> Self {
        let weighted = self.with(&format!("{prefix}weight"), &[weights.len(), 1], weights.iter().copied());
        weighted.with(&format!("{prefix}bias"), &[1], [bias])
    }

    /// The log-odds of each row under the regression that was added with this prefix.
    pub(super) fn logits(
        &self,
        prefix: &str,
        rows: impl Iterator<Item = impl AsRef<[f32]>>,
    ) -> Result<Vec<f64>> {
        let weights = Vec::from_iter(self.get(&format!("{prefix}weight"))?.iter().copied().map(f64::from));
        let bias: f32 = self.get(&format!("{prefix}bias"))?.iter().sum();
        let logit = |row: &[f32]| {
            let (trained, given) = (weights.len(), row.len());
            ensure!(
                given == trained,
                "what was trained reads {trained} values, and not {given}; train again"
            );
            Ok(f64::from(bias) + wide_dot(&weights, row))
        };
        rows.map(|row| logit(row.as_ref())).collect()
    }
}

/// A regression on standardised columns.
pub struct LinearScorer<'a> {
    /// Each example's row.
    pub rows: Vec<&'a [f32]>,
    /// The L2 penalty, which is scikit-learn's 1/C. `None` selects the strong default for hidden states.
    pub penalty: Option<f64>,
    /// Whether to weight both classes equally. The labels must then be 0 or 1.
    pub is_balanced: bool,
}

impl Scorer for LinearScorer<'_> {
    fn fit(&self, examples: &[usize], labels: &[f64]) -> Result<Artifact> {
        let targets = if self.is_balanced { balanced(labels) } else { plain(labels) };
        let rows = Vec::from_iter(examples.iter().map(|&at| self.rows[at]));
        let fitted = Linear::standardised(&rows, &targets, self.penalty);
        Ok(Artifact::default().with_linear("", &fitted.weights, fitted.bias))
    }

    fn score(&self, fitted: &Artifact, examples: &[usize]) -> Result<Vec<f64>> {
        fitted.logits("", examples.iter().map(|&at| self.rows[at]))
    }
}

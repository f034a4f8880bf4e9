//! Fitting one layer's affine map of a tuned lens, so that the LM head's distribution from the mapped hidden
//! state matches the model's own output.

use anyhow::Result;
use burn::tensor::Tensor;
use cotlake_core::flags::from_one;
use cotlake_core::math::logits::softmax;
use cotlake_core::math::vector;
use cotlake_core::stats::Scaler;
use cotlake_model::{Architecture, Checkpoint, Unembedding};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde::Serialize;

use crate::batches;
use crate::optimizer::Optimizer;
use crate::tensors::{self, Tensors, matrix, narrow, stack, values};

/// Adam's initial learning rate for the bias. The matrix's is in effect smaller by a factor of
/// √`hidden_size`.
const RATE: f64 = 0.05;
/// The number of tokens whose logits are in memory at a time.
const ROWS: usize = 64;

/// The model's final norm and head.
pub struct Head {
    gain: Tensor<2>,
    bias: Option<Tensor<2>>,
    table: Tensor<2>,
    width: usize,
    vocabulary: usize,
    epsilon: f32,
}

impl Head {
    pub fn new(checkpoint: &Checkpoint) -> Result<Self> {
        let Unembedding { gain, bias, table, .. } = Unembedding::read(checkpoint)?;
        let Architecture { hidden_size: width, vocabulary, epsilon, .. } = checkpoint.architecture;
        let of_width = |values: Vec<f32>| matrix(values, &[width]);
        let [gain, table] = [gain, table].map(of_width);
        Ok(Self { gain, bias: bias.map(of_width), table, width, vocabulary, epsilon })
    }

    /// The final norm without its gain and bias.
    fn standardise(&self, mut states: Tensor<2>) -> Tensor<2> {
        if self.bias.is_some() {
            states = states.clone() - states.mean_dim(1);
        }
        states.clone() / (states.square().mean_dim(1) + self.epsilon).sqrt()
    }

    /// The next-token distribution for each hidden state, flattened row after row.
    fn distributions(&self, states: Tensor<2>) -> Vec<f32> {
        let normed =
            self.bias.iter().fold(self.standardise(states) * self.gain.clone(), |x, bias| x + bias.clone());
        let mut logits = values(normed.matmul(self.table.clone().transpose()));
        logits.chunks_mut(self.vocabulary).for_each(softmax);
        logits
    }

    /// For each hidden state, the mean of the LM head's rows weighted by the next-token distribution.
    ///
    /// The gradient of KL(p ‖ q) with respect to q's normed state is q's mean row minus p's. So the model's
    /// own distribution p is computed once for all layers, and autodiff never sees a tensor of the
    /// vocabulary's size.
    fn expectations(&self, states: Tensor<2>) -> Tensor<2> {
        matrix(self.distributions(states), &[self.vocabulary]).matmul(self.table.clone())
    }

    /// The hidden states at layer index `at` of some tokens, each of which has its layers concatenated.
    fn layer(&self, tokens: &[&[f32]], at: usize) -> Tensor<2> {
        stack(tokens.iter().map(|token| &token[at * self.width..][..self.width]), self.width)
    }

    fn last_layer(&self, tokens: &[&[f32]]) -> Tensor<2> {
        self.layer(tokens, tokens[0].len() / self.width - 1)
    }
}

/// One layer's fitted affine map.
pub struct Translator {
    pub weight: Tensor<2>,
    pub bias: Tensor<2>,
    /// The held-out KL divergence without the map (the logit lens) and with it.
    pub divergences: [f64; 2],
}

/// The training tokens and held-out tokens for one half of a lens. Each token is its hidden states at the
/// sampled layers, concatenated, with the model's last layer at the end.
pub struct TrainingData<'a> {
    head: &'a Head,
    tokens: &'a [&'a [f32]],
    /// The training targets: [`Head::expectations`] of the last layer of `tokens`.
    targets: Vec<f32>,
    held_out: Vec<&'a [f32]>,
    /// The model's own next-token distributions on the held-out tokens.
    outputs: Vec<f32>,
}

impl<'a> TrainingData<'a> {
    pub fn new(head: &'a Head, tokens: &'a [&'a [f32]], held_out: Vec<&'a [f32]>) -> Self {
        let expected = tokens.chunks(ROWS).map(|tokens| head.expectations(head.last_layer(tokens)));
        let targets = expected.flat_map(values).collect();
        Self { head, tokens, targets, outputs: head.distributions(head.last_layer(&held_out)), held_out }
    }

    fn divergence(&self, states: Tensor<2>) -> f64 {
        let pairs = self.outputs.iter().zip(self.head.distributions(states));
        pairs.map(|(p, q)| f64::from(p * (p / q).ln())).sum::<f64>() / self.held_out.len() as f64
    }

    /// Fits the map of the layer at index `at`, starting from the identity. `None` if training diverges.
    pub fn fit(&self, at: usize, config: &TrainConfig) -> Option<Translator> {
        let (head, width) = (self.head, self.head.width);
        let rows: Vec<&[f32]> = self.tokens.iter().map(|token| &token[at * width..][..width]).collect();
        // The map's inputs are standardised and its output is scaled by the layer's root mean square, so one
        // learning rate suits all layers.
        let scaler = Scaler::fit(&rows);
        let squares: f64 = rows.iter().map(|row| vector::wide_dot(row, row)).sum();
        let size = (squares / (rows.len() * width) as f64).sqrt();
        let scales: Vec<f64> = scaler.scales.iter().map(|scale| scale / (width as f64).sqrt()).collect();
        let [means, scales] = [&scaler.means, &scales].map(|values| matrix(narrow(values), &[width]));
        let zeros = |name: &str, rows: usize| (name.to_owned(), matrix(vec![0.0; rows * width], &[width]));
        let mut optimizer = Optimizer::new(Tensors::from([zeros("weight", width), zeros("bias", 1)]));
        let batches =
            batches::shuffled(rows.len(), config.batch_size, ChaCha8Rng::seed_from_u64(config.seed));
        for (done, batch) in (0..config.updates).zip(batches) {
            let states = stack(batch.iter().map(|&token| rows[token]), width);
            let targets = stack(batch.iter().map(|&token| &self.targets[token * width..][..width]), width);
            let leaves = tensors::leaves(&optimizer.weights);
            let inputs = (states.clone() - means.clone()) * scales.clone();
            let mapped = states.autodiff()
                + (inputs.autodiff().matmul(leaves["weight"].clone()) + leaves["bias"].clone()) * size;
            let slopes =
                (head.expectations(matrix(values(mapped.clone()), &[width])) - targets) * head.gain.clone();
            let loss = (head.standardise(mapped) * slopes.autodiff()).sum() / batch.len() as f64;
            let rate = RATE * (1.0 - done as f64 / config.updates as f64);
            optimizer.update(tensors::gradients(loss, &leaves), rate, done).then_some(())?;
        }
        let change = optimizer.weights["weight"].clone() * scales.transpose() * size;
        let bias = optimizer.weights["bias"].clone() * size - means.matmul(change.clone());
        let identity = (0..width * width).map(|at| f32::from(at % (width + 1) == 0)).collect();
        let (weight, states) = (change + matrix(identity, &[width]), head.layer(&self.held_out, at));
        let mapped = states.clone().matmul(weight.clone()) + bias.clone();
        Some(Translator { weight, bias, divergences: [states, mapped].map(|states| self.divergence(states)) })
    }
}

/// How each map is fitted.
#[derive(Clone, Debug, clap::Args, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct TrainConfig {
    /// About so many response tokens are learnt from
    #[arg(long, value_name = "N", default_value_t = 8192, value_parser = from_one())]
    pub tokens: usize,
    /// The updates of each map
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = from_one())]
    updates: usize,
    /// The tokens in an update
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = from_one())]
    batch_size: usize,
    /// Seed of their order
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

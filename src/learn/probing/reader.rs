//! What turns a row of states into a probability: a linear map, or an MLP.

use burn::tensor::activation::{log_sigmoid, relu};
use burn::tensor::{Distribution, Tensor, TensorData};
use rand::{SeedableRng, rngs::ChaCha8Rng};

use crate::learn::batches;
use crate::learn::optimiser::Learner;
use crate::learn::tensors::{self, Shapes, Tensors, matrix, narrow};
use crate::stats::logistic::{Linear, Scaler, Target, sigmoid};

const HIDDEN_UNITS: usize = 128;
const BATCH: usize = 128;
/// An MLP's training is fixed in advance, so that no score picks its best epoch.
const EPOCHS: usize = 8;
const FEWEST_UPDATES: usize = 100;
/// Over the root of the inputs' number, since Adam moves every weight by about as much.
const RATE: f64 = 0.03;

/// The tensors `weight` and `bias`, and before them for an MLP `hidden.weight` and `hidden.bias`.
pub struct Reader(pub Tensors);

fn logits(weights: &Tensors, mut x: Tensor<2>) -> Tensor<2> {
    if let Some(hidden) = weights.get("hidden.weight") {
        x = relu(x.matmul(hidden.clone()) + weights["hidden.bias"].clone());
    }
    x.matmul(weights["weight"].clone()) + weights["bias"].clone()
}

impl Reader {
    /// The shapes of a reader of rows of this width.
    pub fn shapes(width: usize, is_mlp: bool) -> Shapes {
        let inner = if is_mlp { HIDDEN_UNITS } else { width };
        let mut shapes = Shapes::from([("weight".into(), vec![inner, 1]), ("bias".into(), vec![1])]);
        if is_mlp {
            shapes
                .extend([("hidden.weight".into(), vec![width, inner]), ("hidden.bias".into(), vec![inner])]);
        }
        shapes
    }

    pub fn linear(rows: &[&[f32]], targets: &[Target], penalty: Option<f64>) -> Self {
        let Linear { weights, bias, .. } = Linear::standardised(rows, targets, penalty);
        let tensor = |name: &str, values: &[f64]| (name.to_owned(), matrix(narrow(values), &[1]));
        Self(Tensors::from([tensor("weight", &weights), tensor("bias", &[bias])]))
    }

    /// `None` if its training diverges.
    pub fn mlp(rows: &[&[f32]], targets: &[Target], seed: u64) -> Option<Self> {
        let (width, scaler, mut random) = (rows[0].len(), Scaler::fit(rows), ChaCha8Rng::seed_from_u64(seed));
        let [means, scales] = [&scaler.means, &scaler.scales].map(|values| matrix(narrow(values), &[width]));
        let mut first = |(name, shape): (String, Vec<usize>)| {
            let deviation = if shape.len() == 1 { 1e-9 } else { 0.3 / (shape[0] as f64).sqrt() };
            let values = TensorData::random::<f32, _, _>(
                shape.clone(),
                Distribution::Normal(0.0, deviation),
                &mut random,
            );
            Some((name, matrix(values.try_into_vec().ok()?, &shape)))
        };
        let mut learner =
            Learner::new(Self::shapes(width, true).into_iter().map(&mut first).collect::<Option<_>>()?);
        let updates = (EPOCHS * rows.len().div_ceil(BATCH)).max(FEWEST_UPDATES);
        for (done, batch) in (0..updates).zip(batches::shuffled(rows.len(), BATCH, random)) {
            let x = matrix(batch.iter().flat_map(|&at| rows[at]).copied().collect(), &[width]);
            let (y, shares): (Vec<f64>, Vec<f64>) = batch.iter().map(|&at| targets[at]).unzip();
            let [y, shares] = [y, shares].map(|values| matrix(narrow(&values), &[1]).autodiff());
            let leaves = tensors::leaves(&learner.weights);
            let z = logits(&leaves, ((x - means.clone()) * scales.clone()).autodiff());
            let loss = ((z.clone() * (y.neg() + 1.0) - log_sigmoid(z)) * shares).mean();
            let rate = RATE / (width as f64).sqrt() * (1.0 - done as f64 / updates as f64);
            learner.update(tensors::gradients(loss, &leaves), rate, done).then_some(())?;
        }
        // The scaler becomes part of the first layer.
        let mut weights = learner.weights;
        let hidden = weights["hidden.weight"].clone() * scales.transpose();
        let bias = weights["hidden.bias"].clone() - means.matmul(hidden.clone());
        weights.extend([("hidden.weight".into(), hidden), ("hidden.bias".into(), bias)]);
        Some(Self(weights))
    }

    pub fn predict(&self, rows: &[&[f32]]) -> Vec<f64> {
        let of_batch = |rows: &[&[f32]]| {
            let logits = logits(&self.0, matrix(rows.concat(), &[rows[0].len()])).into_data();
            logits.iter::<f32>().map(|logit| sigmoid(logit.into())).collect::<Vec<_>>()
        };
        rows.chunks(BATCH).flat_map(of_batch).collect()
    }
}

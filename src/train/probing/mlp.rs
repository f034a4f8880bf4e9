//! A probe with one hidden layer.

use anyhow::{Result, ensure};
use burn::tensor::activation::{log_sigmoid, relu};
use burn::tensor::{Distribution, Tensor, TensorData};
use cotlake_core::stats::Scaler;
use cotlake_core::stats::logistic::balanced;
use cotlake_query::fit::{Artifact, Scorer};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use crate::batches;
use crate::optimizer::Optimizer;
use crate::tensors::{self, Shapes, Tensors, matrix, narrow};

const HIDDEN_UNITS: usize = 128;
const BATCH: usize = 128;
/// The number of epochs is fixed in advance, so that no held-out score is used to pick the best one.
const EPOCHS: usize = 8;
const FEWEST_UPDATES: usize = 100;
/// The learning rate is this over the square root of the number of inputs: Adam moves every weight by about
/// the rate, so a unit's change would otherwise grow with the input's width.
const RATE: f64 = 0.03;

pub struct Mlp<'a> {
    /// Each example's input features.
    pub rows: Vec<&'a [f32]>,
    pub seed: u64,
}

fn logits(weights: &Tensors, x: Tensor<2>) -> Tensor<2> {
    let hidden = relu(x.matmul(weights["hidden.weight"].clone()) + weights["hidden.bias"].clone());
    hidden.matmul(weights["weight"].clone()) + weights["bias"].clone()
}

impl Mlp<'_> {
    fn shapes(&self) -> Shapes {
        let width = self.rows.first().map_or(0, |row| row.len());
        let shapes = [
            ("hidden.weight", vec![width, HIDDEN_UNITS]),
            ("hidden.bias", vec![HIDDEN_UNITS]),
            ("weight", vec![HIDDEN_UNITS, 1]),
            ("bias", vec![1]),
        ];
        shapes.map(|(name, shape)| (name.to_owned(), shape)).into()
    }

    fn batch(&self, examples: impl Iterator<Item = usize>) -> Tensor<2> {
        tensors::stack(examples.map(|at| self.rows[at]), self.rows[0].len())
    }
}

impl Scorer for Mlp<'_> {
    fn fit(&self, examples: &[usize], labels: &[f64]) -> Result<Artifact> {
        let (width, shapes, targets) = (self.rows[0].len(), self.shapes(), balanced(labels));
        let scaler = Scaler::fit(&Vec::from_iter(examples.iter().map(|&at| self.rows[at])));
        let [means, scales] = [&scaler.means, &scaler.scales].map(|values| matrix(narrow(values), &[width]));
        let mut random = ChaCha8Rng::seed_from_u64(self.seed);
        let initial = |(name, shape): (&String, &Vec<usize>)| {
            let deviation = if shape.len() == 1 { 1e-9 } else { 0.3 / (shape[0] as f64).sqrt() };
            let normal = Distribution::Normal(0.0, deviation);
            let values = TensorData::random::<f32, _, _>(shape.clone(), normal, &mut random);
            (name.clone(), matrix(values.iter().collect(), shape))
        };
        let mut optimizer = Optimizer::new(shapes.iter().map(initial).collect());
        let updates = (EPOCHS * examples.len().div_ceil(BATCH)).max(FEWEST_UPDATES);
        for (done, batch) in (0..updates).zip(batches::shuffled(examples.len(), BATCH, random)) {
            let x = self.batch(batch.iter().map(|&at| examples[at]));
            let (y, shares): (Vec<f64>, Vec<f64>) = batch.iter().map(|&at| targets[at]).unzip();
            let [y, shares] = [y, shares].map(|values| matrix(narrow(&values), &[1]).autodiff());
            let leaves = tensors::leaves(&optimizer.weights);
            let z = logits(&leaves, ((x - means.clone()) * scales.clone()).autodiff());
            let loss = ((z.clone() * (y.neg() + 1.0) - log_sigmoid(z)) * shares).mean();
            let rate = RATE / (width as f64).sqrt() * (1.0 - done as f64 / updates as f64);
            let is_sound = optimizer.update(tensors::gradients(loss, &leaves), rate, done);
            ensure!(is_sound, "the MLP's loss is not finite; try another --seed");
        }
        // The standardisation is folded into the first layer, so that the saved weights take raw hidden
        // states.
        let mut weights = optimizer.weights;
        let hidden = weights["hidden.weight"].clone() * scales.transpose();
        let bias = weights["hidden.bias"].clone() - means.matmul(hidden.clone());
        weights.extend([("hidden.weight".into(), hidden), ("hidden.bias".into(), bias)]);
        Ok(weights.into_iter().fold(Artifact::default(), |all, (name, tensor)| {
            all.with(&name, &shapes[&name], tensors::values(tensor).into_iter().map(f64::from))
        }))
    }

    fn score(&self, fitted: &Artifact, examples: &[usize]) -> Result<Vec<f64>> {
        let tensor = |(name, shape): (String, Vec<usize>)| {
            let values = fitted.get(&name)?;
            let size: usize = shape.iter().product();
            ensure!(values.len() == size, "the probe's MLP has another shape; train again");
            Ok((name, matrix(values.to_vec(), &shape)))
        };
        let weights = self.shapes().into_iter().map(tensor).collect::<Result<Tensors>>()?;
        let of_batch = |batch: &[usize]| tensors::values(logits(&weights, self.batch(batch.iter().copied())));
        Ok(examples.chunks(BATCH).flat_map(of_batch).map(f64::from).collect())
    }
}

//! The energy's loss: a hinge on pairs of trajectories, of which one should lie lower.

use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use cotlake_train::tensors::{Tensors, matrix};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use crate::network::{Energy, WIDTH, decode_values};
use crate::planner::add_noise;
use crate::puzzles::{Example, Puzzle};
use crate::settings::Pairs;

const MARGIN: f32 = 1.0;
/// The deviation of the noise that makes a hard negative.
const NEGATIVE_NOISE: f32 = 0.5;
/// The points that are ranked for each example, h among them.
const CANDIDATES: usize = 8;

/// The paper's loss: the planner's output `z` should lie below the same with noise.
pub fn against_noise(energy: Energy, h: &[f32], z: &[f32], random: &mut ChaCha8Rng) -> Tensor<1> {
    let mut negative = z.to_vec();
    add_noise(&mut negative, NEGATIVE_NOISE, random);
    let [low, high] = [z, &negative].map(|z| energy.of(energy.views(h, z), h.len() / WIDTH).1);
    relu(low - high + MARGIN).mean()
}

/// The repaired loss: of two points near h, the one that decodes better should lie lower, and the
/// pair counts by how much better. `None` if all of each example's points tie.
///
/// A point is h moved by a part of the way between two other encodings. Those are the directions
/// that the decoder reads, on the scale of this task's encodings.
pub fn by_decoding(
    energy: Energy,
    (puzzle, codec): (Puzzle, &Tensors),
    (examples, h): (&[&Example], &[f32]),
    others: &[f32],
    random: &mut ChaCha8Rng,
) -> Option<Tensor<1>> {
    let repeated: Vec<f32> = h.chunks(WIDTH).flat_map(|h| h.repeat(CANDIDATES)).collect();
    let mut points = repeated.clone();
    for (_, point) in points.chunks_mut(WIDTH).enumerate().filter(|(at, _)| at % CANDIDATES > 0) {
        let [from, to] = [(); 2].map(|()| &others[random.random_range(0..others.len() / WIDTH) * WIDTH..]);
        let part: f32 = random.random();
        point
            .iter_mut()
            .zip(from.iter().zip(to))
            .for_each(|(value, (from, to))| *value += part * (to - from));
    }
    let (outputs, width) = (decode_values(codec, points.clone()), puzzle.widths().1);
    let mut gaps = Vec::new();
    for (example, outputs) in examples.iter().zip(outputs.chunks(CANDIDATES * width)) {
        let badness = |outputs: &[f32]| match energy.settings.pairs {
            Pairs::Score if puzzle.is_binary() => -puzzle.score(example, outputs),
            Pairs::Score => puzzle.score(example, outputs),
            _ => puzzle.loss(example, outputs),
        };
        let badness: Vec<f64> = outputs.chunks(width).map(badness).collect();
        gaps.extend(
            badness.iter().flat_map(|one| badness.iter().map(move |other| (other - one).max(0.0) as f32)),
        );
    }
    let total: f32 = gaps.iter().sum();
    // A trajectory that stays at one point has the same energy at any length from two.
    let z: Vec<f32> =
        points.chunks(WIDTH).flat_map(|point| point.repeat(energy.settings.planner.length.min(2))).collect();
    let (count, square) = (examples.len(), [examples.len(), CANDIDATES, CANDIDATES]);
    (total > 0.0).then(|| {
        let energies = energy.of(energy.views(&repeated, &z), count * CANDIDATES).1;
        let differences =
            energies.clone().reshape([count, CANDIDATES, 1]) - energies.reshape([count, 1, CANDIDATES]);
        (relu(differences + MARGIN) * matrix(gaps, &[CANDIDATES]).reshape(square)).sum() / total
    })
}

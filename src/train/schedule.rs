//! When a training ends, how fast it learns, and which chains it sees next.

use cotlake_core::hash;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use crate::settings::TrainConfig;

const DEFAULT_EPOCHS: usize = 3;
/// The share of a training over which the rate rises to its peak.
const WARM_UP: f64 = 0.03;

pub struct Schedule<'a> {
    config: &'a TrainConfig,
    peak: f64,
    /// An epoch, and its order of the examples.
    order: (Option<usize>, Vec<usize>),
}

impl<'a> Schedule<'a> {
    pub fn new(config: &'a TrainConfig, from_scratch: bool, examples: usize) -> Self {
        let peak = config.learning_rate.unwrap_or(if from_scratch { 2e-3 } else { 5e-5 });
        Self { config, peak, order: (None, (0..examples).collect()) }
    }

    fn updates_in_epoch(&self) -> usize {
        self.order.1.len().div_ceil(self.config.batch_size)
    }

    /// How much of the training is done, by whichever of its limits is nearest.
    pub fn share(&self, updates: usize, seconds: f64) -> f64 {
        let TrainConfig { epochs, updates: most, minutes, .. } = *self.config;
        let epochs = epochs.or((most.is_none() && minutes.is_none()).then_some(DEFAULT_EPOCHS));
        let most = most.into_iter().chain(epochs.map(|epochs| epochs * self.updates_in_epoch())).min();
        let by_time = minutes.map_or(0.0, |minutes| seconds / 60.0 / minutes);
        most.map_or(0.0, |most| updates as f64 / most as f64).max(by_time)
    }

    /// The learning rate at this share of the training.
    pub fn rate(&self, share: f64) -> f64 {
        self.peak * (share / WARM_UP).clamp(0.1, 1.0) * (1.0 - 0.9 * share.min(1.0))
    }

    /// The examples of the update after `done` others. They depend on nothing else, so a resumed
    /// training sees what an unbroken one does.
    pub fn batch(&mut self, done: usize) -> &[usize] {
        let (epoch, within) = (done / self.updates_in_epoch(), done % self.updates_in_epoch());
        let (shuffled, order) = &mut self.order;
        if shuffled.replace(epoch) != Some(epoch) {
            order.sort_unstable();
            order.shuffle(&mut ChaCha8Rng::seed_from_u64(hash::mix(self.config.seed, epoch as u64)));
        }
        let size = self.config.batch_size;
        &order[within * size..order.len().min((within + 1) * size)]
    }
}

//! The training schedule: when training ends, the learning rate, and the order of the examples.

use cotlake_core::hash;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use crate::settings::TrainConfig;

const DEFAULT_EPOCHS: usize = 3;
/// The fraction of training over which the learning rate rises to its peak.
const WARM_UP: f64 = 0.03;

pub struct Schedule<'a> {
    config: &'a TrainConfig,
    peak: f64,
    /// The epoch that was last shuffled for, and the order of the examples in it.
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

    /// The fraction of training that is done, by whichever limit (epochs, updates or minutes) is nearest.
    pub fn share(&self, updates: usize, seconds: f64) -> f64 {
        let TrainConfig { epochs, updates: most, minutes, .. } = *self.config;
        let epochs = epochs.or((most.is_none() && minutes.is_none()).then_some(DEFAULT_EPOCHS));
        let most = most.into_iter().chain(epochs.map(|epochs| epochs * self.updates_in_epoch())).min();
        let by_time = minutes.map_or(0.0, |minutes| seconds / 60.0 / minutes);
        most.map_or(0.0, |most| updates as f64 / most as f64).max(by_time)
    }

    /// The learning rate at this fraction of training: a warm-up, then a linear decay to a tenth of the peak.
    pub fn rate(&self, share: f64) -> f64 {
        self.peak * (share / WARM_UP).clamp(0.1, 1.0) * (1.0 - 0.9 * share.min(1.0))
    }

    /// The indices of the examples for the update after `done` others. They depend only on `done` and the
    /// seed, so a resumed training sees the same batches as an uninterrupted one.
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

//! When a training ends, how fast it learns, and which chains it sees next.

use rand::seq::SliceRandom;
use rand::{SeedableRng, rngs::ChaCha8Rng};

use super::settings::Course;
use crate::math::hash;

const DEFAULT_EPOCHS: usize = 3;
/// The share of a training over which the rate rises to its peak.
const WARM_UP: f64 = 0.03;

pub struct Schedule<'a> {
    course: &'a Course,
    peak: f64,
    /// An epoch, and its order of the examples.
    order: (Option<usize>, Vec<usize>),
}

impl<'a> Schedule<'a> {
    pub fn new(course: &'a Course, from_scratch: bool, examples: usize) -> Self {
        let peak = course.learning_rate.unwrap_or(if from_scratch { 2e-3 } else { 5e-5 });
        Self { course, peak, order: (None, (0..examples).collect()) }
    }

    fn updates_in_epoch(&self) -> usize {
        self.order.1.len().div_ceil(self.course.batch_size)
    }

    /// How much of the training is done, by whichever of its limits is nearest.
    pub fn share(&self, updates: usize, seconds: f64) -> f64 {
        let Course { epochs, updates: most, minutes, .. } = *self.course;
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
            order.shuffle(&mut ChaCha8Rng::seed_from_u64(hash::mix(self.course.seed, epoch as u64)));
        }
        let size = self.course.batch_size;
        &order[within * size..order.len().min((within + 1) * size)]
    }
}

//! The search for the steps that a chain cannot do without. The caller decides whether a subset of the steps
//! is valid, that is, enough for the model to answer.

use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The outcome of the search for one step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepStatus {
    /// The step is needed: no deletion of it left the chain valid.
    Kept,
    /// The chain stayed valid without the step.
    Deleted,
    /// The step comes after the shortest valid prefix.
    After,
    /// The step states the answer, so it was left out of the search.
    Leak,
    /// The model answers the question with no steps at all, so nothing was searched.
    Direct,
    /// No prefix is valid.
    Insufficient,
}

impl StepStatus {
    pub fn is_important(self) -> Option<bool> {
        match self {
            Self::Kept => Some(true),
            Self::Deleted | Self::After => Some(false),
            Self::Leak | Self::Direct | Self::Insufficient => None,
        }
    }
}

/// Finds the shortest valid prefix of `usable`, the steps that do not state the answer. Then tries to delete
/// its steps, from the lowest `rank` up, until no deletion leaves it valid. Returns the status of every step.
pub fn prune(
    steps: usize,
    usable: &[usize],
    rank: &[f64],
    mut is_valid: impl FnMut(&[usize]) -> Result<bool>,
) -> Result<Vec<StepStatus>> {
    let mut length = 1;
    while length <= usable.len() && !is_valid(&usable[..length])? {
        length += 1;
    }
    let Some(prefix) = usable.get(..length) else { return Ok(vec![StepStatus::Insufficient; steps]) };
    let mut statuses = vec![StepStatus::Leak; steps];
    usable.iter().for_each(|&step| statuses[step] = StepStatus::After);
    let (mut kept, mut order) = (prefix.to_vec(), prefix.to_vec());
    order.sort_by(|&a, &b| rank[a].total_cmp(&rank[b]));
    // Cycle through the steps until each remaining one has been tried, and failed, since the last deletion.
    let (mut next, mut failures) = (0, 0);
    while failures < order.len() && order.len() > 1 {
        next %= order.len();
        let without: Vec<usize> = kept.iter().copied().filter(|&step| step != order[next]).collect();
        if is_valid(&without)? {
            statuses[order.remove(next)] = StepStatus::Deleted;
            (kept, failures) = (without, 0);
        } else {
            (next, failures) = (next + 1, failures + 1);
        }
    }
    kept.iter().for_each(|&step| statuses[step] = StepStatus::Kept);
    Ok(statuses)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::{StepStatus::*, *};
    use cotlake_core::hash;

    #[test]
    fn the_planted_steps_survive() {
        let needs = |steps: &[usize]| Ok(steps.contains(&1) && steps.contains(&4));
        let statuses = prune(7, &[0, 1, 3, 4, 5], &[0.0; 7], needs).unwrap();
        assert_eq!(statuses, [Deleted, Kept, Leak, Deleted, Kept, After, Leak]);
        assert_eq!(prune(2, &[0], &[0.0; 2], needs).unwrap(), [Insufficient; 2]);
        // If either of two steps will do, the one with the lower rank is deleted.
        let either = |steps: &[usize]| Ok(steps.len() > 1 && steps.contains(&2));
        assert_eq!(prune(3, &[0, 1, 2], &[5.0, 1.0, 0.0], either).unwrap(), [Kept, Deleted, Kept]);
    }

    #[test]
    fn what_survives_is_valid_and_can_lose_no_step() {
        let mut rng = ChaCha8Rng::seed_from_u64(5);
        for seed in 0..300 {
            let valid = |steps: &[usize]| {
                !steps.is_empty()
                    && steps.iter().fold(seed, |all, &step| hash::mix(all, step as u64)) % 3 == 0
            };
            let rank: [f64; 9] = rng.random();
            let statuses = prune(9, &Vec::from_iter(0..9), &rank, |steps| Ok(valid(steps))).unwrap();
            let kept: Vec<usize> = (0..9).filter(|&step| statuses[step] == Kept).collect();
            assert_eq!(valid(&kept), statuses[0] != Insufficient);
            assert!((0..kept.len()).all(|at| !valid(&[&kept[..at], &kept[at + 1..]].concat())));
        }
    }
}

//! A toy task of five steps on five integers, solved by simulated models (arXiv 2411.11984). Model k makes
//! errors only at step k.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::Random;

/// The model name that makes the simulated models continue their own chains, in place of a real model.
pub const SIMULATOR: &str = "builtin:toy";
const GENERATOR: &str = "simulated-";
const STEPS: usize = 5;
/// Model 3 errs exactly when the third number after step 2 is above this.
const CUE: i64 = 150;

type State = [i64; 5];

/// The correct result of step `number` on `state`. Steps are numbered from 1, as in the paper.
fn right(number: usize, state: State) -> State {
    let [a, b, c, d, e] = state;
    match number {
        1 => [b, a, d, c, e],
        2 => [a, a + b, a + b + c, e, d],
        3 => [c, b, a, d, d + e],
        4 => {
            let mut s = state;
            s.sort_unstable();
            [s[1] * s[2], s[0] * s[3], s[0] * s[4], s[2] * s[2], s[4]]
        }
        _ => [(a - b).abs(), c, d, (d - e).abs(), a],
    }
}

/// The states that `model` writes in its remaining steps, starting from `state` after `done` steps.
fn work(model: usize, mut state: State, done: usize, random: &mut Random) -> Vec<State> {
    let step = |number: usize| {
        let errs = number == model && if model == 3 { state[2] > CUE } else { random.random_bool(0.5) };
        match number {
            _ if !errs => state = right(number, state),
            2 | 3 => state = state.map(|value| value + random.random_range(10..100)),
            _ => state.shuffle(random),
        }
        state
    };
    (done + 1..=STEPS).map(step).collect()
}

fn text(state: State) -> String {
    state.map(|value| value.to_string()).join(" ")
}

/// A chain by one model. Model 0 never errs.
pub(super) fn row(model: usize, random: &mut Random) -> Value {
    let start: State = [(); 5].map(|()| random.random_range(1..100));
    let states = [vec![start], work(model, start, 0, random)].concat();
    let answer = (1..=STEPS).fold(start, |state, number| right(number, state));
    if answer[1..].iter().all(|value| (100..1000).contains(value)) {
        // Grading would read such an answer as one number with spaces between its thousands.
        return row(model, random);
    }
    json!({
        "question": text(start),
        "answer": text(answer),
        "steps": states[1..].iter().copied().map(text).collect::<Vec<_>>(),
        "first_error": (0..STEPS).position(|at| states[at + 1] != right(at + 1, states[at])),
        "extracted_answer": text(states[STEPS]),
        "correct": states[STEPS] == answer,
        "generator": format!("{GENERATOR}{model}"),
    })
}

/// A chain by a model that is drawn at random from models 1 to 5.
pub(super) fn any_row(random: &mut Random) -> Value {
    row(random.random_range(1..=STEPS), random)
}

/// The remaining steps that the simulated model `generator` writes after `done` steps, where `last` is the
/// text of the latest state. `None` if the chain does not come from this task.
pub fn continuation(generator: &str, last: &str, done: usize, seed: u64) -> Option<Vec<String>> {
    let model = generator.strip_prefix(GENERATOR)?.parse().ok().filter(|model: &usize| *model <= STEPS)?;
    // Numbers of 24 bits cannot overflow in the steps that are left.
    let number = |word: &str| word.parse::<i64>().ok().filter(|value| (0..1 << 24).contains(value));
    let state = if done < STEPS {
        last.split_whitespace().map(number).collect::<Option<Vec<_>>>()?.try_into().ok()?
    } else {
        State::default()
    };
    Some(work(model, state, done, &mut Random::seed_from_u64(seed)).into_iter().map(text).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tasks::{numbers, rows};

    #[test]
    fn the_papers_example_ends_as_it_does_there() {
        let end = (1..=STEPS).fold([83, 48, 14, 98, 25], |state, number| right(number, state));
        assert_eq!(end, [1403, 5725, 2304, 2075, 1872]);
    }

    #[test]
    fn each_model_errs_at_its_own_step_about_half_the_time_and_the_third_on_its_cue() {
        for model in 1..=STEPS {
            let mut errors = 0;
            for row in rows(&format!("builtin:toy-{model}")).unwrap() {
                assert!(
                    row["first_error"].is_null() && row["correct"] == true || row["first_error"] == model - 1
                );
                errors += usize::from(!row["first_error"].is_null());
                if model == 3 {
                    assert_eq!(numbers(&row["steps"][1])[2] > 150, !row["first_error"].is_null());
                }
            }
            assert!((440..560).contains(&errors), "{errors}");
        }
    }
}

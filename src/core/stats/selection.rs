//! Best-of-N and majority voting over a question's responses. A tie counts as the mean over the tied
//! responses.

use std::collections::HashMap;

/// The probability that the best-scored response is right. Each response is a score and whether the response
/// is right; a response with no score ranks last.
pub fn best_of(responses: impl IntoIterator<Item = (Option<f64>, bool)>) -> f64 {
    let (mut best, mut right, mut tied) = (None, 0.0, 0.0);
    for (score, correct) in responses {
        if score > best {
            (best, right, tied) = (score, 0.0, 0.0);
        }
        if score == best {
            right += f64::from(u8::from(correct));
            tied += 1.0;
        }
    }
    right / tied
}

/// The chance that the commonest answer is right. A response with no answer casts no vote.
pub fn majority(responses: &[(Option<&str>, bool)]) -> f64 {
    let mut votes: HashMap<&str, f64> = HashMap::new();
    for answer in responses.iter().filter_map(|(answer, _)| *answer) {
        *votes.entry(answer).or_default() += 1.0;
    }
    best_of(responses.iter().map(|(answer, correct)| (answer.map(|answer| votes[answer]), *correct)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn choices_worked_by_hand() {
        assert_eq!(best_of([(Some(-1.0), true), (None, false), (Some(-2.0), false)]), 1.0);
        assert_eq!(best_of([(Some(3.0), true), (Some(3.0), false), (Some(1.0), true)]), 0.5);
        let silent = (None, false);
        assert_eq!(majority(&[silent, silent, silent, (Some("4"), true)]), 1.0);
        assert_eq!(majority(&[(Some("5"), false), (Some("5"), false), (Some("4"), true)]), 0.0);
        assert_eq!(majority(&[(Some("5"), false), (Some("4"), true)]), 0.5);
    }
}

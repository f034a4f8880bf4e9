//! A score's metrics as a function of one of its parameters, and the cross-validated choice of that parameter.

use std::str::FromStr;

use rayon::prelude::*;

use super::bootstrap::{Bootstrap, Estimate, Questions};
use super::folds::FOLDS;
use super::ranking::{Case, Convention, Ranking, Strata};

const MAX_VALUES: f64 = 100_001.0;

/// The values to try, written `FROM:TO:STEP`. Both ends are included.
#[derive(Clone, Debug)]
pub struct Grid(pub Vec<f64>);

impl FromStr for Grid {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |part: &str| part.trim().parse().ok().filter(|x: &f64| x.is_finite());
        let parts: Option<Vec<f64>> = text.split(':').map(number).collect();
        let Some(&[from, to, step]) = parts.as_deref() else {
            return Err("expected FROM:TO:STEP, such as 0:100:0.1".into());
        };
        if step <= 0.0 || to < from {
            return Err("STEP must be above 0, and TO no less than FROM".into());
        }
        let below_end = ((to - from) / step - 1e-9).ceil().max(0.0);
        if below_end + 1.0 > MAX_VALUES {
            return Err(format!("a sweep has at most {MAX_VALUES} values; take a larger STEP"));
        }
        // Rounding far below the step makes the fourth value of 0:1:0.1 exactly 0.3.
        let decimals = (9.0 - step.log10().floor()).max(0.0) as usize;
        let value = |i: u32| {
            let exact = from + f64::from(i) * step;
            format!("{exact:.decimals$}").parse().unwrap_or(exact) + 0.0
        };
        Ok(Self((0..below_end as u32).map(value).chain([to]).collect()))
    }
}

/// Cases whose scores depend on the parameter.
pub struct Cases<'a> {
    /// The cases. Their own scores are not read.
    pub cases: &'a [Case],
    /// Each question's fold, by its index.
    pub folds: &'a [usize],
    /// Each case's score at a value.
    pub scores_at: &'a (dyn Fn(f64) -> Vec<f64> + Sync),
}

/// The metrics at one value.
pub struct Point {
    /// The parameter's value.
    pub value: f64,
    /// AUROC, AUPR and FPR@95 on all cases.
    pub metrics: [Option<f64>; 3],
    /// The AUROC over pairs of cases from the same generator; `None` if there is only one generator.
    pub within: Option<f64>,
    /// The AUROC with each fold left out in turn.
    without_fold: [Option<f64>; FOLDS],
}

impl Cases<'_> {
    /// The ranking at a value, of one fold or of all.
    fn rank(&self, value: f64, fold: Option<usize>) -> Ranking {
        let scored =
            self.cases.iter().zip((self.scores_at)(value)).map(|(&case, score)| Case { score, ..case });
        Ranking::new(
            scored
                .filter(|case| fold.is_none_or(|fold| self.folds[case.question as usize] == fold))
                .collect(),
        )
    }

    fn has_several_generators(&self) -> bool {
        self.cases.iter().any(|other| other.generator != self.cases[0].generator)
    }
}

/// The metrics at every value of the grid.
pub fn curve(cases: &Cases, grid: &Grid, convention: Convention) -> Vec<Point> {
    let has_generators = cases.has_several_generators();
    let point = |&value: &f64| {
        let ranking = cases.rank(value, None);
        let all = ranking.curve(|_| 1);
        Point {
            value,
            metrics: [all.auroc(), all.aupr(convention), all.fpr95(convention)],
            within: has_generators.then(|| Strata::by_generator(ranking.cases()).auroc(|_| 1)).flatten(),
            without_fold: std::array::from_fn(|fold| {
                ranking.curve(|question| u32::from(cases.folds[question as usize] != fold)).auroc()
            }),
        }
    };
    grid.0.par_iter().map(point).collect()
}

/// The first value at which `auroc` is highest.
fn best(points: &[Point], auroc: impl Fn(&Point) -> Option<f64>) -> Option<f64> {
    let defined = points.iter().filter_map(|point| Some((point.value, auroc(point)?)));
    Some(defined.reduce(|best, next| if next.1 > best.1 { next } else { best })?.0)
}

/// The result of tuning by cross-validation: the AUROC on questions that had no part in the tuning.
pub struct HeldOut {
    /// The best value on all questions: the one to use on new data.
    pub value: Option<f64>,
    /// For each fold, the best value on the other folds.
    pub chosen: [Option<f64>; FOLDS],
    /// The AUROC within the folds, each at its chosen value.
    pub auroc: Estimate,
    /// The AUROC within the folds at one fixed value, as a baseline.
    pub untuned: Estimate,
    /// Like `auroc`, but over pairs from the same fold and the same generator. It has no value if there is
    /// only one generator.
    pub within: Estimate,
}

/// Scores each fold at the value that is best on the other folds.
///
/// Scores at different values may be on different scales, so only pairs within a fold are compared.
pub fn held_out(
    cases: &Cases,
    questions: &Questions,
    points: &[Point],
    fixed: f64,
    bootstrap: Bootstrap,
) -> HeldOut {
    let chosen: [Option<f64>; FOLDS] =
        std::array::from_fn(|fold| best(points, |point| point.without_fold[fold]));
    let rankings = |fixed: Option<f64>| -> Vec<Ranking> {
        (0..FOLDS)
            .filter_map(|fold| chosen[fold].map(|value| cases.rank(fixed.unwrap_or(value), Some(fold))))
            .collect()
    };
    let tuned = rankings(None);
    let mixed_folds = tuned.iter().filter(|_| cases.has_several_generators());
    let by_generator = mixed_folds.flat_map(|fold| Strata::by_generator(fold.cases()).0);
    let variants = [Strata(by_generator.collect()), Strata(tuned), Strata(rankings(Some(fixed)))];
    let estimates = bootstrap.estimate(questions, |weights| {
        variants.iter().map(|strata| strata.auroc(|question| weights[question as usize])).collect()
    });
    let fewest = cases.rank(fixed, None).fewest_questions();
    let [within, auroc, untuned] = [0, 1, 2].map(|at| estimates[at].widen_metric(fewest));
    HeldOut { value: best(points, |point| point.metrics[0]), chosen, auroc, untuned, within }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_has_both_ends_and_round_values() {
        let grid = |text: &str| text.parse::<Grid>().map(|grid| grid.0);
        assert_eq!(grid("0:0.4:0.1").unwrap(), [0.0, 0.1, 0.2, 0.3, 0.4]);
        assert_eq!(grid("-1:1:0.75").unwrap(), [-1.0, -0.25, 0.5, 1.0]);
        assert_eq!(grid("2:2:1").unwrap(), [2.0]);
        assert_eq!(grid("0:100:0.1").unwrap().len(), 1001);
        for bad in ["0:1", "0:1:0", "1:0:1", "0:1e9:1e-9", "0:inf:1", "a:b:c"] {
            assert!(grid(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_fold_has_no_say_in_its_own_gamma() {
        let mut questions = Questions::default();
        let indices: Vec<u32> = (0..200).map(|id| questions.index(&id.to_string())).collect();
        // In fold 0 alone, entropy marks the negatives; elsewhere it weakly marks the positives.
        let terms_of = |question: u32| {
            let positive = question.is_multiple_of(2);
            let fold = question as usize % FOLDS;
            let entropy = match (fold, positive) {
                (0, false) => 9.0,
                (1, true) if question.is_multiple_of(8) => 1.0,
                _ => 0.0,
            };
            (Case { score: 0.0, positive, question, generator: 0 }, entropy)
        };
        let (cases, entropies): (Vec<_>, Vec<f64>) = indices.into_iter().map(terms_of).unzip();
        let scores_at = &|gamma: f64| entropies.iter().map(|entropy| 0.0 - gamma * entropy).collect();
        let terms = Cases { cases: &cases, folds: &Vec::from_iter((0..200).map(|at| at % FOLDS)), scores_at };
        let points = curve(&terms, &Grid(vec![-1.0, 1.0]), Convention::Standard);
        let result = held_out(&terms, &questions, &points, 0.0, Bootstrap { resamples: 0, seed: 0 });
        assert_eq!(result.value, Some(1.0));
        assert_eq!(result.chosen.map(Option::unwrap), [-1.0, 1.0, 1.0, 1.0, 1.0]);
        assert!(points[1].metrics[0].unwrap() > 0.5 && result.auroc.value.unwrap() < 0.5);
        assert_eq!(result.untuned.value, Some(0.5));
    }
}

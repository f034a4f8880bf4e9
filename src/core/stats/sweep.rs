//! The kinetics score's metrics as a function of its entropy weight γ, and the cross-validated choice of γ.

use std::str::FromStr;

use rayon::prelude::*;

use super::bootstrap::{Bootstrap, Estimate, Questions};
use super::folds::FOLDS;
use super::ranking::{Case, Convention, Ranking, Strata};

const MAX_VALUES: f64 = 100_001.0;

/// The values of γ to try, written `FROM:TO:STEP`. Both ends are included.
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

/// A case whose score is `base` − γ·`entropy`.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The case, scored at γ = 0.
    pub base: Case,
    /// The entropy term, which γ multiplies.
    pub entropy: f64,
    /// The fold of the case's question.
    pub fold: usize,
}

/// The metrics at one γ.
pub struct Point {
    /// The weight of the entropy.
    pub gamma: f64,
    /// AUROC, AUPR and FPR@95 on all cases.
    pub metrics: [Option<f64>; 3],
    /// The AUROC over pairs of cases from the same generator; `None` if there is only one generator.
    pub within: Option<f64>,
    /// The AUROC with each fold left out in turn.
    without_fold: [Option<f64>; FOLDS],
}

fn rank<'a>(terms: impl IntoIterator<Item = &'a Terms>, gamma: f64) -> Ranking {
    let case = |terms: &Terms| Case { score: terms.base.score - gamma * terms.entropy, ..terms.base };
    Ranking::new(terms.into_iter().map(case).collect())
}

fn has_several_generators(terms: &[Terms]) -> bool {
    terms.iter().any(|other| other.base.generator != terms[0].base.generator)
}

/// The metrics at every γ of the grid.
pub fn curve(terms: &[Terms], grid: &Grid, convention: Convention) -> Vec<Point> {
    let mut folds = vec![0; terms.iter().map(|terms| terms.base.question as usize + 1).max().unwrap_or(0)];
    terms.iter().for_each(|terms| folds[terms.base.question as usize] = terms.fold);
    let has_generators = has_several_generators(terms);
    let point = |&gamma: &f64| {
        let ranking = rank(terms, gamma);
        let all = ranking.curve(|_| 1);
        Point {
            gamma,
            metrics: [all.auroc(), all.aupr(convention), all.fpr95(convention)],
            within: has_generators.then(|| Strata::by_generator(ranking.cases()).auroc(|_| 1)).flatten(),
            without_fold: std::array::from_fn(|fold| {
                ranking.curve(|question| u32::from(folds[question as usize] != fold)).auroc()
            }),
        }
    };
    grid.0.par_iter().map(point).collect()
}

/// The first γ at which `auroc` is highest, with that AUROC.
fn best(points: &[Point], auroc: impl Fn(&Point) -> Option<f64>) -> Option<(f64, f64)> {
    let defined = points.iter().filter_map(|point| Some((point.gamma, auroc(point)?)));
    defined.reduce(|best, next| if next.1 > best.1 { next } else { best })
}

/// The result of tuning γ by cross-validation: its AUROC on questions that had no part in the tuning.
pub struct HeldOut {
    /// The best γ on all questions: the one to use on new data.
    pub gamma: Option<f64>,
    /// For each fold, the best γ on the other folds.
    pub chosen: [Option<f64>; FOLDS],
    /// The AUROC within the folds, each at its chosen γ.
    pub auroc: Estimate,
    /// The AUROC within the folds at one fixed γ, as a baseline.
    pub untuned: Estimate,
    /// Like `auroc`, but over pairs from the same fold and the same generator. It has no value if there is
    /// only one generator.
    pub within: Estimate,
}

/// Scores each fold at the γ that is best on the other folds.
///
/// Scores at different γ are on different scales, so only pairs within a fold are compared.
pub fn held_out(
    terms: &[Terms],
    questions: &Questions,
    points: &[Point],
    fixed_gamma: f64,
    bootstrap: Bootstrap,
) -> HeldOut {
    let chosen: [Option<f64>; FOLDS] =
        std::array::from_fn(|fold| Some(best(points, |point| point.without_fold[fold])?.0));
    let rankings = |fixed: Option<f64>| -> Vec<Ranking> {
        let fold = |fold: usize| {
            let members = terms.iter().filter(|terms| terms.fold == fold);
            chosen[fold].map(|gamma| rank(members, fixed.unwrap_or(gamma)))
        };
        (0..FOLDS).filter_map(fold).collect()
    };
    let tuned = rankings(None);
    let mixed_folds = tuned.iter().filter(|_| has_several_generators(terms));
    let by_generator = mixed_folds.flat_map(|fold| Strata::by_generator(fold.cases()).0);
    let variants = [Strata(by_generator.collect()), Strata(tuned), Strata(rankings(Some(fixed_gamma)))];
    let estimates = bootstrap.estimate(questions, |weights| {
        variants.iter().map(|strata| strata.auroc(|question| weights[question as usize])).collect()
    });
    let fewest = rank(terms, 0.0).fewest_questions();
    let [within, auroc, untuned] = [0, 1, 2].map(|at| estimates[at].widen_metric(fewest));
    let gamma = best(points, |point| point.metrics[0]).map(|(gamma, _)| gamma);
    HeldOut { gamma, chosen, auroc, untuned, within }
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
            Terms { base: Case { score: 0.0, positive, question, generator: 0 }, entropy, fold }
        };
        let terms: Vec<Terms> = indices.into_iter().map(terms_of).collect();
        let points = curve(&terms, &Grid(vec![-1.0, 1.0]), Convention::Standard);
        let result = held_out(&terms, &questions, &points, 0.0, Bootstrap { resamples: 0, seed: 0 });
        assert_eq!(result.gamma, Some(1.0));
        assert_eq!(result.chosen.map(Option::unwrap), [-1.0, 1.0, 1.0, 1.0, 1.0]);
        assert!(points[1].metrics[0].unwrap() > 0.5 && result.auroc.value.unwrap() < 0.5);
        assert_eq!(result.untuned.value, Some(0.5));
    }
}

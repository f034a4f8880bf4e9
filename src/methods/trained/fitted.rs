//! What is fitted without each fold, and its use on that fold.

use anyhow::Result;
use rayon::prelude::*;

use super::profile::Profile;
use crate::methods::depot::{Depot, Group};
use crate::methods::matrix::{Matrix, Span};
use crate::stats::clusters::Clusters;
use crate::stats::folds::{FOLDS, Folds};
use crate::stats::logistic::{Linear, Target};

/// Fitting takes a fair sample of at most so many traces, and k-means so many of their steps.
const MOST_TRACES: usize = 4000;
const MOST_STEPS: usize = 10_000;
/// Every fold needs so many right traces to learn from, and as many wrong ones.
const FEWEST_OF_A_CLASS: usize = 8;
/// SARE's number of states.
const STATES: usize = 7;
/// `combined` reads the mean state at every so many layers, from the last.
const LAYER_STRIDE: usize = 3;

/// What the trained methods say of a trace.
pub struct Prediction {
    pub trace_id: i64,
    pub scores: [Option<f64>; 3],
    /// Steps, each with its state.
    pub states: Vec<(usize, usize)>,
}

/// A regression on features that may be undefined. Those count as their mean, and are flagged.
struct Regression {
    means: Vec<f64>,
    linear: Linear,
}

fn completed(features: &[f64], means: &[f64]) -> Vec<f32> {
    let pair =
        |(&value, &mean): (&f64, &f64)| if value.is_nan() { [mean as f32, 1.0] } else { [value as f32, 0.0] };
    features.iter().zip(means).flat_map(pair).collect()
}

/// A score without the intercept. That follows the other folds' share of right answers, which is high
/// just where this fold's is low, so it would pull the AUROC over all folds down.
fn centred(linear: &Linear, row: &[f32]) -> f64 {
    linear.logit(row) - linear.intercept
}

impl Regression {
    fn fit(features: &[Vec<f64>], targets: &[Target]) -> Self {
        let mean = |column: usize| {
            let defined = features.iter().map(|row| row[column]).filter(|value| !value.is_nan());
            defined.clone().sum::<f64>() / defined.count().max(1) as f64
        };
        let means: Vec<f64> = (0..features[0].len()).map(mean).collect();
        let rows: Vec<Vec<f32>> = features.iter().map(|row| completed(row, &means)).collect();
        let rows: Vec<&[f32]> = rows.iter().map(Vec::as_slice).collect();
        Self { linear: Linear::standardised(&rows, targets, Some(1.0)), means }
    }

    fn score(&self, features: &[f64]) -> f64 {
        centred(&self.linear, &completed(features, &self.means))
    }
}

/// What gives a step its state.
struct Chart {
    clusters: Option<Clusters>,
    /// The control's: the same over nothing but the steps' indices.
    positions: Option<Clusters>,
}

impl Chart {
    fn fit(traces: &[&Profile]) -> Self {
        let steps = || traces.iter().flat_map(|trace| &trace.spectra).take(MOST_STEPS);
        let indices: Vec<f64> = steps().map(|row| row.step as f64).collect();
        Self {
            clusters: Clusters::fit(&steps().map(|row| &row.eigenvalues[..]).collect::<Vec<_>>(), STATES),
            positions: Clusters::fit(&indices.chunks(1).collect::<Vec<_>>(), STATES),
        }
    }

    fn states(&self, trace: &Profile) -> Vec<usize> {
        trace.spectra.iter().filter_map(|row| Some(self.clusters.as_ref()?.of(&row.eigenvalues))).collect()
    }

    /// The features of each method.
    fn features(&self, trace: &Profile) -> [Vec<f64>; 3] {
        let states = self.states(trace);
        let positions =
            trace.spectra.iter().filter_map(|row| Some(self.positions.as_ref()?.of(&[row.step as f64])));
        [trace.all(&states), trace.sare(&states), trace.sare(&positions.collect::<Vec<_>>())]
    }
}

pub struct Fitted {
    folds: Folds,
    /// On all folds, for the table `states`: nothing is scored by it, and its numbers must mean the same throughout.
    whole: Chart,
    /// Without each fold.
    charts: Vec<Chart>,
    /// Without each fold, each method's regression and that on the states. Empty if labels are too few.
    regressions: Vec<([Regression; 3], Linear)>,
}

fn mean_states(depot: &Depot, group: &Group, traces: &[Profile]) -> Result<Matrix> {
    let keys: Vec<(i64, usize)> = traces.iter().map(|trace| (trace.trace_id, 0)).collect();
    let layers: Vec<usize> =
        depot.store.model().present_layers().into_iter().rev().step_by(LAYER_STRIDE).collect();
    Matrix::gather(depot, group, Span::Trace, &keys, &layers)
}

impl Fitted {
    /// Fits on a data set's first groups.
    pub fn new(depot: &Depot, groups: &[Group]) -> Result<Self> {
        let (mut traces, mut read) = (Vec::new(), 0);
        while read < groups.len() && traces.len() < MOST_TRACES {
            traces.extend(Profile::load(depot, &groups[read])?);
            read += 1;
        }
        traces.truncate(MOST_TRACES);
        let folds = Folds::new(traces.iter().map(Profile::names));
        let fold_of: Vec<usize> = traces.iter().map(|trace| folds.of(trace.names())).collect();
        let without = |fold| Vec::from_iter((0..traces.len()).filter(|&at| fold_of[at] != fold));
        let chart = |fold| Chart::fit(&without(fold).iter().map(|&at| &traces[at]).collect::<Vec<_>>());
        let whole = Chart::fit(&traces.iter().collect::<Vec<_>>());

        let count =
            |fold, label| without(fold).iter().filter(|&&at| traces[at].correct == Some(label)).count();
        if (0..FOLDS).any(|fold| count(fold, true).min(count(fold, false)) < FEWEST_OF_A_CLASS) {
            return Ok(Self { folds, whole, charts: Vec::new(), regressions: Vec::new() });
        }
        let charts: Vec<Chart> = (0..FOLDS).into_par_iter().map(chart).collect();
        let states = mean_states(depot, &Group::whole(&groups[..read]), &traces)?;
        let regress = |(fold, chart): (usize, &Chart)| {
            let (mut features, mut rows, mut targets) =
                (<[Vec<Vec<f64>>; 3]>::default(), Vec::new(), Vec::new());
            for at in without(fold) {
                let Some(correct) = traces[at].correct else { continue };
                features.iter_mut().zip(chart.features(&traces[at])).for_each(|(all, own)| all.push(own));
                rows.push(states.row(at));
                targets.push((f64::from(u8::from(correct)), 1.0));
            }
            let on_states = Linear::standardised(&rows, &targets, None);
            (features.map(|features| Regression::fit(&features, &targets)), on_states)
        };
        let regressions = charts.par_iter().enumerate().map(regress).collect();
        Ok(Self { folds, whole, charts, regressions })
    }

    /// Each of a group's traces, by what was fitted without its fold.
    pub fn predict(&self, depot: &Depot, group: &Group) -> Result<Vec<Prediction>> {
        let traces = Profile::load(depot, group)?;
        let states =
            (!self.regressions.is_empty()).then(|| mean_states(depot, group, &traces)).transpose()?;
        let predict = |(at, trace): (usize, &Profile)| {
            let fold = self.folds.of(trace.names());
            let scores =
                self.regressions.get(fold).zip(states.as_ref()).map(|((regressions, on_states), states)| {
                    let features = self.charts[fold].features(trace);
                    let [all, sare, control] =
                        [0, 1, 2].map(|index| regressions[index].score(&features[index]));
                    [all + centred(on_states, states.row(at)), sare, control]
                });
            Prediction {
                trace_id: trace.trace_id,
                scores: scores.map_or([None; 3], |scores| scores.map(Some)),
                states: trace.spectra.iter().map(|row| row.step).zip(self.whole.states(trace)).collect(),
            }
        };
        Ok(traces.par_iter().enumerate().map(predict).collect())
    }
}

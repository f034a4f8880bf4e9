//! How well each step score finds the faulty steps.

use anyhow::Result;
use cotlake_core::stats::bootstrap::{questions_among, weighted_mean};
use cotlake_core::stats::detection::{self, Call, Criterion};
use cotlake_core::stats::{Estimate, FOLDS, Ranking, Strata};

use super::data::{CohortSteps, Step, StepMethod};
use crate::comparison::Comparison;
use crate::table::mark_best;
use crate::{Column, EvalOptions, Layout, Row, TableBuilder, cohort, row};

const COLUMNS: &str = "method run n positives auroc± aupr± fpr95± accuracy± tpr± fpr± first_error_accuracy± \
    no_error_accuracy± f1± auroc_diff± threshold traces own_traces positive reads_labels auroc_within± baseline trained auroc_same_length±";
/// The number of metrics that are estimated for each method.
const METRICS: usize = 12;

/// An empty table.
pub fn table(options: &EvalOptions, comparison: &Comparison) -> Result<TableBuilder> {
    let all = [
        ("auroc", Column::estimate("auroc", "AUROC")),
        ("aupr", Column::estimate("aupr", "AUPR")),
        ("fpr95", Column::estimate("fpr95", "FPR@95")),
        ("accuracy", Column::value("accuracy", "accuracy")),
        ("tpr", Column::value("tpr", "TPR")),
        ("fpr", Column::value("fpr", "FPR")),
        ("first_error_accuracy", Column::value("first_error_accuracy", "first error")),
        ("no_error_accuracy", Column::value("no_error_accuracy", "no error")),
        ("f1", Column::estimate("f1", "F1")),
        ("auroc_diff", Column::difference("shown_diff", "Δ AUROC vs {baseline}")),
        ("auroc_within", cohort::within_column()),
        (cohort::SAME_LENGTH, cohort::same_length_column()),
    ];
    let metrics = comparison.columns(&all, |name| !matches!(name, "aupr" | "fpr95"))?;
    let shown = [Column::plain("scorer", "method"), Column::plain("n", "n")].into_iter().chain(metrics);
    let mut table = options.table(COLUMNS, [Layout::new(cohort::TITLE, shown)]);
    comparison.drop_others(&mut table, &all);
    table.note(options.note("step", options.positive_step_name()));
    table.note(format!(
        "A step is flagged under a threshold from the other {} of {FOLDS} folds of questions: tuned for balanced \
         accuracy for accuracy, TPR and FPR, and for F1 for the shares of traces with the first error or no error found.",
        FOLDS - 1
    ));
    Ok(table)
}

/// Two lists, for the sound and for the faulty steps or traces. Each entry is a question's index, and 1 if
/// the prediction is right at the threshold tuned on the other folds.
type Verdicts = [Vec<(u32, f64)>; 2];

fn verdicts(calls: &[Call], folds: &[usize], goal: Criterion) -> Verdicts {
    let mut verdicts = Verdicts::default();
    for (call, right) in calls.iter().zip(detection::held_out(calls, folds, goal).unwrap_or_default()) {
        verdicts[usize::from(call.faulty)].push((call.question, u8::from(right).into()));
    }
    verdicts
}

/// One step method's rankings and predictions, in the form that the bootstrap reweights.
struct Line {
    ranking: Ranking,
    by_generator: Strata,
    by_length: Strata,
    /// See [`CohortSteps::on_common`].
    common: Option<[Ranking; 2]>,
    steps: Verdicts,
    chains: Verdicts,
    /// The threshold tuned on all questions, with no fold held out, for use on new data.
    threshold: Option<f64>,
    traces: usize,
}

impl Line {
    fn new(
        view: &CohortSteps,
        scorer: &StepMethod,
        baseline: Option<&StepMethod>,
        options: &EvalOptions,
        whole_chains: bool,
    ) -> Self {
        let folds = view.cohort.folds();
        let case = |own: &StepMethod, (question, step): (u32, &Step)| {
            Some(options.case(own.of(step)?, !step.faulty?, question, step.generator))
        };
        let rank = |own: &StepMethod, other: &StepMethod| {
            let common = view.steps().filter(|(_, step)| other.of(step).is_some());
            Ranking::new(common.filter_map(|step| case(own, step)).collect())
        };
        let ranking = rank(scorer, scorer);
        let call =
            |(question, step): (u32, &Step)| Some(Call::of_step(scorer.of(step)?, step.faulty?, question));
        let steps: Vec<Call> = view.steps().filter_map(call).collect();
        let mut chains = Vec::new();
        for &(question, steps) in view.chains {
            let scores: Vec<Option<f64>> = steps.iter().map(|step| scorer.of(step)).collect();
            let first_error = steps.iter().position(|step| step.faulty == Some(true));
            // A chain is known to have no error only if all its steps were judged.
            let judged = first_error.is_some() || steps.iter().all(|step| step.faulty.is_some());
            if judged && scores.iter().any(Option::is_some) {
                chains.push(Call::of_chain(&scores, first_error, question));
            }
        }
        Self {
            by_generator: view.cohort.by_generator(&ranking),
            by_length: Strata::by_length(
                view.steps().filter_map(|step| Some((step.1.tokens, case(scorer, step)?))),
            ),
            ranking,
            common: baseline.and_then(|baseline| view.on_common(scorer, baseline, rank)),
            steps: verdicts(&steps, &folds, detection::balanced),
            chains: verdicts(if whole_chains { &chains[..] } else { &[] }, &folds, detection::harmonic),
            threshold: detection::tune(&steps, detection::balanced)
                .filter(|threshold| threshold.abs() < f64::MAX),
            traces: chains.len(),
        }
    }

    /// The metrics of one bootstrap resample, in the order in which [`Self::row`] names them. `reference` is
    /// the baseline's AUROC in that resample.
    fn statistics(
        &self,
        weights: &[u32],
        reference: Option<f64>,
        options: &EvalOptions,
    ) -> [Option<f64>; METRICS] {
        let curve = |ranking: &Ranking| ranking.curve(|question| weights[question as usize]);
        let all = curve(&self.ranking);
        let auroc = all.auroc();
        let on_common = |pair: &[Ranking; 2]| pair.each_ref().map(|ranking| curve(ranking).auroc());
        let [own, baseline] = self.common.as_ref().map_or([auroc, reference], on_common);
        let positive = usize::from(!options.right_is_positive());
        let [no_error, first_error] = self.chains.each_ref().map(|class| weighted_mean(class, weights));
        [
            auroc,
            all.aupr(options.convention),
            all.fpr95(options.convention),
            weighted_mean(self.steps.iter().flatten(), weights),
            weighted_mean(&self.steps[positive], weights),
            weighted_mean(&self.steps[1 - positive], weights).map(|right| 1.0 - right),
            first_error,
            no_error,
            first_error.zip(no_error).map(|(faulty, sound)| detection::harmonic(faulty, sound)),
            own.zip(baseline).map(|(own, baseline)| own - baseline),
            self.by_generator.auroc(|question| weights[question as usize]),
            self.by_length.auroc(|question| weights[question as usize]),
        ]
    }

    /// A copy of `base` with the line's counts and estimates. A bootstrap interval that has collapsed to a
    /// point, as at a share of 0 or 1, is replaced by Wilson's.
    fn row(&self, base: &Row, estimates: [Estimate; METRICS], is_baseline: bool) -> Row {
        let [auroc, aupr, fpr95, accuracy, tpr, fpr, first_error, no_error, f1, diff, within, same_length] =
            estimates;
        let [negatives, positives] = self.ranking.questions_by_class();
        let [sound, faulty] = self.chains.each_ref().map(questions_among);
        let fewest = negatives.min(positives);
        row! {
            base;
            n: self.ranking.len(), positives: self.ranking.positives(), threshold: self.threshold, traces: self.traces,
            auroc: auroc.widen_metric(fewest), aupr: aupr.widen_metric(fewest), fpr95: fpr95.widen_metric(negatives),
            accuracy: accuracy.widen_share(questions_among(self.steps.iter().flatten())),
            tpr: tpr.widen_share(positives), fpr: fpr.widen_share(negatives),
            first_error_accuracy: first_error.widen_share(faulty), no_error_accuracy: no_error.widen_share(sound),
            f1: f1.widen_share(faulty.min(sound)), auroc_within: within.widen_metric(fewest),
            auroc_same_length: same_length.widen_metric(fewest), auroc_diff: diff, shown_diff: if is_baseline { Estimate::default() } else { diff },
        }
    }
}

/// Adds a cohort's rows. `only` is the index from `--step`: each trace then has just that step, so the
/// metrics of a trace's first error are left out.
pub fn add(
    table: &mut TableBuilder,
    view: &CohortSteps,
    only: Option<u16>,
    baseline: Option<&str>,
) -> Result<()> {
    let options = &view.options.for_steps();
    let [sound, faulty] =
        [false, true].map(|label| view.steps().filter(|(_, step)| step.faulty == Some(label)).count());
    if sound + faulty == 0 {
        table.note(format!("No metrics for {}: its steps have no labels.", view.cohort.title()));
        return Ok(());
    }
    let reference = view.baseline(baseline)?;
    let lines: Vec<Line> = view
        .scorers
        .iter()
        .map(|scorer| Line::new(view, scorer, reference, options, only.is_none()))
        .collect();
    let is_baseline =
        |scorer: &StepMethod| reference.is_some_and(|reference| std::ptr::eq(reference, scorer));
    let of_baseline = view.scorers.iter().position(|scorer| is_baseline(scorer)).map(|at| &lines[at].ranking);
    let estimates = options.bootstrap.estimate(&view.cohort.questions, |weights| {
        let auroc =
            of_baseline.and_then(|ranking| ranking.curve(|question| weights[question as usize]).auroc());
        lines.iter().flat_map(|line| line.statistics(weights, auroc, options)).collect()
    });
    let which = only.map_or(String::new(), |index| format!(", step {index} alone"));
    let census = format!("{}; {faulty} faulty and {sound} sound steps{which}", view.cohort.census());
    let (start, most) = (table.rows.len(), lines.iter().map(|line| line.ranking.len()).max());
    for ((scorer, line), own) in view.scorers.iter().zip(&lines).zip(estimates.as_chunks().0) {
        let competes = Some(line.ranking.len()) == most && !scorer.reads_labels;
        let base = row! { scorer.row(&view.row); census: &census, positive: options.positive_step_name(), competes: competes, baseline: reference.map(StepMethod::name) };
        table.rows.push(line.row(&base, *own, is_baseline(scorer)));
    }
    for name in ["auroc", "f1", "auroc_within", cohort::SAME_LENGTH] {
        mark_best(&mut table.rows[start..], name, 1.0);
    }
    let note = cohort::same_length_note("steps");
    if lines.iter().any(|line| !line.by_length.0.is_empty()) {
        table.note(note);
    }
    let untuned = view.scorers.iter().zip(&lines).filter(|(_, line)| line.steps[0].is_empty());
    let untuned: Vec<String> = untuned.map(|(scorer, _)| scorer.label()).collect();
    if !untuned.is_empty() {
        let note = format!(
            "No threshold for {} on {}: that takes sound and faulty steps in at least two folds.",
            untuned.join(", "),
            view.cohort.place()
        );
        table.notes.on(&view.cohort.title(), [note]);
    }
    let labels = view.steps().filter_map(|(question, step)| Some((question, step.faulty?)));
    table.notes.on(&view.cohort.title(), options.bootstrap.rare_class_note(&view.cohort.title(), labels));
    Ok(())
}

//! How well each step score finds the faulty steps.

use serde_json::Value;

use super::{Scorer, Step, View};
use crate::methods::STEP_CONTROLS;
use crate::report::cohort::{Cohort, Positive, Scoring, WITHIN};
use crate::report::estimates::{estimate_cells, estimate_columns, estimate_text};
use crate::report::printer::{Report, Sheet};
use crate::stats::bootstrap::{Estimate, questions_among, weighted_mean};
use crate::stats::detection::{self, Call, Goal};
use crate::stats::folds::FOLDS;
use crate::stats::ranking::{Case, Ranking, Strata};

/// Each statistic's column for programs and, if they are shown it, for people.
const STATISTICS: [(&str, Option<&str>); 11] = [
    ("auroc", Some("AUROC")),
    ("aupr", None),
    ("fpr95", None),
    ("accuracy", Some("accuracy")),
    ("tpr", Some("TPR")),
    ("fpr", Some("FPR")),
    ("first_error_accuracy", Some("first error")),
    ("no_error_accuracy", Some("no error")),
    ("f1", Some("F1")),
    ("auroc_diff", Some("Δ AUROC vs step_length")),
    ("auroc_within", Some(WITHIN)),
];

fn faulty_is_positive(scoring: &Scoring) -> bool {
    scoring.positive != Some(Positive::Right)
}

fn positive_name(scoring: &Scoring) -> &'static str {
    if faulty_is_positive(scoring) { "faulty" } else { "sound" }
}

/// An empty report with the columns for programs.
pub fn report(scoring: &Scoring) -> Report {
    let leading = Cohort::key_columns(scoring).into_iter().chain(["method", "run", "n", "positives"]);
    let [statistics, within] = [&STATISTICS[..10], &STATISTICS[10..]]
        .map(|some| some.iter().flat_map(|(name, _)| estimate_columns(name)));
    let trailing = ["threshold", "traces", "own_traces", "positive", "reads_labels"];
    let columns =
        leading.map(str::to_owned).chain(statistics).chain(trailing.map(str::to_owned)).chain(within);
    let thresholds = format!(
        "A step is flagged under a threshold from the other {} of {FOLDS} folds of questions: tuned for balanced \
         accuracy for accuracy, TPR and FPR, and for F1 for the shares of traces with the first error or no error found.",
        FOLDS - 1
    );
    let notes = vec![scoring.note_for(&format!("the step is {}", positive_name(scoring))), thresholds];
    Report { data: Sheet::new(columns), sheets: Vec::new(), notes }
}

/// For the calls without and with a fault: each one's question, and 1 if it is right when held out.
type Verdicts = [Vec<(u32, f64)>; 2];

fn verdicts(calls: &[Call], folds: &[usize], goal: Goal) -> Verdicts {
    let mut verdicts = Verdicts::default();
    for (call, right) in calls.iter().zip(detection::held_out(calls, folds, goal).unwrap_or_default()) {
        verdicts[usize::from(call.faulty)].push((call.question, u8::from(right).into()));
    }
    verdicts
}

/// One scorer, ready to be weighted.
struct Line {
    ranking: Ranking,
    by_generator: Strata,
    /// The scorer and the length control, on the steps that both score.
    paired: [Ranking; 2],
    steps: Verdicts,
    chains: Verdicts,
    /// Tuned on all questions: the one to use on new data.
    threshold: Option<f64>,
    traces: usize,
}

impl Line {
    fn new(view: &View, scorer: &Scorer, scoring: &Scoring, whole_chains: bool) -> Self {
        let folds = view.cohort.folds();
        let length =
            view.scorers.iter().copied().find(|scorer| scorer.method == STEP_CONTROLS[0]).unwrap_or(scorer);
        let (positive, sign) = if faulty_is_positive(scoring) { (true, -1.0) } else { (false, 1.0) };
        let rank = |own: &Scorer, other: &Scorer| {
            let case = |(question, step): (u32, &Step)| {
                Some(Case {
                    score: sign * own.of(step)?,
                    positive: step.faulty? == positive,
                    question,
                    generator: step.generator,
                })
            };
            Ranking::new(view.steps().filter(|(_, step)| other.of(step).is_some()).filter_map(case).collect())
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
            ranking,
            paired: [rank(scorer, length), rank(length, scorer)],
            steps: verdicts(&steps, &folds, detection::balanced),
            chains: if whole_chains {
                verdicts(&chains, &folds, detection::harmonic)
            } else {
                Verdicts::default()
            },
            threshold: detection::tune(&steps, detection::balanced)
                .filter(|threshold| threshold.abs() < f64::MAX),
            traces: chains.len(),
        }
    }

    /// In the order of [`STATISTICS`].
    fn statistics(&self, weights: &[u32], scoring: &Scoring) -> [Option<f64>; STATISTICS.len()] {
        let curve = |ranking: &Ranking| ranking.curve(|question| weights[question as usize]);
        let (all, [own, length]) =
            (curve(&self.ranking), self.paired.each_ref().map(|ranking| curve(ranking).auroc()));
        let positive = usize::from(faulty_is_positive(scoring));
        let [no_error, first_error] = self.chains.each_ref().map(|class| weighted_mean(class, weights));
        [
            all.auroc(),
            all.aupr(scoring.convention),
            all.fpr95(scoring.convention),
            weighted_mean(self.steps.iter().flatten(), weights),
            weighted_mean(&self.steps[positive], weights),
            weighted_mean(&self.steps[1 - positive], weights).map(|right| 1.0 - right),
            first_error,
            no_error,
            first_error.zip(no_error).map(|(faulty, sound)| detection::harmonic(faulty, sound)),
            own.zip(length).map(|(own, length)| own - length),
            self.by_generator.auroc(|question| weights[question as usize]),
        ]
    }

    /// Its estimates, with no share's interval a single point.
    fn widened(&self, own: &[Estimate; STATISTICS.len()]) -> [Estimate; STATISTICS.len()] {
        let [negatives, positives] = self.ranking.questions_by_class();
        let [no_error, first_error] = self.chains.each_ref().map(questions_among);
        let fewest = negatives.min(positives);
        [
            own[0].of_metric(fewest),
            own[1].of_metric(fewest),
            own[2].of_metric(negatives),
            own[3].of_share(questions_among(self.steps.iter().flatten())),
            own[4].of_share(positives),
            own[5].of_share(negatives),
            own[6].of_share(first_error),
            own[7].of_share(no_error),
            own[8].of_share(first_error.min(no_error)),
            own[9],
            own[10].of_metric(fewest),
        ]
    }
}

/// Adds a cohort's rows. With `only`, its chains hold just the step of that index.
pub fn add(report: &mut Report, view: &View, scoring: &Scoring, only: Option<u16>) {
    let [sound, faulty] =
        [false, true].map(|label| view.steps().filter(|(_, step)| step.faulty == Some(label)).count());
    if sound + faulty == 0 {
        report.notes.push(format!("No metrics for {}: its steps have no labels.", view.cohort.title()));
        return;
    }
    let lines: Vec<Line> =
        view.scorers.iter().map(|scorer| Line::new(view, scorer, scoring, only.is_none())).collect();
    let estimates = view.bootstrap.estimate(&view.cohort.questions, |weights| {
        lines.iter().flat_map(|line| line.statistics(weights, scoring)).collect()
    });
    let estimates =
        Vec::from_iter(lines.iter().zip(estimates.as_chunks().0).map(|(line, own)| line.widened(own)));
    // A method that covers fewer steps, or reads the labels, is never marked as the best.
    let most = lines.iter().map(|line| line.ranking.cases().len()).max();
    let competes =
        |at: usize| Some(lines[at].ranking.cases().len()) == most && !view.scorers[at].reads_labels;
    let is_shown = |heading: Option<&str>| {
        heading.is_some_and(|heading| heading != WITHIN || view.cohort.generators > 1)
    };
    let rounded = |estimate: Estimate| estimate.value.map(|value| (value * 1000.0).round() as i64);

    let mut sheet = Sheet::new(
        ["method", "n"]
            .into_iter()
            .chain(STATISTICS.iter().filter_map(|statistic| statistic.1.filter(|_| is_shown(statistic.1)))),
    );
    let which = only.map_or(String::new(), |index| format!(", step {index} alone"));
    let census = format!("{}; {faulty} faulty and {sound} sound steps{which}", view.cohort.census());
    sheet.title = vec![view.cohort.title(), census];
    for ((scorer, line), own) in view.scorers.iter().zip(&lines).zip(&estimates) {
        let cases = line.ranking.cases();
        let mut row = view.cohort.keys();
        row.extend([scorer.method.as_str(), scorer.run.as_str()].map(Value::from));
        row.extend([cases.len(), cases.iter().filter(|case| case.positive).count()].map(Value::from));
        row.extend(own[..10].iter().copied().flat_map(estimate_cells));
        row.extend([
            line.threshold.into(),
            line.traces.into(),
            view.cohort.own_traces.into(),
            positive_name(scoring).into(),
            scorer.reads_labels.into(),
        ]);
        row.extend(estimate_cells(own[10]));
        report.data.rows.push(row);

        let mut shown: Vec<Value> = vec![scorer.label().into(), cases.len().into()];
        for (at, (name, _)) in
            STATISTICS.into_iter().enumerate().filter(|(_, statistic)| is_shown(statistic.1))
        {
            let is_headline = matches!(name, "auroc" | "f1" | "auroc_within");
            let best = (0..lines.len())
                .filter(|&other| competes(other))
                .map(|other| rounded(estimates[other][at]))
                .max()
                .flatten();
            if is_headline && competes(sheet.rows.len()) && best.is_some() && rounded(own[at]) == best {
                sheet.best.insert((sheet.rows.len(), shown.len()));
            }
            shown.push(match name {
                "auroc_diff" if scorer.method == STEP_CONTROLS[0] => "-".into(),
                "auroc_diff" => estimate_text(own[at], true),
                _ => estimate_text(
                    Estimate { interval: own[at].interval.filter(|_| is_headline), ..own[at] },
                    false,
                ),
            });
        }
        sheet.rows.push(shown);
    }
    let untuned = view.scorers.iter().zip(&lines).filter(|(_, line)| line.steps[0].is_empty());
    let untuned: Vec<String> = untuned.map(|(scorer, _)| scorer.label()).collect();
    if !untuned.is_empty() {
        report.notes.push(format!(
            "No threshold for {} on {}: that takes sound and faulty steps in at least two folds.",
            untuned.join(", "),
            view.cohort.place()
        ));
    }
    let labels = view.steps().filter_map(|(question, step)| Some((question, step.faulty?)));
    report.notes.extend(view.bootstrap.rare_class_note(&view.cohort.title(), labels));
    report.sheets.push(sheet);
}

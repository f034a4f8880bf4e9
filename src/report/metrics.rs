//! Every metric of every method on one cohort, with paired intervals.

use serde_json::Value;

use super::cohort::{Cohort, Member, Scoring};
use super::estimates::estimate_cells;
use super::printer::Sheet;
use crate::methods::{Method, REFERENCE, Scores, VOTING};
use crate::stats::bootstrap::{Bootstrap, Estimate};
use crate::stats::ranking::{Case, Ranking, Strata};

/// One method on one cohort.
pub struct Line {
    pub method: String,
    pub is_trained: bool,
    pub reads_labels: bool,
    /// Its name for people.
    pub label: String,
    pub n: usize,
    pub positives: usize,
    pub auroc: Estimate,
    pub aupr: Estimate,
    pub fpr95: Estimate,
    pub prr: Estimate,
    pub ece: Estimate,
    /// The AUROC among traces that are not truncated.
    pub finished: Estimate,
    /// The AUROC among pairs of one generator's traces, where there are several generators.
    pub within: Estimate,
    /// The AUROC less the reference's, on the traces that both score.
    pub difference: Estimate,
}

const STATISTICS: usize = 8;

/// A cohort and its lines.
pub type Block = (Cohort, Vec<Line>);

struct Rankings<'a> {
    method: &'a Method,
    all: Ranking,
    finished: Option<Ranking>,
    /// The method and the reference on their common traces, where those are not all of both.
    common: Option<(Ranking, Ranking)>,
}

/// What a table says of a method that [`label`] marks as reading the labels.
pub const READS_LABELS_NOTE: &str =
    "§ Its SQL reads the labels that it is scored against, so it is no fair score.";

/// A method's name, marked if it is trained or reads the labels.
pub fn label(method: &Method) -> String {
    format!(
        "{}{}",
        method.name,
        if method.is_trained {
            " ‡"
        } else if method.reads_labels {
            " §"
        } else {
            ""
        }
    )
}

/// The methods that have something to say about a cohort.
pub fn applicable<'a>(
    cohort: &Cohort,
    methods: &'a [(Method, Scores)],
) -> impl Iterator<Item = &'a (Method, Scores)> {
    let applies = |(method, scores): &&(Method, Scores)| {
        let scored = cohort.members.iter().filter(|member| scores.contains_key(&member.trace_id)).count();
        // A few questions that happen to come twice are not several samples.
        method.name == REFERENCE
            || if VOTING.contains(&method.name.as_str()) {
                2 * scored >= cohort.members.len()
            } else {
                scored > 0
            }
    };
    methods.iter().filter(applies).collect::<Vec<_>>().into_iter()
}

/// The cohort's lines. `reference` holds the scores that each method is compared with.
pub fn lines(
    cohort: &Cohort,
    methods: &[(Method, Scores)],
    reference: &Scores,
    scoring: &Scoring,
    bootstrap: Bootstrap,
) -> Vec<Line> {
    let rank = |scores: &Scores, wanted: &dyn Fn(&Member) -> bool| {
        let members = cohort.members.iter().filter(|member| wanted(member));
        Ranking::new(
            members.filter_map(|member| scoring.case(member, *scores.get(&member.trace_id)?)).collect(),
        )
    };
    let has = |scores: &Scores, member: &Member| scores.contains_key(&member.trace_id);
    let any_truncated = cohort.members.iter().any(|member| member.truncated);
    let rankings: Vec<Rankings> = applicable(cohort, methods)
        .map(|(method, scores)| Rankings {
            method,
            all: rank(scores, &|_| true),
            finished: any_truncated.then(|| rank(scores, &|member| !member.truncated)),
            common: cohort.members.iter().any(|member| has(scores, member) != has(reference, member)).then(
                || {
                    (
                        rank(scores, &|member| has(reference, member)),
                        rank(reference, &|member| has(scores, member)),
                    )
                },
            ),
        })
        .collect();
    let reference = rank(reference, &|_| true);
    let strata: Vec<Strata> = rankings.iter().map(|ranked| cohort.by_generator(&ranked.all)).collect();
    // Calibration is about the probability of being right, whichever class is positive.
    let as_probability = |case: &Case| Case {
        score: scoring.sign() * case.score,
        positive: case.positive == (scoring.sign() > 0.0),
        ..*case
    };
    let calibrations: Vec<Option<Ranking>> = rankings
        .iter()
        .map(|ranked| {
            ranked
                .method
                .is_probability
                .then(|| Ranking::new(ranked.all.cases().iter().map(as_probability).collect()))
        })
        .collect();
    let estimates = bootstrap.estimate(&cohort.questions, |weights| {
        let weight = |question: u32| weights[question as usize];
        let auroc_of = |ranking: &Ranking| ranking.curve(weight).auroc();
        let reference = auroc_of(&reference);
        let statistics = |((ranked, calibration), strata): ((&Rankings, &Option<Ranking>), &Strata)| -> [Option<f64>; STATISTICS] {
            let curve = ranked.all.curve(weight);
            let auroc = curve.auroc();
            let pair = ranked
                .common
                .as_ref()
                .map_or((auroc, reference), |(own, other)| (auroc_of(own), auroc_of(other)));
            [
                auroc,
                curve.aupr(scoring.convention),
                curve.fpr95(scoring.convention),
                curve.prr(),
                calibration.as_ref().and_then(|ranking| ranking.calibration_error(weight)),
                ranked.finished.as_ref().map_or(auroc, auroc_of),
                pair.0.zip(pair.1).map(|(own, other)| own - other),
strata.auroc(weight),
            ]
        };
        rankings.iter().zip(&calibrations).zip(&strata).flat_map(statistics).collect()
    });
    let line = |(ranked, estimates): (&Rankings, &[Estimate; STATISTICS])| {
        let [auroc, aupr, fpr95, prr, ece, finished, difference, within] = *estimates;
        let [negatives, positives] = ranked.all.questions_by_class();
        let fewest = negatives.min(positives);
        Line {
            method: ranked.method.name.clone(),
            is_trained: ranked.method.is_trained,
            reads_labels: ranked.method.reads_labels,
            label: label(ranked.method),
            n: ranked.all.cases().len(),
            positives: ranked.all.cases().iter().filter(|case| case.positive).count(),
            auroc: auroc.of_metric(fewest),
            aupr: aupr.of_metric(fewest),
            fpr95: fpr95.of_metric(negatives),
            prr: if prr.value > Some(0.5) { prr.of_metric(fewest) } else { prr },
            ece,
            finished: finished.of_metric(ranked.finished.as_ref().map_or(fewest, Ranking::fewest_questions)),
            within: within.of_metric(fewest),
            difference,
        }
    };
    rankings.iter().zip(estimates.as_chunks().0).map(line).collect()
}

impl Line {
    /// The AUPR of a score that knows nothing.
    pub fn chance(&self) -> Option<f64> {
        (self.n > 0).then(|| self.positives as f64 / self.n as f64)
    }
}

/// The line that has the most traces.
pub fn fullest(lines: &[Line]) -> Option<&Line> {
    lines.iter().max_by_key(|line| line.n)
}

/// All lines as one table for programs.
pub fn data(blocks: &[Block], scoring: &Scoring) -> Sheet {
    let columns = "method n positives auroc auroc_low auroc_high aupr fpr95 aupr_low aupr_high fpr95_low fpr95_high \
        prr prr_low prr_high ece ece_low ece_high auroc_finished auroc_finished_low auroc_finished_high \
        auroc_diff auroc_diff_low auroc_diff_high chance_aupr truncated skipped unlabelled own_traces positive trained \
        reads_labels auroc_within auroc_within_low auroc_within_high";
    let mut sheet = scoring.report(columns).data;
    for (cohort, lines) in blocks {
        for line in lines {
            let [aupr, aupr_low, aupr_high] = estimate_cells(line.aupr);
            let [fpr95, fpr95_low, fpr95_high] = estimate_cells(line.fpr95);
            let mut row = cohort.keys();
            row.extend([line.method.as_str().into(), line.n.into(), line.positives.into()]);
            row.extend(estimate_cells(line.auroc));
            row.extend([aupr, fpr95, aupr_low, aupr_high, fpr95_low, fpr95_high]);
            row.extend(
                [line.prr, line.ece, line.finished, line.difference].into_iter().flat_map(estimate_cells),
            );
            row.push(line.chance().into());
            row.extend(cohort.counts().map(Value::from));
            row.extend([cohort.own_traces.into(), scoring.positive_name().into(), line.is_trained.into()]);
            row.extend([line.reads_labels.into()].into_iter().chain(estimate_cells(line.within)));
            sheet.rows.push(row);
        }
    }
    sheet
}

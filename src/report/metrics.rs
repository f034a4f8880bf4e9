//! Every metric of every method on one cohort, with paired intervals.

use serde_json::Value;

use super::cohort::{Cohort, Member, Scoring};
use super::estimates::estimate_cells;
use super::printer::Sheet;
use crate::methods::{Method, REFERENCE, Scores, VOTING};
use crate::stats::bootstrap::{Bootstrap, Estimate};
use crate::stats::ranking::{Case, Ranking};

/// One method on one cohort.
pub struct Line {
    pub method: String,
    pub is_trained: bool,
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
    /// The AUROC less the reference's, on the traces that both score.
    pub difference: Estimate,
}

const STATISTICS: usize = 7;

/// A cohort and its lines.
pub type Block = (Cohort, Vec<Line>);

struct Rankings<'a> {
    method: &'a Method,
    all: Ranking,
    finished: Option<Ranking>,
    /// The method and the reference on their common traces, where those are not all of both.
    common: Option<(Ranking, Ranking)>,
}

/// A method's name, marked if it is trained.
pub fn label(method: &Method) -> String {
    format!("{}{}", method.name, if method.is_trained { " ‡" } else { "" })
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
            || if method.name == VOTING { 2 * scored >= cohort.members.len() } else { scored > 0 }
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
        let statistics = |(ranked, calibration): (&Rankings, &Option<Ranking>)| -> [Option<f64>; STATISTICS] {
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
            ]
        };
        rankings.iter().zip(&calibrations).flat_map(statistics).collect()
    });
    let line = |(ranked, &[auroc, aupr, fpr95, prr, ece, finished, difference]): (
        &Rankings,
        &[Estimate; STATISTICS],
    )| Line {
        method: ranked.method.name.clone(),
        is_trained: ranked.method.is_trained,
        label: label(ranked.method),
        n: ranked.all.cases().len(),
        positives: ranked.all.cases().iter().filter(|case| case.positive).count(),
        auroc,
        aupr,
        fpr95,
        prr,
        ece,
        finished,
        difference,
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
        auroc_diff auroc_diff_low auroc_diff_high chance_aupr truncated skipped unlabelled own_traces positive trained";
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
            sheet.rows.push(row);
        }
    }
    sheet
}

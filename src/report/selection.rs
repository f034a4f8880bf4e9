//! Best-of-N: how often the response that a score picks is right, beside a majority vote.

use std::collections::BTreeMap;

use serde_json::Value;

use super::cohort::{Cohort, Member, Scoring};
use super::estimates::{estimate_cells, estimate_text};
use super::metrics::{applicable, label};
use super::printer::{Report, Sheet};
use crate::methods::{Method, Scores, VOTING};
use crate::stats::bootstrap::{Bootstrap, questions_among, weighted_mean};
use crate::stats::selection::{best_of, majority};

/// The further columns of `traces` that selection needs.
pub const COLUMNS: [&str; 2] = ["question", "answer_key"];

/// An empty report with the columns for programs.
pub fn report(scoring: &Scoring) -> Report {
    let columns = "method questions responses accuracy accuracy_low accuracy_high diff diff_low diff_high own_traces scored reads_labels";
    scoring.report(columns)
}

/// Adds a cohort's rows, if it has questions with several labelled responses.
pub fn add(report: &mut Report, cohort: &Cohort, methods: &[(Method, Scores)], bootstrap: Bootstrap) {
    // By the text too: translations share an id, but are not responses to one question.
    let mut questions: BTreeMap<(u32, Option<&str>), Vec<&Member>> = BTreeMap::new();
    for member in cohort.members.iter().filter(|member| member.correct.is_some()) {
        questions
            .entry((member.question_index, member.more.get("question").and_then(Value::as_str)))
            .or_default()
            .push(member);
    }
    questions.retain(|_, responses| responses.len() > 1);
    if questions.is_empty() {
        return;
    }
    let right = |member: &Member| member.correct == Some(true);
    let picking = |score: &dyn Fn(&Member) -> Option<f64>| -> Vec<(u32, f64)> {
        let pick =
            |responses: &[&Member]| best_of(responses.iter().map(|member| (score(member), right(member))));
        questions.iter().map(|(key, responses)| (key.0, pick(responses))).collect()
    };
    let vote = |responses: &Vec<&Member>| {
        majority(
            &responses
                .iter()
                .map(|member| (member.more.get("answer_key").and_then(Value::as_str), right(member)))
                .collect::<Vec<_>>(),
        )
    };
    let votes = questions.iter().map(|(key, responses)| (key.0, vote(responses)));
    let mut pickers: Vec<(&str, Vec<(u32, f64)>)> =
        vec![("majority", votes.collect()), ("random", picking(&|_| None))];
    for (method, scores) in
        applicable(cohort, methods).filter(|(method, _)| !VOTING.contains(&method.name.as_str()))
    {
        pickers.push((&method.name, picking(&|member| scores.get(&member.trace_id).copied())));
    }
    pickers.push(("oracle", picking(&|member| right(member).then_some(1.0))));
    let estimates = bootstrap.estimate(&cohort.questions, |weights| {
        let accuracy = |outcomes| weighted_mean(outcomes, weights);
        let voted = accuracy(&pickers[0].1);
        pickers
            .iter()
            .map(|(_, outcomes)| accuracy(outcomes))
            .flat_map(|own| [own, own.zip(voted).map(|(own, voted)| own - voted)])
            .collect()
    });

    let responses: usize = questions.values().map(Vec::len).sum();
    let mut sheet = Sheet::new(["picked by", "accuracy", "Δ vs majority"]);
    let of_generators = if cohort.generators > 1 {
        format!(", by {} generators together", cohort.generators)
    } else {
        String::new()
    };
    sheet.title = vec![
        cohort.title(),
        format!("{responses} responses to {} questions{of_generators}", questions.len()),
    ];
    let method = |name: &str| methods.iter().find(|(method, _)| method.name == name);
    let scored = |name: &str| {
        method(name).map(|(_, scores)| {
            questions.values().flatten().filter(|member| scores.contains_key(&member.trace_id)).count()
        })
    };
    let most = pickers.iter().filter_map(|(name, _)| scored(name)).max();
    let reads_labels =
        |name: &str| name == "oracle" || method(name).is_some_and(|(method, _)| method.reads_labels);
    let competes = |name: &str| !reads_labels(name) && scored(name).is_none_or(|own| Some(own) == most);
    let resampled = questions_among(&pickers[0].1);
    let pairs = estimates.as_chunks::<2>().0;
    let competing = pickers.iter().zip(pairs).filter(|((name, _), _)| competes(name));
    let best = competing.filter_map(|(_, [accuracy, _])| accuracy.value).fold(0.0, f64::max);
    for ((name, _), &[accuracy, difference]) in pickers.iter().zip(pairs) {
        let (accuracy, difference) = (
            accuracy.of_share(resampled),
            if *name == "majority" { difference } else { difference.of_difference(resampled) },
        );
        let mut row = cohort.keys();
        row.extend([(*name).into(), questions.len().into(), responses.into()]);
        row.extend(
            [accuracy, difference].into_iter().flat_map(estimate_cells).chain([cohort.own_traces.into()]),
        );
        row.extend([scored(name).into(), reads_labels(name).into()]);
        report.data.rows.push(row);
        sheet.best.extend((accuracy.value == Some(best) && competes(name)).then_some((sheet.rows.len(), 1)));
        let fewer =
            scored(name).filter(|&own| Some(own) < most).map_or(String::new(), |own| format!(", n = {own}"));
        sheet.rows.push(vec![
            (method(name).map_or((*name).to_owned(), |(method, _)| label(method)) + &fewer).into(),
            estimate_text(accuracy, false),
            estimate_text(difference, true),
        ]);
    }
    report.sheets.push(sheet);
}

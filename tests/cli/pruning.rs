//! `table --of pruning`, against a naive simulation that generates one token at a time.

use std::collections::{BTreeMap, HashMap};

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::lab::{Lab, column, line, sums};

const SAMPLES: usize = 5;

/// Questions whose seeded responses have one to five steps, of which only the first `steps` are kept.
fn questions(steps: usize) -> Vec<Value> {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let mut response = || {
        let thinking = random.random_range(0..5);
        let mut lines =
            Vec::from_iter((0..thinking).map(|_| format!("Try {}.\n", random.random_range(0..9999))));
        lines.push(format!("So \\boxed{{{}}}.", random.random_range(4..7)));
        lines.truncate(steps);
        lines.concat()
    };
    let question = |n| {
        let responses = Vec::from_iter((0..SAMPLES).map(|_| response()));
        json!({"question": format!("What is number {n}?"), "answer": 4, "responses": responses})
    };
    (0..20).map(question).collect()
}

#[derive(Clone, Deserialize)]
struct Trace {
    trace_id: i64,
    question: String,
    fold: usize,
    answer: String,
    /// For each of the response's tokens, its step.
    steps: Vec<usize>,
    entropies: Vec<f64>,
}

fn traces(lab: &Lab) -> Vec<Trace> {
    let query = "SELECT t.trace_id, question, fold, answer, array_agg(step ORDER BY position) AS steps,
        array_agg(entropy ORDER BY position) AS entropies
        FROM traces t JOIN folds f ON f.trace_id = t.trace_id JOIN tokens k ON k.trace_id = t.trace_id
        WHERE segment <> 'prompt'
        GROUP BY t.trace_id, question, fold, answer ORDER BY t.trace_id";
    serde_json::from_value(json!(lab.sql("s", query))).unwrap()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Whether a trace that has so many tokens waits for the decision.
type Waits<'a> = &'a dyn Fn(&Trace, usize) -> bool;
/// The score of a trace that has so many tokens.
type Score<'a> = &'a dyn Fn(&Trace, usize) -> f64;

/// Adds one token at a time to every trace that has not ended and does not wait. Returns how many it added.
fn generate(traces: &mut [(&Trace, usize)], waits: Waits) -> usize {
    let mut added = 0;
    loop {
        let before = added;
        for (trace, length) in traces.iter_mut() {
            if *length < trace.steps.len() && !waits(trace, *length) {
                (*length, added) = (*length + 1, added + 1);
            }
        }
        if added == before {
            return added;
        }
    }
}

/// The answers, by their total weight from the highest down.
fn tally(votes: &[(&Trace, usize)]) -> Vec<(usize, String)> {
    let mut totals = HashMap::new();
    votes.iter().for_each(|(trace, weight)| *totals.entry(trace.answer.clone()).or_insert(0) += weight);
    let mut totals = Vec::from_iter(totals.into_iter().map(|(answer, total)| (total, answer)));
    totals.sort_by(|a, b| b.cmp(a));
    totals
}

/// The accuracy and the tokens of the table's `row` on one question. `others` are the traces of the other folds.
fn simulate(row: &Value, own: &[&Trace], others: &[&Trace], waits: Waits, score: Score) -> [f64; 2] {
    let number = |name: &str| row[name].as_f64().unwrap();
    let (mut tokens, mut votes) = (0, Vec::new());
    let rule = row["rule"].as_str().unwrap();
    if rule == "drop" || rule == "stop" {
        let best_first = |traces: &mut Vec<(&Trace, usize)>| {
            traces.retain(|(trace, length)| *length < trace.steps.len());
            traces.sort_by(|a, b| score(b.0, b.1).total_cmp(&score(a.0, a.1)));
            (number("keep_share") * traces.len() as f64).ceil() as usize
        };
        let mut running = Vec::from_iter(own.iter().map(|&trace| (trace, 0)));
        tokens += generate(&mut running, waits);
        votes.extend(running.iter().filter(|own| own.1 == own.0.steps.len()).map(|own| (own.0, 1)));
        let mut kept = best_first(&mut running);
        if rule == "stop" {
            let mut others = Vec::from_iter(others.iter().map(|&trace| (trace, 0)));
            generate(&mut others, waits);
            let last = best_first(&mut others) - 1;
            let least = score(others[last].0, others[last].1);
            kept = running.iter().filter(|own| score(own.0, own.1) >= least).count();
            kept = kept.max(usize::from(votes.is_empty()));
        }
        tokens += generate(&mut running[..kept], &|_, _| false);
        votes.extend(running[..kept].iter().map(|own| (own.0, 1)));
    } else {
        for &trace in own {
            tokens += generate(&mut [(trace, 0)], &|_, _| false);
            let whole = |trace: &Trace| -mean(&trace.entropies);
            let below = others.iter().filter(|other| whole(other) < whole(trace)).count();
            votes.push((trace, if rule == "weighted" { 1 + below } else { 1 }));
            let totals = tally(&votes);
            let lead = totals[0].0 - totals.get(1).map_or(0, |second| second.0);
            if row["samples"] == votes.len() || row["lead"] == lead {
                break;
            }
        }
    }
    let totals = tally(&votes);
    let tied = totals.iter().filter(|total| total.0 == totals[0].0);
    [mean(&Vec::from_iter(tied.map(|total| f64::from(total.1 == "4")))), tokens as f64]
}

/// The mean of [`simulate`] over the questions and the rotations of their responses.
fn expected(row: &Value, traces: &[Trace], waits: Waits, score: Score) -> [f64; 2] {
    let mut questions = BTreeMap::<&str, Vec<&Trace>>::new();
    traces.iter().for_each(|trace| questions.entry(&trace.question).or_default().push(trace));
    let mut outcomes = Vec::new();
    for mut own in questions.into_values() {
        let others = Vec::from_iter(traces.iter().filter(|other| other.fold != own[0].fold));
        for _ in 0..SAMPLES {
            own.rotate_left(1);
            outcomes.push(simulate(row, &own, &others, waits, score));
        }
    }
    [0, 1].map(|at| mean(&Vec::from_iter(outcomes.iter().map(|outcome| outcome[at]))))
}

fn assert_columns(row: &Value, expected: &[(&str, f64)]) {
    for (name, value) in expected {
        assert!((row[name].as_f64().unwrap() - value).abs() < 1e-9, "{name} is not {value} in {row}");
    }
}

fn assert_simulated(row: &Value, traces: &[Trace], waits: Waits, score: Score) {
    let [accuracy, tokens] = expected(row, traces, waits, score);
    assert_columns(row, &[("accuracy", accuracy), ("tokens", tokens)]);
}

#[test]
fn every_rule_equals_a_simulation_token_by_token() {
    let lab = Lab::with_store(&questions(9), "--keep traces");
    let traces = traces(&lab);
    let cuts: [(&str, Waits); 2] = [
        ("--first-tokens 14", &|_, length| length == 14),
        ("--first-steps 2", &|trace, length| trace.steps[length] == 2),
    ];
    for (cut, waits) in cuts {
        let mut rows = lab.rows(&format!("table s --of pruning --only entropy --keep-share 0.25,0.5 {cut}"));
        rows.retain(|row| row["method"] != "length");
        let running = rows[0]["running"].as_u64().unwrap();
        assert!((20..95).contains(&running), "{running}");
        assert_eq!(rows.len(), SAMPLES + 3 + 2 * 3 + 1);
        for row in &rows {
            let is_random = row["method"] == "random";
            let score = |trace: &Trace, length: usize| {
                if is_random { 0.0 } else { -mean(&trace.entropies[..length]) }
            };
            assert_simulated(row, &traces, waits, &score);
        }
        // Every response costs the same on average, so a plain vote at a cost lies between two whole numbers of them.
        let number = |row: &Value, name: &str| row[name].as_f64().unwrap();
        for row in &rows[SAMPLES..] {
            let samples = number(row, "tokens") / number(&rows[0], "tokens");
            let plain = |samples: f64| number(&rows[(samples as usize).clamp(1, SAMPLES) - 1], "accuracy");
            let at_cost = plain(samples) + samples.fract() * (plain(samples + 1.0) - plain(samples));
            let accuracy = number(row, "accuracy");
            assert_columns(row, &[("majority_accuracy", at_cost), ("diff", accuracy - at_cost)]);
            assert_columns(
                row,
                &[("diff_all", accuracy - plain(99.0)), ("token_share", samples / SAMPLES as f64)],
            );
        }
    }
}

#[test]
fn scores_of_states_at_the_cut_are_those_of_responses_that_end_there() {
    let lab = Lab::with_store(&questions(9), "--keep tokens");
    lab.write_rows("in.jsonl", &questions(2));
    lab.dump("short", "--keep tokens");
    lab.write("norms.sql", "-- direction: higher\nSELECT trace_id, max(norm(state)) AS value FROM hidden WHERE layer = 1 GROUP BY trace_id");
    let added = "--method norms.sql --method kinetics_last_token --method step_kinetics";
    lab.ok(&format!("features short {added}"));
    let rows = lab.rows(&format!("table s --of pruning --first-steps 2 {added}"));
    let traces = traces(&lab);
    for method in ["kinetics", "coe_c", "kinetics_last_token", "norms", "step_kinetics"] {
        let query = format!(
            "SELECT trace_id, avg(value) AS value
             FROM (SELECT trace_id, method, value FROM scores UNION ALL SELECT trace_id, method, value FROM step_scores) AS both_kinds
             WHERE method = '{method}' GROUP BY trace_id"
        );
        let pair = |row: Value| (row["trace_id"].as_i64().unwrap(), row["value"].as_f64().unwrap());
        let scores = HashMap::<_, _>::from_iter(lab.sql("short", &query).into_iter().map(pair));
        for rule in ["drop", "stop"] {
            let row = rows.iter().find(|row| row["method"] == method && row["rule"] == rule).unwrap();
            assert_simulated(row, &traces, &|trace, length| trace.steps[length] == 2, &|trace, _| {
                scores[&trace.trace_id]
            });
        }
    }
}

#[test]
fn a_score_that_knows_the_end_stops_nothing() {
    let lab = Lab::with_store(&questions(9), "--keep traces");
    lab.write("whole.sql", "-- direction: lower\nSELECT trace_id, response_tokens AS value FROM traces");
    lab.write("cheat.sql", "-- direction: higher\nSELECT trace_id, correct AS value FROM traces");
    let table = "table s --of pruning --first-steps 1 --method whole.sql --method cheat.sql --only whole,cheat,kinetics";
    let rows = lab.rows(table);
    let rules = |method: &str| {
        column(&Vec::from_iter(rows.iter().filter(|row| row["method"] == method).cloned()), "rule")
    };
    assert_eq!(json!(["whole", "cheat", "kinetics"].map(rules)), json!([["weighted"], [], ["weighted"]]));
    assert!(lab.ok(table).contains("No scores at the cut from kinetics, whole."));
}

#[test]
fn responses_that_a_method_does_not_score_are_counted() {
    let lab = Lab::with_store(&questions(9), "--keep traces");
    lab.write(
        "first.sql",
        "-- direction: lower\nSELECT trace_id, response_tokens AS value FROM traces WHERE sample = 0",
    );
    let table = "table s --of pruning --first-steps 1 --method first.sql --only entropy";
    assert!(!lab.ok(table).contains("no score, so last"));
    let table = format!("{table},first");
    assert!(lab.ok(&table).contains("no score, so last"));
    let rows = lab.rows(&table);
    assert_eq!(
        [&line(&rows, "first")["unscored"], &line(&rows, "entropy")["unscored"]],
        [20 * (SAMPLES - 1), 0]
    );
}

#[test]
fn single_responses_and_misplaced_flags_are_refused() {
    let lab = Lab::with_store(&sums(3), "");
    lab.refuses("table s --of pruning", &["--samples"]);
    lab.refuses("table s --first-steps 2", &["--of pruning"]);
}

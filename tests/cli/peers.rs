//! The scores of other papers: on their worked examples, and against naive versions on a real store.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column, line, numbers, project, sums};

/// A method's values, by trace, when these common table expressions stand for the store's tables.
fn on_example(lab: &Lab, method: &str, tables: &str, flags: &str) -> Vec<f64> {
    let sql = std::fs::read_to_string(project(&format!("src/query/methods/sql/peers/{method}.sql"))).unwrap();
    lab.write("q.sql", format!("WITH {tables} SELECT value FROM (\n{sql}) AS method ORDER BY trace_id"));
    numbers(&column(&lab.rows(&format!("sql s q.sql {flags}")), "value"))
}

/// The table `name` with these columns and rows.
fn table(name: &str, columns: &str, rows: impl IntoIterator<Item = String>) -> String {
    format!("{name} AS (SELECT * FROM (VALUES ({})) AS own({columns}))", Vec::from_iter(rows).join("), ("))
}

/// One question's responses with these answers.
fn traces(answers: &[&str]) -> String {
    let row = |(id, answer)| format!("{id}, 'd', 'q', 'Q', 'g', CAST(NULL AS TEXT), {answer}");
    let columns = "trace_id, dataset, question_id, question, generator, skipped, answer_key";
    table("traces", columns, answers.iter().enumerate().map(row))
}

/// Responses whose tokens have these log-probabilities, and their negatives as entropies.
fn tokens(traces: &[&[f64]]) -> String {
    let rows = traces.iter().enumerate().flat_map(|(id, values)| {
        values
            .iter()
            .enumerate()
            .map(move |(at, value)| format!("{id}, {at}, 'reasoning', {value:?}, {:?}", -value))
    });
    table("tokens", "trace_id, position, segment, logprob, entropy", rows)
}

#[track_caller]
fn assert_values(ours: &[f64], expected: &[f64]) {
    let is_close =
        ours.len() == expected.len() && ours.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4);
    assert!(is_close, "{ours:?} against {expected:?}");
}

#[test]
fn scores_of_tokens_and_of_answers_give_their_worked_examples() {
    let lab = Lab::with_store(&sums(1), "");
    let entropies = tokens(&[&[-0.5, -0.1, -0.4, -1.6, -0.2, -2.0, -1.5, -0.3]]);
    assert_values(&on_example(&lab, "edis", &entropies, ""), &[3.7234]);
    // Two missing answers are two classes.
    for answers in [["'a'", "'a'", "'b'", "'c'"], ["'a'", "'a'", "NULL", "NULL"]] {
        let tables = format!("{}, {}", traces(&answers), tokens(&[&[-1.0], &[-0.5, -1.5], &[-1.5], &[-3.0]]));
        assert_values(&on_example(&lab, "semantic_entropy", &tables, ""), &[1.0397; 4]);
        assert_values(&on_example(&lab, "semantic_entropy_weighted", &tables, ""), &[1.4684; 4]);
    }
    let long = format!("{}, {}", traces(&["'a'", "'a'"]), tokens(&[&[-5000.0], &[-5000.0]]));
    assert_values(&on_example(&lab, "semantic_entropy_weighted", &long, ""), &[5000.0 - 2f64.ln(); 2]);
    let tables = format!("{}, {}", traces(&["'a'", "'a'", "'b'", "'c'"]), tokens(&[&[-0.1, -0.5, -0.3]]));
    for (method, expected) in [("cocoa", 0.6), ("cocoa_ppl", 0.2), ("cocoa_entropy", 0.2)] {
        assert_values(&on_example(&lab, method, &tables, ""), &[expected]);
    }
}

#[test]
fn deepconf_gives_its_worked_example_and_takes_five_tokens_where_twenty_are_not_stored() {
    let lab = Lab::with_store(&sums(2), "--logits");
    let columns = "trace_id, position, segment, confidence, top_logits, max_prob";
    let row = |(at, confidence)| format!("0, {at}, 'reasoning', {confidence}.0, [1.0], 0.5");
    let tokens = table("tokens", columns, [3, 1, 2, 6, 4].into_iter().enumerate().map(row));
    let short = "--param tail_tokens=2 --param group_tokens=2 --param bottom_share=0.5";
    for (method, expected) in [("mean", 3.2), ("tail", 5.0), ("lowest", 1.5), ("bottom", 1.75)] {
        assert_values(&on_example(&lab, &format!("deepconf_{method}"), &tokens, short), &[expected]);
        assert_values(&on_example(&lab, &format!("deepconf_{method}"), &tokens, ""), &[3.2]);
    }

    let old = crate::compatibility::unpacked("format-1.zip");
    old.assemble("tiny-llama", "tiny-llama", "tiny-llama");
    old.ok("dump --model tiny-llama --input in.jsonl --store traces --logits --dataset second");
    for (lab, store, count) in [(&lab, "s", 20), (&old, "traces", 5)] {
        lab.ok(&format!("features {store} --method deepconf_mean"));
        let mut confidences = BTreeMap::<_, Vec<f64>>::new();
        for row in lab.sql(store, "SELECT trace_id, logits FROM logits") {
            let mut logits = numbers(&row["logits"]);
            logits.sort_by(|a, b| b.total_cmp(a));
            let normaliser = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
            let confidence = normaliser - logits[..count].iter().sum::<f64>() / count as f64;
            confidences.entry(row["trace_id"].as_i64()).or_default().push(confidence);
        }
        let expected = confidences.values().map(|own| own.iter().sum::<f64>() / own.len() as f64);
        let ours =
            lab.sql(store, "SELECT value FROM scores WHERE method = 'deepconf_mean' ORDER BY trace_id");
        assert_values(&numbers(&column(&ours, "value")), &Vec::from_iter(expected));
    }
}

#[test]
fn scores_of_states_give_their_worked_examples() {
    let lab = Lab::with_store(&sums(1), "");
    let ends = ["[1, 2, 3, 4]", "[2, 1, 0, 3]", "[0, 1, 5, 2]"].into_iter().enumerate();
    let rows = ends.flat_map(|(id, state)| {
        [(2, "reasoning", state), (2, "answer", "[9, 1, 9, 1]"), (5, "reasoning", "[0, 0, 0, 7]")]
            .map(|(layer, segment, state)| format!("{id}, {layer}, '{segment}', CAST(NULL AS INT), {state}"))
    });
    let pooled = table("pooled", "trace_id, layer, segment, step, last", rows);
    let tables = format!("{}, {}, {pooled}", traces(&["'a'"; 3]), tokens(&[&[-1.0], &[-1.0], &[-1.0]]));
    assert_values(&on_example(&lab, "eigenscore", &tables, ""), &[1.1956; 3]);

    let steps = ["[0, 0]", "[3, 4]", "[3, 0]"]
        .into_iter()
        .enumerate()
        .map(|(step, mean)| format!("0, 1, {step}, {mean}"));
    // In runs of two, these tokens have those steps' means.
    let states = ["[1, 1]", "[-1, -1]", "[2, 4]", "[4, 4]", "[3, 0]"].into_iter().enumerate();
    let hidden = table(
        "hidden",
        "trace_id, layer, position, state",
        states.map(|(at, state)| format!("0, 1, {at}, {state}")),
    );
    let tables = format!(
        "{}, {hidden}, {}",
        table("pooled", "trace_id, layer, step, mean", steps),
        tokens(&[&[-1.0; 5]])
    );
    for (method, expected) in [("net_change", 1.0), ("cumulative_change", 9.0), ("aligned_change", 0.3)] {
        assert_values(&on_example(&lab, method, &tables, "--param run_tokens=2"), &[expected]);
        assert_values(&on_example(&lab, &format!("{method}_by_step"), &tables, ""), &[expected]);
    }
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f64>().sqrt()
}

#[test]
fn trained_scores_are_those_of_a_loop_over_the_folds() {
    let lab = Lab::with_store(&sums(60), "--keep traces");
    lab.write_rows("in.jsonl", &sums(110)[60..]);
    lab.dump("s", "--keep traces --dataset other");
    lab.ok("features s --method peers");
    let traces = lab.sql("s", "SELECT trace_id, fold, correct FROM traces JOIN folds USING (trace_id) WHERE dataset = 'in' ORDER BY 1");
    let pooled = lab.sql("s", "SELECT * FROM pooled");
    let key =
        |row: &Value| (row["trace_id"].as_i64(), row["layer"].as_u64().unwrap(), row["segment"] == "prompt");
    let pooled = BTreeMap::from_iter(pooled.iter().map(|row| (key(row), row)));
    let state = |trace: &Value, layer, is_prompt, name: &str| {
        numbers(&pooled[&(trace["trace_id"].as_i64(), layer, is_prompt)][name])
    };
    // The mean of a vector over the wrong and over the right traces of the other folds.
    let centroids = |own: &Value, of: &dyn Fn(&Value) -> Vec<f64>| {
        [false, true].map(|label| {
            let others =
                traces.iter().filter(|other| other["fold"] != own["fold"] && other["correct"] == label);
            let all = Vec::from_iter(others.map(of));
            Vec::from_iter((0..32).map(|at| all.iter().map(|own| own[at]).sum::<f64>() / all.len() as f64))
        })
    };
    let scores = lab.sql("s", "SELECT * FROM scores");
    for trace in traces.iter().step_by(7) {
        let mut distances = [0.0; 2];
        for layer in 1..=6 {
            let change = |own: &Value| {
                let (end, start) = (state(own, layer, false, "last"), state(own, layer, true, "last"));
                Vec::from_iter(end.iter().zip(start).map(|(end, start)| end - start))
            };
            for (sum, centroid) in distances.iter_mut().zip(centroids(trace, &change)) {
                *sum += distance(&change(trace), &centroid) / 6.0;
            }
        }
        let mean = |own: &Value| state(own, 4, false, "mean");
        let [wrong, right] = centroids(trace, &mean);
        // The signed distance from the plane that bisects the two centroids.
        let along = (distance(&mean(trace), &wrong).powi(2) - distance(&mean(trace), &right).powi(2))
            / (2.0 * distance(&wrong, &right));
        let own = Vec::from_iter(scores.iter().filter(|row| row["trace_id"] == trace["trace_id"]).cloned());
        for (method, expected) in [
            ("clue", distances[0] - distances[1]),
            ("clue_distance", -distances[1]),
            ("mean_difference", along),
        ] {
            assert_close(&line(&own, method)["value"], &json!(expected), 1e-5);
        }
    }
    let clue = line(&lab.rows("table s"), "clue");
    assert_eq!((&clue["trained"], &clue["reads_labels"]), (&json!(true), &json!(false)));
}

#[test]
fn the_peers_are_added_and_forgotten_together_and_shown_where_they_apply() {
    let question = |n: usize| json!({"question": format!("Q{n}"), "answer": 4, "responses": ["So 4.", format!("Add {n}.\nSo {}.", n % 5)]});
    let lab = Lab::with_store(&Vec::from_iter((0..8).map(question)), "--keep tokens");
    let usual = column(&lab.rows("table s"), "method");
    let with_peers = lab.rows("table s --method peers --param run_tokens=2");
    for method in
        ["edis", "semantic_entropy", "semantic_entropy_weighted", "cocoa", "eigenscore", "aligned_change"]
    {
        assert_eq!(line(&with_peers, method)["n"], 16, "{method}");
    }
    // A response of one step has the whole trace's scores.
    for method in ["kinetics", "coe_r", "coe_c"] {
        let query = format!(
            "SELECT max(abs(a.value - b.value)) FROM scores a JOIN step_scores b ON a.trace_id = b.trace_id JOIN traces t ON t.trace_id = a.trace_id
             WHERE a.method = '{method}' AND b.method = 'step_{method}' AND sample = 0"
        );
        assert!(lab.value("s", &query).as_f64().unwrap() < 1e-9, "{method}");
    }
    assert_eq!(column(&lab.rows("table s --forget peers"), "method"), usual);
    lab.write("edis.sql", "-- direction: higher\nSELECT trace_id, 1 AS value FROM traces");
    lab.ok("features s --method edis.sql");
    lab.refuses("features s --method peers", &["your own named 'edis'"]);

    let old = crate::compatibility::unpacked("format-1.zip");
    assert_eq!(line(&old.rows("table traces --method peers"), "edis")["n"], 5);
}

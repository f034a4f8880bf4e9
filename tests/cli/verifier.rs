//! `train verifier`, `train combined`, and applying both to other stores.

use std::ops::Range;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column, line, numbers, project};

/// Half of the traces are wrong, from a random step. That step shows it with the probability `shown`.
fn traces(numbers: Range<usize>, shown: f64) -> Vec<Value> {
    let mut random = ChaCha8Rng::seed_from_u64(numbers.start as u64);
    let trace = |n: usize| {
        let error = random.random_bool(0.5).then(|| random.random_range(0..3));
        let is_shown = random.random_bool(shown);
        let step = |at| {
            format!(
                "{} {}.",
                if is_shown && error == Some(at) { "Oops ###" } else { "Fine ..." },
                random.random_range(10..99)
            )
        };
        json!({"question": format!("Q{}", 1000 + n * 7919 % 9000), "steps": Vec::from_iter((0..3).map(step)), "correct": error.is_none(), "mistake_index": error})
    };
    numbers.map(trace).collect()
}

fn dump(lab: &Lab, store: &str, rows: &[Value], flags: &str) {
    lab.write_rows("in.jsonl", rows);
    lab.dump(store, flags);
}

fn probabilities(lab: &Lab, store: &str) -> Vec<f64> {
    let query = "SELECT probability FROM verdicts JOIN traces USING (trace_id) ORDER BY question, step";
    numbers(&column(&lab.sql(store, query), "probability"))
}

#[test]
fn a_verifier_is_calibrated_and_keeps_its_error_rate_on_a_store_with_no_labels() {
    let (lab, mut unseen) = (Lab::new(), traces(1000..1500, 0.7));
    dump(&lab, "a", &traces(0..250, 0.7), "--keep steps");
    dump(&lab, "b", &traces(250..500, 0.7), "--keep steps");
    // A gold answer that gives the label away must change nothing.
    unseen.iter_mut().for_each(|row| row["answer"] = json!(u8::from(row["correct"] == true)));
    dump(&lab, "labelled", &unseen, "--keep steps");
    unseen.iter_mut().for_each(|row| *row = json!({"question": row["question"], "steps": row["steps"]}));
    dump(&lab, "bare", &unseen, "--keep steps");
    assert_eq!(column(&lab.rows("train verifier --store a b --out v"), "n"), json!([250, 750, 250, 750]));
    assert!(lab.both("train verifier --store a b --out v").1.contains("nothing to do; it is trained"));
    for store in ["labelled", "bare"] {
        assert!(
            !lab.both(&format!("measure {store} verifier --model v --error-rate 0.2")).1.contains("unlike")
        );
    }
    assert_eq!(probabilities(&lab, "bare"), probabilities(&lab, "labelled"));

    let table = lab.rows("table labelled --of verifier");
    let counted = lab.sql("labelled", "SELECT avg(CAST(accepted AS INT)) AS share FROM verdicts v JOIN traces t ON t.trace_id = v.trace_id
        LEFT JOIN steps s ON s.trace_id = v.trace_id AND s.step = v.step WHERE CASE WHEN v.step IS NULL THEN NOT correct ELSE faulty END GROUP BY v.step IS NULL ORDER BY v.step IS NULL DESC");
    for (row, counted) in table.iter().zip(counted) {
        let [auroc, ece, passed] = ["auroc", "ece", "wrong_accepted"].map(|name| row[name].as_f64().unwrap());
        // Seven in ten faults show, so no score can be expected to pass 0.85.
        assert!((0.78..0.9).contains(&auroc) && ece < 0.1 && (0.1..0.3).contains(&passed), "{row}");
        assert_close(&row["wrong_accepted"], &counted["share"], 1e-12);
    }
    assert!(table[0]["unfamiliar"].as_f64() < Some(0.1));
    assert!(lab.ok("table labelled --of verifier").contains("† The model read responses"));
    for (command, unit) in [("table labelled", 0), ("table labelled --of steps", 1)] {
        let row = line(&lab.rows(command), "verifier");
        assert_close(&row["auroc"], &table[unit]["auroc"], 1e-12);
        assert_eq!((&row["trained"], &row["reads_labels"]), (&json!(true), &json!(false)));
    }

    let other =
        |n: usize| json!({"question": format!("Q{n}"), "response": format!("wie viele Birnen sind es {n}")});
    dump(&lab, "other", &Vec::from_iter((0..20).map(other)), "--keep traces");
    assert!(
        lab.both("measure other verifier --model v")
            .1
            .contains("in is unlike what the run 'default' was fitted on")
    );
    assert!(lab.ok("table other --of verifier").contains("is unlike"));
    assert_eq!(lab.rows("table other --of verifier")[0]["unfamiliar"], 1.0);
    lab.ok("dump --model GPT2 --input in.jsonl --store foreign");
    lab.refuses("measure foreign verifier --model v", &["reads the states of tiny-llama"]);
    lab.refuses("train verifier --store a foreign --out w", &["same model"]);
    lab.refuses("train verifier --store a ./a --out w", &["twice"]);
    lab.refuses("train verifier --store bare --out w", &["0 right and 0 wrong"]);
    lab.refuses("train verifier --store a --dataset out --out w", &["'out'"]);
    lab.refuses("train verifier --store a --out v", &["--fresh"]);
    lab.refuses("train verifier --store a --out b", &["other files"]);
    lab.refuses("measure bare combined --model v", &["`train combined`"]);
}

#[test]
fn no_label_has_a_say_in_the_verdict_on_its_own_question() {
    let (lab, rows) = (Lab::new(), traces(0..80, 0.5));
    dump(&lab, "a", &rows, "--keep steps");
    let in_fold = column(
        &lab.sql("a", "SELECT question FROM traces JOIN folds USING (trace_id) WHERE fold = 2"),
        "question",
    );
    let flip = |mut row: Value| {
        if in_fold.as_array().unwrap().contains(&row["question"]) {
            let was_right = row["correct"] == true;
            (row["correct"], row["mistake_index"]) = (json!(!was_right), json!(was_right.then_some(1)));
        }
        row
    };
    dump(&lab, "b", &Vec::from_iter(rows.iter().cloned().map(flip)), "--keep steps");
    // Another data set has the same questions, under other ids.
    let copy = |(n, row): (usize, &Value)| json!({"question_id": format!("copy {n}"), "question": row["question"], "steps": row["steps"]});
    dump(&lab, "copies", &Vec::from_iter(rows.iter().enumerate().map(copy)), "--keep steps --dataset copies");
    for kind in ["verifier", "combined"] {
        let [a, b] = ["a", "b"].map(|store| {
            lab.ok(&format!("train {kind} --store {store} --run own --out {kind}-{store}"));
            ["=", "<>"].map(|is| lab.sql(store, &format!("SELECT * FROM verdicts WHERE trace_id IN (SELECT trace_id FROM folds WHERE fold {is} 2) ORDER BY trace_id, step")))
        });
        assert!(!a[0].is_empty() && a[0] == b[0] && a[1] != b[1], "{kind}");
        lab.ok(&format!("measure copies {kind} --model {kind}-a --run own"));
        let (copies, own) = (probabilities(&lab, "copies"), probabilities(&lab, "a"));
        assert!(
            copies.len() == own.len() && copies.iter().zip(own).all(|(a, b)| (a - b).abs() < 1e-6),
            "{kind}"
        );
    }
    assert_eq!(line(&lab.rows("table a"), "combined:own")["n"], 80);
}

#[test]
fn a_pass_is_read_where_the_store_has_it_with_the_same_settings() {
    // Nothing but P(True) tells the labels: they are made from it.
    let lab = Lab::with_store(&traces(0..150, 0.0), "--keep traces");
    lab.ok("measure s p_true");
    lab.ok("sql s `SELECT trace_id, probability > (SELECT median(probability) FROM p_true) AS correct FROM traces JOIN p_true USING (trace_id)` --out labels.csv");
    lab.ok("grade s --labels labels.csv");
    for kind in [
        "depths --tokens 2",
        "outcomes",
        "judge --reward correct",
        "answers --target own",
        "rollouts --samples 1 --max-new-tokens 2",
    ] {
        lab.ok(&format!("measure s {kind}"));
    }
    assert!(lab.rows("train verifier --store s --out v")[0]["auroc"].as_f64() > Some(0.97));
    lab.dump("t", "--keep traces");
    assert!(lab.both("measure t verifier --model v").1.contains("can read `p_true`"));
    let without = probabilities(&lab, "t");
    lab.ok("measure t p_true --supervisor GPT2 --run default");
    lab.ok("measure t verifier --model v");
    assert_eq!(probabilities(&lab, "t"), without);
    lab.ok("measure t p_true --fresh");
    lab.ok("measure t verifier --model v");
    lab.ok("grade t --labels labels.csv");
    assert!(lab.rows("table t --of verifier")[0]["auroc"].as_f64() > Some(0.97));
}

#[test]
fn the_shipped_pipeline_scores_every_source_by_every_verifier() {
    let lab = Lab::new();
    let files = [
        "mr_gsm8k.json",
        "multistep_arithmetic.jsonl",
        "processbench_gsm8k.json",
        "gsm8k_example_model_solutions.jsonl",
    ];
    for (at, name) in files.iter().enumerate() {
        lab.write_rows(&format!("copies/{name}"), &traces(100 * at..100 * at + 50, 1.0));
    }
    let run = format!(
        "run `{}` --model TINY --data copies --limit 45 --out out",
        project("pipelines/verifier.toml").display()
    );
    lab.ok(&run);
    let table = lab.read("out/table.csv");
    assert_eq!(table.lines().filter(|line| line.contains(",traces,45,45,")).count(), 16, "{table}");
    assert!(lab.read("out/report.html").contains("wrong accepted"));
    assert!(!lab.both(&run).1.contains("is saved in"));
}

#[test]
fn the_second_stages_inputs_worked_by_hand() {
    let lab = Lab::with_store(&traces(0..1, 0.0), "");
    // Trace 0 has two steps and the answer 7. Trace 1's passes are for an answer that it no longer has.
    let tables = "WITH traces(trace_id, dataset, question_id, question, answer, answer_key, reasoning_tokens, skipped) AS (
            VALUES (0, 'd', 'q', 'Q', '7', '7', 4, CAST(NULL AS TEXT)), (1, 'd', 'q', 'Q', '8', '8', 1, NULL)),
        tokens(trace_id, segment, step, text, logprob, entropy) AS (VALUES (0, 'prompt', NULL, '9', NULL, NULL), (0, 'reasoning', 0, 'a', -5.0, 1.0),
            (0, 'reasoning', 0, ' 3', -1.0, 2.0), (0, 'reasoning', 1, '7', -2.0, 6.0), (1, 'reasoning', 0, '8', NULL, NULL), (1, 'reasoning', 0, '.', -1.0, NULL)),
        p_true(trace_id, run, probability) AS (VALUES (0, 'default', 0.8), (0, 'other', 0.1)),
        depths(trace_id, run, layer, last_layer) AS (VALUES (0, 'default', 17, 20), (0, 'default', 16, 20)),
        outcomes(trace_id, run, prefix, probability) AS (VALUES (0, 'default', 0, 0.5), (0, 'default', 2, 0.2), (0, 'default', 1, 0.6)),
        judgements(trace_id, run, step, score, answer) AS (VALUES (0, 'default', 0, 0.3, '7'), (0, 'default', 1, -0.4, '7'), (1, 'default', 0, 1.0, '9')),
        rollouts(trace_id, run, prefix, same) AS (VALUES (0, 'default', 0, false), (0, 'default', 1, true), (0, 'default', 2, true)),
        answers(trace_id, run, target, answer, prefix, answer_logprob) AS (VALUES (0, 'default-own', 'own', '7', 0, -3.0), (0, 'default-own', 'own', '7', 1, -3.0),
            (0, 'default-own', 'own', '7', 2, -1.0), (1, 'default-own', 'own', '9', 0, -1.0), (1, 'default-own', 'own', '9', 1, -1.0))";
    let ln = f64::ln;
    let expected = [
        (
            "traces",
            json!([
                {"trace_id": 0, "number": 0, "numbers": -ln(4.0), "certainty": -3, "shortness": -ln(4.0), "agreement": 0.25, "p_true": ln(4.0), "depths_ratio": 0.5, "outcomes_last": -ln(4.0),
                 "judgements_lowest": -0.4, "rollouts_first": 0, "rollouts_mean": 2.0 / 3.0, "answers_first": -ln(4.0), "answers_last": -ln(2.0)},
                {"trace_id": 1, "number": 0, "shortness": 0, "agreement": 0.25},
            ]),
        ),
        (
            "steps",
            json!([
                {"trace_id": 0, "step": 0, "numbers": -ln(2.0), "p_true": ln(4.0), "outcomes_change": 0.1, "judgements_score": 0.3, "rollouts_fall": -1, "answers_fall": 0},
                {"trace_id": 0, "step": 1, "numbers": -ln(3.0), "p_true": ln(4.0), "outcomes_change": -0.4, "judgements_score": -0.4, "rollouts_fall": 0, "answers_fall": -f64::asinh(2.0)},
                {"trace_id": 1, "step": 0},
            ]),
        ),
    ];
    for (level, expected) in expected {
        let sql = std::fs::read_to_string(project(&format!("src/query/fit/verifier/{level}.sql"))).unwrap();
        lab.write("q.sql", format!("{tables} SELECT * FROM (\n{sql}) AS inputs ORDER BY 1, 2"));
        let rows = lab.rows("sql s q.sql");
        assert_eq!(rows.len(), expected.as_array().unwrap().len());
        for (ours, expected) in rows.iter().zip(expected.as_array().unwrap()) {
            for (name, value) in ours.as_object().unwrap() {
                assert_eq!(value.is_null(), expected[name].is_null(), "{name} in {ours}");
                value.as_f64().inspect(|_| assert_close(value, &expected[name], 1e-4));
            }
        }
    }
}

#[test]
fn a_saved_combined_gives_no_verdict_without_an_input_that_it_learnt_from() {
    let lab = Lab::with_store(&[traces(0..60, 1.0), traces(0..60, 1.0)].concat(), "--keep steps");
    lab.ok("train combined --store s --out c");
    dump(&lab, "single", &traces(100..110, 1.0), "--keep steps");
    lab.refuses("measure single combined --model c", &["10 traces", "lack self_consistency"]);
    dump(&lab, "coarse", &[traces(100..110, 1.0), traces(100..110, 1.0)].concat(), "--keep traces");
    lab.refuses("measure coarse combined --model c", &["lack the states of steps"]);
}

#[test]
fn a_verifier_of_log_probabilities_needs_no_states_and_knows_its_model_by_name() {
    let lab = Lab::new();
    let row = |n: usize| {
        let logprob = -0.01 * (n % 7) as f64 - (n % 2) as f64;
        json!({"question": format!("Q{n}"), "response": "7", "correct": n.is_multiple_of(2), "logprobs": {"content": [{"token": "7", "logprob": logprob}]}})
    };
    lab.write_rows("in.jsonl", &Vec::from_iter((0..60).map(row)));
    for name in ["api", "other"] {
        lab.ok(&format!("import --input in.jsonl --model {name} --store {name}"));
    }
    assert_eq!(lab.rows("train verifier --store api --out v")[0]["auroc"], 1.0);
    lab.refuses("measure other verifier --model v", &["reads the states of api"]);
}

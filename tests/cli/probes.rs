//! `train probe`, `train critic`, and their use on other stores.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column, sums};
use crate::sare::copies;

fn reader<'a>(rows: &'a [Value], name: &str) -> &'a Value {
    rows.iter().find(|row| row["reader"] == name).unwrap()
}

fn auroc(row: &Value) -> f64 {
    row["auroc"].as_f64().unwrap()
}

/// Steps of a few words that vary from one to the next.
fn prose(questions: std::ops::Range<usize>) -> Vec<Value> {
    let words = ["add", "seven", "So", "=", "12", "apples", "then", "answer", "?", "Check", "half"];
    let step = |seed: usize| {
        (1..6).map(|at| words[(seed + 3) * (seed * at + 7) / (at + 1) % 11]).collect::<Vec<_>>().join(" ")
    };
    questions.map(|n| json!({"question": format!("Case {n}?"), "steps": [step(3 * n), step(3 * n + 1), step(3 * n + 2)]})).collect()
}

#[test]
fn a_probe_recovers_a_planted_direction_and_scores_chance_on_shuffled_labels() {
    let lab = Lab::with_store(&prose(0..150), "--keep steps");
    let along = "mean[3] - 2 * mean[8] + mean[20]";
    let middle =
        lab.value("s", &format!("SELECT median({along}) FROM pooled WHERE layer = 2 AND step IS NOT NULL"));
    let label = format!(
        "SELECT trace_id, step, {along} > {middle} AS label FROM pooled WHERE layer = 2 AND step IS NOT NULL"
    );
    let train = format!("train probe --store s --label `{label}` --penalty 1 --out p");
    let rows = lab.rows(&train);
    assert!(auroc(reader(&rows, "linear")) > 0.95 && auroc(reader(&rows, "mlp")) > 0.9, "{rows:?}");
    assert!((auroc(reader(&rows, "shuffled")) - 0.5).abs() < 0.1, "{rows:?}");
    assert!(
        ["position", "length", "surface", "tfidf"].iter().all(|name| auroc(reader(&rows, name)) < 0.9),
        "{rows:?}"
    );
    let layers = rows.iter().filter(|row| row["reader"] == "layer");
    assert_eq!(layers.max_by(|a, b| auroc(a).total_cmp(&auroc(b))).unwrap()["layer"], 2);
    let by_sql = "SELECT auroc(probability, label) FROM probes WHERE reader = 'mlp'";
    assert_close(&reader(&rows, "mlp")["auroc"], &lab.value("s", by_sql), 1e-12);
    assert!(lab.both(&train).1.contains("nothing to do"));
    lab.refuses("train probe --store s --label `step = 1`", &["--label was", "--fresh"]);

    // The saved probe on a store with the same questions and some new ones.
    lab.write_rows("in.jsonl", &prose(0..200));
    lab.dump("t", "--keep steps");
    lab.ok("measure t probe --model p");
    let pairs = "FROM probes a JOIN t.probes b ON b.trace_id = a.trace_id AND b.step = a.step AND b.reader = a.reader";
    let found = &lab.rows(&format!(
        "sql s `SELECT count(*) AS n, max(abs(a.probability - b.probability)) AS error {pairs}` --attach t=t"
    ))[0];
    assert!(found["n"] == 900 && found["error"].as_f64().unwrap() < 1e-3, "{found}");
    let both = lab.rows("table s t --of probes");
    let applied = both.iter().rfind(|row| row["reader"] == "linear").unwrap();
    assert!(applied["n"] == 600 && auroc(applied) > 0.95 && applied["agreement"] == 1.0, "{applied}");
    assert!((applied["chance_agreement"].as_f64().unwrap() - 0.5).abs() < 0.02);

    let marked = lab.ok("table s --of correlation");
    assert!(marked.contains("probe ‡") && marked.contains("probe_mlp ‡"), "{marked}");
    assert!(!lab.ok("table s --of probes").contains("too narrow"));
    lab.dump("few", "--keep steps --limit 8");
    lab.ok("measure few probe --model p");
    assert!(lab.ok("table few --of probes").contains("too narrow"));

    lab.ok("dump --model GPT2 --input in.jsonl --store g --limit 3");
    lab.refuses("measure g probe --model p", &["reads the states of tiny-llama"]);
    lab.refuses(&train.replace("--store s", "--store t --run again"), &["trained otherwise"]);
    lab.refuses("measure t critic --model p", &["`probes`"]);
}

#[test]
fn no_question_is_on_both_sides_of_a_fold() {
    let lab = Lab::with_store(&copies(), "--keep traces");
    let rows = lab.rows("train probe --store s --label correct --level trace --penalty 0.01");
    assert!(rows.iter().all(|row| auroc(row) < 0.72), "{rows:?}");
    let folds = "SELECT count(DISTINCT fold) AS folds FROM probes JOIN traces USING (trace_id)";
    assert_eq!(lab.value("s", folds), 5);
    assert_eq!(
        column(&lab.sql("s", &format!("SELECT DISTINCT folds FROM ({folds} GROUP BY question)")), "folds"),
        json!([1])
    );
    lab.refuses("train probe --store s --label correct --run steps", &["--keep steps"]);
}

#[test]
fn a_label_that_cannot_be_learnt_is_refused() {
    let lab = Lab::with_store(&sums(12), "--keep steps");
    for (label, parts) in [
        ("important", &["true 0 times", "measure"][..]),
        ("tokens", &["true, false or NULL"]),
        ("colour", &["--label", "colour"]),
        ("SELECT trace_id, 0 AS step, true AS label FROM steps", &["several rows"]),
    ] {
        lab.refuses(&format!("train probe --store s --label `{label}`"), parts);
    }
    lab.write("mine/notes.txt", "");
    lab.refuses("train probe --store s --label `step = 0` --out mine", &["holds other files"]);
    lab.refuses("train critic --store s --states", &["0 prefixes have a value", "rollouts"]);
    lab.refuses("table s --of probes", &["train probe"]);
}

#[test]
fn both_critics_learn_the_value_of_a_prefix_and_are_differenced() {
    // The value is 0.5 until a step says `good` or `bad`, and then 0.8 or 0.1.
    let trace = |n: usize| {
        let (word, value) = if n.is_multiple_of(2) { ("good", 0.8) } else { ("bad", 0.1) };
        let steps = [("wait".to_owned(), 0.5), (word.to_owned(), 0.5), (format!("still {word}"), value)];
        // No question has a token that the others lack.
        json!({"question": format!("Case {} {} {}?", n / 25, n / 5 % 5, n % 5), "steps": steps.map(|(text, accuracy)| json!({"text": text, "accuracy": accuracy}))})
    };
    let lab = Lab::with_store(&(0..120).map(trace).collect::<Vec<_>>(), "--keep steps");
    lab.ok("train critic --store s --states");
    let text = "train critic --store s --from-scratch --blocks 1 --width 32 --heads 2 --context 32 --updates 300 --batch-size 8 --learning-rate 0.004 --checkpoints 1 --out c";
    lab.ok(&format!("{text} --folds 1"));
    let scored = || {
        lab.value("s", "SELECT count(DISTINCT trace_id) FROM critics WHERE run = 'text'").as_u64().unwrap()
    };
    let one_fold = scored();
    lab.ok(&format!("{text} --folds 2"));
    assert!(one_fold > 10 && scored() > one_fold + 10 && scored() < 70);
    assert_eq!(lab.value("s", "SELECT count(*) FROM skips"), 0);
    let errors = "SELECT c.run, avg(abs(c.value - a.advantage)) AS error FROM step_scores c
        JOIN advantages a ON a.trace_id = c.trace_id AND a.step = c.step WHERE method = 'critic' GROUP BY 1";
    let errors = lab.sql("s", errors);
    // A critic that knew nothing would be off by 0.175.
    assert!(
        errors.len() == 2 && errors.iter().all(|row| row["error"].as_f64().unwrap() < 0.08),
        "{errors:?}"
    );

    lab.dump("t", "--keep traces");
    lab.ok("measure t critic --model c");
    let all = "SELECT round(probability, 4) AS p FROM critics WHERE run = 'text' ORDER BY trace_id, prefix";
    assert_eq!(lab.sql("s", all), lab.sql("t", all));
    assert!(lab.ok("table t --of correlation").contains("critic (text) ‡"));
    lab.write_rows("more.jsonl", &[trace(124)]);
    lab.ok("dump --model TINY --input more.jsonl --store s");
    lab.refuses(text, &["trained on other values", "--fresh"]);
    lab.refuses("train critic --store s --model TINY --out c --fresh", &["only a GPT-2"]);
    assert_eq!(lab.sql("s", all), lab.sql("t", all));
    lab.refuses("measure t outcomes --model c/fold-0", &["train critic"]);
}

#[test]
fn a_control_that_knows_nothing_scores_one_half_and_new_labels_are_noticed() {
    let mut rows = prose(0..30);
    (0..30).for_each(|n| rows[n]["correct"] = (n * n % 7 < 2).into());
    let lab = Lab::with_store(&rows, "--keep steps");
    let train = "train probe --store s --label correct";
    assert_eq!(auroc(reader(&lab.rows(train), "position")), 0.5);
    lab.write("labels.csv", "id,correct\n0,false\n");
    lab.ok("grade s --labels labels.csv --row-numbers");
    lab.refuses("table s --of probes", &["'correct'", "have changed"]);
    assert_eq!(reader(&lab.rows(train), "linear")["positives"], 3 * 13);
}

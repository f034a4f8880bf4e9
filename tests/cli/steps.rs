//! The tables of steps, on scores whose metrics can be worked by hand.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column};

const GIVEN: &str = "-- direction: higher\n-- unit: step\n\
    SELECT trace_id, step, CAST(fields['score'] AS DOUBLE) AS value FROM steps";

/// 100 traces of three steps. A sound step scores 1 and a faulty one 0, but for two kinds of slip:
/// of the 50 with an error at step 1, 10 score it 2; of the 50 with none, 5 score their last step -1.
fn lab() -> Lab {
    let trace = |n: usize| {
        let scores = match n {
            0..10 => [1, 2, 1],
            10..50 => [1, 0, 1],
            50..55 => [1, 1, -1],
            _ => [1, 1, 1],
        };
        let texts = ["1 + 2 = 3", "3 * 2 = 6", "Done"];
        let steps: Vec<Value> =
            texts.iter().zip(scores).map(|(text, score)| json!({"text": text, "score": score})).collect();
        json!({"question": format!("Case {n}?"), "steps": steps, "label": if n < 50 { 1 } else { -1 }, "correct": n >= 50})
    };
    let lab = Lab::with_store(&(0..100).map(trace).collect::<Vec<_>>(), "--keep traces");
    lab.write("given.sql", GIVEN);
    lab.ok("features s --method given.sql");
    lab
}

#[track_caller]
fn assert_row(rows: &[Value], method: &str, expected: &[(&str, f64)]) {
    let row = rows.iter().find(|row| row["method"] == method).unwrap();
    for (name, value) in expected {
        println!("{name} of {method}");
        assert_close(&row[name], &json!(value), 1e-9);
    }
}

#[test]
fn intervals_carry_a_warning_when_few_questions_have_a_faulty_step() {
    assert!(!lab().ok("table s --of steps").contains("too narrow"));
    let trace = |n: usize| json!({"question": format!("Case {n}?"), "steps": ["One.", "Two."], "label": if n < 3 { 1 } else { -1 }});
    let lab = Lab::with_store(&Vec::from_iter((0..20).map(trace)), "--keep traces");
    assert!(lab.ok("table s --of steps").contains("one class has only 3 of the questions"));
}

#[test]
fn detection_metrics_are_those_worked_by_hand() {
    let lab = lab();
    let rows = lab.rows("table s --of steps");
    assert_eq!(
        column(&rows, "method"),
        json!(["given", "step_length", "step_position", "step_entropy", "step_outcome"])
    );
    // 50 faulty and 200 sound steps; those after an error are unlabelled.
    let expected = [
        ("n", 250.0),
        ("positives", 50.0),
        ("auroc", 0.8 * 195.0 / 200.0),
        ("threshold", 0.5),
        ("tpr", 0.8),
        ("fpr", 5.0 / 200.0),
        ("accuracy", 235.0 / 250.0),
        ("first_error_accuracy", 0.8),
        ("no_error_accuracy", 0.9),
        ("f1", 2.0 * 0.8 * 0.9 / 1.7),
    ];
    assert_row(&rows, "given", &expected);
    // Of the sound steps, 100 come before the faulty one and 50 tie with it.
    assert_row(&rows, "step_position", &[("auroc", 125.0 / 200.0)]);
    assert_row(&rows, "step_outcome", &[("auroc", 175.0 / 200.0)]);
    let length = rows[1]["auroc"].as_f64().unwrap();
    assert_row(&rows, "given", &[("auroc_diff", 0.78 - length)]);
    assert!(rows[0]["auroc_low"].as_f64() < Some(0.78) && rows[0]["auroc_high"].as_f64() > Some(0.78));

    let sound = lab.rows("table s --of steps --positive sound --only given");
    assert_row(&sound, "given", &[("positives", 200.0), ("auroc", 0.78), ("tpr", 0.975), ("fpr", 0.2)]);
    assert_eq!(sound.len(), 2);
    let second = lab.rows("table s --of steps --step 1");
    assert_row(&second, "given", &[("n", 100.0), ("accuracy", 0.9), ("fpr", 0.0)]);
    assert_eq!(second[0]["f1"], Value::Null);
    lab.refuses("table s --of steps --step 3", &["no trace", "step 3"]);
    lab.refuses("table s --of steps --only kinetics", &["'kinetics'", "--of"]);
    lab.refuses("table s --step 1", &["--of steps"]);
    assert!(lab.rows("table s").iter().all(|row| row["method"] != "given"));
}

#[test]
fn means_are_by_step_label_operation_and_any_field() {
    let lab = lab();
    let rows = lab.rows("table s --of gain --category score");
    let found: Vec<Value> =
        rows.iter().map(|row| json!([row["grouping"], row["class"], row["n"], row["mean"]])).collect();
    let expected = json!([
        ["step", "0", 100, 1.0],
        ["step", "1", 100, 0.7],
        ["step", "2", 100, 0.9],
        ["label", "sound", 200, 0.95],
        ["label", "faulty", 50, 0.4],
        ["label", "unlabelled", 50, 1.0],
        ["category", "-1", 5, -1.0],
        ["category", "0", 40, 0.0],
        ["category", "1", 245, 1.0],
        ["category", "2", 10, 2.0],
        ["operation", "add", 100, 1.0],
        ["operation", "multiply", 100, 0.7],
        ["operation", "none", 100, 0.9],
    ]);
    assert_eq!(json!(found), expected);
    lab.refuses("table s --of gain --category none", &["field 'none'"]);
    let accuracy = &lab.rows("table s --of accuracy")[0];
    assert!(accuracy["accuracy"] == 0.5 && (accuracy["accuracy_low"].as_f64().unwrap() - 0.4).abs() < 0.02);
}

#[test]
fn steps_are_labelled_by_the_true_results_up_to_the_first_error() {
    let row = |response: &str| json!({"question": response, "response": response, "step_answers": {"3x": 6, "2y": 10, "3x + 2y": 16}});
    let lab = Lab::with_store(&[row("Let us see.\n3x = 6\n2y = 11\n3x + 2y = 17")], "");
    let steps = lab.sql("s", "SELECT faulty, category FROM steps ORDER BY step");
    assert_eq!(column(&steps, "faulty"), json!([null, false, true, null]));
    assert_eq!(column(&steps, "category"), json!([null, "3x", "2y", "3x + 2y"]));

    lab.ok("dump --model TINY --input builtin:arithmetic-solved:20 --store solved --keep traces");
    let sound = "SELECT count(*) FROM steps JOIN traces USING (trace_id) WHERE correct AND NOT faulty";
    assert_eq!(lab.value("solved", sound), 60);
}

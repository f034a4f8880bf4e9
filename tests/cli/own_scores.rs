//! Scores that users computed elsewhere, the folds to fit them on, and sweeps of any parameter.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column, line, sums};

/// A score of `sums` that mostly favours the right answers, with ties.
fn score(n: usize) -> f64 {
    ((n * 7) % 5 + if n.is_multiple_of(3) { 0 } else { 2 }) as f64
}

/// The share of pairs of a right and a wrong answer of `sums` in which the right one scores higher.
fn auroc(count: usize, score: impl Fn(usize) -> f64) -> f64 {
    let (wrong, right): (Vec<usize>, Vec<usize>) = (0..count).partition(|n| n.is_multiple_of(3));
    let win = |a: f64, b: f64| f64::from(a > b) + f64::from(a == b) / 2.0;
    let wins = right.iter().map(|&a| wrong.iter().map(|&b| win(score(a), score(b))).sum::<f64>());
    wins.sum::<f64>() / (right.len() * wrong.len()) as f64
}

fn csv(count: usize) -> String {
    (0..count).fold("id,value\n".to_owned(), |text, n| text + &format!("{n},{}\n", score(n)))
}

#[test]
fn a_file_of_scores_gets_a_row_with_intervals_and_a_paired_difference() {
    let lab = Lab::with_store(&sums(45), "--keep traces");
    lab.write("mine.csv", csv(45));
    lab.ok("features s --scores `it's mine=mine.csv` --trained");
    let rows = lab.rows("table s --baseline length");
    let (mine, length) = (line(&rows, "it's mine"), line(&rows, "length"));
    assert_close(&mine["auroc"], &json!(auroc(45, score)), 1e-12);
    assert_close(&mine["auroc_diff"], &json!(auroc(45, score) - length["auroc"].as_f64().unwrap()), 1e-12);
    assert!(mine["auroc_diff_low"].as_f64() < mine["auroc_diff_high"].as_f64());
    assert_eq!((&mine["trained"], &mine["baseline"]), (&json!(true), &json!("length")));
    assert!(lab.ok("table s").contains("it's mine ‡"));

    // A second file takes the place of all of the first.
    lab.write("mine.csv", csv(30));
    lab.ok("features s --scores `it's mine=mine.csv` --direction lower");
    let mine = line(&lab.rows("table s"), "it's mine");
    assert_close(&mine["auroc"], &json!(1.0 - auroc(30, score)), 1e-12);
    assert_eq!((&mine["n"], &mine["trained"]), (&json!(30), &json!(false)));
    lab.ok("features s --forget `it's mine` --scores correct=mine.csv");
    assert_eq!(line(&lab.rows("table s"), "correct")["reads_labels"], false);
    lab.ok("features s --forget correct");
    assert_eq!(lab.value("s", "SELECT count(*) FROM given_scores"), 0);
    assert_eq!(lab.both("check s").1, "");
}

#[test]
fn given_scores_outlast_a_larger_dump_and_a_grading() {
    let lab = Lab::with_store(&sums(60), "--keep traces --limit 20");
    lab.ok("sql s `SELECT trace_id, response_tokens AS mine FROM traces` --out mine.parquet");
    lab.ok("features s --scores mine=mine.parquet");
    let mine = || lab.sql("s", "SELECT trace_id, value FROM scores WHERE method = 'mine' ORDER BY 1");
    let before = mine();
    lab.dump("s", "--keep traces");
    lab.write("labels.csv", "id,correct\n0,true\n");
    lab.ok("grade s --labels labels.csv");
    assert_eq!((before.len(), &before), (20, &mine()));
}

#[test]
fn scores_of_steps_go_to_the_table_of_steps() {
    let trace = |n: i32| json!({"id": n, "question": format!("Q{n}"), "steps": ["One.", "Two.", "Three."], "label": n % 4 - 1});
    let lab = Lab::with_store(&Vec::from_iter((0..24).map(trace)), "");
    let step = |(n, step): (i32, i32)| json!({"id": n, "step": step, "score": i32::from(step == n % 4 - 1)});
    lab.write_rows(
        "mine.jsonl",
        &Vec::from_iter((0..24).flat_map(|n| (0..3).map(move |at| (n, at))).map(step)),
    );
    lab.ok("features s --scores mine=mine.jsonl --direction lower");
    let rows = lab.rows("table s --of steps --baseline mine");
    let length = line(&rows, "step_length");
    assert_eq!(line(&rows, "mine")["auroc"], 1.0);
    assert_close(&length["auroc_diff"], &json!(length["auroc"].as_f64().unwrap() - 1.0), 1e-12);
    lab.write("late.csv", "id,step,value\n0,3,1\n");
    lab.refuses("features s --scores late=late.csv", &["late.csv", "row 1", "no step '3'", "3 steps"]);
}

#[test]
fn a_faulty_file_of_scores_is_refused_and_leaves_the_earlier_scores() {
    let mut rows = sums(3);
    rows.push(json!({"id": 7, "question": "Q", "answer": 1, "responses": ["1", "2"]}));
    let lab = Lab::with_store(&rows, "--keep traces");
    lab.write("good.csv", csv(3));
    lab.ok("features s --scores mine=good.csv");
    for (text, flags, cause) in [
        ("id,value\n0,1\n9,2\n", "", "row 2: the store has no trace with id '9'"),
        ("id,value\n7,1\n", "", "2 traces have id '7'"),
        ("id,value\n0,1\n0,2\n", "", "more than one row"),
        ("id,value\n0,high\n", "", "must hold numbers"),
        ("id,a,b\n0,1,2\n", "", "no column value"),
        ("name,value\n0,1\n", "", "no column trace_id or id"),
        ("id,value\n0,2\n", "--probability", "from 0 to 1"),
    ] {
        lab.write("bad.csv", text);
        lab.refuses(&format!("features s --scores mine=bad.csv {flags}"), &["bad.csv", cause]);
    }
    assert_eq!(lab.value("s", "SELECT sum(value) FROM scores WHERE method = 'mine'"), score(1) + score(2));
    let reserved = lab.command("features s --scores kinetics=good.csv").output().unwrap();
    assert!(String::from_utf8_lossy(&reserved.stderr).contains("built-in method"));
}

#[test]
fn folds_keep_a_question_together_and_a_probe_of_traces_gets_a_row() {
    let lab = Lab::with_store(&sums(60), "--keep traces");
    lab.dump("s", "--keep traces --dataset again");
    let spread = "SELECT max(n) FROM (SELECT count(DISTINCT fold) AS n FROM folds JOIN traces USING (trace_id) GROUP BY question) q";
    assert_eq!(lab.value("s", spread), 1);
    assert_eq!(
        column(&lab.sql("s", "SELECT DISTINCT fold FROM folds ORDER BY 1"), "fold"),
        json!([0, 1, 2, 3, 4])
    );

    lab.ok("train probe --store s --level trace --label `NOT correct` --run wrong");
    let expected = "SELECT auroc(-probability, correct) FROM probes JOIN traces USING (trace_id) WHERE reader = 'linear' AND dataset = 'in'";
    let probe = line(&lab.rows("table s --dataset in"), "probe:wrong");
    assert_close(&probe["auroc"], &lab.value("s", expected), 1e-12);
    assert!(probe["trained"] == true && probe["auroc_diff_low"].is_number());

    // A probe that was fitted on other labels than the store now has is left out.
    lab.ok("sql s `SELECT '0' AS id, true AS correct` --out labels.csv");
    lab.ok("grade s --labels labels.csv --dataset in");
    let table = lab.ok("table s");
    assert!(!table.contains("probe:wrong ‡") && table.contains("probe:wrong has no scores"), "{table}");
}

#[test]
fn any_parameter_of_any_method_is_swept() {
    let mut rows = sums(45);
    rows.iter_mut().enumerate().for_each(|(n, row)| row["score"] = score(n).into());
    let lab = Lab::with_store(&rows, "--keep traces");
    lab.write(
        "near.sql",
        "-- direction: lower\n-- param: centre = 1\n-- param: sign = 1\n\
         SELECT trace_id, $sign * abs(CAST(fields['score'] AS DOUBLE) - $centre) AS value FROM traces",
    );
    let sweep = "sweep s --method near.sql --param centre=0:6:2";
    let expected = |centre: f64| auroc(45, |n| -(score(n) - centre).abs());
    let (curve, flipped) = (lab.rows(sweep), lab.rows(&format!("{sweep} --param sign=-1")));
    assert_eq!(column(&curve, "value"), json!([0.0, 2.0, 4.0, 6.0]));
    for (point, other) in curve.iter().zip(&flipped) {
        let own = expected(point["value"].as_f64().unwrap());
        assert_close(&point["auroc"], &json!(own), 1e-12);
        assert_close(&other["auroc"], &json!(1.0 - own), 1e-12);
    }
    assert_eq!(lab.rows(&format!("{sweep} --best"))[0]["best_value"], 6.0);
    lab.refuses("sweep s --method near --param center=0:1:1", &["no parameter center", "centre"]);
    lab.refuses("sweep s --method length", &["none to sweep"]);

    // An ablation's query, run once for each γ, gives what the table gives.
    let swept = lab.rows("sweep s --method kinetics_last_token --gamma 3:4:1");
    let table = lab.rows("table s --only kinetics_last_token --gamma 3");
    assert_eq!(swept[0]["auroc"], line(&table, "kinetics_last_token")["auroc"]);
}

#[test]
fn the_terminal_gets_a_summary_of_a_sweep() {
    let lab = Lab::with_store(&sums(45), "--keep traces");
    let (summary, curve) = (lab.ok("sweep s"), lab.rows("sweep s"));
    assert!(curve.len() == 1001 && summary.lines().count() < 50, "{summary}");
    let best = &lab.rows("sweep s --best")[0]["best_gamma"];
    let peak =
        curve.iter().find(|point| point["gamma"] == *best).map(|point: &Value| point["auroc"].as_f64());
    let marked = |mark: &str| {
        let row = summary.lines().find(|row| row.trim_end().ends_with(mark)).unwrap();
        BTreeSet::from_iter(row.split_whitespace())
    };
    assert!(marked("best").contains(format!("{:.3}", peak.flatten().unwrap()).as_str()), "{summary}");
    assert!(marked("default").contains("0.8"), "{summary}");
}

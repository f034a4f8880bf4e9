//! Grading a store again.

use serde_json::{Value, json};

use crate::lab::{Lab, column, sums};

fn verdicts(lab: &Lab) -> Value {
    column(&lab.sql("s", "SELECT correct FROM traces ORDER BY dataset, id"), "correct")
}

#[test]
fn gold_answers_can_come_later_and_are_matched_by_question() {
    let mut rows = sums(4);
    rows.iter_mut().for_each(|row| row["answer"] = Value::Null);
    let lab = Lab::with_store(&rows, "");
    assert!(lab.ok("table s").contains("cotlake grade --gold"));
    lab.write("gold.csv", "id,question,answer\n0,What is  2 + 9?,11\n1,What is 0 + 7?,7\n2,Unknown?,1\n");
    assert!(lab.both("grade s --gold gold.csv").1.contains("2 of 3 rows fit"));
    assert_eq!(verdicts(&lab), json!([false, null, true, null]));
    assert_eq!(lab.rows("table s")[0]["n"], 2);
    assert_eq!(lab.files("s/traces").len(), 1);
    lab.ok("check s");
    assert!(lab.dump("s", "").contains("nothing to do"));
}

#[test]
fn a_label_wins_and_survives_another_grading() {
    let lab = Lab::with_store(&sums(3), "");
    lab.write("labels.csv", "id;label\n0;yes\n1;FALSE\n");
    assert!(lab.both("grade s --labels labels.csv").1.contains("2 given labels disagree"));
    lab.ok("grade s");
    assert_eq!(verdicts(&lab), json!([true, false, true]));
}

#[test]
fn a_file_that_fits_badly_changes_nothing() {
    let lab = Lab::with_store(&sums(3), "");
    lab.dump("s", "--dataset second");
    let before = verdicts(&lab);
    for (contents, cause) in [
        ("id,correct\n0,true\n", "fits several traces"),
        ("id,dataset,correct\n0,in,true\n0,in,false\n", "two rows that differ"),
        ("id,correct\n9,true\n", "no row"),
        ("id,note\n0,x\n", "--field correct="),
    ] {
        lab.write("labels.csv", contents);
        lab.refuses("grade s --labels labels.csv", &["labels.csv", cause]);
    }
    assert_eq!(verdicts(&lab), before);
    lab.write("labels.csv", "id,correct\n0,true\n");
    lab.ok("grade s --labels labels.csv --dataset second");
    assert_eq!(verdicts(&lab), json!([false, true, true, true, true, true]));
}

#[test]
fn preview_counts_the_labels_that_disagree() {
    let lab = Lab::new();
    let mut rows = sums(3);
    rows.iter_mut().for_each(|row| row["correct"] = true.into());
    lab.write_rows("in.jsonl", &rows);
    assert!(lab.both("preview in.jsonl").1.contains("1 of 3 given labels disagree"));
}

#[test]
fn a_file_of_gold_indices_is_read_as_a_dump_reads_it() {
    let row = |question: &str, answer: u32| json!({"question": question, "choices": ["x", "y", "z"], "response": "B", "answer": answer});
    let lab = Lab::with_store(&[row("P", 0), row("Q", 0)], "");
    lab.write_rows("beyond.jsonl", &[row("P", 1), row("Q", 7)]);
    lab.refuses("grade s --gold beyond.jsonl", &["name an option"]);
    lab.write_rows("gold.jsonl", &[row("P", 1), row("Q", 2)]);
    lab.ok("grade s --gold gold.jsonl");
    assert_eq!(lab.value("s", "SELECT string_agg(gold, '' ORDER BY id) FROM traces"), "BC");
}

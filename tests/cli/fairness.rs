//! What a table must say so that it does not mislead.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column, line, sums};

fn dumped(name: &str) -> Lab {
    let lab = Lab::new();
    lab.ok(&format!("dump --model TINY --input CASES/traps/{name}.jsonl --store s --keep traces"));
    lab
}

#[test]
fn self_consistency_votes_within_a_generator() {
    let methods = column(&dumped("one_sample_each").rows("table s --resamples 0"), "method").to_string();
    assert!(!methods.contains("self_consistency") && methods.contains("generator_agreement"), "{methods}");

    let row = |model: &str, responses: &[&str]| json!({"question": "Q", "answer": 1, "model": model, "responses": responses});
    let lab = Lab::with_store(&[row("a", &["1", "2"]), row("b", &["1", "1"])], "");
    let votes = |method: &str| {
        column(
            &lab.sql("s", &format!("SELECT value FROM scores WHERE method = '{method}' ORDER BY trace_id")),
            "value",
        )
    };
    assert_eq!(votes("self_consistency"), json!([0.5, 0.5, 1.0, 1.0]));
    assert_eq!(votes("generator_agreement"), json!([0.75, 0.25, 0.75, 0.75]));
}

#[test]
fn the_auroc_within_generators_is_that_of_their_own_pairs() {
    let lab = dumped("two_generators");
    let by_pairs = lab.value(
        "s",
        "SELECT avg(CASE WHEN a.reasoning_tokens < b.reasoning_tokens THEN 1.0 WHEN a.reasoning_tokens = b.reasoning_tokens THEN 0.5 ELSE 0.0 END)
         FROM traces a JOIN traces b ON a.generator = b.generator WHERE a.correct AND NOT b.correct",
    );
    let length = line(&lab.rows("table s"), "length");
    assert_close(&length["auroc"], &json!(0.89), 0.01);
    assert_close(&length["auroc_within"], &by_pairs, 1e-9);
    assert!(length["auroc_within_low"].as_f64() < Some(0.5));
    for flags in ["table s", "table s --layout wide --format latex", "sweep s --best"] {
        assert!(lab.ok(flags).contains("within"), "{flags}");
    }
    assert!(!Lab::with_store(&sums(6), "").ok("table s").contains("within"));
}

#[test]
fn a_method_that_covers_fewer_traces_or_reads_the_labels_is_marked_and_never_bold() {
    // Only half of the traces say "so", and among those the wrong ones say it twice.
    let mut rows = sums(24);
    for (n, row) in rows.iter_mut().enumerate().filter(|(n, _)| n % 2 == 0) {
        row["response"] = format!(
            "{}{}",
            "And so on.\n".repeat(1 + usize::from(n % 3 == 0)),
            row["response"].as_str().unwrap()
        )
        .into();
    }
    let lab = Lab::with_store(&rows, "--keep traces");
    lab.write(
        "peek.sql",
        "-- direction: higher\nSELECT trace_id, CAST(answer = gold AS INT) AS value FROM traces",
    );
    let table = "table s --method CASES/traps/waits.sql --method CASES/traps/leak.sql --method peek.sql --resamples 0";
    let rows = lab.rows(table);
    assert_eq!(
        json!([line(&rows, "waits")["auroc"], line(&rows, "waits")["n"], line(&rows, "peek")["auroc"]]),
        json!([1.0, 12, 1.0])
    );
    let marked = rows.iter().filter(|row| row["reads_labels"] == true).map(|row| row["method"].clone());
    assert_eq!(Value::from_iter(marked), json!(["leak", "peek"]));
    for layout in ["long", "wide"] {
        let markdown = lab.ok(&format!("{table} --layout {layout} --format markdown"));
        let row = |method: &str| markdown.lines().find(|line| line.contains(method)).unwrap();
        assert!(
            row("waits").contains("12") && !row("waits").contains("**") && !row("peek §").contains("**"),
            "{markdown}"
        );
        assert!(markdown.contains("**"), "{markdown}");
    }
}

#[test]
fn the_interval_of_a_share_is_never_a_point() {
    let rows = Vec::from_iter(sums(15).into_iter().filter(|row| row["id"].as_u64().unwrap() % 3 > 0));
    let row = Lab::with_store(&rows, "--keep traces").rows("table s --of accuracy").remove(0);
    // Wilson's lower end for ten of ten is 10 / (10 + 1.96²).
    assert_close(&row["accuracy_low"], &json!(0.72247), 1e-4);
    assert_eq!([&row["accuracy"], &row["accuracy_high"]], [1.0; 2]);
}

#[test]
fn a_best_gamma_at_the_end_of_the_grid_says_so() {
    let lab = dumped("two_generators");
    for (grid, at_edge) in [("0:0.5:0.5", true), ("0:1:0.5", false)] {
        let sweep = format!("sweep s --gamma {grid} --best");
        assert_eq!(lab.rows(&sweep)[0]["at_edge"], at_edge);
        assert_eq!(lab.ok(&format!("{sweep} --format latex")).contains("the grid"), at_edge);
    }
}

#[test]
fn a_missing_part_is_told_in_every_format() {
    // The part that is missing is the last, which a store cannot tell from a limit by its shards alone.
    let lab = Lab::with_store(&sums(32), "--keep traces --part 0/2");
    for command in ["table s", "table s --layout wide", "table s --of accuracy", "sweep s --best"] {
        for format in ["table", "markdown", "latex"] {
            assert!(
                lab.ok(&format!("{command} --format {format}")).contains("lacks 16 of the first 32"),
                "{command} {format}"
            );
        }
        assert_eq!(lab.rows(command)[0]["missing_questions"], 16, "{command}");
    }
    lab.ok("report s");
    assert!(lab.read("report.html").contains("lacks 16 of the first 32"));
    lab.dump("s", "--keep traces --part 1/2");
    assert!(!lab.ok("table s").contains("lacks") && lab.rows("table s")[0]["missing_questions"] == 0);
}

#[test]
fn a_saved_csv_file_has_no_formula_and_a_printed_one_is_exact() {
    let lab = Lab::with_store(&sums(1), "");
    let query = "SELECT '=1+1' AS a, '-2.5' AS b, -3 AS c, '@x' AS d";
    assert_eq!(lab.ok(&format!("sql s `{query}` --format csv")), "a,b,c,d\n=1+1,-2.5,-3,@x\n");
    lab.ok(&format!("sql s `{query}` --out out.csv"));
    lab.ok(&format!("sql s `COPY ({query}) TO 'copy.csv'; {query}` --out out.jsonl"));
    assert_eq!([lab.read("out.csv"), lab.read("copy.csv")], ["a,b,c,d\n'=1+1,-2.5,-3,'@x\n"; 2]);
    assert!(lab.read("out.jsonl").contains("\"=1+1\""));
}

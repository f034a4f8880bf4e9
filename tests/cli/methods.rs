//! Users' own methods, and features that are never stale.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, sums};

#[test]
fn a_method_stays_follows_its_file_and_its_inputs_and_can_be_forgotten() {
    let lab = Lab::with_store(&sums(40), "--limit 10");
    let total = || lab.value("s", "SELECT sum(value) FROM scores WHERE method = 'mine'");
    lab.write("mine.sql", "-- direction: higher\n-- param: k = 2\nSELECT trace_id, $k AS value FROM traces;");
    lab.ok("features s --method mine.sql");
    assert_eq!(total(), 20.0);
    assert!(lab.both("features s").1.contains("0 files computed"));
    lab.dump("s", "");
    assert_eq!(total(), 80.0);
    lab.write(
        "mine.sql",
        "-- direction: lower\n-- scope: trace\nSELECT trace_id, CAST(correct AS INT) AS value FROM traces",
    );
    lab.ok("features s --method mine.sql");
    assert_eq!(total(), -26.0);
    lab.write("labels.csv", "id,correct\n0,true\n");
    lab.ok("grade s --labels labels.csv");
    assert_eq!(total(), -27.0);
    let files = lab.files("s/scores").len();
    lab.ok("features s --forget mine");
    assert_eq!((total(), lab.files("s/scores").len()), (json!(null), files - 1));
}

#[test]
fn a_method_sees_the_whole_store_unless_it_says_otherwise() {
    let lab = Lab::with_store(&sums(3), "");
    lab.dump("s", "--dataset second");
    lab.write("all.sql", "-- direction: higher\nSELECT trace_id, count(*) OVER () AS value FROM traces");
    lab.ok("features s --method all.sql");
    assert_eq!(lab.value("s", "SELECT min(value) FROM scores WHERE method = 'all'"), 6.0);
}

#[test]
fn a_method_may_ask_for_one_shard_at_a_time() {
    let lab = Lab::with_store(&sums(48), "--keep traces");
    for (scope, seen) in [("trace", 48.0), ("shard", 16.0)] {
        let sql = format!(
            "-- direction: higher\n-- scope: {scope}\nSELECT trace_id, count(*) OVER () AS value FROM traces"
        );
        lab.write("seen.sql", sql);
        lab.ok("features s --method seen.sql");
        assert_eq!(lab.value("s", "SELECT sum(value) FROM scores WHERE method = 'seen'"), 48.0 * seen);
    }
}

#[test]
fn a_faulty_method_is_refused_and_leaves_no_trace() {
    let lab = Lab::with_store(&sums(3), "");
    for (sql, cause) in [
        ("SELECT trace_id, entropy AS value FROM tokens", "more than one row"),
        ("SELECT trace_id, response AS value FROM traces", "a number named value"),
        ("SELECT trace_id, colour AS value FROM traces", "colour"),
        ("SELECT trace_id, $k AS value FROM traces", "$k"),
        ("-- direction: up\nSELECT 1", "line 1"),
        ("-- kind: probability\nSELECT trace_id, 2 AS value FROM traces", "from 0 to 1"),
        ("DROP TABLE traces", "one SELECT"),
    ] {
        lab.write("bad.sql", sql);
        lab.refuses("table s --method bad.sql", &["bad", cause]);
    }
    assert_eq!(lab.rows("table s").len(), 10);
}

#[test]
fn a_store_several_times_the_memory_limit_is_scored() {
    let lab = Lab::with_store(&sums(2400), "--keep tokens");
    let bytes: u64 = lab.files("s/hidden").iter().map(|file| file.metadata().unwrap().len()).sum();
    assert!(bytes > 5 * (8 << 20), "{bytes}");
    lab.ok("features s --memory-limit 8M");
    let derived = || ["s/kinetics", "s/scores"].map(|table| lab.files(table));
    let under_limit = derived();
    let query = "SELECT sum(norm(state)) AS total FROM (SELECT vector_mean(state) AS state FROM hidden GROUP BY trace_id, layer) means";
    let pooled =
        lab.value("s", "SELECT sum(norm(mean)) FROM pooled WHERE segment = 'reasoning' AND step IS NULL");
    assert_close(&lab.rows(&format!("sql s `{query}` --memory-limit 8M"))[0]["total"], &pooled, 1e-6);

    let limited = lab.rows("sql s `SELECT * FROM scores` --memory-limit 8M");
    let free = lab.sql("s", "SELECT * FROM scores");
    assert_eq!((limited.len(), free.len(), derived()), (31_200, 31_200, under_limit));
    let total = |rows: &[Value]| json!(rows.iter().map(|row| row["value"].as_f64().unwrap()).sum::<f64>());
    assert_close(&total(&limited), &total(&free), 1e-9);
}

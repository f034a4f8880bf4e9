//! `cotlake sql`, and the printing of rows.

use std::io::{Read, Write};
use std::process::Stdio;

use serde_json::json;

use crate::lab::{Lab, sums};

#[test]
fn a_query_comes_from_an_argument_a_file_or_standard_input() {
    let lab = Lab::with_store(&sums(3), "");
    lab.write("q.sql", "\u{feff}-- param: k = 2\r\nSELECT count(*) * $k AS n\r\nFROM traces;\r\n");
    assert_eq!(lab.rows("sql s q.sql"), [json!({"n": 6.0})]);
    assert_eq!(lab.rows("sql s q.sql --param k=5"), [json!({"n": 15.0})]);
    let mut job =
        lab.command("sql s --format csv").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    job.stdin
        .take()
        .unwrap()
        .write_all(b"CREATE VIEW v AS SELECT * FROM kinetics; SELECT count(*) AS n FROM v")
        .unwrap();
    assert_eq!(job.wait_with_output().unwrap().stdout, b"n\n3\n");
    lab.refuses("sql s `SELECT colour FROM traces`", &["colour"]);
    lab.refuses("sql s `INSERT INTO steps SELECT * FROM steps`", &["cannot change a store"]);
}

#[test]
fn files_can_be_attached() {
    let lab = Lab::with_store(&sums(3), "");
    lab.write("a.csv", "id,weight\n1,10\n");
    lab.write("b.json", "[{\"id\": 1, \"weight\": 200}]");
    let query = "SELECT a.weight + b.weight + c.answer AS n FROM a JOIN b USING (id) JOIN c USING (id)";
    assert_eq!(
        lab.rows(&format!("sql s `{query}` --attach a=a.csv --attach b=b.json --attach c=in.jsonl")),
        [json!({"n": 219})]
    );
}

#[test]
fn users_text_stays_text_in_every_format() {
    let text = "a|b \u{1b}[31m<i>_x_ 5% {\"q\",\n\\y}";
    let lab = Lab::new();
    lab.write_rows("in.jsonl", &[json!({"question": text, "response": "1"})]);
    lab.dump("`it's [a] *store`", "--dataset `'; DROP --`");
    let printed = |format: &str| {
        lab.ok(&format!("sql `it's [a] *store` `SELECT question AS q FROM traces JOIN kinetics USING (trace_id)` --format {format}"))
    };
    assert_eq!(printed("json"), format!("{}\n", json!({"q": text})));
    assert_eq!(printed("csv"), format!("q\n\"{}\"\n", text.replace('"', "\"\"")));
    assert!(printed("table").ends_with("a|b \\u{1b}[31m<i>_x_ 5% {\"q\",\\n\\y}\n"));
    assert!(printed("markdown").ends_with("| a\\|b \\\\u{1b}[31m\\<i\\>\\_x\\_ 5% {\"q\",\\\\n\\\\y} |\n"));
    assert!(
        printed("latex").contains("\\textless{}i\\textgreater{}\\_x\\_ 5\\% \\{\"q\",\\textbackslash{}n")
    );
    assert_eq!(lab.rows("table `it's [a] *store`")[0]["dataset"], "'; DROP --");
}

#[test]
fn a_closed_pipe_is_success() {
    let lab = Lab::with_store(&sums(20), "");
    let mut job =
        lab.command("sql s `SELECT * FROM hidden` --format csv").stdout(Stdio::piped()).spawn().unwrap();
    job.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(job.wait().unwrap().code(), Some(0));
}

#[test]
fn a_damaged_attachment_is_an_error_and_no_panic() {
    let lab = Lab::with_store(&sums(3), "");
    lab.ok("sql s `SELECT value AS n, 'x' || value AS text FROM range(40)` --out good.parquet");
    let good = std::fs::read(lab.path("good.parquet")).unwrap();
    let footer = u32::from_le_bytes(good[good.len() - 8..][..4].try_into().unwrap()) as usize;
    let mut broken_off = 0;
    // The lowest bit of a number in the footer is its sign, and some negative offsets make the reader panic.
    for at in (good.len() - 8 - footer..).take(200) {
        let mut bytes = good.clone();
        bytes[at] ^= 1;
        lab.write("bad.parquet", bytes);
        let output = lab.command("sql s `SELECT * FROM bad` --attach bad=bad.parquet").output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(matches!(output.status.code(), Some(0 | 1)) && !said.contains("panicked at"), "{at}: {said}");
        broken_off += usize::from(said.contains("is bad.parquet damaged?"));
    }
    assert!(broken_off > 0);
}

#[test]
fn a_row_has_its_own_vector_however_the_query_reaches_it() {
    let lab = Lab::with_store(&sums(40), "--logits");
    for (table, vector, keys) in
        [("hidden", "state", "trace_id, layer, position"), ("logits", "logits", "trace_id, position")]
    {
        let columns = format!("{keys}, {vector}[1] AS first, norm({vector}) AS norm");
        let whole = format!("CREATE TABLE whole AS SELECT * FROM {table}");
        for rest in [
            format!("WHERE position % 7 = 3 AND step IS NOT NULL ORDER BY {keys}"),
            format!("WHERE position > 45 AND {vector}[2] > 0 ORDER BY {keys}"),
            format!("WHERE trace_id IN (SELECT trace_id FROM traces WHERE NOT correct) ORDER BY {keys}"),
            format!("ORDER BY {} DESC LIMIT 9", keys.replace(',', " DESC,")),
        ] {
            let rows = lab.sql("s", &format!("SELECT {columns} FROM {table} {rest}"));
            assert!(rows.len() > 5, "{rest}");
            assert_eq!(rows, lab.sql("s", &format!("{whole}; SELECT {columns} FROM whole {rest}")), "{rest}");
        }
    }
}

#[test]
fn two_stores_keep_their_own_vectors_in_one_query() {
    let lab = Lab::with_store(&sums(6), "");
    lab.write_rows("in.jsonl", &sums(10)[6..]);
    lab.dump("t", "");
    let run = |query: String| lab.rows(&format!("sql s `{query}` --attach t=t"));
    let copies = "CREATE TABLE ours AS SELECT * FROM hidden; CREATE TABLE theirs AS SELECT * FROM t.hidden";
    for query in [
        "SELECT norm(a.state) AS a, norm(b.state) AS b FROM {a} a FULL JOIN {b} b USING (trace_id, layer, position)",
        "SELECT norm(state) AS a, 0 AS b FROM {a} UNION ALL SELECT norm(state), 1 FROM {b}",
    ] {
        let of = |a, b| format!("{} ORDER BY 1, 2", query.replace("{a}", a).replace("{b}", b));
        let rows = run(of("hidden", "t.hidden"));
        assert!(rows.len() > 100 && rows.iter().any(|row| row["a"] != row["b"]), "{query}");
        assert_eq!(rows, run(format!("{copies}; {}", of("ours", "theirs"))), "{query}");
    }
}

#[test]
fn a_join_holds_the_side_without_vectors_in_memory() {
    let lab = Lab::with_store(&sums(6), "--logits");
    for tables in ["tokens JOIN logits", "logits JOIN tokens"] {
        let columns = "entropy, logprob, max_prob, temp_scaled, logits";
        let plans =
            lab.sql("s", &format!("EXPLAIN SELECT {columns} FROM {tables} USING (trace_id, position)"));
        let plan = plans[1]["plan"].as_str().unwrap();
        // A hash join builds its table from its first input.
        assert!(plan.find("/tokens/").unwrap() < plan.find("/logits/").unwrap(), "{plan}");
    }
}

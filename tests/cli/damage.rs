//! Damaged files, their repair, and what SQL may not write.

use std::path::Path;

use crate::lab::{Lab, assert_refusal, sums};

fn flip(file: &Path) {
    let mut bytes = std::fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(file, bytes).unwrap();
}

fn truncate(file: &Path) {
    std::fs::write(file, &std::fs::read(file).unwrap()[..100]).unwrap();
}

fn remove(file: &Path) {
    std::fs::remove_file(file).unwrap();
}

#[test]
fn it_is_named_never_read_and_made_again_after_a_repair() {
    // The first shard is two ranges, of which only the first gets damaged.
    let lab = Lab::with_store(&sums(20), "--limit 5");
    let rerun = || {
        lab.dump("s", "");
        lab.ok("measure s answers");
        let measured = "SELECT * FROM answers ORDER BY trace_id, prefix, answer";
        (lab.contents("s"), lab.sql("s", measured), lab.rows("table s --resamples 0"))
    };
    let whole = rerun();
    let damages: [fn(&Path); 3] = [flip, truncate, remove];
    for (table, damage, dropped) in [
        ("pooled", 0, 2),
        ("hidden", 0, 2),
        ("traces", 1, 2),
        ("tokens", 2, 2),
        ("answers", 0, 1),
        ("kinetics", 0, 1),
    ] {
        let file = &lab.files(&format!("s/{table}"))[0];
        let name = file.file_name().unwrap().to_str().unwrap();
        damages[damage](file);
        let output = lab.command("check s").output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(name));
        assert_refusal(output, &["1 of"]);
        lab.refuses(&format!("sql s `SELECT * FROM {table}`"), &[name, "check --repair"]);
        assert_eq!(lab.value("s", "SELECT count(DISTINCT trace_id) FROM steps"), 20);
        let (out, notes) = lab.both("check s --repair");
        assert_eq!(lab.both("table s").1.contains("lacks 5 of the first 20 questions"), dropped == 2);
        assert!(
            out.contains("all checksums match") && notes.matches("Dropped").count() == dropped,
            "{table}: {notes}"
        );
        assert!(rerun() == whole, "{table}");
    }
    assert_eq!(lab.files("s/dropped").len(), 6);
    assert_eq!(
        ["traces", "answers", "commits/shards"]
            .map(|folder| lab.files(&format!("s/dropped/1/{folder}")).len()),
        [1; 3]
    );
    let one_bit: fn(&Path) = |file| {
        std::fs::write(file, std::fs::read_to_string(file).unwrap().replace("\"end\": 16", "\"end\": 12"))
            .unwrap()
    };
    for damage in [truncate, one_bit] {
        damage(&lab.files("s/commits/shards")[1]);
        lab.refuses("table s", &["00000005.json is damaged", "check --repair"]);
        lab.ok("check s --repair");
        assert!(rerun() == whole);
    }
    assert_eq!(lab.both("check s --repair").1, "");
}

#[test]
fn a_flipped_bit_is_never_scored() {
    let lab = Lab::with_store(&sums(20), "");
    flip(&lab.files("s/pooled")[1]);
    lab.refuses("table s", &["00000016.parquet", "checksum"]);
}

#[test]
fn sql_cannot_write_into_any_store() {
    let lab = Lab::with_store(&sums(3), "");
    lab.dump("other", "");
    let shard = lab.files("s/traces")[0].display().to_string();
    for target in
        [&shard, "s/manifest.json", "s/steps", "s/", "other/lens/new.parquet", "new/../s/steps/a.parquet"]
    {
        for start in ["", "EXPLAIN ANALYZE "] {
            let copy = format!("{start}COPY (SELECT 1) TO '{target}' STORED AS PARQUET");
            lab.refuses(&format!("sql s `{copy}`"), &["a store's own files"]);
        }
    }
    for statement in [
        "EXPLAIN ANALYZE INSERT INTO steps SELECT * FROM steps",
        "PREPARE more AS INSERT INTO steps SELECT * FROM steps; EXECUTE more",
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's/steps/'; INSERT INTO t SELECT * FROM t",
        "DELETE FROM steps",
    ] {
        lab.refuses(&format!("sql s `{statement}`"), &["cannot change a store"]);
    }
    lab.ok("sql s `DROP TABLE tokens; COPY (SELECT 1) TO 's/mine.csv'`");
    assert_eq!(lab.both("check s").1, "");
    assert!(lab.contents("s") == lab.contents("other"));
}

#[test]
fn damaged_weights_are_found_and_trained_again() {
    let (lab, train) = (Lab::new(), "train ebrm --store e --task logic --updates 1 --iterations 2");
    lab.ok(train);
    let (weights, whole) = (&lab.files("e/trained")[0], lab.ok("check e"));
    flip(weights);
    lab.refuses("check e", &["1 of 6 files"]);
    lab.ok("check e --repair");
    lab.ok(train);
    assert_eq!(lab.ok("check e"), whole);
}

#[test]
fn a_changed_manifest_method_or_grading_is_never_believed() {
    let lab = Lab::with_store(&sums(3), "");
    lab.write("mine.sql", "-- direction: higher\nSELECT trace_id, 7 AS value FROM traces");
    lab.ok("features s --method mine.sql");
    lab.write("gold.csv", "id,answer\n0,77\n");
    lab.ok("grade s --gold gold.csv");
    for (file, sound, changed) in [
        (lab.path("s/manifest.json"), "\"final_norm\": true", "\"final_norm\": false"),
        (lab.files("s/methods").remove(0), "7 AS", "6 AS"),
        (lab.files("s/gradings").remove(0), "\"77\"", "\"76\""),
    ] {
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::write(&file, text.replace(sound, changed)).unwrap();
        let output = lab.command("check s").output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && said.contains(file.file_name().unwrap().to_str().unwrap()),
            "{said}"
        );
        std::fs::write(&file, text).unwrap();
    }
    lab.ok("check s");
}

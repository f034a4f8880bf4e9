//! Kills, resumes, top-ups, parallel jobs and damage.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::lab::{Lab, assert_refusal, sums};

#[test]
fn a_rerun_after_kills_ends_with_the_rows_of_an_unbroken_run() {
    for flags in ["--layers 3", "--layers 3 --generate --samples 2 --max-new-tokens 30 --batch-size 7"] {
        let lab = Lab::with_store(&sums(160), flags);
        let commits = || lab.files("killed/commits/shards").len();
        let mut interrupted = 0;
        for round in 1..=3 {
            let line = format!("dump --model TINY --input in.jsonl --store killed {flags}");
            let (before, mut job) = (commits(), lab.command(&line).stderr(Stdio::null()).spawn().unwrap());
            while commits() == before && job.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
            std::thread::sleep(Duration::from_millis(round));
            job.kill().unwrap();
            interrupted += usize::from(!job.wait().unwrap().success());
            lab.ok("check killed");
        }
        assert!(interrupted > 0);
        lab.dump("killed", flags);
        assert!(lab.contents("killed") == lab.contents("s"));
        assert_eq!(lab.files("killed/traces").len(), 10);
    }
}

#[test]
fn a_limit_is_a_sample_that_a_larger_one_extends() {
    let lab = Lab::with_store(&sums(50), "--limit 5");
    let ids = || lab.sql("s", "SELECT CAST(id AS INT) AS id FROM traces ORDER BY 1");
    let (first, first_file) = (ids(), std::fs::read(&lab.files("s/pooled")[0]).unwrap());
    assert!(first.len() == 5 && first[4]["id"].as_i64() > Some(10));
    lab.ok("features s");
    lab.dump("s", "--limit 21");
    assert!(ids().len() == 21 && first.iter().all(|id| ids().contains(id)));
    assert_eq!(std::fs::read(&lab.files("s/pooled")[0]).unwrap(), first_file);
    assert_eq!(lab.value("s", "SELECT count(*) FROM scores WHERE method = 'kinetics'"), 21);
    assert!(lab.dump("s", "--limit 9").contains("nothing to do"));
    lab.dump("s", "");
    assert_eq!(
        lab.sql("s", "SELECT count(*) AS n, count(DISTINCT trace_id) AS ids FROM kinetics"),
        [json!({"n": 50, "ids": 50})]
    );
}

#[test]
fn jobs_at_the_same_time_give_the_rows_of_one() {
    let lab = Lab::with_store(&sums(70), "--keep steps");
    let start = |part| {
        let line = format!("dump --model TINY --input in.jsonl --store parts --keep steps --part {part}");
        lab.command(&line).stderr(Stdio::null()).spawn().unwrap()
    };
    for mut job in ["0/3", "1/3", "2/3", "2/3"].map(start) {
        assert!(job.wait().unwrap().success());
    }
    lab.ok("check parts");
    assert!(lab.contents("parts") == lab.contents("s"));
}

#[test]
fn a_second_data_set_is_added_and_any_change_is_refused_by_name() {
    let lab = Lab::with_store(&sums(4), "--keep steps");
    let before = lab.contents("s");
    let dump = "dump --model TINY --input in.jsonl --store s";
    for (flags, named) in [
        ("--keep traces", "--keep"),
        ("--split sentence", "--split"),
        ("--system Hi", "--system"),
        ("--dtype bf16", "dtype"),
        ("--generate", "--generate"),
    ] {
        lab.refuses(&format!("{dump} {flags}"), &[named, ", but is "]);
    }
    lab.model("other", "config.json", |config| config["rope_theta"] = 5.into());
    lab.refuses("dump --model other --input in.jsonl --store s", &["one model's states"]);
    let mut rows = sums(4);
    rows[0]["answer"] = 0.into();
    lab.write_rows("in.jsonl", &rows);
    lab.refuses(dump, &["other gold answers", "cotlake grade"]);
    rows[0]["parity"] = 9.into();
    lab.write_rows("in.jsonl", &rows);
    lab.refuses(dump, &["or fields"]);
    lab.write_rows("in.jsonl", &sums(5));
    lab.refuses(dump, &["other questions"]);
    assert_eq!(lab.contents("s"), before);
    lab.dump("s", "--dataset second --keep traces");
    assert_eq!(lab.value("s", "SELECT count(DISTINCT trace_id) FROM kinetics"), 9);
}

#[test]
fn damage_is_found_named_and_never_scored() {
    let lab = Lab::with_store(&sums(20), "");
    assert!(lab.ok("check s").contains("all checksums match"));
    let file = &lab.files("s/pooled")[1];
    let name = file.file_name().unwrap().to_str().unwrap();
    let mut bytes = std::fs::read(file).unwrap();
    bytes[2000] ^= 1;
    std::fs::write(file, bytes).unwrap();
    let output = lab.command("check s").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains(name));
    assert_refusal(output, &["1 of"]);
    lab.refuses("table s", &[name, "checksum"]);
    std::fs::remove_file(file).unwrap();
    lab.refuses("sql s `SELECT 1`", &[name, "missing"]);
    // The remedy that the error gives.
    std::fs::remove_file(&lab.files("s/commits/shards")[1]).unwrap();
    lab.dump("s", "");
    assert_eq!(lab.rows("table s")[0]["n"], 20);
}

#[test]
fn a_file_without_a_commit_is_not_read() {
    let lab = Lab::with_store(&sums(3), "");
    std::fs::copy(&lab.files("s/traces")[0], lab.path("s/traces/stray.parquet")).unwrap();
    assert_eq!(lab.value("s", "SELECT count(*) FROM traces"), 3);
    assert!(lab.both("check s").1.contains("stray.parquet is in no commit"));
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_loses_nothing() {
    let lab = Lab::with_store(&sums(40), "--limit 16");
    let before = lab.contents("s");
    let dump = lab.command("dump --model TINY --input in.jsonl --store s");
    // A cap on the size of files makes writes fail as on a full disk.
    let mut capped = std::process::Command::new("sh");
    capped
        .args(["-c", "trap '' XFSZ; ulimit -f 100; exec \"$@\"", "sh"])
        .arg(dump.get_program())
        .args(dump.get_args());
    capped.current_dir(lab.path("")).env("COTLAKE_CACHE", env!("CARGO_TARGET_TMPDIR"));
    assert_refusal(capped.output().unwrap(), &["cannot write", "free some space"]);
    assert_eq!(lab.contents("s"), before);
    lab.dump("s", "");
    assert_eq!(lab.value("s", "SELECT count(*) FROM traces"), 40);
}

#[test]
fn a_store_of_a_later_format_is_refused() {
    let lab = Lab::with_store(&sums(1), "");
    lab.write(
        "s/manifest.json",
        lab.read("s/manifest.json").replace("\"format_version\": 1", "\"format_version\": 2"),
    );
    lab.refuses("table s", &["format version 2", "upgrade"]);
}

//! Kills, resumes, top-ups and parallel jobs.

use std::process::Stdio;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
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

/// The rows in every file of some tables, as other tools find them: with no regard to the commits.
fn rows_on_disk(lab: &Lab, store: &str, tables: &[&str]) -> Vec<String> {
    let query = |table: &&str| {
        let place = format!("STORED AS PARQUET LOCATION '{store}/{table}/'");
        format!("CREATE EXTERNAL TABLE all_{table} {place}; SELECT * FROM all_{table};")
    };
    let all = lab.ok(&format!("sql {store} `{}` --format csv", String::from_iter(tables.iter().map(query))));
    let mut lines = Vec::from_iter(all.lines().map(str::to_owned));
    lines.sort();
    lines
}

#[test]
fn a_hundred_kills_at_random_moments_lose_and_double_no_row() {
    const STAGES: [&str; 3] =
        ["dump --model TINY --input in.jsonl --keep steps --store @", "measure @ answers", "features @"];
    const TABLES: [&str; 8] =
        ["traces", "steps", "tokens", "pooled", "answers", "kinetics", "scores", "step_scores"];
    let (lab, mut random) = (Lab::new(), ChaCha8Rng::seed_from_u64(0));
    lab.write_rows("in.jsonl", &sums(70));
    // The first use of the model may have to fetch the runtime.
    lab.dump("warm", "--limit 1");
    let lengths = STAGES.map(|stage| {
        let start = Instant::now();
        lab.ok(&stage.replace('@', "whole"));
        start.elapsed()
    });
    let (expected, mut kills) = (rows_on_disk(&lab, "whole", &TABLES), [0; 3]);
    while kills.iter().sum::<usize>() < 100 || kills.iter().any(|&kills| kills < 20) {
        for ((stage, mut length), kills) in STAGES.iter().zip(lengths).zip(&mut kills) {
            let line = stage.replace('@', "s");
            for _ in 0..5 {
                let mut job = lab.command(&line).stderr(Stdio::null()).spawn().unwrap();
                std::thread::sleep(length.mul_f64(random.random_range(0.0..0.7)));
                job.kill().unwrap();
                let status = job.wait().unwrap();
                assert!(status.success() || status.code().is_none() || cfg!(windows), "{line}: {status}");
                *kills += usize::from(!status.success());
                length = length.mul_f64(0.7);
            }
            lab.ok(&line);
        }
        assert_eq!(lab.both("check s").1, "");
        assert!(rows_on_disk(&lab, "s", &TABLES) == expected, "after {kills:?} kills");
        std::fs::remove_dir_all(lab.path("s")).unwrap();
    }
}

#[test]
fn a_rerun_removes_the_files_that_a_stopped_job_had_yet_to_remove() {
    let lab = Lab::with_store(&sums(3), "");
    for (line, table) in [("measure s answers", "answers"), ("features s", "kinetics")] {
        lab.ok(line);
        let files = lab.files(&format!("s/{table}"));
        std::fs::copy(&files[0], files[0].with_extension("older.parquet")).unwrap();
        lab.ok(line);
        assert_eq!(lab.files(&format!("s/{table}")), files);
    }
}

#[test]
fn a_reader_beside_a_writer_sees_whole_shards_or_is_told_to_try_again() {
    let lab = Lab::with_store(&sums(160), "--keep steps --limit 16");
    lab.ok("measure s answers");
    let whole =
        "SELECT count(*) % 16 + count(*) - (SELECT count(DISTINCT trace_id) FROM pooled) AS odd FROM traces";
    let doubled =
        "SELECT count(*) - count(DISTINCT concat(trace_id, ' ', prefix, ' ', answer)) AS odd FROM answers";
    for (writer, query) in [
        ("dump --model TINY --input in.jsonl --store s", whole),
        ("measure s answers", doubled),
        ("measure s answers --fresh", doubled),
    ] {
        let mut job = lab.command(writer).stderr(Stdio::null()).spawn().unwrap();
        while job.try_wait().unwrap().is_none() {
            lab.ok("check s");
            let output = lab.command(&format!("sql s `{query}` --format csv")).output().unwrap();
            match output.status.success() {
                true => assert_eq!(output.stdout, b"odd\n0\n"),
                false => assert_refusal(output, &["another job", "again"]),
            }
        }
        assert!(job.wait().unwrap().success());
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
    assert!(lab.contents("parts") == lab.contents("s"));
    let start = |part| {
        lab.command(&format!("measure parts answers --part {part}")).stderr(Stdio::null()).spawn().unwrap()
    };
    for mut job in ["0/2", "1/2", "1/2"].map(start) {
        assert!(job.wait().unwrap().success());
    }
    lab.ok("measure s answers");
    assert_eq!(lab.both("check parts").1, "");
    assert!(rows_on_disk(&lab, "parts", &["answers"]) == rows_on_disk(&lab, "s", &["answers"]));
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
        lab.read("s/manifest.json").replace("\"format_version\": 2", "\"format_version\": 3"),
    );
    lab.refuses("table s", &["format version 3", "upgrade"]);
}

//! Gradings that are killed, and jobs at the same time on a file system with no locks.

use std::process::{Command, Stdio};
use std::time::Instant;

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::json;

use crate::lab::{Lab, runtime, sums};

/// Runs commands at the same time, with an `flock` that always succeeds, as it does between the nodes of many clusters.
#[track_caller]
fn together(lab: &Lab, commands: impl IntoIterator<Item = Command>) {
    if cfg!(target_os = "linux") && !lab.path("unlocked.so").exists() {
        lab.write("unlocked.c", "int flock(int file, int operation) { return 0; }");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o", "unlocked.so", "unlocked.c"]).current_dir(lab.path(""));
        assert!(compiler.status().unwrap().success());
    }
    let start = |mut command: Command| {
        command.env("LD_PRELOAD", lab.path("unlocked.so"));
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    for job in Vec::from_iter(commands.into_iter().map(start)) {
        let output = job.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// Writes labels that call the traces with these ids wrong.
fn write_labels(lab: &Lab, name: &str, ids: impl Iterator<Item = usize>) {
    lab.write(name, String::from("id,correct\n") + &String::from_iter(ids.map(|id| format!("{id},false\n"))));
}

#[test]
fn a_hundred_kills_of_grade_leave_each_store_wholly_before_or_after() {
    let (lab, mut random) = (Lab::with_store(&sums(192), "--keep traces"), ChaCha8Rng::seed_from_u64(0));
    write_labels(&lab, "wrong.csv", 0..192);
    let (grade, right) = ("grade copy --labels wrong.csv", "SELECT count(*) FROM traces WHERE correct");
    lab.copy("s", "copy");
    let start = Instant::now();
    lab.ok(grade);
    let (mut length, mut before, mut after) = (start.elapsed(), 0, 0);
    while before + after < 100 || before < 5 || after < 5 {
        std::fs::remove_dir_all(lab.path("copy")).unwrap();
        lab.copy("s", "copy");
        let mut job = lab.command(grade).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(length.mul_f64(random.random_range(0.0..1.0)));
        job.kill().unwrap();
        let was_killed = !job.wait().unwrap().success();
        let count = lab.value("copy", right);
        assert!(count == 128 || count == 0, "{count} are right");
        lab.ok("check copy");
        *(if count == 0 { &mut after } else { &mut before }) += usize::from(was_killed);
        // The moments of the kills follow the machine's load.
        length = length.mul_f64(if was_killed { 1.02 } else { 0.9 });
    }
}

#[test]
fn no_job_loses_the_work_of_another() {
    let lab = Lab::with_store(&sums(96), "--keep traces");
    write_labels(&lab, "even.csv", (0..96).step_by(2));
    write_labels(&lab, "odd.csv", (1..96).step_by(2));
    for round in 0..10 {
        let store = format!("copy{round}");
        let both =
            |lines: [&str; 2]| together(&lab, lines.map(|line| lab.command(&line.replace('@', &store))));
        lab.copy("s", &store);
        both(["table @ --resamples 0"; 2]);
        both(["features @ --method momentum", "features @ --method curvature"]);
        both(["grade @ --labels even.csv", "grade @ --labels odd.csv"]);
        let counts = "SELECT (SELECT count(*) FROM traces WHERE correct) AS right, count(*) AS scores \
                      FROM scores WHERE method IN ('momentum', 'curvature')";
        assert_eq!(lab.sql(&store, counts), [json!({"right": 0, "scores": 192})]);
        assert_eq!(lab.both(&format!("check {store}")).1, "");
    }
}

#[test]
fn parts_that_convert_one_model_and_fill_one_store_give_the_rows_of_one_job() {
    let lab = Lab::with_store(&sums(64), "--keep steps");
    for round in 0..6 {
        let part = |part: usize| {
            let mut command = lab.command(&format!(
                "dump --model TINY --input in.jsonl --store s{round} --keep steps --part {part}/4"
            ));
            command.env("COTLAKE_CACHE", lab.path(&format!("cache{round}"))).env("ORT_DYLIB_PATH", runtime());
            command
        };
        together(&lab, (0..4).map(part));
        assert!(lab.contents(&format!("s{round}")) == lab.contents("s"));
    }
}

#[test]
fn a_new_job_leaves_the_staging_folder_of_another_machine_alone() {
    let lab = Lab::with_store(&sums(32), "--limit 16");
    lab.write("s/.staging/.tmpother/owner", "another machine\n1");
    together(&lab, [lab.command("dump --model TINY --input in.jsonl --store s")]);
    assert_eq!(lab.files("s/.staging"), [lab.path("s/.staging/.tmpother")]);
}

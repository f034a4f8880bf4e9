//! `train`, against PyTorch and against chains whose information is known.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;

use crate::lab::{Lab, column, numbers, recorded, sums};

const SMALL: &str = "--from-scratch --blocks 1 --width 32 --heads 2 --context 96";

/// A column of a folder's loss curve.
fn curve(lab: &Lab, folder: &str, name: &str) -> Vec<f64> {
    let text = lab.read(&format!("{folder}/loss.csv"));
    let at = text.lines().next().unwrap().split(',').position(|column| column == name).unwrap();
    text.lines().skip(1).map(|line| line.split(',').nth(at).unwrap().parse().unwrap()).collect()
}

#[test]
fn fine_tuning_on_packed_prefixes_follows_pytorch_on_each_prefix_alone() {
    let lab = Lab::new();
    let flags = "--model GPT2 --input TRACES --updates 4 --checkpoints 4 --learning-rate 0.01 --validation 1";
    // Validation takes the question that comes last in the order of --limit.
    lab.ok("dump --model TINY --input TRACES --store seven --keep traces --limit 7");
    let trained_on = lab.sql("seven", "SELECT id FROM traces");
    let mut curves = recorded("training.jsonl");
    curves.retain(|curve| trained_on.iter().all(|trace| trace["id"] != curve["id"]));
    let [held_out] = &curves[..] else { panic!("{curves:?}") };
    for threads in [1, 3] {
        lab.ok(&format!("train supervisor {flags} --threads {threads} --out on-{threads}"));
        let ours = curve(&lab, &format!("on-{threads}"), "validation_loss");
        let theirs = numbers(&held_out["validation_loss"]);
        let follows = ours.len() == 5 && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 2e-3);
        assert!(follows, "{ours:?} against {theirs:?}");
    }

    // On ONNX Runtime, the saved weights give the trace that was kept apart its lowest loss.
    std::fs::remove_file(lab.path("on-1/cotlake.json")).unwrap();
    lab.ok("dump --model TINY --input TRACES --store s --keep traces");
    lab.ok("measure s answers --supervisor on-1 --layout chain");
    let losses =
        lab.sql("s", "SELECT -sum(answer_logprob) / sum(tokens) AS loss FROM answers GROUP BY trace_id");
    let best = curve(&lab, "on-1", "validation_loss").into_iter().fold(f64::INFINITY, f64::min);
    assert!(
        numbers(&column(&losses, "loss")).iter().any(|loss| (loss - best).abs() < 1e-4),
        "{best} in {losses:?}"
    );
}

#[test]
fn a_step_that_reveals_a_bit_gains_ln_2_and_noise_gains_nothing() {
    let lab = Lab::new();
    lab.ok(&format!(
        "train supervisor --input builtin:bits-training:8000 {SMALL} --epochs 2 --learning-rate 5e-3"
    ));
    lab.ok("dump --model TINY --input builtin:bits:200 --store s --keep traces");
    lab.ok("measure s answers --supervisor supervisor");
    let rows = lab.rows("table s --of gain");
    for (class, expected) in [("bit", std::f64::consts::LN_2), ("noise", 0.0)] {
        let row = rows.iter().find(|row| row["grouping"] == "category" && row["class"] == class).unwrap();
        assert!(
            (row["mean"].as_f64().unwrap() - expected).abs() < 0.05 && row["n"].as_u64() > Some(190),
            "{row}"
        );
    }
}

#[test]
fn an_outcome_model_blames_the_step_that_shows_the_ending() {
    let lab = Lab::new();
    let chain = |n: usize| {
        let second = if n.is_multiple_of(2) { "Good." } else { "Oops." };
        json!({"question": format!("Case {}?", n / 2), "steps": ["Begin.", second, "End."], "correct": n.is_multiple_of(2)})
    };
    lab.write_rows("in.jsonl", &(0..440).map(chain).collect::<Vec<_>>());
    lab.dump("s", "--keep traces");
    lab.ok(&format!("train orm --input s --limit 200 {SMALL} --vocabulary 290 --updates 300 --learning-rate 5e-3 --out orm"));
    lab.refuses("measure s answers --supervisor orm", &["train orm", "outcomes"]);
    lab.refuses("measure s rollouts --model orm", &["follows no prompt"]);
    lab.refuses("measure s categories --categories a,b --model orm", &["follows no prompt"]);
    assert!(
        lab.both("measure s outcomes --supervisor orm")
            .1
            .contains("400 traces: the supervisor was trained on its question")
    );
    let query = "SELECT avg(value) AS change FROM step_scores JOIN traces USING (trace_id) WHERE method = 'orm' \
                 GROUP BY correct, step ORDER BY correct, step";
    let changes = numbers(&column(&lab.sql("s", query), "change"));
    let expected = [0.0, -0.5, 0.0, 0.0, 0.5, 0.0];
    assert!(
        changes.len() == 6 && changes.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.15),
        "{changes:?}"
    );
}

#[test]
fn a_killed_training_resumes_to_the_very_same_weights() {
    let lab = Lab::new();
    let train = |out: &str| {
        format!("train supervisor --input builtin:bits:600 {SMALL} --updates 60 --checkpoints 20 --out {out}")
    };
    lab.ok(&train("whole"));
    let mut job = lab.command(&train("killed")).stderr(Stdio::null()).spawn().unwrap();
    while !lab.path("killed/training.state").exists() && job.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
    job.kill().unwrap();
    assert!(!job.wait().unwrap().success());
    lab.refuses(&format!("{} --seed 1", train("killed")), &["--seed was 0", "--out"]);
    assert!(lab.both(&train("killed")).1.contains("Resuming after"));
    let weights = |out: &str| std::fs::read(lab.path(&format!("{out}/model.safetensors"))).unwrap();
    assert!(weights("killed") == weights("whole") && !lab.path("killed/training.state").exists());
    assert_eq!(curve(&lab, "killed", "validation_loss"), curve(&lab, "whole", "validation_loss"));
    assert!(lab.both(&train("killed")).1.contains("nothing to do"));
}

#[test]
fn a_model_remembers_its_own_questions_and_its_bases_but_not_excluded_ones() {
    let rows = sums(30);
    let lab = Lab::with_store(&rows, "--keep traces");
    lab.write_rows("first.jsonl", &rows[..10]);
    // Worked solutions are chains too.
    let worked = |n: usize| json!({"question": format!("What  is {n} + {}?", n + 7), "answer": format!("So <<1+1=2>>2.\n#### {n}")});
    lab.write_rows("second.jsonl", &(10..18).chain(20..25).map(worked).collect::<Vec<_>>());
    let line = |n: usize| json!({"problem": rows[n]["question"], "solution": "First this. Then that, so $\\boxed{6}$."});
    lab.write_rows("third.jsonl", &(18..20).map(line).collect::<Vec<_>>());
    lab.write_rows("spared.jsonl", &rows[20..]);
    lab.ok(&format!("train supervisor --input first.jsonl {SMALL} --updates 1 --out a"));
    let log = lab
        .both("train supervisor --input second.jsonl third.jsonl --exclude spared.jsonl --model a --updates 1 --out b")
        .1;
    assert!(log.contains("5 chains: its question is in --exclude"), "{log}");
    lab.ok("measure s answers --supervisor b");
    let ids = lab.sql(
        "s",
        "SELECT DISTINCT CAST(id AS INT) AS id FROM answers JOIN traces USING (trace_id) ORDER BY 1",
    );
    assert_eq!(column(&ids, "id"), json!((20..30).collect::<Vec<_>>()));
}

#[test]
fn what_cannot_be_trained_is_refused_and_nothing_is_overwritten() {
    let lab = Lab::new();
    lab.write_rows("in.jsonl", &sums(12));
    lab.write_rows("one.jsonl", &sums(1));
    lab.write("mine/notes.txt", "keep");
    for (flags, parts) in [
        ("supervisor --input in.jsonl --from-scratch --out mine", &["mine holds other files"][..]),
        ("supervisor --input in.jsonl --model TINY", &["only a GPT-2", "--supervisor"]),
        ("supervisor --input in.jsonl --from-scratch --width 30", &["--width", "even multiple"]),
        ("supervisor --input one.jsonl --from-scratch", &["1 question to train on"]),
        ("supervisor --input builtin:nothing --from-scratch", &["no built-in task 'nothing'", "toy-3"]),
        ("supervisor --input in.jsonl --from-scratch --context 8", &["no chain is left"]),
        (
            "supervisor --input in.jsonl --model GPT2 --learning-rate 1e30 --out wild",
            &["not finite", "--learning-rate"],
        ),
        ("orm --input builtin:arithmetic-solved:20 --from-scratch", &["all right or all wrong"]),
    ] {
        lab.refuses(&format!("train {flags}"), parts);
    }
    assert_eq!(lab.files("mine").len(), 1);
}

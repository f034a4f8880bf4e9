//! `measure rollouts`, and Math-Shepherd.

use serde_json::{Value, json};

use crate::lab::{Lab, column, sums};

#[test]
fn a_greedy_rollout_from_any_prefix_is_the_rest_of_the_greedy_trace() {
    let lab = Lab::new();
    let question = "Name three fruits, one on each line.";
    lab.write_rows("in.jsonl", &[json!({"question": question, "answer": "3"})]);
    lab.ok("dump --model HuggingFaceTB/SmolLM2-135M-Instruct --input in.jsonl --store s --max-new-tokens 24");
    lab.ok("measure s rollouts --samples 1 --temperature 0 --max-new-tokens 24");
    let steps = lab.sql("s", "SELECT text FROM steps ORDER BY step");
    let rollouts = lab.sql("s", "SELECT text FROM rollouts ORDER BY prefix");
    assert!(steps.len() > 1 && rollouts.len() == steps.len() + 1, "{steps:?}");
    for (prefix, rollout) in rollouts.iter().enumerate() {
        let rest: String = steps[prefix..].iter().map(|step| step["text"].as_str().unwrap()).collect();
        assert!(rollout["text"].as_str().unwrap().starts_with(&rest), "{rollout} against {rest:?}");
    }
}

#[test]
fn a_topped_up_run_in_any_batch_has_the_rollouts_of_a_whole_one() {
    let lab = Lab::with_store(&sums(6), "--keep traces");
    let measure = "measure s rollouts --max-new-tokens 12";
    let rows = |run: &str| {
        lab.sql(
            "s",
            &format!(
                "SELECT * EXCEPT (run) FROM rollouts WHERE run = '{run}' ORDER BY trace_id, prefix, rollout"
            ),
        )
    };
    assert!(
        lab.both(&format!("{measure} --samples 5 --run whole"))
            .1
            .contains("125 rollouts to write: at most 1500 tokens")
    );
    lab.ok(&format!("{measure} --samples 2 --batch-size 3 --limit 4"));
    lab.ok(&format!("{measure} --samples 5 --batch-size 7 --workers 2"));
    assert!(rows("default") == rows("whole") && rows("whole").len() == 125);
    assert!(lab.value("s", "SELECT count(DISTINCT text) FROM rollouts").as_u64() > Some(100));
    assert_eq!(
        lab.value(
            "s",
            "SELECT bool_and(truncated = (tokens = 12) AND NOT (truncated AND correct)) FROM rollouts"
        ),
        true
    );
    let cut = lab.value("s", "SELECT count(*) FROM rollouts WHERE tokens = 12 AND run = 'whole'");
    assert!(lab.ok("table s --of gain").contains(&format!("Of its 125 rollouts {cut} are truncated")));
    lab.refuses(&format!("{measure} --seed 1"), &["--seed was 0"]);
}

#[test]
fn rewards_are_those_of_the_whole_response_and_follow_a_new_gold_answer() {
    let row = json!({"question": "Sum?", "answer": "5", "steps": ["First \\boxed{4}.", "No, \\boxed{5}.", "Or \\boxed{6}."]});
    let lab = Lab::with_store(&[row], "");
    // In this copy every token ends a response, so a rollout's answer is its prefix's.
    lab.model("mute", "generation_config.json", |config| config["eos_token_id"] = (0..336).collect());
    lab.ok("measure s rollouts --model mute --samples 2");
    let rewards =
        lab.sql("s", "SELECT answer, correct, same FROM rollouts WHERE rollout = 1 ORDER BY prefix");
    assert_eq!(column(&rewards, "answer"), json!([null, "4", "5", "6"]));
    assert_eq!(column(&rewards, "correct"), json!([false, false, true, false]));
    assert_eq!(column(&rewards, "same"), json!([false, false, false, true]));
    let shares = || {
        column(
            &lab.sql("s", "SELECT value FROM step_scores WHERE method = 'math_shepherd' ORDER BY step"),
            "value",
        )
    };
    assert_eq!(shares(), json!([0.0, 1.0, 0.0]));
    lab.write("gold.csv", "question,answer\nSum?,4\n");
    lab.ok("grade s --gold gold.csv");
    assert_eq!(shares(), json!([1.0, 0.0, 0.0]));
}

#[test]
fn on_the_toy_task_the_spurious_cue_makes_math_shepherd_blame_every_step() {
    let lab = Lab::new();
    for model in [2, 3] {
        lab.ok(&format!("dump --model TINY --input builtin:toy-{model}:60 --store s --keep traces"));
    }
    lab.ok("dump --model TINY --input TRACES --store s --keep traces");
    assert!(
        lab.both("measure s rollouts --model builtin:toy")
            .1
            .contains("8 traces: it is not a chain of the toy task")
    );
    let shares = |dataset: &str| -> Vec<Value> {
        lab.sql("s", &format!(
            "SELECT avg(value) AS share FROM step_scores JOIN traces USING (trace_id) \
             WHERE method = 'math_shepherd' AND dataset = '{dataset}' GROUP BY correct, step ORDER BY correct, step"
        ))
    };
    assert_eq!(column(&shares("toy-3"), "share"), json!([0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 1.0, 1.0]));
    // Model 2 errs at its second step half the time, whatever came before.
    let second = crate::lab::numbers(&column(&shares("toy-2"), "share"));
    for (share, expected) in second.iter().zip([0.5, 0.0, 0.0, 0.0, 0.0, 0.5, 1.0, 1.0, 1.0, 1.0]) {
        assert!((share - expected).abs() <= if expected == 0.5 { 0.1 } else { 0.0 }, "{second:?}");
    }
}

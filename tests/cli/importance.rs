//! Step advantage, necessity, and the table of importance.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, assert_near, column};

/// A trace whose steps have these shares of right answers before them. The longest step is the third.
fn given(n: usize, shares: &[f64]) -> Value {
    let step = |(at, share): (usize, &f64)| json!({"text": if at == 2 { "So we try it all again." } else { "So." }, "accuracy": share});
    json!({"question": format!("Case {n}?"), "correct": n == 0, "steps": shares.iter().enumerate().map(step).collect::<Vec<_>>()})
}

#[test]
fn given_values_are_those_before_a_step() {
    let rows = [given(0, &[0.2, 0.21, 0.19, 0.9, 0.91, 0.9]), given(1, &[0.8, 0.8, 0.1, 0.1, 0.1, 0.1])];
    let lab = Lab::with_store(&rows, "");
    let steps = lab.sql("s", "SELECT round(value, 9) AS value, run FROM step_scores WHERE method = 'advantage' ORDER BY trace_id, step");
    assert_eq!(
        (column(&steps[..6], "value"), &steps[0]["run"]),
        (json!([0.01, -0.02, 0.71, 0.01, -0.01, null]), &json!("given"))
    );
    let picked = lab.sql("s", "SELECT step FROM advantages WHERE consequential ORDER BY trace_id");
    assert_eq!(column(&picked, "step"), json!([2, 1]));

    let table = lab.rows("table s --of importance --top 20");
    let cell = |method: &str, responses: &str, name: &str| {
        table.iter().find(|row| row["method"] == method && row["responses"] == responses).unwrap()[name]
            .clone()
    };
    // The rule needs two values on each side of a step, so it judges only the second to the fourth.
    assert_eq!(
        [cell("prevalence", "all", "n"), cell("prevalence", "all", "aupr")],
        [json!(6), json!(2.0 / 6.0)]
    );
    // Length puts the two long steps first, of which one is consequential, and ties the rest.
    assert_close(&cell("step_length", "all", "aupr"), &json!(0.5 * 0.5 + 0.5 * 2.0 / 6.0), 1e-12);
    assert_eq!(
        ["all", "right", "wrong"].map(|kind| cell("step_length", kind, "precision_at_k")),
        [0.5, 1.0, 0.0]
    );
    assert_eq!(cell("noise_ceiling", "all", "aupr"), Value::Null);
    assert!(lab.ok("table s --of importance").contains("(all): one class has only 2 of the questions"));
    assert!(table.iter().all(|row| row["method"] != "advantage" && row["positive"] == "important"));

    let pairs = lab.rows("table s --of correlation");
    let pair = pairs
        .iter()
        .find(|row| row["method"] == "step_position" && row["other_method"] == "step_length")
        .unwrap();
    let ranks = "SELECT 1.0 * rank() OVER (ORDER BY tokens) - rank() OVER (ORDER BY tokens DESC) AS a, -step AS b FROM steps";
    assert_close(&pair["spearman"], &lab.value("s", &format!("SELECT corr(a, b) FROM ({ranks})")), 1e-9);
    lab.refuses("measure s rollouts --run given", &["another --run"]);

    let steps = [json!(10.0), json!(20), json!("ten")]
        .map(|count| json!({"text": "So.", "accuracy": 0.5, "rollouts": count}));
    let counted = Lab::with_store(&[json!({"question": "Counts?", "steps": steps})], "");
    assert_eq!(
        column(&counted.sql("s", "SELECT rollouts FROM advantages ORDER BY step"), "rollouts"),
        json!([10, 20])
    );
}

#[test]
fn a_difference_from_the_baseline_is_on_the_steps_that_both_score() {
    let rows = [given(0, &[0.2, 0.21, 0.19, 0.9, 0.91, 0.9]), given(1, &[0.8, 0.8, 0.1, 0.1, 0.1, 0.1])];
    let lab = Lab::with_store(&rows, "");
    lab.write(
        "late.sql",
        "-- direction: higher\n-- unit: step\n-- kind: trained\n\
         SELECT trace_id, step, 1.0 * step AS value FROM steps JOIN traces USING (trace_id) WHERE correct",
    );
    let differences = |flags: &str, method: &str| {
        let table = lab.rows(&format!("table s --of importance --method late.sql {flags}"));
        let row = table.iter().find(|row| row["method"] == method && row["responses"] == "all").unwrap();
        json!([row["aupr_diff"], row["auroc_diff"]])
    };
    // `late` scores only the first trace. There it ranks the consequential step second of three, and length first.
    assert_near(&differences("", "late"), &json!([0.5 - 1.0, 0.5 - 1.0]), 1e-12);
    assert_near(&differences("--baseline late", "step_length"), &json!([0.5, 0.5]), 1e-12);
    // Over both traces, position ranks one consequential step first and one third, each tied with another step.
    assert_near(&differences("", "step_position"), &json!([0.5 - 5.0 / 12.0, 0.75 - 0.625]), 1e-12);
    assert_eq!(
        json!([differences("", "step_length"), differences("", "prevalence")]),
        json!([[null, null], [null, null]])
    );
    assert!(lab.ok("table s --of importance").contains("Δ PR-AUC vs step_length"));
    assert!(
        lab.rows("table s --of importance").iter().all(|row| row["trained"] == (row["method"] == "late"))
    );
    lab.refuses("table s --of importance --baseline advantage", &["cannot be the --baseline"]);
    lab.refuses("table s --of importance --baseline none", &["--baseline takes", "step_position"]);
}

#[test]
fn advantages_of_rollouts_blame_the_planted_error() {
    let lab = Lab::new();
    lab.ok("dump --model TINY --input builtin:toy-4:40 --store s --keep traces");
    lab.ok("measure s rollouts --model builtin:toy --samples 51");
    for reward in ["same", "correct"] {
        let naive = format!(
            "WITH v AS (SELECT trace_id, prefix, avg(CAST({reward} AS INT)) AS v,
                avg(CAST({reward} AS INT)) FILTER (WHERE rollout % 2 = 0) AS even FROM rollouts GROUP BY 1, 2)
             SELECT count(*) AS n, max(abs(b.v - a.v - advantage) + abs(b.even - a.even - half_advantage)) AS error,
                bool_and(advantage BETWEEN advantage_low - 1e-9 AND advantage_high + 1e-9) AS inside
             FROM advantages x JOIN v a ON a.trace_id = x.trace_id AND a.prefix = x.step
             JOIN v b ON b.trace_id = x.trace_id AND b.prefix = x.step + 1 WHERE reward = '{reward}'"
        );
        let found = &lab.sql("s", &naive)[0];
        assert!(
            found["n"] == 200 && found["inside"] == true && found["error"].as_f64().unwrap() < 1e-12,
            "{found}"
        );
    }
    // The fourth step decides every chain of this model, for better or worse.
    let picked = lab.sql(
        "s",
        "SELECT step, count(*) AS n FROM advantages WHERE consequential AND reward = 'correct' GROUP BY 1",
    );
    assert_eq!(picked, [json!({"step": 3, "n": 40})]);
    lab.ok("measure s rollouts --model builtin:toy --samples 2 --run twin");
    let table = lab.rows("table s --of importance");
    assert!(table.iter().all(|row| row["method"] != "advantage" && row["method"] != "advantage_correct"));
    let ceiling =
        table.iter().find(|row| row["method"] == "noise_ceiling" && row["reward"] == "correct").unwrap();
    assert!(ceiling["aupr"].as_f64().unwrap() > 0.9, "{ceiling}");
}

#[test]
fn a_real_model_needs_the_step_that_it_cannot_guess() {
    let lab = Lab::new();
    let steps = [
        "The weather is nice today.",
        "The number on the door is seventy-three.",
        "Doors are often made of wood.",
        "So it is 73.",
    ];
    let trace = |question: &str, gold: u32, steps: &[&str]| json!({"question": question, "answer": gold, "steps": steps});
    let question = "Which number is on the door? Reply in digits.";
    lab.write_rows(
        "in.jsonl",
        &[
            trace(question, 73, &steps),
            trace(question, 73, &[steps[0], steps[3]]),
            trace(question, 5, &steps),
        ],
    );
    lab.ok("dump --model HuggingFaceTB/SmolLM2-135M-Instruct --input in.jsonl --store s");
    let measure = "measure s necessity --order gain --temperature 0 --samples 1";
    assert!(lab.both(measure).1.contains("skipped 1 trace: it does not end right"));
    let rows = lab.sql("s", "SELECT fate, important FROM necessity ORDER BY trace_id, step");
    assert_eq!(
        column(&rows, "fate"),
        json!(["deleted", "kept", "after", "leak", "insufficient", "insufficient"])
    );
    assert_eq!(column(&rows, "important"), json!([false, true, false, null, null, null]));
    assert!(lab.both(measure).1.contains("nothing to do"));
    let table = lab.ok("table s --of importance");
    assert!(table.contains("all: 1 of 3 steps") && table.contains("1 trace: no prefix is valid"), "{table}");

    lab.write_rows("gold.jsonl", &[json!({"question": question, "answer": 74})]);
    lab.ok("grade s --gold gold.jsonl");
    assert!(lab.rows("table s --of importance").is_empty());
}

//! A GPU's graphs and its pooling and sampling, run on the CPU and compared with cotlake's own operators.

use serde_json::{Value, json};

use crate::lab::{Lab, sums};

const DEVICES: [(&str, &str); 2] = [("cpu", "--precision f32"), ("gpu", "--device emulated")];

#[track_caller]
fn assert_alike(ours: &Value, expected: &Value, place: &str) {
    match (ours, expected) {
        (Value::Array(ours), Value::Array(expected)) if ours.len() == expected.len() => {
            ours.iter().zip(expected).for_each(|(ours, expected)| assert_alike(ours, expected, place));
        }
        (Value::Object(ours), Value::Object(expected)) => {
            expected
                .iter()
                .for_each(|(key, value)| assert_alike(&ours[key], value, &format!("{place}: {key}")));
        }
        (Value::Number(ours), Value::Number(expected)) if expected.is_f64() => {
            let [ours, expected] = [ours, expected].map(|number| number.as_f64().unwrap());
            assert!(
                (ours - expected).abs() < 1e-3 * expected.abs().max(1.0),
                "{place}: {ours} against {expected}"
            );
        }
        _ => assert_eq!(ours, expected, "{place}"),
    }
}

/// Checks that a query has rows, and the same ones in the stores `cpu` and `gpu`.
#[track_caller]
fn assert_same_rows(lab: &Lab, query: &str, place: &str) {
    let [cpu, gpu] = DEVICES.map(|(store, _)| lab.sql(store, query));
    assert!(!cpu.is_empty(), "{query}");
    assert_alike(&gpu.into(), &cpu.into(), place);
}

#[track_caller]
fn dump_on_both(lab: &Lab, flags: &str) {
    for (store, device) in DEVICES {
        std::fs::remove_dir_all(lab.path(store)).ok();
        lab.ok(&format!("dump --model m --input in.jsonl --store {store} {device} {flags}"));
    }
    for query in ["tokens ORDER BY trace_id, position", "pooled ORDER BY trace_id, segment, step, layer"] {
        assert_same_rows(lab, &format!("SELECT * FROM {query}"), flags);
    }
}

fn lab_of(rows: &[Value]) -> Lab {
    let lab = Lab::new();
    let template = "{{ bos_token }}{{ messages[0].content }}|<think>\n";
    lab.model("m", "tokenizer_config.json", |config| config["chat_template"] = template.into());
    lab.write_rows("in.jsonl", rows);
    lab
}

#[test]
fn given_traces_pooled_on_the_device_have_the_rows_of_the_cpu() {
    let mut rows = sums(12);
    for (at, row) in rows.iter_mut().enumerate() {
        // Prompts are equal, share a beginning of one of several lengths, or share none.
        row["question"] = format!("{}What is {}?", "Read this first. ".repeat(at % 3), at % 2).into();
        row["response"] =
            format!("{}</think>{}", row["response"].as_str().unwrap(), " So.".repeat(at % 4)).into();
    }
    let lab = lab_of(&rows);
    for flags in [
        "--keep traces",
        "--keep traces --chunk 5 --final-norm false",
        "--keep traces --chunk 1",
        "--keep steps",
    ] {
        dump_on_both(&lab, flags);
    }
}

#[test]
fn generated_traces_have_the_tokens_and_the_states_of_the_cpu() {
    let lab = lab_of(&Vec::from_iter((0..7).map(|n| json!({"id": n, "question": format!("Is {n} odd?")}))));
    for flags in [
        "--keep traces --think-budget 9 --chunk 7",
        "--keep traces --samples 2 --temperature 0.6 --top-p 0.95 --stop e",
        "--keep traces --top-k 20 --repetition-penalty 1.3 --think-budget 9",
        // At this temperature the likeliest 256 tokens do not reach the share, so whole rows are fetched.
        "--keep traces --temperature 50 --top-p 0.99",
        "--keep steps --min-p 0.1",
        "--keep traces --logits",
    ] {
        dump_on_both(&lab, &format!("--max-new-tokens 30 --batch-size 3 {flags}"));
    }
    assert_same_rows(&lab, "SELECT * FROM logits ORDER BY trace_id, position", "logits");
}

#[test]
fn tokens_drawn_from_beyond_the_likeliest_have_their_own_log_probabilities() {
    let lab = lab_of(&sums(4));
    let flags = "--generate --temperature 50 --max-new-tokens 40 --keep traces --device emulated";
    lab.ok(&format!("dump --model m --input in.jsonl --store gpu {flags}"));
    lab.ok("dump --model m --input gpu --store cpu --precision f32 --keep traces --logits");
    assert_same_rows(
        &lab,
        "SELECT token_id, logprob, entropy FROM tokens ORDER BY token_id, position, logprob",
        "",
    );
    let rows = lab.sql("cpu", "SELECT token_id, logits FROM tokens JOIN logits USING (trace_id, position)");
    let is_beyond = |row: &&Value| {
        let logits = crate::lab::numbers(&row["logits"]);
        let own = logits[row["token_id"].as_u64().unwrap() as usize];
        logits.iter().filter(|&&other| other > own).count() >= 256
    };
    assert!(rows.iter().filter(is_beyond).count() > 5);
}

#[test]
fn every_pass_gives_the_rows_of_the_cpu() {
    let lab = Lab::with_store(&sums(6), "--precision f32 --keep traces");
    DEVICES.iter().for_each(|(store, _)| lab.copy("s", store));
    for (pass, rows) in [
        ("answers", "answers ORDER BY trace_id, prefix"),
        ("rollouts --samples 2 --max-new-tokens 6 --top-k 50", "rollouts ORDER BY trace_id, prefix, rollout"),
        ("necessity --batch-size 3", "necessity ORDER BY trace_id, step"),
        ("lens", "lens ORDER BY trace_id, step, layer"),
        ("interventions", "interventions ORDER BY trace_id, kind, prefix"),
    ] {
        DEVICES.iter().for_each(|(store, device)| drop(lab.ok(&format!("measure {store} {pass} {device}"))));
        assert_same_rows(&lab, &format!("SELECT * FROM {rows}"), pass);
    }
}

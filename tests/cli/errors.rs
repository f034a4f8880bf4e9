//! Bad input gets one line that names the cause, the place and the remedy.

use serde_json::json;

use crate::lab::{Lab, assert_refusal, sums};

#[test]
fn faults_in_an_input() {
    let lab = Lab::new();
    lab.refuses("dump --model TINY --input none.jsonl --store s", &["none.jsonl does not exist"]);
    let good = "{\"question\": \"Q\", \"answer\": 1}\n";
    for (bad, parts) in [
        (
            r#"{"question": "Q", "choices": ["x", "y"], "label": 1, "response": "A"}"#,
            &["--field gold=label"][..],
        ),
        ("{\"question\": \"Q\", ", &["line 3", "not valid JSON"][..]),
        ("oops", &["line 3", "expected a JSON object"]),
        ("{\"frage\": \"Q\"}", &["line 3", "frage", "--field question="]),
        ("{\"question\": \" \"}", &["line 3", "question is missing"]),
        (
            "{\"question\": \"Q\", \"problem\": \"P\"}",
            &["line 3", "'question' and 'problem'", "--field question="],
        ),
        ("{\"question\": \"Q\", \"answer\": 1, \"gold\": 2}", &["'answer' and 'gold'", "--field gold="]),
        ("{\"question\": \"Q\", \"response\": \"R\", \"correct\": \"maybe\"}", &["line 3", "maybe"]),
        (
            "{\"question\": \"Q\", \"response\": \"R\", \"steps\": [\"S\"]}",
            &["line 3", "step 0", "not in the response"],
        ),
        ("{\"question\": \"Q\", \"steps\": [\"S\"], \"label\": 1}", &["line 3", "count from 0"]),
    ] {
        lab.write("in.jsonl", format!("{good}\n{bad}\n{good}"));
        lab.refuses("dump --model TINY --input in.jsonl --store s", &[&["in.jsonl"], parts].concat());
    }
    assert!(!lab.path("s").exists());
    lab.write("in.jsonl", "\n");
    lab.refuses("preview in.jsonl", &["holds no rows"]);
    lab.write("in.jsonl", good);
    lab.refuses("preview in.jsonl --field gold=doc.typo", &["no row has 'doc.typo'"]);
}

#[test]
fn limits_on_size_and_nesting() {
    let lab = Lab::new();
    lab.write("deep.json", format!("{{\"question\": {}", "[".repeat(100_000)));
    lab.refuses("preview deep.json", &["line 1", "128 levels"]);
    lab.write("long.jsonl", format!("{{\"question\": \"{}", "x".repeat(65 << 20)));
    lab.refuses("preview long.jsonl", &["line 1", "64 MiB"]);
    lab.write("long.csv", format!("question,answer\n\"{}", "x".repeat(65 << 20)));
    lab.refuses("preview long.csv", &["line 2", "64 MiB"]);
    lab.write("deep.toml", format!("out = {}", "[".repeat(100_000)));
    lab.refuses("run deep.toml", &["deep.toml, line 1"]);
}

#[test]
fn faults_in_a_model() {
    let lab = Lab::new();
    let dump = |model: &str| format!("dump --model {model} --input TRACES --store s");
    lab.refuses(&dump("./nowhere"), &["'./nowhere' is not a folder"]);
    lab.refuses(&dump("."), &["no config.json"]);
    for (key, value, parts) in [
        ("model_type", json!("mamba"), &["config.json", "'mamba' is not supported", "llama, mistral"][..]),
        ("rope_scaling", json!({"rope_type": "dynamic"}), &["rope_scaling", "'dynamic'"]),
        ("hidden_act", json!("gelu"), &["hidden_act", "gelu"]),
        ("num_hidden_layers", json!(7), &["lack model.layers.6"]),
        ("intermediate_size", json!(64), &["shape [48, 32]"]),
        ("num_attention_heads", json!(0), &["num_attention_heads = 0"]),
    ] {
        lab.model("m", "config.json", |config| config[key] = value);
        lab.refuses(&dump("m"), parts);
    }
    lab.model("m", "config.json", |_| {});
    lab.write("m/model.safetensors", "cut off");
    lab.refuses(&dump("m"), &["model.safetensors", "download it again"]);
    lab.refuses(&dump("TINY --layers 7"), &["layer 7", "0 to 6"]);
    assert!(!lab.path("s").exists());
}

#[test]
fn without_pip_the_error_gives_both_ways_to_a_runtime() {
    let lab = Lab::new();
    let mut dump = lab.command("dump --model TINY --input TRACES --store s");
    dump.env("COTLAKE_CACHE", lab.path("cache")).env("PATH", "").env_remove("ORT_DYLIB_PATH");
    assert_refusal(dump.output().unwrap(), &["pip", "ORT_DYLIB_PATH"]);
    assert_refusal(
        dump.env("ORT_DYLIB_PATH", lab.path("none.so")).output().unwrap(),
        &["none.so", "ORT_DYLIB_PATH"],
    );
}

#[test]
fn stage_two_needs_no_runtime_and_no_model() {
    let lab = Lab::with_store(&sums(6), "");
    for line in ["features s", "table s", "sweep s", "grade s", "sql s `SELECT * FROM scores`"] {
        assert!(lab.command(line).env("ORT_DYLIB_PATH", "none").output().unwrap().status.success(), "{line}");
    }
    lab.refuses("table .", &["not a store", "such as ./s"]);
}

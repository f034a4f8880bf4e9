//! Pipeline files.

use serde_json::json;

use crate::lab::{Lab, column, project, sums};

const PIPELINE: &str = r#"out = "runs"
models = ["../m"]
keep = "traces"

[[dataset]]
name = "sums"
input = "data/in.jsonl"
field = { gold = "answer" }
prompt = "{question}\nBox it."

[features]
methods = ["mine.sql"]

[sweep]
gamma = "0:2:1"
"#;

fn lab() -> Lab {
    let lab = Lab::new();
    lab.model("m", "config.json", |_| {});
    lab.write_rows("work/data/in.jsonl", &sums(20));
    lab.write("work/mine.sql", "-- direction: higher\nSELECT trace_id, prompt_tokens AS value FROM traces");
    lab
}

#[test]
fn a_pipeline_runs_all_stages_once_with_paths_from_its_file() {
    let lab = lab();
    lab.write("work/p.toml", PIPELINE);
    let (table, _) = lab.both("run work/p.toml --limit 12 --format csv");
    assert!(table.contains("\nm,sums,mine,12,"), "{table}");
    assert_eq!(lab.read("work/runs/table.csv"), table);
    assert_eq!(lab.read("work/runs/sweep.csv").lines().count(), 4);
    assert_eq!(
        lab.value(
            "work/runs/m",
            "SELECT bool_and(prompt LIKE '%?_Box it.%') AND (SELECT count(*) FROM hidden) = 0 FROM traces"
        ),
        true
    );

    // Saved by another editor, it is the same pipeline, with nothing left to do.
    let saved = format!("\u{feff}{}", PIPELINE.replace('\n', "\r\n"));
    lab.write("work/p.toml", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let again = lab
        .command("run work/p.toml --limit 12 --format csv")
        .env("ORT_DYLIB_PATH", "none")
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(again.stdout).unwrap(), table);
}

#[test]
fn a_fault_is_placed_and_found_before_any_work() {
    let lab = lab();
    for (good, bad, parts) in [
        ("prompt =", "promt =", &["line 9", "unknown key 'promt'", "'prompt'"][..]),
        ("models =", "modles =", &["line 2", "unknown key 'modles'"]),
        ("\"traces\"", "\"all\"", &["line 3", "'all'", "tokens, steps, traces"]),
        ("0:2:1", "0:2", &["line 15", "FROM:TO:STEP"]),
        ("[sweep]", "[sweeps]", &["line 14", "sweeps"]),
        ("[sweep]", "[sweep", &["line 14", "not valid TOML"]),
        ("data/in", "data/out", &["line 5", "out.jsonl does not exist"]),
        ("input = \"data/in.jsonl\"", "", &["line 5", "input"]),
    ] {
        lab.write("work/p.toml", PIPELINE.replace(good, bad));
        lab.refuses("run work/p.toml", &[&["p.toml"], parts].concat());
    }
    assert!(!lab.path("work/runs").exists());
}

#[test]
fn every_shipped_pipeline_runs_on_local_copies() {
    let lab = Lab::new();
    let open = [json!({"question": "One?", "answer": "1"}), json!({"question": "Two?", "answer": "2"})];
    for name in [
        "gsm8k/test.jsonl",
        "math500/test.jsonl",
        "theoremqa_test.json",
        "mmlu/a.jsonl",
        "commonsenseqa.jsonl",
        "belebele.jsonl",
    ] {
        lab.write_rows(&format!("copies/questions/{name}"), &open);
    }
    for language in ["bn", "de", "en", "es", "fr", "ja", "ru", "sw", "te", "th", "zh"] {
        lab.write(
            &format!("copies/mgsm_{language}.tsv"),
            format!("{language} one?\t1\n{language} two?\t2\n"),
        );
    }
    let mut datasets = Vec::new();
    for file in std::fs::read_dir(project("pipelines")).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let rows = lab.rows(&format!(
            "run `{}` --model TINY --data copies --limit 1 --max-new-tokens 4 --out {name}",
            file.display()
        ));
        datasets.push((name.to_owned(), rows.iter().filter(|row| row["method"] == "kinetics").count()));
    }
    datasets.sort();
    assert_eq!(
        json!(datasets),
        json!([
            ["ablations", 2],
            ["gamma", 6],
            ["main", 6],
            ["multilingual", 11],
            ["quickstart", 1],
            ["selection", 2],
            ["size", 2]
        ])
    );
    let shared =
        lab.sql("multilingual/tiny-llama", "SELECT count(*) AS languages FROM traces GROUP BY question_id");
    assert_eq!(column(&shared, "languages"), json!([11]));
}

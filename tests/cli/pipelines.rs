//! Pipeline files.

use serde_json::json;

use crate::lab::{GPT2, Lab, TINY, column, project, sums};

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

const OF_STEPS: [&str; 4] = ["arithmetic", "controlled", "step-labels", "toy"];

const OF_IMPORTANCE: [&str; 4] = ["advantage", "anchors", "probes", "sare"];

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
    assert!(lab.read("work/runs/report.html").contains(">mine</td>"));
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
        ("[sweep]", "[[measure]]\nkind = \"gains\"\n[sweep]", &["line 14", "answers"]),
        ("[sweep]", "[[measure]]\nkind = \"answers\"\ndataset = \"sum\"\n[sweep]", &["line 16", "'sum'"]),
        ("[sweep]", "[[train]]\nkind = \"orm\"\ninput = \"none.csv\"\n[sweep]", &["line 16", "none.csv"]),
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
        if OF_STEPS.contains(&name)
            || OF_IMPORTANCE.contains(&name)
            || ["commitment", "ebrm", "guided", "verifier"].contains(&name)
        {
            continue;
        }
        let rows = lab.rows(&format!(
            "run `{}` --model TINY --data copies --limit 1 --max-new-tokens 4 --think-budget 3 --out {name}",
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
            ["reasoning", 2],
            ["selection", 2],
            ["size", 2]
        ])
    );
    let shared =
        lab.sql("multilingual/tiny-llama", "SELECT count(*) AS languages FROM traces GROUP BY question_id");
    assert_eq!(column(&shared, "languages"), json!([11]));

    let guided = project("pipelines/guided.toml");
    lab.ok(&format!("run `{}` --model TINY --data copies --max-new-tokens 4 --out guided", guided.display()));
    assert!(lab.read("guided/table.md").contains("on guided, against tiny-llama on unguided"));
    assert!(lab.read("guided/table-2.csv").contains(",unguided,majority,,8,"));
}

#[test]
fn every_shipped_pipeline_of_steps_runs_with_small_models() {
    let lab = Lab::new();
    let solved =
        |n: usize| json!({"question": format!("Twice {n}?"), "answer": format!("Add.\n#### {}", 2 * n)});
    lab.write_rows("copies/gsm8k/test.jsonl", &[solved(1)]);
    let steps = json!([{"text": "Add.", "rating": 1}, {"text": "It is 3.", "rating": -1}]);
    lab.write_rows(
        "copies/processbench_gsm8k.json",
        &[json!({"problem": "Twice 1?", "steps": steps, "label": 1})],
    );
    for name in ["multistep_arithmetic.jsonl", "prm800k/a.jsonl"] {
        lab.write_rows(
            &format!("copies/{name}"),
            &[json!({"input": "Twice 2?", "target": "4", "steps": steps})],
        );
    }
    let sizes = regex::Regex::new(r"-training:\d+").unwrap();
    let mut runs = Vec::new();
    for name in OF_STEPS {
        let text = std::fs::read_to_string(project(&format!("pipelines/{name}.toml"))).unwrap();
        let mut text = sizes.replace_all(&text, "-training:100").into_owned();
        for (model, small) in [("135M", TINY), ("1.7B", if name == "step-labels" { GPT2 } else { TINY })] {
            text = text.replace(&format!("HuggingFaceTB/SmolLM2-{model}-Instruct"), small);
        }
        lab.write("p.toml", text);
        let run = format!("run p.toml --data copies --limit 2 --updates 2 --max-new-tokens 4 --out {name}");
        lab.ok(&run);
        assert!(!lab.both(&run).1.contains("tokens/s"));
        let store = lab.files(name).into_iter().find(|path| path.join("manifest.json").exists()).unwrap();
        let query = "SELECT DISTINCT method || ' ' || run AS name FROM step_scores WHERE method NOT LIKE 'step%' AND method NOT IN ('advantage', 'advantage_correct', 'sare') ORDER BY 1";
        runs.push(column(&lab.sql(store.to_str().unwrap(), query), "name"));
    }
    let expected = json!([
        [
            "info_gain with a colon",
            "info_gain with examples",
            "info_gain without examples",
            "math_shepherd default",
            "orm default"
        ],
        ["info_gain default", "orm default"],
        ["info_contrast default", "info_gain 1.7B", "info_gain default", "info_gain default-own"],
        ["info_gain default", "info_gain trusting", "math_shepherd simulated", "orm default"],
    ]);
    assert_eq!(json!(runs), expected);
}

#[test]
fn every_shipped_pipeline_of_importance_runs_with_small_models() {
    let lab = Lab::new();
    let mut traces = sums(30);
    lab.write_rows("copies/gsm8k_example_model_solutions.jsonl", &traces);
    lab.write_rows("copies/gsm8k/test.jsonl", &traces);
    for (n, trace) in traces.iter_mut().enumerate() {
        let step = |(at, text)| json!({"text": text, "accuracy": (n + at) % 3 / 2});
        trace["steps"] = trace["response"].as_str().unwrap().lines().enumerate().map(step).collect();
    }
    lab.write_rows("copies/thought_anchors/a.jsonl", &traces);
    let (label, mut methods) = (regex::Regex::new(r#"label = ".*""#).unwrap(), Vec::new());
    for name in OF_IMPORTANCE {
        let text = std::fs::read_to_string(project(&format!("pipelines/{name}.toml"))).unwrap();
        // A random model needs no step and has no advantages, so its probes get another label.
        let text = label.replace(&text, "label = \"tokens % 2 = 0\"");
        lab.write(
            "p.toml",
            text.replace("distilbert/distilgpt2", GPT2).replace("samples = 12", "samples = 2"),
        );
        let run = format!(
            "run p.toml --model TINY --data copies --limit 30 --updates 1 --max-new-tokens 12 --precision f32 --out {name}"
        );
        lab.ok(&run);
        let again = lab.both(&run).1;
        assert!(!again.contains("tokens/s") && !again.contains("is saved in"), "{again}");
        methods.push(column(&lab.sql(&format!("{name}/tiny-llama"), "SELECT DISTINCT method FROM step_scores WHERE method IN ('critic', 'probe', 'sare') ORDER BY 1"), "method"));
    }
    let all = json!(["critic", "probe", "sare"]);
    assert_eq!(json!(methods), json!([all, all, ["probe", "sare"], ["sare"]]));
}

//! `measure lens`, `train lens` and `measure interventions`, against `transformers` with hooks.

use serde_json::{Value, json};

use crate::lab::{Lab, column, numbers, recorded, sums};

const MODELS: [(&str, &str); 3] =
    [("tiny-llama", "TINY"), ("tiny-gpt2", "GPT2"), ("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct")];

/// The recorded values of a model, and a lab whose store `s` has its view of their traces.
fn lab_of(name: &str, model: &str) -> (Lab, Vec<Value>) {
    let (lab, mut expected, mut traces) =
        (Lab::new(), recorded("commitment.jsonl"), recorded("traces.jsonl"));
    expected.retain(|row| row["model"] == name);
    traces.retain(|trace| expected.iter().any(|row| row["id"] == trace["id"]));
    lab.write_rows("in.jsonl", &traces);
    lab.ok(&format!("dump --model {model} --input in.jsonl --store s --keep traces --precision f32"));
    (lab, expected)
}

/// A table's rows, each with its trace's `id` and the log of its probability.
fn rows(lab: &Lab, table: &str, rest: &str) -> Vec<Value> {
    lab.sql("s", &format!("SELECT id, ln(probability) AS logprob, x.* FROM {table} x JOIN traces t ON t.trace_id = x.trace_id {rest}"))
}

fn of(rows: &[Value], name: &str, value: &Value) -> Vec<Value> {
    rows.iter().filter(|row| row[name] == *value).cloned().collect()
}

#[track_caller]
fn assert_near(ours: &[f64], theirs: &[f64], what: &Value) {
    let near = ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() < 1e-3);
    assert!(near, "{} of {}: {ours:?} against {theirs:?}", what["id"], what["model"]);
}

#[test]
fn every_layer_and_every_patch_matches_transformers_with_hooks() {
    for (name, model) in MODELS {
        let (lab, expected) = lab_of(name, model);
        let chunk = if name == "tiny-llama" { "--chunk 2 --workers 2" } else { "" };
        lab.ok(&format!("measure s lens --target gold {chunk}"));
        lab.ok(&format!(
            "measure s interventions --target gold --threshold {} {chunk}",
            expected[0]["threshold"]
        ));
        let (lens, changed) =
            (rows(&lab, "lens", "ORDER BY step, layer"), rows(&lab, "interventions", "ORDER BY prefix"));
        for trace in &expected {
            let (own, changed) = (of(&lens, "id", &trace["id"]), of(&changed, "id", &trace["id"]));
            let prefixes: Vec<Vec<f64>> = trace["lens"].as_array().unwrap().iter().map(numbers).collect();
            assert_near(&numbers(&column(&own, "logprob")), &prefixes[1..].concat(), trace);
            let before: Vec<f64> =
                numbers(&column(&own, "probability_before")).into_iter().map(f64::ln).collect();
            assert_near(&before, &prefixes[..prefixes.len() - 1].concat(), trace);
            for step in 0..prefixes.len() - 1 {
                let right = of(&of(&own, "step", &json!(step)), "correct", &json!(true));
                assert_eq!(column(&right, "layer"), trace["correct"][step + 1]);
            }

            let kind = |kind: &str| of(&changed, "kind", &json!(kind));
            let logprobs = |name: &str| numbers(&column(&kind(name), "logprob"));
            let outputs: Vec<f64> = prefixes.iter().map(|layers| layers[layers.len() - 1]).collect();
            assert_near(&logprobs("intact"), &outputs, trace);
            assert_near(&logprobs("patchscopes"), &numbers(&trace["patchscopes"]), trace);
            assert_near(&logprobs("ablation"), trace["ablation"]["logprob"].as_f64().as_slice(), trace);
            for (ablation, random) in kind("ablation").iter().zip(kind("random")) {
                assert_eq!(
                    [&ablation["prefix"], &ablation["shift"]],
                    [&trace["ablation"]["prefix"], &random["shift"]]
                );
                assert_ne!(ablation["logprob"], random["logprob"]);
            }
            assert_eq!(
                (kind("random").len(), kind("truncation").len()),
                (kind("ablation").len(), outputs.len())
            );
            for (ours, theirs) in kind("truncation").iter().zip(trace["forced"].as_array().unwrap()) {
                let theirs = theirs.as_str().unwrap().trim_end_matches(['.', '\n']);
                assert!(
                    name != "smollm2" || ours["text"].as_str().unwrap().starts_with(theirs),
                    "{ours} against {theirs}"
                );
            }
        }
        if name == "smollm2" {
            let forced = of(&of(&changed, "id", &json!("tagged")), "kind", &json!("truncation"));
            assert_eq!(
                [column(&forced, "forced_answer"), column(&forced, "correct")],
                [json!(["84", "42", "21"]), json!([false, false, true])]
            );
            assert_eq!(of(&lens, "id", &json!("tagged"))[0]["direct_answer"], "84");
        }
    }
}

#[test]
fn the_last_layer_is_the_models_own_output() {
    let lab = Lab::with_store(&sums(12), "--final-norm false");
    lab.ok("measure s answers --target own");
    lab.ok("measure s lens --layers 1");
    let joined = "SELECT count(*) AS n, max(abs(ln(probability) - answer_logprob)) < 1e-4 AS same FROM lens l
        JOIN answers a ON a.trace_id = l.trace_id AND prefix = step + 1 WHERE layer = 6";
    let steps = lab.value("s", "SELECT count(*) FROM steps");
    assert_eq!(lab.sql("s", joined), [json!({"n": steps, "same": true})]);
    assert_eq!(column(&lab.sql("s", "SELECT DISTINCT layer FROM lens ORDER BY 1"), "layer"), json!([1, 6]));

    // With no cue, the lens at a step's last token is the dump's own view of what follows.
    let lab =
        Lab::with_store(&[json!({"question": "So?", "gold": "7", "steps": ["Take", "The answer is 7"]})], "");
    lab.write_rows("in.jsonl", &[json!({"question": "So?", "response": "Take 7"})]);
    lab.dump("joined", "");
    lab.ok("measure s lens --at step");
    let lens = lab
        .value("s", "SELECT ln(probability) FROM lens WHERE run = 'default-step' AND step = 0 AND layer = 6");
    let ending = "SELECT sum(logprob) FROM (SELECT logprob FROM tokens ORDER BY position DESC LIMIT N)";
    let tokens = lab.value("s", "SELECT max(tokens) FROM lens").to_string();
    assert_near(
        &[lens.as_f64().unwrap()],
        &[lab.value("joined", &ending.replace(" N)", &format!(" {tokens})"))).as_f64().unwrap()],
        &lens,
    );
}

#[test]
fn the_right_answer_is_seen_whichever_is_looked_for() {
    // The model follows the steps to 21, and the trace then says something else.
    let trace = |said: &str| {
        json!({"id": said, "question": "What is a quarter of 84?", "answer": "21",
        "response": format!("<think>Half of 84 is 42.\nHalf again is 21.</think>The answer is {said}.")})
    };
    let lab = Lab::new();
    lab.write_rows("in.jsonl", &["21", "25", "7", "2", "210"].map(trace));
    lab.ok(&format!("dump --model {} --input in.jsonl --store s --keep traces", MODELS[2].1));
    lab.ok("measure s lens --layers 0");
    let query = "SELECT DISTINCT step, layer, correct FROM lens ORDER BY step, layer";
    assert_eq!(column(&lab.sql("s", query), "correct"), json!([false, false, false, true]));
}

#[test]
fn an_answer_is_looked_for_as_its_trace_writes_it_too() {
    let trace = json!({"question": "A pen costs $9. What do two cost?", "gold": "18",
        "steps": ["Two pens cost 2 * $9 = $18.", "She pays $18."]});
    let lab = Lab::with_store(&[trace], "");
    lab.ok("measure s lens --layers 0");
    lab.ok("measure s interventions");
    // Each spelling alone: the plain one as a gold answer, the other as a response.
    lab.ok("measure s answers");
    lab.write_rows("in.jsonl", &[json!({"prompt": format!("{}Two pens cost 2 * $9 = $18.\nThe answer is", lab.value("s", "SELECT prompt FROM traces").as_str().unwrap()), "response": " $18"})]);
    lab.dump("dressed", "");
    let plain = lab.value("s", "SELECT exp(answer_logprob) FROM answers WHERE prefix = 1").as_f64().unwrap();
    let dressed = lab.value("dressed", "SELECT exp(sum(logprob)) FROM tokens").as_f64().unwrap();
    for query in ["lens WHERE step = 0 AND layer = 6", "interventions WHERE prefix = 1 AND kind = 'intact'"] {
        let found = lab.value("s", &format!("SELECT probability FROM {query}")).as_f64().unwrap();
        assert!(((found - plain) / dressed - 1.0).abs() < 0.01, "{found} against {plain} and {dressed}");
    }
}

#[test]
fn the_cue_ends_with_the_formatting_that_the_model_gives_an_answer() {
    let dump = format!("dump --model {} --input in.jsonl --keep traces --precision f32", MODELS[2].1);
    for (response, formatting, answer) in [
        ("Eggs in a box: 6\nBoxes: 3\nEggs in all: 3 * 6 = 18", ":", " 18"),
        (
            "Each box holds 6 eggs.\n\\[ 3 \\times 6 = 18 \\]\nThus, the boxes hold \\(\\boxed{18}\\) eggs.",
            " \\(\\boxed{",
            "18",
        ),
    ] {
        let (lab, question) = (Lab::new(), "How many eggs do three boxes of six hold?");
        lab.write_rows("in.jsonl", &[json!({"question": question, "gold": "18", "response": response})]);
        lab.ok(&format!("{dump} --store s"));
        lab.ok("measure s lens --layers 0");
        lab.ok("measure s lens --layers 0 --run given --cue `\nThe answer is`");
        lab.ok("measure s interventions");
        let cue = format!("\nThe answer is{formatting}");
        let cues = lab.sql("s", "SELECT DISTINCT run, cue FROM lens ORDER BY run");
        assert_eq!(column(&cues, "cue"), json!([cue, "\nThe answer is"]));

        // The answer's probability after each step and that cue, by a dump of the same text.
        let prompt = lab.value("s", "SELECT prompt FROM traces");
        let cued = |steps: usize| {
            let text = Vec::from_iter(response.lines().take(steps)).join("\n");
            json!({"id": steps, "prompt": format!("{}{text}{cue}", prompt.as_str().unwrap()), "response": answer})
        };
        lab.write_rows("in.jsonl", &[1, 2, 3].map(cued));
        lab.ok(&format!("{dump} --store cued"));
        let logprobs = |store, query| numbers(&column(&lab.sql(store, query), "logprob"));
        let expected = logprobs(
            "cued",
            "SELECT sum(logprob) AS logprob FROM tokens JOIN traces USING (trace_id) GROUP BY id ORDER BY id",
        );
        for query in [
            "SELECT ln(probability) AS logprob FROM lens WHERE run = 'default' AND layer = 30 ORDER BY step",
            "SELECT ln(probability) AS logprob FROM interventions WHERE kind = 'intact' AND prefix > 0 ORDER BY prefix",
        ] {
            assert_near(&logprobs("s", query), &expected, &json!({"id": query}));
        }
        let last = lab.sql("s", "SELECT probability FROM commitment WHERE step = 2 ORDER BY run");
        let last = numbers(&column(&last, "probability"));
        assert!(last[0] > 0.9 && last[1] < 0.6, "{last:?}");
        let forced =
            &lab.sql("s", "SELECT text, same FROM interventions WHERE kind = 'truncation' AND prefix = 3")[0];
        assert!(forced["text"].as_str().unwrap().starts_with(&format!("{formatting}{answer}")), "{forced}");
        assert_eq!(forced["same"], true);
    }
}

#[test]
fn patching_a_state_with_itself_changes_nothing() {
    let lab = Lab::new();
    lab.write_rows("in.jsonl", &[json!({"prompt": "Name it:", "gold": "the", "steps": [" 12 pears"]})]);
    for (model, last) in [("TINY", 6), ("GPT2", 2)] {
        let store = model.to_lowercase();
        lab.ok(&format!("dump --model {model} --input in.jsonl --store {store}"));
        for layer in 0..=last {
            let flags = format!("--target gold --at step --checks patchscopes --layer {layer} --run {layer}");
            lab.ok(&format!("measure {store} interventions {flags} --copy-prompt `Name it: 12 pears`"));
        }
        let found = numbers(&column(
            &lab.sql(&store, "SELECT ln(probability) AS l FROM interventions WHERE prefix = 1"),
            "l",
        ));
        assert!(
            found.len() == 2 * (last + 1) && found.iter().all(|own| (own - found[0]).abs() < 1e-5),
            "{found:?}"
        );
    }
}

#[test]
fn a_donor_gives_the_later_text_of_another_question() {
    let trace = |thing: &str, count: u32| {
        json!({"id": thing, "question": format!("Ann has {count} {thing}. How many {thing} has she?"),
        "gold": count, "steps": [format!("She has {count} {thing}. The answer is {count}."), format!("Check it. The answer is {count}.")]})
    };
    let lab = Lab::new();
    lab.write_rows("in.jsonl", &[trace("plums", 4), trace("pens", 9)]);
    lab.ok(&format!("dump --model {} --input in.jsonl --store s --keep traces", MODELS[2].1));
    lab.ok("measure s interventions --checks donor --threshold 0.05");
    let query = "SELECT t.id, i.kind, i.prefix, d.id AS donor, i.forced_answer FROM interventions i JOIN traces t ON t.trace_id = i.trace_id
        LEFT JOIN traces d ON d.trace_id = i.donor WHERE kind <> 'intact' AND t.id = 'plums' ORDER BY kind";
    let found = lab.sql("s", query);
    let columns = ["kind", "prefix", "donor", "forced_answer"].map(|name| column(&found, name));
    assert_eq!(json!(columns), json!([["donor", "truncation"], [1, 1], ["pens", null], ["9", "4"]]));
}

#[test]
fn a_tuned_lens_reads_nearer_to_the_output_on_questions_that_it_has_not_seen() {
    for (model, last) in [("TINY", 6), ("GPT2", 2)] {
        let lab = Lab::new();
        lab.write_rows("in.jsonl", &sums(60));
        lab.ok(&format!("dump --model {model} --input in.jsonl --store s --keep traces"));
        lab.refuses("measure s lens --tuned", &["no tuned lens", "train lens"]);
        let divergences = lab.rows("train lens --store s");
        assert_eq!(divergences.len(), last / 2);
        assert!(
            divergences
                .iter()
                .all(|row| row["tuned_lens"].as_f64() < row["logit_lens"].as_f64().map(|plain| plain * 0.7)),
            "{divergences:?}"
        );
        assert!(lab.both("train lens --store s").1.contains("nothing to do"));
        lab.refuses("train lens --store s --updates 3", &["--updates was 60", "--fresh"]);
        lab.refuses("measure s lens --tuned --layers 1", &["no map for layer 1"]);
        lab.ok("measure s lens --layers 0:last:2");
        lab.ok("measure s lens --tuned");
        let query = format!(
            "SELECT avg(abs(ln(a.probability) - ln(b.probability))) AS distance FROM lens a JOIN lens b
             ON a.trace_id = b.trace_id AND a.step = b.step AND b.run = 'default' AND b.layer = {last}
             GROUP BY a.run, a.layer = {last} ORDER BY a.layer = {last}, a.run"
        );
        let distances = numbers(&column(&lab.sql("s", &query), "distance"));
        assert!(distances[1] < distances[0] && distances[3] < 1e-4, "{distances:?}");
        let other = if model == "TINY" { "GPT2" } else { "TINY" };
        lab.refuses(&format!("measure s lens --tuned --model {other}"), &["another model"]);
    }
}

#[test]
fn what_cannot_be_done_is_refused() {
    let lab = Lab::with_store(&sums(1), "");
    lab.refuses("measure s interventions --layer 7", &["--layer is 7", "0 to 6"]);
    lab.refuses("measure s lens --layers 7", &["layer 7", "0 to 6"]);
    lab.refuses("train lens --store s", &["one half has none"]);
    lab.refuses("train lens --store s --layers last", &["needs no map"]);
    lab.refuses("train lens --store s --out s", &["other files"]);
    lab.write("broken/lens.safetensors", "no");
    lab.refuses("measure s lens --lens broken", &["damaged", "--fresh"]);
    lab.refuses("table s --of commitment", &["no lens", "measure s lens"]);
    lab.ok("measure s lens --layers 2");
    lab.refuses("table s --of commitment --layer 3", &["that layer"]);
    lab.refuses("table s --of commitment --param stil=1", &["'stil'", "still"]);
    lab.refuses("table s --threshold 0.5", &["--of commitment"]);
}

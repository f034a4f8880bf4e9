//! `import`, against a dump of the same model.

use std::collections::HashMap;

use safetensors::tensor::{Dtype, TensorView};
use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column, numbers, recorded, sums};

/// A file's tensors, each with its shape and its values.
type Tensors = HashMap<&'static str, (Vec<usize>, Vec<f64>)>;

fn save(lab: &Lab, name: &str, tensors: &Tensors, notes: &[(&str, &str)]) {
    let bytes = |name: &str, values: &[f64]| -> (Dtype, Vec<u8>) {
        match name {
            "token_ids" => {
                (Dtype::I64, values.iter().flat_map(|&value| (value as i64).to_le_bytes()).collect())
            }
            _ => (Dtype::F32, values.iter().flat_map(|&value| (value as f32).to_le_bytes()).collect()),
        }
    };
    let all: Vec<_> =
        tensors.iter().map(|(name, (shape, values))| (*name, shape, bytes(name, values))).collect();
    let views = all.iter().map(|(name, shape, (dtype, bytes))| {
        (*name, TensorView::new(*dtype, shape.to_vec(), bytes).unwrap())
    });
    let notes = notes.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    lab.write(name, safetensors::serialize(views, Some(notes)).unwrap());
}

/// A lab whose store `s` is a dump of some rows, and the tensors of each of its traces: those of vLLM, and all others that an import reads.
fn captured(mut rows: Vec<Value>, final_norm: bool) -> (Lab, Vec<Tensors>) {
    rows.iter_mut().enumerate().for_each(|(at, row)| {
        (row["id"], row["states"]) = (at.into(), format!("states/{at}.safetensors").into())
    });
    let lab = Lab::with_store(
        &rows,
        &format!("--prompt-states --logits --final-norm {final_norm} --precision f32"),
    );
    let [tokens, hidden, logits] =
        [("tokens", "position"), ("hidden", "position, layer"), ("logits", "position")].map(
            |(table, order)| {
                lab.sql(
            "s",
            &format!(
                "SELECT id, x.* FROM {table} x JOIN traces t ON t.trace_id = x.trace_id ORDER BY {order}"
            ),
        )
            },
        );
    let of_trace = |at: usize| {
        let values = |rows: &[Value], name: &str| -> Vec<f64> {
            let own = rows.iter().filter(|row| row["id"] == at.to_string().as_str());
            own.flat_map(|row| {
                if row[name].is_array() {
                    numbers(&row[name])
                } else {
                    vec![row[name].as_f64().unwrap_or(0.0)]
                }
            })
            .collect()
        };
        let (count, logits) = (values(&tokens, "token_id").len(), values(&logits, "logits"));
        // The model's own rows are those at each position, and so one before the store's.
        let logits = [vec![0.0; (count - 1) * 336 - logits.len()], logits, vec![0.0; 336]].concat();
        Tensors::from([
            ("token_ids", (vec![count], values(&tokens, "token_id"))),
            ("hidden_states", (vec![count, 7, 32], values(&hidden, "state"))),
            ("logits", (vec![count, 336], logits)),
            ("entropy", (vec![count], values(&tokens, "entropy"))),
        ])
    };
    let tensors = (0..rows.len()).map(of_trace).collect();
    (lab, tensors)
}

/// Saves the tokens, the states and some more of each trace.
fn save_all(lab: &Lab, traces: &[Tensors], more: &[&str], notes: &[(&str, &str)]) {
    for (at, tensors) in traces.iter().enumerate() {
        let mut tensors = tensors.clone();
        tensors.retain(|name, _| ["token_ids", "hidden_states"].contains(name) || more.contains(name));
        save(lab, &format!("states/{at}.safetensors"), &tensors, notes);
    }
}

fn scores(lab: &Lab, store: &str) -> Vec<Value> {
    lab.sql(store, "SELECT method, value FROM (SELECT trace_id, -1 AS step, method, value FROM scores UNION ALL SELECT trace_id, step, method, value FROM step_scores)
        WHERE value IS NOT NULL ORDER BY method, trace_id, step")
}

/// The methods that a store has scores of, all of which must be the dump's.
#[track_caller]
fn same_methods(lab: &Lab, store: &str) -> String {
    let (imported, mut dumped) = (scores(lab, store), scores(lab, "s"));
    let mut methods: Vec<&str> = imported.iter().map(|row| row["method"].as_str().unwrap()).collect();
    methods.dedup();
    dumped.retain(|row| methods.contains(&row["method"].as_str().unwrap()));
    assert_eq!(column(&imported, "method"), column(&dumped, "method"));
    imported
        .iter()
        .zip(&dumped)
        .for_each(|(ours, theirs)| assert_close(&ours["value"], &theirs["value"], 1e-4));
    methods.retain(|method| !method.starts_with("step_"));
    methods.join(" ")
}

const IMPORT: &str = "import --model TINY --input in.jsonl --store";
const ALL: &str =
    "coe_c coe_r entropy kinetics length logit_energy logprob max_prob sare self_certainty temp_scaled";

#[test]
fn an_import_has_a_dumps_scores_as_far_as_its_files_allow() {
    for final_norm in [true, false] {
        let (lab, mut traces) = captured(recorded("traces.jsonl"), final_norm);
        // As after a generation, the ids go on to an end token that has no state.
        traces[0]
            .entry("token_ids")
            .and_modify(|(shape, ids)| (shape[0], *ids) = (shape[0] + 1, [&ids[..], &[1.0]].concat()));
        save_all(&lab, &traces, &["logits"], &[("final_norm", &final_norm.to_string())]);
        lab.ok(&format!("{IMPORT} logits --limit 3"));
        lab.ok(&format!("{IMPORT} logits"));
        assert!(lab.both(&format!("{IMPORT} logits")).1.contains("nothing to do"));
        assert_eq!(same_methods(&lab, "logits"), ALL);
        for query in [
            "SELECT * FROM traces ORDER BY id",
            "SELECT * FROM steps ORDER BY 1, 2",
            "SELECT * FROM tokens ORDER BY 1, 2",
        ] {
            assert!(lab.sql("logits", query) == lab.sql("s", query), "{query}");
        }
        lab.ok("measure logits answers");

        save_all(&lab, &traces, &[], &[]);
        lab.refuses(&format!("{IMPORT} bare"), &["--final-norm"]);
        let import = |store: &str, flags: &str| {
            lab.both(&format!("{IMPORT} {store} --final-norm {final_norm} {flags}")).1
        };
        assert!(import("bare", "--keep tokens").contains("kinetics among them"));
        assert_eq!(same_methods(&lab, "bare"), "coe_c coe_r length sare");
        assert!(lab.ok("table bare").contains("No scores from entropy, kinetics,"));
        lab.refuses("sweep bare --gamma 0:1:1", &["no trace", "entropy", "--head"]);
        import("head", "--head");
        assert_eq!(same_methods(&lab, "head"), ALL);
        save_all(&lab, &traces, &["entropy"], &[]);
        import("entropy", "");
        assert_eq!(same_methods(&lab, "entropy"), "coe_c coe_r entropy kinetics length sare");
    }
}

/// A trace's tensors with the dump's pooled states in place of its tokens' states.
fn pooled(lab: &Lab, at: usize, tensors: &Tensors) -> Tensors {
    let mut tensors = tensors.clone();
    tensors.retain(|name, _| ["token_ids", "entropy"].contains(name));
    for (names, rows) in [
        (["prompt_mean", "prompt_last"], "segment = 'prompt'"),
        (["reasoning_mean", "reasoning_last"], "segment = 'reasoning' AND step IS NULL"),
        (["step_mean", "step_last"], "step IS NOT NULL"),
    ] {
        let query = format!(
            "SELECT mean, last FROM pooled JOIN traces USING (trace_id) WHERE id = '{at}' AND {rows} ORDER BY step, layer"
        );
        let rows = lab.sql("s", &query);
        let shape = if names[0] == "step_mean" { vec![rows.len() / 7, 7, 32] } else { vec![7, 32] };
        for (name, state) in names.into_iter().zip(["mean", "last"]) {
            tensors.insert(name, (shape.clone(), rows.iter().flat_map(|row| numbers(&row[state])).collect()));
        }
    }
    tensors
}

#[test]
fn pooled_states_give_the_scores_that_they_allow() {
    let (lab, traces) = captured(sums(4), true);
    let traces = Vec::from_iter(traces.iter().enumerate().map(|(at, tensors)| pooled(&lab, at, tensors)));
    let save_only = |is_kept: &dyn Fn(&str) -> bool| {
        for (at, mut tensors) in traces.iter().cloned().enumerate() {
            tensors.retain(|name, _| *name == "token_ids" || is_kept(name));
            save(&lab, &format!("states/{at}.safetensors"), &tensors, &[("final_norm", "true")]);
        }
    };
    for (store, names, methods) in [
        ("all", "_ entropy", "coe_c coe_r entropy kinetics length"),
        ("means", "reasoning_mean", "coe_c coe_r length"),
        ("lasts", "reasoning_last entropy", "entropy length"),
        ("none", "entropy", "entropy length"),
    ] {
        save_only(&|name| names.split(' ').any(|part| name.contains(part)));
        lab.ok(&format!("{IMPORT} {store}"));
        assert_eq!(same_methods(&lab, store), methods, "{store}");
        lab.ok(&format!("report {store}"));
    }
    for store in ["all", "means", "lasts"] {
        lab.ok(&format!("table {store} --method ablations"));
    }
    let query = "SELECT * FROM pooled ORDER BY 1, 2, 3, 4";
    assert!(lab.sql("all", query) == lab.sql("s", query));

    save_only(&|_| true);
    lab.refuses(&format!("{IMPORT} new --keep tokens"), &["--keep tokens"]);
    save(
        &lab,
        "states/2.safetensors",
        &Tensors::from_iter(
            traces[2].clone().into_iter().chain([("step_mean", traces[1]["step_mean"].clone())]),
        ),
        &[("final_norm", "true")],
    );
    lab.refuses(&format!("{IMPORT} new"), &["2.safetensors", "step_mean has the shape", "--split"]);
}

#[test]
fn some_layers_are_stored_under_their_own_numbers_and_make_no_path() {
    let (lab, mut traces) = captured(sums(30), false);
    for (shape, states) in traces.iter_mut().filter_map(|tensors| tensors.get_mut("hidden_states")) {
        *states =
            states.chunks(7 * 32).flat_map(|token| [&token[..2 * 32], &token[6 * 32..]].concat()).collect();
        shape[1] = 3;
    }
    save_all(&lab, &traces, &[], &[]);
    lab.refuses(
        &format!("{IMPORT} some --final-norm false"),
        &["hidden_states has the shape", "7, 32]", "--layers"],
    );
    assert!(
        lab.both(&format!("{IMPORT} some --final-norm false --layers 0,1,last --head --keep tokens"))
            .1
            .contains("lack some layers")
    );
    assert_eq!(
        same_methods(&lab, "some"),
        "entropy length logit_energy logprob max_prob self_certainty temp_scaled"
    );
    for table in ["pooled", "hidden"] {
        let query = |layers: &str| {
            format!("SELECT * FROM {table} WHERE step IS NOT NULL {layers} ORDER BY 1, 2, 3, 4")
        };
        assert!(lab.sql("some", &query("")) == lab.sql("s", &query("AND layer IN (0, 1, 6)")), "{table}");
    }
    lab.refuses("table some --method ablations", &["all layers"]);
    lab.refuses(&format!("{IMPORT} other --final-norm false --layers last,0,1"), &["must rise"]);
    let readers = lab.rows("train probe --store some --level trace --label correct --out probe");
    assert_eq!(Vec::from_iter(readers.iter().filter_map(|row| row["layer"].as_u64())), [0, 1, 6]);
    lab.ok(&format!("{IMPORT} other --final-norm false --layers 2,3,4"));
    lab.refuses("measure other probe --model probe", &["imported layers"]);
}

#[test]
fn a_file_that_does_not_fit_its_row_is_refused_before_anything_is_written() {
    let (lab, traces) = captured(sums(3), true);
    let import = format!("{IMPORT} new --final-norm true");
    let broken = |change: &dyn Fn(&mut Tensors), notes: &[(&str, &str)], parts: &[&str]| {
        save_all(&lab, &traces, &["logits", "entropy"], &[]);
        let mut tensors = traces[2].clone();
        change(&mut tensors);
        save(&lab, "states/2.safetensors", &tensors, notes);
        lab.refuses(&import, parts);
    };
    broken(
        &|tensors| tensors.clone_from(&traces[1]),
        &[],
        &["trace '2'", "2.safetensors", "not the row's response"],
    );
    broken(&|_| {}, &[("prompt_tokens", "3")], &["prompt of 3 tokens"]);
    broken(&|_| {}, &[("final_norm", "false")], &["final_norm", "mixed"]);
    broken(
        &|tensors| drop(tensors.remove("hidden_states")),
        &[],
        &["have hidden_states", "others have none"],
    );
    broken(&|tensors| drop(tensors.remove("token_ids")), &[], &["no tensor token_ids"]);
    broken(&|tensors| drop(tensors.remove("logits")), &[], &["other statistics"]);
    broken(&|tensors| tensors.get_mut("token_ids").unwrap().1[1] = 999.0, &[], &["token 999"]);
    broken(&|tensors| tensors.get_mut("entropy").unwrap().1.fill(-2.0), &[], &["entropy at position", "-2"]);
    lab.write("states/2.safetensors", "cut off");
    lab.refuses(&import, &["2.safetensors", "not a whole"]);
    lab.refuses(&format!("{import} --states elsewhere"), &["no such file", "--states"]);
    lab.write_rows("bare.jsonl", &[json!({"question": "Q", "response": "1"})]);
    lab.refuses(&import.replace("in.jsonl", "bare.jsonl"), &["no field `states`"]);
    assert!(!lab.path("new").exists());
    broken(
        &|tensors| tensors.get_mut("hidden_states").unwrap().1[7 * 32 * 4 + 70] = f64::INFINITY,
        &[],
        &["layer 2, position 4", "float16"],
    );
}

#[test]
fn reasoning_that_the_prompt_opens_must_be_closed() {
    let row = |response: &str| json!({"prompt": "Sum:<think>\n", "gold": "5", "response": response});
    let (lab, traces) = captured(vec![row("Maybe it is 5"), row("Hm. It is 5"), row("So</think>5")], true);
    save_all(&lab, &traces, &[], &[("final_norm", "true")]);
    lab.ok(&format!("{IMPORT} new"));
    assert_eq!(
        column(&lab.sql("new", "SELECT correct FROM traces ORDER BY id"), "correct"),
        json!([false, false, true])
    );
}

#[test]
fn a_dump_of_an_imported_store_keeps_its_prompts() {
    let (lab, traces) =
        captured(vec![serde_json::json!({"question": "Q", "prompt": "Be brief. Q:", "response": "4"})], true);
    save_all(&lab, &traces, &[], &[("final_norm", "true")]);
    lab.ok(&format!("{IMPORT} imported"));
    lab.ok("dump --model TINY --input imported --store again");
    assert_eq!(lab.value("again", "SELECT prompt FROM traces"), lab.value("s", "SELECT prompt FROM traces"));
}

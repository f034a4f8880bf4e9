//! Each architecture, precision and kind of export, against `transformers` and the untouched files.

use serde_json::{Value, json};

use crate::lab::{Lab, TRACES, assert_refusal, column, numbers, recorded};

/// A lab whose model `m` is a folder of tests/data, and whose input is the recorded trace.
fn lab(folder: &str) -> Lab {
    let (lab, row) = (Lab::new(), &recorded("architectures.jsonl")[0]);
    lab.assemble("m", folder, if folder.ends_with("no-cache") { "tiny-gpt2" } else { "tiny-llama" });
    lab.write_rows(
        "in.jsonl",
        &[json!({"prompt": row["prompt"], "response": row["response"], "gold": "60"})],
    );
    lab
}

/// The states and logits that were recorded too.
fn sampled(lab: &Lab, store: &str) -> [Vec<f64>; 2] {
    [
        "SELECT state AS v FROM hidden WHERE position % 13 = 0 ORDER BY layer, position",
        "SELECT logits[1:12] AS v FROM logits WHERE position % 13 = 0 ORDER BY position",
    ]
    .map(|query| lab.sql(store, query).iter().flat_map(|row| numbers(&row["v"])).collect())
}

#[track_caller]
fn distance(ours: &[f64], theirs: &[f64]) -> f64 {
    assert!(ours.len() == theirs.len() && !ours.is_empty());
    ours.iter().zip(theirs).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

/// The norm of the difference, over the norm of `exact`.
fn relative_error(ours: &[f64], exact: &[f64]) -> f64 {
    let squares = ours.iter().zip(exact).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    (squares / exact.iter().map(|b| b * b).sum::<f64>()).sqrt()
}

fn of_model(file: &str, model: &str) -> Value {
    recorded(file).into_iter().find(|row| row["model"] == model).unwrap()
}

#[track_caller]
fn assert_recorded(lab: &Lab, store: &str, model: &str) {
    let (expected, [states, logits]) = (of_model("architectures.jsonl", model), sampled(lab, store));
    let errors =
        [distance(&states, &numbers(&expected["states"])), distance(&logits, &numbers(&expected["logits"]))];
    assert!(errors[0].max(errors[1]) < 1e-4, "{model} in {store}: {errors:?}");
}

/// Generating in a batch gives the states that reading the same tokens does.
#[track_caller]
fn assert_generates_as_it_reads(lab: &Lab) {
    lab.ok(
        "dump --model m --input TRACES --store written --generate --samples 2 --limit 2 --max-new-tokens 40",
    );
    lab.ok("dump --model m --input written --store read");
    let [written, read] = ["written", "read"].map(|store| {
        let query = "SELECT state FROM hidden WHERE layer = 2 ORDER BY trace_id, position";
        Vec::from_iter(lab.sql(store, query).iter().flat_map(|row| numbers(&row["state"])))
    });
    assert!(distance(&written, &read) < 1e-4);
}

#[test]
fn each_architecture_matches_transformers_past_its_scaling_and_its_window() {
    for row in recorded("architectures.jsonl") {
        let name = row["model"].as_str().unwrap();
        let lab = lab(&format!("architectures/{name}"));
        for chunk in [512, 7] {
            lab.ok(&format!(
                "dump --model m --input in.jsonl --store {chunk} --logits --chunk {chunk} --precision f32"
            ));
            assert_recorded(&lab, &chunk.to_string(), name);
        }
        assert!(lab.value("7", "SELECT max(position) FROM tokens").as_u64() > Some(128));
        if row["continued"].is_null() {
            assert_generates_as_it_reads(&lab);
        }
    }
}

#[test]
fn longrope_changes_all_positions_once_a_sequence_is_long() {
    let (lab, expected) = (lab("architectures/phi3"), of_model("architectures.jsonl", "phi3"));
    let (prompt, continued) = (&expected["prompt"], numbers(&expected["continued"]));
    lab.write_rows("prompt.jsonl", &[json!({"prompt": prompt})]);
    lab.ok(&format!(
        "dump --model m --input prompt.jsonl --store written --max-new-tokens {}",
        continued.len()
    ));
    let logprobs =
        lab.sql("written", "SELECT logprob FROM tokens WHERE segment <> 'prompt' ORDER BY position");
    assert!(distance(&numbers(&column(&logprobs, "logprob")), &continued) < 1e-4);

    // Short and long responses to one prompt share nothing, in either order.
    let responses = [json!("One."), expected["response"].clone(), json!("One.")];
    lab.write_rows("mixed.jsonl", &[json!({"prompt": prompt, "responses": responses})]);
    lab.ok("dump --model m --input mixed.jsonl --store mixed --chunk 16");
    lab.ok("dump --model m --input in.jsonl --store long");
    let prompts = |store| {
        let query = "SELECT mean FROM pooled WHERE segment = 'prompt' AND layer = 2 ORDER BY trace_id";
        Vec::from_iter(lab.sql(store, query).iter().map(|row| numbers(&row["mean"])))
    };
    let ([short, long], mixed) =
        (["written", "long"].map(|store| prompts(store).remove(0)), prompts("mixed"));
    assert!(distance(&short, &long) > 0.01);
    assert!(distance(&mixed.concat(), &[&short[..], &long, &short].concat()) < 1e-5);
}

#[test]
fn the_lens_and_the_interventions_run_on_caps_factors_and_mixtures() {
    for name in ["gemma2", "granite", "gpt-oss", "gpt-neox", "phi3"] {
        let lab = lab(&format!("architectures/{name}"));
        lab.ok("dump --model m --input TRACES --store s --limit 4");
        for pass in ["answers", "lens --target gold", "interventions --target gold"] {
            lab.ok(&format!("measure s {pass}"));
        }
        // At the last layer the lens is the model's own head.
        let query = "SELECT max(abs(ln(probability) - answer_logprob)) FROM lens l JOIN answers a \
                     ON a.trace_id = l.trace_id AND prefix = step + 1 WHERE layer = 2";
        assert!(lab.value("s", query).as_f64().unwrap() < 1e-3, "{name}");
    }
}

#[test]
fn settings_and_weights_that_do_not_fit_are_refused_by_name() {
    let dump = "dump --model m --input in.jsonl --store s";
    for (key, value, parts) in [
        ("rope_scaling", json!({"type": "dynamic", "factor": 2}), &["rope_scaling", "'dynamic'"][..]),
        ("rope_scaling", json!({"rope_type": "llama3", "factor": 2}), &["no low_freq_factor"]),
        ("rope_scaling", json!({"full_attention": {"rope_theta": 9}}), &["full_attention"]),
        ("rope_scaling", json!({"type": "longrope", "short_factor": [1]}), &["short_factor", "list of 4"]),
        ("original_max_position_embeddings", json!(-5), &["original_max_position_embeddings = -5"]),
        ("partial_rotary_factor", json!(0.5), &["partial_rotary_factor = 0.5"]),
        ("layer_types", json!(["full_attention", "linear_attention"]), &["linear_attention", "block 1"]),
        ("dual_chunk_attention_config", json!({"chunk_size": 9}), &["dual_chunk_attention_config"]),
        ("quantization_config", json!({"quant_method": "awq"}), &["quantization_config", "awq"]),
        ("tie_word_embeddings", json!("no"), &["neither true nor false"]),
        ("num_hidden_layers", json!(1), &["hold model.layers.1.", "one model"]),
        ("model_type", json!("mistral"), &["k_proj.bias", "no place"]),
        ("intermediate_size", json!(16_000_000), &["takes about", "f32"]),
        ("vocab_size", json!(400), &["[336, 32]", "[400, 32]"]),
    ] {
        let lab = lab("architectures/qwen2");
        lab.change("m/config.json", |config| {
            config["hidden_size"] = if key == "intermediate_size" { 1 << 20 } else { 32 }.into();
            config[key] = value;
        });
        lab.refuses(dump, parts);
    }
    let (lab, shard) = (lab("architectures/qwen2"), "model-00002-of-00002.safetensors");
    let bytes = std::fs::read(lab.path("m").join(shard)).unwrap();
    lab.write(&format!("m/{shard}"), &bytes[..bytes.len() - 1]);
    lab.refuses(dump, &[shard, "download it again"]);
    std::fs::remove_file(lab.path("m").join(shard)).unwrap();
    lab.refuses(dump, &["has no", shard]);
    assert!(!lab.path("s").exists());
}

#[test]
fn generation_stops_at_the_tokens_of_the_generation_config() {
    let lab = lab("architectures/qwen3");
    let dump = |store: &str| {
        lab.ok(&format!(
            "dump --model m --input in.jsonl --store {store} --generate --temperature 1 --max-new-tokens 9"
        ));
        column(
            &lab.sql(store, "SELECT token_id FROM tokens WHERE segment <> 'prompt' ORDER BY position"),
            "token_id",
        )
    };
    let free = dump("free");
    lab.write("m/generation_config.json", json!({"eos_token_id": [1, free[4]]}).to_string());
    let before: Vec<&Value> =
        free.as_array().unwrap().iter().take_while(|token| **token != free[4]).collect();
    assert_eq!(dump("stopped"), json!(before));
}

/// Rounds the blocks' matrices of a float16 checkpoint as the manual says `int4` does, and saves all in float32.
fn round_to_4_bits(lab: &Lab, file: &str) {
    use safetensors::tensor::{Dtype, SafeTensors, TensorView};
    let bytes = std::fs::read(lab.path(file)).unwrap();
    let rounded = Vec::from_iter(SafeTensors::deserialize(&bytes).unwrap().iter().map(|(name, tensor)| {
        assert_eq!(tensor.dtype(), Dtype::F16);
        let widened =
            tensor.data().as_chunks().0.iter().map(|&value| half::f16::from_le_bytes(value).to_f32());
        let mut values = Vec::from_iter(widened);
        if name.ends_with("proj.weight") {
            // The heads are padded with zeros to twice their size, which fills half of each block of their projection.
            let size = if name.ends_with("o_proj.weight") { 16 } else { 32 };
            for block in values.chunks_mut(tensor.shape()[1]).flat_map(|row| row.chunks_mut(size)) {
                let step =
                    block.iter().fold(0f32, |top, &x| if x.abs() >= top.abs() { x } else { top }) / -8.0;
                block.iter_mut().for_each(|x| *x = (*x / step).round().min(7.0) * step);
            }
        }
        (
            name.to_owned(),
            tensor.shape().to_vec(),
            Vec::from_iter(values.iter().flat_map(|x| x.to_le_bytes())),
        )
    }));
    let views = rounded
        .iter()
        .map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
    lab.write(file, safetensors::serialize(views, None).unwrap());
}

#[test]
fn int4_gives_the_states_of_the_rounded_weights() {
    let lab = lab("architectures/qwen2");
    let states = |precision: &str, store: &str| {
        lab.ok(&format!("dump --model m --input in.jsonl --store {store} --logits --precision {precision}"));
        sampled(&lab, store)[0].clone()
    };
    let (exact, int4) = (states("f32", "exact"), states("int4", "int4"));
    for part in 1..=2 {
        round_to_4_bits(&lab, &format!("m/model-0000{part}-of-00002.safetensors"));
    }
    // What is left is the rounding of the activations to 8 bits.
    let apart = [states("f32", "rounded"), exact].map(|other| relative_error(&int4, &other));
    assert!(apart[0] < 0.03 && apart[0] < 0.15 * apart[1], "{apart:?}");
}

#[test]
fn fewer_bits_are_recorded_and_cost_about_their_rounding() {
    for folder in ["architectures/qwen2", "architectures/qwen3", "tiny-gpt2"] {
        let lab = lab(folder);
        let [exact, bf16, int8, int4] = ["f32", "bf16", "int8", "int4"].map(|precision| {
            lab.ok(&format!(
                "dump --model m --input in.jsonl --store {precision} --logits --precision {precision}"
            ));
            assert!(
                lab.read(&format!("{precision}/manifest.json"))
                    .contains(&format!("\"precision\": \"{precision}\""))
            );
            sampled(&lab, precision)[1].clone()
        });
        let errors = [int8, int4].map(|rounded| relative_error(&rounded, &exact));
        assert!(errors[0] > 1e-4 && errors[0] < 0.05 && errors[1] > 3.0 * errors[0], "{folder}: {errors:?}");
        let of_bf16 = relative_error(&bf16, &exact);
        assert!(of_bf16 > 1e-4 && of_bf16 < 0.02, "{folder}: {of_bf16}");
        // The store's precision holds for all that follows.
        lab.refuses("dump --model m --input TRACES --store int4 --precision f32", &["precision", "int4"]);
        lab.ok("dump --model m --input TRACES --store int4 --limit 1");
        lab.ok("measure int4 answers --limit 1");
        lab.refuses("measure int4 answers --precision f32", &["--precision", "int4"]);
    }
}

#[test]
fn a_missing_gpu_is_an_error_and_never_the_cpu() {
    let lab = lab("architectures/qwen3");
    let dump = "dump --model m --input in.jsonl --store s";
    let refuses = |line: &str| {
        assert_refusal(
            lab.command(line).env("CUDA_VISIBLE_DEVICES", "").output().unwrap(),
            &["no NVIDIA GPU"],
        )
    };
    refuses(&format!("{dump} --device cuda"));
    lab.refuses(&format!("{dump} --device cuda --precision f32"), &["only in bf16"]);
    assert!(!lab.path("s").exists());
    lab.ok(dump);
    refuses("measure s answers --device cuda");
    lab.write("p.toml", "models = [\"m\"]\n[[dataset]]\ninput = \"in.jsonl\"");
    refuses("run p.toml --device cuda:0,1");
}

#[test]
fn an_export_gives_its_checkpoints_states_and_is_left_untouched() {
    for name in ["optimum", "genai"] {
        let lab = lab(&format!("exports/{name}"));
        let contents =
            || Vec::from_iter(lab.files("m").into_iter().map(|path| (std::fs::read(&path).unwrap(), path)));
        let before = contents();
        for (model, chunk) in [("m", 512), ("m/model.onnx", 7)] {
            lab.ok(&format!(
                "dump --model {model} --input in.jsonl --store {chunk} --logits --chunk {chunk}"
            ));
            assert_recorded(&lab, &chunk.to_string(), "llama3");
        }
        assert_generates_as_it_reads(&lab);
        // The lens needs the raw last layer, and a head that norms.
        lab.assemble("checkpoint", "architectures/llama3", "tiny-llama");
        let lenses = ["--run export", "--model checkpoint --run checkpoint"].map(|flags| {
            lab.ok(&format!("measure 7 lens --target gold {flags}"));
            let run = flags.split(' ').next_back().unwrap();
            numbers(&column(
                &lab.sql(
                    "7",
                    &format!(
                        "SELECT ln(probability) AS l FROM lens WHERE run = '{run}' ORDER BY step, layer"
                    ),
                ),
                "l",
            ))
        });
        assert!(distance(&lenses[0], &lenses[1]) < 1e-3);
        lab.refuses("measure 7 interventions", &["ONNX export", "cannot be patched", "--checks"]);
        lab.ok("measure 7 interventions --target gold --checks truncation");
        lab.refuses("dump --model m --input in.jsonl --store s --precision int8", &["runs as it is"]);
        assert!(contents() == before);
    }
}

#[test]
fn an_export_with_no_cache_gives_its_checkpoints_states() {
    let lab = lab("exports/optimum-no-cache");
    for final_norm in [true, false] {
        let [export, checkpoint] = ["m", "GPT2"].map(|model| {
            let store = format!("{}-{final_norm}", model.to_lowercase());
            let precision = if model == "m" { "" } else { "--precision f32" };
            lab.ok(&format!("dump --model {model} --input in.jsonl --store {store} --logits --chunk 50 --final-norm {final_norm} {precision}"));
            sampled(&lab, &store).concat()
        });
        assert!(distance(&export, &checkpoint) < 1e-4);
    }
    assert_generates_as_it_reads(&lab);
}

#[test]
fn a_quantised_export_keeps_its_logits_and_its_traces_apart() {
    for name in ["genai-int4", "optimum-dynamic"] {
        let lab = lab(&format!("exports/{name}"));
        let warnings = lab.both("dump --model m --input in.jsonl --store s --logits").1;
        assert_eq!(warnings.contains("by one scale"), name == "optimum-dynamic");
        // Rounded dynamically, the untouched file itself differs by up to 0.05 in a logit between processors.
        let tolerance = if name == "genai-int4" { 1e-5 } else { 0.04 };
        let recorded_logits = numbers(&of_model("exports.jsonl", name)["logits"]);
        let apart = relative_error(&sampled(&lab, "s")[1], &recorded_logits);
        assert!(apart < tolerance, "{name}: {apart}");
        // Each trace's prompt begins as the one before it does.
        lab.write_rows("last.jsonl", &recorded("traces.jsonl")[1..2]);
        let [among, alone] = [(TRACES, "among"), ("last.jsonl", "alone")].map(|(input, store)| {
            lab.ok(&format!("dump --model m --input `{input}` --store {store}"));
            numbers(&lab.value(store, "SELECT mean FROM pooled JOIN traces USING (trace_id) WHERE id = 'wrong' AND layer = 2 AND segment = 'reasoning' AND step IS NULL"))
        });
        assert!(distance(&among, &alone) < 1e-4, "{name}");
    }
}

#[test]
fn an_export_that_cannot_be_used_says_why() {
    let (lab, dump) = (lab("exports/genai"), "dump --model m --input in.jsonl --store s");
    lab.change("m/genai_config.json", |config| config["model"]["decoder"]["num_hidden_layers"] = 3.into());
    lab.refuses(dump, &["residual stream was not found", "3 blocks need 6", "candidates were: /model/"]);
    lab.write("m/model.onnx.data", "cut off");
    lab.refuses(dump, &["model.onnx.data", "cut short"]);
    lab.write("m/model.onnx", "cut off");
    lab.refuses(dump, &["model.onnx", "not a whole ONNX file"]);
    assert!(!lab.path("s").exists());
}

//! What a model is shown.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column};

/// Opens the reasoning itself, and drops that of past turns, as the R1 templates do.
const THINKING: &str = "{{ bos_token }}{% for turn in messages %}{{ turn.content.split('</think>')[-1] }}|{% endfor %}{{ '<think>\\n' }}";

fn dump(template: Value, rows: &[Value], flags: &str) -> Vec<Value> {
    let lab = Lab::new();
    lab.model("m", "tokenizer_config.json", |config| config["chat_template"] = template);
    lab.write_rows("in.jsonl", rows);
    lab.write_rows(
        "shots.jsonl",
        &[json!({"question": "E", "answer": "So.\n#### 1"}), json!({"question": "Q", "answer": "2"})],
    );
    lab.ok(&format!("dump --model m --input in.jsonl --store s {flags}"));
    let query = "SELECT prompt, truncated, answer, starts, reasoning FROM traces JOIN (
                     SELECT trace_id, count(*) FILTER (WHERE token_id = 0) AS starts,
                            string_agg(text, '' ORDER BY position) FILTER (WHERE segment = 'reasoning') AS reasoning
                     FROM tokens GROUP BY trace_id) t USING (trace_id) ORDER BY id";
    lab.sql("s", query)
}

fn responses(texts: &[&str]) -> Vec<Value> {
    texts.iter().map(|text| json!({"question": "Q", "response": text})).collect()
}

#[test]
fn a_template_that_opens_the_reasoning_opens_it_once() {
    let rows = dump(THINKING.into(), &responses(&["a</think>1", "<think>b</think>2", "c</think>3", "4"]), "");
    assert_eq!(
        column(&rows, "prompt"),
        json!(["<s>Q|<think>\n", "<s>Q|", "<s>Q|<think>\n", "<s>Q|<think>\n"])
    );
    assert_eq!(column(&rows, "reasoning"), json!(["a", "b", "c", "4"]));
    assert_eq!(column(&rows, "answer"), json!(["1", "2", "3", null]));
    assert_eq!(column(&rows, "truncated"), json!([false, false, false, true]));
}

#[test]
fn a_data_set_without_tags_is_not_read_as_open_reasoning() {
    let rows = dump(THINKING.into(), &responses(&["4"]), "");
    assert_eq!((&rows[0]["prompt"], &rows[0]["truncated"]), (&json!("<s>Q|"), &json!(false)));
    let rows = dump(THINKING.into(), &responses(&["4"]), "--think opened");
    assert_eq!((&rows[0]["prompt"], &rows[0]["truncated"]), (&json!("<s>Q|<think>\n"), &json!(true)));
}

#[test]
fn a_generated_response_that_never_closes_its_reasoning_is_truncated() {
    let questions: Vec<Value> = (0..8).map(|n| json!({"question": format!("Is {n} odd?")})).collect();
    let rows = dump(THINKING.into(), &questions, "--max-new-tokens 300");
    assert!(!rows.is_empty() && rows.iter().all(|row| row["truncated"] == true && row["answer"].is_null()));
}

#[test]
fn there_is_always_exactly_one_start_token() {
    let own = [json!({"prompt": "Raw:", "response": "1"}), json!({"prompt": "<s>Raw:", "response": "1"})];
    for (template, rows, prompts) in [
        (Value::Null, responses(&["1"]), json!(["<s>Q\n"])),
        (
            json!("{{ bos_token }}{{ bos_token }}{{ messages[0].content }}"),
            responses(&["1"]),
            json!(["<s>Q"]),
        ),
        (json!(THINKING), own.to_vec(), json!(["<s>Raw:", "<s>Raw:"])),
    ] {
        let rows = dump(template, &rows, "");
        assert_eq!(column(&rows, "prompt"), prompts);
        assert!(rows.iter().all(|row| row["starts"] == 1));
    }
}

#[test]
fn system_and_examples_come_first_and_never_give_the_question_away() {
    let template = "{% for turn in messages %}{{ turn.role }}:{{ turn.content }};{% endfor %}";
    let rows = dump(
        template.into(),
        &responses(&["1"]),
        "--system S --few-shot shots.jsonl --prompt `{question} \\boxed{}`",
    );
    assert_eq!(rows[0]["prompt"], "system:S;user:E \\boxed{};assistant:So.\n#### 1;user:Q \\boxed{};");
}

#[test]
fn other_tags_can_be_set() {
    let rows = dump(Value::Null, &responses(&["[[1]]2"]), "--think-open [[ --think-close ]]");
    assert_eq!((&rows[0]["reasoning"], &rows[0]["answer"]), (&json!("1"), &json!("2")));
}

#[test]
fn arguments_reach_the_template_and_render_as_in_transformers() {
    let template = "{%- if enable_thinking is defined and enable_thinking is false %}quick {% endif %}\
        {% generation %}{{ messages[0].content }}{%- endgeneration %} {{ tools | tojson }} {{ documents is none }}";
    let prompt = |flags: &str| dump(template.into(), &responses(&["1"]), flags)[0]["prompt"].clone();
    assert_eq!(prompt(""), "Q null True");
    let tools = r#"[{"name":"<é>, x","of":{},"n":[1,2]}]"#;
    let expected = r#"quick Q [{"name": "<é>, x", "of": {}, "n": [1, 2]}] True"#;
    assert_eq!(
        prompt(&format!("--template-arg enable_thinking=False --template-arg `tools={tools}`")),
        expected
    );

    // What Python's `json.dumps` gives for the same arguments.
    let template = "{{ x | tojson(indent=1, sort_keys=true) }} {{ x | tojson(true, separators=(',', ':')) }}";
    let rows = dump(template.into(), &responses(&["1"]), r#"--template-arg x={"b":"é","a":[1]}"#);
    assert_eq!(rows[0]["prompt"], "{\n \"a\": [\n  1\n ],\n \"b\": \"é\"\n} {\"b\":\"\\u00e9\",\"a\":[1]}");

    let lab = Lab::new();
    lab.write_rows("in.jsonl", &responses(&["1"]));
    assert!(lab.dump("s", "--template-arg enable_thinking=false").contains("reads enable_thinking"));
    lab.refuses("dump --model TINY --input in.jsonl --store s", &["--template-arg was"]);
}

#[test]
fn a_tokenizer_that_puts_a_space_first_adds_none_to_a_response_or_a_cue_and_drops_none_from_a_continuation() {
    let pieces =
        ["<s>", "</s>", "\n", "▁"].map(String::from).into_iter().chain(('!'..='~').map(String::from));
    // All ids that a random model may draw are words after a space.
    let words = ('!'..='~').map(|c| format!("▁{c}")).chain((0..144).map(|n| format!("▁w{n}")));
    let vocabulary: serde_json::Map<String, Value> =
        pieces.chain(words).zip(0..).map(|(piece, id)| (piece, json!(id))).collect();
    let space = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let lab = Lab::new();
    lab.model("m", "tokenizer.json", |tokenizer| {
        tokenizer["model"] = json!({"type": "BPE", "vocab": vocabulary, "merges": Vec::from_iter(('!'..='~').map(|c| json!(["▁", c])))});
        tokenizer["normalizer"] = json!({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, space(" ", "▁")]});
        tokenizer["pre_tokenizer"] = Value::Null;
        tokenizer["decoder"] = json!({"type": "Sequence", "decoders": [space("▁", " "), {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]});
    });
    lab.write_rows("in.jsonl", &[json!({"prompt": "Q:", "gold": "B", "steps": ["So"]})]);
    lab.write_rows("whole.jsonl", &[json!({"prompt": "Q:", "response": "So\nThe answer is B"})]);
    lab.ok("dump --model m --input in.jsonl --store s");
    lab.ok("dump --model m --input whole.jsonl --store whole");
    assert_eq!(
        lab.value("whole", "SELECT token_id FROM tokens WHERE step = 0 ORDER BY position"),
        vocabulary["S"]
    );
    lab.ok("measure s answers");
    let scored = &lab.sql("s", "SELECT tokens, answer_logprob FROM answers WHERE prefix = 1")[0];
    assert_eq!(scored["tokens"], 1);
    assert_close(
        &scored["answer_logprob"],
        &lab.value("whole", "SELECT logprob FROM tokens ORDER BY position DESC"),
        1e-4,
    );
    lab.ok("measure s rollouts --samples 10 --max-new-tokens 1");
    let starts = "SELECT count(*) FILTER (WHERE text ~ '^w[0-9]') AS joined, count(*) FILTER (WHERE text ~ '^ w[0-9]') > 0 AS apart FROM rollouts";
    assert_eq!(lab.sql("s", starts), [json!({"joined": 0, "apart": true})]);
}

#[test]
fn examples_show_an_options_letter_or_a_solution_by_any_spelling() {
    let lab = Lab::new();
    lab.model("m", "tokenizer_config.json", |config| config["chat_template"] = THINKING.into());
    lab.write_rows("in.jsonl", &responses(&["4"]));
    lab.write_rows("indexed.jsonl", &[json!({"question": "E", "choices": ["x", "y", "z"], "answer": 2})]);
    lab.write("columns.csv", "question,choice0,choice1,choice2,answer\nE,x,y,z,0\n");
    lab.write("worked.csv", "Problem,Solution,Answer\nE,So one.,1\n");
    let options = "E\nChoices:\n(A) x\n(B) y\n(C) z";
    for (file, question, solution) in
        [("indexed.jsonl", options, "C"), ("columns.csv", options, "A"), ("worked.csv", "E", "So one.")]
    {
        lab.ok(&format!("dump --model m --input in.jsonl --store {file}.store --few-shot {file}"));
        assert_eq!(
            lab.value(&format!("{file}.store"), "SELECT prompt FROM traces"),
            format!("<s>{question}|{solution}|Q|")
        );
    }
}

#[test]
fn the_bare_question_keeps_the_templates_arguments() {
    let lab = Lab::new();
    lab.model("m", "tokenizer_config.json", |config| {
        config["chat_template"] = "{{ messages[-1].content }} {{ mood }}:".into()
    });
    lab.write_rows("in.jsonl", &[json!({"question": "Q", "response": "So 4.", "answer": 4})]);
    lab.ok("dump --model m --input in.jsonl --store s --template-arg mood=calm");
    let [prompt, question] = ["prompt", "question"].map(|layout| {
        lab.ok(&format!("measure s answers --layout {layout} --run {layout}"));
        lab.value("s", &format!("SELECT sum(answer_logprob) FROM answers WHERE run = '{layout}'"))
    });
    assert_close(&question, &prompt, 1e-6);
}

//! The inputs in tests/data/cases, each of a kind that is easy to misread.

use std::path::Path;

use serde_json::{Value, json};

use crate::lab::{CASES, Lab, column, json_lines, recorded};

#[test]
fn every_answer_gets_its_verdict() {
    let (lab, mut misjudged) = (Lab::new(), Vec::new());
    for mut case in [recorded("cases/grading.jsonl"), recorded("cases/grading-more.jsonl")].concat() {
        let right = case.as_object_mut().unwrap().remove("right").unwrap();
        lab.write_rows("in.jsonl", std::slice::from_ref(&case));
        if lab.rows("preview in.jsonl")[0]["correct"] != right {
            misjudged.push(case);
        }
    }
    assert!(misjudged.is_empty(), "{misjudged:#?}");
}

#[test]
fn every_layout_is_read_as_its_tool_meant_it() {
    let (lab, folder) = (Lab::new(), Path::new(CASES).join("layouts"));
    let names =
        std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = Vec::from_iter(names.filter(|name| !name.contains(".expected.") && name != "gpqa.csv"));
    assert_eq!(names.len(), 12);
    for name in names {
        let expected = folder.join(&name).with_extension("expected.jsonl");
        let expected = json_lines(&std::fs::read_to_string(expected).unwrap());
        let read = lab.rows(&format!("preview CASES/layouts/{name}"));
        for key in expected[0].as_object().unwrap().keys() {
            assert_eq!(column(&read, key), column(&expected, key), "{key} of {name}");
        }
    }
}

#[test]
fn options_that_list_the_right_one_apart_are_shuffled_the_same_way_each_time() {
    let lab = Lab::new();
    let right_option = |row: &Value| {
        let start = format!("({}) ", row["gold"].as_str().unwrap());
        row["question"]
            .as_str()
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix(&start))
            .unwrap()
            .to_owned()
    };
    let read = lab.rows("preview CASES/layouts/gpqa.csv");
    assert_eq!(Vec::from_iter(read.iter().map(right_option)), ["Jupiter", "Mercury"]);
    assert_eq!(read, lab.rows("preview CASES/layouts/gpqa.csv"));

    let header = "Question,Correct Answer,Incorrect Answer 1,Incorrect Answer 2,Incorrect Answer 3\n";
    lab.write(
        "many.csv",
        String::from_iter((0..400).map(|n| format!("{}Q{n}?,yes,x,y,z\n", if n == 0 { header } else { "" }))),
    );
    let read = lab.rows("preview many.csv");
    assert!(read.iter().all(|row| right_option(row) == "yes"));
    for letter in ["A", "B", "C", "D"] {
        assert!((70..130).contains(&read.iter().filter(|row| row["gold"] == letter).count()), "{letter}");
    }
}

#[test]
fn files_of_the_usual_tools_are_read_whole() {
    let lab = Lab::new();
    for (source, verdicts) in [
        ("mixed_think.jsonl", json!([true, true, true])),
        ("pandas_lists.csv", json!([true, true, false, false, false, true])),
        ("pandas_default.json", json!([true, false, true])),
        ("python_nan.jsonl", json!([true])),
        ("hfds", json!([true, false, true])),
        ("mixdir", json!([true, false, true, true, false, true])),
    ] {
        assert_eq!(
            column(&lab.rows(&format!("preview CASES/traps/{source}")), "correct"),
            verdicts,
            "{source}"
        );
    }
    assert!(lab.both("preview CASES/traps/hfds").1.contains("state.json"));
}

#[test]
fn a_doubtful_reading_is_refused_with_the_flag_that_settles_it() {
    let lab = Lab::new();
    for (source, parts, flags) in [
        (
            "traps/unknown_resp.jsonl",
            &["'rollout_text'", "--generate-missing"][..],
            "--field response=rollout_text",
        ),
        (
            "traps/response_under_model_name.json",
            &["some-reasoner (question)"],
            "--field `response=some-reasoner (question)`",
        ),
        ("traps/label_is_gold.jsonl", &["--field gold=label", "--field correct=label"], "--field gold=label"),
        ("traps/final_answer.jsonl", &["--field answer=final_answer"], "--field answer=final_answer"),
        ("traps/two_lists.json", &["'examples'", "'results'", "--rows"], "--rows results"),
        ("api/samples_stripped_thinking.jsonl", &["removed the reasoning", "--think none"], "--think none"),
    ] {
        lab.refuses(&format!("preview CASES/{source}"), parts);
        lab.refuses(&format!("dump --model TINY --store s --input CASES/{source}"), parts);
        let read = lab.rows(&format!("preview CASES/{source} {flags}"));
        assert!(!read.is_empty() && read.iter().all(|row| row["response"].is_string()), "{source}");
    }
    assert!(!lab.path("s/traces").exists());
}

#[test]
fn an_apis_endings_refusals_and_instructions_are_kept() {
    let lab = Lab::new();
    let read = |name: &str| lab.rows(&format!("preview CASES/api/{name}_output.jsonl")).remove(0);
    assert_eq!(
        [&read("filter")["truncated"], &read("window")["truncated"], &read("redacted")["truncated"]],
        [true, true, false]
    );
    assert_eq!((&read("redacted")["answer"], &read("refusal")["correct"]), (&json!("4"), &json!(false)));
    lab.ok("dump --model TINY --input CASES/api/instr_output.jsonl --store s");
    let instructions = recorded("cases/api/instr_input.jsonl")[0]["body"]["instructions"].clone();
    let prompt = lab.value("s", "SELECT prompt FROM traces");
    let (system, _) = prompt.as_str().unwrap().split_once(instructions.as_str().unwrap()).unwrap();
    assert!(system.contains("system") && !system.contains("2+2"), "{prompt}");
}

#[test]
fn an_empty_response_is_wrong_and_a_missing_one_is_only_counted() {
    let lab = Lab::new();
    let counts = |name: &str, flags: &str| {
        let store = format!("{name}{}", flags.len());
        lab.ok(&format!("dump --model TINY --input CASES/traps/{name}.jsonl --store {store} {flags}"));
        let row = lab.rows(&format!("table {store} --of accuracy")).remove(0);
        let own = lab.value(&store, "SELECT count(*) FROM traces WHERE generator = 'tiny-llama'");
        json!([row["accuracy"], row["n"], row["skipped"], own])
    };
    assert_eq!(counts("empty_response", ""), json!([0.5, 4, 2, 0]));
    assert_eq!(counts("null_response", ""), json!([1.0, 3, 1, 0]));
    assert_eq!(counts("null_response", "--generate-missing --max-new-tokens 2"), json!([0.75, 4, 0, 1]));
}

#[test]
fn corrections_apply_to_later_traces_and_never_go_by_row_numbers() {
    let lab = Lab::new();
    let dump = "dump --model TINY --input CASES/traps/sums.jsonl --store s";
    lab.ok(&format!("{dump} --limit 4"));
    lab.ok("grade s --gold CASES/traps/sums_gold.csv");
    lab.ok(dump);
    assert_eq!(lab.value("s", "SELECT count(*) FROM traces WHERE correct"), 8);

    lab.ok("dump --model TINY --input CASES/traps/noid.jsonl --store n");
    lab.refuses("grade n --gold CASES/traps/gold_from_1.csv", &["had no ids", "--row-numbers"]);
    assert_eq!(lab.value("n", "SELECT count(gold) FROM traces"), 0);
    lab.write("from_0.csv", "id,answer\n0,1\n1,2\n2,3\n3,4\n");
    lab.ok("grade n --gold from_0.csv --row-numbers");
    assert_eq!(lab.value("n", "SELECT count(*) FROM traces WHERE correct"), 4);
}

#[test]
fn what_is_not_read_is_named() {
    let lab = Lab::new();
    lab.write_rows("folder/a.jsonl", &[json!({"question": "Q", "right_option": "B", "response": "B"})]);
    lab.write("folder/notes.txt", "Nothing.");
    let said = lab.both("preview folder").1;
    assert!(said.contains("notes.txt") && said.contains("gold=right_option"), "{said}");
    lab.write("rows.pkl", b"\x80\x04\x95\x05\0\0\0\0\0\0\0]\x94.");
    lab.refuses("preview rows.pkl", &["rows.pkl", "pickle"]);
}

#[test]
fn a_dump_reports_the_labels_that_disagree() {
    let lab = Lab::new();
    let row = |question: &str, response: &str| json!({"question": question, "answer": 1, "response": response, "correct": true});
    lab.write_rows("in.jsonl", &[row("P", "1"), row("Q", "2")]);
    assert!(lab.dump("s", "").contains("1 of 2 given labels disagree"));
}

#[test]
fn any_alias_of_the_gold_answer_is_right_and_large_integers_are_exact() {
    let lab = Lab::with_store(&["NYC", "Boston"].map(|city| json!({"question": format!("Is it {city}?"), "answer": "New York", "aliases": ["NYC"], "response": format!("The answer is {city}.")})), "");
    lab.ok("grade s");
    assert_eq!(
        column(&lab.sql("s", "SELECT correct FROM traces ORDER BY id"), "correct"),
        json!([true, false])
    );
    let row = |last: u8| {
        format!(
            r#"{{"question": "Q", "answer": 123456789012345678901, "response": "12345678901234567890{last}"}}"#
        )
    };
    lab.write("big.jsonl", [row(1), row(2)].join("\n"));
    assert_eq!(column(&lab.rows("preview big.jsonl"), "correct"), json!([true, false]));
}

#[test]
fn a_conversation_an_echoed_prompt_and_the_parts_of_a_message_are_one_response() {
    let (lab, examples) = (Lab::new(), "Q: 1 + 1?\nA: The answer is 2.\n\nQ: 3 + 4?\nA:");
    let turns =
        json!([{"role": "user", "content": "Is it 7?"}, {"role": "assistant", "content": "It is 8."}]);
    let parts = json!([{"type": "thinking", "thinking": "It is 7."}, {"type": "text", "text": "It is "}, {"type": "text", "text": "8."}]);
    lab.write_rows(
        "in.jsonl",
        &[
            json!({"question": "Q", "generated_text": turns}),
            json!({"question": "Q", "response": parts}),
            json!({"prompt": examples, "generated_text": format!("{examples} The answer is 8.")}),
            json!({"prompt": "Q", "text": "It is 8", "meta_info": {"finish_reason": {"type": "length"}}}),
            json!({"question": "Q", "response": "It is 8", "finish_reason": "FinishReason.MAX_TOKENS"}),
            json!({"question": "Q", "response": null, "error": "429"}),
        ],
    );
    let (rows, said) = lab.both("preview in.jsonl --format json");
    assert_eq!(column(&json_lines(&rows), "answer"), json!(["8", "8", "8", null, null, null]));
    assert!(said.contains("0 to generate") && said.contains("2 truncated"), "{said}");

    let both = json!({"instruction": "Q", "answer": 7, "output": "The answer is 7.", "prediction": "The answer is 8."});
    lab.write_rows("both.jsonl", &[both]);
    lab.refuses("preview both.jsonl", &["'output'", "response=prediction"]);
    assert_eq!(lab.rows("preview both.jsonl --field response=prediction")[0]["correct"], false);
}

//! The shapes in which benchmarks and other tools write their rows.

use serde_json::{Value, json};

use crate::lab::{Lab, column};

fn preview(rows: &[Value]) -> Vec<Value> {
    let lab = Lab::new();
    lab.write_rows("in.jsonl", rows);
    lab.rows("preview in.jsonl")
}

/// Each row of the preview must have the fields of its expected object.
#[track_caller]
fn assert_reads(rows: &[Value], expected: &[Value]) {
    let pick = |(row, expected): (&Value, &Value)| -> Value {
        expected.as_object().unwrap().keys().map(|key| (key.clone(), row[key].clone())).collect()
    };
    let read = preview(rows);
    assert_eq!(read.len(), expected.len());
    assert_eq!(read.iter().zip(expected).map(pick).collect::<Vec<_>>(), expected);
}

#[test]
fn names_that_mean_one_thing_or_another() {
    assert_reads(
        &[
            json!({"question": "Q", "answer": "Add.\n#### 1,200", "model_answer": "It is 1200."}),
            json!({"problem": "Q", "solution": "So \\boxed{2}", "answer": "2", "unique_id": "u"}),
            json!({"problem": "Q", "solution": "So 3", "answer": "2", "is_correct": "yes"}),
            json!({"input": "Q", "steps": ["a", "b"], "target": "4", "answer": "5", "mistake_index": null}),
            json!({"ID": "c-1", "Body": "Two cats.", "Question": "How many?", "Answer": 2.0}),
            json!({"Question": "Q", "Answer": 1.42, "Answer_type": "float", "Picture": null, "response": "1.41"}),
            json!({"Question": "Left out", "Answer": 1, "Picture": "images/1.png"}),
            json!({"question": "Q", "answer": 1, "response": "2", "label": 1}),
            json!({"question": "Q", "final_answer": ["$2$"], "cot": "hm", "output": "2", "stop_reason": 1}),
            json!({"question": "Q", "responses": "[\"1\", \"2\"]"}),
        ],
        &[
            json!({"id": "0", "gold": "1200", "correct": true}),
            json!({"id": "u", "gold": "2", "response": null, "correct": null}),
            json!({"answer": "3", "correct": true, "graded": false}),
            json!({"gold": "4", "answer": "5", "correct": false, "faulty": [false, false]}),
            json!({"id": "c-1", "question": "Two cats. How many?", "gold": "2"}),
            json!({"correct": true}),
            json!({"id": "7", "correct": true}),
            json!({"gold": "2", "reasoning": "hm", "correct": true}),
            json!({"response": "1"}),
            json!({"response": "2"}),
        ],
    );
}

#[test]
fn step_labels_count_from_their_own_base_and_end_at_the_first_error() {
    let completion = |text: &str, rating: i32| json!({"text": text, "rating": rating});
    assert_reads(
        &[
            json!({"problem": "Q", "steps": ["a", "b", "c"], "label": 1, "final_answer_correct": true}),
            json!({"problem": "Q", "steps": ["a"], "label": -1, "final_answer_correct": false}),
            json!({"question": "Q", "model_output_steps": ["a", "b"], "model_output_solution_first_error_step": 1}),
            json!({"problem": "Q", "steps": ["a"]}),
            json!({"generation": 3, "question": {"problem": "Q", "ground_truth_answer": "1", "pre_generated_steps": ["a", "b", "# Answer\n\n2"]},
                   "label": {"steps": [{"completions": [completion("a", 0)]}, {"completions": [completion("b", -1), completion("x", 1)]}]}}),
            json!({"generation": null, "question": {"problem": "Q", "ground_truth_answer": "1"}, "label": {"steps": [
                   {"completions": [completion("x", -1), completion("a", 1)], "chosen_completion": 1},
                   {"completions": [completion("y", -1)], "chosen_completion": null, "human_completion": {"text": "So 1"}}]}}),
        ],
        &[
            json!({"response": "a\nb\nc", "steps": ["a\n", "b\n", "c"], "faulty": [false, true, null], "correct": true}),
            json!({"faulty": [false], "correct": false}),
            json!({"faulty": [true, null]}),
            json!({"faulty": [null], "correct": null}),
            json!({"faulty": [false, true, null], "answer": "2", "correct": false}),
            json!({"response": "a\nSo 1", "faulty": [false, false], "correct": true}),
        ],
    );
}

#[test]
fn several_responses_in_a_row() {
    assert_reads(
        &[
            json!({"question": "Q", "ground_truth": "x\nA: 1", "small": {"solution": "A: 2", "is_correct": false}, "large": {"solution": "A: 1", "is_correct": true}}),
            json!({"question": "R", "responses": ["1", "2"], "correct": [true, false], "model": "m"}),
        ],
        &[
            json!({"id": "0", "generator": "small", "gold": "1", "correct": false}),
            json!({"id": "0", "generator": "large", "correct": true}),
            json!({"id": "1", "generator": "m", "response": "1", "correct": true}),
            json!({"id": "1", "generator": "m", "response": "2", "correct": false}),
        ],
    );
}

#[test]
fn chats_and_thinking_in_a_field_of_its_own() {
    let user = json!({"role": "user", "content": [{"type": "text", "text": "Q"}]});
    assert_reads(
        &[
            json!({"messages": [{"role": "system", "content": "S"}, user, {"role": "assistant", "content": "1", "reasoning_content": "hm 2"}]}),
            json!({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "3"}]}),
            json!({"problem": "Q", "message_thinking": "hm", "message_content": "4", "gtruth_answer": "4"}),
            json!({"question": "Q", "reasoning_content": "maybe 5", "content": null, "answer": 5}),
            json!({"question": "Q", "response": "6", "finish_reason": "length", "answer": 6}),
            json!({"messages": [user]}),
            json!({"question": "Q", "response": "6", "truncated": 1}),
            json!({"question": "Q", "response": "6", "stop_reason": "1"}),
        ],
        &[
            json!({"question": "Q", "response": "<think>hm 2</think>1", "reasoning": "hm 2", "answer": "1"}),
            json!({"question": "Q", "answer": "3", "truncated": false}),
            json!({"reasoning": "hm", "correct": true}),
            json!({"reasoning": "maybe 5", "truncated": true, "answer": null, "correct": false}),
            json!({"truncated": true, "correct": false}),
            json!({"question": "Q", "response": null}),
            json!({"truncated": true}),
            json!({"truncated": false}),
        ],
    );
}

#[test]
fn a_response_logged_under_two_filters_is_one_trace() {
    let logged = |id: u32, filter: &str, matched: f64| {
        json!({"doc_id": id, "doc": {"question": "Q", "answer": "x #### 7"}, "target": "x #### 7", "filter": filter, "exact_match": matched,
               "arguments": {"gen_args_0": {"arg_0": "Question: Q\nAnswer:"}}, "resps": [["It is 7."]], "filtered_resps": ["7"]})
    };
    assert_reads(
        &[
            logged(4, "strict", 0.0),
            logged(5, "strict", 0.0),
            logged(4, "flexible", 1.0),
            logged(5, "flexible", 0.0),
        ],
        &[
            json!({"id": "4", "question": "Q", "gold": "7", "correct": true}),
            json!({"id": "5", "correct": true}),
        ],
    );
}

#[test]
fn batch_results_find_their_requests_in_any_order() {
    let lab = Lab::new();
    let request = |id: &str| json!({"custom_id": id, "body": {"model": "m", "messages": [{"role": "user", "content": format!("Q{id}")}]}});
    let result = |id: &str| json!({"id": "x", "custom_id": id, "response": {"body": {"choices": [{"message": {"role": "assistant", "content": format!("R{id}")}}]}}});
    lab.write_rows("job/a_input.jsonl", &["1", "2", "3"].map(request));
    lab.write_rows(
        "job/a_output.jsonl",
        &[result("2"), json!({"custom_id": "3", "response": null, "error": {"code": 500}}), result("1")],
    );
    for source in ["job", "job/a_output.jsonl", "job/a_output.jsonl job/a_input.jsonl"] {
        let rows = lab.rows(&format!("preview {source}"));
        assert_eq!(column(&rows, "question"), json!(["Q1", "Q2", "Q3"]));
        assert_eq!(column(&rows, "response"), json!(["R1", "R2", ""]));
    }
    lab.write_rows("lone.jsonl", &[result("1")]);
    lab.refuses("preview lone.jsonl", &["has no request"]);
}

#[test]
fn a_thought_anchors_folder() {
    let lab = Lab::new();
    let write = |name: &str, value: Value| {
        lab.write(
            &format!("anchors/big-model/correct_base_solution/problem_1/{name}.json"),
            value.to_string(),
        )
    };
    write("problem", json!({"problem": "Q", "gt_answer": "\\frac12", "level": "Level 5"}));
    let solution = "One. Two.\n</think>\\boxed{0.5}";
    write(
        "base_solution",
        json!({"prompt": "Q<think>\n", "solution": solution, "full_cot": format!("Q<think>\n{solution}"), "answer": "0.5", "is_correct": true}),
    );
    write(
        "chunks_labeled",
        json!([{"chunk": "One.", "accuracy": 0.25, "function_tags": ["plan"]}, {"chunk": "Two.", "accuracy": 1.0}]),
    );
    lab.ok("dump --model TINY --input anchors --store s");
    let steps = lab.sql("s", "SELECT prompt, generator, text, category, steps.fields['accuracy'] AS accuracy FROM steps JOIN traces USING (trace_id) ORDER BY step");
    assert_eq!(
        steps[0],
        json!({"prompt": "<s>Q<think>\n", "generator": "big-model", "text": "One. ", "category": "plan", "accuracy": "0.25"})
    );
    assert_eq!(steps[1]["text"], "Two.\n");
}

#[test]
fn a_gold_option_becomes_its_letter() {
    let golds = |rows: &[Value]| column(&preview(rows), "gold");
    let listed = |gold: Value| json!({"question": "Q", "choices": ["x", "y", "z"], "answer": gold});
    assert_eq!(golds(&[listed(1.into()), listed(2.into())]), json!(["B", "C"]));
    assert_eq!(golds(&[listed(1.into()), listed(3.into())]), json!(["A", "C"]));
    assert_eq!(golds(&[listed("z".into())]), json!(["C"]));
    assert_eq!(golds(&[json!({"en": "Q\n(A) x\n(B) y", "answer": "1"})]), json!(["A"]));
    assert_eq!(
        golds(&[
            json!({"question": "Q", "choices": {"label": ["1", "2"], "text": ["x", "y"]}, "answerKey": "2"})
        ]),
        json!(["B"])
    );
    let open = json!({"question": "Open", "answer": "2"});
    assert_eq!(golds(&[json!({"question": "Q\nA. x\nB. y", "answer": "2"}), open]), json!(["2", "2"]));

    let lab = Lab::new();
    lab.write_rows("in.jsonl", &[json!({"question": "Q", "choices": [2, 1, 0], "answer": 2})]);
    lab.refuses("preview in.jsonl", &["--choice-gold"]);
    assert_eq!(lab.rows("preview in.jsonl --choice-gold text")[0]["gold"], "A");
}

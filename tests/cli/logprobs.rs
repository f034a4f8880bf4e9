//! `import` of log-probabilities alone, as APIs and vLLM give them.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column, line};

/// Each token of the response "So 5", with its log-probability and that of the likeliest token.
const TOKENS: [(&str, f64, f64); 3] = [("So", -0.5, -0.5), (" ", -2.0, -0.25), ("5", -0.125, -0.125)];
const IMPORT: &str = "import --model an-api --input in.jsonl --store";

fn likeliest(token: &'static str, own: f64, best: f64) -> &'static str {
    if own == best { token } else { "?" }
}

fn chat(scale: f64) -> Value {
    let token = |(token, own, best): (&'static str, f64, f64)| json!({"token": token, "logprob": scale * own, "top_logprobs": [{"token": likeliest(token, own, best), "logprob": scale * best}]});
    json!({"content": TOKENS.map(token)})
}

#[test]
fn every_form_gives_the_scores_worked_by_hand() {
    let completion = json!({
        "tokens": TOKENS.map(|own| own.0), "token_logprobs": TOKENS.map(|own| own.1),
        "top_logprobs": TOKENS.map(|(token, own, best)| json!({likeliest(token, own, best): best})),
    });
    let offline = TOKENS.map(|(token, own, best)| {
        let mut ids =
            json!({"9": {"decoded_token": token, "logprob": own, "rank": if own == best { 1 } else { 4 }}});
        if own != best {
            ids["3"] = json!({"decoded_token": "?", "logprob": best, "rank": 1});
        }
        ids
    });
    let choice = json!({"message": {"role": "assistant", "content": "So 5"}, "finish_reason": "stop", "logprobs": chat(1.0)});
    let rows = [
        json!({"question": "Q", "answer": 5, "response": {"object": "chat.completion", "choices": [choice]}}),
        json!({"question": "Q", "answer": 5, "response": "So 5", "logprobs": chat(1.0)}),
        json!({"question": "Q", "answer": 5, "response": "So 5", "logprobs": completion}),
        json!({"question": "Q", "answer": 5, "response": "So 5", "logprobs": offline}),
    ];
    let lab = Lab::new();
    for (store, row) in rows.into_iter().enumerate() {
        lab.write_rows("in.jsonl", &[row]);
        lab.ok(&format!("{IMPORT} {store}"));
        let scores = lab
            .sql(&store.to_string(), "SELECT method, value FROM scores WHERE value IS NOT NULL ORDER BY 1");
        assert_eq!(column(&scores, "method"), json!(["length", "logprob", "max_prob"]), "{store}");
        let max_prob = ((-0.5f64).exp() + (-0.25f64).exp() + (-0.125f64).exp()) / 3.0;
        for (method, expected) in [("length", -3.0), ("logprob", -0.875), ("max_prob", max_prob)] {
            assert_close(&line(&scores, method)["value"], &json!(expected), 1e-6);
        }
    }
}

#[test]
fn tables_have_the_scores_that_log_probabilities_allow() {
    let row = |n: u32| json!({"question": format!("Q{n}"), "answer": 5 + n / 30, "response": "So 5", "logprobs": chat(1.0 + f64::from(n))});
    let lab = Lab::new();
    lab.write_rows("in.jsonl", &Vec::from_iter((0..60).map(row)));
    lab.ok(&format!("{IMPORT} s --limit 20"));
    lab.ok(&format!("{IMPORT} s"));
    let logprob = line(&lab.rows("table s"), "logprob");
    assert_eq!(
        (&logprob["n"], &logprob["auroc"], &logprob["auroc_diff"]),
        (&json!(60), &json!(1.0), &json!(0.5))
    );
    assert_eq!(logprob["baseline"], "length");
    // Two stores share the wide layout's headings, and so their baseline.
    lab.dump("dumped", "--keep traces");
    assert!(lab.rows("table dumped s --layout wide").iter().all(|row| row["baseline"] == "length"));
    lab.ok("report s");
    assert_eq!(lab.both("check s").1, "");
}

#[test]
fn the_tokens_that_count_are_those_that_spell_the_response() {
    let cases: [(&str, &[&[u8]], u32); 6] = [
        ("42", &[b"4", b"2", b"<|im_end|>"], 2),
        ("42", &[b"4", b"2", b"", b"\n\n"], 2),
        ("42\n", &[b"4", b"2", b"\n", b"\n"], 3),
        ("e\u{301}e\u{301} 42", &[b"e", b"\xcc\x81", b"e", b"\xcc\x81", b" 4", b"2"], 6),
        ("4\u{2208}", &[b"4", b"\xe2\x88", b"\x88", b""], 3),
        ("4 \u{fffd}", &[b"4", b" ", b"\xe2\x88"], 2),
    ];
    let row = |(id, (response, tokens, _)): (usize, &(&str, &[&[u8]], u32))| {
        let logprobs = Vec::from_iter(tokens.iter().map(|bytes| json!({"bytes": bytes, "logprob": -1})));
        json!({"id": id, "question": format!("Q{id}"), "response": response, "logprobs": logprobs})
    };
    let (lab, mut rows) = (Lab::new(), Vec::from_iter(cases.iter().enumerate().map(row)));
    rows[0]["logprobs"][1]["logprob"] = (-9999).into();
    lab.write_rows("in.jsonl", &rows);
    assert!(lab.both(&format!("{IMPORT} s")).1.contains("very unlikely token"));
    let traces = lab.sql("s", "SELECT response_tokens FROM traces ORDER BY id");
    assert_eq!(column(&traces, "response_tokens"), json!(cases.map(|case| case.2)));
    assert_eq!(lab.value("s", "SELECT count(value) FROM scores WHERE method = 'logprob'"), 5);
}

#[test]
fn log_probabilities_that_do_not_fit_their_response_are_refused() {
    let lab = Lab::new();
    for (response, logprobs, cause) in [
        ("So 6", chat(1.0), "not its whole response"),
        ("So 5", chat(-1.0), "no log-probability"),
        ("So 5", json!({"other": 1}), "no list of tokens"),
    ] {
        lab.write_rows("in.jsonl", &[json!({"question": "Q", "response": response, "logprobs": logprobs})]);
        lab.refuses(&format!("{IMPORT} s"), &["trace '0'", cause]);
    }
    assert!(!lab.path("s").exists());
}

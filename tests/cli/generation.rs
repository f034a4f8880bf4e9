//! Responses that the model writes.

use serde_json::{Value, json};

use crate::lab::{Lab, column, recorded, sums};

pub fn sampled(lab: &Lab, store: &str) -> Vec<Value> {
    let ids = "SELECT id, sample, array_agg(token_id ORDER BY position) AS ids FROM tokens JOIN traces USING (trace_id)
               WHERE segment <> 'prompt' GROUP BY id, sample ORDER BY id, sample";
    lab.sql(store, ids)
}

pub fn assert_greedy(lab: &Lab, store: &str, reference: &str) {
    let mut expected = recorded(reference);
    expected.sort_by_key(|row| row["id"].to_string());
    assert_eq!(column(&sampled(lab, store), "ids"), column(&expected, "greedy"));
    let at_limit = "SELECT bool_and(truncated = (response_tokens = 24) AND (answer IS NULL OR NOT truncated)) FROM traces";
    assert_eq!(lab.value(store, at_limit), true);
}

#[test]
fn greedy_responses_are_those_of_transformers_in_any_batch() {
    let lab = Lab::new();
    for batch in [1, 3, 64] {
        lab.ok(&format!("dump --model TINY --input TRACES --store {batch} --generate --max-new-tokens 24 --batch-size {batch} --chunk 16 --precision f32"));
        assert_greedy(&lab, &batch.to_string(), "tiny-llama.jsonl");
    }
}

#[test]
fn a_seed_gives_the_same_samples_whatever_the_batch() {
    let flags = "--generate --samples 3 --max-new-tokens 40 --top-p 0.95 --top-k 50 --temperature 0.9";
    let lab = Lab::with_store(&sums(20), &format!("{flags} --seed 1"));
    lab.dump("small", &format!("{flags} --seed 1 --batch-size 5 --workers 3"));
    lab.dump("reseeded", &format!("{flags} --seed 2"));
    assert_eq!(sampled(&lab, "s"), sampled(&lab, "small"));
    assert_ne!(sampled(&lab, "s"), sampled(&lab, "reseeded"));
    assert_eq!(lab.value("s", "SELECT count(*) = 60 AND count(DISTINCT response) > 50 FROM traces"), true);
}

#[test]
fn reading_a_store_again_keeps_its_tokens_and_gives_its_states() {
    let lab =
        Lab::with_store(&sums(20), "--generate --samples 2 --max-new-tokens 60 --logits --system Hello");
    lab.ok("dump --model TINY --input s --store again --split sentence --logits");
    assert_eq!(sampled(&lab, "s"), sampled(&lab, "again"));
    let traces = "SELECT * FROM traces ORDER BY trace_id";
    assert_eq!(lab.sql("s", traces), lab.sql("again", traces));
    let query = "SELECT (SELECT max(distance(a.state, b.state) / norm(a.state)) FROM hidden a JOIN o.hidden b USING (trace_id, layer, position)) AS states,
                 (SELECT max(distance(a.logits, b.logits) / norm(a.logits)) FROM logits a JOIN o.logits b USING (trace_id, position)) AS logits,
                 (SELECT max(abs(a.logprob - b.logprob)) / 10 FROM tokens a JOIN o.tokens b USING (trace_id, position)) AS logprob";
    let errors = &lab.rows(&format!("sql s `{query}` --attach o=again"))[0];
    assert!(errors.as_object().unwrap().values().all(|error| error.as_f64().unwrap() < 1e-4), "{errors}");

    // The same texts, tokenised afresh, are other tokens: so the ones above were the sampled ones.
    lab.write_rows("in.jsonl", &lab.sql("s", "SELECT id, question, response FROM traces WHERE sample = 0"));
    lab.dump("afresh", "");
    let total = "SELECT sum(response_tokens) FROM traces WHERE sample = 0";
    assert_ne!(lab.value("afresh", total), lab.value("s", total));
}

#[test]
fn a_stop_string_ends_a_response_before_it() {
    let lab = Lab::with_store(&sums(20), "--generate --max-new-tokens 60");
    let query = "SELECT response, truncated FROM traces ORDER BY trace_id";
    let whole = lab.sql("s", query);
    lab.dump("stopped", "--generate --max-new-tokens 60 --stop e --stop 4");
    let mut stops = 0;
    for (whole, stopped) in whole.iter().zip(lab.sql("stopped", query)) {
        let text = whole["response"].as_str().unwrap();
        let end = text.find(['e', '4']);
        stops += usize::from(end.is_some());
        assert_eq!(
            stopped,
            end.map_or(whole.clone(), |end| json!({"response": text[..end], "truncated": false}))
        );
    }
    assert!(stops > 5);
    let counted = "SELECT (SELECT count(*) FROM hidden WHERE layer = 0) = sum(response_tokens) FROM traces WHERE skipped IS NULL";
    assert_eq!(lab.value("stopped", counted), true);
}

#[test]
fn generation_ends_at_the_models_context() {
    let lab = Lab::new();
    lab.model("short", "config.json", |config| config["max_position_embeddings"] = 32.into());
    lab.ok("dump --model short --input TRACES --store s --generate");
    let rows = lab.sql(
        "s",
        "SELECT prompt_tokens + response_tokens AS total, truncated FROM traces WHERE skipped IS NULL",
    );
    assert_eq!(rows, [json!({"total": 32, "truncated": true}), json!({"total": 32, "truncated": true})]);
}

#[test]
fn only_missing_responses_are_generated() {
    let mut rows = sums(2);
    rows[1]["response"] = Value::Null;
    let lab = Lab::with_store(&rows, "--max-new-tokens 8");
    assert_eq!(
        column(&lab.sql("s", "SELECT generator FROM traces ORDER BY id"), "generator"),
        json!([null, "tiny-llama"])
    );
}

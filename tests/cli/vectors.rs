//! SQL's vector arithmetic, principal components and texts of tokens.

use serde_json::json;

use crate::lab::{Lab, assert_close, numbers, sums};

#[test]
fn vectors_are_added_subtracted_and_scaled() {
    let lab = Lab::with_store(&sums(3), "--keep tokens");
    assert_eq!(lab.value("s", "SELECT 2 * ([1, 2] + [0.5, 0.5]) - [4, 8] / 4"), json!([2.0, 3.0]));
    assert_eq!(lab.value("s", "SELECT [1, 2] / 0"), json!(null));
    lab.refuses("sql s `SELECT [1, 2] + [1, 2, 3]`", &["length"]);
    for (vectors, table) in [("mean AS a, last AS b", "pooled"), ("state AS a, state * -3 AS b", "hidden")] {
        let query = format!(
            "SELECT sum(norm(a - b)) AS ours, sum(distance(a, b)) AS expected FROM (SELECT {vectors} FROM {table}) v"
        );
        let row = &lab.sql("s", &query)[0];
        assert!(row["expected"].as_f64() > Some(1.0));
        assert_close(&row["ours"], &row["expected"], 1e-6);
    }
}

#[test]
fn principal_components_worked_by_hand_and_of_stored_states() {
    let lab = Lab::with_store(&sums(12), "");
    // About their mean (1, 1, 7), the points lie at ±10 along (0.6, 0.8, 0) and at ±5 along (0.8, −0.6, 0).
    let points = "(VALUES ([7, 9, 7]), ([-5, -7, 7]), ([5, -2, 7]), ([-3, 4, 7])) AS p(v)";
    let row = &lab.sql(
        "s",
        &format!(
            "SELECT principal_components(v, 3) AS axes, explained_variance(v, 3) AS shares FROM {points}"
        ),
    )[0];
    let ours = [&row["axes"][0], &row["axes"][1], &row["shares"]].map(numbers).concat();
    let expected = [0.6, 0.8, 0.0, 0.8, -0.6, 0.0, 0.8, 0.2];
    assert_eq!((ours.len(), row["axes"].as_array().unwrap().len()), (expected.len(), 2));
    ours.iter().zip(expected).for_each(|(ours, expected)| assert_close(&json!(ours), &json!(expected), 1e-9));

    // The variance along the first component is its share of the whole, with fewer vectors than dimensions and with more.
    for rows in ["segment = 'prompt'", "true"] {
        let query = format!(
            "WITH v AS (SELECT mean FROM pooled WHERE layer = 3 AND {rows}),
             c AS (SELECT principal_components(mean, 2)[1] AS axis, explained_variance(mean, 2)[1] AS share, vector_mean(mean) AS centre FROM v)
             SELECT var_pop(dot(mean, axis)) / avg(power(distance(mean, centre), 2)) AS expected, min(share) AS share FROM v CROSS JOIN c"
        );
        let row = &lab.sql("s", &query)[0];
        assert_close(&row["share"], &row["expected"], 1e-6);
    }
}

#[test]
fn a_token_id_has_its_text() {
    let lab = Lab::with_store(&sums(3), "");
    let same =
        "SELECT bool_and(token_text(token_id) = text) AND count(token_text(top_ids[1])) > 0 FROM tokens";
    assert_eq!(lab.value("s", same), true);
    assert_eq!(
        lab.value("s", "SELECT coalesce(token_text(-1), token_text(9999), token_text(NULL))"),
        json!(null)
    );
    lab.ok("dump --model GPT2 --input in.jsonl --store other");
    lab.refuses(
        "sql s `SELECT token_text(token_id) FROM o.tokens` --attach o=other",
        &["different tokenizers"],
    );
    std::fs::remove_file(lab.path("s/vocabulary.json")).unwrap();
    lab.refuses("sql s `SELECT token_text(5)`", &["no vocabulary", "dump"]);
    lab.dump("s", "");
    assert_eq!(lab.value("s", same), true);
}

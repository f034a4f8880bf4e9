//! Fuzz tests: a corrupted input of any format or layout is read or refused, and never causes a panic.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use cotlake_core::fuzz::cases;
use parquet::arrow::ArrowWriter;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::{Value, json};

/// The rows of a valid file in each layout.
fn layouts() -> Vec<Value> {
    let (asked, said) =
        (json!({"role": "user", "content": "Two?"}), json!({"role": "assistant", "content": "It is 2."}));
    let rated = json!({"completions": [{"text": "It is 2.", "rating": 1}], "chosen_completion": 0, "human_completion": null});
    vec![
        json!([{"id": 1, "question": "Two?", "answer": 2, "responses": ["2", "3"], "correct": [true, false]}]),
        json!([{"problem": "Two?", "steps": ["Count.", "It is 3."], "label": 1, "final_answer_correct": false}]),
        json!([{"question": "Two?", "choices": {"label": ["A", "B"], "text": ["1", "2"]}, "answerKey": "B"}]),
        json!([{"messages": [asked, said]}]),
        json!([
            {"custom_id": "a", "body": {"messages": [asked]}},
            {"custom_id": "a", "response": {"body": {"model": "m", "choices": [{"message": said, "finish_reason": "stop"}]}}},
        ]),
        json!([{"doc_id": 0, "doc": {"question": "Two?"}, "target": "2", "arguments": [["Q: Two?", {}]], "resps": [["2"]], "exact_match": 1}]),
        json!([{
            "question": {"problem": "Two?", "ground_truth_answer": "2", "pre_generated_steps": ["It is 2."]},
            "label": {"steps": [rated], "finish_reason": "solution"},
        }]),
    ]
}

fn lines(rows: &Value) -> Vec<u8> {
    rows.as_array().unwrap().iter().flat_map(|row| format!("{row}\n").into_bytes()).collect()
}

/// A valid file in each format.
fn formats() -> Vec<Vec<u8>> {
    let (rows, csv) =
        (&layouts()[0], "question;answer;response\r\n\"Two; or \"\"2\"\"?\";2;\"é\n2\"\r\nOne?;1;1\r\n");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&lines(rows)).unwrap();
    let batch = RecordBatch::try_from_iter([(
        "question",
        Arc::new(StringArray::from(vec!["Two?", "One?"])) as ArrayRef,
    )])
    .unwrap();
    let mut parquet = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    parquet.write(&batch).unwrap();
    vec![
        lines(rows),
        format!("{rows:#}").into(),
        json!({"data": rows}).to_string().into(),
        csv.into(),
        csv.replace(';', "\t").into(),
        format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
        parquet.into_inner().unwrap(),
    ]
}

/// Whether these bytes can be read as an input. Asserts that every record has a question, or else that the
/// error names the file.
fn is_read(folder: &tempfile::TempDir, bytes: &[u8]) -> bool {
    let (path, shown) = (folder.path().join("rows"), String::from_utf8_lossy(bytes));
    std::fs::write(&path, bytes).unwrap();
    let source = path.to_string_lossy().into_owned();
    let outcome = std::panic::catch_unwind(|| {
        super::read(std::slice::from_ref(&source), &Default::default(), &Default::default(), |record| {
            assert!(!record.question.trim().is_empty() || record.left_out.is_some());
            Ok(())
        })
    });
    let outcome = outcome.unwrap_or_else(|_| panic!("on {shown:?}"));
    outcome
        .inspect_err(|error| assert!(format!("{error:#}").contains(&source), "{error:#} on {shown:?}"))
        .is_ok()
}

/// Replaces or removes one value at any depth.
fn mangle(value: &mut Value, random: &mut ChaCha8Rng) {
    let inner = match value {
        Value::Array(items) => items.iter_mut().choose(random),
        Value::Object(entries) => entries.values_mut().choose(random),
        _ => None,
    };
    if let Some(inner) = inner.filter(|_| random.random_bool(0.75)) {
        return mangle(inner, random);
    }
    let others = json!([null, true, -1, 0, 7, 1e300, u64::MAX, "", " ", "é", "[", "[1]", [], {}, [value], [value, value], {"text": value}]);
    match value.as_object_mut().filter(|_| random.random_bool(0.5)) {
        Some(entries) => entries.retain(|_, _| random.random_bool(0.7)),
        None => *value = others.as_array().unwrap().choose(random).unwrap().clone(),
    }
}

#[test]
fn rows_of_any_shape_are_read_or_refused_by_name() {
    let (folder, layouts) = (tempfile::tempdir().unwrap(), layouts());
    layouts.iter().for_each(|rows| assert!(is_read(&folder, &lines(rows)), "{rows}"));
    for mut random in cases(3000) {
        let mut rows = layouts.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            mangle(rows.as_array_mut().unwrap().iter_mut().choose(&mut random).unwrap(), &mut random);
        }
        is_read(&folder, &lines(&rows));
    }
}

#[test]
fn any_bytes_are_read_or_refused_by_name() {
    let (folder, formats) = (tempfile::tempdir().unwrap(), formats());
    formats.iter().for_each(|bytes| assert!(is_read(&folder, bytes), "{}", String::from_utf8_lossy(bytes)));
    for mut random in cases(3000) {
        let mut bytes = formats.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..=bytes.len());
            let end = bytes.len().min(at + [0, 1, 1, 1, 4, 1000].choose(&mut random).unwrap());
            let put = [*b"\"\\{}[],;\t\r\n\0 ".choose(&mut random).unwrap(), random.random()];
            bytes.splice(at..end, put.choose(&mut random).copied());
        }
        is_read(&folder, &bytes);
    }
}

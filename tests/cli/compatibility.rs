//! Stores that the first release wrote. `tests/reference/record_format.py` made them, once and for all.

use serde_json::Value;

use crate::lab::{Lab, project};

fn unpacked() -> Lab {
    let (lab, archive) = (Lab::new(), std::fs::File::open(project("tests/data/format-1.zip")).unwrap());
    zip::ZipArchive::new(archive).unwrap().extract(lab.path("")).unwrap();
    lab
}

/// Whether ours has all that was recorded. Columns may have been added since.
fn holds(ours: &Value, recorded: &Value) -> bool {
    match (ours, recorded) {
        (Value::Number(a), Value::Number(b)) if b.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-6 * b.abs().max(1e-6))
        }
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| holds(a, b)),
        (Value::Object(_), Value::Object(b)) => b.iter().all(|(name, b)| holds(&ours[name], b)),
        _ => ours == recorded,
    }
}

#[test]
fn format_1_opens_whole() {
    let lab = unpacked();
    let recorded: Value = serde_json::from_str(&lab.read("rows.json")).unwrap();
    assert_eq!(recorded.as_object().unwrap().len(), 31);
    for store in ["traces", "ebrm"] {
        assert_eq!(lab.both(&format!("check {store}")).1, "");
    }
    for (name, rows) in recorded.as_object().unwrap() {
        let (store, table) = name.split_once('/').unwrap();
        let mut ours = lab.sql(store, &format!("SELECT * FROM {table}"));
        for row in rows.as_array().unwrap() {
            let at = ours.iter().position(|own| holds(own, row));
            ours.swap_remove(at.unwrap_or_else(|| panic!("{name} lacks {row}")));
        }
        // Later releases may have further methods.
        assert!(ours.iter().all(|row| row.get("method").is_some()), "{name} has also {}", ours[0]);
    }
}

#[test]
fn format_1_is_resumed_extended_and_reported() {
    let lab = unpacked();
    lab.assemble("tiny-llama", "tiny-llama", "tiny-llama");
    let dump = "dump --model tiny-llama --input in.jsonl --store traces --keep tokens --logits";
    for line in [dump, "measure traces answers"] {
        assert!(lab.both(line).1.contains("nothing to do"), "{line}");
    }
    lab.ok(&format!("{dump} --dataset second"));
    assert_eq!(lab.value("traces", "SELECT count(*) FROM traces"), 12);
    assert!(lab.ok("table traces --format csv").contains(",momentum,"));
    lab.ok("report traces ebrm");
}

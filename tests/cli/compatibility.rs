//! Stores that each release wrote. `record_format.py` and `record_unfinished.py` in tests/reference made them, once and for all.

use arrow::datatypes::DataType;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

use crate::lab::{Lab, column, project};

pub fn unpacked(name: &str) -> Lab {
    let (lab, archive) = (Lab::new(), std::fs::File::open(project("tests/data").join(name)).unwrap());
    zip::ZipArchive::new(archive).unwrap().extract(lab.path("")).unwrap();
    lab
}

/// Whether ours has all that was recorded. Columns may have been added since. A number may differ by a millionth of
/// its size, or of `least`.
fn holds(ours: &Value, recorded: &Value, least: f64) -> bool {
    match (ours, recorded) {
        (Value::Number(a), Value::Number(b)) if b.is_f64() => {
            a.as_f64().zip(b.as_f64()).is_some_and(|(a, b)| (a - b).abs() <= 1e-6 * b.abs().max(least))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| holds(a, b, least))
        }
        (Value::Object(_), Value::Object(b)) => b.iter().all(|(name, b)| holds(&ours[name], b, least)),
        _ => ours == recorded,
    }
}

#[test]
fn format_1_opens_whole() {
    assert_opens_whole("format-1.zip", 31);
}

#[test]
fn format_2_opens_whole() {
    assert_opens_whole("format-2.zip", 40);
}

#[test]
fn a_verifier_of_format_2_gives_the_verdicts_that_it_gave() {
    let lab = unpacked("format-2.zip");
    lab.ok("measure traces verifier --model verifier --run again");
    let query = "SELECT count(*) AS n, max(abs(a.probability - b.probability)) < 1e-6 AS same
                 FROM verdicts a JOIN verdicts b USING (trace_id) WHERE a.run = 'default' AND b.run = 'again'";
    assert_eq!(lab.sql("traces", query), [json!({"n": 6, "same": true})]);
}

fn assert_opens_whole(archive: &str, tables: usize) {
    let lab = unpacked(archive);
    let recorded: Value = serde_json::from_str(&lab.read("rows.json")).unwrap();
    assert_eq!(recorded.as_object().unwrap().len(), tables);
    for store in ["traces", "ebrm"] {
        assert_eq!(lab.both(&format!("check {store}")).1, "");
    }
    for (name, rows) in recorded.as_object().unwrap() {
        let (store, table) = name.split_once('/').unwrap();
        let mut ours = lab.sql(store, &format!("SELECT * FROM {table}"));
        for mut row in rows.as_array().unwrap().iter().cloned() {
            if table == "advantages" && archive == "format-1.zip" {
                // Every step here is a first or a last one, which that release derived as false though it cannot be judged.
                (row["consequential"], row["half_consequential"]) = (Value::Null, Value::Null);
            }
            // An energy is 1 less a ratio of float32 sums, whose order depends on the CPU's vector width.
            let least = if table == "energies" || row["method"] == "sare" { 1.0 } else { 1e-6 };
            let at = ours.iter().position(|own| holds(own, &row, least));
            ours.swap_remove(at.unwrap_or_else(|| panic!("{name} lacks {row}")));
        }
        // Later releases may have further methods.
        assert!(ours.iter().all(|row| row.get("method").is_some()), "{name} has also {}", ours[0]);
    }
}

#[test]
fn format_1_is_resumed_extended_and_reported() {
    let lab = unpacked("format-1.zip");
    lab.assemble("tiny-llama", "tiny-llama", "tiny-llama");
    let dump = "dump --model tiny-llama --input in.jsonl --store traces --keep tokens --logits";
    for line in [dump, "measure traces answers"] {
        assert!(lab.both(line).1.contains("nothing to do"), "{line}");
    }
    // That release did not let the model format its answer, so these rows are measured again.
    let is_warned = || lab.both("table traces --of commitment").1.contains("run `measure lens`");
    assert!(is_warned());
    for table in ["lens", "interventions"] {
        // The checks compare no new lens with old interventions.
        let checks = lab.rows("table traces --of interventions");
        assert_eq!(checks.iter().any(|row| row["check"] == "patchscopes" && row["n"] != 0), table == "lens");
        let counts =
            || lab.sql("traces", &format!("SELECT count(*) AS n, count(cue) AS cued FROM {table}")).remove(0);
        let before = counts();
        lab.ok(&format!("measure traces {table}"));
        assert_eq!(
            [&before["cued"], &counts()["cued"], &counts()["n"]],
            [&json!(0), &before["n"], &before["n"]]
        );
    }
    assert!(!is_warned());
    lab.ok(&format!("{dump} --dataset second"));
    assert_eq!(lab.value("traces", "SELECT count(*) FROM traces"), 12);
    assert_eq!(lab.value("traces", "SELECT count(*) FROM traces WHERE fields['level'] = '2'"), 6);
    // Its new files keep the map, so that other tools can still read all of a table's files as one.
    for file in lab.files("traces/traces") {
        let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(file).unwrap()).unwrap();
        assert!(matches!(reader.schema().field_with_name("fields").unwrap().data_type(), DataType::Map(..)));
    }
    lab.write("own.csv", "id,dataset,value\n0,second,3\n");
    lab.ok("features traces --scores own=own.csv");
    assert_eq!(lab.value("traces", "SELECT value FROM scores WHERE method = 'own'"), 3.0);
    assert!(lab.ok("table traces --format csv").contains(",momentum,"));
    lab.ok("report traces ebrm");
}

#[test]
fn unfinished_dumps_of_format_1_resume_and_are_graded_in_one_way() {
    let lab = unpacked("format-1-unfinished.zip");
    lab.assemble("tiny-llama", "tiny-llama", "tiny-llama");
    assert!(lab.ok("table s").contains("graded by an earlier release"));
    let dump = |name: &str| {
        format!("dump --model tiny-llama --input {name}.jsonl --store s --keep traces --max-new-tokens 4")
    };
    let units = lab.read("units.jsonl");
    lab.write("units.jsonl", units.replace("So ", "Thus "));
    lab.refuses(&dump("units"), &["other questions"]);
    lab.write("units.jsonl", units);
    for name in ["corrected", "harness", "mixed", "nulls", "units"] {
        lab.ok(&dump(name));
        assert!(lab.both(&dump(name)).1.contains("nothing to do"), "{name}");
    }
    // That release kept no corrections, so the three later traces have the input's wrong gold answers.
    let accuracies = || column(&lab.rows("table s --of accuracy"), "accuracy");
    assert_eq!(accuracies(), json!([0.5, 1.0, 1.0, 0.5, 1.0]));
    lab.ok("grade s --gold gold.csv --dataset corrected");
    assert_eq!(accuracies(), json!([1.0, 1.0, 1.0, 0.5, 1.0]));
    lab.ok("features s --method curvature");
    assert_eq!(lab.value("s", "SELECT count(*) FROM scores WHERE method IN ('momentum', 'curvature')"), 60);
    assert!(!lab.ok("table s").contains("earlier release") && lab.both("check s").1.is_empty());
}

//! Help, completions, plots, listings and saved results. `tests/prompt.py` has what needs a real terminal.

use serde_json::json;

use crate::lab::{Lab, column, sums};

#[test]
fn help_has_examples_and_shells_complete_the_flags() {
    let lab = Lab::new();
    assert!(lab.ok("measure s lens --help").ends_with("Examples:\n  cotlake measure runs/a lens\n"));
    for shell in ["zsh", "fish", "powershell"] {
        assert!(lab.ok(&format!("completions {shell}")).contains("max-new-tokens"));
    }
    lab.write("c.bash", lab.ok("completions bash"));
    let script = "source c.bash; COMP_WORDS=(cotlake table --of ga); COMP_CWORD=3; _cotlake cotlake ga --of; echo $COMPREPLY";
    let completed =
        std::process::Command::new("bash").args(["-c", script]).current_dir(lab.path("")).output();
    assert_eq!(completed.unwrap().stdout, b"gain\n");
}

#[test]
fn a_sweep_has_its_plot_for_the_terminal_alone() {
    let lab = Lab::with_store(&sums(20), "--keep traces");
    let aurocs = column(&lab.rows("sweep s --gamma 0:100:5"), "auroc");
    let peak = crate::lab::numbers(&aurocs).into_iter().fold(0.0, f64::max);
    for flags in ["", "--best"] {
        let (out, notes) = lab.both(&format!("sweep s --gamma 0:100:5 {flags}"));
        assert!(out.contains(&format!("{peak:.3} │")) && !(out + &notes).contains(['\u{1b}', '\r']));
    }
    for format in ["csv", "json", "markdown", "latex"] {
        assert!(!lab.ok(&format!("sweep s --gamma 0:100:5 --format {format}")).contains('│'));
    }
}

#[test]
fn listings_have_the_documentation() {
    let lab = Lab::with_store(&sums(2), "");
    lab.write("extra.csv", "a,b\n1,x\n");
    let listed =
        |listing: &str| lab.rows(&format!("sql s --attach other=s --attach extra=extra.csv `{listing}`"));
    let tables = listed(".tables");
    for name in ["traces", "other.traces"] {
        assert!(tables.contains(&json!({"table": name, "about": "One row per trace."})));
    }
    assert_eq!(
        listed(".columns steps;")[3],
        json!({"column": "tokens", "type": "int32", "about": "Its number of tokens"})
    );
    assert_eq!(column(&listed(".columns extra"), "type"), json!(["int64", "text"]));
    assert_eq!(listed(".functions")[0]["function"], "norm(v)");
    assert!(listed(".functions STDDEV")[0]["about"].as_str().unwrap().contains("standard deviation"));
    lab.refuses("sql s `.columns trace`", &["'trace'", ".tables"]);
    lab.refuses("sql s .schema", &["'.schema'", ".columns"]);
}

#[test]
fn a_result_is_saved_whole_or_not_at_all() {
    let lab = Lab::with_store(&sums(5), "");
    let query =
        "SELECT id, question, correct, momentum FROM traces JOIN kinetics USING (trace_id) ORDER BY id";
    for (file, format) in [("a.csv", "csv"), ("new/a.jsonl", "json"), ("a.md", "markdown")] {
        assert_eq!(lab.ok(&format!("sql s `{query}` --out {file}")), "");
        assert_eq!(lab.read(file), lab.ok(&format!("sql s `{query}` --format {format}")));
    }
    for query in [
        query,
        "SELECT id FROM traces WHERE false",
        "SELECT state FROM hidden ORDER BY trace_id, layer, position LIMIT 3",
    ] {
        lab.ok(&format!("sql s `CREATE VIEW v AS SELECT 1; {query}` --out a.parquet"));
        assert_eq!(lab.rows("sql s --attach a=a.parquet `SELECT * FROM a`"), lab.sql("s", query));
    }
    let before = (lab.read("a.csv"), lab.files(""));
    lab.refuses("sql s `SELECT CAST(question AS INT) FROM traces` --out a.csv", &["Cast error"]);
    lab.refuses("sql s `SELECT 1` --out a.xlsx", &["a.xlsx", ".parquet"]);
    lab.refuses("sql s `SELECT 1` --out a.csv --format json", &["--format"]);
    for file in ["s/traces/mine.parquet", "s/manifest.json", "new/../s/lens/mine.parquet"] {
        lab.refuses(&format!("sql s `SELECT 1` --out {file}"), &["a store's own files"]);
    }
    assert_eq!((lab.read("a.csv"), lab.files("")), before);
}

#[test]
fn a_spreadsheet_gets_no_formula() {
    let lab = Lab::with_store(&sums(1), "");
    let query = r#"SELECT '=1+1' AS "@a", ' +x' AS b, -2.5 AS c, '-3' AS d, '-3+f()' AS e, 'a;=g()' AS f, 'x = é' AS g"#;
    let expected = "\u{feff}'@a,b,c,d,e,f,g\n'=1+1,' +x,-2.5,-3,'-3+f(),a;'=g(),x = é\n";
    assert_eq!(lab.ok(&format!("sql s `{query}` --format spreadsheet")), expected);
    lab.ok(&format!("sql s `{query}` --format spreadsheet --out a.csv"));
    assert_eq!(lab.read("a.csv"), expected);
    assert!(lab.ok(&format!("sql s `{query}` --format csv")).contains("\n=1+1,"));
}

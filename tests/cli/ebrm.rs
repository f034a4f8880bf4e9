//! `train ebrm`, its tables and its pipeline.

use serde_json::{Value, json};

use crate::lab::{Lab, assert_close, column, numbers, project, sums};

const SMALL: &str =
    "--train-examples 64 --validation-examples 8 --test-examples 20 --epochs 2 --iterations 4 --length 3";

fn train(lab: &Lab, store: &str, flags: &str) -> String {
    lab.both(&format!("train ebrm --store {store} {SMALL} {flags}")).1
}

fn mean(values: &Value) -> f64 {
    numbers(values).iter().sum::<f64>() / numbers(values).len() as f64
}

#[test]
fn runs_are_tables_that_agree_with_each_other() {
    let lab = Lab::new();
    train(&lab, "s", "--task logic,graph --task arithmetic --seeds 2 --run r --snapshots 3");
    let counts = ["runs", "epochs", "examples", "iterations", "trajectories"]
        .map(|table| lab.value("s", &format!("SELECT count(*) FROM ebrm_{table}")));
    assert_eq!(json!(counts), json!([6, 6 * 2, 6 * 20, 6 * 20 * 5, 6 * 20 * 3 * 3]));
    let joined = "FROM ebrm_examples e JOIN ebrm_iterations i ON e.task = i.task AND e.seed = i.seed AND e.example = i.example \
        JOIN ebrm_trajectories t ON t.task = i.task AND t.seed = i.seed AND t.example = i.example AND t.iteration = i.iteration";
    for (claim, condition) in [
        ("abs(distance(z, h) - drift) < 1e-4", "step = 2"),
        ("z = h", "step = 0 AND i.iteration = 0"),
        ("norm(z) BETWEEN 0.05 AND 0.11", "step > 0 AND i.iteration = 0"),
        ("planned = score AND planned_answer = answer AND e.energy = i.energy", "i.iteration = 4"),
    ] {
        assert_eq!(
            lab.value("s", &format!("SELECT bool_and({claim}) {joined} WHERE {condition}")),
            true,
            "{claim}"
        );
    }

    let csv = lab.ok("table s --of ebrm --format csv");
    assert!(csv.starts_with("task,direct,planned,constant,"), "{csv}");
    let table = lab.rows("table s --of ebrm");
    assert_eq!(column(&table, "task"), json!(["logic", "graph", "arithmetic"]));
    for (row, sign) in table.iter().zip([1.0, 1.0, -1.0]) {
        let task = row["task"].as_str().unwrap();
        let examples =
            lab.sql("s", &format!("SELECT * FROM ebrm_examples WHERE task = '{task}' ORDER BY seed"));
        let [direct, planned, constant] =
            ["direct", "planned", "constant"].map(|name| mean(&column(&examples, name)));
        for (name, value) in [
            ("direct", direct),
            ("planned", planned),
            ("constant", constant),
            ("gain", sign * (planned - direct)),
        ] {
            assert_close(&row[name], &json!(value), 1e-9);
        }
        assert_eq!([&row["seeds"], &row["n"]], [2, 20]);
        // Student's t for two seeds is 12.706, and their standard error half their difference.
        let half = 12.706 * (mean(&column(&examples[..20], "direct")) - direct).abs();
        assert!(row["direct_high"].as_f64().unwrap() >= (direct + half).min(1.0) - 1e-3, "{row}");
    }
    assert!(lab.ok("check s").contains("36 files"));
}

#[test]
fn diagnostics_are_what_their_rows_give() {
    let lab = Lab::new();
    train(&lab, "s", "--task arithmetic");
    let last = |name: &str| lab.rows(&format!("table s --of ebrm --diagnostic {name}")).pop().unwrap();
    let examples = lab.sql("s", "SELECT * FROM ebrm_examples ORDER BY example");
    assert_close(&last("decoding")["score"], &json!(mean(&column(&examples, "planned"))), 1e-9);
    let [x, y] = ["energy", "planned"].map(|name| {
        let values = column(&examples, name);
        Vec::from_iter(numbers(&values).iter().map(|value| value - mean(&values)))
    });
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    assert_close(&last("energy")["r"], &json!(dot(&x, &y) / (dot(&x, &x) * dot(&y, &y)).sqrt()), 1e-2);

    let points = lab.sql("s", "SELECT z FROM ebrm_trajectories WHERE iteration = 4 ORDER BY example, step");
    let points: Vec<Vec<f64>> = points.iter().map(|row| numbers(&row["z"])).collect();
    let apart = |a: &[f64], b: &[f64]| (dot(a, a) - 2.0 * dot(a, b) + dot(b, b)).sqrt();
    let momenta = points.chunks(3).map(|z| (apart(&z[0], &z[1]) + apart(&z[1], &z[2])) / apart(&z[0], &z[2]));
    assert_close(&last("paths")["momentum"], &json!(mean(&momenta.collect())), 1e-5);
    let drifts = points.chunks(3).zip(&examples).map(|(z, example)| apart(&z[2], &numbers(&example["h"])));
    let drift = last("drift");
    assert_close(&drift["drift"], &json!(mean(&drifts.collect())), 1e-5);
    // Four clipped steps of 0.01, and a little noise.
    assert!((0.005..0.06).contains(&drift["travel"].as_f64().unwrap()), "{drift}");
    let gradients = last("gradients");
    assert!(gradients["anchor"] == 0.0 && gradients["step"].as_f64().unwrap() > 0.0, "{gradients}");
}

#[test]
fn it_learns_and_the_repair_keeps_what_the_papers_planner_loses() {
    let lab = Lab::new();
    let flags = "train ebrm --store s --task logic --epochs 12 --test-examples 300 --length 3";
    lab.ok(&format!("{flags} --run a --iterations 1 --test-iterations 20"));
    lab.ok(&format!("{flags} --run b --recipe repaired --iterations 20"));
    let table = lab.rows("table s --of ebrm");
    let [direct, planned, constant] =
        ["direct", "planned", "constant"].map(|name| numbers(&column(&table, name)));
    // The energy has no say in the encoder and the decoder.
    assert_eq!(direct[0], direct[1]);
    assert!(direct[0] > 0.75 && (constant[0] - 0.47).abs() < 0.1, "{table:?}");
    assert!(planned[0] < 0.6 && planned[1] > direct[1] - 0.03, "{table:?}");
}

#[test]
fn a_run_is_seeded_done_once_and_tested_again_from_its_weights() {
    let lab = Lab::new();
    let flags = "--task graph --decoder dual --run r";
    train(&lab, "s", flags);
    let alone =
        lab.command(&format!("train ebrm --store t {SMALL} {flags}")).env("RAYON_NUM_THREADS", "1").output();
    assert!(alone.unwrap().status.success());
    let query = "SELECT * FROM ebrm_iterations ORDER BY example, iteration";
    assert_eq!(lab.sql("s", query), lab.sql("t", query));
    assert!(train(&lab, "s", flags).contains("Already in the store: 1 run"));

    let weights = lab.files("s/trained");
    let early = |run: &str| {
        let columns = "SELECT energy, answer FROM ebrm_iterations";
        lab.sql("s", &format!("{columns} WHERE run = '{run}' AND iteration <= 2 ORDER BY example, iteration"))
    };
    for run in ["from-saved", "after-damage"] {
        train(&lab, "s", &format!("--task graph --decoder dual --run {run} --test-iterations 2"));
        assert_eq!((early("r"), lab.files("s/trained")), (early(run), weights.clone()));
        // Damaged weights are trained again, and never used.
        let mut bytes = std::fs::read(&weights[0]).unwrap();
        bytes.iter_mut().rev().take(400_000).for_each(|byte| *byte = 0);
        std::fs::write(&weights[0], bytes).unwrap();
    }

    let other = "--task logic --decoder dual --run r --noise 1";
    lab.refuses(&format!("train ebrm --store s {SMALL} {other}"), &["--noise was 0.005", "--fresh"]);
    let before = early("r");
    lab.refuses(&format!("train ebrm --store s {SMALL} {other} --learning-rate 1e30 --fresh"), &["diverged"]);
    assert_eq!(early("r"), before);
    train(&lab, "s", &format!("{other} --fresh"));
    let runs = lab.sql("s", "SELECT task, settings['noise'] AS noise FROM ebrm_runs WHERE run = 'r'");
    assert_eq!(json!(runs), json!([{"task": "logic", "noise": "1"}]));
}

#[test]
fn a_diverging_run_stops_and_stores_nothing() {
    let lab = Lab::new();
    for flags in [
        "--task arithmetic --learning-rate 1e12",
        "--task logic --learning-rate 1e30 --recipe repaired",
        "--task graph --noise 1e38",
        "--task logic --test-step-size 1e38",
        "--task logic --test-anchor 1e39",
    ] {
        lab.refuses(&format!("train ebrm --store s {SMALL} {flags}"), &["diverged", "seed 0", "finite"]);
    }
    assert_eq!(lab.value("s", "SELECT count(*) FROM ebrm_iterations"), 0);
    assert!(lab.files("s/trained").is_empty() && lab.files("s/ebrm_examples").is_empty());
    lab.refuses("table s --of ebrm", &["no run yet"]);
}

#[test]
fn the_two_kinds_of_store_do_not_mix() {
    let lab = Lab::with_store(&sums(2), "");
    train(&lab, "e", "--task logic");
    lab.refuses("train ebrm --store s --task logic", &["a store of their own"]);
    lab.refuses("table s --of ebrm", &["a model's traces"]);
    for line in
        ["table e", "sweep e", "grade e", "measure e lens", "dump --model TINY --input in.jsonl --store e"]
    {
        lab.refuses(line, &["EBRM's runs"]);
    }
    lab.refuses("train ebrm --store e --task logic --length 1 --without step", &["no term"]);
    assert_eq!(lab.rows("sql s --attach e=e `SELECT count(*) AS n FROM traces, e.ebrm_runs`")[0]["n"], 2);
    lab.ok("features e");
}

#[test]
fn the_pipeline_runs_every_ablation() {
    let lab = Lab::new();
    let file = std::fs::read_to_string(project("pipelines/ebrm.toml")).unwrap();
    lab.write("p.toml", file.replace(r#""logic", "graph", "#, "").replace("seeds = 1", "batch-size = 2"));
    let rows = lab.rows("run p.toml --out o --updates 1 --limit 2");
    let runs = rows.iter().map(|row| row["run"].as_str().unwrap().split(' '));
    let fixed = ["updates=1", "batch-size=2", "test-examples=2"];
    let variants: Vec<&str> =
        runs.filter_map(|mut words| words.rfind(|word| !fixed.contains(word))).collect();
    for (flag, count) in [
        ("without", 4),
        ("length", 4),
        ("test-", 9),
        ("start", 2),
        ("decoder", 1),
        ("anchor", 3),
        ("paper", 1),
        ("repaired", 1),
    ] {
        assert_eq!(
            variants.iter().filter(|name| name.starts_with(flag)).count(),
            count,
            "{flag} {variants:?}"
        );
    }
    assert!(lab.read("o/report.html").contains("<section id=\"ebrm\">"));
    // The planner's variants share their weights.
    assert_eq!(lab.files("o/ebrm/trained").len(), 16);
    lab.write("q.toml", file.clone() + "[sweep]\n");
    lab.refuses("run q.toml", &["q.toml, line", "no model"]);
    lab.write("q.toml", file.replace("seeds =", "sedes ="));
    lab.refuses("run q.toml", &["line 6", "unknown key 'sedes'"]);
}

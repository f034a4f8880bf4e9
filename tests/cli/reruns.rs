//! A pipeline that is changed and run again gives the results of a fresh folder.

use crate::lab::{Lab, sums};

const START: &str = "models = ['m']\nkeep = 'steps'\n";
/// Sections that a later run lacks, from the last.
const SECTIONS: [&str; 7] = [
    "[[dataset]]\nname = '=a'\ninput = 'in.jsonl'\n[[table]]\n[sweep]\ngamma = '0:1:1'\n",
    "[[table]]\nof = 'gain'\n[[measure]]\nkind = 'outcomes'\n",
    "[[measure]]\nkind = 'answers'\n",
    "[[dataset]]\nname = 'b'\ninput = 'in.jsonl'\n",
    "[features]\nmethods = ['momentum']\n",
    "[[grade]]\ngold = 'gold.csv'\n",
    "[[table]]\nof = 'accuracy'\n",
];

/// The name and the contents of each saved table.
fn tables(lab: &Lab, out: &str) -> Vec<(String, String)> {
    let names = lab.files(out).into_iter().map(|path| path.file_name().unwrap().to_str().unwrap().to_owned());
    let names = names.filter(|name| [".csv", ".md", ".tex"].iter().any(|ending| name.ends_with(ending)));
    names.map(|name| (lab.read(&format!("{out}/{name}")), name)).collect()
}

#[test]
fn what_a_pipeline_no_longer_asks_for_does_not_count_and_is_not_deleted() {
    let lab = Lab::new();
    lab.model("m", "config.json", |_| {});
    lab.write_rows("in.jsonl", &sums(40));
    let wrong_gold = (0..40).step_by(2).map(|n| format!("What is {n} + {}?,0\n", n + 7));
    lab.write("gold.csv", String::from("question,answer\n") + &String::from_iter(wrong_gold));
    let run = |sections: usize, limit: usize, out: &str| {
        lab.write("p.toml", String::from(START) + &SECTIONS[..sections].concat());
        lab.ok(&format!("run p.toml --limit {limit} --out {out}"));
        tables(&lab, out)
    };
    let first = run(7, 40, "kept");
    for (sections, limit) in [(7, 21), (5, 21), (2, 21), (1, 7)] {
        let (again, fresh) =
            (run(sections, limit, "kept"), run(sections, limit, &format!("fresh-{sections}")));
        assert_eq!(again, fresh, "{sections} sections at a limit of {limit}");
    }
    assert_eq!(lab.value("kept/m", "SELECT count(*) FROM traces"), 80);
    assert_eq!(run(7, 40, "kept"), first);
    assert!(lab.read("kept/table.csv").contains("\nm,'=a,"));
}

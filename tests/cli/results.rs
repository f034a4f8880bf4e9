//! The tables of docs/results.md and the README, against the scores and labels that are committed in docs/results.
//!
//! A comment above a table says where each column comes from, as in `<!-- main | gsm8k | - | mmlu ece -->`: the file,
//! and then for each column a data set and a metric, which is the AUROC unless it is named. `FILE/` before a data set
//! names another file, `:COLUMN=VALUE` after it takes only some rows, `SOURCE` is the data set in the row's second
//! cell, and `-` is a column that is not recomputed. A row's first cell names its method in backticks, unless the
//! row is not recomputed.

use std::collections::HashMap;

use crate::lab::project;

type Row = HashMap<String, String>;

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// One data set's rows of a file, each by the names of the columns.
struct Scores(Vec<Row>);

impl Scores {
    fn read(file: &str, source: &str) -> Self {
        let text = std::fs::read_to_string(project(&format!("docs/results/{file}.csv"))).unwrap();
        let mut lines = text.lines().map(|line| line.split(',').map(str::to_owned));
        let header = Vec::from_iter(lines.next().unwrap());
        let rows = lines.map(|cells| Row::from_iter(header.iter().cloned().zip(cells)));
        let conditions = format!("dataset={source}");
        let conditions = Vec::from_iter(conditions.split(':').map(|text| text.split_once('=').unwrap()));
        Self(rows.filter(|row| conditions.iter().all(|&(name, value)| row[name] == value)).collect())
    }

    /// The weighted sums of some columns, for the right and for the wrong rows that have them.
    fn by_class(&self, terms: &[(&str, f64)]) -> [Vec<f64>; 2] {
        let sum = |row: &Row| {
            terms
                .iter()
                .map(|(name, weight)| Some(weight * row.get(*name)?.parse::<f64>().ok()?))
                .sum::<Option<f64>>()
        };
        ["true", "false"]
            .map(|label| self.0.iter().filter(|row| row["label"] == label).filter_map(sum).collect())
    }

    /// The mean over the questions of the mean of what `values` gives for a question's rows.
    fn by_question(&self, values: impl Fn(&[&Row]) -> Vec<bool>) -> f64 {
        let mut questions = HashMap::<&str, Vec<&Row>>::new();
        self.0.iter().for_each(|row| questions.entry(&row["id"]).or_default().push(row));
        let share = |rows: &Vec<&Row>| mean(&Vec::from_iter(values(rows).into_iter().map(f64::from)));
        mean(&Vec::from_iter(questions.values().map(share)))
    }

    /// The accuracy of each question's best response by a method, or of a way to pick that has no score.
    fn picked(&self, method: &str) -> f64 {
        let score = |row: &Row| match method {
            "random" => 0.0,
            "oracle" => f64::from(row["label"] == "true"),
            "majority" => row["self_consistency"].parse().unwrap(),
            _ => row[method].parse().unwrap_or(f64::MIN),
        };
        self.by_question(|rows| {
            let best = rows.iter().map(|row| score(row)).fold(f64::MIN, f64::max);
            rows.iter().filter(|row| score(row) == best).map(|row| row["label"] == "true").collect()
        })
    }

    /// The mean over the positives of the precision among all that score at least as high.
    fn aupr(&self, method: &str) -> f64 {
        let [positives, negatives] = self.by_class(&[(method, 1.0)]);
        let from = |class: &[f64], least: f64| class.iter().filter(|&&value| value >= least).count() as f64;
        let precision = |&at: &f64| from(&positives, at) / (from(&positives, at) + from(&negatives, at));
        mean(&Vec::from_iter(positives.iter().map(precision)))
    }

    /// The alignment, or a kind's share of the mismatches.
    fn commitment(&self, name: &str) -> f64 {
        const KINDS: [&str; 5] = [
            "premature_convergence",
            "confabulated_step",
            "contradictory_state",
            "hidden_jump",
            "silent_correction",
        ];
        let share = |kind: &str, among: &[&str]| {
            let rows = self.0.iter().filter(|row| among.iter().any(|&kind| row[kind] == "1"));
            mean(&Vec::from_iter(rows.map(|row| f64::from(row[kind] == "1"))))
        };
        match name {
            "alignment" => self.by_question(|steps| {
                steps.iter().map(|step| (step["label"] == "true") == (step["stated"] == "1")).collect()
            }),
            "vacuousness" => share("vacuous", &["confabulated_step"]),
            _ => share(name, &KINDS),
        }
    }

    /// The share of pairs of a right and a wrong row in which the right one has the higher weighted sum.
    fn auroc(&self, terms: &[(&str, f64)]) -> f64 {
        let [right, wrong] = self.by_class(terms);
        let wins =
            right.iter().flat_map(|a| wrong.iter().map(move |b| f64::from(a > b) + f64::from(a == b) / 2.0));
        wins.sum::<f64>() / (right.len() * wrong.len()) as f64
    }

    fn metric(&self, method: &str, metric: &str) -> f64 {
        let accepted = || self.by_class(&[(&format!("{method} accepted"), 1.0)]);
        match metric {
            "picked" => self.picked(method),
            "commitment" => self.commitment(method),
            "mean" if method == "accuracy" => {
                mean(&Vec::from_iter(self.0.iter().map(|row| f64::from(row["label"] == "true"))))
            }
            "mean" => mean(&self.by_class(&[(method, 1.0)]).concat()),
            // As in cotlake's tables, a vote that under half of the traces have is left out.
            _ if 2 * self.by_class(&[(method, 1.0)]).concat().len() < self.0.len() => f64::NAN,
            "auroc" => self.auroc(&[(method, 1.0)]),
            "aupr" => self.aupr(method),
            "right_accepted" => mean(&accepted()[0]),
            "wrong_accepted" => mean(&accepted()[1]),
            "ece" => {
                let (classes, mut gaps) = (self.by_class(&[(method, 1.0)]), [0.0; 10]);
                for (class, label) in classes.iter().zip([1.0, 0.0]) {
                    class.iter().for_each(|value| gaps[((value * 10.0) as usize).min(9)] += value - label);
                }
                gaps.map(f64::abs).iter().sum::<f64>() / classes.concat().len() as f64
            }
            _ => panic!("no metric {metric}"),
        }
    }
}

fn cells(line: &str) -> impl Iterator<Item = &str> {
    line.trim_matches('|').split('|').map(str::trim)
}

fn page() -> String {
    std::fs::read_to_string(project("docs/results.md")).unwrap()
}

#[test]
fn every_marked_table_follows_from_the_committed_scores() {
    let (mut checked, mut read) = (0, HashMap::new());
    let pages = page() + &std::fs::read_to_string(project("README.md")).unwrap();
    for table in pages.split("\n<!-- ").skip(1) {
        let (comment, rest) = table.split_once(" -->\n").unwrap();
        let (file, columns) = comment.split_once(" | ").unwrap();
        let rows = Vec::from_iter(rest.lines().take_while(|line| line.starts_with('|')).skip(2));
        for (at, column) in cells(columns).enumerate().filter(|(_, column)| *column != "-") {
            let (source, metric) = column.split_once(' ').unwrap_or((column, "auroc"));
            let (file, dataset) = source.split_once('/').unwrap_or((file, source));
            for row in &rows {
                let (name, cell) = (cells(row).next().unwrap(), cells(row).nth(at + 1).unwrap());
                let Some(method) = name.split('`').nth(1) else { continue };
                let dataset = if dataset == "SOURCE" { cells(row).nth(1).unwrap() } else { dataset };
                let scores =
                    read.entry([file, dataset].join("/")).or_insert_with(|| Scores::read(file, dataset));
                let count = |label: &str| scores.0.iter().filter(|row| row["label"] == label).count();
                let least = if metric == "mean" { scores.0.len() } else { count("true").min(count("false")) };
                assert!(least >= 20, "{column}");
                let value = scores.metric(method, metric);
                let places = if method == "tokens" { 0 } else { 3 };
                let expected = if value.is_nan() { "-".into() } else { format!("{value:.places$}") };
                assert_eq!(
                    cell.split(' ').next().unwrap().trim_matches('*'),
                    expected,
                    "{method} in {column}"
                );
                checked += 1;
            }
        }
    }
    assert!(checked > 100, "{checked}");
}

#[test]
fn the_sweeps_of_gamma_follow_from_the_committed_scores() {
    let page = page();
    for name in ["GSM8K", "CommonsenseQA"] {
        let section = page.split("\n##").find(|section| section.starts_with(&format!("# {name}\n"))).unwrap();
        let scores = Scores::read("reasoning", &name.to_lowercase());
        let row = |start: &str| cells(section.lines().find_map(|line| line.strip_prefix(start)).unwrap());
        let swept = row("| γ |").map(|gamma| {
            let terms = [("momentum", 1.0), ("curvature", 1.0), ("entropy", gamma.parse().unwrap())];
            format!("{:.3}", scores.auroc(&terms))
        });
        assert_eq!(Vec::from_iter(swept), Vec::from_iter(row("| AUROC |")));
    }
}

//! EBRM's direct answers against its planned ones, and its diagnostics.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::estimates::{estimate_cells, estimate_columns, estimate_text};
use super::printer::{Report, Sheet};
use super::source::Source;
use crate::engine::Engine;
use crate::methods::Diagnostic;
use crate::stats::bootstrap::{Bootstrap, Estimate, Questions};
use crate::stats::replicates;
use crate::store::Store;
use crate::tasks::puzzles::Puzzle;

const SCORES: &str = "SELECT task, run, seed, example, direct, planned, constant, direct_loss, planned_loss
FROM ebrm_examples ORDER BY seed, example";
const ESTIMATES: [&str; 4] = ["direct", "planned", "constant", "gain"];

#[derive(Deserialize)]
struct Scored {
    task: Puzzle,
    run: String,
    seed: i64,
    example: usize,
    direct: f64,
    planned: f64,
    constant: f64,
    direct_loss: f64,
    planned_loss: f64,
}

fn mean(rows: &[Scored], value: impl Fn(&Scored) -> f64) -> f64 {
    rows.iter().map(value).sum::<f64>() / rows.len() as f64
}

/// The [`ESTIMATES`] of one run on one task. Each seed has its own examples and weights, so the
/// seeds' interval covers both; but a few seeds may agree by luck, so it is no narrower than the examples'.
fn estimates(rows: &[Scored], bootstrap: Bootstrap) -> Vec<Estimate> {
    let is_share = rows[0].task.is_binary();
    let gain = |row: &Scored| if is_share { row.planned - row.direct } else { row.direct - row.planned };
    let values = |row: &Scored| [row.direct, row.planned, row.constant, gain(row)];
    let mut questions = Questions::default();
    let indices =
        Vec::from_iter(rows.iter().map(|row| questions.index(&format!("{} {}", row.seed, row.example))));
    let list = |at: usize| indices.iter().zip(rows).map(|(&index, row)| (index, values(row)[at])).collect();
    let mut estimates = bootstrap.means(&questions, &[0, 1, 2, 3].map(list));
    for (at, estimate) in estimates.iter_mut().enumerate() {
        let seeds = rows.chunk_by(|a, b| a.seed == b.seed).map(|rows| mean(rows, |row| values(row)[at]));
        if let Some((own, seeds)) =
            estimate.interval.as_mut().zip(replicates::interval(&Vec::from_iter(seeds)))
        {
            let most = if is_share { 1.0 } else { f64::INFINITY };
            let least = if ESTIMATES[at] == "gain" { -most } else { 0.0 };
            *own = (own.0.min(seeds.0).max(least), own.1.max(seeds.1).min(most));
        }
        if is_share {
            *estimate = if ESTIMATES[at] == "gain" {
                estimate.of_difference(rows.len())
            } else {
                estimate.of_share(rows.len())
            };
        }
    }
    estimates
}

/// Puts `length=2` before `length=12`.
fn order(run: &str) -> (String, u64) {
    let number = |(key, value): (&str, &str)| Some((key.to_owned(), value.parse::<f64>().ok()?.to_bits()));
    run.rsplit_once('=').and_then(number).unwrap_or((run.to_owned(), 0))
}

/// Calls `visit` with each store, and with what tells its runs from the other stores'.
fn each_store(
    engine: &Engine,
    stores: &[Store],
    mut visit: impl FnMut(&Source, String) -> Result<()>,
) -> Result<()> {
    for store in stores {
        let path = store.root();
        store.require_ebrm()?;
        ensure!(
            !store.planned()?.is_empty(),
            "{} holds no run yet; run `cotlake train ebrm` to its end",
            path.display()
        );
        let suffix = if stores.len() > 1 { format!(" ({})", path.display()) } else { String::new() };
        visit(&Source::open(engine, store)?, suffix)?;
    }
    Ok(())
}

/// A row for each task and run.
pub fn table(engine: &Engine, stores: &[Store], bootstrap: Bootstrap) -> Result<Report> {
    let mut groups = BTreeMap::<_, Vec<Scored>>::new();
    each_store(engine, stores, |source, suffix| {
        for row in source.rows::<Scored>(SCORES)? {
            groups
                .entry((row.task as usize, order(&row.run), format!("{}{suffix}", row.run)))
                .or_default()
                .push(row);
        }
        Ok(())
    })?;
    let ends = ESTIMATES.into_iter().flat_map(|name| estimate_columns(name).into_iter().skip(1));
    let columns =
        ["task"].into_iter().chain(ESTIMATES).chain(["run", "metric", "seeds", "n"]).map(String::from);
    let data = Sheet::new(columns.chain(ends).chain(["direct_loss", "planned_loss"].map(String::from)));
    let mut report = Report { data, ..Report::default() };
    for ((.., run), rows) in groups {
        let (task, seeds) = (rows[0].task, rows.chunk_by(|a, b| a.seed == b.seed).count());
        let estimates = estimates(&rows, bootstrap);
        let mut row = vec![Value::from(task.name())];
        row.extend(estimates.iter().map(|estimate| Value::from(estimate.value)));
        row.extend([run.as_str().into(), task.metric().into(), seeds.into(), (rows.len() / seeds).into()]);
        row.extend(estimates.iter().flat_map(|&estimate| estimate_cells(estimate).into_iter().skip(1)));
        row.extend(
            [mean(&rows, |row| row.direct_loss), mean(&rows, |row| row.planned_loss)].map(Value::from),
        );
        report.data.rows.push(row);

        let title = vec![format!("{}: {}", task.name(), task.meaning())];
        if report.sheets.last().is_none_or(|sheet| sheet.title != title) {
            report.sheets.push(Sheet { title, ..Sheet::new(["run", "seeds", "n"].iter().chain(&ESTIMATES)) });
        }
        let texts =
            estimates.iter().zip(ESTIMATES).map(|(&estimate, name)| estimate_text(estimate, name == "gain"));
        let row = [run.into(), seeds.into(), (rows.len() / seeds).into()].into_iter().chain(texts).collect();
        if let Some(sheet) = report.sheets.last_mut() {
            sheet.rows.push(row);
        }
    }
    report.notes.push("The gain is paired, and above 0 where planning helps. The constant guess is the training labels' median.".into());
    report.notes.extend((bootstrap.resamples > 0).then(|| {
        "Intervals: 95%, the wider of Student's over the seeds and a bootstrap's over each seed's n test examples. \
         With one seed they leave out the luck of training."
            .into()
    }));
    Ok(report)
}

/// The rows of a diagnostic's query.
pub fn diagnostic(engine: &Engine, stores: &[Store], diagnostic: Diagnostic) -> Result<Report> {
    let mut data = Sheet::default();
    each_store(engine, stores, |source, suffix| {
        let mut sheet = source.sheet(diagnostic.sql())?;
        for row in &mut sheet.rows {
            row[1] = format!("{}{suffix}", row[1].as_str().unwrap_or_default()).into();
        }
        data.rows.append(&mut sheet.rows);
        data.columns = sheet.columns;
        Ok(())
    })?;
    let comments = diagnostic.sql().lines().map_while(|line| line.strip_prefix("-- "));
    Ok(Report { sheets: vec![data.rounded()], data, notes: comments.map(str::to_owned).collect() })
}

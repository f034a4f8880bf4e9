//! The table that compares EBRM's direct answers, decoded from the encoding, with those decoded after
//! planning.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cotlake_core::math::vector::mean;
use cotlake_core::stats::{Bootstrap, Estimate, Questions, replicates};
use cotlake_eval::{Column, Layout, Row, Table, TableBuilder, row};
use cotlake_query::{Catalog, Engine};
use cotlake_store::Store;
use serde::Deserialize;

use crate::puzzles::Puzzle;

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

/// The [`ESTIMATES`] of one run on one task. Each seed has its own examples and weights, so the interval over
/// seeds covers both sources of variance. A few seeds may agree by luck, so that interval is widened to
/// include the bootstrap interval over examples.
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
        let is_gain = ESTIMATES[at] == "gain";
        let seeds = rows.chunk_by(|a, b| a.seed == b.seed);
        let means = Vec::from_iter(seeds.map(|rows| mean(rows.iter().map(|row| values(row)[at]))));
        if let Some((own, seeds)) = estimate.interval.as_mut().zip(replicates::interval(&means)) {
            let most = if is_share { 1.0 } else { f64::INFINITY };
            let least = if is_gain { -most } else { 0.0 };
            *own = (own.0.min(seeds.0).max(least), own.1.max(seeds.1).min(most));
        }
        if is_share {
            let widen = if is_gain { Estimate::widen_difference } else { Estimate::widen_share };
            *estimate = widen(*estimate, rows.len());
        }
    }
    estimates
}

/// A sort key for run names that puts `length=2` before `length=12`.
fn order(run: &str) -> (String, u64) {
    let number = |(key, value): (&str, &str)| Some((key.to_owned(), value.parse::<f64>().ok()?.to_bits()));
    run.rsplit_once('=').and_then(number).unwrap_or((run.to_owned(), 0))
}

/// Calls `visit` with each store's catalog, and with a suffix that tells its run names from the other
/// stores'.
pub(crate) fn each_store(
    engine: &Engine,
    stores: &[Store],
    mut visit: impl FnMut(&Catalog, String) -> Result<()>,
) -> Result<()> {
    for store in stores {
        let path = store.root().display();
        store.require_ebrm()?;
        ensure!(!store.planned()?.is_empty(), "{path} holds no run yet; run `cotlake train ebrm` to its end");
        let suffix = if stores.len() > 1 { format!(" ({path})") } else { String::new() };
        visit(&Catalog::open(engine, store)?, suffix)?;
    }
    Ok(())
}

/// A row for each task and run.
pub fn table(engine: &Engine, stores: &[Store], bootstrap: Bootstrap) -> Result<Table> {
    let mut groups = BTreeMap::<_, Vec<Scored>>::new();
    each_store(engine, stores, |catalog, suffix| {
        for row in catalog.rows::<Scored>(SCORES)? {
            let key = (row.task as usize, order(&row.run), format!("{}{suffix}", row.run));
            groups.entry(key).or_default().push(row);
        }
        Ok(())
    })?;
    let shown = ["run", "seeds", "n"].map(|name| Column::plain(name, name)).into_iter();
    let shown = shown.chain(ESTIMATES.map(|name| {
        if name == "gain" { Column::difference(name, name) } else { Column::estimate(name, name) }
    }));
    let ends = ESTIMATES.map(|name| format!("{name}_low {name}_high")).join(" ");
    let columns = format!("task {} run metric seeds n {ends} direct_loss planned_loss", ESTIMATES.join(" "));
    let mut table = TableBuilder::new(&columns, [Layout::new(&["title"], shown)]);
    for ((.., run), rows) in groups {
        let (task, seeds) = (rows[0].task, rows.chunk_by(|a, b| a.seed == b.seed).count());
        table.rows.push(row! {
            Row::default().with(&ESTIMATES, estimates(&rows, bootstrap));
            title: format!("{}: {}", task.name(), task.meaning()), subject: task.name(),
            task: task.name(), run: run, metric: task.metric(), seeds: seeds, n: rows.len() / seeds,
            direct_loss: mean(rows.iter().map(|row| row.direct_loss)),
            planned_loss: mean(rows.iter().map(|row| row.planned_loss)),
        });
    }
    table.note("The gain is paired, and above 0 where planning helps. The constant guess is the training labels' median.");
    if bootstrap.resamples > 0 {
        table.note(
            "Intervals: 95%, the wider of Student's over the seeds and a bootstrap's over each seed's n test examples. \
             With one seed they leave out the luck of training.",
        );
    }
    table.finish()
}

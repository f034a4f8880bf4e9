//! The table `advantages`, from `rollouts` and from values that came with the input.

use anyhow::Result;
use cotlake_core::stats::advantage::{self, value};
use cotlake_core::stats::changepoints::Tally;
use cotlake_store::{Table, TableWriter};
use serde::{Deserialize, Serialize};

use super::cache::{DerivedCache, Group};

/// The tables that `advantages` is computed from.
pub const INPUTS: [Table; 3] = [Table::Traces, Table::Steps, Table::Rollouts];
pub const TALLIES: &str = include_str!("../methods/sql/tallies.sql");

/// A row of [`TALLIES`].
#[derive(Deserialize)]
struct Prefix {
    trace_id: i64,
    run: String,
    reward: String,
    prefix: usize,
    /// Whether a step follows the prefix, which is false for the whole trace.
    has_step: bool,
    share: f64,
    trials: u32,
    even_hits: Option<u32>,
}

impl Prefix {
    fn tally(&self) -> Tally {
        ((self.share * f64::from(self.trials)).round() as u32, self.trials)
    }

    /// The tallies of the even-numbered rollouts and of the odd-numbered ones, for split-half estimates.
    fn halves(&self) -> Option<[Tally; 2]> {
        let even = self.even_hits.filter(|_| self.trials > 1)?;
        Some([(even, self.trials.div_ceil(2)), (self.tally().0 - even, self.trials / 2)])
    }
}

#[derive(Serialize)]
struct AdvantageRow<'a> {
    trace_id: i64,
    run: &'a str,
    reward: &'a str,
    step: usize,
    value: f64,
    rollouts: u32,
    advantage: Option<f64>,
    advantage_low: Option<f64>,
    advantage_high: Option<f64>,
    consequential: Option<bool>,
    half_advantage: Option<f64>,
    half_consequential: Option<bool>,
}

/// Given consecutive prefixes of one trace, run and reward, makes a row for the step that follows each
/// prefix.
fn rows(prefixes: &[Prefix]) -> impl Iterator<Item = AdvantageRow<'_>> {
    let consequential = advantage::consequential(&prefixes.iter().map(Prefix::tally).collect::<Vec<_>>());
    let odd: Option<Vec<Tally>> = prefixes.iter().map(|prefix| Some(prefix.halves()?[1])).collect();
    let by_odd = advantage::consequential(&odd.unwrap_or_default());
    prefixes.iter().enumerate().filter(|(_, before)| before.has_step).map(move |(at, before)| {
        let after = prefixes.get(at + 1);
        let change = after.map(|after| after.share - before.share);
        let margins = change.zip(after.map(|after| advantage::margins(before.tally(), after.tally())));
        let halves = before.halves().zip(after.and_then(Prefix::halves));
        AdvantageRow {
            trace_id: before.trace_id,
            run: &before.run,
            reward: &before.reward,
            step: before.prefix,
            value: before.share,
            rollouts: before.trials,
            advantage: change,
            advantage_low: margins.map(|(change, margins)| change - margins.0),
            advantage_high: margins.map(|(change, margins)| change + margins.1),
            consequential: consequential.get(at).copied().flatten(),
            half_advantage: halves.map(|(before, after)| value(after[0]) - value(before[0])),
            half_consequential: by_odd.get(at).copied().flatten(),
        }
    })
}

pub fn write(cache: &DerivedCache, group: &Group, writer: &mut TableWriter) -> Result<()> {
    let prefixes: Vec<Prefix> = cache.catalog(group).rows(TALLIES)?;
    let follows = |a: &Prefix, b: &Prefix| {
        (a.trace_id, &a.run, &a.reward, a.prefix + 1) == (b.trace_id, &b.run, &b.reward, b.prefix)
    };
    writer.write_rows(&prefixes.chunk_by(follows).flat_map(rows).collect::<Vec<_>>())
}

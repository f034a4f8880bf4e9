//! The settings of `cotlake sweep`.

use anyhow::{Context, Result, bail, ensure};
use cotlake_core::stats::sweep::Grid;
use cotlake_query::{Method, Parameters, REFERENCE, methods};

use crate::EvalOptions;

pub const GAMMA: &str = "gamma";
const DEFAULT_GRID: &str = "0:100:0.1";

/// The value of a parameter, or the values to try.
#[derive(Clone, Debug)]
enum Values {
    One(f64),
    Grid(Grid),
}

fn parameter(text: &str) -> Result<(String, Values), String> {
    match text.split_once('=').filter(|(_, values)| values.contains(':')) {
        Some((name, grid)) => {
            Ok((name.trim().trim_start_matches('$').to_owned(), Values::Grid(grid.parse()?)))
        }
        None => methods::parameter(text).map(|(name, value)| (name, Values::One(value))),
    }
}

/// The settings of a sweep.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct SweepSettings {
    /// The values to try for γ, the weight of token entropy in kinetics, with both ends included. Entropy
    /// varies far less than the score's other terms, so use a wide range [default: 0:100:0.1]
    #[arg(long, value_name = "FROM:TO:STEP", allow_hyphen_values = true)]
    gamma: Option<Grid>,
    /// The scoring method to sweep: one that the store has, one of `ablations` or `peers`, or a .sql
    /// file, which is added to the store [default: kinetics]
    #[arg(long, value_name = "NAME|FILE")]
    method: Option<String>,
    /// The parameter to sweep instead of γ, with its range. Or, as NAME=NUMBER, a fixed value for another
    /// parameter
    #[arg(long, value_name = "NAME=FROM:TO:STEP", value_parser = parameter)]
    param: Vec<(String, Values)>,
    #[command(flatten)]
    pub(super) options: EvalOptions,
}

/// What is swept.
pub(super) struct Axis {
    pub parameter: String,
    pub grid: Grid,
    /// The values of other parameters.
    pub fixed: Parameters,
}

impl SweepSettings {
    /// Settings that sweep kinetics over the default grid of γ.
    pub fn with(options: EvalOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// The method's name or file.
    pub(super) fn method(&self) -> &str {
        self.method.as_deref().unwrap_or(REFERENCE)
    }

    pub(super) fn axis(&self) -> Result<Axis> {
        let mut grids = Vec::from_iter(self.gamma.clone().map(|grid| (GAMMA.to_owned(), grid)));
        let mut fixed = Parameters::new();
        for (name, values) in self.param.iter().cloned() {
            match values {
                Values::Grid(grid) => grids.push((name, grid)),
                Values::One(value) => _ = fixed.insert(name, value),
            }
        }
        ensure!(
            grids.len() < 2,
            "a sweep varies one parameter; give the others one value each, as --param NAME=NUMBER"
        );
        let usual = || DEFAULT_GRID.parse().map(|grid| (GAMMA.to_owned(), grid)).ok();
        let (parameter, grid) = grids.pop().or_else(usual).context("the default grid is not valid")?;
        ensure!(
            !fixed.contains_key(&parameter),
            "{parameter} has one value, so nothing is swept; give some parameter as NAME=FROM:TO:STEP"
        );
        Ok(Axis { parameter, grid, fixed })
    }
}

impl Axis {
    /// How tables and notes write the parameter.
    pub fn symbol(&self) -> &str {
        if self.parameter == GAMMA { "γ" } else { &self.parameter }
    }

    /// The value that the method's file gives the parameter. It fails if the method lacks any that was named.
    pub fn default_of(&self, method: &Method) -> Result<f64> {
        if let Some(name) =
            self.fixed.keys().chain([&self.parameter]).find(|name| !method.parameters.contains_key(*name))
        {
            let known = Vec::from_iter(method.parameters.keys().map(String::as_str)).join(", ");
            let remedy = if known.is_empty() {
                "it has none to sweep".into()
            } else {
                format!("use --param NAME=FROM:TO:STEP with one of: {known}")
            };
            bail!("the method '{}' has no parameter {name}; {remedy}", method.name);
        }
        Ok(method.parameters[&self.parameter])
    }
}

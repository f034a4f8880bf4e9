//! The flags that say what a table's methods are compared with, and by which metrics.

use anyhow::{Result, bail};

use crate::{Column, TableBuilder};

/// What a table compares.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Comparison {
    /// The method that every other is compared with, by a paired difference [default: kinetics, or length if
    /// the store lacks it; step_length for --of steps and importance; majority for --of selection]
    #[arg(long, value_name = "METHOD")]
    pub baseline: Option<String>,
    /// Shows only these metrics, by their column names in CSV output, as in auroc,aupr,auroc_diff
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub metrics: Vec<String>,
    /// Adds each method's mean over the data sets, with its confidence interval
    #[arg(long)]
    pub average: bool,
    /// Compares each store with the first, or each data set of one store with the first, on the questions that both have
    #[arg(long, conflicts_with_all = ["baseline", "average", "layout"])]
    pub paired: bool,
}

impl Comparison {
    /// The items of `all` that `--metrics` names, in its order, or else those that `is_usual` accepts.
    pub fn choose<T: Clone>(&self, all: &[(&str, T)], is_usual: impl Fn(&str) -> bool) -> Result<Vec<T>> {
        if self.metrics.is_empty() {
            return Ok(all.iter().filter(|(name, _)| is_usual(name)).map(|(_, own)| own.clone()).collect());
        }
        let find = |asked: &String| match all.iter().find(|(name, _)| name == &asked.trim().to_lowercase()) {
            Some((_, own)) => Ok(own.clone()),
            None => bail!(
                "this table has no metric '{asked}'; --metrics takes: {}",
                Vec::from_iter(all.iter().map(|(name, _)| *name)).join(", ")
            ),
        };
        self.metrics.iter().map(find).collect()
    }

    /// Like [`Self::choose`], for columns. One that is asked for is shown even if it would not be otherwise.
    pub fn columns(&self, all: &[(&str, Column)], is_usual: impl Fn(&str) -> bool) -> Result<Vec<Column>> {
        let mut columns = self.choose(all, is_usual)?;
        columns.iter_mut().filter(|_| !self.metrics.is_empty()).for_each(|column| column.condition = None);
        Ok(columns)
    }

    /// Whether `--metrics` names a metric.
    pub fn names(&self, metric: &str) -> bool {
        self.metrics.iter().any(|own| own.trim().eq_ignore_ascii_case(metric))
    }

    /// Leaves the metrics that `--metrics` does not name out of CSV and JSON output.
    pub fn drop_others(&self, table: &mut TableBuilder, all: &[(&str, Column)]) {
        let is_asked = |name: &str| self.metrics.is_empty() || self.names(name);
        table.columns.retain(|column| {
            let metric = column.strip_suffix("_low").or(column.strip_suffix("_high")).unwrap_or(column);
            is_asked(metric) || all.iter().all(|(name, _)| *name != metric)
        });
    }
}

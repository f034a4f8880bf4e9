//! The report's figures. Each is drawn from the rows of the very query that it shows.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use cotlake_core::escape_controls;
use cotlake_query::{Catalog, IMPORTANCE_LABELS};
use cotlake_store::DEFAULT_RUN;
use serde::Serialize;
use serde_json::{Map, Value};

use super::chart::{Chart, Point, Series, Shape};

/// A SQL expression that hashes a trace id. Ordering by it samples evenly, however the input was sorted.
pub const SHUFFLE_KEY: &str = "trace_id % 1000003 * 618033 % 1000003";

/// How to draw a query's rows. The rows need the columns `panel` and `series`. An optional column `part`
/// splits a panel into several figures, and an optional `Y_error` holds the standard error of the y column
/// `Y`.
pub struct Recipe {
    title: &'static str,
    sql: &'static str,
    /// `x` and `y` are each the name of a column and the label of its axis.
    x: (&'static str, &'static str),
    y: (&'static str, &'static str),
    shape: Shape,
}

/// A figure of the columns `x` and `y` of a query, each with the label of its axis.
pub const fn recipe(
    title: &'static str,
    sql: &'static str,
    [x, y]: [(&'static str, &'static str); 2],
    shape: Shape,
) -> Recipe {
    Recipe { title, sql, x, y, shape }
}

const CURVES: &str = include_str!("sql/curves.sql");
const LAYERS: &str = include_str!("sql/layers.sql");
const DISTRIBUTIONS: &str = include_str!("sql/distributions.sql");
const GAIN: &str = include_str!("sql/gain.sql");
const IMPORTANCE: &str = include_str!("sql/importance.sql");
const COMMITMENT: &str = include_str!("sql/commitment.sql");
const LENS: &str = include_str!("sql/lens.sql");
const RATIO: &str = "ratio to the midpoint of the two";
const LAYER: (&str, &str) = ("layer", "layer");
const POSITION: (&str, &str) = ("position", "position in the trace");
const SHARE: (&str, &str) = ("share", "share of steps");

pub const OF_SCORES: [Recipe; 4] = [
    recipe("ROC", CURVES, [("fpr", "false-positive rate"), ("recall", "true-positive rate")], Shape::Roc),
    recipe("Precision and recall", CURVES, [("recall", "recall"), ("precision", "precision")], Shape::Stairs),
    recipe("The γ curve", include_str!("sql/gamma.sql"), [("gamma", "γ"), ("auroc", "AUROC")], Shape::Line),
    recipe("Distribution", DISTRIBUTIONS, [("value", "score"), ("share", "share of traces")], Shape::Bars),
];
pub const OF_LAYERS: [Recipe; 4] = [
    recipe("Momentum by layer", LAYERS, [LAYER, ("momentum", "momentum")], Shape::Line),
    recipe("Curvature by layer", LAYERS, [LAYER, ("curvature", "curvature")], Shape::Line),
    recipe("Momentum, right against wrong", LAYERS, [LAYER, ("momentum_ratio", RATIO)], Shape::Line),
    recipe("Curvature, right against wrong", LAYERS, [LAYER, ("curvature_ratio", RATIO)], Shape::Line),
];
pub const OF_GAIN: [Recipe; 1] =
    [recipe("Gain by step", GAIN, [("step", "step"), ("gain", "gain in nats")], Shape::Line)];
pub const OF_IMPORTANCE: [Recipe; 1] =
    [recipe("Where the important steps lie", IMPORTANCE, [POSITION, SHARE], Shape::Line)];
pub const OF_ENERGY: [Recipe; 1] =
    [recipe("Energy by layer", include_str!("sql/energy.sql"), [LAYER, ("energy", "energy")], Shape::Line)];
pub const OF_COMMITMENT: [Recipe; 2] = [
    recipe("Belief and text", COMMITMENT, [POSITION, SHARE], Shape::Line),
    recipe("The lens by layer", LENS, [LAYER, ("probability", "probability")], Shape::Line),
];

/// One drawn figure.
#[derive(Serialize)]
pub struct Figure {
    title: String,
    caption: String,
    svg: String,
    sql: String,
    /// Whether the page collapses the figure by default, as it does for all score distributions but
    /// kinetics'.
    is_minor: bool,
}

type Row = Map<String, Value>;

fn text<'a>(row: &'a Row, column: &str) -> Option<&'a str> {
    row.get(column)?.as_str()
}

fn number(row: &Row, column: &str) -> Option<f64> {
    row.get(column)?.as_f64()
}

impl Recipe {
    /// The recipe's query, sorted in drawing order. `filter` is a WHERE clause, or empty.
    fn query(&self, filter: &str) -> String {
        let body = self.sql.replace("@DRAW", SHUFFLE_KEY);
        let body = body.replace("@IMPORTANCE_LABELS", IMPORTANCE_LABELS.trim_end());
        let order =
            if self.sql == CURVES { "place, threshold DESC".into() } else { format!("series, {}", self.x.0) };
        format!("SELECT * FROM (\n{body}) AS points\n{filter}ORDER BY {order}")
    }

    fn figure(&self, panel: &str, part: Option<&str>, rows: &[&Row]) -> Result<Figure> {
        let error = format!("{}_error", self.y.0);
        let point = |row: &&Row| {
            let half_width = number(row, "width").map(|width| width / 2.0);
            let spread = half_width.or(number(row, &error).map(|error| 1.96 * error));
            Some(Point { x: number(row, self.x.0)?, y: number(row, self.y.0)?, spread })
        };
        let series = rows.chunk_by(|a, b| a["series"] == b["series"]).map(|rows| Series {
            name: escape_controls(text(rows[0], "series").unwrap_or_default()),
            points: rows.iter().filter_map(point).collect(),
        });
        let title = part
            .filter(|&part| part != DEFAULT_RUN)
            .map_or(self.title.into(), |part| format!("{}: {}", self.title, escape_controls(part)));
        let chart = Chart { series: series.collect(), axes: [self.x.1, self.y.1], shape: self.shape };
        let mut caption = Vec::from_iter(self.sql.lines().map_while(|line| line.strip_prefix("-- ")));
        let has_bands = rows.iter().any(|row| row.contains_key(&error));
        caption.extend(has_bands.then_some("Bands: ±1.96 standard errors over traces."));
        let quoted = |text: &str| format!("'{}'", text.replace('\'', "''"));
        let part_filter = part.map_or(String::new(), |part| format!(" AND part = {}", quoted(part)));
        Ok(Figure {
            svg: chart.svg().with_context(|| format!("cannot draw '{title}'"))?,
            title,
            caption: caption.join(" "),
            sql: self.query(&format!("WHERE panel = {}{part_filter}\n", quoted(panel))),
            is_minor: self.shape == Shape::Bars && !matches!(part, Some("kinetics")),
        })
    }
}

/// The figures that a store has rows for, by panel.
pub fn draw(catalog: &Catalog, recipes: &[Recipe]) -> Result<BTreeMap<String, Vec<Figure>>> {
    let (mut results, mut panels) =
        (HashMap::<&str, Vec<Row>>::new(), BTreeMap::<String, Vec<Figure>>::new());
    for recipe in recipes {
        if !results.contains_key(recipe.sql) {
            let rows =
                catalog.rows(&recipe.query("")).with_context(|| format!("the figure '{}'", recipe.title))?;
            results.insert(recipe.sql, rows);
        }
        let mut figures = BTreeMap::<_, Vec<&Row>>::new();
        for row in results[recipe.sql].iter().filter(|row| number(row, recipe.y.0).is_some()) {
            figures.entry((text(row, "panel").unwrap_or_default(), text(row, "part"))).or_default().push(row);
        }
        for ((panel, part), rows) in figures {
            panels.entry(panel.to_owned()).or_default().push(recipe.figure(panel, part, &rows)?);
        }
    }
    Ok(panels)
}

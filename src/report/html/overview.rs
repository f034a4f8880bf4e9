//! What heads the page: each store's model, its counts of traces, and its settings.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::Opened;
use super::section::Block;
use crate::report::printer::plain;
use crate::terminal::{count, inert};

const COUNTS: &str = r#"SELECT dataset AS "data set", count(*) AS traces,
    count(*) FILTER (WHERE correct) AS "right",
    count(*) FILTER (WHERE NOT correct) AS wrong,
    count(*) FILTER (WHERE skipped IS NULL AND correct IS NULL) AS unlabelled,
    count(*) FILTER (WHERE skipped IS NULL AND truncated) AS truncated,
    count(skipped) AS skipped
    FROM traces GROUP BY dataset ORDER BY dataset"#;
const RUNS: &str = r#"SELECT task, count(DISTINCT run) AS runs, count(DISTINCT seed) AS seeds
    FROM ebrm_runs GROUP BY task ORDER BY task"#;

/// Names and their values.
type Facts = Vec<(String, String)>;

#[derive(Serialize)]
pub struct Overview {
    name: String,
    facts: Facts,
    counts: Block,
    /// Those of each data set and each run.
    settings: Vec<(String, Facts)>,
}

/// The entries of an object that are set.
fn facts(object: &Value) -> Facts {
    let is_set = |value: &Value| !value.is_null() && *value != json!([]) && *value != json!({});
    let entries = object.as_object().into_iter().flatten().filter(|(_, value)| is_set(value));
    entries.map(|(name, value)| (inert(name), inert(&plain(value)))).collect()
}

pub fn of(Opened { name, store, source, .. }: &Opened) -> Result<Overview> {
    let (model, mut settings) = (store.model(), Vec::new());
    for dataset in store.datasets()? {
        settings.push((format!("data set {}", dataset.name), facts(&dataset.settings)));
    }
    for run in store.runs()? {
        let own =
            [facts(&json!({"model": run.model, "revision": run.revision})), facts(&run.settings)].concat();
        settings.push((format!("{}, run {}", run.measure.name(), run.name), own));
    }
    settings.extend(
        store.planned()?.iter().map(|run| (format!("run {}", run.content.run), facts(&run.content.settings))),
    );
    settings.iter_mut().for_each(|(name, _)| *name = inert(name));
    settings.sort();
    settings.dedup();
    let about = json!({
        "revision": model.revision,
        "precision": model.precision,
        "layers": model.captured_layers.as_ref().map_or(json!(model.layers), |some| json!(some)),
        "width": model.width,
        "last layer": if model.final_norm { "after the final norm" } else { "before the final norm" },
    });
    let (mut about, counts) = if store.has_model() { (facts(&about), COUNTS) } else { (Facts::new(), RUNS) };
    let questions = store.held_questions()?;
    for dataset in store.datasets()? {
        let own = questions.iter().find(|held| held.dataset == dataset.name);
        let (held, missing) = own.map_or((0, 0), |own| (own.held, own.missing()));
        let unfinished = if missing > 0 { format!("; unfinished, {missing} missing") } else { String::new() };
        about.push((
            inert(&dataset.name),
            format!("{held} of the input's {}{unfinished}", count(dataset.questions, "question")),
        ));
    }
    Ok(Overview { name: inert(name), facts: about, counts: Block::from(&source.sheet(counts)?), settings })
}

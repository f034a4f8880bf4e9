//! Pipeline files: every stage of an experiment, each skipped when its result is current.

mod ebrm;
mod file;
mod paths;
mod section;
mod stages;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub use file::Overrides;
use file::Pipeline;
use stages::Probing;

use crate::capture::{self, Dumper, measure};
use crate::engine::Engine;
use crate::methods::{Choice, Features};
use crate::model::Repository;
use crate::report::{self, Format, Report};
use crate::store::{self, Store, View};
use crate::text::{Pattern, pattern};
use crate::{learn, terminal};

/// The names of the files that a pipeline saves its tables in.
static TABLE_FILE: Pattern =
    Pattern::new(|| pattern(r"^(table(?:-[0-9]+)?|sweep|sweep-best)\.(?:csv|md|tex)$"));

/// The name of a model's store: its hub name, or its folder's.
fn store_name(model: &str) -> Result<String> {
    let name = if Path::new(model).exists() { Repository::find(model, None)?.name } else { model.to_owned() };
    Ok(name.replace(['/', '\\', ':'], "--"))
}

/// Saves the tables under their names, and removes those that only an earlier run had.
fn save_all(reports: &[(String, Report)], out: &Path) -> Result<()> {
    for path in store::entries(out)? {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        if TABLE_FILE.captures(&file).is_some_and(|found| reports.iter().all(|(name, _)| *name != found[1])) {
            store::remove(&path)?;
        }
    }
    reports.iter().try_for_each(|(name, report)| save(report, out, name))
}

fn save(report: &Report, out: &Path, name: &str) -> Result<()> {
    for (format, ending) in [(Format::SavedCsv, "csv"), (Format::Markdown, "md"), (Format::Latex, "tex")] {
        let mut bytes = Vec::new();
        report.write(format, &mut bytes)?;
        store::write_atomically(&out.join(format!("{name}.{ending}")), &bytes)?;
    }
    Ok(())
}

/// Runs the stages of one model. Gives its store as far as the file asks for it now, whatever earlier runs have added.
fn fill_store(pipeline: &Pipeline, model: &str, root: &Path, engine: &Engine) -> Result<Store> {
    terminal::note(format!("Model {model}, store {}", root.display()));
    let (mut dumper, mut questions) = (Dumper::new(model, root), BTreeMap::new());
    for dataset in &pipeline.datasets {
        questions.extend(dumper.dump(dataset)?);
    }
    drop(dumper);
    let mut view = View {
        questions: Some(questions),
        methods: Some(pipeline.features.choice.names()?),
        ..View::default()
    };
    let store = Store::open(root)?.through(view.clone())?;
    capture::regrade_for_pipeline(&store, &pipeline.gradings)?;
    let (lenses, readers): (Vec<_>, Vec<_>) =
        pipeline.probings.iter().partition(|probing| matches!(probing, Probing::Lens(_)));
    lenses.into_iter().try_for_each(|lens| lens.train(&store, engine))?;
    let mut runs =
        pipeline.measures.iter().map(|kind| measure::measure(&store, kind)).collect::<Result<Vec<_>>>()?;
    runs.extend(readers.iter().filter_map(|reader| reader.coverage()));
    view.runs = Some(runs);
    let store = store.through(view)?;
    readers.into_iter().try_for_each(|reader| reader.train(&store, engine))?;
    Features::all(engine, &store, &pipeline.features.choice)?;
    Ok(store)
}

/// Runs a pipeline file, prints its tables, and saves them and a report in its `out` folder.
pub fn run(path: &Path, overrides: &Overrides, format: Format) -> Result<()> {
    let pipeline = Pipeline::read(path, overrides)?;
    if store::is_remote(&pipeline.out) && !(pipeline.trainings.is_empty() && pipeline.probings.is_empty()) {
        bail!(
            "{}: what it trains must be saved on this machine; name a local folder with --out",
            path.display()
        );
    }
    for (objective, training) in &pipeline.trainings {
        learn::train(*objective, training)?;
    }
    let mut roots: Vec<PathBuf> = Vec::new();
    for model in &pipeline.models {
        let root = pipeline.out.join(store_name(model)?);
        if roots.contains(&root) {
            bail!(
                "{}: two models would share the store {}; remove or rename one",
                path.display(),
                root.display()
            );
        }
        roots.push(root);
    }
    let engine = Engine::new(&pipeline.features.resources)?;
    let filled =
        pipeline.models.iter().zip(&roots).map(|(model, root)| fill_store(&pipeline, model, root, &engine));
    let mut stores = filled.collect::<Result<Vec<_>>>()?;
    if !pipeline.ebrms.is_empty() {
        let planned = pipeline.ebrms.iter().map(|ebrm| ebrm.train()).collect::<Result<Vec<_>>>()?.concat();
        let view = View { planned: Some(planned.into_iter().collect()), ..View::default() };
        stores.push(Store::open_any(&pipeline.out.join(ebrm::STORE))?.through(view)?);
    }
    let mut reports = Vec::new();
    for (index, settings) in pipeline.tables.iter().enumerate() {
        let name = if index == 0 { "table".to_owned() } else { format!("table-{}", index + 1) };
        reports.push((name, report::table(&engine, &stores, &Choice::default(), settings)?));
    }
    if let Some(settings) = &pipeline.sweep {
        let sweep = report::sweep(&engine, &stores, settings)?;
        reports.extend([("sweep".into(), sweep.curve), ("sweep-best".into(), sweep.best)]);
    }
    save_all(&reports, &pipeline.out)?;
    reports.retain(|(name, _)| name != "sweep");
    // Tables with different columns would not make one CSV.
    for (index, (_, report)) in reports.iter().take(if format.is_data() { 1 } else { usize::MAX }).enumerate()
    {
        if index > 0 {
            std::io::Write::write_all(&mut std::io::stdout(), b"\n")?;
        }
        report.print(format)?;
    }
    terminal::note(format!("The tables are saved in {}", pipeline.out.display()));
    report::page(&engine, &stores, &Choice::default(), &pipeline.report, &pipeline.out.join("report.html"))
}

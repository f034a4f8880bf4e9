//! Pipeline files: every stage of an experiment, each skipped when its result is current.

mod ebrm;
mod file;
mod paths;
mod section;
mod stages;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub use file::Overrides;
use file::Pipeline;
use stages::Probing;

use crate::capture::{self, Dumper, measure};
use crate::engine::Engine;
use crate::learn::Ebrm;
use crate::methods::{Choice, Features};
use crate::model::Repository;
use crate::report::{self, Format, Report};
use crate::store::{self, Store};
use crate::{learn, terminal};

/// The name of a model's store: its hub name, or its folder's.
fn store_name(model: &str) -> Result<String> {
    let name = if Path::new(model).exists() { Repository::find(model, None)?.name } else { model.to_owned() };
    Ok(name.replace(['/', '\\', ':'], "--"))
}

fn save(report: &Report, out: &Path, name: &str) -> Result<()> {
    for (format, ending) in [(Format::Csv, "csv"), (Format::Markdown, "md"), (Format::Latex, "tex")] {
        let mut bytes = Vec::new();
        report.write(format, &mut bytes)?;
        store::write_atomically(&out.join(format!("{name}.{ending}")), &bytes)?;
    }
    Ok(())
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
    let mut stores: Vec<PathBuf> = Vec::new();
    for model in &pipeline.models {
        let root = pipeline.out.join(store_name(model)?);
        if stores.contains(&root) {
            bail!(
                "{}: two models would share the store {}; remove or rename one",
                path.display(),
                root.display()
            );
        }
        stores.push(root);
    }
    for (model, root) in pipeline.models.iter().zip(&stores) {
        terminal::note(format!("Model {model}, store {}", root.display()));
        let mut dumper = Dumper::new(model, root);
        pipeline.datasets.iter().try_for_each(|dataset| dumper.dump(dataset))?;
        drop(dumper);
        let store = Store::open(root)?;
        pipeline.gradings.iter().try_for_each(|grading| capture::regrade(&store, grading))?;
        let (lenses, readers): (Vec<_>, Vec<_>) =
            pipeline.probings.iter().cloned().partition(|probing| matches!(probing, Probing::Lens(_)));
        lenses.into_iter().try_for_each(|lens| lens.train(root))?;
        pipeline.measures.iter().try_for_each(|kind| measure::measure(&store, kind))?;
        readers.into_iter().try_for_each(|reader| reader.train(root))?;
    }
    let engine = Engine::new(&pipeline.features.resources)?;
    for root in &stores {
        Features::all(&engine, &Store::open(root)?, &pipeline.features.choice)?;
    }
    if !pipeline.ebrms.is_empty() {
        pipeline.ebrms.iter().try_for_each(Ebrm::train)?;
        stores.push(pipeline.out.join(ebrm::STORE));
    }
    let mut reports = Vec::new();
    for (index, settings) in pipeline.tables.iter().enumerate() {
        let report = report::table(&engine, &stores, &Choice::default(), settings)?;
        save(
            &report,
            &pipeline.out,
            &if index == 0 { "table".to_owned() } else { format!("table-{}", index + 1) },
        )?;
        reports.push(report);
    }
    if let Some(settings) = &pipeline.sweep {
        let sweep = report::sweep(&engine, &stores, settings)?;
        save(&sweep.curve, &pipeline.out, "sweep")?;
        save(&sweep.best, &pipeline.out, "sweep-best")?;
        reports.push(sweep.best);
    }
    // Tables with different columns would not make one CSV.
    for (index, report) in reports.iter().take(if format.is_data() { 1 } else { usize::MAX }).enumerate() {
        if index > 0 {
            std::io::Write::write_all(&mut std::io::stdout(), b"\n")?;
        }
        report.print(format)?;
    }
    terminal::note(format!("The tables are saved in {}", pipeline.out.display()));
    report::page(&engine, &stores, &Choice::default(), &pipeline.report, &pipeline.out.join("report.html"))
}

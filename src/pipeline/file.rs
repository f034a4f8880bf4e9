//! Parsing a pipeline file into settings. The whole file is checked before any work starts.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use cotlake_capture::measure::Kind;
use cotlake_capture::{Regrading, Settings};
use cotlake_core::{Events, read_text};
use cotlake_ebrm::Ebrm;
use cotlake_eval::SweepSettings;
use cotlake_model::Objective;
use cotlake_query::{MethodSelection, Resources};
use cotlake_report::html::PageSettings;
use cotlake_train::Training;
use toml::de::DeTable;

use super::ebrm;
use super::overrides::Overrides;
use super::paths::{self, beside};
use super::section::{Entry, Section, Source};
use super::stages::{Stages, StoreTraining};
use crate::stores::TableRequest;

/// The section `[features]`.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct FeatureSettings {
    #[command(flatten)]
    pub selection: MethodSelection,
    #[command(flatten)]
    pub resources: Resources,
}

/// A checked pipeline.
#[derive(Default)]
pub struct Pipeline {
    pub out: PathBuf,
    pub models: Vec<String>,
    pub trainings: Vec<(Objective, Training)>,
    pub ebrms: Vec<Ebrm>,
    pub datasets: Vec<Settings>,
    pub gradings: Vec<Regrading>,
    pub measures: Vec<Kind>,
    pub probings: Vec<StoreTraining>,
    pub features: FeatureSettings,
    pub tables: Vec<TableRequest>,
    pub sweep: Option<SweepSettings>,
    pub report: PageSettings,
}

impl Pipeline {
    /// Reads and checks a file.
    pub fn read(path: &Path, overrides: &Overrides, events: &Events) -> Result<Self> {
        let (name, text) = (path.display().to_string(), read_text(path)?);
        let (source, folder) = (Source { name: &name, text: &text }, path.parent().unwrap_or(Path::new("")));
        let document = DeTable::parse(&text).map_err(|error| {
            let place = source.place(error.span().map_or(0, |span| span.start));
            anyhow!("{place}: this is not valid TOML: {}", error.message())
        })?;
        // A top-level key, other than `out` and `models`, is a default for every data set.
        let mut top = Section { entries: Vec::new(), place: name.clone() };
        let [mut datasets, mut features, mut tables, mut sweeps] = <[Vec<Section>; 4]>::default();
        let [mut trainings, mut gradings, mut measures, mut reports] = <[Vec<Section>; 4]>::default();
        for (key, value) in document.get_ref() {
            match key.get_ref().as_ref() {
                "dataset" | "datasets" => datasets.extend(Section::read_all(source, value)?),
                "train" => trainings = Section::read_all(source, value)?,
                "grade" => gradings = Section::read_all(source, value)?,
                "measure" => measures = Section::read_all(source, value)?,
                "features" => features = Section::read_all(source, value)?,
                "table" => tables = Section::read_all(source, value)?,
                "sweep" => sweeps = Section::read_all(source, value)?,
                "report" => reports = Section::read_all(source, value)?,
                _ => top.entries.push(Entry::read(source, key, value.get_ref())?),
            }
        }
        ensure!(
            features.len() <= 1 && sweeps.len() <= 1 && reports.len() <= 1,
            "{name}: there can be only one [features], one [sweep] and one [report]"
        );
        let report = reports.pop().unwrap_or_default().parse()?;
        let out = top.take("out").and_then(|out| out.values.into_iter().next());
        let default_out = || format!("runs/{}", path.file_stem().unwrap_or_default().to_string_lossy());
        let out =
            overrides.out.clone().unwrap_or_else(|| beside(folder, &out.unwrap_or_else(default_out)).into());
        let mut pipeline = Self { out, report, ..Self::default() };
        if tables.is_empty() {
            tables.push(Section::default());
        }
        if trainings.iter().any(|section| section.is_of_kind("ebrm")) {
            let of_models = [&datasets, &gradings, &measures, &features, &sweeps].into_iter().flatten();
            let other_trainings = trainings.iter().filter(|section| !section.is_of_kind("ebrm"));
            if let Some(other) = of_models.chain(other_trainings).next() {
                bail!(
                    "{}: EBRM has no model, so its file takes only its own [[train]], [[table]] and [report]",
                    other.place
                );
            }
            ebrm::warn_of_unused(overrides, events);
            for section in trainings {
                pipeline.ebrms.push(ebrm::training(section, &top, &pipeline.out, overrides)?);
            }
            pipeline.tables = tables.into_iter().map(ebrm::table).collect::<Result<_>>()?;
            return Ok(pipeline);
        }
        let models = ["models", "model"].into_iter().filter_map(|key| top.take(key));
        let models: Vec<String> = models.flat_map(|entry| entry.values).collect();
        for (key, value) in [("precision", &overrides.precision), ("device", &overrides.device)] {
            if let Some(value) = value {
                datasets.iter_mut().for_each(|section| drop(section.take(key)));
                top.set(key, vec![value.clone()]);
            }
        }
        // A process loads only one build of ONNX Runtime, so every stage that runs a model gets the same
        // device.
        if let Some(device) = top.get("device") {
            let lenses = trainings.iter_mut().filter(|section| section.is_of_kind("lens"));
            for section in measures.iter_mut().chain(lenses) {
                section.set("device", device.values.clone());
            }
        }
        // The remaining top-level keys must be valid data set keys. Parsing them alone lets the error say so.
        let mut probe = top.clone();
        probe.set("input", vec![String::new()]);
        probe.take("shots");
        probe.parse::<Settings>().map_err(|error| {
            anyhow!("{error} (above the sections go out, models, and defaults for the data sets)")
        })?;

        let [chosen, left_out, trained] = <[Vec<String>; 3]>::default();
        let mut stages = Stages { folder, out: &pipeline.out, overrides, chosen, left_out, trained };
        for section in datasets {
            pipeline.datasets.extend(stages.dataset(section, &top)?);
        }
        if let Some(unknown) = overrides.dataset.iter().find(|name| !stages.chosen.contains(name)) {
            bail!("{name} has no data set '{unknown}'; check --dataset");
        }
        ensure!(!stages.chosen.is_empty(), "{name} has no data set; add a [[dataset]] with an input");

        let (probings, trainings): (Vec<_>, Vec<_>) = trainings.into_iter().partition(StoreTraining::is);
        pipeline.trainings =
            trainings.into_iter().map(|section| stages.training(section)).collect::<Result<_>>()?;
        pipeline.gradings = stages.each(gradings, Stages::grading)?;
        pipeline.measures = stages.each(measures, Stages::measure)?;
        pipeline.probings = stages.each(probings, Stages::probing)?;
        let models = models.iter().map(|model| stages.model(model));
        pipeline.models = if overrides.model.is_empty() { models.collect() } else { overrides.model.clone() };
        ensure!(
            !pipeline.models.is_empty(),
            "{name} names no model; add models = [\"…\"] above its sections, or pass --model"
        );
        let mut features = features.pop().unwrap_or_default();
        features.map(&["methods", "method"], |method| paths::method(folder, method));
        pipeline.features = features.parse()?;
        pipeline.features.selection.names()?;
        pipeline.tables = stages.each(tables, |_, section| section.parse())?;
        sweeps.iter_mut().for_each(|sweep| sweep.map(&["method"], |method| paths::method(folder, method)));
        pipeline.sweep = stages.each(sweeps, |_, section| section.parse())?.pop();
        Ok(pipeline)
    }
}

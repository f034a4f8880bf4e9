//! Parsing a pipeline file into settings. The whole file is checked before any work starts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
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

/// Parses a `[[dataset]]` section. Returns its settings, and whether `--dataset` leaves it in the run.
pub fn dataset(
    mut section: Section,
    defaults: &Section,
    folder: &Path,
    overrides: &Overrides,
) -> Result<(Settings, bool)> {
    if let Some(name) = section.take("name") {
        section.set("dataset", name.values);
    }
    section.inherit(defaults);
    let local = section.take("local");
    for key in ["input", "few-shot"] {
        section.map(key, |source| paths::source(folder, source));
    }
    for (key, value) in [("limit", overrides.limit), ("max-new-tokens", overrides.max_new_tokens)] {
        value.inspect(|value| section.set(key, vec![value.to_string()]));
    }
    let mut settings: Settings = section.parse()?;
    settings.decoding.generation().with_context(|| section.place.clone())?;
    let name = settings.name();
    if !overrides.dataset.is_empty() && !overrides.dataset.contains(&name) {
        return Ok((settings, false));
    }
    paths::localise(&mut settings.input, local, overrides.data.as_deref())
        .with_context(|| section.place.clone())?;
    settings.reading.dataset =
        Some(name).filter(|name| *name != settings.name()).or(settings.reading.dataset);
    Ok((settings, true))
}

impl Pipeline {
    fn of_ebrm(
        out: PathBuf,
        top: &Section,
        trainings: Vec<Section>,
        mut tables: Vec<Section>,
        overrides: &Overrides,
        events: &Events,
    ) -> Result<Self> {
        if !overrides.model.is_empty() || !overrides.dataset.is_empty() {
            events.warn("EBRM has no model and no data set, so --model and --dataset change nothing");
        }
        let ebrms = trainings.into_iter().map(|section| ebrm::training(section, top, &out, overrides));
        let ebrms = ebrms.collect::<Result<_>>()?;
        tables.resize_with(tables.len().max(1), Section::default);
        let mut defaults = Section::default();
        defaults.set("of", vec!["ebrm".into()]);
        tables.iter_mut().for_each(|section| section.inherit(&defaults));
        Ok(Self {
            out,
            ebrms,
            tables: tables.iter().map(Section::parse).collect::<Result<_>>()?,
            ..Self::default()
        })
    }

    /// Reads and checks a file.
    pub fn read(path: &Path, overrides: &Overrides, events: &Events) -> Result<Self> {
        let (name, text) = (path.display().to_string(), read_text(path)?);
        let (source, folder) = (Source { name: &name, text: &text }, path.parent().unwrap_or(Path::new("")));
        let document = DeTable::parse(&text).map_err(|error| {
            anyhow!(
                "{}: this is not valid TOML: {}",
                source.place(error.span().map_or(0, |span| span.start)),
                error.message()
            )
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
        if trainings.iter().any(|section| section.is_of_kind("ebrm")) {
            let others = trainings.iter().filter(|section| !section.is_of_kind("ebrm"));
            if let Some(other) = [&datasets, &gradings, &measures, &features, &sweeps]
                .into_iter()
                .flatten()
                .chain(others)
                .next()
            {
                bail!(
                    "{}: EBRM has no model, so its file takes only its own [[train]], [[table]] and [report]",
                    other.place
                );
            }
            return Ok(Self { report, ..Self::of_ebrm(out, &top, trainings, tables, overrides, events)? });
        }
        let models: Vec<String> = ["models", "model"]
            .iter()
            .filter_map(|key| top.take(key))
            .flat_map(|entry| entry.values)
            .collect();
        for (key, value) in [("precision", &overrides.precision), ("device", &overrides.device)] {
            if let Some(value) = value {
                datasets.iter_mut().for_each(|section| drop(section.take(key)));
                top.set(key, vec![value.clone()]);
            }
        }
        // A process loads only one build of ONNX Runtime, so every stage that runs a model gets the same
        // device.
        for section in
            measures.iter_mut().chain(trainings.iter_mut().filter(|section| section.is_of_kind("lens")))
        {
            top.entries
                .iter()
                .find(|entry| entry.key == "device")
                .inspect(|entry| section.set("device", entry.values.clone()));
        }
        // The remaining top-level keys must be valid data set keys. Parsing them alone lets the error say so.
        let mut probe = top.clone();
        probe.set("input", vec![String::new()]);
        probe.take("shots");
        probe.parse::<Settings>().map_err(|error| {
            anyhow!("{error} (above the sections go out, models, and defaults for the data sets)")
        })?;

        let (mut chosen, mut left_out) = (Vec::<Settings>::new(), Vec::new());
        for section in datasets {
            let place = section.place.clone();
            let (settings, is_chosen) = dataset(section, &top, folder, overrides)?;
            if !is_chosen {
                left_out.push(settings.name());
                continue;
            }
            if chosen.iter().any(|other| other.name() == settings.name()) {
                bail!("{place}: two data sets are named '{}'; give each its own name", settings.name());
            }
            chosen.push(settings);
        }
        if let Some(unknown) =
            overrides.dataset.iter().find(|name| chosen.iter().all(|settings| settings.name() != **name))
        {
            bail!("{name} has no data set '{unknown}'; check --dataset");
        }
        ensure!(!chosen.is_empty(), "{name} has no data set; add a [[dataset]] with an input");

        let names = chosen.iter().map(Settings::name).collect();
        let mut stages =
            Stages { folder, out: &out, overrides, chosen: names, left_out, trained: Vec::new() };
        let (probings, trainings): (Vec<_>, Vec<_>) = trainings.into_iter().partition(StoreTraining::is);
        let trainings =
            trainings.into_iter().map(|section| stages.training(section)).collect::<Result<_>>()?;
        let gradings = stages.each(gradings, Stages::grading)?;
        let measures = stages.each(measures, Stages::measure)?;
        let probings = stages.each(probings, Stages::probing)?;
        let models: Vec<String> = if overrides.model.is_empty() {
            models.iter().map(|model| stages.model(model)).collect()
        } else {
            overrides.model.clone()
        };
        ensure!(
            !models.is_empty(),
            "{name} names no model; add models = [\"…\"] above its sections, or pass --model"
        );
        let mut features = features.pop().unwrap_or_default();
        for key in ["methods", "method"] {
            features.map(key, |method| {
                if Path::new(method).extension().is_some() {
                    beside(folder, method)
                } else {
                    method.to_owned()
                }
            });
        }
        let features: FeatureSettings = features.parse()?;
        features.selection.names()?;
        if tables.is_empty() {
            tables.push(Section::default());
        }
        let tables = stages.each(tables, |_, section| section.parse())?;
        let sweep = stages.each(sweeps, |_, section| section.parse())?.pop();
        Ok(Self {
            out,
            models,
            trainings,
            ebrms: Vec::new(),
            datasets: chosen,
            gradings,
            measures,
            probings,
            features,
            tables,
            sweep,
            report,
        })
    }
}

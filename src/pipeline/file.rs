//! From a pipeline file to settings. All of it is checked before any work starts.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::de::DeTable;

use super::section::{Entry, Section, Source};
use crate::capture::Settings;
use crate::engine::Resources;
use crate::input;
use crate::methods::Choice;
use crate::report::{SweepSettings, TableSettings};

/// What the command line changes in a pipeline.
#[derive(Clone, Debug, clap::Args)]
pub struct Overrides {
    /// The folder for the stores and tables
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A model in place of the file's; may be repeated
    #[arg(long, value_name = "NAME|DIR")]
    model: Vec<String>,
    /// Takes a fair sample of N questions from each data set
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// The most tokens in a generated response
    #[arg(long, value_name = "N")]
    max_new_tokens: Option<usize>,
    /// A folder with local copies of the inputs that the file names by URL
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Runs only this data set; may be repeated
    #[arg(long, value_name = "NAME")]
    dataset: Vec<String>,
}

/// The section `[features]`.
#[derive(Clone, Debug, clap::Args)]
pub struct FeatureSettings {
    #[command(flatten)]
    pub choice: Choice,
    #[command(flatten)]
    pub resources: Resources,
}

/// A checked pipeline.
pub struct Pipeline {
    pub out: PathBuf,
    pub models: Vec<String>,
    pub datasets: Vec<Settings>,
    pub features: FeatureSettings,
    pub tables: Vec<TableSettings>,
    pub sweep: Option<SweepSettings>,
}

/// A path from the file, as seen from here.
fn beside(folder: &Path, path: &str) -> String {
    let mut joined = folder.to_owned();
    for part in Path::new(path).components() {
        // Stepping back out of a link would lead elsewhere.
        let steps_back = part == Component::ParentDir && joined.file_name().is_some() && !joined.is_symlink();
        if steps_back {
            joined.pop();
        } else {
            joined.push(part);
        }
    }
    if joined.as_os_str().is_empty() { ".".into() } else { joined.to_string_lossy().into_owned() }
}

/// The shallowest file or folder below `data` whose path ends in `name`.
fn local_copy(data: &Path, name: &str) -> Result<String> {
    let pattern =
        format!("{}/**/{}", glob::Pattern::escape(&data.to_string_lossy()), glob::Pattern::escape(name));
    let found = glob::glob(&pattern)?.flatten().min_by_key(|path| path.components().count());
    let found = found.with_context(|| {
        format!("{} holds no {name}; put a copy there, or choose data sets with --dataset", data.display())
    })?;
    Ok(found.to_string_lossy().into_owned())
}

/// A data set's settings; `None` if `--dataset` leaves it out.
fn dataset(
    mut section: Section,
    defaults: &Section,
    folder: &Path,
    overrides: &Overrides,
) -> Result<Option<Settings>> {
    if let Some(name) = section.take("name") {
        section.set("dataset", name.values);
    }
    let inherited: Vec<Entry> = defaults
        .entries
        .iter()
        .filter(|default| section.entries.iter().all(|own| own.key != default.key))
        .cloned()
        .collect();
    section.entries.extend(inherited);
    let local = section.take("local");
    section.map("input", |input| {
        if input::is_remote(input) || input.starts_with(crate::tasks::PREFIX) {
            input.to_owned()
        } else {
            beside(folder, input)
        }
    });
    section
        .map("few-shot", |path| if input::is_remote(path) { path.to_owned() } else { beside(folder, path) });
    for (key, value) in [("limit", overrides.limit), ("max-new-tokens", overrides.max_new_tokens)] {
        value.inspect(|value| section.set(key, vec![value.to_string()]));
    }
    let mut settings: Settings = section.parse()?;
    settings.decoding.sampling().with_context(|| section.place.clone())?;
    let name = settings.name();
    if !overrides.dataset.is_empty() && !overrides.dataset.contains(&name) {
        return Ok(None);
    }
    if let Some(data) =
        overrides.data.as_ref().filter(|_| settings.input.iter().any(|input| input::is_remote(input)))
    {
        let last_parts =
            || settings.input.iter().map(|url| url.rsplit('/').next().unwrap_or(url).to_owned()).collect();
        let copies: Vec<String> = local.map_or_else(last_parts, |local| local.values);
        settings.input = copies
            .iter()
            .map(|copy| local_copy(data, copy))
            .collect::<Result<_>>()
            .with_context(|| section.place.clone())?;
        settings.reading.dataset = Some(name);
    }
    Ok(Some(settings))
}

impl Pipeline {
    /// Reads and checks a file.
    pub fn read(path: &Path, overrides: &Overrides) -> Result<Self> {
        let (name, text) = (path.display().to_string(), input::read_text(path)?);
        let (source, folder) = (Source { name: &name, text: &text }, path.parent().unwrap_or(Path::new("")));
        let document = DeTable::parse(&text).map_err(|error| {
            anyhow!(
                "{}: this is not valid TOML: {}",
                source.place(error.span().map_or(0, |span| span.start)),
                error.message()
            )
        })?;
        // A key above all sections that is not the pipeline's own holds for every data set.
        let mut top = Section { entries: Vec::new(), place: name.clone() };
        let [mut datasets, mut features, mut tables, mut sweeps] = <[Vec<Section>; 4]>::default();
        for (key, value) in document.get_ref() {
            match key.get_ref().as_ref() {
                "dataset" | "datasets" => datasets.extend(Section::read_all(source, value)?),
                "features" => features = Section::read_all(source, value)?,
                "table" => tables = Section::read_all(source, value)?,
                "sweep" => sweeps = Section::read_all(source, value)?,
                _ => top.entries.push(Entry::read(source, key, value.get_ref())?),
            }
        }
        ensure!(
            features.len() <= 1 && sweeps.len() <= 1,
            "{name}: there can be only one [features] and one [sweep]"
        );
        let out = top.take("out").and_then(|out| out.values.into_iter().next());
        let models: Vec<String> = ["models", "model"]
            .iter()
            .filter_map(|key| top.take(key))
            .flat_map(|entry| entry.values)
            .collect();
        // The keys that are left must be a data set's, even in a file that has none.
        let mut probe = top.clone();
        probe.set("input", vec![String::new()]);
        probe.take("shots");
        probe.parse::<Settings>().map_err(|error| {
            anyhow!("{error} (above the sections go out, models, and defaults for the data sets)")
        })?;

        let mut chosen: Vec<Settings> = Vec::new();
        for section in datasets {
            let place = section.place.clone();
            let Some(settings) = dataset(section, &top, folder, overrides)? else { continue };
            if chosen.iter().any(|other| other.name() == settings.name()) {
                bail!("{place}: two data sets are named '{}'; give each its own name", settings.name());
            }
            settings.require_inputs().with_context(|| place)?;
            chosen.push(settings);
        }
        if let Some(unknown) =
            overrides.dataset.iter().find(|name| chosen.iter().all(|settings| settings.name() != **name))
        {
            bail!("{name} has no data set '{unknown}'; check --dataset");
        }
        ensure!(!chosen.is_empty(), "{name} has no data set; add a [[dataset]] with an input");

        let folder_or_hub = |model: &String| {
            Some(beside(folder, model))
                .filter(|path| Path::new(path).is_dir() || model.starts_with('.'))
                .unwrap_or(model.clone())
        };
        let models = if overrides.model.is_empty() {
            models.iter().map(folder_or_hub).collect()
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
        features.choice.check()?;
        if tables.is_empty() {
            tables.push(Section::default());
        }
        let default_out = || format!("runs/{}", path.file_stem().unwrap_or_default().to_string_lossy());
        Ok(Self {
            out: overrides
                .out
                .clone()
                .unwrap_or_else(|| beside(folder, &out.unwrap_or_else(default_out)).into()),
            models,
            datasets: chosen,
            features,
            tables: tables.iter().map(Section::parse).collect::<Result<_>>()?,
            sweep: sweeps.first().map(Section::parse).transpose()?,
        })
    }
}

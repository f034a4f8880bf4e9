//! The sections `[[train]]`, `[[grade]]` and `[[measure]]`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cotlake_capture::Regrading;
use cotlake_capture::measure::Kind;
use cotlake_model::Objective;
use cotlake_query::Engine;
use cotlake_store::{Coverage, Store, Table};
use cotlake_train::{Critic, Lens, Probe, Training};

use super::overrides::Overrides;
use super::paths;
use super::section::Section;

/// The subfolder of the pipeline's `out` folder in which trained checkpoints are saved.
const TRAINED: &str = "trained";

/// A `[[train]]` section that learns from each model's store. A lens is trained before the `[[measure]]`
/// sections run, and probes and critics after them.
#[derive(Clone)]
pub enum StoreTraining {
    Probe(Probe),
    Critic(Box<Critic>),
    Lens(Lens),
}

impl StoreTraining {
    /// Whether a `[[train]]` section is for a probe, a critic or a lens.
    pub fn is(section: &Section) -> bool {
        ["probe", "critic", "lens"].iter().any(|kind| section.is_of_kind(kind))
    }

    /// The run that this training adds to the store's `probes` or `critics` table. A lens adds none.
    pub fn coverage(&self) -> Option<Coverage> {
        match self {
            Self::Probe(probe) => Some(Coverage::whole(Table::Probes, probe.name())),
            Self::Critic(critic) => Some(Coverage::whole(Table::Critics, critic.name())),
            Self::Lens(_) => None,
        }
    }

    pub fn train(&self, store: &Store, engine: &Engine) -> Result<()> {
        match self {
            Self::Probe(probe) => probe.train(store, engine),
            Self::Critic(critic) => critic.train(store, engine),
            Self::Lens(lens) => lens.train(store).map(drop),
        }
    }
}

/// The context for parsing those sections: the paths, overrides and names that they may refer to.
pub struct Stages<'a> {
    /// The pipeline file's folder.
    pub folder: &'a Path,
    pub out: &'a Path,
    pub overrides: &'a Overrides,
    /// The data sets that are run.
    pub chosen: Vec<String>,
    /// The data sets that `--dataset` leaves out.
    pub left_out: Vec<String>,
    /// The names of the `[[train]]` sections parsed so far, which later sections may use as models.
    pub trained: Vec<String>,
}

fn word(section: &mut Section, key: &str) -> Option<String> {
    section.take(key).map(|entry| entry.values.join(" "))
}

impl Stages<'_> {
    /// Resolves a model's name: the checkpoint folder of an earlier training of that name, else a path or hub
    /// name.
    pub fn model(&self, name: &str) -> String {
        if self.trained.iter().any(|trained| trained == name) {
            self.out.join(TRAINED).join(name).to_string_lossy().into_owned()
        } else {
            paths::model(self.folder, name)
        }
    }

    /// Resolves the input paths under `key`. If `takes_local`, the section's key `local` names their copies
    /// under `--data`.
    fn inputs(&self, section: &mut Section, key: &str, takes_local: bool) -> Result<()> {
        section.map(key, |source| paths::source(self.folder, source));
        let Some(mut entry) = section.take(key) else { return Ok(()) };
        let local = takes_local.then(|| section.take("local")).flatten();
        paths::localise(&mut entry.values, local, self.overrides.data.as_deref())
            .with_context(|| entry.place.clone())?;
        section.entries.push(entry);
        Ok(())
    }

    pub fn training(&mut self, mut section: Section) -> Result<(Objective, Training)> {
        let (kind, place) = (word(&mut section, "kind").unwrap_or_default(), section.place.clone());
        let objective =
            [Objective::Answer, Objective::Outcome].into_iter().find(|known| known.commands().0 == kind);
        let objective = objective.with_context(|| {
            format!(
                "{place}: set kind to \"supervisor\", \"orm\", \"probe\", \"critic\", \"lens\" or \"ebrm\""
            )
        })?;
        let name = word(&mut section, "name").unwrap_or(kind);
        ensure!(
            Path::new(&name).file_name().is_some_and(|last| *last == *name) && !self.trained.contains(&name),
            "{place}: give the training a name of its own, with no slash"
        );
        ensure!(
            section.take("out").is_none(),
            "{place}: a training's folder follows from its name; remove 'out'"
        );
        self.inputs(&mut section, "input", true)?;
        self.inputs(&mut section, "exclude", false)?;
        ["model", "base"].iter().for_each(|key| section.map(key, |model| self.model(model)));
        self.overrides.updates.inspect(|updates| section.set("updates", vec![updates.to_string()]));
        self.trained.push(name.clone());
        section.set("out", vec![self.model(&name)]);
        Ok((objective, section.parse()?))
    }

    pub fn probing(&self, mut section: Section) -> Result<StoreTraining> {
        if let Some(entry) = ["store", "input", "out"].iter().find_map(|key| section.take(key)) {
            bail!(
                "{}: it learns from each model's store, and is saved there; remove '{}'",
                entry.place,
                entry.key
            );
        }
        section.set("store", vec![".".into()]);
        if let Some(name) = section.take("name") {
            section.set("run", name.values);
        }
        let kind = word(&mut section, "kind").unwrap_or_default();
        if kind == "probe" {
            return section.parse().map(StoreTraining::Probe);
        }
        ["model", "base"].iter().for_each(|key| section.map(key, |model| self.model(model)));
        let on_text = section.entries.iter().all(|entry| !matches!(&*entry.key, "states" | "activations"));
        self.overrides
            .updates
            .filter(|_| on_text)
            .inspect(|updates| section.set("updates", vec![updates.to_string()]));
        if kind == "lens" {
            section.parse().map(StoreTraining::Lens)
        } else {
            section.parse().map(StoreTraining::Critic)
        }
    }

    /// Parses each section with `read`, skipping those whose data sets `--dataset` has all left out.
    pub fn each<T>(&self, sections: Vec<Section>, read: fn(&Self, Section) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for mut section in sections {
            if let Some(mut entry) = section.take("dataset") {
                let known = |name: &&String| self.chosen.contains(name) || self.left_out.contains(name);
                if let Some(name) = entry.values.iter().find(|name| !known(name)) {
                    bail!("{}: the file has no data set '{name}'", entry.place);
                }
                entry.values.retain(|name| self.chosen.contains(name));
                if entry.values.is_empty() {
                    continue;
                }
                section.entries.push(entry);
            }
            all.push(read(self, section)?);
        }
        Ok(all)
    }

    pub fn grading(&self, mut section: Section) -> Result<Regrading> {
        ["gold", "labels"].iter().try_for_each(|key| self.inputs(&mut section, key, true))?;
        section.parse()
    }

    pub fn measure(&self, mut section: Section) -> Result<Kind> {
        if section.entries.iter().all(|entry| entry.key != "server") {
            ["supervisor", "model"].iter().for_each(|key| section.map(key, |model| self.model(model)));
        }
        Ok(match word(&mut section, "kind").unwrap_or_default().as_str() {
            "answers" => Kind::Answers(section.parse()?),
            "outcomes" => Kind::Outcomes(section.parse()?),
            "judge" => Kind::Judge(section.parse()?),
            "necessity" => Kind::Necessity(section.parse()?),
            "categories" => Kind::Categories(section.parse()?),
            "lens" => {
                section.map("lens", |lens| paths::beside(self.folder, lens));
                Kind::Lens(section.parse()?)
            }
            "interventions" => Kind::Interventions(section.parse()?),
            "rollouts" => {
                self.overrides
                    .max_new_tokens
                    .inspect(|most| section.set("max-new-tokens", vec![most.to_string()]));
                Kind::Rollouts(section.parse()?)
            }
            _ => bail!(
                "{}: set kind to \"answers\", \"outcomes\", \"rollouts\", \"categories\", \"judge\", \"necessity\", \
                 \"lens\" or \"interventions\"",
                section.place
            ),
        })
    }
}

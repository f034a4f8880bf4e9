//! The tables of steps: which scores find the faulty ones and the important ones, and the scores' means.

mod correlation;
mod data;
mod detection;
mod energy;
mod gain;
mod importance;
mod runs;

use anyhow::Result;
use cotlake_query::{Engine, Features, Importance, Method, MethodSelection, STEP_CONTROLS};

use crate::cohort::{self, Cohort, NamedStore};
use crate::comparison::Comparison;
use crate::metrics::{READS_LABELS_NOTE, TRAINED_NOTE};
use crate::options::MethodFilter;
use crate::{EvalOptions, Notes, Table, TableBuilder};
pub use data::StepSettings;
use data::{Chain, CohortSteps, StepMethod};

/// One of the tables of steps.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Detection,
    Gain,
    Importance,
    Correlation,
    Energy,
}

impl Part {
    /// Whether this table has rows for a method.
    fn takes(self, method: &Method) -> bool {
        let is_control = STEP_CONTROLS.contains(&method.name.as_str());
        match self {
            Self::Detection => method.importance != Importance::Only,
            Self::Gain => method.importance != Importance::Only && !is_control && method.name != energy::SARE,
            Self::Importance | Self::Correlation => method.importance != Importance::None,
            Self::Energy => method.name == energy::SARE,
        }
    }
}

/// What is asked of the tables of steps.
pub struct Request<'a> {
    /// The tables to make. CSV and JSON output has only the first.
    pub parts: &'a [Part],
    pub settings: &'a StepSettings,
    pub methods: &'a MethodFilter,
    pub comparison: &'a Comparison,
    pub options: &'a EvalOptions,
}

impl Request<'_> {
    /// Adds a store's rows to each part's table, and returns the store's cohorts.
    fn add(
        &self,
        tables: &mut [TableBuilder],
        notes: &mut Notes,
        named: &NamedStore,
        features: &Features,
        methods: &[&Method],
    ) -> Result<Vec<Cohort>> {
        let Self { parts, settings, options, .. } = *self;
        let NamedStore { name, store } = named;
        let mut scorers = Vec::new();
        for &method in methods {
            let Method { importance, is_trained, reads_labels, .. } = *method;
            let scorer = |(run, scores)| {
                (
                    method,
                    StepMethod {
                        method: method.name.clone(),
                        run,
                        importance,
                        is_trained,
                        reads_labels,
                        scores,
                    },
                )
            };
            scorers.extend(features.step_scores(method, &self.methods.parameters())?.into_iter().map(scorer));
        }
        scorers.sort_by_key(|(method, _)| STEP_CONTROLS.contains(&method.name.as_str()));
        if matches!(parts[0], Part::Detection | Part::Gain)
            && !scorers.iter().any(|(method, _)| Part::Gain.takes(method))
        {
            notes.on(name, [format!("{name} has no gains; add them with `cotlake measure STORE answers`.")]);
        }
        let mut steps = settings.load(store, features)?;
        let cohorts = named.cohorts(&features.catalog(), options, &["question"])?;
        for member in cohorts.iter().flat_map(|cohort| &cohort.members) {
            let own = steps.get_mut(&member.trace_id).into_iter().flatten();
            own.for_each(|step| step.generator = member.generator_index);
        }
        for (method, _) in &scorers {
            for (applies, note) in
                [(method.reads_labels, READS_LABELS_NOTE), (method.is_trained, TRAINED_NOTE)]
            {
                notes.extend(applies.then(|| note.to_owned()));
            }
        }
        if parts[0] != Part::Energy {
            notes.on(name, runs::notes(name, store, features, &cohorts)?);
        }
        let labels =
            if parts[0] == Part::Importance { importance::labels(features)? } else { Default::default() };
        for cohort in &cohorts {
            let chain = |member: &cohort::Member| {
                Some((member.question_index, steps.get(&member.trace_id)?.as_slice()))
            };
            let chains: Vec<Chain> = cohort.members.iter().filter_map(chain).collect();
            let has_scores = |scorer: &&StepMethod| {
                chains.iter().flat_map(|chain| chain.1).any(|step| scorer.of(step).is_some())
            };
            for (part, table) in parts.iter().zip(&mut *tables) {
                let own = scorers.iter().filter(|(method, _)| part.takes(method)).map(|(_, scorer)| scorer);
                let scorers = Vec::from_iter(own.filter(has_scores));
                let view =
                    CohortSteps { cohort, chains: &chains, scorers: &scorers, options, row: cohort.row() };
                let baseline = self.comparison.baseline.as_deref();
                match part {
                    Part::Detection => detection::add(table, &view, settings.step, baseline)?,
                    Part::Gain => gain::add(table, &view, gain::classes),
                    Part::Importance => importance::add(table, &view, &labels, settings.top(), baseline)?,
                    Part::Correlation => correlation::add(table, &view),
                    Part::Energy => energy::add(table, &view),
                }
            }
        }
        Ok(cohorts)
    }

    /// The first part's table, with the others as its companions.
    pub fn table(&self, engine: &Engine, stores: &[NamedStore], added: &MethodSelection) -> Result<Table> {
        let Self { parts, settings, options, .. } = *self;
        let empty = |part: &Part| {
            Ok(match part {
                Part::Detection => detection::table(options, self.comparison)?,
                Part::Gain => gain::table(options),
                Part::Energy => energy::table(options),
                Part::Importance => importance::table(options, settings.top()),
                Part::Correlation => correlation::table(options),
            })
        };
        let mut tables = parts.iter().map(empty).collect::<Result<Vec<_>>>()?;
        let (mut known, mut cohorts) = (Vec::new(), Vec::new());
        let mut notes = Notes::from_iter(options.bootstrap.note());
        for store in stores {
            let features = Features::all(engine, &store.store, added)?;
            let has_place = |method: &&Method| method.per_step && parts.iter().any(|part| part.takes(method));
            let methods = features.methods.iter().filter(has_place);
            known.extend(methods.clone().cloned());
            let baseline = self.comparison.baseline.as_deref().unwrap_or_default();
            let is_baseline = |method: &Method| baseline.split(" (").next() == Some(&method.name);
            let shown =
                Vec::from_iter(methods.filter(|method| self.methods.shows(method) || is_baseline(method)));
            cohorts.extend(self.add(&mut tables, &mut notes, store, &features, &shown)?);
        }
        self.methods.require_known(&known)?;
        if matches!(parts[0], Part::Detection | Part::Importance) {
            cohort::add_within_notes(&mut notes, &cohorts);
        }
        let mut table = tables.remove(0).finish()?;
        table.notes.append(notes);
        table.notes.extend(cohort::foreign_traces_note(&cohorts));
        table.companions = tables.into_iter().map(TableBuilder::finish).collect::<Result<_>>()?;
        Ok(table)
    }
}

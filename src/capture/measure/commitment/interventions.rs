//! The table `interventions`: how the answer changes when the trace's text or its hidden states are edited.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use cotlake_core::hash;
use cotlake_core::math::vector;
use cotlake_model::{Edit, Network, Patch, Sequence, Variant};
use cotlake_store::{Check, Coverage, Store, Table};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::answer_query::{AnswerProbability, AnswerQuery, AnswerQueryBuilder};
use super::answer_tokens::AnswerTokens;
use super::donors::DonorPool;
use super::patchscopes;
use super::settings::{Interventions, Place};
use crate::generate::Generator;
use crate::job::{BatchLimits, Workload};
use crate::measure::driver::{self, Pass, Plan, TaskQueue, drive};
use crate::measure::forcing::{self, Forced, Forcing};
use crate::measure::scoring_model::ScoringModel;
use crate::measure::settings::Target;
use crate::measure::stored::{Source, StoredTrace};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct InterventionRow {
    kind: Check,
    prefix: usize,
    layer: Option<usize>,
    probability: Option<f64>,
    shift: Option<f64>,
    donor: Option<i64>,
    #[serde(flatten)]
    forced: Forced,
    target: Target,
    answer: String,
    gold: Option<String>,
    basis: String,
    cue: Option<String>,
}

/// A data set's donor pool, the pool's fingerprint, and whether any trace of the data set needs measuring.
struct Donors(DonorPool, String, AtomicBool);

struct InterventionPass<'a> {
    builder: AnswerQueryBuilder<'a>,
    settings: &'a Interventions,
    layer: usize,
    copy_prompt: Vec<u32>,
    /// The donor pool of each data set, by name.
    bases: BTreeMap<String, Donors>,
}

/// All interventions on one trace.
struct Experiment<'a> {
    pass: &'a InterventionPass<'a>,
    network: &'a mut Network,
    sequence: &'a mut Sequence,
    trace: &'a StoredTrace,
    query: &'a AnswerQuery,
    basis: &'a Donors,
    forcing: Forcing<'a>,
    /// The rows that wait for their answers from `forcing`, in the order in which those answers were started.
    awaiting: Vec<InterventionRow>,
    rows: Vec<InterventionRow>,
}

/// For each spelling of the answer, the states at the patched layer that predict its tokens.
type States = Vec<Vec<f32>>;

/// A unit vector that is uniform over all directions. Its normal variates come from hashes by the Box–Muller
/// transform, not from `rand_distr`, so that a seed gives the same direction in every release and a stored
/// run can be resumed.
fn random_direction(seed: u64, width: usize) -> Vec<f64> {
    let normal = |at: u64| {
        let [radius, angle] = [2 * at, 2 * at + 1].map(|salt| hash::uniform(hash::mix(seed, salt)));
        (-2.0 * (1.0 - radius).ln()).sqrt() * (std::f64::consts::TAU * angle).cos()
    };
    let normals: Vec<f64> = (0..width as u64).map(normal).collect();
    let length = vector::norm(&normals);
    normals.into_iter().map(|value| value / length).collect()
}

impl Experiment<'_> {
    fn row(&self, kind: Check, prefix: usize, probability: Option<f64>) -> InterventionRow {
        let is_patched = matches!(kind, Check::Patchscopes | Check::Ablation | Check::Random);
        InterventionRow {
            kind,
            prefix,
            layer: is_patched.then_some(self.pass.layer),
            probability,
            shift: None,
            donor: None,
            forced: Forced::default(),
            target: self.pass.builder.lens_target.target,
            answer: self.query.answer.clone(),
            gold: self.trace.row.gold.clone(),
            basis: self.basis.1.clone(),
            cue: Some(self.query.cue_text.clone()),
        }
    }

    fn force(&mut self, context: &[u32], row: InterventionRow) -> Result<()> {
        let predictor = self.sequence.read(self.network, context, 1)?.to_vec();
        self.awaiting.push(row);
        self.forcing.start(self.network, &self.sequence.cache, &predictor, 0)
    }

    /// Scores the answer after each unedited prefix, and starts the forced answers of the truncation check.
    /// Returns the commitment point (the first prefix with a step whose probability exceeds `--threshold`),
    /// and the states that predict the answer after each step.
    fn survey(&mut self) -> Result<(Option<usize>, Vec<States>)> {
        let (InterventionPass { settings, layer, .. }, query) = (self.pass, self.query);
        let (mut commitment, mut states) = (None, Vec::new());
        for prefix in 0..=query.steps() {
            let AnswerProbability { probability, predictors, .. } =
                query.ask(self.network, self.sequence, prefix)?;
            self.rows.push(self.row(Check::Intact, prefix, Some(probability)));
            states.extend((prefix > 0).then(|| predictors.iter().map(|own| own.layer(*layer)).collect()));
            commitment = commitment.or((prefix > 0 && probability > settings.threshold).then_some(prefix));
            // The donor check needs a control: the answer forced at the commitment point, with no text added.
            let is_control = commitment == Some(prefix) && settings.checks.contains(&Check::Donor);
            if !is_control && !settings.checks.contains(&Check::Truncation) {
                continue;
            }
            let row = self.row(Check::Truncation, prefix, None);
            if settings.lens_target.at == Place::Step {
                self.force(&query.cued(prefix), row)?;
            } else {
                let predictor = predictors[0].state(0, self.network.architecture().num_layers);
                self.sequence.truncate(query.context(prefix).len());
                self.awaiting.push(row);
                self.forcing.start(self.network, &self.sequence.cache, predictor, 0)?;
            }
        }
        Ok((commitment, states))
    }

    fn copy(&mut self, steps: &[States]) -> Result<()> {
        let InterventionPass { settings, layer, copy_prompt, .. } = self.pass;
        let chunk = settings.scope.job.chunk;
        let mut sums = vec![0.0; steps.len()];
        for (at, reply) in self.query.replies.iter().enumerate() {
            let states: Vec<f32> = steps.iter().flat_map(|step| &step[at]).copied().collect();
            let ends = patchscopes::patched_into(self.network, copy_prompt, *layer, &states, chunk)?;
            for (sum, readout) in sums.iter_mut().zip(reply.read_out(self.network, &ends)?) {
                *sum += readout.probability;
            }
        }
        for (prefix, sum) in (1..).zip(sums) {
            self.rows.push(self.row(Check::Patchscopes, prefix, Some(sum)));
        }
        Ok(())
    }

    /// Ablation: moves the state along the commitment direction until it is level with the mean uncommitted
    /// state. As a control, moves it by the same distance in a random direction.
    fn ablate(&mut self, prefix: usize, states: &States) -> Result<()> {
        let Some(direction) = self.basis.0.direction(&self.trace.row) else { return Ok(()) };
        let (InterventionPass { settings, layer, .. }, query, width) =
            (self.pass, self.query, direction.unit.len());
        let distance = |(reply, states): (&AnswerTokens, &Vec<f32>)| {
            direction.distance(&states[reply.first_answer_token * width..][..width])
        };
        let shifts: Vec<f64> = query.replies.iter().zip(states).map(distance).collect();
        let random = random_direction(self.trace.row.seed(settings.seed), width);
        for (kind, unit) in [(Check::Ablation, &direction.unit), (Check::Random, &random)] {
            let mut probability = 0.0;
            for (reply, shift) in query.replies.iter().zip(&shifts) {
                let values: Vec<f32> = unit.iter().map(|value| (-shift * value) as f32).collect();
                let token = reply.first_answer_token;
                let patch = Patch { layer: *layer, token, edit: Edit::Add, values: &values };
                let predictors =
                    reply.predictors((self.network, self.sequence), &query.context(prefix), &[patch])?;
                probability += reply.probability(self.network, &predictors)?;
            }
            let row = self.row(kind, prefix, Some(probability));
            self.rows.push(InterventionRow { shift: Some(shifts[0]), ..row });
        }
        Ok(())
    }

    /// Replaces the steps after a prefix by equally many of a donor trace's last steps, cut to fit the
    /// context, and forces an answer.
    fn corrupt(&mut self, prefix: usize) -> Result<()> {
        let (query, seed) = (self.query, self.pass.settings.seed);
        let Some(donor) = self.basis.0.donor(&self.trace.row, seed).filter(|_| prefix < query.steps()) else {
            return Ok(());
        };
        let (given, steps, kept) = (&donor.query.prefixes, donor.query.steps(), query.prefixes.ends[prefix]);
        let (room, end) =
            (self.network.architecture().context.saturating_sub(kept + query.tail()), given.trimmed[steps]);
        let start =
            given.ends[steps.saturating_sub(query.steps() - prefix)].clamp(end.saturating_sub(room), end);
        let context = [&query.prefixes.tokens[..kept], &given.tokens[start..end], &query.cue].concat();
        let row = self.row(Check::Donor, prefix, None);
        self.force(&context, InterventionRow { donor: Some(donor.row.trace_id), ..row })
    }

    fn run(mut self, source: &Source) -> Result<Vec<InterventionRow>> {
        let ((commitment, states), checks) = (self.survey()?, &self.pass.settings.checks);
        if checks.contains(&Check::Patchscopes) {
            self.copy(&states)?;
        }
        if let Some(prefix) = commitment.filter(|_| checks.contains(&Check::Ablation)) {
            self.ablate(prefix, &states[prefix - 1])?;
        }
        if let Some(prefix) = commitment.filter(|_| checks.contains(&Check::Donor)) {
            self.corrupt(prefix)?;
        }
        let answers = self.forcing.finish(self.network, &self.query.formatting, &source.reading)?;
        let answered = self.awaiting.into_iter().zip(answers);
        self.rows.extend(answered.map(|(row, forced)| InterventionRow { forced, ..row }));
        Ok(self.rows)
    }
}

impl Pass for InterventionPass<'_> {
    type Row = InterventionRow;
    type Task = AnswerQuery;
    /// A copy of the model, and the number of answers that it generates at a time.
    type Worker = (Network, BatchLimits);

    fn plan(&self, trace: &StoredTrace, source: &Source, rows: &[Self::Row]) -> Result<Plan<AnswerQuery>> {
        let Donors(_, basis, is_due) =
            self.bases.get(&trace.row.dataset).context("its data set is new; run again")?;
        let is_current = |row: &InterventionRow| {
            self.builder.holds(trace, &row.answer, &row.gold, &row.cue) && row.basis == *basis
        };
        if rows.first().is_some_and(is_current) {
            return Ok(Plan::Current);
        }
        let plan = self.builder.plan(trace, source)?;
        is_due.fetch_or(matches!(plan, Plan::Replace(..)), Ordering::Relaxed);
        Ok(plan)
    }

    fn workers(&self, workload: &Workload) -> Result<Vec<Self::Worker>> {
        let Interventions { checks, threshold, .. } = self.settings;
        let patches = checks.contains(&Check::Patchscopes) || checks.contains(&Check::Ablation);
        let variant = if patches { Variant::Patchable } else { Variant::Raw };
        let (worker_plan, mut networks) = self.builder.supervisor.load(variant, workload)?;
        let events = self.builder.supervisor.events();
        for (dataset, Donors(others, _, is_due)) in &self.bases {
            if checks.contains(&Check::Ablation) && is_due.load(Ordering::Relaxed) {
                events.note(format!("{dataset}: finding the commitment direction at layer {}", self.layer));
                others.tally(&self.builder, &mut networks, self.layer, *threshold)?;
            }
        }
        Ok(networks.into_iter().map(|network| (network, worker_plan.limits)).collect())
    }

    fn work(&self, worker: &mut Self::Worker, queue: &TaskQueue<AnswerQuery, Self::Row>) -> Result<()> {
        let (network, limits) = worker;
        let sequence = &mut Sequence::new(network, self.settings.scope.job.chunk)?;
        while let Some((trace, query)) = queue.take() {
            let query =
                &self.builder.formatted(query, network, sequence).with_context(|| trace.row.name())?;
            let tokenizer = &self.builder.supervisor.tokenizer;
            let generation = forcing::generation(query.expected(), 0.0);
            let answers =
                if self.settings.checks.contains(&Check::Truncation) { query.steps() + 2 } else { 2 };
            let generator = Generator::new(
                network,
                tokenizer,
                &generation,
                BatchLimits { slots: answers.min(limits.slots), ..*limits },
            )?;
            let forcing = Forcing::new(generator, trace, queue.progress);
            let (basis, awaiting, rows) = (&self.bases[&trace.row.dataset], Vec::new(), Vec::new());
            let experiment =
                Experiment { pass: self, network, sequence, trace, query, basis, forcing, awaiting, rows };
            let rows = experiment.run(queue.source).with_context(|| trace.row.name())?;
            queue.progress.add_tokens(std::mem::take(&mut sequence.computed))?;
            queue.submit(trace, rows)?;
        }
        Ok(())
    }
}

pub fn measure(store: &Store, settings: &Interventions) -> Result<Coverage> {
    let supervisor = ScoringModel::find(store, &settings.scope)?;
    let (builder, model) =
        (AnswerQueryBuilder::new(&supervisor, &settings.lens_target)?, &supervisor.checkpoint.architecture);
    let layer = settings.layer.unwrap_or(model.num_layers * 4 / 5);
    ensure!(
        layer <= model.num_layers,
        "--layer is {layer}, but this model has layers 0 to {}",
        model.num_layers
    );
    let copy_prompt = supervisor.tokenizer.encode_prompt(&settings.copy_prompt, false)?.ids;
    ensure!(
        (1..=model.context).contains(&copy_prompt.len()),
        "--copy-prompt has {} tokens; it must have 1 to {}",
        copy_prompt.len(),
        model.context
    );
    let checks = BTreeSet::from_iter(&settings.checks);
    let Interventions { threshold, seed, copy_prompt: text, .. } = settings;
    let recorded =
        json!({"checks": checks, "layer": layer, "threshold": threshold, "copy-prompt": text, "seed": seed});
    let run = builder.run(Table::Interventions, recorded, false);
    let (mut bases, borrows) =
        (BTreeMap::new(), checks.contains(&Check::Ablation) || checks.contains(&Check::Donor));
    let all = driver::shards(store, &settings.scope)?;
    for shards in all.chunk_by(|a, b| a.content.dataset == b.content.dataset) {
        let others = if borrows { DonorPool::load(store, shards, &builder)? } else { DonorPool::default() };
        let fingerprint = others.fingerprint();
        bases.insert(shards[0].content.dataset.clone(), Donors(others, fingerprint, false.into()));
    }
    drive(store, &InterventionPass { builder, settings, layer, copy_prompt, bases }, &run, &settings.scope)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_directions_have_unit_length_and_no_leaning() {
        let [a, b] = [1, 2].map(|seed| random_direction(seed, 10_000));
        assert!((vector::norm(&a) - 1.0).abs() < 1e-12);
        // Both dot products have mean 0 and standard deviation 0.01, so the bound is four deviations.
        assert!(vector::dot(&a, &b).abs() < 0.04 && vector::dot(&a, &[0.01; 10_000]).abs() < 0.04);
    }
}

//! The table `lens`: the answer's probability at every step and layer.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use cotlake_core::hash;
use cotlake_model::{LensCard, Network, Sequence, TunedLens, Variant};
use cotlake_store::{Coverage, Store, Table};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::answer_query::{AnswerQuery, AnswerQueryBuilder};
use super::answer_tokens::{AnswerTokens, Readout};
use super::settings::Lens;
use crate::generate::Generator;
use crate::job::{BatchLimits, Workload};
use crate::measure::driver::{Pass, Plan, TaskQueue, drive};
use crate::measure::forcing::{self, Forced, Forcing};
use crate::measure::scoring_model::ScoringModel;
use crate::measure::settings::Target;
use crate::measure::stored::{Source, StoredTrace};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct LensRow {
    step: usize,
    layer: usize,
    probability: f64,
    probability_before: f64,
    correct: Option<bool>,
    correct_before: Option<bool>,
    target: Target,
    answer: String,
    tokens: usize,
    gold: Option<String>,
    direct_answer: Option<String>,
    direct_correct: Option<bool>,
    cue: Option<String>,
}

struct LensPass<'a> {
    builder: AnswerQueryBuilder<'a>,
    layers: Vec<usize>,
    tuned: Option<TunedLens>,
}

/// Applies the lens to one trace.
struct LensTrace<'a> {
    pass: &'a LensPass<'a>,
    network: &'a mut Network,
    sequence: &'a mut Sequence,
    trace: &'a StoredTrace,
    query: &'a AnswerQuery,
}

impl LensTrace<'_> {
    /// For each layer, the lens's probability of `reply` after a prefix, and its top tokens.
    fn read(&mut self, prefix: usize, reply: &AnswerTokens) -> Result<Vec<Readout>> {
        let predictors = reply.predictors((self.network, self.sequence), &self.query.context(prefix), &[])?;
        let of_layer = |&layer: &usize| match &self.pass.tuned {
            Some(lens) => lens.translate(self.trace.row.question_keys(), layer, predictors.layer(layer)),
            None => predictors.layer(layer),
        };
        reply.read_out(self.network, &self.pass.layers.iter().flat_map(of_layer).collect::<Vec<_>>())
    }

    /// For each layer, whether its top tokens spell `right`, a spelling of the gold answer. `readouts` are
    /// the results of [`Self::read`] for each spelling of the target answer.
    fn predicts(
        &mut self,
        prefix: usize,
        right: &AnswerTokens,
        readouts: &[Vec<Readout>],
    ) -> Result<Vec<bool>> {
        // Two answers have the same predicting states up to the first token at which they differ. So
        // `readouts` usually decide the question, and the model need not run again.
        let shared =
            |reply: &AnswerTokens| reply.tokens.iter().zip(&right.tokens).take_while(|(a, b)| a == b).count();
        let nearest = self.query.replies.iter().zip(readouts).max_by_key(|(reply, _)| shared(reply));
        let (reply, readouts) = nearest.context("the answer has no spelling")?;
        let known = (shared(reply) + 1).min(reply.tokens.len()).min(right.tokens.len());
        // A prefix of the predicted answer is no match: a layer that predicts 26 does not predict 2.
        let goes_on =
            |own: &Readout| reply.tokens.len() > right.tokens.len() && own.likeliest == reply.tokens;
        let matches = |own: &Readout| own.likeliest[..known] == right.tokens[..known] && !goes_on(own);
        let so_far: Vec<bool> = readouts.iter().map(matches).collect();
        if known == right.tokens.len() || !so_far.contains(&true) {
            return Ok(so_far);
        }
        Ok(self.read(prefix, right)?.iter().map(|own| own.likeliest == right.tokens).collect())
    }

    /// For each layer, the answer's probability, and whether the right answer's tokens are the likeliest.
    fn view(&mut self, prefix: usize) -> Result<Vec<(f64, Option<bool>)>> {
        let AnswerQuery { replies, right, .. } = self.query;
        let readouts = replies.iter().map(|reply| self.read(prefix, reply)).collect::<Result<Vec<_>>>()?;
        let favoured =
            right.iter().map(|right| self.predicts(prefix, right, &readouts)).collect::<Result<Vec<_>>>()?;
        let of_layer = |at: usize| {
            let probability: f64 = readouts.iter().map(|own| own[at].probability).sum();
            (probability, favoured.iter().map(|own| own[at]).reduce(|a, b| a || b))
        };
        Ok((0..self.pass.layers.len()).map(of_layer).collect())
    }

    /// The answer that greedy decoding gives after the prompt and the cue, with no reasoning steps.
    fn direct(&mut self, queue: &TaskQueue<AnswerQuery, LensRow>) -> Result<Forced> {
        let generation = forcing::generation(self.query.expected(), 0.0);
        let predictor = self.sequence.read(self.network, &self.query.cued(0), 1)?.to_vec();
        let generator = Generator::new(
            self.network,
            &self.pass.builder.supervisor.tokenizer,
            &generation,
            BatchLimits::of_slots(1),
        )?;
        let mut forcing = Forcing::new(generator, self.trace, queue.progress);
        forcing.start(self.network, &self.sequence.cache, &predictor, 0)?;
        Ok(forcing.finish(self.network, &self.query.formatting, &queue.source.reading)?.remove(0))
    }

    fn rows(&mut self, queue: &TaskQueue<AnswerQuery, LensRow>) -> Result<Vec<LensRow>> {
        let (direct, mut before, mut rows) = (self.direct(queue)?, self.view(0)?, Vec::new());
        for step in 0..self.query.steps() {
            let after = self.view(step + 1)?;
            queue.progress.add_tokens(std::mem::take(&mut self.sequence.computed))?;
            rows.extend(self.pass.layers.iter().enumerate().map(|(at, &layer)| LensRow {
                step,
                layer,
                probability: after[at].0,
                probability_before: before[at].0,
                correct: after[at].1,
                correct_before: before[at].1,
                target: self.pass.builder.lens_target.target,
                answer: self.query.answer.clone(),
                tokens: self.query.replies[0].tokens.len(),
                gold: self.trace.row.gold.clone(),
                direct_answer: direct.forced_answer.clone(),
                direct_correct: direct.correct,
                cue: Some(self.query.cue_text.clone()),
            }));
            before = after;
        }
        Ok(rows)
    }
}

impl Pass for LensPass<'_> {
    type Row = LensRow;
    type Task = AnswerQuery;
    type Worker = Network;

    fn plan(&self, trace: &StoredTrace, source: &Source, rows: &[LensRow]) -> Result<Plan<AnswerQuery>> {
        if rows.first().is_some_and(|row| self.builder.holds(trace, &row.answer, &row.gold, &row.cue)) {
            return Ok(Plan::Current);
        }
        self.builder.plan(trace, source)
    }

    fn workers(&self, workload: &Workload) -> Result<Vec<Network>> {
        Ok(self.builder.supervisor.load(Variant::Raw, workload)?.1)
    }

    fn work(&self, network: &mut Network, queue: &TaskQueue<AnswerQuery, LensRow>) -> Result<()> {
        let sequence = &mut Sequence::new(network, self.builder.supervisor.scope.job.chunk)?;
        while let Some((trace, query)) = queue.take() {
            let query =
                &self.builder.formatted(query, network, sequence).with_context(|| trace.row.name())?;
            let rows = LensTrace { pass: self, network, sequence, trace, query }.rows(queue);
            queue.submit(trace, rows.with_context(|| trace.row.name())?)?;
        }
        Ok(())
    }
}

/// Where a store keeps its own tuned lens.
pub fn folder(store: &Store) -> PathBuf {
    store.root().join("trained").join("lens")
}

pub fn measure(store: &Store, settings: &Lens) -> Result<Coverage> {
    let supervisor = ScoringModel::find(store, &settings.scope)?;
    let builder = AnswerQueryBuilder::new(&supervisor, &settings.lens_target)?;
    let last = supervisor.checkpoint.architecture.num_layers;
    let folder = settings.lens.clone().or(settings.tuned.then(|| folder(store)));
    let tuned = folder.as_ref().map(|folder| TunedLens::load(folder, &supervisor.checkpoint)).transpose()?;
    let readable = tuned.as_ref().map_or_else(|| Vec::from_iter(0..last), |lens| lens.card.layers.clone());
    let mut layers =
        settings.layers.as_ref().map_or(Ok(readable.clone()), |layers| layers.resolve(last + 1))?;
    layers.retain(|&layer| layer < last);
    if let Some(layer) = layers.iter().find(|layer| !readable.contains(layer)) {
        bail!(
            "the tuned lens has no map for layer {layer}; drop it from --layers, or train the lens with it"
        );
    }
    layers.push(last);
    let lens = folder.map(|folder| hash::of_file(&folder.join(LensCard::FILE))).transpose()?;
    let run = builder.run(Table::Lens, json!({"layers": layers, "lens": lens}), tuned.is_some());
    drive(store, &LensPass { builder, layers, tuned }, &run, &settings.scope)
}

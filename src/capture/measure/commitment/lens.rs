//! The table `lens`: the answer's probability at every step and layer.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::quiz::{Examiner, Quiz};
use super::reply::{Readout, Reply};
use super::settings::Lens;
use crate::capture::crew::Demand;
use crate::capture::measure::driver::{Desk, Pass, Plan, drive};
use crate::capture::measure::forcing::{self, Forced, Forcing};
use crate::capture::measure::settings::Target;
use crate::capture::measure::stored::{Source, Stored};
use crate::capture::measure::supervisor::Supervisor;
use crate::math::hash;
use crate::model::{LensCard, Network, Sequence, TunedLens, Variant};
use crate::store::{Coverage, Store, Table};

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
}

struct Viewer<'a> {
    examiner: Examiner<'a>,
    layers: Vec<usize>,
    tuned: Option<TunedLens>,
}

/// One trace under the lens.
struct Viewing<'a> {
    viewer: &'a Viewer<'a>,
    network: &'a mut Network,
    sequence: &'a mut Sequence,
    trace: &'a Stored,
    quiz: &'a Quiz,
}

impl Viewing<'_> {
    /// What each layer says of a reply after a prefix.
    fn read(&mut self, prefix: usize, reply: &Reply) -> Result<Vec<Readout>> {
        let predictors = reply.predictors((self.network, self.sequence), &self.quiz.context(prefix), &[])?;
        let of_layer = |&layer: &usize| match &self.viewer.tuned {
            Some(lens) => lens.translate(self.trace.row.question_names(), layer, predictors.layer(layer)),
            None => predictors.layer(layer),
        };
        reply.read_out(self.network, &self.viewer.layers.iter().flat_map(of_layer).collect::<Vec<_>>())
    }

    /// For each layer, whether the tokens of `right` are its likeliest. `readouts` are those of each reply.
    fn favours(&mut self, prefix: usize, right: &Reply, readouts: &[Vec<Readout>]) -> Result<Vec<bool>> {
        // Up to where two answers part, one's states are the other's. That mostly settles it.
        let shared =
            |reply: &Reply| reply.tokens.iter().zip(&right.tokens).take_while(|(a, b)| a == b).count();
        let nearest = self.quiz.replies.iter().zip(readouts).max_by_key(|(reply, _)| shared(reply));
        let (reply, readouts) = nearest.context("the answer has no spelling")?;
        let known = (shared(reply) + 1).min(reply.tokens.len()).min(right.tokens.len());
        // Where a layer reads 26, it does not read 2.
        let goes_on =
            |own: &Readout| reply.tokens.len() > right.tokens.len() && own.likeliest == reply.tokens;
        let so_far: Vec<bool> = readouts
            .iter()
            .map(|own| own.likeliest[..known] == right.tokens[..known] && !goes_on(own))
            .collect();
        if known == right.tokens.len() || !so_far.contains(&true) {
            return Ok(so_far);
        }
        Ok(self.read(prefix, right)?.iter().map(|own| own.likeliest == right.tokens).collect())
    }

    /// For each layer, the answer's probability, and whether the right answer's tokens are the likeliest.
    fn view(&mut self, prefix: usize) -> Result<Vec<(f64, Option<bool>)>> {
        let Quiz { replies, right, .. } = self.quiz;
        let readouts = replies.iter().map(|reply| self.read(prefix, reply)).collect::<Result<Vec<_>>>()?;
        let favoured =
            right.iter().map(|right| self.favours(prefix, right, &readouts)).collect::<Result<Vec<_>>>()?;
        let of_layer = |at: usize| {
            (
                readouts.iter().map(|own| own[at].probability).sum(),
                favoured.iter().map(|own| own[at]).reduce(|a, b| a || b),
            )
        };
        Ok((0..self.viewer.layers.len()).map(of_layer).collect())
    }

    /// The greedy answer with no reasoning.
    fn direct(&mut self, desk: &Desk<Quiz, LensRow>) -> Result<Forced> {
        let (tokenizer, manner) =
            (&self.viewer.examiner.supervisor.tokenizer, forcing::manner(self.quiz.expected(), 0.0));
        let predictor = self.sequence.read(self.network, &self.quiz.cued(0), 1)?.to_vec();
        let mut forcing = Forcing::new(self.network, (tokenizer, &manner), 1, (self.trace, desk.progress))?;
        forcing.start(self.network, &self.sequence.cache, &predictor, 0)?;
        Ok(forcing.finish(self.network, &desk.source.reading)?.remove(0))
    }

    fn rows(&mut self, desk: &Desk<Quiz, LensRow>) -> Result<Vec<LensRow>> {
        let (direct, mut before, mut rows) = (self.direct(desk)?, self.view(0)?, Vec::new());
        for step in 0..self.quiz.steps() {
            let after = self.view(step + 1)?;
            desk.progress.add_tokens(std::mem::take(&mut self.sequence.computed));
            rows.extend(self.viewer.layers.iter().enumerate().map(|(at, &layer)| LensRow {
                step,
                layer,
                probability: after[at].0,
                probability_before: before[at].0,
                correct: after[at].1,
                correct_before: before[at].1,
                target: self.viewer.examiner.looking.target,
                answer: self.quiz.answer.clone(),
                tokens: self.quiz.replies[0].tokens.len(),
                gold: self.trace.row.gold.clone(),
                direct_answer: direct.forced_answer.clone(),
                direct_correct: direct.correct,
            }));
            before = after;
        }
        Ok(rows)
    }
}

impl Pass for Viewer<'_> {
    type Row = LensRow;
    type Task = Quiz;
    type Worker = Network;

    fn plan(&self, trace: &Stored, source: &Source, rows: &[LensRow]) -> Result<Plan<Quiz>> {
        if rows.first().is_some_and(|row| self.examiner.holds(trace, &row.answer, &row.gold)) {
            return Ok(Plan::Current);
        }
        Ok(self.examiner.quiz(trace, source)?.map_or_else(Plan::Skip, |quiz| {
            let demand = quiz.demand();
            Plan::Replace(quiz, demand)
        }))
    }

    fn workers(&self, demand: &Demand) -> Result<Vec<Network>> {
        Ok(self.examiner.supervisor.load_as(Variant::Raw, demand)?.1)
    }

    fn work(&self, network: &mut Network, desk: &Desk<Quiz, LensRow>) -> Result<()> {
        let sequence = &mut Sequence::new(network, self.examiner.supervisor.scope.job.chunk)?;
        while let Some((trace, quiz)) = desk.take() {
            let rows = Viewing { viewer: self, network, sequence, trace, quiz }.rows(desk);
            desk.hand_on(trace, rows.with_context(|| trace.row.name())?)?;
        }
        Ok(())
    }
}

/// Where a store keeps its own tuned lens.
pub fn folder(store: &Store) -> PathBuf {
    store.root().join("trained").join("lens")
}

pub fn measure(store: &Store, settings: &Lens) -> Result<Coverage> {
    let supervisor = Supervisor::find(store, &settings.scope)?;
    let (examiner, last) =
        (Examiner::new(&supervisor, &settings.looking)?, supervisor.checkpoint.architecture.blocks);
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
    let run = examiner.run(Table::Lens, json!({"layers": layers, "lens": lens}), tuned.is_some());
    drive(store, &Viewer { examiner, layers, tuned }, &run, &settings.scope)
}

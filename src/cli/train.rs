//! `cotlake train`

use cotlake_core::Events;
use cotlake_ebrm::Ebrm;
use cotlake_eval::{Column, EvalOptions, Layout, Row, Table, TableBuilder, named, probes, row, verdicts};
use cotlake_model::{LensCard, Objective};
use cotlake_query::Resources;
use cotlake_query::fit::verifier::{self, TrainVerifier};
use cotlake_train::{self, Critic, Lens, Probe, TrainDirection, Training};

use super::output::{Destination, Output};
use crate::stores::graded_store;

#[derive(clap::Args)]
struct Verifier {
    #[command(flatten)]
    settings: TrainVerifier,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    output: Output,
}

impl Verifier {
    /// Trains, and shows how the result does on held-out questions.
    fn run(
        &self,
        kind: verifier::Kind,
        destination: &mut Destination,
        events: &Events,
    ) -> anyhow::Result<()> {
        let stores = self
            .settings
            .store
            .iter()
            .map(|path| graded_store(path, events))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let engine = crate::engine::start(&self.resources, events)?;
        self.settings.train(kind, &stores, &engine)?;
        let run = self.settings.verdicts.name(kind);
        let table = verdicts::table(&engine, &named(&stores)?, Some(&run), &EvalOptions::default())?;
        self.output.show(&table, destination, events)
    }
}

#[derive(clap::Subcommand)]
enum Kind {
    /// Train a GPT-2 to predict the right answer from partial reasoning
    ///
    /// This model, the supervisor, learns to give the gold (reference) answer after every step of a solution.
    /// How much a step raises that answer's probability then scores the step. The input needs solutions and
    /// gold answers. Next, run `cotlake measure STORE answers --supervisor DIR`.
    Supervisor(Training),
    /// Train a GPT-2 to predict whether partial reasoning will end right (an outcome reward model)
    ///
    /// The model learns to say yes or no after every step of a solution, so the input needs both right and
    /// wrong solutions. Next, run `cotlake measure STORE outcomes --supervisor DIR`.
    Orm(Training),
    /// Train a verifier, which estimates whether answers and steps are right without gold answers
    ///
    /// It fits logistic regressions on the hidden states and other signals of graded stores. It needs
    /// about ten right and ten wrong traces, and is useful from some hundreds. It scores steps only if the
    /// stores have labelled steps, and were dumped with --keep steps. Next, run
    /// `cotlake measure STORE verifier --model DIR` on another store of the same model.
    Verifier(Verifier),
    /// Train and save `combined`, a score that combines the other scores with the hidden states
    ///
    /// It learns from graded stores which answers are right. Unlike a verifier, it needs no states of steps,
    /// and scores only whole traces. Next, run `cotlake measure STORE combined --model DIR` on another store
    /// of the same model.
    Combined(Verifier),
    /// Train classifiers that predict a label from a store's hidden states
    ///
    /// Fits a linear probe and a multilayer perceptron (MLP), with controls that see only position, length or
    /// words, or shuffled labels. The default label, important, comes from `measure STORE necessity`. Next,
    /// run `cotlake table STORE --of probes`, or `cotlake measure OTHER probe --model DIR` for another store.
    Probe {
        #[command(flatten)]
        probe: Probe,
        #[command(flatten)]
        resources: Resources,
        #[command(flatten)]
        output: Output,
    },
    /// Train a model that predicts from partial reasoning how likely it is to reach the answer
    ///
    /// The critic learns the values that `measure STORE rollouts` found, or that came with the input. It
    /// reads the text with a GPT-2, or with --states the stored hidden states. Next, run
    /// `cotlake table STORE --of importance`, or `cotlake measure OTHER critic --model DIR` for another
    /// store.
    Critic {
        #[command(flatten)]
        critic: Critic,
        #[command(flatten)]
        resources: Resources,
    },
    /// Compute steering vectors from a label on a store's steps or traces
    ///
    /// At each layer, the vector points from the mean hidden state where --label is false to the mean where
    /// it is true. For a label on steps, dump the store with --keep steps. Next, run
    /// `cotlake dump --direction FILE` to steer the model, and `cotlake table STORE --of changes` to see the
    /// effect.
    Direction {
        #[command(flatten)]
        direction: TrainDirection,
        #[command(flatten)]
        resources: Resources,
    },
    /// Train a tuned lens, which reads the model's prediction from its inner layers
    ///
    /// A tuned lens is an affine map for each layer, trained on a store's responses so that the layer's
    /// prediction matches the model's output. Next, run `cotlake measure STORE lens --tuned`.
    Lens {
        #[command(flatten)]
        lens: Lens,
        #[command(flatten)]
        output: Output,
    },
    /// Train and test EBRM, an energy-based method of reasoning, on built-in puzzles
    ///
    /// This experiment uses small networks and no language model. An encoder turns a puzzle into a vector h.
    /// A planner then moves a trajectory of T latent points z so as to lower a learnt energy. The answer
    /// decoded directly from h is compared with the one decoded from the planner's last point. Next, run
    /// `cotlake table STORE --of ebrm`.
    Ebrm(Ebrm),
}

#[derive(clap::Args)]
#[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
pub struct Arguments {
    #[command(subcommand)]
    kind: Kind,
}

/// The table of each layer's KL divergence from the model's output, under the logit lens and the tuned lens.
fn divergences(card: &LensCard) -> anyhow::Result<Table> {
    let shown = ["layer", "logit_lens", "tuned_lens"].map(|name| Column::plain(name, name));
    let mut table = TableBuilder::new("layer logit_lens tuned_lens", [Layout::new(&[], shown)]);
    for (&layer, &[logit_lens, tuned_lens]) in card.layers.iter().zip(&card.divergences) {
        let row = row! { Row::default(); layer: layer, logit_lens: logit_lens, tuned_lens: tuned_lens };
        table.rows.push(row);
    }
    table.note("The KL divergence from the model's own output, in nats, on questions that the map was not fitted on.");
    table.finish()
}

impl Arguments {
    pub fn run(self, destination: &mut Destination, events: &Events) -> anyhow::Result<()> {
        match &self.kind {
            Kind::Supervisor(settings) => cotlake_train::train(Objective::Answer, settings, events),
            Kind::Orm(settings) => cotlake_train::train(Objective::Outcome, settings, events),
            Kind::Probe { probe, resources, output } => {
                let store = graded_store(&probe.destination.store, events)?;
                let engine = crate::engine::start(resources, events)?;
                probe.train(&store, &engine)?;
                let table =
                    probes::table(&engine, &named(&[store])?, Some(&probe.name()), &EvalOptions::default())?;
                output.show(&table, destination, events)
            }
            Kind::Verifier(own) => own.run(verifier::Kind::Verifier, destination, events),
            Kind::Combined(own) => own.run(verifier::Kind::Combined, destination, events),
            Kind::Ebrm(ebrm) => ebrm.train(events).map(drop),
            Kind::Critic { critic, resources } => critic.train(
                &graded_store(&critic.destination.store, events)?,
                &crate::engine::start(resources, events)?,
            ),
            Kind::Direction { direction, resources } => direction
                .train(&graded_store(&direction.store, events)?, &crate::engine::start(resources, events)?),
            Kind::Lens { lens, output } => output.show(
                &divergences(&lens.train(&graded_store(&lens.store, events)?)?)?,
                destination,
                events,
            ),
        }
    }
}

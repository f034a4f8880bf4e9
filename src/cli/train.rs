//! `cotlake train`

use super::{Output, graded_store};
use crate::engine::{Engine, Resources};
use crate::learn::{self, Critic, Ebrm, Lens, Probe, Training};
use crate::model::Objective;
use crate::report;

#[derive(clap::Subcommand)]
enum Kind {
    /// A GPT-2 that predicts the true answer from every prefix, for `measure STORE answers`
    Supervisor(Training),
    /// A GPT-2 that predicts whether a chain ends right, for `measure STORE outcomes`
    Orm(Training),
    /// A linear probe and an MLP that predict a label from stored states, with their controls
    Probe {
        #[command(flatten)]
        probe: Probe,
        #[command(flatten)]
        resources: Resources,
        #[command(flatten)]
        output: Output,
    },
    /// A model that predicts the value of a prefix, from its text or from stored states
    Critic {
        #[command(flatten)]
        critic: Critic,
        #[command(flatten)]
        resources: Resources,
    },
    /// A tuned lens for a store's model, for `measure STORE lens --tuned`
    Lens {
        #[command(flatten)]
        lens: Lens,
        #[command(flatten)]
        output: Output,
    },
    /// An energy over latent trajectories and its planner, on a built-in task, for `table --of ebrm`
    Ebrm(Ebrm),
}

#[derive(clap::Args)]
#[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
pub struct Arguments {
    #[command(subcommand)]
    kind: Kind,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        match &self.kind {
            Kind::Supervisor(settings) => learn::train(Objective::Answer, settings),
            Kind::Orm(settings) => learn::train(Objective::Outcome, settings),
            Kind::Probe { probe, resources, output } => {
                let (store, engine) = (graded_store(&probe.destination.store)?, Engine::new(resources)?);
                probe.train(&store, &engine)?;
                report::probe(&engine, &store, &probe.name())?.print(output.format)
            }
            Kind::Ebrm(ebrm) => ebrm.train().map(drop),
            Kind::Critic { critic, resources } => {
                critic.train(&graded_store(&critic.destination.store)?, &Engine::new(resources)?)
            }
            Kind::Lens { lens, output } => {
                report::divergences(&lens.train(&graded_store(&lens.store)?)?).print(output.format)
            }
        }
    }
}

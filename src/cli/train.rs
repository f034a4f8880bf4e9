//! `cotlake train`

use crate::learn::{self, Training};
use crate::model::Objective;

#[derive(clap::Subcommand)]
enum Kind {
    /// A GPT-2 that predicts the true answer from every prefix, for `measure STORE answers`
    Supervisor(Training),
    /// A GPT-2 that predicts whether a chain ends right, for `measure STORE outcomes`
    Orm(Training),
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
        }
    }
}

//! `cotlake measure`

use std::path::PathBuf;

use crate::capture::measure;
use crate::learn::Application;
use crate::store::{Store, Table};

#[derive(clap::Subcommand)]
enum Kind {
    #[command(flatten)]
    Pass(Box<measure::Kind>),
    /// The predictions of a probe that was trained on another store of the same model
    Probe(Application),
    /// The values of the prefixes, by a critic that was trained on another store
    Critic(Application),
}

#[derive(clap::Args)]
#[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
pub struct Arguments {
    /// The store
    store: PathBuf,
    #[command(subcommand)]
    kind: Kind,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let store = Store::open(&self.store)?;
        match &self.kind {
            Kind::Pass(kind) => measure::measure(&store, kind),
            Kind::Probe(settings) => settings.apply(&store, Table::Probes),
            Kind::Critic(settings) => settings.apply(&store, Table::Critics),
        }
    }
}

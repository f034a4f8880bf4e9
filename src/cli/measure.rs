//! `cotlake measure`

use std::path::PathBuf;

use crate::capture::measure;
use crate::engine::{Engine, Resources};
use crate::learn::Application;
use crate::store::Table;

#[derive(clap::Subcommand)]
enum Kind {
    #[command(flatten)]
    Pass(Box<measure::Kind>),
    /// The predictions of a probe that was trained on another store of the same model
    Probe {
        #[command(flatten)]
        settings: Application,
        #[command(flatten)]
        resources: Resources,
    },
    /// The values of the prefixes, by a critic that was trained on another store
    Critic {
        #[command(flatten)]
        settings: Application,
        #[command(flatten)]
        resources: Resources,
    },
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
        let store = super::graded_store(&self.store)?;
        match &self.kind {
            Kind::Pass(kind) => measure::measure(&store, kind).map(drop),
            Kind::Probe { settings, resources } => {
                settings.apply(&store, &Engine::new(resources)?, Table::Probes)
            }
            Kind::Critic { settings, resources } => {
                settings.apply(&store, &Engine::new(resources)?, Table::Critics)
            }
        }
    }
}

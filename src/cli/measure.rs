//! `cotlake measure`

use std::path::PathBuf;

use cotlake_capture::measure;
use cotlake_core::Events;
use cotlake_query::Resources;
use cotlake_query::fit::verifier::{self, ApplyVerifier};
use cotlake_store::Table;
use cotlake_train::ApplyOptions;

use crate::stores::graded_store;

#[derive(clap::Args)]
struct Verdicts {
    #[command(flatten)]
    settings: ApplyVerifier,
    #[command(flatten)]
    resources: Resources,
}

#[derive(clap::Subcommand)]
enum Kind {
    #[command(flatten)]
    Pass(Box<measure::Kind>),
    /// Apply a trained verifier, to estimate whether each answer and each step is right
    ///
    /// Gives each trace and step a calibrated probability, and accepts those above a threshold. It needs a
    /// verifier from `train verifier`, and a store of the same model, with --keep steps to score steps. It
    /// needs no gold answers, and runs no language model. The results are in the table `verdicts`, for
    /// `cotlake sql`; `cotlake table STORE --of verifier` checks them against labels.
    Verifier(Verdicts),
    /// Apply a saved `combined` score, to estimate whether each answer is right
    ///
    /// `combined` is a logistic regression on the other scores and the hidden states, which `train combined`
    /// saves. It gives each trace a calibrated probability, as a verifier does, but scores no steps. The
    /// results are in the table `verdicts`, and are the method combined:saved in `cotlake table STORE`.
    Combined(Verdicts),
    /// Apply a probe that was trained on another store of the same model
    ///
    /// A probe is a classifier on hidden states, from `train probe`. Its predictions are added to this store.
    /// Next, run `cotlake table STORE --of probes`.
    Probe {
        #[command(flatten)]
        settings: ApplyOptions,
        #[command(flatten)]
        resources: Resources,
    },
    /// Apply a critic that was trained on another store
    ///
    /// A critic, from `train critic`, predicts the value of the reasoning after each step: the share of
    /// continuations from there that would reach the answer. Next, run `cotlake table STORE --of importance`.
    Critic {
        #[command(flatten)]
        settings: ApplyOptions,
        #[command(flatten)]
        resources: Resources,
    },
}

#[derive(clap::Args)]
#[command(subcommand_value_name = "KIND", subcommand_help_heading = "Kinds")]
pub struct Arguments {
    /// The store whose traces are measured: a folder that `dump` or `import` wrote
    store: PathBuf,
    #[command(subcommand)]
    kind: Kind,
}

impl Arguments {
    pub fn run(self, events: &Events) -> anyhow::Result<()> {
        let store = graded_store(&self.store, events)?;
        let verify = |kind, own: &Verdicts| {
            own.settings.apply(kind, &store, &crate::engine::start(&own.resources, events)?)
        };
        match &self.kind {
            Kind::Verifier(own) => verify(verifier::Kind::Verifier, own),
            Kind::Combined(own) => verify(verifier::Kind::Combined, own),
            Kind::Pass(kind) => measure::measure(&store, kind).map(drop),
            Kind::Probe { settings, resources } => {
                settings.apply(&store, &crate::engine::start(resources, events)?, Table::Probes)
            }
            Kind::Critic { settings, resources } => {
                settings.apply(&store, &crate::engine::start(resources, events)?, Table::Critics)
            }
        }
    }
}

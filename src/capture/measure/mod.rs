//! Further passes of a model over a store's traces. Each fills one table, under a run's name.

mod answers;
mod categories;
mod driver;
mod ledger;
mod outcomes;
mod rewards;
mod rollouts;
mod scoring;
mod settings;
mod simulated;
mod stored;
mod supervisor;

use anyhow::Result;

pub use rewards::regrade_rollouts;
pub use settings::Kind;

use crate::store::Store;
use crate::tasks::toy::SIMULATOR;

/// Adds to a store whatever it lacks of a run.
pub fn measure(store: &Store, kind: &Kind) -> Result<()> {
    match kind {
        Kind::Answers(settings) => answers::measure(store, settings),
        Kind::Outcomes(settings) => outcomes::measure(store, settings),
        Kind::Categories(settings) => categories::measure(store, settings),
        Kind::Rollouts(settings) if settings.scope.supervisor.as_deref() == Some(SIMULATOR) => {
            simulated::measure(store, settings)
        }
        Kind::Rollouts(settings) => rollouts::measure(store, settings),
    }
}

//! Further passes of a model over a store's traces. Each fills one table, under a run's name.

mod answers;
mod categories;
mod commitment;
mod driver;
mod forcing;
mod judge;
mod ledger;
mod necessity;
mod outcomes;
mod pruning;
mod record;
mod rewards;
mod rollouts;
mod scoring;
mod settings;
mod simulated;
mod stored;
mod supervisor;

use anyhow::{Result, bail};

pub use commitment::{Sampled, lens_folder, sample_states};
pub use outcomes::{OutcomeRow, criticise};
pub use record::{is_recorded, record};
pub use rewards::regrade_rollouts;
pub use settings::{Kind, Scope};
pub use supervisor::Supervisor;

use crate::store::{Coverage, GIVEN_RUN, Store};
use crate::tasks::toy::SIMULATOR;

/// Adds to a store whatever it lacks of a run.
pub fn measure(store: &Store, kind: &Kind) -> Result<Coverage> {
    match kind {
        Kind::Answers(settings) => answers::measure(store, settings),
        Kind::Outcomes(settings) => outcomes::measure(store, settings),
        Kind::Categories(settings) => categories::measure(store, settings),
        Kind::Judge(settings) => judge::measure(store, settings),
        Kind::Necessity(settings) => necessity::measure(store, settings),
        Kind::Lens(settings) => commitment::lens(store, settings),
        Kind::Interventions(settings) => commitment::intervene(store, settings),
        Kind::Rollouts(settings) if settings.scope.run.as_deref() == Some(GIVEN_RUN) => {
            bail!("the run '{GIVEN_RUN}' is that of values that come with an input; name another --run")
        }
        Kind::Rollouts(settings) if settings.scope.supervisor.as_deref() == Some(SIMULATOR) => {
            simulated::measure(store, settings)
        }
        Kind::Rollouts(settings) => rollouts::measure(store, settings),
    }
}

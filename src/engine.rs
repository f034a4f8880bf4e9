//! Starting the SQL engine that computes scores, in this process or on a Ballista cluster.

use anyhow::Result;
use cotlake_core::Events;
use cotlake_query::{Engine, Resources};

#[cfg(feature = "ballista")]
pub use cotlake_cluster::{connect, schedule, work};
#[cfg(not(feature = "ballista"))]
pub use without_clusters::{connect, schedule, work};

/// Starts an engine, connected to a cluster's scheduler if `resources` names one.
pub fn start(resources: &Resources, events: &Events) -> Result<Engine> {
    let cluster = resources.scheduler.clone().map(|address| connect(address, events)).transpose()?;
    Engine::new(resources, cluster, events)
}

#[cfg(not(feature = "ballista"))]
mod without_clusters {
    use std::net::SocketAddr;

    use anyhow::{Result, bail};
    use cotlake_core::Events;
    use cotlake_query::engine::{Address, Cluster};

    fn refuse<T>() -> Result<T> {
        bail!("this cotlake was built without clusters; install it again with `--features ballista`")
    }

    pub fn connect(_: Address, _: &Events) -> Result<Box<dyn Cluster>> {
        refuse()
    }

    pub fn schedule(_: SocketAddr, _: &Events) -> Result<()> {
        refuse()
    }

    pub fn work(_: &Address, _: SocketAddr, _: usize, _: Option<usize>, _: &Events) -> Result<()> {
        refuse()
    }
}

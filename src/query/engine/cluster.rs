//! The interface through which the engine sends queries to a cluster. `cotlake-cluster` implements it.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use anyhow::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{DataFrame, SessionConfig};
use url::Host;

/// A connection to a cluster's scheduler.
#[async_trait::async_trait(?Send)]
pub trait Cluster: Send + Sync {
    /// Changes a session's settings so that its plans can be cut into stages.
    fn adapt(&self, config: SessionConfig) -> SessionConfig;

    /// Runs a query.
    async fn execute(&self, frame: DataFrame) -> Result<SendableRecordBatchStream>;
}

/// Where a scheduler listens.
#[derive(Clone, Debug)]
pub struct Address {
    /// The machine's name or address.
    pub host: String,
    /// The scheduler's port.
    pub port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = text.split_once("://").map_or(text, |(_, rest)| rest).trim_end_matches('/');
        let parse = |(host, port): (&str, &str)| {
            Some(Self { host: Host::parse(host).ok()?.to_string(), port: port.parse().ok()? })
        };
        bare.rsplit_once(':').and_then(parse).ok_or("expected HOST:PORT, such as node1:50050")
    }
}

impl Display for Address {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.host, self.port)
    }
}

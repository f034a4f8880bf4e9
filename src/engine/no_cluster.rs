//! What stands for `cluster.rs` in a build without the feature `ballista`.

use std::net::SocketAddr;

use anyhow::{Result, bail};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::{DataFrame, SessionConfig};

use super::Address;

fn refuse<T>() -> Result<T> {
    bail!("this cotlake was built without clusters; install it again with `--features ballista`")
}

pub enum Client {}

impl Client {
    pub fn new(_: Address) -> Result<Self> {
        refuse()
    }

    pub fn adapt(&self, _: SessionConfig) -> SessionConfig {
        match *self {}
    }

    pub async fn execute(&self, _: DataFrame) -> Result<SendableRecordBatchStream> {
        match *self {}
    }
}

pub fn schedule(_: SocketAddr) -> Result<()> {
    refuse()
}

pub fn work(_: &Address, _: SocketAddr, _: usize, _: Option<usize>) -> Result<()> {
    refuse()
}

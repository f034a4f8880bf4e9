//! The table `judgements`: a language model's score for how much each step helped to reach the answer.

mod local;
mod prompt;
mod remote;

use anyhow::Result;
use cotlake_store::{Coverage, Store};

use super::settings::Judge;

pub fn measure(store: &Store, settings: &Judge) -> Result<Coverage> {
    if settings.server_options.server.is_some() {
        remote::measure(store, settings)
    } else {
        local::measure(store, settings)
    }
}

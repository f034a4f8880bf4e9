//! `cotlake dump`: prefills or generates responses, and stores their hidden states and logits.

pub mod dumper;
pub mod estimate;
pub mod geometry;
pub mod layers;
pub mod migration;
pub mod plan;
pub mod prefill;
pub mod prompts;
pub mod reduce;
pub mod settings;
pub mod sink;
pub mod spool;
pub mod trace;
pub mod worker;

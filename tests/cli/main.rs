//! Tests of the real binary on the real runtime. They are one binary, so that they link once.

mod architectures;
mod commitment;
mod durability;
mod errors;
mod formats;
mod gain;
mod generation;
mod grading;
mod hub;
mod import;
mod importance;
mod judge;
mod lab;
mod layouts;
mod lens;
mod methods;
mod pipelines;
mod probes;
mod prompts;
mod queries;
mod rollouts;
mod sare;
mod states;
mod steps;
mod tables;
mod training;

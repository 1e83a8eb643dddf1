//! The parts of the `tailcast` program. `docs/architecture.md` explains how they fit together.
//!
//! This library exists for the binary, its tests and its benchmarks, and is no stable interface.
//! A module imports only from those declared above it.

// The core is given bytes and the time, and returns values.
pub mod types;

pub mod stats;

pub mod logs;

pub mod templates;

pub mod windows;

pub mod pipeline;

pub mod costs;

pub mod nn;

pub mod model;

pub mod forecast;

pub mod training;

pub mod workload;

pub mod power;

// The edges talk to files, the kernel and the network.
pub mod input;

pub mod source;

pub mod host;

pub mod daemon;

pub mod store;

pub mod publish;

pub mod metrics;

pub mod rpc;

pub mod web;

pub mod integrations;

// The programs own tasks, clocks and signals.
pub mod config;

pub mod agent;

pub mod aggregator;

pub mod control;

pub mod check;

pub mod cli;

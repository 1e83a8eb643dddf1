//! Tests that run the binary as users do.

#[path = "../support/mod.rs"]
pub mod support;

mod agent;
mod backtest;
mod check;
mod csv;
mod fleet;
mod forecast;
mod history_input;
mod import;
mod inspect;
mod integrations;
mod layers;
mod mistakes;
mod one_process;
mod power;
mod prometheus;
mod train;
mod workload;

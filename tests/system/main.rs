//! Tests against real programs. `tests/system/run` installs those and runs these.

#[path = "../support/mod.rs"]
pub mod support;

pub mod programs;

mod dashboard;
mod end_to_end;
mod fleet;
mod following;
mod integrations;
mod nats;
mod units;
mod workload;

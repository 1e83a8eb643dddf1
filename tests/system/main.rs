//! Tests against real programs. `tests/system/run` installs those and runs these.

#[path = "../support/mod.rs"]
pub mod support;

pub mod programs;

// For the store's suite, which `nats` includes from the library.
#[cfg(feature = "nats")]
use tailcast::{daemon, types};

mod dashboard;
mod end_to_end;
mod fleet;
mod following;
mod integrations;
#[cfg(feature = "nats")]
mod nats;
mod prometheus;
mod units;
mod warm_start;
mod workload;

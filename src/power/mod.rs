//! How much of a machine to keep powered, and a simulator that scores the answer.

mod cpu_set;
mod energy;
mod plan;
mod policy;
mod settings;
mod simulator;

#[cfg(test)]
mod policy_tests;

pub use cpu_set::CpuSet;
pub use energy::PowerModel;
pub use plan::{Envelope, FrequencyRange, Plan, Topology};
pub use policy::{Decision, Policy, PolicyState, Reason, Signals};
pub use settings::PolicySettings;
pub use simulator::{PolicyResult, Scenario, Simulation, simulate};

//! What requests cost. A node's CPU is `idle + gain × Σ rate × price`: the prices are its group's,
//! and it learns the gain and the idle term as it runs.

mod calibration;
pub mod fitted;
mod node;
mod online;
mod prices;
mod saturation;
mod slope;
#[cfg(test)]
mod tests;
pub mod vocabulary;

pub use node::{Account, NodeCosts};
pub use prices::Prices;
pub use saturation::{SATURATED, is_saturated, unsaturated_cpu};

/// Before any evidence, a template is taken to cost within this many times the mean request.
pub const PRIOR_SPREAD: f64 = 3.0;

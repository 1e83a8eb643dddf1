//! What requests cost.

pub mod online;
pub mod prices;
mod saturation;
pub mod vocabulary;

pub use saturation::{SATURATED, is_saturated, unsaturated_cpu};

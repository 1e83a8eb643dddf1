//! One column of numbers over time, from a CSV file as people and tools save it.

mod layout;
mod number;
mod series;
mod table;
mod time;
mod timeline;

pub use layout::Layout;
pub use series::{Series, infer_capacity, typical_step};
pub use timeline::Timeline;

#[cfg(test)]
mod tests;

//! One column of numbers over time, from a CSV file as people and tools save it.

mod layout;
mod number;
mod series;
mod table;
mod time;

pub use layout::CsvLayout;
pub use series::{CsvSeries, infer_capacity, typical_step};

#[cfg(test)]
mod tests;

//! One column of numbers over time, from a CSV file as people and tools save it.

mod column;
mod layout;
mod number;
mod read;
mod records;
mod repeats;
mod table;
mod time;

pub use layout::{CsvLayout, RowFilter};
pub use read::{CsvOptions, read};

#[cfg(test)]
mod tests;

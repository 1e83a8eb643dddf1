//! Finished logs and CSV files.

pub mod csv;
pub mod logs;

//! The past, from finished logs, CSV files and Prometheus.

pub mod csv;
pub mod logs;
pub mod offset;
pub mod prometheus;
pub mod sequence;
pub mod series;

//! Pages, reports and metrics.

pub mod chart;
pub mod report;

//! Pages, reports and metrics.

pub mod chart;
pub mod dashboard;
mod guard;
pub mod load;
pub mod metrics;
pub mod report;
mod server;

pub use server::Server;

#[cfg(test)]
pub(crate) mod samples;

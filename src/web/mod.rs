//! Pages and reports.

pub mod chart;
pub mod dashboard;
mod guard;
pub mod report;
mod server;

pub use server::Server;

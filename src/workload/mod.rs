//! Generating workloads like a log's, and asking what another load would cost.
//!
//! A [`Collector`] turns requests into a [`Trace`], from which a [`WorkloadModel`] learns the order
//! of requests within a visit. It draws visits, lays them over arrival times like the log's, and a
//! [`Writer`] turns each event back into a real request.

mod arrivals;
mod calibration;
mod collector;
mod deck;
mod examples;
mod fit;
mod markov;
mod model;
mod network;
mod probabilities;
mod sampler;
mod schedule;
mod scripts;
mod tokens;
mod trace;

pub mod fidelity;
pub mod growth;
pub mod pattern;
pub mod sizing;
pub mod whatif;

pub use collector::{Collector, MOST_EVENTS, Writer};
pub use examples::Output;
pub use model::{Fidelity, Learning, Sampling, WorkloadModel};
pub use trace::{Event, Trace};

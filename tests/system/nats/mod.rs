//! Aggregator replicas on real NATS servers.

// The store's own suite runs here unchanged, and finds these as it does in the library.
use tailcast::store::{CheckedBatch, Resolution, SeriesName, Store, StoredRecord, Upload};
use tailcast::store::{batch, block, timeline};

#[path = "../../../src/store/suite.rs"]
mod suite;

mod failover;
mod groups;
mod revocation;
mod setup;
mod store;

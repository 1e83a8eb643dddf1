//! gRPC and TLS: how agents, the aggregator and subscribers talk.

pub mod acceptor;
pub mod access;
mod address;
pub mod authority;
pub mod bounds;
pub mod busiest;
pub mod client;
pub mod connection;
mod connector;
mod convert;
pub mod history;
pub mod holder;
pub mod listener;
mod loopback;
mod reread;
pub mod revocation;
pub mod server;
mod slots;
pub mod tls;
pub mod totals;
pub mod turns;

pub use address::Address;
pub use convert::{target_number, target_of};

/// The generated types of `proto/tailcast/v1`.
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod proto {
    tonic::include_proto!("tailcast.v1");

    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
}

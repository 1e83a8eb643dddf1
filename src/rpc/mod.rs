//! gRPC and TLS: how agents, the aggregator and subscribers talk.

pub mod access;
mod address;
pub mod authority;
pub mod client;
mod convert;
pub mod history;
pub mod listener;
pub mod server;
pub mod tls;
pub mod totals;

pub use address::Address;
pub use convert::{target_number, target_of};

/// The generated types of `proto/tailcast/v1`.
#[allow(clippy::large_enum_variant, reason = "generated code")]
pub mod proto {
    tonic::include_proto!("tailcast.v1");

    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
}

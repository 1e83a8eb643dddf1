//! What every output shares: the hub of latest predictions, and the figures that sum one up.

mod hub;
pub mod load;
#[cfg(test)]
pub(crate) mod samples;

pub use hub::{Filter, Hub, Subscription};

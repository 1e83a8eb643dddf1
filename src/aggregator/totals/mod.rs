//! Each group as a whole: who is in it, what it did, and what it will do.
//!
//! The live lane gives a total for each window, which a forecaster learns from at once. The
//! durable lane gives the totals that are stored: each minute is summed from the nodes' history,
//! and again whenever more of it comes, so nothing can be counted twice. When that or an import
//! changes the past, the forecaster is warmed from the stored totals again.
//!
//! `member`, `members`, `sum`, `publisher` and `minutes` decide, and are given the time. Every
//! replica hears every node and keeps its own forecasters. They share all else through the store.

mod keeper;
mod learning;
mod ledger;
mod member;
mod members;
mod minutes;
mod publisher;
mod service;
pub mod state;
mod sum;
mod summing;
#[cfg(test)]
mod tests;
mod young;

pub use keeper::{expire, keep, publish, save_all};
pub use learning::days_ahead;
pub use service::service;
pub use summing::note_upload;

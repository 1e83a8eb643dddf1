//! The aggregator, and the commands that operate it.

mod certificates;
mod connections;
mod groups;
mod guards;
mod history;
mod limits;
mod models;
mod privacy;
mod revocation;
mod security;
mod subscribers;

use tailcast::daemon::now;
use tailcast::rpc::proto;
use tailcast::types::{Outlook, Target};

use crate::support::fleet::message;

/// A prediction of the last second, with this much CPU observed.
fn observing(cpu: f64) -> proto::Prediction {
    let mut outlook = Outlook::default();
    outlook.observed[Target::Cpu] = Some(cpu);
    message(now().floor(1).plus_seconds(-1), outlook)
}

#[track_caller]
fn assert_says(text: impl ToString, wanted: &str) {
    let text = text.to_string();
    assert!(text.contains(wanted), "expected {wanted:?} in: {text}");
}

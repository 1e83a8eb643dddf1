//! How far a group's totals have come. Replicas share it, and it outlives a crash.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::types::Timestamp;

/// The name of the document.
pub const LEDGER: &str = "ledger";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TotalsLedger {
    /// History before this has been summed. `None` until all that was there has been.
    pub summed_until: Option<Timestamp>,
    /// Where history has come since it was summed.
    pub late: Option<Range<Timestamp>>,
    /// What was late, and is being summed again.
    pub summing: Option<Range<Timestamp>>,
    /// Rises whenever the past changes so much that forecasters should be warmed again.
    pub amendments: u64,
    /// When a replica last saved its forecaster, and after how many amendments.
    pub saved: Option<(Timestamp, u64)>,
}

/// Widens a range so that it holds another.
pub fn widen(range: &mut Option<Range<Timestamp>>, other: Option<Range<Timestamp>>) {
    let both = range.take().into_iter().chain(other);
    *range = both.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
}

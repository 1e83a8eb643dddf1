//! What a service needs of the place that its requests come from.

use serde::{Deserialize, Serialize};

use super::progress::{PollProgress, SourceTotals, UnreadPast};
use super::tail::{OFFSETS_VERSION, Offsets, Paced};
use crate::logs::Cursor;
use crate::pipeline::Pipeline;
use crate::types::Timestamp;

/// Gives one service's requests to its pipeline, as bytes of a log or as counts.
///
/// One thread polls every service's source, so no call may wait for a server.
pub trait RequestSource: Paced + Send {
    /// Hands on a bounded part of what has come since the last poll. `is_live` says that the last
    /// poll was recent and saw everything, so that what is new has only just happened.
    fn poll(&mut self, now: Timestamp, is_live: bool, pipeline: &mut Pipeline) -> PollProgress;

    /// What has been read, and lost, so far.
    fn totals(&self) -> SourceTotals;

    /// Where to go on after a restart. It is saved together with what the pipeline has counted.
    fn position(&self) -> SourcePosition {
        SourcePosition::default()
    }

    /// What the source found of earlier days when it was opened, and does not read.
    fn unread_past(&self) -> Option<UnreadPast> {
        None
    }
}

/// Where a source stands. One that cannot read anything twice has nothing to save.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SourcePosition {
    pub(super) files: Option<Offsets<Cursor>>,
}

impl SourcePosition {
    /// The `version` field of the newest position that can be read.
    pub const VERSION: u32 = OFFSETS_VERSION;

    /// Whether it says nothing of what has been read.
    pub fn is_empty(&self) -> bool {
        self.files.is_none()
    }
}

//! What every source says of itself.

use crate::types::Timestamp;

/// What one poll did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PollProgress {
    /// How much was read.
    pub bytes: u64,
    /// Whether all that was waiting has been read. If not, poll again at once.
    pub caught_up: bool,
    /// Whether all of the service's requests can be seen, so that silence means that there were none.
    pub readable: bool,
}

/// How soon a source is worth polling again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Nothing has come lately.
    Quiet,
    /// More is likely soon.
    Busy,
    /// More is waiting.
    Behind,
}

/// Counts since the source was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceTotals {
    pub bytes: u64,
    pub truncations: u64,
    /// Files that were replaced, truncated or damaged, and whose possible rest was not found.
    pub lost_files: u64,
}

/// Rotated logs that were there at a first start, and were left unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnreadPast {
    pub files: usize,
    /// When the oldest was last written.
    pub oldest: Timestamp,
}

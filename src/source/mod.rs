//! Where a running agent gets its requests.

mod files;
mod interface;
mod progress;
pub mod tail;

pub use interface::{RequestSource, SourcePosition};
pub use progress::{Activity, PollProgress, SourceTotals, UnreadPast};
pub use tail::{Paced, PollScheduler};

/// Opens what a service's `logs` name, where it stood when its position was saved. What is new to
/// that position is read from its end, unless `from_start`.
pub fn open(
    logs: &[String],
    saved: SourcePosition,
    from_start: bool,
) -> anyhow::Result<Box<dyn RequestSource>> {
    Ok(Box::new(tail::Tailer::open(logs, saved.files, from_start)?))
}

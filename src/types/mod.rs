//! The words that every other module shares.

mod latency;
mod prediction;
mod target;
mod template;
mod time;
mod total;
mod window;

pub use latency::Latency;
pub use prediction::{
    Drift, Forecast, Outlook, Prediction, Quantiles, Score, Source, State, TemplateCost,
};
pub use target::{ByTarget, Target};
pub use template::{Template, TemplateId};
pub use time::Timestamp;
pub use total::{Headcount, QUARTER_SECONDS, Total};
pub use window::{Cpu, ROLLUP_SECONDS, TemplateCount, Window};

/// What may follow the bytes that a reader hands to a parser.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// More is expected soon.
    Open,
    /// The writer has been silent for a while, so an entry with no end marker is probably whole.
    /// A line without its newline still is not.
    Paused,
    /// Nothing will follow: the last line counts even without a newline.
    Ended,
}

/// A parser that is given this many bytes always consumes some, so readers need no larger buffer.
pub const MAX_RECORD_BYTES: usize = 512 * 1024;

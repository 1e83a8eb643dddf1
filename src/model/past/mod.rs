//! What is remembered of one target. The online members and the trained networks all read this.

mod periods;
mod recent;
mod smoothers;

pub use periods::Periods;
pub use recent::RecentValues;
pub use smoothers::{DRIVERS, Smoothers};

//! What is kept of each group as a whole: its totals, and documents such as who its nodes are.
//!
//! Both stores offer a [`Shelf`] of small values that change by compare-and-set. All else is built
//! on that once.

mod documents;
mod page;
mod shelf;
mod stored;
#[cfg(test)]
mod tests;

pub use documents::GroupDocuments;
pub use shelf::Shelf;
pub use stored::{MINUTES_KEPT_SECONDS, QUARTERS_KEPT_SECONDS, StoredTotals};

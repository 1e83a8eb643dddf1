//! What the dashboard reads besides the newest predictions.

use anyhow::Result;

use crate::forecast::{DaysAhead, TooLittleHistory};
use crate::rpc::proto::GroupModels;
use crate::types::{Source, Timestamp, Total, Window};

/// A read-only view of what the aggregator has stored.
#[tonic::async_trait]
pub trait Archive: Send + Sync + 'static {
    /// The windows of one service of a node from `from` on, sorted, with amendments merged.
    async fn windows(&self, source: &Source, from: Timestamp) -> Result<Vec<Window>>;

    /// The same, as one-minute rollups.
    async fn minutes(&self, source: &Source, from: Timestamp) -> Result<Vec<Window>>;

    /// A group's totals from `from` on, by the minute.
    async fn totals(&self, group: &str, from: Timestamp) -> Result<Vec<Total>>;

    /// The same, by the quarter of an hour.
    async fn quarters(&self, group: &str, from: Timestamp) -> Result<Vec<Total>>;

    /// The outer error is the store's.
    async fn days_ahead(&self, group: &str) -> Result<Result<DaysAhead, TooLittleHistory>>;

    /// Every group's models.
    async fn models(&self) -> Result<Vec<GroupModels>>;
}

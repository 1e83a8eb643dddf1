//! What the dashboard reads besides the newest predictions.

use anyhow::Result;

use crate::rpc::proto::GroupModels;
use crate::types::{Source, Timestamp, Window};

/// A read-only view of what the aggregator has stored.
#[tonic::async_trait]
pub trait Archive: Send + Sync + 'static {
    /// The windows of one service of a node from `from` on, sorted, with amendments merged.
    async fn windows(&self, source: &Source, from: Timestamp) -> Result<Vec<Window>>;

    /// The same, as one-minute rollups.
    async fn minutes(&self, source: &Source, from: Timestamp) -> Result<Vec<Window>>;

    async fn models(&self) -> Result<Vec<GroupModels>>;
}

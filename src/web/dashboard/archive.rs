//! What the dashboard reads besides the newest predictions.

use anyhow::Result;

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

pub struct GroupModels {
    pub group: String,
    /// What is going on, for people: "training, because the error has risen". May be empty.
    pub status: String,
    /// Newest first.
    pub versions: Vec<ModelVersion>,
}

pub struct ModelVersion {
    pub version: String,
    pub trained: Timestamp,
    /// Why it was trained.
    pub reason: String,
    pub stage: Stage,
    /// Why it was rejected or rolled back. May be empty.
    pub note: String,
    /// Its error on recent data that it had not seen; lower is better.
    pub score: Option<f64>,
    /// The error, on the same data, of the model that it had to beat.
    pub rival_score: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// On trial on a few nodes.
    Canary,
    Current,
    /// Current, and kept so by an operator.
    Pinned,
    /// Replaced by a better one.
    Retired,
    /// Did not beat the model of its time.
    Rejected,
    RolledBack,
}

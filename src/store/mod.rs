//! What is kept on disk: sealed batches, the agent's spool and the aggregator's history.

pub mod batch;
pub mod block;
pub mod choice;
pub mod erase;
mod expiry;
#[cfg(feature = "nats")]
pub mod jetstream;
mod merger;
pub mod nats_config;
pub mod spool;
pub mod sqlite;
#[cfg(test)]
mod suite;
pub mod timeline;
pub mod totals;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use serde::Deserialize;

use crate::types::Timestamp;
use block::Block;
use totals::Shelf;

/// Everything that the aggregator remembers, and shares with its replicas if it has any.
///
/// A write that returns `Ok` survives a crash, and every later read sees it. After an error it may
/// or may not have happened, so each is safe to repeat. Names are arbitrary text.
#[tonic::async_trait]
pub trait Store: erase::Erase + Send + Sync {
    /// Keeps the batches whose sequence is above any kept before for that node and instance, and
    /// returns how many those were.
    async fn append(&self, shipment: Upload) -> Result<usize>;

    /// Every series with history, or those of one group, in no order. Called each second for a
    /// group that is learning.
    async fn series(&self, group: Option<&str>) -> Result<Vec<Series>>;

    /// Blocks that between them hold each of the series' windows in the range exactly once, in no
    /// order. They may hold other windows too, and finer ones than were asked for.
    async fn read(
        &self,
        series: &SeriesName,
        resolution: Resolution,
        range: Range<Timestamp>,
    ) -> Result<Vec<Block>>;

    /// Compacts, rolls up and expires. Called every few seconds, by every replica.
    async fn maintain(&self, now: Timestamp) -> Result<Usage>;

    async fn put_model(&self, group: &str, version: &str, file: Bytes) -> Result<()>;

    async fn model(&self, group: &str, version: &str) -> Result<Option<Bytes>>;

    /// Succeeds also if there is no such model.
    async fn remove_model(&self, group: &str, version: &str) -> Result<()>;

    /// Every group's record, in no order. Called each second. It may lag behind other replicas.
    async fn records(&self) -> Result<Vec<StoredRecord>>;

    /// Stores the record only if the stored one still has `record.revision`, and says whether it
    /// did. The lease on a training job lies in the record, so this is the only lock there is.
    async fn swap_record(&self, record: StoredRecord) -> Result<bool>;

    /// Where groups' totals are kept.
    fn shelf(&self) -> Arc<dyn Shelf>;

    /// The way to the other replicas, if there can be any.
    fn relay(&self) -> Option<Arc<dyn Relay>> {
        None
    }
}

/// Carries live predictions between replicas. Any may be lost, as the next will replace it.
#[tonic::async_trait]
pub trait Relay: Send + Sync {
    /// Sends to every other replica, without waiting.
    fn send(&self, message: Bytes);

    /// The next message of another replica. One task calls this.
    async fn receive(&self) -> Bytes;
}

/// Batches from one state directory of one node.
#[derive(Clone, Debug)]
pub struct Upload {
    pub node: String,
    pub instance: String,
    pub arrived: Timestamp,
    /// In rising order of sequence, which may skip.
    pub parcels: Vec<CheckedBatch>,
}

/// A sealed batch that has been opened, checked and measured.
#[derive(Clone, Debug)]
pub struct CheckedBatch {
    pub sequence: u64,
    pub group: String,
    pub service: String,
    pub window_seconds: u32,
    pub logged_seconds: u64,
    pub block: Block,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SeriesName {
    pub group: String,
    pub node: String,
    pub service: String,
}

/// The history of one service on one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: SeriesName,
    /// Of the latest parcel.
    pub window_seconds: u32,
    /// The `last` of the latest parcel that had logged seconds. It is not the highest ever seen,
    /// which one wrong clock would spoil for good.
    pub newest: Timestamp,
    /// Summed over all parcels, including those that have expired.
    pub logged_seconds: u64,
}

impl Series {
    /// The stretch of this length that ends with the newest window.
    pub fn latest(&self, seconds: u32) -> Range<Timestamp> {
        let end = self.newest.plus_seconds(self.window_seconds.into());
        end.plus_seconds(-i64::from(seconds))..end
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// As the agent counted them.
    Windows,
    /// One-minute rollups, which are kept for longer.
    Minutes,
}

/// What the aggregator knows of a group's models. The store does not look inside.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredRecord {
    pub group: String,
    /// Changes with every write. Zero stands for no record.
    pub revision: u64,
    pub value: Bytes,
}

/// The `[aggregator.history]` table. Age counts from arrival, so that an old log is kept too.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub window_hours: u32,
    pub rollup_days: u32,
    /// Past this size the oldest windows go early, and then the oldest rollups.
    pub megabytes: u32,
}

impl Retention {
    pub fn windows(self) -> Duration {
        Duration::from_hours(self.window_hours.into())
    }

    pub fn rollups(self) -> Duration {
        Duration::from_hours(24 * u64::from(self.rollup_days))
    }

    pub fn bytes(self) -> u64 {
        u64::from(self.megabytes) * 1_000_000
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            window_hours: 48,
            rollup_days: 35,
            megabytes: 16_000,
        }
    }
}

/// What a round of maintenance found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub bytes: u64,
    /// Blocks that this round dropped before their time, to stay within the size limit.
    pub evicted_blocks: u64,
    /// Damage met since the last round, in words for the operator.
    pub damage: Vec<String>,
    /// The time by which history has expired. Unlike the wall clock, it does not leap.
    pub expiry_time: Timestamp,
    /// Words for the operator, while the wall clock is far ahead of that.
    pub clock_warning: Option<String>,
}

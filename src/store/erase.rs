//! What a store must offer so that an admin can take something out of it for good.

use std::sync::Arc;

use anyhow::Result;

use super::SeriesName;

/// Takes a sealed batch, and gives another with the same windows, or `None` to leave it. It may be
/// slow, and is called off the runtime's thread.
pub type BatchEdit = Arc<dyn Fn(&[u8]) -> Option<Vec<u8>> + Send + Sync>;

/// Each call may stop halfway, and is safe to repeat. Batches that arrive meanwhile may be left out.
#[tonic::async_trait]
pub trait Erase {
    /// Passes each block of these series, at every resolution, through the edit.
    async fn rewrite(&self, series: &[SeriesName], edit: BatchEdit) -> Result<()>;

    /// Deletes these series, with all their history.
    async fn remove_series(&self, series: &[SeriesName]) -> Result<()>;

    /// Rids the store's own files of the bytes of all that has been replaced, deleted or expired.
    async fn purge(&self) -> Result<()>;
}

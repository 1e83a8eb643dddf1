//! What a store must offer to keep totals.

use anyhow::Result;
use bytes::Bytes;

/// Named values of each group, of at most 512 KiB. A group's name is arbitrary text, and a value's
/// has only letters, digits and hyphens.
#[tonic::async_trait]
pub trait Shelf: Send + Sync {
    /// The groups that have a value of this name, in no order.
    async fn groups(&self, name: &str) -> Result<Vec<String>>;

    /// The names of a group's values, in no order.
    async fn names(&self, group: &str) -> Result<Vec<String>>;

    /// A value, after its revision.
    async fn get(&self, group: &str, name: &str) -> Result<Option<(u64, Bytes)>>;

    /// Stores the value only if the stored one still has this revision; zero stands for none.
    /// `false` does not prove that nothing was stored, as a retry may lose to its first attempt.
    async fn swap(&self, group: &str, name: &str, revision: u64, value: Bytes) -> Result<bool>;

    /// Succeeds also if there is no such value.
    async fn remove(&self, group: &str, name: &str) -> Result<()>;
}

//! Groups' totals and documents: one stream, which keeps the last message of each subject.

use anyhow::Result;
use bytes::Bytes;

use super::format::{name_of, token};
use super::stream::Stream;
use crate::store::totals::Shelf;

pub struct StreamShelf(pub Stream);

fn key(group: &str, name: &str) -> String {
    format!("{}.{name}", token(group))
}

#[tonic::async_trait]
impl Shelf for StreamShelf {
    async fn groups(&self, name: &str) -> Result<Vec<String>> {
        let (_, keys) = self.0.keys(&format!("*.{name}")).await?;
        let group = |(key, _): (String, usize)| name_of(key.split_once('.')?.0);
        Ok(keys.into_iter().filter_map(group).collect())
    }

    async fn names(&self, group: &str) -> Result<Vec<String>> {
        let (_, keys) = self.0.keys(&key(group, "*")).await?;
        let name = |(key, _): (String, usize)| Some(key.split_once('.')?.1.to_owned());
        Ok(keys.into_iter().filter_map(name).collect())
    }

    async fn get(&self, group: &str, name: &str) -> Result<Option<(u64, Bytes)>> {
        let message = self.0.last(&key(group, name)).await?;
        Ok(message.map(|message| (message.sequence, message.payload)))
    }

    async fn swap(&self, group: &str, name: &str, revision: u64, value: Bytes) -> Result<bool> {
        let sequence = self.0.swap(&key(group, name), revision, value).await?;
        Ok(sequence.is_some())
    }

    async fn remove(&self, group: &str, name: &str) -> Result<()> {
        self.0.remove(&key(group, name)).await
    }
}

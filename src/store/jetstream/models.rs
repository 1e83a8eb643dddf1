//! Model files in an object store, and the groups' records in a key-value bucket.

use std::collections::BTreeMap;

use anyhow::Result;
use async_nats::jetstream::object_store::{InfoErrorKind, ObjectInfo, ObjectStore};
use bytes::Bytes;
use tokio::sync::Mutex;

use super::format::{name_of, token};
use super::stream::Stream;
use crate::store::StoredRecord;

pub struct ModelBucket {
    pub objects: ObjectStore,
    pub chunks: Stream,
}

fn object_name(group: &str, version: &str) -> String {
    format!("{}/{}", token(group), token(version))
}

impl ModelBucket {
    pub async fn put(&self, group: &str, version: &str, file: Bytes) -> Result<()> {
        let name = object_name(group, version);
        let put = || async { self.objects.put(&*name, &mut &file[..]).await };
        self.chunks.patiently(put).await.map(drop)
    }

    /// The client's own `get` makes a consumer, which may be placed on a server that has just died.
    pub async fn get(&self, group: &str, version: &str) -> Result<Option<Bytes>> {
        let Some(info) = self.info(&object_name(group, version)).await? else {
            return Ok(None);
        };
        let chunks = self.chunks.all(&info.nuid).await?;
        let chunks: Vec<Bytes> = chunks.into_iter().map(|chunk| chunk.payload).collect();
        Ok((chunks.len() == info.chunks).then(|| chunks.concat().into()))
    }

    pub async fn remove(&self, group: &str, version: &str) -> Result<()> {
        let name = object_name(group, version);
        if self.info(&name).await?.is_some() {
            self.chunks.patiently(|| self.objects.delete(&name)).await?;
        }
        Ok(())
    }

    async fn info(&self, name: &str) -> Result<Option<ObjectInfo>> {
        let info = || async {
            match self.objects.info(name).await {
                Err(error) if error.kind() == InfoErrorKind::NotFound => Ok(None),
                info => info.map(|info| (!info.deleted).then_some(info)),
            }
        };
        self.chunks.patiently(info).await
    }
}

pub struct RecordBucket {
    stream: Stream,
    read: Mutex<(Mark, Vec<StoredRecord>)>,
}

/// When the bucket was made, and its last sequence and size. While that stays, so do the records.
type Mark = (i64, u64, u64);

impl RecordBucket {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            read: Mutex::default(),
        }
    }

    pub async fn all(&self) -> Result<Vec<StoredRecord>> {
        let info = self.stream.info().await?;
        let mark = (
            info.created.unix_timestamp(),
            info.state.last_sequence,
            info.state.messages,
        );
        let mut read = self.read.lock().await;
        if read.0 != mark {
            // A record that changes during the scan is met again further on.
            let mut records = BTreeMap::new();
            for message in self.stream.all(">").await? {
                if let Some(group) = name_of(self.stream.key(&message.subject)) {
                    let (revision, value) = (message.sequence, message.payload);
                    records.insert(
                        group.clone(),
                        StoredRecord {
                            group,
                            revision,
                            value,
                        },
                    );
                }
            }
            *read = (mark, records.into_values().collect());
        }
        Ok(read.1.clone())
    }

    /// Tries once: a retry that lost to its own first attempt would pass a win off as a loss.
    pub async fn swap(&self, record: StoredRecord) -> Result<bool> {
        let key = token(&record.group);
        let swapped = self
            .stream
            .swap_once(&key, record.revision, record.value)
            .await;
        Ok(swapped
            .map_err(|error| self.stream.failure(error))?
            .is_some())
    }
}

//! One group's values on a shelf: a version byte, then MessagePack in a checksummed zstd frame.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::shelf::Shelf;

const VERSION: u8 = 1;
const SWAP_ATTEMPTS: u32 = 20;
/// Within what a shelf takes, with the version and the count before it.
const PIECE_BYTES: usize = 500_000;

/// Reads and changes the documents of one group.
#[derive(Clone)]
pub struct GroupDocuments {
    shelf: Arc<dyn Shelf>,
    group: String,
}

impl GroupDocuments {
    pub fn new(shelf: Arc<dyn Shelf>, group: &str) -> Self {
        let group = group.to_owned();
        Self { shelf, group }
    }

    pub async fn names(&self) -> Result<Vec<String>> {
        self.shelf.names(&self.group).await
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        self.shelf.remove(&self.group, name).await
    }

    /// A damaged document is absent. One of a newer format is an error.
    pub async fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let stored = self.get(name).await?;
        Ok(stored.and_then(|(_, body)| unpack(&body)))
    }

    /// Applies a change, which must be safe to repeat, and writes the document if it has changed.
    pub async fn amend<T, R>(&self, name: &str, mut change: impl FnMut(&mut T) -> R) -> Result<R>
    where
        T: Clone + Default + PartialEq + Serialize + DeserializeOwned,
    {
        let Self { shelf, group } = self;
        for attempt in 0..SWAP_ATTEMPTS {
            let (revision, body) = self.get(name).await?.unwrap_or_default();
            let before = unpack::<T>(&body);
            if before.is_none() && revision > 0 {
                let kept = format!("{name}-damaged");
                if shelf.swap(group, &kept, 0, body).await? {
                    tracing::error!("group {group}: {name} is damaged, and is kept as {kept}");
                }
            }
            let before = before.unwrap_or_default();
            let mut after = before.clone();
            let outcome = change(&mut after);
            if after == before || shelf.swap(group, name, revision, pack(&after)).await? {
                return Ok(outcome);
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(0..=20)) * attempt).await;
        }
        bail!("other replicas keep changing {name} of group {group:?}")
    }

    /// Replaces a file of any size, piece by piece. A crash or a rival may tear it, so it needs a
    /// checksum of its own.
    pub async fn put_file(&self, name: &str, file: &[u8]) -> Result<()> {
        let count = u8::try_from(file.len().div_ceil(PIECE_BYTES))?;
        for (number, piece) in file.chunks(PIECE_BYTES).enumerate() {
            let name = format!("{name}-{number}");
            let (revision, _) = self.get(&name).await?.unwrap_or_default();
            let value = [&[VERSION, count], piece].concat().into();
            if !self.shelf.swap(&self.group, &name, revision, value).await? {
                // Another replica is writing its own, which will do as well.
                break;
            }
        }
        Ok(())
    }

    /// What [`Self::put_file`] wrote.
    pub async fn file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let mut file = Vec::new();
        for number in 0..u8::MAX {
            let (_, body) = self.get(&format!("{name}-{number}")).await?.unzip();
            let Some((&count, piece)) = body.as_deref().and_then(<[u8]>::split_first) else {
                break;
            };
            file.extend_from_slice(piece);
            if number + 1 >= count {
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    /// The revision, and what follows the version.
    async fn get(&self, name: &str) -> Result<Option<(u64, Bytes)>> {
        let Some((revision, value)) = self.shelf.get(&self.group, name).await? else {
            return Ok(None);
        };
        if let Some(version) = value.first().filter(|&&version| version > VERSION) {
            bail!(
                "{name} of group {:?} has format {version}, and this tailcast reads only {VERSION}; upgrade it",
                self.group
            );
        }
        Ok(Some((revision, value.slice(value.len().min(1)..))))
    }
}

fn pack(document: &impl Serialize) -> Bytes {
    let packed = rmp_serde::to_vec_named(document).expect("a document serialises");
    let compress = || {
        let mut encoder = zstd::Encoder::new(vec![VERSION], 1)?;
        encoder.include_checksum(true)?;
        encoder.set_pledged_src_size(Some(packed.len() as u64))?;
        encoder.write_all(&packed)?;
        encoder.finish()
    };
    compress().expect("writing to memory succeeds").into()
}

fn unpack<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    rmp_serde::from_slice(&zstd::decode_all(body).ok()?).ok()
}

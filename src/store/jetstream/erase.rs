//! Rewriting and deleting history whose messages cannot change.
//!
//! The log is swept into blocks first. A chain with a block to edit is then written anew, the head is
//! swapped to it, and the series' earlier messages are purged.

use std::collections::HashSet;

use anyhow::{Result, bail};

use super::JetStream;
use super::format::{self, ChainLink, Pointer, Stored};
use super::history::{HistoryStreams, PIECES, link, load, store};
use super::stream::Stream;
use super::upkeep::sweep_whole_log;
use crate::store::SeriesName;
use crate::store::block::Block;
use crate::store::erase::{BatchEdit, Erase};

/// A sweep swaps a head every few minutes, so losing to one again and again is unlikely.
const SWAP_ATTEMPTS: u32 = 5;

#[tonic::async_trait]
impl Erase for JetStream {
    async fn rewrite(&self, series: &[SeriesName], edit: BatchEdit) -> Result<()> {
        sweep_whole_log(&self.history).await?;
        'series: for name in series {
            for _ in 0..SWAP_ATTEMPTS {
                if try_rewrite(&self.history, &format::key(name), &edit).await? {
                    continue 'series;
                }
            }
            bail!(
                "other replicas keep changing the history of node {:?}",
                name.node
            );
        }
        Ok(())
    }

    async fn remove_series(&self, series: &[SeriesName]) -> Result<()> {
        let history = &self.history;
        sweep_whole_log(history).await?;
        for key in series.iter().map(format::key) {
            // The log lists the series, so it goes last, and a repeat finds whatever is left.
            let log = &history.shard(&key).stream;
            for stream in [&history.windows, &history.minutes, &history.heads, log] {
                stream.remove(&key).await?;
            }
        }
        Ok(())
    }

    /// Deletes the pieces of large blocks that nothing points to. The servers free their own files'
    /// bytes later.
    async fn purge(&self) -> Result<()> {
        let history = &self.history;
        let streams = [&history.windows, &history.minutes];
        let mut unused = [HashSet::new(), HashSet::new()];
        for (stream, unused) in streams.iter().zip(&mut unused) {
            unused.extend(stream.sequences(PIECES).await?);
        }
        if unused.iter().all(HashSet::is_empty) {
            return Ok(());
        }
        // After this, a sweep that wrote any of those has swapped its head, or never will.
        sweep_whole_log(history).await?;
        for series in history.series(None).await? {
            let key = format::key(&series.name);
            let entries = history.shard(&key).entries(&key).await?;
            let (_, head) = history.head(&key).await?;
            let mut windows = Chain::read(streams[0], &key, head.windows, None).await?;
            let minutes = Chain::read(streams[1], &key, head.minutes, head.open_minutes).await?;
            (windows.linked).extend(entries.into_iter().flat_map(|(_, entry)| entry.batches));
            for (chain, unused) in [windows, minutes].iter().zip(&mut unused) {
                for piece in (chain.linked.iter().chain(&chain.open)).flat_map(|it| &it.pieces) {
                    unused.remove(piece);
                }
            }
        }
        for (stream, unused) in streams.iter().zip(unused) {
            for piece in unused {
                stream.delete(piece).await?;
            }
        }
        Ok(())
    }
}

/// Returns false if a sweep swapped the head first.
async fn try_rewrite(history: &HistoryStreams, key: &str, edit: &BatchEdit) -> Result<bool> {
    let (revision, mut head) = history.head(key).await?;
    let mut windows = Chain::read(&history.windows, key, head.windows, None).await?;
    let mut minutes = Chain::read(
        &history.minutes,
        key,
        head.minutes,
        head.open_minutes.clone(),
    )
    .await?;
    let (new_windows, new_minutes) = (windows.edited(edit).await?, minutes.edited(edit).await?);
    if new_windows.is_some() || new_minutes.is_some() {
        if let Some(blocks) = &new_windows {
            (head.windows, _) = windows.write(blocks).await?;
        }
        if let Some(blocks) = &new_minutes {
            (head.minutes, head.open_minutes) = minutes.write(blocks).await?;
        }
        let swapped = history.heads.swap(key, revision, format::encode(&head));
        if swapped.await?.is_none() {
            return Ok(false);
        }
    }
    for chain in [windows, minutes] {
        // Also without a change, since the last attempt may have stopped just short of this.
        if let Some(oldest) = chain.oldest {
            chain.stream.remove_before(key, oldest).await?;
        }
    }
    Ok(true)
}

/// A series' blocks in one stream.
struct Chain<'a> {
    stream: &'a Stream,
    key: &'a str,
    /// Oldest first.
    linked: Vec<Stored>,
    /// The rollups that lie in the head.
    open: Option<Stored>,
    /// The sequence of its first link.
    oldest: Option<u64>,
}

/// A chain's blocks, ready to be written.
struct EditedChain {
    linked: Vec<Block>,
    open: Option<Block>,
}

impl<'a> Chain<'a> {
    async fn read(
        stream: &'a Stream,
        key: &'a str,
        mut next: Option<Pointer>,
        open: Option<Stored>,
    ) -> Result<Self> {
        let (mut linked, mut oldest) = (Vec::new(), None);
        while let Some(pointer) = next
            && let Some(message) = stream.at(key, pointer.sequence).await?
        {
            let ChainLink { earlier, block } = format::decode(&message.payload)?;
            linked.push(block);
            (next, oldest) = (earlier, Some(pointer.sequence));
        }
        linked.reverse();
        Ok(Self {
            stream,
            key,
            linked,
            open,
            oldest,
        })
    }

    /// `None` if the edit leaves every block.
    async fn edited(&self, edit: &BatchEdit) -> Result<Option<EditedChain>> {
        let mut chain = EditedChain {
            linked: Vec::new(),
            open: None,
        };
        for stored in &self.linked {
            chain
                .linked
                .extend(load(self.stream, stored.clone()).await?);
        }
        if let Some(stored) = &self.open {
            chain.open = load(self.stream, stored.clone()).await?;
        }
        let edit = edit.clone();
        let apply = move || {
            let mut has_changed = false;
            for block in chain.linked.iter_mut().chain(&mut chain.open) {
                if let Some(sealed) = edit(&block.sealed) {
                    (block.sealed, has_changed) = (sealed.into(), true);
                }
            }
            has_changed.then_some(chain)
        };
        Ok(tokio::task::spawn_blocking(apply).await?)
    }

    /// Writes a chain to take this one's place, and returns what the head is to hold of it.
    async fn write(&mut self, blocks: &EditedChain) -> Result<(Option<Pointer>, Option<Stored>)> {
        let mut end = None;
        for block in &blocks.linked {
            let stored = store(self.stream, block).await?;
            let pointer = link(self.stream, self.key, end, stored).await?;
            if end.replace(pointer).is_none() {
                self.oldest = Some(pointer.sequence);
            }
        }
        let open = match &blocks.open {
            Some(block) => Some(store(self.stream, block).await?),
            None => None,
        };
        Ok((end, open))
    }
}

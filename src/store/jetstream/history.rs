//! A series' history: its entries in the log, and the chains of blocks that its head points to.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::format::{self, ChainHead, ChainLink, Entry, Pointer, Stored};
use super::log::Shard;
use super::stream::{MAX_VALUE_BYTES, Stream};
use crate::store::block::Block;
use crate::store::{Resolution, Series, SeriesName, Upload};
use crate::types::Timestamp;

/// The key of the pieces of large blocks. A series' key has three tokens.
pub const PIECES: &str = "pieces";

pub struct HistoryStreams {
    pub shards: Vec<Shard>,
    pub heads: Stream,
    pub windows: Stream,
    pub minutes: Stream,
}

impl HistoryStreams {
    pub fn shard(&self, key: &str) -> &Shard {
        let hash = xxhash_rust::xxh3::xxh3_64(key.as_bytes());
        &self.shards[(hash % self.shards.len() as u64) as usize]
    }

    /// A failure may leave some of the node's series written. Each knows its own repeats.
    pub async fn append(&self, shipment: Upload) -> Result<usize> {
        let mut by_series = BTreeMap::<_, Vec<_>>::new();
        for parcel in &shipment.parcels {
            let name = SeriesName {
                group: parcel.group.clone(),
                node: shipment.node.clone(),
                service: parcel.service.clone(),
            };
            // In the log, a sweep could cut the pieces off before their entry had arrived.
            let stored = store(&self.windows, &parcel.block).await?;
            by_series.entry(name).or_default().push((parcel, stored));
        }
        let append = |(name, parcels): (&SeriesName, _)| {
            self.shard(&format::key(name))
                .append(name.clone(), &shipment, parcels)
        };
        let appends: Vec<_> = by_series
            .iter()
            .map(|(name, parcels)| append((name, &parcels[..])))
            .collect();
        Ok(try_join_all(appends).await?.into_iter().sum())
    }

    pub async fn series(&self, group: Option<&str>) -> Result<Vec<Series>> {
        let listings = self.shards.iter().map(|shard| shard.series(group));
        Ok(try_join_all(listings).await?.concat())
    }

    pub async fn read(
        &self,
        series: &SeriesName,
        resolution: Resolution,
        range: Range<Timestamp>,
    ) -> Result<Vec<Block>> {
        let key = format::key(series);
        // In this order, whatever a sweep cuts from the log meanwhile is under the head.
        let entries = self.shard(&key).entries(&key).await?;
        let (_, head) = self.head(&key).await?;
        let mut blocks = self.uncompacted(entries, &head).await?;
        let (stream, mut next, open) = match resolution {
            Resolution::Windows => (&self.windows, head.windows, None),
            Resolution::Minutes => (&self.minutes, head.minutes, head.open_minutes),
        };
        if let Some(open) = open {
            blocks.extend(load(stream, open).await?);
        }
        while let Some(pointer) = next.filter(|pointer| pointer.reach >= range.start)
            && let Some(message) = stream.at(&key, pointer.sequence).await?
        {
            let ChainLink { earlier, block } = format::decode(&message.payload)?;
            blocks.extend(
                load(stream, block)
                    .await?
                    .filter(|block| block.overlaps(&range)),
            );
            next = earlier;
        }
        blocks.retain(|block| block.overlaps(&range));
        Ok(blocks)
    }

    /// With its revision, which is zero before the series' first sweep.
    pub async fn head(&self, key: &str) -> Result<(u64, ChainHead)> {
        match self.heads.last(key).await? {
            Some(message) => Ok((message.sequence, format::decode(&message.payload)?)),
            None => Ok((0, ChainHead::default())),
        }
    }

    /// The batches of those entries that the head does not cover.
    pub async fn uncompacted(
        &self,
        mut entries: Vec<(u64, Entry)>,
        head: &ChainHead,
    ) -> Result<Vec<Block>> {
        entries.retain(|(sequence, entry)| !head.covers(*sequence, entry));
        let mut blocks = Vec::new();
        for (_, entry) in entries {
            for stored in entry.batches {
                blocks.extend(load(&self.windows, stored).await?);
            }
        }
        Ok(blocks)
    }
}

/// Puts a block at the end of a series' chain, and returns the new end.
pub async fn link(
    stream: &Stream,
    key: &str,
    earlier: Option<Pointer>,
    block: Stored,
) -> Result<Pointer> {
    let reach = earlier.map_or(block.last, |earlier| earlier.reach.max(block.last));
    let sequence = stream
        .add(key, format::encode(&ChainLink { earlier, block }))
        .await?;
    Ok(Pointer { sequence, reach })
}

/// A block that no message can hold is written to the stream in pieces.
pub async fn store(stream: &Stream, block: &Block) -> Result<Stored> {
    let (mut sealed, mut pieces) = (Vec::new(), Vec::new());
    if block.sealed.len() <= MAX_VALUE_BYTES {
        sealed = block.sealed.to_vec();
    } else {
        for piece in block.sealed.chunks(MAX_VALUE_BYTES) {
            pieces.push(stream.add(PIECES, block.sealed.slice_ref(piece)).await?);
        }
    }
    Ok(Stored {
        first: block.first,
        last: block.last,
        sealed,
        pieces,
    })
}

/// `None` if a piece has expired.
pub async fn load(stream: &Stream, stored: Stored) -> Result<Option<Block>> {
    let Stored {
        first,
        last,
        mut sealed,
        pieces,
    } = stored;
    for sequence in pieces {
        let Some(piece) = stream.at(PIECES, sequence).await? else {
            return Ok(None);
        };
        sealed.extend_from_slice(&piece.payload);
    }
    Ok(Some(Block {
        first,
        last,
        sealed: sealed.into(),
    }))
}

//! Sealed batches as history keeps them, and how many small ones become one.

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashSet;

use super::batch::{Batch, BatchError, MAX_UNPACKED_BYTES};
use super::merger::Merger;
use crate::types::{ROLLUP_SECONDS, Timestamp, Window};

/// Batches wait this long to be compacted. Longer blocks compress hardly better.
pub const COMPACT_AFTER_SECONDS: i64 = 300;
/// A block of rollups grows until it has this many.
const FULL_ROLLUPS: usize = 120;
/// Merging stops well short of a block that could not be opened again.
const MAX_MERGED_BYTES: usize = MAX_UNPACKED_BYTES / 2;

/// A sealed batch, with the starts of its earliest and latest windows.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub first: Timestamp,
    pub last: Timestamp,
    pub sealed: Bytes,
}

impl Block {
    /// For a batch that is sealed already; `None` if it is empty.
    pub fn around(batch: &Batch, sealed: Bytes) -> Option<Self> {
        let starts = || rows(batch).map(|window| window.start);
        Some(Self {
            first: starts().min()?,
            last: starts().max()?,
            sealed,
        })
    }

    pub fn seal(batch: &Batch) -> Option<Self> {
        Self::around(batch, batch.seal().into())
    }

    pub fn overlaps(&self, range: &Range<Timestamp>) -> bool {
        self.first < range.end && self.last >= range.start
    }
}

/// The first few of a series' batches, merged.
pub struct Compacted {
    /// How many batches the blocks replace: at least one.
    pub consumed: usize,
    pub windows: Block,
    pub minutes: Block,
    /// Whether `minutes` includes the earlier rollups, and so replaces them.
    pub extends_minutes: bool,
}

/// Merges as many of the batches as fit in a block, stopping before a damaged one. The error is
/// that of the first batch. `minutes` is the series' latest block of rollups.
pub fn compact(batches: &[Bytes], minutes: Option<&[u8]>) -> Result<Compacted, BatchError> {
    let mut merger = Merger::rolling_up(1);
    let (mut consumed, mut bytes) = (0, 0);
    for sealed in batches {
        let batch = match Batch::open(sealed) {
            Err(_) if consumed > 0 => break,
            opened => opened?,
        };
        bytes += unpacked_bound(&batch);
        if consumed > 0 && bytes > MAX_MERGED_BYTES {
            break;
        }
        merger.add(batch);
        consumed += 1;
    }
    let windows = merger.take_before(Timestamp::MAX);

    let earlier = minutes.and_then(|sealed| Batch::open(sealed).ok());
    let earlier = earlier.filter(|earlier| {
        earlier.windows.len() < FULL_ROLLUPS && bytes + unpacked_bound(earlier) <= MAX_MERGED_BYTES
    });
    let extends_minutes = earlier.is_some();
    let seal =
        |batch: &Batch| Block::seal(batch).ok_or(BatchError::Damaged("it has no windows".into()));
    let sealed_windows = seal(&windows)?;
    let mut rollups = Merger::rolling_up(ROLLUP_SECONDS);
    rollups.add(earlier.unwrap_or_default());
    rollups.add(windows);
    Ok(Compacted {
        consumed,
        windows: sealed_windows,
        minutes: seal(&rollups.take_before(Timestamp::MAX))?,
        extends_minutes,
    })
}

fn rows(batch: &Batch) -> impl Iterator<Item = &Window> {
    let backends = batch.backends.iter().map(|(_, window)| window);
    batch.windows.iter().chain(backends)
}

/// No less than the batch unpacks to: each number is taken at its longest.
pub fn unpacked_bound(batch: &Batch) -> usize {
    let mut seen = HashSet::default();
    let names = batch.backends.iter().map(|(name, _)| name.len());
    let mut bytes = 256 + names.sum::<usize>();
    for window in rows(batch) {
        let buckets = window.latency.as_ref().map(|latency| latency.buckets.len());
        bytes += 96 + 15 * window.templates.len() + 7 * buckets.unwrap_or(0);
        for count in &window.templates {
            if seen.insert(count.template.id()) {
                bytes += 5 + count.template.text().len();
            }
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::suite::window;
    use crate::types::Template;

    fn sealed(windows: Vec<Window>) -> Bytes {
        let backends = Vec::new();
        Batch { windows, backends }.seal().into()
    }

    #[test]
    fn compaction_never_makes_a_block_too_large_to_open() {
        let huge = |second: i64| {
            let mut window = window(second, 1);
            window.templates[0].template = Template::new(&second.to_string().repeat(3 << 20));
            sealed(vec![window])
        };
        let batches: Vec<_> = (0..8).map(huge).collect();
        let compacted = compact(&batches, None).unwrap();
        assert_eq!(compacted.consumed, 2);
        assert!(Batch::open(&compacted.windows.sealed).is_ok());
    }

    #[test]
    fn compaction_stops_at_a_damaged_batch() {
        let batches = [sealed(vec![window(0, 1)]), Bytes::from("?")];
        assert_eq!(compact(&batches, None).unwrap().consumed, 1);
        assert!(compact(&batches[1..], None).is_err());
    }

    #[test]
    fn rollups_join_the_block_before_until_it_is_full() {
        let next = [sealed(vec![window(9_000, 1)])];
        for (minutes, extends) in [(5, true), (FULL_ROLLUPS as i64, false)] {
            let earlier = sealed((0..minutes).map(|n| window(n * 60, 1)).collect());
            let compacted = compact(&next, Some(&earlier)).unwrap();
            assert_eq!(compacted.extends_minutes, extends);
            assert_eq!(compacted.minutes.first.seconds() == 0, extends);
        }
    }
}

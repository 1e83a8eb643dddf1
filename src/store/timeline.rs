//! From blocks, which overlap and amend each other, to each window once and in order.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use super::Resolution;
use super::batch::{Batch, BatchError};
use super::block::Block;
use crate::types::{ROLLUP_SECONDS, Timestamp, Window};

/// Adds up the windows of the same start and backend.
#[derive(Default)]
pub struct Merger {
    /// Narrower windows are rolled up to this width.
    seconds: u32,
    windows: BTreeMap<(Timestamp, Option<String>), Window>,
}

impl Merger {
    pub fn rolling_up(seconds: u32) -> Self {
        Self {
            seconds,
            windows: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, batch: Batch) {
        let whole = batch.windows.into_iter().map(|window| (None, window));
        let backends = batch.backends.into_iter();
        let backends = backends.map(|(name, window)| (Some(name), window));
        for (backend, mut window) in whole.chain(backends) {
            if window.seconds < self.seconds {
                window.start = window.start.floor(self.seconds);
                window.seconds = self.seconds;
            }
            match self.windows.entry((window.start, backend)) {
                Entry::Vacant(place) => drop(place.insert(window)),
                Entry::Occupied(mut place) => place.get_mut().merge(&window),
            }
        }
    }

    /// Removes the windows that start before `end`, and returns them in order.
    pub fn take_before(&mut self, end: Timestamp) -> Batch {
        let later = self.windows.split_off(&(end, None));
        let mut batch = Batch::default();
        for ((_, backend), window) in std::mem::replace(&mut self.windows, later) {
            match backend {
                Some(name) => batch.backends.push((name, window)),
                None => batch.windows.push(window),
            }
        }
        batch
    }
}

/// One series' windows in a range, a batch at a time. Few blocks are open at once.
///
/// A damaged block gives an error, and the rest still follow.
pub struct Timeline {
    /// The earliest comes last.
    blocks: Vec<Block>,
    merger: Merger,
    range: Range<Timestamp>,
}

impl Timeline {
    pub fn new(mut blocks: Vec<Block>, resolution: Resolution, range: Range<Timestamp>) -> Self {
        blocks.sort_by_key(|block| std::cmp::Reverse(block.first));
        let merger = Merger::rolling_up(match resolution {
            Resolution::Windows => 1,
            Resolution::Minutes => ROLLUP_SECONDS,
        });
        Self {
            blocks,
            merger,
            range,
        }
    }

    /// Without the backends' shares.
    pub fn into_windows(self) -> Result<Vec<Window>, BatchError> {
        let mut windows = Vec::new();
        for batch in self {
            windows.extend(batch?.windows);
        }
        Ok(windows)
    }
}

impl Iterator for Timeline {
    type Item = Result<Batch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let damage = match self.blocks.pop() {
            Some(block) => Batch::open(&block.sealed).map(|batch| self.merger.add(batch)),
            None if self.merger.windows.is_empty() => return None,
            None => Ok(()),
        };
        Some(damage.map(|()| {
            let next = self.blocks.last();
            let settled = next.map_or(Timestamp::MAX, |next| next.first.floor(self.merger.seconds));
            let mut batch = self.merger.take_before(settled);
            if next.is_none() {
                // A window at the very end of time lies in no range.
                self.merger.windows.clear();
            }
            let wanted = |window: &Window| self.range.contains(&window.start);
            batch.windows.retain(wanted);
            batch.backends.retain(|(_, window)| wanted(window));
            batch
        }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::store::suite::{ALWAYS, window};

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn overlapping_blocks_give_what_one_rollup_of_everything_gives(
            batches in vec(vec((0..300_i64, 1..9_u32), 1..10), 1..10),
            by_minute: bool,
        ) {
            let to_windows = |batch: Vec<_>| batch.into_iter().map(|(at, n)| window(at, n)).collect();
            let batches: Vec<Vec<Window>> = batches.into_iter().map(to_windows).collect();
            let seal = |windows: &Vec<Window>| {
                Block::seal(&Batch { windows: windows.clone(), backends: Vec::new() })
            };
            let blocks = batches.iter().filter_map(seal).collect();
            let (resolution, seconds) = if by_minute { (Resolution::Minutes, 60) } else { (Resolution::Windows, 1) };

            let read = Timeline::new(blocks, resolution, ALWAYS).flat_map(|batch| batch.unwrap().windows);

            prop_assert_eq!(read.collect::<Vec<_>>(), Window::roll_up(batches.iter().flatten(), seconds));
        }
    }
}

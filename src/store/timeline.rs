//! From blocks, which overlap and amend each other, to each window once and in order.

use std::ops::Range;

use super::Resolution;
use super::batch::{Batch, BatchError};
use super::block::Block;
use super::merger::Merger;
use crate::types::{ROLLUP_SECONDS, Timestamp, Window};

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

    /// Without the backends' shares. A damaged block leaves a gap, and a warning.
    pub fn into_windows(self) -> Result<Vec<Window>, BatchError> {
        let mut windows = Vec::new();
        for batch in self {
            match batch {
                Err(error @ BatchError::Damaged(_)) => {
                    tracing::warn!("some history is left out: {error}");
                }
                batch => windows.extend(batch?.windows),
            }
        }
        Ok(windows)
    }
}

impl Iterator for Timeline {
    type Item = Result<Batch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        let block = self.blocks.pop();
        let damage = match &block {
            Some(block) => Batch::open(&block.sealed).map(|batch| self.merger.add(batch)),
            None => Ok(()),
        };
        let batch = damage.map(|()| {
            let next = self.blocks.last();
            let settled = next.map_or(Timestamp::MAX, |next| self.merger.start_of(next.first));
            let mut batch = self.merger.take_before(settled);
            let wanted = |window: &Window| self.range.contains(&window.start);
            batch.windows.retain(wanted);
            batch.backends.retain(|(_, window)| wanted(window));
            batch
        });
        // Windows are left over only if the last block was damaged.
        (block.is_some() || batch.as_ref().is_ok_and(|rest| !rest.is_empty())).then_some(batch)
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

//! Adding up batches that overlap and amend each other.

use std::collections::BTreeMap;

use super::batch::Batch;
use crate::types::{Timestamp, Window};

/// Adds up the windows of the same start and backend.
pub struct Merger {
    /// Narrower windows are rolled up to this width.
    seconds: u32,
    /// The whole service's windows lie under `None`. No entry is empty.
    backends: BTreeMap<Option<String>, BTreeMap<Timestamp, Window>>,
}

impl Merger {
    /// With a width of 1, every window keeps its own.
    pub fn rolling_up(seconds: u32) -> Self {
        Self {
            seconds,
            backends: BTreeMap::new(),
        }
    }

    /// The start of the rollup that a window of this start would join.
    pub fn start_of(&self, start: Timestamp) -> Timestamp {
        start.floor(self.seconds)
    }

    pub fn add(&mut self, batch: Batch) {
        let whole = batch.windows.into_iter().map(|window| (None, window));
        let backends = batch.backends.into_iter();
        let backends = backends.map(|(name, window)| (Some(name), window));
        for (backend, window) in whole.chain(backends) {
            window.roll_into(self.backends.entry(backend).or_default(), self.seconds);
        }
    }

    /// Removes the windows that start before `end`, and returns them in order.
    pub fn take_before(&mut self, end: Timestamp) -> Batch {
        let mut batch = Batch::default();
        self.backends.retain(|backend, windows| {
            let later = windows.split_off(&end);
            let taken = std::mem::replace(windows, later).into_values();
            match backend {
                Some(name) => batch.backends.extend(taken.map(|one| (name.clone(), one))),
                None => batch.windows.extend(taken),
            }
            !windows.is_empty()
        });
        batch.backends.sort_by_key(|(_, window)| window.start);
        batch
    }
}

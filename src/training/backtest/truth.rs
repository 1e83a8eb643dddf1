//! What really happened. Only the scoring reads this.

use crate::forecast::Step;
use crate::forecast::online::Reading;
use crate::types::{Target, Timestamp, Window};

/// One target's known values on one time scale, by their window's start.
pub struct Truth(Vec<(Timestamp, Reading)>);

impl Truth {
    pub fn new(windows: &[Window], target: Target) -> Self {
        let known = |window: &Window| Some((window.start, window.reading(target)?));
        Self(windows.iter().filter_map(known).collect())
    }

    /// The last value known once the window that starts at `origin` has closed.
    pub fn last_value(&self, origin: Timestamp) -> Option<f32> {
        Some(self.until(origin).last()?.1.value)
    }

    /// The value at `at`, with the highest since `origin` as its peak.
    pub fn outcome(&self, origin: Timestamp, at: Timestamp) -> Option<Reading> {
        let until = self.until(at);
        let (_, reading) = until.last().filter(|last| last.0 == at)?;
        let since = until.iter().rev().take_while(|known| known.0 > origin);
        let peak = since.map(|known| known.1.peak).fold(reading.peak, f32::max);
        Some(Reading { peak, ..*reading })
    }

    /// The errors of repeating a value `seconds` later, before `end`.
    pub fn changes(&self, seconds: u32, end: Timestamp) -> Vec<f32> {
        let before = self.0.iter().take_while(|known| known.0 < end);
        let change = |&(at, reading): &(Timestamp, Reading)| {
            Some(reading.value - self.last_value(at.plus_seconds(-i64::from(seconds)))?)
        };
        before.filter_map(change).collect()
    }

    fn until(&self, at: Timestamp) -> &[(Timestamp, Reading)] {
        &self.0[..self.0.partition_point(|known| known.0 <= at)]
    }
}

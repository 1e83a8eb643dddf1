//! Measurements that each cover a stretch of time, and their mean over a window.

use std::collections::VecDeque;

use crate::types::Timestamp;

#[derive(Debug, Default)]
pub struct Measurements {
    /// `(from, to, value)`, in order and without overlap.
    stretches: VecDeque<(Timestamp, Timestamp, f64)>,
}

impl Measurements {
    /// Adds a stretch. It cuts short or replaces those that reach past its start, as when a clock
    /// steps back.
    pub fn push(&mut self, from: Timestamp, to: Timestamp, value: f64) {
        self.stretches
            .truncate(self.stretches.partition_point(|stretch| stretch.0 < from));
        if let Some(last) = self.stretches.back_mut() {
            last.1 = last.1.min(from);
        }
        self.stretches.push_back((from, to, value));
    }

    pub fn keep_newest(&mut self, count: usize) {
        self.stretches
            .drain(..self.stretches.len().saturating_sub(count));
    }

    /// The mean over a window and the seconds measured, unless most of the window is unmeasured.
    pub fn mean(&self, start: Timestamp, seconds: u32) -> Option<(f64, u32)> {
        let end = start.plus_seconds(seconds.into());
        let first = self.stretches.partition_point(|stretch| stretch.1 <= start);
        let (mut sum, mut measured) = (0.0, 0.0);
        for &(from, to, value) in self
            .stretches
            .range(first..)
            .take_while(|stretch| stretch.0 < end)
        {
            let overlap = to.min(end).seconds_since(from.max(start));
            sum += value * overlap;
            measured += overlap;
        }
        (measured > 0.0 && measured * 2.0 >= seconds.into())
            .then(|| (sum / measured, measured.round() as u32))
    }
}

//! The recent values of one target.

use serde::{Deserialize, Serialize};

/// Values are capped here, far beyond any real one, so that no product of two overflows.
pub const LARGEST: f32 = 1e15;

/// Values in time order, in one slice, so that patterns can be compared with vector instructions.
#[derive(Clone, Serialize, Deserialize)]
pub struct RecentValues {
    values: Vec<f32>,
    limit: usize,
}

impl RecentValues {
    pub fn new(limit: usize) -> Self {
        let values = Vec::new();
        Self { values, limit }
    }

    pub fn push(&mut self, value: f32) {
        if self.values.len() == self.values.capacity() {
            // Growing and dropping by a sixteenth wastes little memory and little copying.
            self.values.drain(..self.values.len() - self.len());
            self.values.reserve_exact(self.limit / 16 + 1);
        }
        self.values.push(value);
    }

    /// Fills a gap with the latest value, so that earlier cycles stay where they belong.
    pub fn repeat(&mut self, steps: u64) {
        if let Some(&latest) = self.values.last() {
            (0..steps.min(self.limit as u64)).for_each(|_| self.push(latest));
        }
    }

    /// Drops the latest values, but never the only one.
    pub fn rewind(&mut self, steps: usize) {
        let kept = self.values.len().saturating_sub(steps);
        self.values.truncate(kept.max(1));
    }

    /// All that are remembered, oldest first.
    pub fn values_mut(&mut self) -> &mut [f32] {
        let first = self.values.len() - self.len();
        &mut self.values[first..]
    }

    pub fn len(&self) -> usize {
        self.values.len().min(self.limit)
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// The value this many steps before the latest, or else the oldest.
    pub fn ago(&self, lag: usize) -> f32 {
        self.values[self.values.len() - 1 - lag.min(self.len() - 1)]
    }

    /// Up to `count` values, oldest first, ending with the one `lag` steps before the latest.
    pub fn stretch(&self, lag: usize, count: usize) -> &[f32] {
        let end = self.values.len() - lag;
        &self.values[end - count.min(self.len() - lag)..end]
    }

    pub fn mean(&self, lag: usize, count: usize) -> f32 {
        let values = self.stretch(lag, count);
        // Summing differences keeps the mean of a constant exact.
        let differences = values.iter().map(|value| value - values[0]);
        values[0] + differences.sum::<f32>() / values.len() as f32
    }

    pub fn highest(&self, lag: usize, count: usize) -> f32 {
        let values = self.stretch(lag, count).iter();
        values.copied().fold(0.0, f32::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_its_limit_and_little_more() {
        let mut history = RecentValues::new(160);
        (0..1_000).for_each(|value| history.push(value as f32));
        history.repeat(2);
        assert_eq!(history.stretch(1, 3), [998.0, 999.0, 999.0]);
        assert_eq!((history.len(), history.ago(5_000)), (160, 842.0));
        assert!(history.values.capacity() <= 171);
    }
}

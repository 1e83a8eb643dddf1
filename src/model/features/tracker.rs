//! One target's recent past, boiled down to figures that do not depend on its level.

use std::collections::VecDeque;

use super::{ANCHORS, Basis, TargetStats};

/// The longest period that a tracker follows, in windows.
pub const MAX_PERIOD: u32 = 1440;
/// The most windows that a tracker remembers.
const MEMORY: usize = 3 * MAX_PERIOD as usize;
/// The inputs that [`Tracker::describe`] gives.
pub const FEATURES: usize = 14;

const MAX_CYCLES: usize = 16;
const LONG_MEDIAN: usize = 48;
/// After this many windows without a value there is nothing to forecast from.
const MAX_SILENCE: u32 = 60;
const LEVELS: usize = 6;

/// An exponential average that starts as a plain mean, so that its first value does not linger.
#[derive(Clone, Copy, Debug, Default)]
pub struct Average {
    pub value: f32,
    count: f32,
}

impl Average {
    pub fn add(&mut self, value: f32, share: f32) {
        self.count += 1.0;
        self.value += (value - self.value) * share.max(self.count.recip());
    }
}

impl TargetStats {
    /// How many windows of this target are remembered.
    pub fn memory(&self) -> usize {
        let longest = self.periods[0].max(self.periods[1]) as usize;
        (MAX_CYCLES * longest + 1).clamp(LONG_MEDIAN, MEMORY)
    }
}

#[derive(Clone, Copy)]
struct Moment {
    value: f32,
    /// The median of the 15 values up to this one.
    usual: f32,
}

pub struct Tracker {
    scale: TargetStats,
    /// Newest first. A missing value repeats the one before.
    past: VecDeque<Moment>,
    memory: usize,
    silence: u32,
    quick: Average,
    slow: Average,
    change: Average,
    recent_change: Average,
    /// The values to which the target might return.
    levels: [f32; LEVELS],
}

impl Tracker {
    pub fn new(scale: TargetStats) -> Self {
        Self {
            scale,
            past: VecDeque::new(),
            memory: scale.memory(),
            silence: 0,
            quick: Average::default(),
            slow: Average::default(),
            change: Average::default(),
            recent_change: Average::default(),
            levels: [0.0; LEVELS],
        }
    }

    pub fn observe(&mut self, value: f32) {
        let previous = self.past.front().map(|moment| moment.value);
        let change = previous.map_or(self.scale.change, |previous| (value - previous).abs());
        self.change.add(change, 0.02);
        self.recent_change.add(change, 0.2);
        self.quick.add(value, 0.3);
        self.slow.add(value, 0.05);
        self.silence = 0;
        self.remember(Moment {
            value,
            usual: value,
        });
        self.past[0].usual = self.median::<15>();
        self.levels = [
            previous.unwrap_or(value),
            self.median::<5>(),
            self.past[0].usual,
            self.median::<LONG_MEDIAN>(),
            self.quick.value,
            self.slow.value,
        ];
    }

    /// Lets windows pass without a value, keeping the periods in phase.
    pub fn skip(&mut self, windows: u32) {
        self.silence = self.silence.saturating_add(windows);
        if self.silence as usize > self.memory.max(MAX_SILENCE as usize) {
            self.past.clear();
        } else if let Some(&last) = self.past.front() {
            (0..windows).for_each(|_| self.remember(last));
        }
    }

    pub fn is_current(&self) -> bool {
        !self.past.is_empty() && self.silence <= MAX_SILENCE
    }

    /// The value so many windows ago, or the oldest known. The tracker must be current.
    pub fn value(&self, ago: usize) -> f32 {
        self.past[ago.min(self.past.len() - 1)].value
    }

    /// The last value, and the distances from it to each level and seasonal guess.
    pub fn basis(&self, horizon: u32) -> Basis {
        let (base, unit) = (self.value(0), self.unit());
        let [short, long] = self
            .scale
            .periods
            .map(|period| self.seasonal(period as usize, horizon as usize));
        let distances = self
            .levels
            .map(|level| level - base)
            .into_iter()
            .chain(short)
            .chain(long);
        let mut anchors = [1.0; ANCHORS];
        for (anchor, distance) in anchors[1..].iter_mut().zip(distances) {
            *anchor = (distance / unit).clamp(-1e3, 1e3);
        }
        Basis {
            base,
            unit,
            anchors,
        }
    }

    /// The LSTM's view of this window, given the bases of the nearest and farthest horizon.
    pub fn describe(&self, nearest: &Basis, farthest: &Basis) -> [f32; FEATURES] {
        let unit = nearest.unit;
        let [_, surprise] = self.seasonal(self.scale.periods[0] as usize, 0);
        let mut features = [0.0; FEATURES];
        features[..LEVELS + 2].copy_from_slice(&nearest.anchors[1..LEVELS + 3]);
        features[LEVELS + 2..].copy_from_slice(&[
            farthest.anchors[LEVELS + 2],
            surprise / unit,
            self.recent_change.value / unit - 1.0,
            nearest.anchors[LEVELS + 3],
            unit / (self.slow.value.abs() + unit),
            self.silence.min(2) as f32,
        ]);
        features.map(squash)
    }

    /// The usual size of a step lately.
    fn unit(&self) -> f32 {
        self.change.value.max(0.05 * self.scale.change)
    }

    fn remember(&mut self, moment: Moment) {
        self.past.truncate(self.memory - 1);
        self.past.push_front(moment);
    }

    fn median<const SPAN: usize>(&self) -> f32 {
        median::<SPAN>(self.past.iter().map(|moment| moment.value))
    }

    /// Two guesses at the change over `horizon`, from the same phase of earlier cycles: the change
    /// then, and the way to where the value then stood against its usual level.
    fn seasonal(&self, period: usize, horizon: usize) -> [f32; 2] {
        let first = horizon.div_ceil(period.max(1)).max(1) * period;
        if period == 0 || first >= self.past.len() {
            return [0.0; 2];
        }
        let cycles = (first..self.past.len()).step_by(period);
        let pairs = cycles.map(|ago| (self.past[ago], self.past[ago - horizon].value));
        let change = median::<MAX_CYCLES>(pairs.clone().map(|(then, later)| later - then.value));
        let excess = median::<MAX_CYCLES>(pairs.map(|(then, later)| later - then.usual));
        [change, self.past[0].usual + excess - self.past[0].value]
    }
}

/// Nearly the identity around zero and logarithmic beyond, so that no input can swamp a network.
pub fn squash(x: f32) -> f32 {
    x.abs().min(1e3).ln_1p().copysign(x)
}

/// Of the first `MOST` values, of which there must be one.
fn median<const MOST: usize>(values: impl Iterator<Item = f32>) -> f32 {
    let mut buffer = [0.0; MOST];
    let count = buffer
        .iter_mut()
        .zip(values)
        .map(|(slot, value)| *slot = value)
        .count();
    let (lower, middle, _) = buffer[..count].select_nth_unstable_by(count / 2, f32::total_cmp);
    match lower.iter().copied().reduce(f32::max) {
        Some(below) if count % 2 == 0 => below.midpoint(*middle),
        _ => *middle,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Target;

    fn tracker(period: u32) -> Tracker {
        Tracker::new(TargetStats {
            target: Target::Cpu,
            typical: 1.0,
            change: 0.1,
            max: 9.0,
            periods: [period, 0],
        })
    }

    #[test]
    fn a_periodic_spike_is_foreseen_across_a_gap() {
        let mut tracker = tracker(12);
        for step in 0..118 {
            match step {
                100 => tracker.skip(5),
                101..105 => {}
                _ => tracker.observe(if step % 12 == 0 { 5.0 } else { 1.0 }),
            }
        }
        let guesses = [2, 3, 4, 15].map(|horizon| {
            let basis = tracker.basis(horizon);
            (basis.base + basis.unit * basis.anchors[LEVELS + 1]).round()
        });
        assert_eq!(guesses, [1.0, 5.0, 1.0, 5.0]);
    }

    #[test]
    fn a_long_silence_ends_the_forecasts_until_a_value_comes() {
        let mut tracker = tracker(0);
        tracker.observe(1.0);
        tracker.skip(MAX_SILENCE);
        assert!(tracker.is_current());
        tracker.skip(u32::MAX);
        assert!(!tracker.is_current());
        tracker.observe(2.0);
        assert_eq!(tracker.basis(1).base, 2.0);
    }
}

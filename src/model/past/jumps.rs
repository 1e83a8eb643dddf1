//! Tells whether a large jump has a precedent, and so belongs to the series.

use std::ops::Range;

use crate::stats::fast::TINY;

/// Two jumps are alike if neither is more than this many times the other.
const ALIKE: f32 = 2.5;
/// Jumps that are closer together than this belong to one occasion.
const APART_STEPS: usize = 6;
/// A jump is familiar after this many occasions of at least half its size within this many steps.
const FAMILIAR_OCCASIONS: usize = 2;
const FAMILIAR_STEPS: usize = 2_048;
/// A jump of this many times the highest recent value would rule every average for hours. It needs
/// more occasions, or two cycles, to rule out chance.
pub const GIANT: f32 = 30.0;
const GIANT_OCCASIONS: usize = 8;
/// One of this many times is a fault of measurement, however often it comes.
const ABSURD: f32 = 1e5;
/// A value has collapsed if every recent one, of at least so many, was this many times as high.
const COLLAPSE: f32 = 2.0;
const FEWEST_VALUES: usize = 100;
/// A fall can be no deeper than the level, so one to near zero counts for up to this much more.
const FALL_WEIGHT: f32 = 2.0;

/// The signed size of a step.
pub fn jump(from: f32, to: f32) -> f32 {
    (to - from) * (from / (to + TINY)).sqrt().clamp(1.0, FALL_WEIGHT)
}

/// Whether a value lies far below all the recent ones. In a noisy series an outage is no large jump.
pub fn is_collapse(values: &[f32], value: f32) -> bool {
    let mut recent = values.iter().rev().take(FAMILIAR_STEPS);
    values.len() >= FEWEST_VALUES && recent.all(|&earlier| earlier > COLLAPSE * value)
}

/// Whether two jumps have one direction and about one size.
pub fn are_alike(one: f32, other: f32) -> bool {
    (ALIKE.recip()..=ALIKE).contains(&(one / other))
}

/// Where to look for jumps like a new one. Lags count back from the value that made it.
pub struct EarlierJumps<'a> {
    /// The history before that value.
    pub values: &'a [f32],
    /// The lags of those like it that were taken out of the history.
    pub removed: Vec<usize>,
    /// The size below which a jump that is still in the history is no precedent.
    pub noise: f32,
}

impl EarlierJumps<'_> {
    /// Whether the like came a cycle ago, or has come often of late. Each cycle is a period, and
    /// how far from it a match may be.
    pub fn make_familiar(
        &self,
        size: f32,
        mut cycles: impl Iterator<Item = (usize, usize)>,
    ) -> bool {
        let recent = self.values.iter().rev().take(FAMILIAR_STEPS);
        let exceeds = |times: f32| {
            let is_dwarfed = |&value: &f32| size > times * value;
            recent.clone().all(is_dwarfed) && recent.clone().any(|&value| value > 0.0)
        };
        if exceeds(ABSURD) {
            return false;
        }
        let (needed_cycles, needed_occasions) = match exceeds(GIANT) {
            true => (2, GIANT_OCCASIONS),
            false => (1, FAMILIAR_OCCASIONS),
        };
        let least = size / ALIKE;
        let came_at =
            |lag: usize, slack| !self.lags(lag - slack..lag + slack + 1, least).is_empty();
        cycles.any(|(period, slack)| (1..=needed_cycles).all(|k| came_at(k * period, slack))) || {
            let lags = self.lags(0..FAMILIAR_STEPS, size / 2.0);
            lags.chunk_by(|a, b| b - a < APART_STEPS).count() >= needed_occasions
        }
    }

    /// The lags, ascending, of the jumps in a range that went at least as far as `least`.
    fn lags(&self, range: Range<usize>, least: f32) -> Vec<usize> {
        let (values, end) = (self.values, self.values.len());
        let range = range.start.max(APART_STEPS)..range.end.min(end);
        let least = least.abs().max(self.noise).copysign(least);
        let reaches = |lag: &usize| jump(values[end - lag - 1], values[end - lag]) / least >= 1.0;
        let mut lags: Vec<usize> = range.clone().filter(reaches).collect();
        lags.extend(self.removed.iter().filter(|lag| range.contains(lag)));
        lags.sort_unstable();
        lags
    }
}

//! One target's past, boiled down to figures that do not depend on its level.

use super::{ANCHORS, Basis, TargetStats};
use crate::model::past::{Past, Precedents};

/// The longest period that a network follows, in windows.
pub const MAX_PERIOD: u32 = 1440;
/// The inputs that [`Anchors::describe`] gives.
pub const FEATURES: usize = 14;

/// Seasonal anchors are medians over this many cycles.
const CYCLES: usize = 16;
const LEVELS: usize = 6;
/// A calm spell shrinks the unit no further than to this share of the usual step in training.
const LEAST_UNIT: f32 = 0.05;

/// The values to which a target might go next.
pub struct Anchors<'a> {
    past: &'a Past,
    /// The usual size of a step lately.
    unit: f32,
    levels: [f32; LEVELS],
    /// The same phase of the strongest short cycle, and of the day.
    cycles: [Precedents<'a>; 2],
}

impl<'a> Anchors<'a> {
    pub fn new(past: &'a Past, stats: &TargetStats, longest_horizon: u32) -> Self {
        let ([short, middle, long], levels) = (past.medians(), past.smoothers.levels);
        let periods = [past.periods.short, Some(stats.periods[1] as usize)];
        Self {
            past,
            unit: past.smoothers.unit().max(LEAST_UNIT * stats.change),
            levels: [
                past.history.ago(1),
                short,
                middle,
                long,
                levels[1],
                levels[3],
            ],
            cycles: std::array::from_fn(|at| {
                let period = periods[at].filter(|_| stats.periods[at] > 0);
                Precedents::cyclic(&past.history, period, CYCLES, longest_horizon as usize)
            }),
        }
    }

    /// The last value, and the distances from it to each level and seasonal guess.
    pub fn basis(&self, horizon: u32) -> Basis {
        let (base, unit) = (self.past.history.ago(0), self.unit);
        let seasonal = self.cycles.iter();
        let seasonal = seasonal.flat_map(|cycle| self.seasonal(cycle, horizon as usize));
        let mut anchors = [1.0; ANCHORS];
        let values = self.levels.into_iter().chain(seasonal);
        for (anchor, value) in anchors[1..].iter_mut().zip(values) {
            *anchor = ((value - base) / unit).clamp(-1e3, 1e3);
        }
        Basis {
            base,
            unit,
            anchors,
        }
    }

    /// The LSTM's view of this window, given the bases of the nearest and farthest horizon.
    pub fn describe(&self, nearest: &Basis, farthest: &Basis, missing: u64) -> [f32; FEATURES] {
        let (smoothers, unit) = (&self.past.smoothers, self.unit);
        let [_, expected] = self.seasonal(&self.cycles[0], 0);
        let mut features = [0.0; FEATURES];
        features[..LEVELS + 2].copy_from_slice(&nearest.anchors[1..LEVELS + 3]);
        features[LEVELS + 2..].copy_from_slice(&[
            farthest.anchors[LEVELS + 2],
            (expected - nearest.base) / unit,
            smoothers.unrest() * smoothers.unit() / unit - 1.0,
            nearest.anchors[LEVELS + 3],
            unit / (self.levels[LEVELS - 1] + unit),
            missing.min(2) as f32,
        ]);
        features.map(signed_log)
    }

    /// Two guesses from the same phase of earlier cycles: the last value plus the change then, and
    /// the present level plus the offset from the level then.
    fn seasonal(&self, cycle: &Precedents, horizon: usize) -> [f32; 2] {
        let changed = cycle.changes(horizon).map(|changes| changes.median());
        [changed, cycle.seasonal_offset(horizon)]
            .map(|guess| guess.unwrap_or(self.past.history.ago(0)))
    }
}

/// Nearly the identity around zero and logarithmic beyond, so that no input can swamp a network.
pub fn signed_log(x: f32) -> f32 {
    x.abs().min(1e3).ln_1p().copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Target;

    #[test]
    fn a_periodic_spike_is_foreseen_across_a_gap() {
        let mut past = Past::new(300, 4_096, 2_048);
        for step in 0..1_198 {
            let value = if step % 12 == 0 { 5.0 } else { 1.0 };
            match step {
                1_180 => past.skip(5),
                1_181..1_185 => {}
                _ => {
                    past.observe(value, value, [None; 2]);
                    past.search();
                }
            }
        }
        let stats = TargetStats {
            target: Target::Cpu,
            typical: 1.0,
            change: 0.1,
            max: 9.0,
            periods: [12, 0],
        };
        let guesses = [2, 3, 4, 15].map(|horizon| {
            let basis = Anchors::new(&past, &stats, 15).basis(horizon);
            (basis.base + basis.unit * basis.anchors[LEVELS + 1]).round()
        });
        assert_eq!(guesses, [1.0, 5.0, 1.0, 5.0]);
    }
}

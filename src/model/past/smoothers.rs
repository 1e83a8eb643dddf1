//! Exponential smoothing of level, trend and volatility: what can be said from the first seconds.

use serde::{Deserialize, Serialize};

use super::recent::RecentValues;
use crate::stats::fast::{TINY, ewma_rate, ewma_update};

/// EWMA rates, each a few times slower than the last, so that one of them suits any noise.
const LEVEL_RATES: [f32; 5] = [0.5, 0.25, 0.1, 0.03, 0.005];
/// The same for the size of a step: a burst, the usual, and the long run.
const CHANGE_RATES: [f32; 3] = [0.25, 0.04, 0.002];
/// A driver's two levels, and the slow one by which it is turned into the target's units.
const DRIVER_RATES: [f32; 3] = [0.4, 0.12, LEVEL_RATES[4]];

/// The slowest average has all but forgotten a value this old.
const RELEARNED_STEPS: usize = 1_500;

/// How many other series help to forecast a target.
pub const DRIVERS: usize = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Smoothers {
    count: u32,
    pub last: f32,
    /// EWMAs, from the quickest to the slowest.
    pub levels: [f32; 5],
    /// The change per step of the second level.
    pub trend: f32,
    /// The mean size of a step, from the quickest to the slowest.
    changes: [f32; 3],
    /// How far a rollup's highest window lies above its mean.
    pub burst: f32,
    drivers: [Driver; DRIVERS],
}

/// Another series that moves with the target, and may be less noisy or not yet saturated.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Driver {
    count: u32,
    last: f32,
    levels: [f32; 3],
    /// The target's slow level over the same steps as the driver's.
    own_level: f32,
}

impl Smoothers {
    pub fn observe(&mut self, value: f32, peak: f32, drivers: [Option<f32>; DRIVERS]) {
        let before = self.levels[1];
        for (level, rate) in self.levels.iter_mut().zip(LEVEL_RATES) {
            ewma_update(level, value, ewma_rate(self.count.saturating_add(1), rate));
        }
        if self.count > 0 {
            for (change, rate) in self.changes.iter_mut().zip(CHANGE_RATES) {
                ewma_update(
                    change,
                    (value - self.last).abs(),
                    ewma_rate(self.count, rate),
                );
            }
            ewma_update(&mut self.trend, self.levels[1] - before, 0.1);
        }
        self.count = self.count.saturating_add(1);
        self.last = value;
        ewma_update(&mut self.burst, peak - value, ewma_rate(self.count, 0.1));
        for (driver, reading) in self.drivers.iter_mut().zip(drivers) {
            driver.observe(value, reading);
        }
    }

    /// Starts again from a history that has been revised, and scaled by `ratio`.
    pub fn relearn(&mut self, history: &RecentValues, ratio: f32) {
        let burst = self.burst * ratio;
        *self = Self::default();
        for &value in history.stretch(0, RELEARNED_STEPS) {
            self.observe(value, value, [None; DRIVERS]);
        }
        self.burst = burst.min(self.levels[0] * 100.0);
    }

    /// Starts the drivers again, since an odd event has spoiled their levels.
    pub fn forget_drivers(&mut self) {
        self.drivers = Default::default();
    }

    /// The size of a usual step. Members work in this unit, so they suit any level of traffic.
    /// It is zero for a constant series.
    pub fn unit(&self) -> f32 {
        self.changes[1] + 0.1 * self.changes[2]
    }

    /// The last few steps' size, in units.
    pub fn unrest(&self) -> f32 {
        self.changes[0] / (self.unit() + TINY)
    }

    /// The size of a step over the long run. It is never zero.
    pub fn slow_unit(&self) -> f32 {
        self.changes[2] + TINY
    }

    /// For each driver, in the target's units: its last value, a quick level and a slower one.
    pub fn drivers(&self) -> [Option<[f32; 3]>; DRIVERS] {
        self.drivers.each_ref().map(|driver| {
            let [quick, slower, slowest] = driver.levels;
            let scaled =
                [driver.last, quick, slower].map(|value| value / slowest * driver.own_level);
            (driver.count > 0 && slowest > 0.0).then_some(scaled)
        })
    }
}

impl Driver {
    fn observe(&mut self, own: f32, reading: Option<f32>) {
        let Some(value) = reading else {
            self.count = 0;
            return;
        };
        self.count = self.count.saturating_add(1);
        self.last = value;
        for (level, rate) in self.levels.iter_mut().zip(DRIVER_RATES) {
            ewma_update(level, value, ewma_rate(self.count, rate));
        }
        ewma_update(
            &mut self.own_level,
            own,
            ewma_rate(self.count, DRIVER_RATES[2]),
        );
    }
}

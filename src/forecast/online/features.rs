//! The experts, which are simple forecasts of a future value, and the context that tells which to
//! believe.

use crate::model::past::{Past, Precedents, seasonal_profile};
use crate::stats::fast::{SmallSample, TINY, rough_log2, squash};

/// How many experts there are, earlier values for the regression, and signals for the gate.
pub const EXPERTS: usize = 32;
pub const LAGS: usize = 12;
pub const SIGNALS: usize = 28;

/// No expert is taken as further than this many units from the last value.
const FARTHEST: f32 = 1e4;
/// How many earlier cycles are read of each period of the clock, shortest first, and of a found one.
const CLOCK_CYCLES: [usize; 3] = [28, 14, 3];
const FOUND_CYCLES: usize = 12;

/// The present moment, with the work that all horizons share done once.
pub struct FeatureCache<'a> {
    past: &'a Past,
    ceiling: f32,
    medians: [f32; 3],
    highest: f32,
    clock: [Precedents<'a>; 3],
    /// The last three of the clock's middle period, which follow a shape that drifts.
    last_cycles: Precedents<'a>,
    detected: Precedents<'a>,
    states: Precedents<'a>,
    patterns: Precedents<'a>,
}

/// What the past suggests for one horizon. Values are in units from the last value.
pub struct Features {
    pub experts: [f32; EXPERTS],
    /// The values before the last, latest first.
    pub lags: [f32; LAGS],
    /// How far each driver has just jumped from its level.
    pub jumps: [f32; 2],
    /// The quantiles of the changes that followed states like the present one.
    pub analogues: Option<[f32; 3]>,
    /// Spreads, volatility, level and time of day, each within ±4.
    pub signals: [f32; SIGNALS],
}

impl<'a> FeatureCache<'a> {
    pub fn new(past: &'a Past, ceiling: f32, longest_horizon: usize) -> Self {
        let (history, periods) = (&past.history, &past.periods);
        let cyclic = |period, cycles| Precedents::cyclic(history, period, cycles, longest_horizon);
        Self {
            past,
            ceiling,
            medians: past.medians(),
            highest: history.highest(0, 100),
            clock: std::array::from_fn(|at| cyclic(periods.clock[at], CLOCK_CYCLES[at])),
            last_cycles: cyclic(periods.clock[1], 3),
            detected: cyclic(periods.short, FOUND_CYCLES),
            states: Precedents::at(history, past.states.lags()),
            patterns: Precedents::at(history, past.patterns.lags()),
        }
    }

    pub fn in_units(&self, value: f32) -> f32 {
        let smoothers = &self.past.smoothers;
        in_units(
            value.clamp(0.0, self.ceiling),
            smoothers.last,
            smoothers.unit(),
        )
    }

    pub fn features(&self, horizon: usize) -> Features {
        let sources = [&self.clock[0], &self.clock[1], &self.states];
        let changes = sources.map(|source| source.changes(horizon));
        let quantiles = changes.map(|sample| {
            sample.map(|sample| [0.1, 0.5, 0.9].map(|share| self.in_units(sample.quantile(share))))
        });
        let lags = std::array::from_fn(|lag| self.in_units(self.past.history.ago(lag + 1)));
        let jump = |[last, level, _]: [f32; 3]| in_units(last, level, self.past.smoothers.unit());
        let jumps = self.past.smoothers.drivers().map(|d| d.map_or(0.0, jump));

        let spreads = sources
            .iter()
            .zip(quantiles)
            .flat_map(|(source, quantiles)| {
                let [low, _, high] = quantiles.unwrap_or_default();
                [
                    low,
                    high,
                    source.surge(horizon).map_or(0.0, |top| self.in_units(top)),
                ]
            });
        let sizes = spreads.chain(lags.into_iter().take(6)).chain(jumps);
        let medians = quantiles.map(|quantiles| quantiles.map_or(0.0, |[_, median, _]| median));
        let experts = self.levels(horizon).chain(self.seasonal(horizon));
        Features {
            experts: fill(experts.map(|expert| self.in_units(expert)).chain(medians)),
            lags,
            jumps,
            analogues: quantiles[2],
            signals: fill(sizes.map(squash).chain(self.context(horizon))),
        }
    }

    /// Experts for whom the series stays at some level, its own or one that its drivers imply.
    fn levels(&self, horizon: usize) -> impl Iterator<Item = f32> {
        let smoothers = &self.past.smoothers;
        // The level lags a trend by three steps, and a trend seldom lasts.
        let trending = smoothers.levels[1] + smoothers.trend * (3 + horizon.min(8)) as f32;
        let driven = smoothers.drivers().into_iter().enumerate();
        let driven = driven.flat_map(move |(at, levels)| {
            levels.map_or_else(
                || self.stand_ins(at, horizon),
                |[_, quick, slower]| [quick, slower],
            )
        });
        let own = [smoothers.last, trending]
            .into_iter()
            .chain(smoothers.levels);
        own.chain(self.medians).chain(driven)
    }

    /// The experts that take the places of a driver that the series does not have.
    fn stand_ins(&self, driver: usize, horizon: usize) -> [f32; 2] {
        let experts = match driver {
            0 => {
                let recent = SmallSample::of(self.past.history.stretch(0, 15).iter().copied());
                let floor = recent.map(|recent| recent.quantile(0.25));
                [floor, self.last_cycles.seasonal_offset(horizon)]
            }
            _ => [
                self.last_cycles.seasonal_value(horizon),
                self.clock[1].seasonal_midmean(horizon),
            ],
        };
        experts.map(|expert| expert.unwrap_or(self.past.smoothers.last))
    }

    /// Experts for whom the past repeats. Where it is too short, a level stands in.
    fn seasonal(&self, horizon: usize) -> impl Iterator<Item = f32> {
        let Past {
            history,
            smoothers,
            periods,
            ..
        } = self.past;
        let offsets = [
            &self.clock[0],
            &self.clock[1],
            &self.detected,
            &self.patterns,
        ];
        let offsets = offsets.map(|source| {
            source
                .seasonal_offset(horizon)
                .unwrap_or(smoothers.levels[1])
        });
        let values = [&self.clock[1], &self.detected, &self.states, &self.patterns];
        let values = values.map(|source| source.seasonal_value(horizon).unwrap_or(self.medians[1]));
        let longest = self.clock[2].changes(horizon);
        let longest = longest.map_or(smoothers.last, |changes| changes.median());
        let levels = [
            smoothers.levels[2],
            smoothers.levels[0],
            smoothers.levels[1],
        ];
        let profiles = [periods.long, periods.clock[1]]
            .map(|period| seasonal_profile(history, period, horizon));
        let profiles = profiles
            .into_iter()
            .flat_map(move |profile| profile.unwrap_or(levels));
        offsets
            .into_iter()
            .chain(values)
            .chain([longest])
            .chain(profiles)
    }

    /// Level, volatility, horizon and the time of the clock, scaled to about ±2.
    fn context(&self, horizon: usize) -> impl Iterator<Item = f32> {
        let Past {
            smoothers,
            periods,
            step,
            ..
        } = self.past;
        let log = |ratio: f32| 0.5 * rough_log2(ratio).clamp(-6.0, 6.0);
        let floor = 0.01 * smoothers.slow_unit();
        let state = [
            squash(self.in_units(self.highest)),
            -0.5 * squash(self.in_units(0.0)),
            log(smoothers.unrest() + 0.05),
            log(smoothers.unit() / smoothers.slow_unit()),
            log((smoothers.last + floor) / (smoothers.levels[4] + floor)),
            log(horizon as f32 / 4.0),
            f32::from(horizon == 1),
        ];
        let phase = move |period: usize| {
            let turns = (step.wrapping_add(horizon as u64) % period as u64) as f32 / period as f32;
            let (sine, cosine) = (turns * std::f32::consts::TAU).sin_cos();
            [0.7 * sine, 0.7 * cosine]
        };
        let phases = periods.clock[..2].iter();
        state
            .into_iter()
            .chain(phases.flat_map(move |period| period.map_or([0.0; 2], phase)))
    }
}

/// How many usual steps a value lies from `base`.
pub fn in_units(value: f32, base: f32, unit: f32) -> f32 {
    let units = (value - base) / (unit + TINY);
    // Slighter differences are rounding, and their products would be subnormal.
    if units.abs() < 1e-6 {
        0.0
    } else {
        units.clamp(-FARTHEST, FARTHEST)
    }
}

/// The values must be exactly as many as the array holds.
pub fn fill<T: Copy + Default, const N: usize>(values: impl Iterator<Item = T>) -> [T; N] {
    let mut array = [T::default(); N];
    let count = values.fold(0, |at, value| {
        array[at] = value;
        at + 1
    });
    debug_assert_eq!(count, N);
    array
}

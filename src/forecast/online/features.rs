//! Simple guesses at a future value, and the circumstances that tell which to believe.

use crate::model::past::{Past, Precedents, seasonal_profile};
use crate::stats::fast::{TINY, rough_log2, squash};

pub const GUESSES: usize = 32;
pub const LAGS: usize = 12;
pub const SIGNS: usize = 28;

/// No guess is taken as further than this many units from the last value.
const FARTHEST: f32 = 1e4;

/// The present moment, with the work that all horizons share done once.
pub struct FeatureCache<'a> {
    past: &'a Past,
    ceiling: f32,
    medians: [f32; 3],
    highest: f32,
    clock: [Precedents<'a>; 3],
    detected: Precedents<'a>,
    states: Precedents<'a>,
    patterns: Precedents<'a>,
}

/// What the past suggests for one horizon. Values are in units from the last value.
pub struct Features {
    pub guesses: [f32; GUESSES],
    /// The values before the last, latest first.
    pub lags: [f32; LAGS],
    /// How far each driver has just jumped from its level.
    pub jumps: [f32; 2],
    /// The quantiles of the changes that followed states like the present one.
    pub analogues: Option<[f32; 3]>,
    /// Spreads, volatility, level and time of day, each within ±4.
    pub signs: [f32; SIGNS],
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
            clock: [(0, 28), (1, 14), (2, 3)].map(|(at, cycles)| cyclic(periods.clock[at], cycles)),
            detected: cyclic(periods.short, 12),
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
        let guesses = self.levels(horizon).chain(self.sequels(horizon));
        Features {
            guesses: fill(guesses.map(|guess| self.in_units(guess)).chain(medians)),
            lags,
            jumps,
            analogues: quantiles[2],
            signs: fill(sizes.map(squash).chain(self.circumstances(horizon))),
        }
    }

    /// Guesses that the series stays at some level, its own or one that its drivers imply.
    fn levels(&self, horizon: usize) -> impl Iterator<Item = f32> {
        let smoothers = &self.past.smoothers;
        // The level lags a trend by three steps, and a trend seldom lasts.
        let trending = smoothers.levels[1] + smoothers.trend * (3 + horizon.min(8)) as f32;
        let undriven = [self.past.history.ago(1), smoothers.levels[0]];
        let driven = smoothers.drivers().into_iter();
        let driven = driven.flat_map(move |levels| levels.map_or(undriven, |[_, a, b]| [a, b]));
        let own = [smoothers.last, trending]
            .into_iter()
            .chain(smoothers.levels);
        own.chain(self.medians).chain(driven)
    }

    /// Guesses that the past repeats. Where it is too short, a level stands in.
    fn sequels(&self, horizon: usize) -> impl Iterator<Item = f32> {
        let Past {
            history,
            smoothers,
            periods,
            ..
        } = self.past;
        let departures = [
            &self.clock[0],
            &self.clock[1],
            &self.detected,
            &self.patterns,
        ];
        let departures = departures.map(|source| {
            source
                .seasonal_offset(horizon)
                .unwrap_or(smoothers.levels[1])
        });
        let sequels = [&self.clock[1], &self.detected, &self.states, &self.patterns];
        let sequels =
            sequels.map(|source| source.seasonal_value(horizon).unwrap_or(self.medians[1]));
        let longest = self.clock[2].changes(horizon);
        let longest = longest.map_or(smoothers.last, |changes| changes.median());
        let levels = [
            smoothers.levels[2],
            smoothers.levels[0],
            smoothers.levels[1],
        ];
        let courses = [periods.long, periods.clock[1]]
            .map(|period| seasonal_profile(history, period, horizon));
        let courses = courses
            .into_iter()
            .flat_map(move |course| course.unwrap_or(levels));
        departures
            .into_iter()
            .chain(sequels)
            .chain([longest])
            .chain(courses)
    }

    fn circumstances(&self, horizon: usize) -> impl Iterator<Item = f32> {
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
        let hand = move |period: usize| {
            let phase = (step.wrapping_add(horizon as u64) % period as u64) as f32 / period as f32;
            let (sine, cosine) = (phase * std::f32::consts::TAU).sin_cos();
            [0.7 * sine, 0.7 * cosine]
        };
        let hands = periods.clock[..2].iter();
        state
            .into_iter()
            .chain(hands.flat_map(move |period| period.map_or([0.0; 2], hand)))
    }
}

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

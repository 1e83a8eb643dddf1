//! Learning a node's gain and idle term as it runs.
//!
//! The level of CPU over the group's prices gives the gain precisely, but a background job lifts it
//! too. So a fall is believed at once, and a large rise only if the [`Slope`] has risen with it.
//! What is not believed stays unexplained, and over hours becomes part of the idle term.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::slope::{Priced, Slope};
use crate::stats::median;

/// Nothing is said from fewer windows.
const FEWEST_WINDOWS: u32 = 8;
/// A level is the median of the means of blocks, so a burst in under half of them moves nothing.
const LEVEL_WINDOWS: usize = 120;
const LEVEL_BLOCK_WINDOWS: usize = 10;
/// Steady traffic says little of the slope, which is therefore also taken over this many windows.
const KEPT_WINDOWS: usize = 600;
/// A first gain has settled after this many windows with traffic.
const FIRST_SETTLING_WINDOWS: u32 = 55;
/// Once the level's windows are full, it is taken anew only this often.
const UPDATE_WINDOWS: u32 = 5;

/// A machine's speed wanders by about a tenth. Up to this ratio, a rise needs no other evidence.
const WANDER: f64 = 1.15;
/// The usual gain is a mean over about this many windows.
const USUAL_WINDOWS: f64 = 1_800.0;
/// Long, so that load from elsewhere shows as unexplained before it passes for idle use.
const IDLE_WINDOWS: f64 = 7_200.0;
/// The test for a risen slope is made all day, so it must be stricter than the others.
const RISE_ERRORS: f64 = 4.0;
const DOUBT_ERRORS: f64 = 2.0;
/// Noise and shared caches can leave a true slope at this share of the level.
const LEAST_SLOPE_SHARE: f64 = 0.7;
/// New prices that fit a node this many times worse than the last ones count as drift.
const WORSE_PRICES: f64 = 2.0;
/// Traffic below this share of the group's usual CPU is too little to show a gain.
const QUIET_SHARE: f64 = 0.1;
/// Drift is measured from a gain that was seen with at least this share.
const BUSY_SHARE: f64 = 0.4;
/// Where a few long statements are much of the CPU, a first gain can be this many times off.
const FIRST_GAIN_NOISE: f64 = 1.5;
const GAINS: RangeInclusive<f64> = 0.05..=20.0;

/// CPU is `gain × cost + offset`, where the cost includes the group's idle CPU.
pub struct NodeCalibration {
    windows: VecDeque<Priced>,
    seen: u32,
    idle: f64,
    /// Up to this cost, the level says more of the idle machine than of the requests' price.
    quiet: f64,
    /// From this cost on, what a quiet start put into the offset no longer hides the gain.
    busy: f64,
    pub gain: f64,
    /// The same for the estimate that reads latency, which grows on a slow node by itself.
    pub estimate_gain: f64,
    pub offset: f64,
    /// What a rise is measured from.
    usual_gain: f64,
    /// For this many more windows, the level is believed unless the slope refutes it.
    settling: u32,
    /// What drift is measured from: the gain when it first settled under these prices.
    first_gain: Option<f64>,
    /// The gain under the prices before these.
    earlier_gain: Option<f64>,
}

impl NodeCalibration {
    /// Starts from what was learned under earlier prices, as a node's speed outlasts a model.
    /// `idle` and `usual_cpu` are the group's.
    pub fn after(earlier: Option<&Self>, idle: f64, usual_cpu: f64) -> Self {
        let gain = earlier.map_or(1.0, |earlier| earlier.gain);
        Self {
            windows: VecDeque::new(),
            seen: 0,
            idle,
            quiet: 2.0 * idle + QUIET_SHARE * usual_cpu,
            busy: BUSY_SHARE * usual_cpu,
            gain,
            estimate_gain: gain,
            offset: 0.0,
            usual_gain: gain,
            settling: FIRST_SETTLING_WINDOWS,
            first_gain: None,
            earlier_gain: earlier.and_then(|earlier| earlier.first_gain.and(Some(gain))),
        }
    }

    pub fn is_ready(&self) -> bool {
        self.seen >= FEWEST_WINDOWS
    }

    /// The gain over what it first was.
    pub fn drift(&self) -> Option<f64> {
        let first = self.first_gain?;
        let change = self.gain / first;
        // A first gain near 1 may have been noise about it, and new prices would not mend that.
        let was_noise = misfit(first) < FIRST_GAIN_NOISE && misfit(self.gain) < misfit(change);
        Some(if was_noise { self.gain } else { change })
    }

    pub fn learn(&mut self, window: Priced) {
        if self.windows.len() == KEPT_WINDOWS {
            self.windows.pop_front();
        }
        self.windows.push_back(window);
        self.seen = self.seen.checked_add(1).unwrap_or(KEPT_WINDOWS as u32);
        if self.seen > LEVEL_WINDOWS as u32 {
            if self.seen.is_multiple_of(UPDATE_WINDOWS) {
                self.update(UPDATE_WINDOWS);
            }
        } else if self.is_ready() {
            self.update(1);
        }
    }

    fn update(&mut self, passed: u32) {
        let mut kept = std::mem::take(&mut self.windows);
        let all = &*kept.make_contiguous();
        let recent = &all[all.len().saturating_sub(LEVEL_WINDOWS)..];
        let slope = Slope::of(recent);
        let level = self.level(recent, |window| window.cost);
        let cost = typical(recent, |window| window.cost, |_| 1.0);
        let is_quiet = cost <= Some(self.quiet);

        let limit = WANDER * self.usual_gain;
        let has_risen = |slope: &Slope| slope.bound(-RISE_ERRORS) > limit;
        let is_dearer = level > Some(limit)
            && (slope.as_ref().is_some_and(has_risen)
                || Slope::of(all).as_ref().is_some_and(has_risen));
        if is_dearer && self.settling == 0 {
            self.settling = LEVEL_WINDOWS as u32;
        }
        self.review_first_gain(all);
        match level {
            Some(level) if self.settling > 0 && (is_dearer || !is_quiet) => {
                self.settle(level, slope, passed);
            }
            _ if self.settling > 0 => self.gain = self.usual_gain,
            // CPU that had passed for idle use has ended, which is no change of speed.
            Some(level) if level * WANDER < self.usual_gain && self.offset > 0.0 => {
                self.offset = self.rest(recent).clamp(0.0, self.offset);
            }
            Some(level) if !is_quiet => self.follow(level, slope, passed),
            _ => {}
        }

        if self.settling == 0 && cost >= Some(self.busy) {
            let fitted_better = |earlier: &f64| WORSE_PRICES * misfit(*earlier) < misfit(self.gain);
            let first = self.earlier_gain.filter(fitted_better).unwrap_or(self.gain);
            self.first_gain.get_or_insert(first);
        }

        let rest = self.rest(recent);
        if is_quiet && (rest < self.offset || self.seen <= FIRST_SETTLING_WINDOWS) {
            self.offset = rest;
        } else if rest > self.offset {
            self.offset += (rest - self.offset) * f64::from(passed) / IDLE_WINDOWS;
        }
        self.offset = self.offset.max(-self.gain * self.idle);
        self.calibrate_estimate(recent, passed);
        self.windows = kept;
    }

    fn settle(&mut self, level: f64, slope: Option<Slope>, passed: u32) {
        let refuted = slope.and_then(|slope| refute(level, &slope, self.usual_gain));
        self.gain = refuted.unwrap_or(level);
        self.settling = self.settling.saturating_sub(passed);
        if self.settling == 0 {
            self.usual_gain = self.gain;
        }
    }

    /// A job that ran from the start may have passed for slowness, until the slope is known better.
    fn review_first_gain(&mut self, all: &[Priced]) {
        let is_first = |first: &f64| misfit(self.usual_gain / first) < WANDER;
        if all.len() < KEPT_WINDOWS
            && self.settling == 0
            && let Some(first) = self.first_gain.filter(is_first)
            && let Some(slope) = Slope::of(all).filter(|slope| !slope.is_close)
            && let Some(gain) = refute(first, &slope, self.earlier_gain.unwrap_or(1.0))
        {
            (self.usual_gain, self.first_gain) = (gain, Some(gain));
        }
    }

    fn follow(&mut self, level: f64, slope: Option<Slope>, passed: u32) {
        // Past the limit the gain slides back, so that a large job leaves none of itself in it.
        let mut highest = 2.0 * WANDER * self.usual_gain - level;
        if let Some(slope) = slope.filter(|slope| slope.is_close) {
            highest = highest.min(slope.bound(DOUBT_ERRORS));
        }
        self.gain = level.min(highest.max(self.usual_gain));
        self.usual_gain += (self.gain - self.usual_gain) * f64::from(passed) / USUAL_WINDOWS;
    }

    /// Latency follows the machine's wander sooner than a level can, so this gain moves slowly
    /// unless it is far off.
    fn calibrate_estimate(&mut self, recent: &[Priced], passed: u32) {
        let levels = self
            .level(recent, |window| window.estimate)
            .zip(self.level(recent, |window| window.cost));
        let wanted = self.gain * levels.map_or(1.0, |(estimate, cost)| estimate / cost);
        // Early levels rest on few windows, and so must be further off.
        let tolerance = WANDER + (self.seen as f64).sqrt().recip();
        if self.settling > 0 {
            self.estimate_gain = if misfit(wanted) > tolerance {
                wanted
            } else {
                1.0
            };
        } else if misfit(wanted / self.estimate_gain) > tolerance {
            self.estimate_gain = wanted;
        } else {
            self.estimate_gain +=
                (wanted - self.estimate_gain) * f64::from(passed) / KEPT_WINDOWS as f64;
        }
    }

    /// The gain that would explain all CPU but the offset.
    fn level(&self, windows: &[Priced], cost: fn(&Priced) -> f64) -> Option<f64> {
        typical(windows, |window| window.used - self.offset, cost).map(possible)
    }

    /// The offset that would explain all CPU at the present gain.
    fn rest(&self, windows: &[Priced]) -> f64 {
        let rest = |window: &Priced| window.used - self.gain * window.cost;
        typical(windows, rest, |_| 1.0).unwrap_or(self.offset)
    }
}

/// The gain that the slope shows, if that rules out the level. `usual` is the gain that was expected.
fn refute(level: f64, slope: &Slope, usual: f64) -> Option<f64> {
    let (lowest, highest) = (slope.bound(-DOUBT_ERRORS), slope.bound(DOUBT_ERRORS));
    let is_refuted = match slope.is_close {
        true => highest * WANDER < level,
        // A slope far below even the usual gain comes of CPU figures that lag or are smoothed.
        false => (LEAST_SLOPE_SHARE * usual..LEAST_SLOPE_SHARE * level).contains(&highest),
    };
    let is_usual = (lowest..=highest).contains(&usual);
    is_refuted.then(|| possible(if is_usual { usual } else { slope.value }))
}

/// How many times a ratio is above or below 1.
fn misfit(ratio: f64) -> f64 {
    ratio.max(ratio.recip())
}

fn possible(gain: f64) -> f64 {
    gain.clamp(*GAINS.start(), *GAINS.end())
}

/// The median over blocks of one sum over another.
fn typical(
    windows: &[Priced],
    above: impl Fn(&Priced) -> f64,
    below: impl Fn(&Priced) -> f64,
) -> Option<f64> {
    let ratios = windows
        .rchunks(LEVEL_BLOCK_WINDOWS)
        .map(|block| block.iter().map(&above).sum::<f64>() / block.iter().map(&below).sum::<f64>());
    median(ratios.filter(|ratio| ratio.is_finite()))
}

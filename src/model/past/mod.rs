//! What is remembered of one target. The online members and the trained networks all read this.

mod analogues;
mod filling;
mod jumps;
mod odd_events;
mod periods;
mod precedents;
mod recent;
mod replay;
mod smoothers;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub use self::analogues::Analogues;
pub use self::odd_events::{OddEvents, Revision};
pub use self::periods::Periods;
pub use self::precedents::{Precedents, seasonal_profile};
pub use self::recent::{LARGEST, RecentValues};
pub use self::replay::ReplayedPasts;
pub use self::smoothers::{DRIVERS, Smoothers};
use crate::stats::fast::SmallSample;
use crate::types::{ByTarget, Target, Window};

/// A new level counts as lasting after this many steps, by when forecasts should be back in shape.
const SETTLING_STEPS: usize = 6;
/// A move is unfailing if the last week's days all made it, and at least four are known.
const UNFAILING_CYCLES: RangeInclusive<usize> = 4..=7;
/// The members foresee a move of fewer usual steps than this by themselves.
const UNFAILING_UNITS: f32 = 10.0;
/// A target that has been missing for more steps than this gets no forecast.
pub const PATIENCE_STEPS: u64 = 60;

/// One target's values, levels and cycles on one time scale.
#[derive(Clone, Serialize, Deserialize)]
pub struct Past {
    /// Counts gaps too, so it keeps the phase of the clock.
    pub step: u64,
    pub history: RecentValues,
    pub smoothers: Smoothers,
    pub periods: Periods,
    /// Matches of the last two or three values.
    pub states: Analogues,
    /// Matches of the last twenty or so.
    pub patterns: Analogues,
    /// Version 1 had none: see [`Self::watch_for_odd_events`].
    #[serde(default)]
    pub odd_events: OddEvents,
}

/// The past of each target that can be forecast now, and for how many steps it has been missing.
pub type Pasts<'a> = ByTarget<Option<(&'a Past, u64)>>;

impl Past {
    /// Keeps `history` steps, and looks `reach` steps back for analogues and periods.
    pub fn new(step_seconds: u32, history: usize, reach: usize) -> Self {
        Self {
            step: 0,
            history: RecentValues::new(history),
            smoothers: Smoothers::default(),
            periods: Periods::new(step_seconds, reach),
            states: Analogues::new(reach, 0.4, 40),
            patterns: Analogues::new(reach, 0.05, 16),
            odd_events: OddEvents::new(step_seconds, SETTLING_STEPS),
        }
    }

    /// Completes a past that version 1 saved.
    pub fn watch_for_odd_events(&mut self, step_seconds: u32) {
        self.odd_events = OddEvents::new(step_seconds, SETTLING_STEPS);
    }

    /// Takes the next step's value, the highest within it, and the other series that move with it.
    pub fn observe(
        &mut self,
        value: f32,
        peak: f32,
        drivers: [Option<f32>; DRIVERS],
    ) -> Option<Revision> {
        let revision = self.odd_events.screen(&mut self.history, value);
        if let Some(Revision { ratio }) = revision {
            self.smoothers.relearn(&self.history, ratio);
            self.states.relearn(&self.history);
            self.patterns.relearn(&self.history);
        }
        self.step = self.step.wrapping_add(1);
        self.history.push(value);
        self.smoothers.observe(value, peak, drivers);
        revision
    }

    /// Lets the periods and analogues see the latest value.
    pub fn search(&mut self) {
        self.periods.observe(&self.history, &self.smoothers);
        self.states.observe(&self.history);
        self.patterns.observe(&self.history);
    }

    /// Passes steps whose value is missing.
    pub fn skip(&mut self, steps: u64) {
        self.step = self.step.wrapping_add(steps);
        self.history.repeat(steps);
        self.odd_events.skip(steps.try_into().unwrap_or(usize::MAX));
    }

    /// Follows the users' clock when summer time moves it by this many steps.
    pub fn move_clock(&mut self, steps: i64) {
        self.step = self.step.wrapping_add_signed(steps);
        match u64::try_from(steps) {
            Ok(skipped) => self.history.repeat(skipped),
            Err(_) => self.history.rewind(steps.unsigned_abs() as usize),
        }
        self.odd_events.move_by(steps as isize);
    }

    /// The range of values `horizon` steps on, if every recent day made the same large move from
    /// where the series is now. For windows of under eight seconds, the cycle is the hour.
    pub fn unfailing_move(&self, horizon: usize) -> Option<(f32, f32)> {
        let period = self.periods.clock[1].filter(|&period| horizon <= period)?;
        let cycles = ((self.history.len() - 1) / period).min(*UNFAILING_CYCLES.end());
        let (now, lags) = (self.history.ago(0), (1..=cycles).map(|k| k * period));
        let change = |lag| self.history.ago(lag - horizon) - self.history.ago(lag);
        let least = lags.clone().map(change).fold(f32::MAX, f32::min);
        let most = lags.clone().map(change).fold(f32::MIN, f32::max);
        // Negative unless all went the same way.
        let size = least.max(-most);
        let is_unfailing = UNFAILING_CYCLES.contains(&cycles)
            && size > UNFAILING_UNITS * self.smoothers.unit()
            && most - least < size
            && lags
                .map(|lag| self.history.ago(lag))
                .all(|then| (now - then).abs() < size / 2.0);
        is_unfailing.then_some(((now + least).max(0.0), (now + most).max(0.0)))
    }

    /// Of the last 5, 15 and 60 values.
    pub fn medians(&self) -> [f32; 3] {
        let sample = |count| SmallSample::of(self.history.stretch(0, count).iter().copied());
        [5, 15, 60].map(|count| sample(count).map_or(0.0, |sample| sample.median()))
    }
}

/// How many steps back a target's analogues and periods are looked for. CPU and request rate are
/// what controllers act on, so they get most of the time.
pub fn reach(target: Target) -> usize {
    match target {
        Target::Cpu | Target::Requests => 2_048,
        _ => 512,
    }
}

/// A value as it is remembered. One that is not a number is missing.
pub fn bounded(value: f64) -> Option<f32> {
    value
        .is_finite()
        .then(|| (value as f32).clamp(0.0, LARGEST))
}

/// A window's value of a target, as it is remembered.
pub fn measured(window: &Window, target: Target) -> Option<f32> {
    bounded(window.value(target)?)
}

//! One time scale: a track for each target, kept in step with the clock.

use serde::{Deserialize, Serialize};

use super::LARGEST;
use super::ensemble::Combined;
use super::track::{Lane, Observation, Track};
use crate::forecast::online::{MemoryBudget, Reading};
use crate::model::Runner;
use crate::types::{ByTarget, Target, Timestamp, Window};

/// After a longer gap than this, in steps, the levels are stale and must warm up again.
const STALE_STEPS: u64 = 900;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Effort {
    Light,
    Full,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TimeScale {
    pub seconds: u32,
    horizons: Vec<u32>,
    effort: Effort,
    /// The start of the last window.
    pub latest: Option<Timestamp>,
    /// How many windows had a value, since the last long gap.
    pub known: u32,
    blank_steps: u64,
    /// A track starts with its target's first value.
    tracks: ByTarget<Option<Track>>,
}

impl TimeScale {
    /// `horizons` are in steps, in any order.
    pub fn new(seconds: u32, mut horizons: Vec<u32>, effort: Effort) -> Self {
        horizons.sort_unstable();
        horizons.dedup();
        Self {
            seconds,
            horizons,
            effort,
            latest: None,
            known: 0,
            blank_steps: 0,
            tracks: ByTarget::default(),
        }
    }

    pub fn settings(&self) -> (u32, &[u32], Effort) {
        (self.seconds, &self.horizons, self.effort)
    }

    pub fn welcome_model(&mut self) {
        self.tracks_mut().for_each(Track::welcome_model);
    }

    /// `cost` is the CPU that the window's requests should need.
    pub fn observe(&mut self, window: &Window, cost: Option<f64>, runner: Option<&Runner>) {
        self.advance_to(window.start);
        let readings = ByTarget::from_fn(|target| reading(window, target));
        if readings.present().next().is_some() {
            let fresh = std::mem::take(&mut self.blank_steps) <= STALE_STEPS;
            self.known = if fresh {
                self.known.saturating_add(1)
            } else {
                1
            };
        } else {
            self.blank_steps = self.blank_steps.saturating_add(1);
        }
        for target in Target::ALL {
            if self.tracks[target].is_none() && readings[target].is_some() {
                self.tracks[target] =
                    Some(Track::new(self.seconds, &self.horizons, self.size(target)));
            }
            let Some(track) = &mut self.tracks[target] else {
                continue;
            };
            let other = if target == Target::Requests {
                Target::Cpu
            } else {
                Target::Requests
            };
            let seen = Observation {
                reading: readings[target],
                drivers: [
                    readings[other].map(|other| other.value),
                    cost.and_then(bounded),
                ],
                ceiling: ceiling(window, target),
            };
            track.observe(seen, |network, steps| {
                runner?.predict(network, target, steps)
            });
        }
    }

    /// A target's horizons that have a forecast now, nearest first.
    pub fn lanes(&self, target: Target) -> impl Iterator<Item = (&Lane, &Combined)> {
        let lanes = self.tracks[target].iter().flat_map(|track| &track.lanes);
        lanes.filter_map(|lane| Some((lane, lane.latest.as_ref()?)))
    }

    /// Up to `count` of a target's values, oldest first, that end `lag` steps ago.
    pub fn values(&self, target: Target, lag: usize, count: usize) -> &[f32] {
        let track = self.tracks[target].as_ref();
        track.map_or(&[], |track| track.online.values(lag, count))
    }

    pub fn ceiling(&self, target: Target) -> f32 {
        self.tracks[target]
            .as_ref()
            .map_or(LARGEST, |track| track.ceiling)
    }

    fn tracks_mut(&mut self) -> impl Iterator<Item = &mut Track> {
        self.tracks
            .iter_mut()
            .filter_map(|(_, track)| track.as_mut())
    }

    /// A step forward of the clock is a gap. After a step back the series simply goes on.
    fn advance_to(&mut self, start: Timestamp) {
        let Some(latest) = self.latest.replace(start) else {
            return;
        };
        let steps = (start.seconds_since(latest) / f64::from(self.seconds)).round() as u64;
        match steps.checked_sub(1) {
            None => self.tracks_mut().for_each(Track::forget_pending),
            Some(skipped) => {
                self.blank_steps = self.blank_steps.saturating_add(skipped);
                self.tracks_mut().for_each(|track| track.skip(skipped));
            }
        }
    }

    /// CPU and request rate are what controllers act on, so they get most of the memory.
    fn size(&self, target: Target) -> MemoryBudget {
        let week = 7 * 86_400 / self.seconds as usize;
        let (history, reach, examples) = match (self.effort, target) {
            (Effort::Light, _) => (64, 64, 0),
            (_, Target::Cpu) => (20_480, 2_048, 2_048),
            (_, Target::Requests) => (20_480, 2_048, 1_024),
            _ if week < 10_240 => (10_240, 512, 0),
            _ => (2_048, 512, 0),
        };
        MemoryBudget {
            history,
            reach,
            // An error rate is mostly zero, which leaves a regression little but outliers to fit.
            has_regression: self.effort == Effort::Full && target != Target::ErrorRate,
            examples,
        }
    }
}

/// A value that is not a number is missing.
fn bounded(value: f64) -> Option<f32> {
    value
        .is_finite()
        .then(|| (value as f32).clamp(0.0, LARGEST))
}

pub fn reading(window: &Window, target: Target) -> Option<Reading> {
    let value = bounded(window.value(target)?)?;
    let peak = window
        .cpu
        .filter(|_| target == Target::Cpu)
        .and_then(|cpu| bounded(cpu.peak.into()));
    let peak = peak.map_or(value, |peak| peak.max(value));
    Some(Reading { value, peak })
}

fn ceiling(window: &Window, target: Target) -> Option<f32> {
    match target {
        Target::Cpu => window
            .cpu
            .filter(|cpu| cpu.capacity > 0.0)
            .map(|cpu| cpu.capacity.min(LARGEST)),
        Target::ErrorRate => Some(1.0),
        _ => None,
    }
}

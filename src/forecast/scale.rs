//! One time scale: a track for each target, kept in step with the clock.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::budget::Effort;
use super::ensemble::Combined;
use super::step::Step;
use super::track::{Lane, Observation, Track};
use crate::model::Runner;
use crate::model::past::{LARGEST, Pasts, bounded};
use crate::types::{ByTarget, Target, Timestamp};

/// After a longer gap than this, in steps, the levels are stale and must warm up again.
const STALE_STEPS: u64 = 900;

/// How much a step is made of.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Attention {
    /// It joins the history and the levels, which is a hundred times cheaper than all the rest.
    Remember,
    /// It is also searched for analogues and periods.
    Study,
    /// A forecast is also made from it, and learned from when its outcome comes.
    Forecast,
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

    /// The length of a target's history. None is longer than CPU's.
    pub fn remembered_steps(&self, target: Target) -> u32 {
        self.effort.budget(target, self.seconds).history as u32
    }

    pub fn welcome_model(&mut self) {
        self.tracks_mut().for_each(Track::welcome_model);
    }

    /// Takes the next step, with no trained model.
    pub fn observe(&mut self, step: &impl Step, zone: &TimeZone, attention: Attention) {
        self.learn(step, zone, attention >= Attention::Study, None);
        if attention == Attention::Forecast {
            self.forecast(None);
        }
    }

    /// Unless the step `is_searched`, the analogues and periods do not see it. `cost` is the CPU
    /// that its requests should need.
    pub fn learn(
        &mut self,
        step: &impl Step,
        zone: &TimeZone,
        is_searched: bool,
        cost: Option<f64>,
    ) {
        self.advance_to(step.start(), zone);
        let readings = ByTarget::from_fn(|target| step.reading(target));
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
                let budget = self.effort.budget(target, self.seconds);
                self.tracks[target] = Some(Track::new(self.seconds, &self.horizons, budget));
            }
            let Some(track) = &mut self.tracks[target] else {
                continue;
            };
            let seen = Observation {
                reading: readings[target],
                drivers: [
                    readings[driver(target)].map(|driver| driver.value),
                    cost.and_then(bounded),
                ],
                ceiling: match target {
                    Target::Cpu => step.cpu_ceiling(),
                    Target::ErrorRate => Some(1.0),
                    _ => None,
                },
            };
            track.observe(seen, is_searched);
        }
        for target in Target::ALL {
            let is_odd = self.tracks[driver(target)]
                .as_ref()
                .is_some_and(Track::is_odd);
            if let Some(track) = self.tracks[target].as_mut().filter(|_| is_odd) {
                track.online.past.smoothers.forget_drivers();
            }
        }
    }

    /// What the trained networks read.
    pub fn pasts(&self) -> Pasts<'_> {
        ByTarget::from_fn(|target| self.tracks[target].as_ref()?.past())
    }

    /// Forecasts from the step that was learned last.
    pub fn forecast(&mut self, runner: Option<&Runner>) {
        for (target, track) in self.tracks.iter_mut() {
            if let Some(track) = track {
                track.forecast(|network, steps| runner?.predict(network, target, steps));
            }
        }
    }

    /// Forgets the values, but not which members have done well.
    pub fn forget_past(&mut self) {
        for (target, track) in self.tracks.iter_mut() {
            if let Some(track) = track {
                track.forget_past(self.seconds, self.effort.budget(target, self.seconds));
            }
        }
        (self.latest, self.known, self.blank_steps) = (None, 0, 0);
    }

    /// Completes a scale that version 1 saved.
    pub fn upgraded(mut self) -> Self {
        let seconds = self.seconds;
        self.tracks_mut()
            .for_each(|track| track.online.past.watch_for_odd_events(seconds));
        self
    }

    /// A target's horizons that have a forecast now, nearest first.
    pub fn lanes(&self, target: Target) -> impl Iterator<Item = (&Lane, &Combined)> {
        let lanes = self.tracks[target].iter().flat_map(|track| &track.lanes);
        lanes.filter_map(|lane| Some((lane, lane.latest.as_ref()?)))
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
    fn advance_to(&mut self, start: Timestamp, zone: &TimeZone) {
        let Some(latest) = self.latest.replace(start) else {
            return;
        };
        let steps = (start.seconds_since(latest) / f64::from(self.seconds)).round() as u64;
        match steps.checked_sub(1) {
            None => self.tracks_mut().for_each(Track::forget_pending),
            Some(0) => {}
            Some(skipped) => {
                self.blank_steps = self.blank_steps.saturating_add(skipped);
                self.tracks_mut().for_each(|track| track.skip(skipped));
            }
        }
        let moved = (start.offset_in(zone) - latest.offset_in(zone)) / i64::from(self.seconds);
        if moved != 0 && self.remembered_steps(Target::Cpu) > 86_400 / self.seconds {
            self.tracks_mut()
                .for_each(|track| track.online.past.move_clock(moved));
        }
    }
}

/// The other target that helps to forecast this one.
fn driver(target: Target) -> Target {
    match target {
        Target::Requests => Target::Cpu,
        _ => Target::Requests,
    }
}

//! Keeps surges, outages and glitches out of the history, so that they are not replayed as cycles.
//!
//! This is intervention analysis, done online. A jump that is far larger than a usual step, and that
//! has no precedent, opens an event. Its values are remembered as they come, so forecasts follow it.
//!
//! - If the series comes back, the event was an outlier, and is filled in as a gap would be.
//! - If it holds a new level, that is a level shift, and the history before it is scaled to that
//!   level, so that cycles keep their shape. It may still come back, and then that is undone.
//! - If the like happens again at the same time of day, or often, it is part of the series after
//!   all, and is put back.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::filling::fill;
use super::jumps::{EarlierJumps, GIANT, are_alike, is_collapse, jump};
use super::periods::CLOCK_SECONDS;
use super::recent::{LARGEST, RecentValues};
use crate::stats::fast::{SAMPLE_SIZE, SmallSample, TINY, ewma_rate, ewma_update};
use crate::stats::{mean, spread};

/// A jump is odd from this many usual steps. Normal noise makes one of 4 every few thousand steps.
const ODD_UNITS: f32 = 8.0;
/// The usual step is a mean over about this many.
const UNIT_STEPS: f32 = 50.0;
/// While it rests on fewer than this many, a jump must be at least twice as large.
const DOUBTED_STEPS: f32 = 20.0;
/// The first values had no usual step to be judged by, so they are judged once there are this many.
const OPENING_STEPS: usize = 8;
/// A shorter gap keeps the last value, which is as good a guess as any.
const SHORTEST_FILLED_GAP: usize = 6;
/// A level is steady if it moves by less than this share of the jump to it. A ramp is no shift.
const STEADY: f32 = 0.25;
/// A level is new if it lies outside all but this share of the last day's values, on either side.
const USUAL_TAIL: f32 = 0.1;
/// The level before it must have been within this factor of that range.
const USUAL_MARGIN: f32 = 1.5;
/// Beyond these, one of the two levels is as good as zero, and has no shape to carry over.
const SHIFT_RATIOS: Range<f32> = 1e-6..1e6;
/// Values below this share of the level before an event are all much the same: an outage.
const NEAR_ZERO: f32 = 0.02;
/// An event teaches the learners nothing for this many steps. Then they must live with it.
const UNTAUGHT_STEPS: usize = 64;
/// An event may come back within a day, or this many steps if a day has more.
const LONGEST_STEPS: usize = 1_440;
/// An event with no sharp end is over if it fades within this many steps.
const FADING_STEPS: usize = 120;
/// The oldest is forgotten, and so can no longer be put back, to make room for more than this.
const MOST_EVENTS: usize = 16;

/// Watches the values of one series on their way into its history.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OddEvents {
    pacing: Pacing,
    /// The size of a usual step, and how many that rests on.
    unit: f32,
    steps: u32,
    /// How many of the history's last values stand in for missing ones.
    gap: usize,
    /// Oldest first.
    events: Vec<OddEvent>,
}

#[derive(Clone, Serialize, Deserialize)]
struct OddEvent {
    /// How many of the history's values are from its first on.
    age: usize,
    jump: f32,
    /// The level and the usual step before it.
    calm: f32,
    unit: f32,
    /// What the history before it has been scaled by.
    ratio: f32,
    /// Its values, once it has passed and they have been taken out.
    removed: Option<Vec<f32>>,
}

/// How a series is sampled and used.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Pacing {
    step_seconds: u32,
    settling_steps: usize,
}

/// The history was changed, so what was derived from it must be derived again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Revision {
    /// What errors and other sizes that were learned earlier should be multiplied by.
    pub ratio: f32,
}

impl Pacing {
    /// The cycles of the clock that span several steps.
    fn periods(self) -> Vec<usize> {
        let steps = CLOCK_SECONDS.map(|cycle| (cycle / self.step_seconds) as usize);
        steps.into_iter().filter(|&steps| steps >= 4).collect()
    }

    fn longest_event(self) -> usize {
        (86_400 / self.step_seconds as usize).clamp(4, LONGEST_STEPS)
    }
}

impl OddEvents {
    /// A new level counts as lasting after `settling_steps`.
    pub fn new(step_seconds: u32, settling_steps: usize) -> Self {
        let pacing = Pacing {
            step_seconds,
            settling_steps,
        };
        Self {
            pacing,
            ..Self::default()
        }
    }

    /// Whether the latest value is part of an event that has just begun, and should teach nothing.
    pub fn is_ongoing(&self) -> bool {
        let is_young = |event: &OddEvent| event.removed.is_none() && event.age <= UNTAUGHT_STEPS;
        self.events.iter().any(is_young)
    }

    /// The history has been padded with this many values that stand in for missing ones.
    pub fn skip(&mut self, steps: usize) {
        self.gap = self.gap.saturating_add(steps);
        self.move_by(steps.try_into().unwrap_or(isize::MAX));
    }

    /// The history has gained or lost this many values at its end.
    pub fn move_by(&mut self, steps: isize) {
        for event in &mut self.events {
            event.age = event.age.saturating_add_signed(steps);
        }
        let is_whole = |event: &OddEvent| event.age >= event.removed.as_ref().map_or(1, Vec::len);
        self.events.retain(is_whole);
    }

    /// Looks at the value that is about to be pushed, and revises the history before it.
    pub fn screen(&mut self, history: &mut RecentValues, value: f32) -> Option<Revision> {
        let values = history.values_mut();
        let gap = std::mem::take(&mut self.gap);
        if values.is_empty() {
            return None;
        }
        let mut ratio = None;
        if values.len() == OPENING_STEPS && self.events.is_empty() {
            ratio = self.mend_opening(values);
        } else if !self.events.is_empty() {
            let (known, longest) = (values.len(), self.pacing.longest_event());
            self.events.retain(|event| {
                event.age < known && (event.removed.is_some() || event.age <= longest)
            });
            ratio = self.close_event(values, value);
        }
        if ratio.is_none() && (SHORTEST_FILLED_GAP..values.len()).contains(&gap) {
            let leeway = self.leeway(values, gap);
            fill(
                values,
                values.len() - gap,
                &self.pacing.periods(),
                value,
                leeway,
            );
        }
        ratio = ratio.or_else(|| self.follow_level(values));

        let last = values[values.len() - 1];
        let jump = jump(last, value);
        let has_collapsed = is_collapse(values, value);
        let is_large = has_collapsed || (self.steps >= 2 && jump.abs() > self.threshold());
        let is_odd = is_large && !self.is_familiar(values, value, jump, has_collapsed);
        if is_odd {
            self.open_event(values, value, jump);
        } else {
            if is_large && self.put_back(values, value, jump) {
                ratio = ratio.or(Some(1.0));
            }
            self.steps = self.steps.saturating_add(1);
            let rate = ewma_rate(self.steps, UNIT_STEPS.recip());
            ewma_update(&mut self.unit, (value - last).abs(), rate);
        }
        self.events.iter_mut().for_each(|event| event.age += 1);
        ratio.map(|ratio| Revision { ratio })
    }

    fn threshold(&self) -> f32 {
        ODD_UNITS * self.unit * (1.0 + DOUBTED_STEPS / self.steps.max(1) as f32)
    }

    /// How far the series may have wandered unseen in the last `steps`.
    fn leeway(&self, values: &[f32], steps: usize) -> f32 {
        let before = values[values.len() - steps - 1];
        self.threshold() * (steps as f32).sqrt() / 2.0 + before * f32::from(steps > FADING_STEPS)
    }

    fn open_event(&mut self, values: &[f32], value: f32, jump: f32) {
        if self.events.len() == MOST_EVENTS {
            self.events.remove(0);
        }
        let before = values.iter().rev().take(3).copied();
        let calm = SmallSample::of(before).map_or(0.0, |before| before.median());
        self.events.push(OddEvent {
            age: 0,
            jump,
            calm,
            unit: self.unit,
            ratio: 1.0,
            removed: None,
        });
        // A surge is noisier than the calm, and its own steps are no further events.
        self.unit = self.unit.max((self.unit * value / calm).min(jump / 4.0));
    }

    fn latest_open(&self) -> Option<usize> {
        self.events
            .iter()
            .rposition(|event| event.removed.is_none())
    }

    /// Takes out the event that `value` ends, and returns the ratio that undoes its shift.
    fn close_event(&mut self, values: &mut [f32], value: f32) -> Option<f32> {
        let ends = |event: &OddEvent| {
            let own = &values[values.len() - event.age..];
            event.removed.is_none() && event.is_ended_by(value, own, self.pacing)
        };
        let at = self.events.iter().position(ends)?;
        let start = values.len() - self.events[at].age;
        let removed = values[start..].to_vec();
        // Those within it go with it.
        let open = self.events[at..]
            .iter()
            .filter(|event| event.removed.is_none());
        let undone = open.map(|event| event.ratio).product::<f32>().recip();
        self.events.truncate(at + 1);
        self.scale_before(at, values, undone);
        self.unit = self.events[at].unit;
        let leeway = self.leeway(values, removed.len());
        fill(values, start, &self.pacing.periods(), value, leeway);
        self.events[at].removed = Some(removed);
        Some(undone)
    }

    /// Scales the history to the latest event's level, once that has held for long enough. Later
    /// values then make the ratio more exact.
    fn follow_level(&mut self, values: &mut [f32]) -> Option<f32> {
        let at = self.latest_open()?;
        let event = &self.events[at];
        let checks = [1, 2, 4].map(|times| times * self.pacing.settling_steps);
        let (before, own) = values.split_at(values.len() - event.age);
        if !checks.contains(&event.age) || !event.is_level_shift(before, own, self.pacing) {
            return None;
        }
        let mut expected = values.to_vec();
        fill(
            &mut expected,
            before.len(),
            &self.pacing.periods(),
            f32::MAX,
            0.0,
        );
        let ratios = own.iter().zip(&expected[before.len()..]);
        let ratio =
            SmallSample::of(ratios.map(|(own, expected)| own / (expected + TINY)))?.median();
        if !SHIFT_RATIOS.contains(&(ratio * event.ratio)) {
            return None;
        }
        self.unit = event.unit * event.ratio * ratio;
        self.scale_before(at, values, ratio);
        self.events[at].ratio *= ratio;
        Some(ratio)
    }

    /// Scales all that came before an event, and what was taken out of that.
    fn scale_before(&mut self, at: usize, values: &mut [f32], ratio: f32) {
        if ratio == 1.0 {
            return;
        }
        let start = values.len() - self.events[at].age;
        let scale = |value: &mut f32| *value = (*value * ratio).min(LARGEST);
        values[..start].iter_mut().for_each(scale);
        for event in &mut self.events[..at] {
            if let Some(removed) = &mut event.removed {
                removed.iter_mut().for_each(scale);
                event.jump *= ratio;
                event.calm *= ratio;
            }
        }
    }

    fn is_familiar(&self, values: &[f32], value: f32, jump: f32, has_collapsed: bool) -> bool {
        let removed = self
            .events
            .iter()
            .filter(|event| event.removed_like(jump, value).is_some());
        let earlier = EarlierJumps {
            values,
            removed: removed.map(|event| event.age).collect(),
            noise: if has_collapsed {
                f32::MAX
            } else {
                self.threshold() / 2.0
            },
        };
        // A job may start a little late, and a day may be an hour short.
        let hour = 3_600usize.div_ceil(self.pacing.step_seconds as usize);
        let periods = self.pacing.periods().into_iter();
        earlier.make_familiar(
            jump,
            periods.map(|period| (period, (period / 24).clamp(1, hour))),
        )
    }

    /// Replaces a glitch among the first three values, and returns by how much the usual step falls.
    fn mend_opening(&mut self, values: &mut [f32]) -> Option<f32> {
        let (first, rest) = values.split_at_mut(3);
        let highest = rest.iter().copied().fold(0.0, f32::max);
        let mut wild = first
            .iter_mut()
            .filter(|value| highest > 0.0 && **value > GIANT * highest)
            .peekable();
        wild.peek()?;
        wild.for_each(|value| *value = rest[0]);
        let unit = mean(values.windows(2).map(|pair| (pair[1] - pair[0]).abs()))?;
        let before = std::mem::replace(&mut self.unit, unit);
        Some((unit / (before + TINY)).min(1.0))
    }

    /// Returns the events that began with the like of this jump to the history.
    fn put_back(&mut self, values: &mut [f32], value: f32, jump: f32) -> bool {
        let before = self.events.len();
        self.events.retain(|event| {
            let Some(removed) = event.removed_like(jump, value) else {
                return true;
            };
            let start = values.len() - event.age;
            values[start..start + removed.len()].copy_from_slice(removed);
            false
        });
        self.events.len() < before
    }
}

impl OddEvent {
    /// The values that were taken out, if they began with a jump like this one, to a like value.
    fn removed_like(&self, jump: f32, value: f32) -> Option<&[f32]> {
        let removed = self.removed.as_deref()?;
        let floor = NEAR_ZERO * self.calm + TINY;
        (are_alike(self.jump, jump) && are_alike(removed[0] + floor, value + floor))
            .then_some(removed)
    }

    /// Whether its values are steady, and have moved from a usual level to an unusual one. Scaling
    /// would spoil the history for a ramp, or for a move back.
    fn is_level_shift(&self, before: &[f32], own: &[f32], pacing: Pacing) -> bool {
        let sample = |values| SmallSample::of(spread(values, SAMPLE_SIZE).copied());
        let (first, second) = own.split_at(own.len() / 2);
        let day = &before[before.len().saturating_sub(pacing.longest_event())..];
        let [Some(first), Some(second), Some(day)] = [first, second, day].map(sample) else {
            return false;
        };
        let (first, second) = (first.median(), second.median());
        let level = (first + second) / 2.0;
        let [low, high] =
            [USUAL_TAIL, 1.0 - USUAL_TAIL].map(|share| day.quantile(share) / self.ratio);
        let is_steady = (second - first).abs() < STEADY * (level - self.calm).abs();
        let was_usual = (low / USUAL_MARGIN..=high * USUAL_MARGIN).contains(&self.calm);
        is_steady && was_usual && !(low..=high).contains(&level)
    }

    /// `own` are its values so far.
    fn is_ended_by(&self, value: f32, own: &[f32], pacing: Pacing) -> bool {
        let may_fade =
            self.ratio == 1.0 && own.len() <= FADING_STEPS.min(pacing.longest_event() / 2);
        let near = (ODD_UNITS * self.unit).min((own[0] - self.calm).abs()) / 2.0;
        let is_calm = (value - self.calm) * self.jump.signum() <= near;
        // On a logarithmic scale, as the level that it returns to may have halved meanwhile.
        let floor = NEAR_ZERO * self.calm + self.unit + TINY;
        let away = |value: f32| ((value + floor) / (self.calm + floor)).ln() * self.jump.signum();
        let last = SmallSample::of(own.iter().rev().take(3).copied())
            .map_or(0.0, |own| away(own.median()));
        let (first, back) = (away(own[0]).max(0.0), last - away(value));
        let is_sharp = last > 0.0 && back > (last * 2.0 / 3.0).clamp(0.5 * first, 0.8 * first);
        (may_fade && is_calm) || is_sharp
    }
}

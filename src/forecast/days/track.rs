//! Forecasts one target for any step of the next days.
//!
//! The experts are weighed by their recent errors (exponentially weighted average forecaster), and
//! the forecast is close to their weighted median. The interval is an adaptive conformal one, around
//! a scale that grows where the experts disagree. Both are learned at a few horizons, and those in
//! between are interpolated.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::experts::{DailyPast, DayExperts, EXPERTS, HISTORY_DAYS, priors};
use crate::forecast::conformal::{TAIL, adjust};
use crate::forecast::score::RunningScore;
use crate::model::past::Revision;
use crate::stats::fast::{TINY, dot, ewma_rate, ewma_update, softmax};
use crate::types::Quantiles;

/// The horizons that are learned and scored. Six days stand for three to six, as at seven the
/// latest day that is known is of the right weekday.
const LEARNED_HOURS: [usize; 6] = [1, 6, 24, 48, 144, 168];

/// An expert's weight falls as this power of its error: 8% more error halves it.
const SHARPNESS: f32 = 9.0;
/// Errors are means over this many days, quick and slow, and the quick one has this share.
const QUICK_DAYS: f32 = 2.0;
const SLOW_DAYS: f32 = 25.0;
const QUICK_SHARE: f32 = 0.35;
/// A horizon's own errors count half once they span this many days and this many horizons.
const TRIAL_DAYS: f32 = 2.5;
const TRIAL_HORIZONS: f32 = 2.0;
/// Within a day, a horizon keeps this much of a nearer one's ranking: that the last value is good
/// for an hour says less of tomorrow.
const INHERITED: f32 = 0.75;
/// An outcome counts as at most this many usual errors, and an expert's error as thrice that.
const MOST_ERRORS: f32 = 8.0;
/// An expert this many mean distances from the median pulls at it half as hard as one beside it.
const MEDIAN_SOFTNESS: f32 = 0.2;

/// The interval's scale is a sum of the usual error, the same in proportion to the forecast, the
/// experts' disagreement, and the spread between days.
const SCALE_ERROR: f32 = 0.1;
const SCALE_LEVEL: f32 = 0.05;
const SCALE_DISAGREEMENT: f32 = 2.0;
const SCALE_SPREAD: f32 = 0.1;
/// The usual error is a mean over this many days.
const ERROR_DAYS: f32 = 4.0;
/// How many scales an interval reaches below and above at first. Demand is skewed upwards.
const FIRST_BELOW: f32 = 0.9;
const FIRST_ABOVE: f32 = 1.1;
/// A day of nothing but misses widens a side by about e to this power. Misses come in long runs,
/// so a faster rate would only chase them.
const WIDENING_PER_DAY: f32 = 0.7;
/// Up to this many days ahead, outcomes come soon enough for the interval to learn a trend by itself.
const TRENDLESS_DAYS: usize = 2;
/// A larger change in a week is an event, and no pace.
const MOST_WEEKLY_GROWTH: f32 = 1.5;

#[derive(Clone, Serialize, Deserialize)]
pub struct DayTrack {
    past: DailyPast,
    /// How many of the remembered steps had a value, at most.
    known: usize,
    pub lanes: Vec<DayLane>,
}

/// One of the horizons that are learned.
#[derive(Clone, Serialize, Deserialize)]
pub struct DayLane {
    pub steps: usize,
    /// It forecasts from one step in this many. Neighbours teach nearly the same, at the same cost.
    stride: usize,
    outcomes: u32,
    /// Each expert's mean error, over a few days and over some weeks.
    errors: [[f32; EXPERTS]; 2],
    skill: Skill,
    pub score: RunningScore,
    pending: VecDeque<DayExample>,
}

/// What has been learned of a horizon.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Skill {
    /// The logarithm of each expert's error over the best one's.
    handicaps: [f32; EXPERTS],
    /// The mean error of the median, and the mean median.
    error: f32,
    level: f32,
    /// How many scales the interval reaches below and above the median.
    reach: [f32; 2],
}

/// A forecast that waits for its outcome.
#[derive(Clone, Serialize, Deserialize)]
struct DayExample {
    due: i64,
    experts: [f32; EXPERTS],
    last: f32,
    quantiles: Quantiles,
    scale: f32,
    /// False if it was made during an odd event, or for another level.
    teaches: bool,
}

impl DayTrack {
    /// `day` is the number of steps in one.
    pub fn new(day: usize, step: i64, value: f32) -> Self {
        let mut steps = LEARNED_HOURS
            .map(|hours| (hours * day).div_ceil(24))
            .to_vec();
        steps.dedup();
        let mut track = Self {
            past: DailyPast::new(day, step - 1),
            known: 0,
            lanes: steps
                .iter()
                .map(|&steps| DayLane::new(steps, day))
                .collect(),
        };
        track.observe(step, value);
        track
    }

    /// How many steps of history a forecast that is made at `step` rests on.
    pub fn known_at(&self, step: i64) -> usize {
        let silent = usize::try_from(step.saturating_sub(self.past.step + 1)).unwrap_or(0);
        let kept = (HISTORY_DAYS * self.past.day).saturating_sub(silent);
        self.known.min(kept)
    }

    /// Learns from a step's value. A step that is not newer is ignored: that is the hour which
    /// comes twice when summer time ends.
    pub fn observe(&mut self, step: i64, value: f32) {
        let Ok(skipped) = u64::try_from(step.saturating_sub(self.past.step + 1)) else {
            return;
        };
        self.known = self.known_at(step) + 1;
        self.past.skip(skipped);
        if let Some(Revision { ratio }) = self
            .past
            .observe(value)
            .filter(|revision| revision.ratio != 1.0)
        {
            self.lanes.iter_mut().for_each(|lane| lane.rescale(ratio));
        }
        let is_odd = self.past.odd_events.is_ongoing();
        for at in 0..self.lanes.len() {
            let lane = &mut self.lanes[at];
            while let Some(example) = lane.pending.pop_front_if(|example| example.due <= step) {
                if example.due == step {
                    let is_odd = is_odd || !example.teaches;
                    lane.score
                        .add(example.quantiles, example.last, value, is_odd);
                    if !is_odd {
                        lane.learn(&example, value, self.past.day);
                    }
                }
            }
            // With under a day of history, most experts have nothing to say.
            if step.rem_euclid(lane.stride as i64) == 0 && self.known >= self.past.day {
                let horizon = lane.steps;
                let example = self.predict(horizon);
                self.lanes[at].pending.push_back(example);
            }
        }
    }

    pub fn forecast(&self, step: i64) -> Quantiles {
        let horizon = step.saturating_sub(self.past.step).max(1);
        let farthest = 2 * HISTORY_DAYS * self.past.day;
        self.predict((horizon as usize).min(farthest)).quantiles
    }

    fn predict(&self, horizon: usize) -> DayExample {
        let (skill, DayExperts { values, spread }) =
            (self.skill(horizon), self.past.experts(horizon));
        let mut scores = priors();
        for (score, handicap) in scores.iter_mut().zip(skill.handicaps) {
            *score -= SHARPNESS * handicap;
        }
        let (median, disagreement) = weighted_median(&values, &softmax(scores));
        let relative = (median / (skill.level + TINY)).min(10.0);
        let scale = skill.error * (SCALE_ERROR + SCALE_LEVEL * relative)
            + SCALE_DISAGREEMENT * disagreement
            + SCALE_SPREAD * spread;
        let [below, above] = skill.reach.map(|reach| reach * scale);
        let growth = self.growth(horizon);
        DayExample {
            due: self.past.step + horizon as i64,
            experts: values,
            last: self.past.history.ago(0),
            quantiles: Quantiles {
                p10: ((median - below).max(0.0) * growth.min(1.0)).into(),
                p50: median.into(),
                p90: ((median + above) * growth.max(1.0)).into(),
            },
            scale,
            teaches: !self.past.odd_events.is_ongoing(),
        }
    }

    /// The factor by which the last week's pace would move a far horizon. No expert follows a trend,
    /// and one week cannot tell it from a step, so it only widens the interval.
    fn growth(&self, horizon: usize) -> f32 {
        let (history, day) = (&self.past.history, self.past.day);
        let far_steps = horizon.saturating_sub(TRENDLESS_DAYS * day);
        if far_steps == 0 || history.len() < 8 * day {
            return 1.0;
        }
        let weekly = (history.mean(0, day) + TINY) / (history.mean(7 * day, day) + TINY);
        let weekly = weekly.clamp(MOST_WEEKLY_GROWTH.recip(), MOST_WEEKLY_GROWTH);
        weekly.powf((far_steps as f32 / (7 * day) as f32).min(1.0))
    }

    /// A horizon whose outcomes are still few leans on the one before it.
    fn skill(&self, horizon: usize) -> Skill {
        let day = self.past.day;
        let (mut skill, mut nearer) = (Skill::untested(), 0);
        for lane in &self.lanes {
            // Outcomes overlap by the horizon, so a longer one needs more of them.
            let tested = (lane.outcomes as usize * lane.stride) as f32;
            let share =
                tested / (tested + TRIAL_DAYS * day as f32 + TRIAL_HORIZONS * lane.steps as f32);
            if nearer == 0 {
                (skill.error, skill.level) = (lane.skill.error, lane.skill.level);
            }
            let mut own = skill;
            if lane.steps <= day {
                own.handicaps = own.handicaps.map(|handicap| INHERITED * handicap);
            }
            own.move_towards(&lane.skill, share);
            let is_between = nearer > 0 && horizon < lane.steps && lane.steps <= day;
            let way = |steps: usize| (steps as f32 / nearer as f32).ln();
            skill.move_towards(
                &own,
                if is_between {
                    way(horizon) / way(lane.steps)
                } else {
                    1.0
                },
            );
            nearer = lane.steps;
            if horizon <= lane.steps {
                break;
            }
        }
        skill
    }
}

/// A softened median, by reweighting from the mean, and the mean distance from that mean.
fn weighted_median(values: &[f32; EXPERTS], weights: &[f32; EXPERTS]) -> (f32, f32) {
    // Summing differences keeps a unanimous value exact.
    let offsets = values.map(|value| value - values[0]);
    let mut centre = dot(weights, &offsets);
    let disagreement = dot(weights, &offsets.map(|offset| (offset - centre).abs()));
    for _ in 0..4 {
        let nearness = |at: usize| {
            ((offsets[at] - centre).abs() / (disagreement + TINY) + MEDIAN_SOFTNESS).recip()
        };
        let weights: [f32; EXPERTS] = std::array::from_fn(|at| weights[at] * nearness(at));
        centre = dot(&weights, &offsets) / weights.iter().sum::<f32>();
    }
    ((values[0] + centre).max(0.0), disagreement)
}

impl Skill {
    fn untested() -> Self {
        Self {
            handicaps: [0.0; EXPERTS],
            error: 0.0,
            level: 0.0,
            reach: [FIRST_BELOW, FIRST_ABOVE],
        }
    }

    fn move_towards(&mut self, other: &Self, share: f32) {
        let own = self.handicaps.iter_mut().chain(&mut self.reach);
        for (own, &other) in own.zip(other.handicaps.iter().chain(&other.reach)) {
            ewma_update(own, other, share);
        }
        ewma_update(&mut self.error, other.error, share);
        ewma_update(&mut self.level, other.level, share);
    }
}

impl DayLane {
    fn new(steps: usize, day: usize) -> Self {
        // These are prime, so that every time of day gets its turn.
        let strides = if day >= 72 { [5, 19] } else { [1, 5] };
        Self {
            steps,
            stride: strides[usize::from(steps > 2 * day)],
            outcomes: 0,
            errors: [[0.0; EXPERTS]; 2],
            skill: Skill::untested(),
            score: RunningScore::default(),
            pending: VecDeque::new(),
        }
    }

    /// Follows a series whose level has changed by `ratio`.
    fn rescale(&mut self, ratio: f32) {
        let sizes = [&mut self.skill.error, &mut self.skill.level];
        self.errors
            .as_flattened_mut()
            .iter_mut()
            .chain(sizes)
            .for_each(|size| *size *= ratio);
        self.pending
            .iter_mut()
            .for_each(|example| example.teaches = false);
    }

    fn learn(&mut self, example: &DayExample, actual: f32, day: usize) {
        self.outcomes = self.outcomes.saturating_add(1);
        let (outcomes, per_day) = (self.outcomes, day as f32 / self.stride as f32);
        let rate = |days: f32| ewma_rate(outcomes, (days * per_day).max(4.0).recip());
        let (skill, median) = (&mut self.skill, example.quantiles.p50 as f32);

        let miss = (actual - median).abs();
        let most = if skill.error > 0.0 {
            MOST_ERRORS * skill.error
        } else {
            f32::MAX
        };
        let shrink = (most / (miss + TINY)).min(1.0);
        for (errors, days) in self.errors.iter_mut().zip([QUICK_DAYS, SLOW_DAYS]) {
            for (error, expert) in errors.iter_mut().zip(example.experts) {
                let own = (shrink * (expert - actual).abs()).min(3.0 * most);
                ewma_update(error, own, rate(days));
            }
        }
        let [quick, slow] = &self.errors;
        let errors: [f32; EXPERTS] = std::array::from_fn(|at| {
            QUICK_SHARE * quick[at] + (1.0 - QUICK_SHARE) * slow[at] + TINY
        });
        let best = errors.iter().copied().fold(f32::MAX, f32::min);
        skill.handicaps = errors.map(|error| (error / best).min(20.0).ln());
        ewma_update(&mut skill.error, miss.min(most), rate(ERROR_DAYS));
        ewma_update(&mut skill.level, median, rate(ERROR_DAYS));

        if example.scale > 0.0 {
            let learning_rate = WIDENING_PER_DAY / per_day.max(4.0);
            let Quantiles { p10, p90, .. } = example.quantiles;
            let misses = [f64::from(actual) < p10, f64::from(actual) > p90];
            for (reach, missed) in skill.reach.iter_mut().zip(misses) {
                adjust(reach, missed, TAIL, learning_rate, 0.1..8.0);
            }
        }
    }
}

//! Simple seasonal forecasts of a step hours or days ahead.
//!
//! Each [`Profile`] reads the same time of some earlier days. It gives one expert as it was, and
//! three that are scaled by how the present compares with those days: by the last value, the last
//! hour or two, and the last day. Nearly all take medians, so that no one day rules them.

use serde::{Deserialize, Serialize};

use super::cycles::Cycles;
use crate::model::past::{OddEvents, RecentValues, Revision};
use crate::stats::fast::{SmallSample, TINY};

/// Four weeks, and a day for the level before them.
pub const HISTORY_DAYS: usize = 29;
pub const EXPERTS: usize = 32;
const PROFILES: usize = 8;
/// The most days that a profile reads.
const MOST_DAYS: usize = 12;
/// The last four experts are levels, with no cycle.
const LEVELS: usize = EXPERTS - 4;

/// A level is scaled up by at most this, as a ratio of small values means little.
const MOST_GROWTH: f32 = 3.0;
/// For the same reason, this share of the day's median is added to both sides of a ratio.
const RATIO_FLOOR: f32 = 0.05;
/// A departure from the cycle fades to a third in this many hours. The two differ so that their
/// mix can fade at any rate between.
const LAST_FADING_HOURS: f32 = 48.0;
const RECENT_FADING_HOURS: f32 = 20.0;
/// The recent level is the mean of this long.
const RECENT_MINUTES: usize = 150;
/// Profiles are smoothed by this much on either side: slightly, to keep peaks sharp; enough to
/// take the noise out of a single day; and broadly, for a noisy series.
const SLIGHT_MINUTES: usize = 15;
const SMOOTH_MINUTES: usize = 75;
const BROAD_MINUTES: usize = 120;
/// Of the days most like the forecast's, this many are read. A weekend has four in two weeks.
const SIMILAR_DAYS: usize = 4;
/// Rankings and medians change slowly and cost more than all else, so they are this far apart.
const REFRESH_MINUTES: usize = 120;
/// The days ahead take a new level for lasting after this long.
const SETTLING_MINUTES: usize = 360;
const CHOSEN_PRIOR: f32 = 1.0;
const LEVEL_PRIOR: f32 = 1.0;
const MEDIAN_PRIOR: f32 = 2.0;

/// What is remembered of one target, by the steps of the users' clock.
#[derive(Clone, Serialize, Deserialize)]
pub struct DailyPast {
    /// Steps in a day.
    pub day: usize,
    /// The latest value's step, counted from the epoch.
    pub step: i64,
    pub history: RecentValues,
    pub odd_events: OddEvents,
    cycles: Cycles,
    /// The medians of the last day and the last week.
    medians: [f32; 2],
}

/// What the experts say of one step.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DayExperts {
    pub values: [f32; EXPERTS],
    /// How much that time of day has varied from day to day.
    pub spread: f32,
}

/// The earlier days that an expert reads, and how.
struct Profile {
    lags: [usize; MOST_DAYS],
    count: usize,
    /// Each day is smoothed over this many steps on either side.
    radius: usize,
}

/// The logarithm of each expert's weight before any error is known.
pub fn priors() -> [f32; EXPERTS] {
    std::array::from_fn(|at| match at {
        // Similar days and found periods have been chosen for their fit already.
        18..24 => CHOSEN_PRIOR,
        // A level is one expert, where a profile is three.
        _ if at == LEVELS + 2 => MEDIAN_PRIOR,
        _ if at > LEVELS => LEVEL_PRIOR,
        _ => 0.0,
    })
}

impl DailyPast {
    /// The first value must follow, and is of the step after `step`.
    pub fn new(day: usize, step: i64) -> Self {
        Self {
            day,
            step,
            history: RecentValues::new(HISTORY_DAYS * day),
            odd_events: OddEvents::new(
                86_400 / day as u32,
                (SETTLING_MINUTES * day / 1_440).max(2),
            ),
            cycles: Cycles::new(day),
            medians: [0.0; 2],
        }
    }

    pub fn observe(&mut self, value: f32) -> Option<Revision> {
        let revision = self.odd_events.screen(&mut self.history, value);
        self.step += 1;
        self.history.push(value);
        let refresh = self.steps_in(REFRESH_MINUTES);
        if revision.is_some()
            || self.history.len() < self.day
            || self.step.rem_euclid(refresh as i64) == 0
        {
            self.medians = [1, 7].map(|days| self.median_of(days * self.day));
            self.cycles.rank(self.history.len());
        }
        self.cycles
            .observe(&self.history, self.weekday(0), self.medians[0]);
        revision
    }

    /// Passes steps whose value is missing. Each repeats the day before, or else the step before.
    pub fn skip(&mut self, steps: u64) {
        self.step = self.step.saturating_add_unsigned(steps);
        let limit = (HISTORY_DAYS * self.day) as u64;
        // Whole days of a longer gap change nothing.
        let filled = steps.min(limit + steps % self.day as u64);
        self.odd_events.move_by(filled as isize);
        for _ in 0..filled {
            let lag = if self.history.len() < self.day {
                0
            } else {
                self.day - 1
            };
            self.history.push(self.history.ago(lag));
        }
    }

    pub fn experts(&self, horizon: usize) -> DayExperts {
        let (last, recent) = (self.history.ago(0), self.recent_level(0));
        let levels = [last, recent, self.medians[0], self.medians[1]];
        let mut values = std::array::from_fn(|at| levels[at % 4]);
        let Some(profiles) = self.profiles(horizon) else {
            return DayExperts {
                values,
                spread: 0.0,
            };
        };
        let broad = self.neighbourhood(&profiles[3], horizon);
        let hours = horizon as f32 * 24.0 / self.day as f32;
        let kept = [LAST_FADING_HOURS, RECENT_FADING_HOURS].map(|fading| (-hours / fading).exp());
        let mut usual = [0.0; PROFILES];
        for (at, profile) in profiles.iter().enumerate() {
            usual[at] = match at {
                3 => broad.median(),
                _ => profile.median(|lag| self.smoothed(lag - horizon, profile.radius)),
            };
            let then = profile.median(|lag| self.history.ago(self.within(lag)));
            let recent_then = profile.median(|lag| self.recent_level(self.within(lag)));
            values[3 * at] = usual[at];
            values[3 * at + 1] = self.scaled(usual[at], last, then, kept[0]);
            values[3 * at + 2] = self.scaled(usual[at], recent, recent_then, kept[1]);
        }
        // Growth since last week shows in a whole day's level.
        let today = self.daily_level(0);
        for (value, at) in values[3 * PROFILES..LEVELS].iter_mut().zip([2, 4, 5, 6]) {
            let then = profiles[at].median(|lag| self.daily_level(self.within(lag)));
            *value = self.scaled(usual[at], today, then, 1.0);
        }
        DayExperts {
            values,
            spread: broad.quantile(5.0 / 6.0) - broad.quantile(1.0 / 6.0),
        }
    }

    /// `None` until the history holds a day that the horizon reaches into.
    fn profiles(&self, horizon: usize) -> Option<[Profile; PROFILES]> {
        let known = horizon..self.history.len() + horizon;
        let first = horizon.div_ceil(self.day);
        let days = |count| (first..first + count).map(|days| days * self.day);
        let weeks = |count| {
            (first.div_ceil(7)..)
                .take(count)
                .map(|weeks| 7 * weeks * self.day)
        };
        let profile = |lags: &mut dyn Iterator<Item = usize>, count: usize, minutes: usize| {
            let lags = lags.filter(|lag| known.contains(lag)).take(count);
            Profile::of(lags, minutes * self.day / 1_440)
        };
        let last_days = |count, minutes| profile(&mut days(count), count, minutes);
        let similar = &mut self.cycles.similar_days(self.weekday(horizon));
        let slight = SLIGHT_MINUTES;
        Some([
            last_days(1, 0)?,
            last_days(1, SMOOTH_MINUTES)?,
            last_days(7, 0)?,
            last_days(MOST_DAYS, BROAD_MINUTES)?,
            profile(&mut weeks(1), 1, slight).or_else(|| last_days(2, slight))?,
            profile(&mut weeks(4), 4, slight).or_else(|| last_days(7, slight))?,
            profile(similar, SIMILAR_DAYS, slight).or_else(|| last_days(3, slight))?,
            profile(&mut self.cycles.periods(), 3, slight).or_else(|| last_days(3, slight))?,
        ])
    }

    /// Five values around the forecast's time on each of the profile's days.
    fn neighbourhood(&self, profile: &Profile, horizon: usize) -> SmallSample {
        let radius = profile.radius;
        let around = |&lag: &usize| {
            let offsets = [0, radius / 2, radius, radius + radius / 2, 2 * radius];
            offsets.map(|offset| {
                self.history
                    .ago((lag - horizon + offset).saturating_sub(radius))
            })
        };
        let values = profile.lags[..profile.count].iter().flat_map(around);
        SmallSample::of(values).expect("a profile has a day")
    }

    /// The mean around a value. Two neighbours are taken in as a median, which keeps an edge sharp.
    fn smoothed(&self, lag: usize, radius: usize) -> f32 {
        let [later, centre, earlier] =
            [lag.saturating_sub(1), lag, lag + 1].map(|lag| self.history.ago(lag));
        if radius == 1 {
            return centre.clamp(later.min(earlier), later.max(earlier));
        }
        let (mut sum, mut weights) = (0.0, 0.0);
        for near in lag.saturating_sub(radius)..=lag + radius {
            let weight = (radius + 1 - near.abs_diff(lag)) as f32;
            sum += weight * (self.history.ago(near) - centre);
            weights += weight;
        }
        centre + sum / weights
    }

    /// Carries a share of the change from `then` to `now` over to `usual`: as a ratio, but for a
    /// rise as a difference if that is less.
    fn scaled(&self, usual: f32, now: f32, then: f32, kept: f32) -> f32 {
        let floor = RATIO_FLOOR * self.medians[0] + TINY;
        let ratio = ((now + floor) / (then + floor)).min(MOST_GROWTH);
        let change = (usual + floor) * (ratio.powf(kept) - 1.0);
        let most = kept * (now - then).max(0.0);
        (usual + change.min(most)).max(0.0)
    }

    /// The same time of the nearest day that the history still holds.
    fn within(&self, lag: usize) -> usize {
        let excess = (lag + 1).saturating_sub(self.history.len());
        lag.saturating_sub(excess.next_multiple_of(self.day))
    }

    fn recent_level(&self, lag: usize) -> f32 {
        self.history.mean(lag, self.steps_in(RECENT_MINUTES))
    }

    /// The mean of a value from every third hour of a day.
    fn daily_level(&self, lag: usize) -> f32 {
        let samples = (0..8).map(|at| self.history.ago(self.within(lag + at * self.day / 8)));
        samples.sum::<f32>() / 8.0
    }

    fn median_of(&self, steps: usize) -> f32 {
        let values = self.history.stretch(0, steps).iter().rev();
        // An odd stride meets every time of day.
        let sample = SmallSample::of(values.step_by((steps / 48) | 1).copied());
        sample.map_or(0.0, |sample| sample.median())
    }

    fn steps_in(&self, minutes: usize) -> usize {
        (minutes * self.day).div_ceil(1_440)
    }

    fn weekday(&self, horizon: usize) -> usize {
        let step = self.step.saturating_add(horizon as i64);
        step.div_euclid(self.day as i64).rem_euclid(7) as usize
    }
}

impl Profile {
    fn of(lags: impl Iterator<Item = usize>, radius: usize) -> Option<Self> {
        let mut profile = Self {
            lags: [0; MOST_DAYS],
            count: 0,
            radius,
        };
        for lag in lags {
            profile.lags[profile.count] = lag;
            profile.count += 1;
        }
        (profile.count > 0).then_some(profile)
    }

    fn median(&self, value: impl Fn(usize) -> f32) -> f32 {
        let values = self.lags[..self.count].iter().map(|&lag| value(lag));
        SmallSample::of(values).map_or(0.0, |sample| sample.median())
    }
}

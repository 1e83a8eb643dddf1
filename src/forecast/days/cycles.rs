//! Which earlier days resemble a coming one.

use serde::{Deserialize, Serialize};

use crate::model::past::RecentValues;
use crate::stats::fast::{TINY, ewma_rate, ewma_update};

/// A day is compared with this many before it, which hold two of its weekday.
const DAYS: usize = 14;
/// Distances are means over about this many days, and over this many of each weekday.
const LAG_MEMORY_DAYS: usize = 7;
const WEEKDAY_MEMORY_DAYS: usize = 3;
/// A weekday has been seen only a few times, so the other weekdays have this much of a say.
const OTHER_WEEKDAYS: f32 = 0.3;
/// Each day of age adds this share to a distance, so that the newer of two equals comes first.
const AGE_PENALTY: f32 = 0.015;
/// A distance grows with the difference up to about this many times the usual level.
const FAR_LEVELS: f32 = 4.0;

/// Running distances between the series and its own past, as in the average magnitude difference
/// function, and the rankings that follow from them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cycles {
    /// Steps in a day.
    day: usize,
    /// By lag, in steps.
    by_lag: Vec<f32>,
    /// By weekday, then by days back less one: the distance, and how many steps it rests on.
    by_weekday: [[(f32, u32); DAYS]; 7],
    /// The lags at which the series repeats best, best first. They need not be whole days.
    periods: Vec<usize>,
    /// For each weekday, the numbers of days back that are most like it, best first.
    similar: [[u8; DAYS]; 7],
}

/// Below 1, so that no single value can decide a ranking.
fn distance(a: f32, b: f32, level: f32) -> f32 {
    (a - b).abs() / (a.max(b) + FAR_LEVELS * level + TINY)
}

impl Cycles {
    pub fn new(day: usize) -> Self {
        Self {
            day,
            by_lag: Vec::new(),
            by_weekday: Default::default(),
            periods: Vec::new(),
            similar: [std::array::from_fn(|at| at as u8 + 1); 7],
        }
    }

    /// Compares the latest value, which fell on `weekday`, with those before. `level` is a usual one.
    pub fn observe(&mut self, history: &RecentValues, weekday: usize, level: f32) {
        let (latest, past) = (history.ago(0), history.stretch(0, (DAYS + 1) * self.day));
        let longest = self.by_lag.last().copied().unwrap_or(0.0);
        self.by_lag.resize(past.len(), longest);
        let least_rate = ((LAG_MEMORY_DAYS * self.day) as f32).recip();
        let mut pairs = history.len() as f32;
        for (means, values) in self.by_lag.chunks_mut(16).zip(past.rchunks(16)) {
            // A lag that has only just come within reach rests on few pairs.
            let rate = (pairs - 8.0).max(1.0).recip().max(least_rate);
            for (mean, &value) in means.iter_mut().zip(values.iter().rev()) {
                *mean += rate * (distance(latest, value, level) - *mean) + TINY;
            }
            pairs -= 16.0;
        }

        let least_rate = ((WEEKDAY_MEMORY_DAYS * self.day) as f32).recip();
        let earlier = past.iter().rev().step_by(self.day).skip(1);
        for ((mean, count), &value) in self.by_weekday[weekday].iter_mut().zip(earlier) {
            *count = count.saturating_add(1);
            let rate = ewma_rate(*count, least_rate);
            ewma_update(mean, distance(latest, value, level), rate);
        }
    }

    /// Ranks the lags and days anew. `known` is the length of the history.
    pub fn rank(&mut self, known: usize) {
        let (day, by_lag) = (self.day, &self.by_lag);
        // A lag must have been tested for a day, and be the best within three hours.
        let (end, radius) = (by_lag.len().min(known.saturating_sub(day)), day / 8);
        let is_dip = |&lag: &usize| {
            let near = &by_lag[lag - radius..(lag + radius).min(end)];
            by_lag[lag] <= by_lag[lag - 1] && near.iter().all(|&other| other >= by_lag[lag])
        };
        let aged = |distance: f32, days: f32| distance * (1.0 + AGE_PENALTY * days);
        self.periods = (day.div_ceil(2)..end).filter(is_dip).collect();
        let key = |&lag: &usize| aged(by_lag[lag], lag as f32 / day as f32);
        self.periods.sort_by(|a, b| key(a).total_cmp(&key(b)));

        for weekday in 0..7 {
            let keys: [f32; DAYS] =
                std::array::from_fn(|at| aged(self.days_apart(weekday, at + 1), at as f32));
            let key = |&days: &u8| keys[usize::from(days) - 1];
            self.similar[weekday].sort_by(|a, b| key(a).total_cmp(&key(b)).then(a.cmp(b)));
        }
    }

    pub fn periods(&self) -> impl Iterator<Item = usize> {
        self.periods.iter().copied()
    }

    /// The lags of the days that are most like this weekday, in steps.
    pub fn similar_days(&self, weekday: usize) -> impl Iterator<Item = usize> {
        let days = self.similar[weekday].iter();
        days.map(|&days| usize::from(days) * self.day)
    }

    /// How much a weekday differs from the day `days` before it. A pair that has not been compared
    /// yet is judged by the same two weekdays at another distance.
    fn days_apart(&self, weekday: usize, days: usize) -> f32 {
        let seen = |weekday: usize, days: usize| {
            let (mean, count) = *self.by_weekday[weekday % 7].get(days.checked_sub(1)?)?;
            (count > 0).then_some(mean)
        };
        let any_weekday = |days: usize| {
            let longest = self.by_lag.len().saturating_sub(1) / self.day;
            (1..=longest)
                .contains(&days)
                .then(|| self.by_lag[days * self.day])
        };
        let usual = any_weekday(days).or_else(|| any_weekday(days.saturating_sub(7).max(1)));
        let own = seen(weekday, days)
            .or_else(|| seen(weekday, days.checked_sub(7)?))
            .or_else(|| seen(weekday + DAYS - days, 7usize.checked_sub(days)?));
        own.or(usual).unwrap_or(0.0) + OTHER_WEEKDAYS * usual.unwrap_or(0.0)
    }
}

//! The next seven days of a service's demand, from the last four weeks.
//!
//! The ensemble learns each horizon apart, from outcomes that follow within minutes. Days ahead
//! there are hundreds of horizons, and few outcomes. So this is a plainer forecaster: seasonal
//! experts, which are cheap to ask of any step, weighed by their errors.
//!
//! Steps are numbered by the users' clock, so a daily cycle keeps its place when summer time begins
//! or ends.

mod cycles;
mod experts;
mod track;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use self::experts::HISTORY_DAYS;
use self::track::DayTrack;
use super::step::{OpenRollup, Step, pieces};
use crate::types::{ByTarget, QUARTER_SECONDS, Quantiles, Score, Target, Timestamp, Total};

const HOUR_SECONDS: u32 = 3_600;
const DAY_SECONDS: u32 = 86_400;

/// The targets that are forecast days ahead.
pub const DAY_TARGETS: [Target; 3] = [Target::Cpu, Target::Requests, Target::Throughput];
/// History that is older than this teaches nothing.
pub const WARM_SECONDS: u32 = HISTORY_DAYS as u32 * DAY_SECONDS;
/// One day shows the cycle, and the second how well it repeats.
const NEEDED_SECONDS: u32 = 2 * DAY_SECONDS;
/// Every step is given this far ahead, and then every hour until the second.
const REACH_SECONDS: [u32; 2] = [2 * DAY_SECONDS, 7 * DAY_SECONDS];

/// Forecasts requests, CPU demand and throughput from an hour to a week ahead.
#[derive(Clone)]
pub struct DayForecaster {
    zone: TimeZone,
    pub(super) learned: LearnedDays,
}

/// The part that is saved.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct LearnedDays {
    pub seconds: u32,
    open: OpenRollup<Total>,
    /// The start of the last step that closed.
    latest: Option<Timestamp>,
    tracks: ByTarget<Option<DayTrack>>,
}

/// The coming week.
#[derive(Clone, Debug, PartialEq)]
pub struct DaysAhead {
    /// By target, then time, with no gaps: every step for 48 hours, and then every hour.
    pub forecasts: Vec<DayForecast>,
    pub scores: Vec<Score>,
    /// How much history they rest on. A weekly cycle takes more than a week.
    pub history_seconds: u32,
}

/// A target's mean over the `seconds` from `at`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DayForecast {
    pub target: Target,
    pub at: Timestamp,
    pub seconds: u32,
    pub quantiles: Quantiles,
}

/// Why there is no forecast of the days ahead yet.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error(
    "a forecast of the days ahead needs {} hours of history from the last {HISTORY_DAYS} days, and there are {}",
    needed_seconds / HOUR_SECONDS,
    history_seconds / HOUR_SECONDS
)]
pub struct TooLittleHistory {
    pub history_seconds: u32,
    pub needed_seconds: u32,
}

impl DayForecaster {
    /// For totals of this width, or narrower ones.
    pub fn new(input_seconds: u32, zone: TimeZone) -> Self {
        let learned = LearnedDays {
            seconds: Self::step_for(input_seconds),
            open: OpenRollup(None),
            latest: None,
            tracks: ByTarget::default(),
        };
        Self { zone, learned }
    }

    /// The step is 15 minutes unless the input's is wider, and always divides a day.
    pub fn step_for(input_seconds: u32) -> u32 {
        let steps = [QUARTER_SECONDS, input_seconds, 1_800].into_iter();
        let mut steps = steps.chain((1..24).map(|hours| hours * HOUR_SECONDS));
        let fits = |&seconds: &u32| seconds >= input_seconds && DAY_SECONDS.is_multiple_of(seconds);
        steps.find(fits).unwrap_or(DAY_SECONDS)
    }

    /// The width of its steps.
    pub fn step_seconds(&self) -> u32 {
        self.learned.seconds
    }

    /// Learns from a total of any width. They come in order of time, and a step that has already
    /// closed is not learned twice.
    pub fn observe(&mut self, total: &Total) {
        let seconds = self.learned.seconds;
        for piece in pieces(total, seconds, WARM_SECONDS / seconds) {
            for step in self.learned.open.add(&piece, seconds) {
                self.learn(&step);
            }
        }
    }

    /// The quantiles of the step that starts at `at`, however little history there is.
    pub fn forecast(&self, target: Target, at: Timestamp) -> Option<Quantiles> {
        let track = self.learned.tracks[target].as_ref()?;
        Some(track.forecast(self.local_step(at)))
    }

    /// From the step that holds `now`, for each target that has enough history.
    pub fn days_ahead(&self, now: Timestamp) -> Result<DaysAhead, TooLittleHistory> {
        let seconds = self.learned.seconds;
        let mut days = DaysAhead {
            forecasts: Vec::new(),
            scores: Vec::new(),
            history_seconds: 0,
        };
        for (target, track) in self.learned.tracks.iter() {
            let Some(track) = track else { continue };
            let history_seconds = track.known_at(self.local_step(now)) as u32 * seconds;
            days.history_seconds = days.history_seconds.max(history_seconds);
            if history_seconds < NEEDED_SECONDS {
                continue;
            }
            let rows = self.rows(now).map(|(at, width)| DayForecast {
                target,
                at,
                seconds: width,
                quantiles: self.mean_forecast(track, at, width),
            });
            days.forecasts.extend(rows);
            let lanes = track.lanes.iter();
            let scores = lanes.map(|lane| lane.score.score(target, lane.steps as u32 * seconds));
            days.scores.extend(scores.flatten());
        }
        if days.forecasts.is_empty() {
            return Err(TooLittleHistory {
                history_seconds: days.history_seconds,
                needed_seconds: NEEDED_SECONDS,
            });
        }
        Ok(days)
    }

    fn learn(&mut self, step: &Total) {
        if let Some(latest) = self.learned.latest.filter(|&latest| step.start <= latest) {
            if latest.seconds_since(step.start) <= WARM_SECONDS.into() {
                return;
            }
            // The clock was far ahead, and nothing would be new until time had caught up with it.
            self.learned.tracks = ByTarget::default();
        }
        self.learned.latest = Some(step.start);
        let (day, at) = (
            DAY_SECONDS / self.learned.seconds,
            self.local_step(step.start),
        );
        for target in DAY_TARGETS {
            match (&mut self.learned.tracks[target], step.reading(target)) {
                (_, None) => {}
                (Some(track), Some(reading)) => track.observe(at, reading.value),
                (none, Some(first)) => *none = Some(DayTrack::new(day as usize, at, first.value)),
            }
        }
    }

    /// The start and width of each row.
    fn rows(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, u32)> {
        let step = self.learned.seconds;
        let [fine_until, end] = REACH_SECONDS.map(|reach| now.plus_seconds(reach.into()));
        let row = move |at: Timestamp| {
            let is_hour = at >= fine_until
                && at.floor(HOUR_SECONDS) == at
                && HOUR_SECONDS.is_multiple_of(step);
            (at < end).then_some((at, if is_hour { HOUR_SECONDS } else { step }))
        };
        let next = move |&(at, width): &(Timestamp, u32)| row(at.plus_seconds(width.into()));
        std::iter::successors(row(now.floor(step)), next)
    }

    /// Days ahead, the steps of an hour err together, so their quantiles may be averaged.
    fn mean_forecast(&self, track: &DayTrack, at: Timestamp, width: u32) -> Quantiles {
        let (count, first) = (width / self.learned.seconds, self.local_step(at));
        let mut mean = Quantiles::default();
        for step in (first..).take(count as usize) {
            let Quantiles { p10, p50, p90 } = track.forecast(step);
            mean.p10 += p10 / f64::from(count);
            mean.p50 += p50 / f64::from(count);
            mean.p90 += p90 / f64::from(count);
        }
        mean
    }

    /// The number of the step that holds an instant, by the users' clock.
    fn local_step(&self, at: Timestamp) -> i64 {
        let seconds = self.learned.seconds;
        let start = at.floor(seconds);
        (start.seconds() + start.offset_in(&self.zone) + i64::from(seconds / 2))
            .div_euclid(seconds.into())
    }
}

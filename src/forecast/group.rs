//! Forecasts a group's total: the time scales of a node, and the days ahead.

use jiff::tz::TimeZone;

use super::budget::Effort;
use super::days::{DayForecaster, DaysAhead, LearnedDays, TooLittleHistory, WARM_SECONDS};
use super::scale::Attention;
use super::scales::{HORIZONS_SECONDS, TimeScales};
use super::state::{self, RestoreError};
use super::step::pieces;
use crate::types::{ByTarget, Outlook, QUARTER_SECONDS, Target, Timestamp, Total};

/// The hours ahead that a group's total has. All steps together would be fifty times its size.
/// The first replaces the minutes' own, which take days of running to learn a daily rise.
pub const FAR_HOURS: [u32; 7] = [1, 2, 3, 6, 12, 24, 48];
/// The minutes learn which members to trust from this much of the end of a history.
pub const WARM_MINUTES_SECONDS: u32 = 2 * 86_400;
/// In that part they forecast from one step in this many, which is prime so that every minute of
/// the hour gets its turn.
const WARM_STRIDE: i64 = 23;
/// Analogues and periods forget within about this many steps, so no earlier one is searched.
const STUDIED_STEPS: i64 = 128;

/// Forecasts one group's total. It reads no clock, so a replay gives what a live run gave.
pub struct GroupForecaster {
    zone: TimeZone,
    scales: TimeScales<Total>,
    days: DayForecaster,
    /// The end of the last total that the minutes and days were given.
    until: Option<Timestamp>,
}

impl GroupForecaster {
    pub(super) fn new(window_seconds: u32, zone: TimeZone) -> Self {
        Self {
            scales: TimeScales::new(window_seconds, &HORIZONS_SECONDS, Effort::Group),
            days: DayForecaster::new(window_seconds, zone.clone()),
            zone,
            until: None,
        }
    }

    /// Whether it has seen enough live totals for the intervals to be trusted.
    pub fn is_warm(&self) -> bool {
        self.scales.is_warm()
    }

    /// Learns from the next live total, and says what follows it. An incomplete one teaches nothing.
    pub fn observe(&mut self, total: &Total) -> Outlook {
        self.scales.observe(total, &self.zone);
        // Stored history may have told of this minute already. Further back, the clock has stepped.
        let told = |until: Timestamp| until.plus_seconds(-i64::from(QUARTER_SECONDS))..until;
        if !self
            .until
            .is_some_and(|until| told(until).contains(&total.start))
        {
            self.scales.roll_up(total, &self.zone);
            self.days.observe(total);
            self.until = Some(total.end());
        }
        let mut outlook = Outlook {
            observed: total.values,
            capacity: total.capacity,
            ..Outlook::default()
        };
        self.scales.publish(total.start, &mut outlook);
        outlook
    }

    /// Learns cheaply from stored totals, which are in order and may differ in width. It takes
    /// only those that are newer than what it knows.
    pub fn warm(&mut self, history: &[Total]) {
        let Some(end) = history.last().map(Total::end) else {
            return;
        };
        let oldest = end.plus_seconds(-i64::from(WARM_SECONDS));
        let from = self.until.map_or(oldest, |until| until.max(oldest));
        let history = &history[history.partition_point(|total| total.start < from)..];
        for (scale, open) in self.scales.slow_mut() {
            let seconds = scale.seconds;
            let remembered = ByTarget::from_fn(|target| scale.remembered_steps(target));
            let longest = remembered[Target::Cpu];
            let age = |at: Timestamp| (end.seconds_since(at) / f64::from(seconds)) as i64 - 1;
            let useful = |total: &Total| {
                let is_kept = |target| age(total.end()) < remembered[target].into();
                let values = ByTarget::from_fn(|t| total.values[t].filter(|_| is_kept(t)));
                is_kept(Target::Cpu).then_some(Total { values, ..*total })
            };
            for total in history.iter().filter_map(useful) {
                for step in
                    pieces(&total, seconds, longest).flat_map(|piece| open.add(&piece, seconds))
                {
                    let attention = attention(age(step.start), seconds);
                    scale.observe(&step, &self.zone, attention);
                }
            }
        }
        history.iter().for_each(|total| self.days.observe(total));
        self.until = history.last().map(Total::end).or(self.until);
    }

    /// Replaces the past of the minutes and days, after an import or a backlog has changed it.
    pub fn rewarm(&mut self, history: &[Total]) {
        for (scale, open) in self.scales.slow_mut() {
            scale.forget_past();
            open.0 = None;
        }
        self.days = DayForecaster::new(self.days.step_seconds(), self.zone.clone());
        self.until = None;
        self.warm(history);
    }

    /// From when stored history has something new for [`Self::warm`].
    pub fn learned_until(&self) -> Option<Timestamp> {
        self.until
    }

    /// The coming week, from the step that holds `now`. It takes some milliseconds.
    pub fn days_ahead(&self, now: Timestamp) -> Result<DaysAhead, TooLittleHistory> {
        self.days.days_ahead(now)
    }

    /// All that has been learned, with the far forecasts that wait for their outcomes.
    pub fn save(&self) -> Vec<u8> {
        state::seal(&(&self.scales, &self.days.learned, self.until))
    }

    /// Takes up what [`Self::save`] wrote, keeping the time zone.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), RestoreError> {
        let (_, body) = state::unseal(bytes)?;
        let (scales, days, until): (TimeScales<Total>, LearnedDays, _) = state::decode(body)?;
        if !scales.has_settings_of(&self.scales) || days.seconds != self.days.step_seconds() {
            return Err(RestoreError::Settings);
        }
        (self.scales, self.days.learned, self.until) = (scales, days, until);
        Ok(())
    }
}

/// For a stored step that has `age` more after it.
fn attention(age: i64, seconds: u32) -> Attention {
    let is_recent = age * i64::from(seconds) < WARM_MINUTES_SECONDS.into();
    match age {
        _ if is_recent && age % WARM_STRIDE == 0 => Attention::Forecast,
        ..STUDIED_STEPS => Attention::Study,
        _ => Attention::Remember,
    }
}

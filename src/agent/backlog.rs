//! Gathers the windows that closed too late to be published, for the forecaster to learn from.
//!
//! A service's logs are read in turns, so one log's lines may amend a window days after another's
//! closed it. The forecaster needs each window whole and in order, which it is only at the end.

use std::collections::BTreeMap;

use crate::types::{ROLLUP_SECONDS, Timestamp, Window};

/// This many of the last windows are learned one by one, which warms the near forecasts up.
const RECENT_WINDOWS: i64 = 300;
/// Two weeks of minutes, which is as far back as the forecaster remembers.
const MAX_ROLLUPS: usize = 20_480;

/// What a backlog has to teach, in order.
#[derive(Debug, Default, PartialEq)]
pub struct Lessons {
    /// The totals of its minutes, or of its windows if those do not add up to minutes.
    pub rollups: Vec<Window>,
    /// The windows after those.
    pub recent: Vec<Window>,
}

/// Its memory is bounded, however long the backlog is.
pub struct Backlog {
    window_seconds: u32,
    rollup_seconds: u32,
    /// The forecaster has been given everything before this.
    taught_until: Timestamp,
    /// Where `rollups` end and `recent` begins.
    divide: Timestamp,
    rollups: BTreeMap<Timestamp, Window>,
    recent: BTreeMap<Timestamp, Window>,
}

impl Backlog {
    /// `taught_until` is where an earlier run stopped, if there was one.
    pub fn new(window_seconds: u32, taught_until: Option<Timestamp>) -> Self {
        Self {
            window_seconds,
            rollup_seconds: match ROLLUP_SECONDS.is_multiple_of(window_seconds) {
                true => ROLLUP_SECONDS,
                false => window_seconds,
            },
            taught_until: taught_until.unwrap_or(Timestamp::MIN),
            divide: Timestamp::MIN,
            rollups: BTreeMap::new(),
            recent: BTreeMap::new(),
        }
    }

    /// Takes a window or an amendment, unless the forecaster is past it.
    pub fn add(&mut self, window: &Window, now: Timestamp) {
        if window.start < self.taught_until {
            return;
        }
        let recent = now.plus_seconds(-RECENT_WINDOWS * i64::from(self.window_seconds));
        self.divide = self.divide.max(recent.floor(self.rollup_seconds));
        let divide = self.divide;
        while let Some(aged) = self
            .recent
            .first_entry()
            .filter(|first| *first.key() < divide)
        {
            let aged = aged.remove();
            self.roll_up(&aged);
        }
        if window.start < divide {
            self.roll_up(window);
        } else {
            window.roll_into(&mut self.recent, self.window_seconds);
        }
    }

    fn roll_up(&mut self, window: &Window) {
        // Templates take much room, and teach only costs, which need a whole window with its CPU.
        match window.seconds == self.rollup_seconds && window.cpu.is_some() {
            true => window.roll_into(&mut self.rollups, self.rollup_seconds),
            false => (window.totals()).roll_into(&mut self.rollups, self.rollup_seconds),
        }
        if self.rollups.len() > MAX_ROLLUPS {
            self.rollups.pop_first();
        }
    }

    /// All that has been gathered, if anything.
    pub fn take(&mut self) -> Option<Lessons> {
        let last = self
            .recent
            .last_key_value()
            .or(self.rollups.last_key_value());
        self.pass(last?.1.end());
        self.divide = Timestamp::MIN;
        Some(Lessons {
            rollups: std::mem::take(&mut self.rollups).into_values().collect(),
            recent: std::mem::take(&mut self.recent).into_values().collect(),
        })
    }

    /// Notes that the forecaster has been given a window with this end.
    pub fn pass(&mut self, end: Timestamp) {
        self.taught_until = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Template, TemplateCount};

    fn window(second: i64, logged_seconds: u32) -> Window {
        Window {
            logged_seconds,
            templates: vec![TemplateCount {
                template: Template::new("GET /"),
                served: 1,
                rejected: 0,
            }],
            ..Window::unknown(Timestamp::from_seconds(second), 1)
        }
    }

    fn summary(windows: &[Window]) -> Vec<(i64, u32, u64)> {
        let row = |w: &Window| (w.start.seconds(), w.logged_seconds, w.requests());
        windows.iter().map(row).collect()
    }

    #[test]
    fn amendments_join_their_minutes_and_windows_while_the_clock_moves_on() {
        let mut backlog = Backlog::new(1, Some(Timestamp::from_seconds(30)));
        for (now, logged_seconds) in [(400, 1), (425, 0)] {
            for second in 0..122 {
                backlog.add(
                    &window(second, logged_seconds),
                    Timestamp::from_seconds(now),
                );
            }
        }
        let Lessons { rollups, recent } = backlog.take().unwrap();
        assert_eq!(summary(&rollups), [(0, 30, 60), (60, 60, 120)]);
        assert_eq!(summary(&recent), [(120, 1, 2), (121, 1, 2)]);

        backlog.add(&window(121, 0), Timestamp::from_seconds(426));
        assert_eq!(backlog.take(), None);
    }

    #[test]
    fn only_the_newest_minutes_of_a_long_backlog_are_kept() {
        let mut backlog = Backlog::new(1, None);
        for minute in 0..MAX_ROLLUPS as i64 + 10 {
            backlog.add(&window(minute * 60, 1), Timestamp::from_seconds(1 << 30));
        }
        let rollups = backlog.take().unwrap().rollups;
        assert_eq!(
            (rollups.len(), rollups[0].start.seconds()),
            (MAX_ROLLUPS, 600)
        );
    }
}

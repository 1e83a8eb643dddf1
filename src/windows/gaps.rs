//! The stretches of time that were closed as unknown, and how late lines make them known.
//!
//! A rate is requests over logged seconds. So requests must not reach history without their
//! seconds, or they would be set against the few seconds of their minute that were known.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::types::{ROLLUP_SECONDS, Timestamp};

/// A sparse log has a few gaps a day, and lines seldom come weeks late.
const MAX_GAPS: usize = 128;

/// In order, and without overlap.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gaps(Vec<Gap>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Gap {
    time: Range<Timestamp>,
    /// A late line came for the window before it, so the log was being written when it began.
    follows_line: bool,
}

impl Gaps {
    /// Notes a stretch that lies after all the others.
    #[inline]
    pub fn add(&mut self, time: Range<Timestamp>) {
        match self.0.last_mut() {
            _ if time.is_empty() => {}
            Some(last) if last.time.end == time.start => last.time.end = time.end,
            _ => self.insert(self.0.len(), time, false),
        }
    }

    /// Forgets what lies after this instant, to which the clock was set back.
    pub fn cut(&mut self, end: Timestamp) {
        self.0.retain_mut(|gap| {
            gap.time.end = gap.time.end.min(end);
            !gap.time.is_empty()
        });
    }

    /// Whether the window is unknown, in a minute of which some part is known or still to come.
    pub fn is_at_an_edge(&self, start: Timestamp) -> bool {
        let minute = start.floor(ROLLUP_SECONDS);
        self.find(start).is_some_and(|at| {
            let gap = &self.0[at].time;
            minute < gap.start || gap.end < minute.plus_seconds(ROLLUP_SECONDS.into())
        })
    }

    /// Takes the next window that late lines for the one at `start` make known, if that is unknown.
    /// As in any backlog, a silence of up to `longest_quiet` seconds between two lines is known too,
    /// and its windows come first.
    pub fn fill(&mut self, start: Timestamp, width: u32, longest_quiet: i64) -> Option<Timestamp> {
        let at = self.find(start)?;
        let Gap { time, follows_line } = self.0.remove(at);
        let is_quiet = follows_line && start <= time.start.plus_seconds(longest_quiet);
        let known = if is_quiet { time.start } else { start };
        let (before, after) = (
            time.start..known,
            known.plus_seconds(width.into())..time.end,
        );
        if !after.is_empty() {
            let (time, follows_line) = (after, true);
            self.0.insert(at, Gap { time, follows_line });
        }
        if !before.is_empty() {
            self.insert(at, before, follows_line);
        }
        Some(known)
    }

    fn find(&self, start: Timestamp) -> Option<usize> {
        let at = self.0.partition_point(|gap| gap.time.end <= start);
        self.0.get(at)?.time.contains(&start).then_some(at)
    }

    fn insert(&mut self, at: usize, time: Range<Timestamp>, follows_line: bool) {
        self.0.insert(at, Gap { time, follows_line });
        if self.0.len() > MAX_GAPS {
            self.0.remove(0);
        }
    }
}

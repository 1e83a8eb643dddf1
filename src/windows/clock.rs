//! How a live log's times stand to the clock: how late its lines come, and whether it is offset.

use serde::{Deserialize, Serialize};

use crate::types::Timestamp;

const SECOND: i64 = 1_000_000;

/// A line from further in the future is wild.
pub const MAX_EARLY_SECONDS: i64 = 2;
/// Added to the longest delay seen, and so also the least wait.
const MARGIN_MICROS: i64 = SECOND / 4;
/// The wait shrinks to what the lines of this long a time needed.
const MEMORY_SECONDS: f64 = 120.0;
/// No buffer holds every line for this long: the log's clock must be behind, or in another zone.
const MIN_SKEW_SECONDS: i64 = 300;
/// An offset is believed once it has held for this long, over this many reads.
const SKEW_PROOF: (f64, u32) = (5.0, 3);
/// Time zones differ by quarters of an hour, and lie within this much of UTC.
const ZONE_STEP_SECONDS: i64 = 900;
const MAX_ZONE_SECONDS: i64 = 14 * 3600;
/// A buffer writes a line no later than this after its time.
const WRITE_DELAY_SECONDS: i64 = 20;

/// The end of a log that has yet to be read.
#[derive(Debug)]
pub struct LogEnd {
    /// The times of its last lines, the latest last.
    pub times: Vec<Timestamp>,
    /// Whether those are written without a time zone.
    pub lacks_zone: bool,
    /// When the last was written, by the clock.
    pub written: Timestamp,
}

impl LogEnd {
    /// So many lines show that a time in the future is not one wild line's.
    pub const LINES: usize = 8;

    /// By how many seconds the log's times are ahead of the clock, if that is clear.
    fn seconds_ahead(&self) -> Option<i64> {
        let ahead = |time: &Timestamp| time.seconds().saturating_sub(self.written.seconds());
        let last = ahead(self.times.last()?);
        // The nearest zone in which the last line was not written before its own time.
        let zone = last.saturating_add(ZONE_STEP_SECONDS - 1 - MAX_EARLY_SECONDS);
        let zone = zone.div_euclid(ZONE_STEP_SECONDS) * ZONE_STEP_SECONDS;
        let is_exact = zone - last <= WRITE_DELAY_SECONDS;
        // A log that seems behind may as well have been copied, or touched, after its last line.
        if self.lacks_zone && zone.abs() <= MAX_ZONE_SECONDS && (is_exact || zone > 0) {
            return Some(zone);
        }
        let is_ahead = self.times.len() >= Self::LINES
            && (self.times.iter()).all(|time| ahead(time) > MAX_EARLY_SECONDS);
        is_ahead.then_some(if is_exact { zone } else { last })
    }
}

/// Learns how long to wait for a log's lines, and what to add to their times.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogClock {
    /// How long after its end a window is closed.
    wait_micros: i64,
    skew_seconds: i64,
    #[serde(skip)]
    max_wait_micros: i64,
    /// When the current period of memory began, and the longest delay in it.
    #[serde(skip)]
    period: Option<(Timestamp, i64)>,
    /// The age of the freshest line in the current read.
    #[serde(skip)]
    freshest_micros: Option<i64>,
    #[serde(skip)]
    suspected: Option<Suspicion>,
}

#[derive(Clone, Copy, Debug)]
struct Suspicion {
    since: Timestamp,
    seconds: i64,
    reads: u32,
}

impl LogClock {
    pub fn new(max_lateness_seconds: u32) -> Self {
        let max_wait_micros = i64::from(max_lateness_seconds) * SECOND;
        Self {
            wait_micros: MARGIN_MICROS.min(max_wait_micros),
            skew_seconds: 0,
            max_wait_micros,
            period: None,
            freshest_micros: None,
            suspected: None,
        }
    }

    /// Takes up what an earlier run learned, within this run's limit.
    pub fn resume(&mut self, saved: &Self) {
        self.wait_micros = saved.wait_micros.clamp(0, self.max_wait_micros);
        self.skew_seconds = saved.skew_seconds;
    }

    pub fn lateness_seconds(&self) -> f64 {
        self.wait_micros as f64 / SECOND as f64
    }

    pub fn max_lateness_seconds(&self) -> i64 {
        self.max_wait_micros / SECOND
    }

    /// What is added to the log's times.
    pub fn skew_seconds(&self) -> i64 {
        self.skew_seconds
    }

    /// Takes the offset from the end of a backlog, whose lines cannot be held against the clock.
    pub fn align(&mut self, end: &LogEnd) {
        if let Some(ahead) = end.seconds_ahead()
            && self.skew_seconds.saturating_add(ahead).abs() > WRITE_DELAY_SECONDS
        {
            self.skew_seconds = -ahead;
        }
    }

    /// When a window with this end is closed.
    pub fn deadline(&self, end: Timestamp) -> Timestamp {
        Timestamp::from_micros(end.micros().saturating_add(self.wait_micros))
    }

    /// The instant up to which all lines should have come.
    pub fn horizon(&self, now: Timestamp) -> Timestamp {
        Timestamp::from_micros(now.micros().saturating_sub(self.wait_micros))
    }

    /// A line's time on the live clock, or `now` as the error if that lies in the future.
    #[inline]
    pub fn correct(
        &mut self,
        stamp: Timestamp,
        now: Option<Timestamp>,
    ) -> Result<Timestamp, Timestamp> {
        let time = stamp.plus_seconds(self.skew_seconds);
        let Some(now) = now else {
            return Ok(time);
        };
        let age = now.micros().saturating_sub(time.micros());
        let is_fresher = |least: i64| age.unsigned_abs() < least.unsigned_abs();
        if self.freshest_micros.is_none_or(is_fresher) {
            self.freshest_micros = Some(age);
        }
        if age < -MAX_EARLY_SECONDS * SECOND {
            Err(now)
        } else {
            Ok(time)
        }
    }

    /// Learns from a line for the window with this end. Only one that missed its window lengthens
    /// the wait: others may be read just before the deadline because the reader woke for it.
    pub fn note_arrival(&mut self, end: Timestamp, now: Timestamp, has_missed: bool) {
        let delay = now.micros().saturating_sub(end.micros());
        if delay > self.max_wait_micros {
            return;
        }
        let (_, longest) = self.period.get_or_insert((now, 0));
        *longest = delay.max(*longest);
        if has_missed {
            let needed = (delay + MARGIN_MICROS).min(self.max_wait_micros);
            self.wait_micros = self.wait_micros.max(needed);
        }
    }

    /// Draws the lessons of a read.
    pub fn review(&mut self, now: Timestamp) {
        if let Some((since, longest)) = self.period
            && now.seconds_since(since).abs() >= MEMORY_SECONDS
        {
            self.wait_micros = self.wait_micros.min(longest + MARGIN_MICROS);
            self.period = None;
        }
        if let Some(age) = self.freshest_micros.take() {
            self.suspected = self.suspect(age.div_euclid(SECOND), now);
        }
    }

    /// A log is offset if its freshest lines stay equally far from the clock as both advance.
    fn suspect(&mut self, seconds: i64, now: Timestamp) -> Option<Suspicion> {
        let plausible = -MAX_EARLY_SECONDS..=MIN_SKEW_SECONDS.max(self.max_lateness_seconds());
        if plausible.contains(&seconds) {
            return None;
        }
        let earlier = self
            .suspected
            .filter(|earlier| earlier.seconds.abs_diff(seconds) <= 2);
        let suspicion = Suspicion {
            since: earlier.map_or(now, |earlier| earlier.since),
            seconds: earlier.map_or(seconds, |earlier| earlier.seconds.min(seconds)),
            reads: earlier.map_or(1, |earlier| earlier.reads + 1),
        };
        if (now.seconds_since(suspicion.since) < SKEW_PROOF.0) || suspicion.reads < SKEW_PROOF.1 {
            return Some(suspicion);
        }
        // Zones differ by quarters of an hour, and what little is left over is the log's delay.
        let skew = self.skew_seconds.saturating_add(suspicion.seconds);
        let quarters = skew.saturating_add(ZONE_STEP_SECONDS / 2);
        let quarters = quarters.div_euclid(ZONE_STEP_SECONDS) * ZONE_STEP_SECONDS;
        self.skew_seconds = if skew.abs_diff(quarters) <= 2 {
            quarters
        } else {
            skew
        };
        None
    }
}

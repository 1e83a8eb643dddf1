use std::fmt;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// An instant, in microseconds since the Unix epoch. Arithmetic saturates, since logs hold wild times.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Timestamp(i64);

impl Timestamp {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    /// Whole Unix seconds, rounded down.
    pub const fn seconds(self) -> i64 {
        self.0.div_euclid(MICROS_PER_SECOND)
    }

    /// The start of the window of this width that holds the instant.
    pub const fn floor(self, width_seconds: u32) -> Self {
        let seconds = self.seconds();
        Self::from_seconds(seconds - seconds.rem_euclid(width_seconds as i64))
    }

    /// How many seconds a zone's clocks are ahead of UTC at this instant.
    pub fn offset_in(self, zone: &jiff::tz::TimeZone) -> i64 {
        let time = jiff::Timestamp::from_microsecond(self.0);
        time.map_or(0, |time| zone.to_offset(time).seconds().into())
    }

    /// Cuts a span at every multiple of the width, and gives each part's start and whole seconds.
    pub fn cut(span: Range<Self>, width_seconds: u32) -> impl Iterator<Item = (Self, u32)> {
        let (mut start, end) = (span.start.floor(1), span.end.floor(1));
        std::iter::from_fn(move || {
            let next = start
                .floor(width_seconds)
                .plus_seconds(width_seconds.into());
            let seconds = next.min(end).seconds() - start.seconds();
            (seconds > 0).then(|| (std::mem::replace(&mut start, next), seconds as u32))
        })
    }

    pub const fn plus_seconds(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(Self::from_seconds(seconds).0))
    }

    /// Negative if `earlier` is in fact later.
    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.0.saturating_sub(earlier.0) as f64 / MICROS_PER_SECOND as f64
    }

    /// How long to wait from this instant until `later`; zero if that has passed.
    pub fn until(self, later: Self) -> Duration {
        Duration::from_micros(later.0.saturating_sub(self.0).max(0) as u64)
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(jiff::Timestamp::try_from(time).map_or(0, jiff::Timestamp::as_microsecond))
    }
}

/// RFC 3339, in UTC.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_microsecond(self.0) {
            Ok(time) => time.fmt(f),
            Err(_) => write!(f, "@{}", self.seconds()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floor_rounds_down_on_both_sides_of_the_epoch() {
        assert_eq!(Timestamp::from_micros(119_999_999).floor(60).seconds(), 60);
        assert_eq!(Timestamp::from_micros(-1).floor(60).seconds(), -60);
    }

    #[test]
    fn displays_as_utc() {
        let time = Timestamp::from_seconds(1_768_471_200);
        assert_eq!(time.to_string(), "2026-01-15T10:00:00Z");
    }
}

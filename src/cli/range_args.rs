//! `--since` and `--until`, and the zone that times without one are in.

use std::ops::Range;

use anyhow::{Result, ensure};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::types::Timestamp;

#[derive(clap::Args, Clone, Debug)]
pub struct RangeArgs {
    /// From this time on: Unix seconds, 2027-01-03T10:00Z, a date, or an age such as 90m
    #[arg(long, visible_alias = "from", value_name = "TIME", value_parser = time)]
    since: Option<GivenTime>,
    /// Before this time
    #[arg(long, visible_alias = "to", value_name = "TIME", value_parser = time)]
    until: Option<GivenTime>,
    /// The zone of times that name none, such as Europe/Berlin or +05:30 [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = zone, allow_hyphen_values = true)]
    pub timezone: Option<TimeZone>,
}

#[derive(Clone, Copy, Debug)]
enum GivenTime {
    Instant(jiff::Timestamp),
    /// It waits for `--timezone`.
    Local(DateTime),
}

impl RangeArgs {
    /// An end that was not given is `Timestamp::MIN` or `Timestamp::MAX`.
    pub fn range(&self) -> Result<Range<Timestamp>> {
        let place = |given: Option<GivenTime>, open: Timestamp| {
            let time = match given {
                None => return anyhow::Ok(open),
                Some(GivenTime::Instant(time)) => time,
                Some(GivenTime::Local(time)) => self.zone().to_timestamp(time)?,
            };
            Ok(Timestamp::from_micros(time.as_microsecond()))
        };
        let range = place(self.since, Timestamp::MIN)?..place(self.until, Timestamp::MAX)?;
        ensure!(!range.is_empty(), "--since must lie before --until");
        Ok(range)
    }

    /// Whether either end was given.
    pub fn is_given(&self) -> bool {
        self.since.or(self.until).is_some()
    }

    pub fn zone(&self) -> TimeZone {
        self.timezone.clone().unwrap_or(TimeZone::UTC)
    }
}

fn time(text: &str) -> Result<GivenTime, &'static str> {
    let now = jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC);
    let ago = |age: jiff::Span| Some(now.checked_sub(age.abs()).ok()?.timestamp());
    let instant = match text.parse() {
        Ok(seconds) => jiff::Timestamp::from_second(seconds).ok(),
        Err(_) => text.parse().ok().or_else(|| ago(text.parse().ok()?)),
    };
    let local = || text.parse().ok().filter(|_| text.contains('-'));
    let given = instant.map(GivenTime::Instant);
    given.or_else(|| local().map(GivenTime::Local)).ok_or(
        "expected Unix seconds, a date, a time such as 2027-01-03T10:00Z, or an age such as 90m",
    )
}

fn zone(text: &str) -> Result<TimeZone, &'static str> {
    let parsed = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text);
    parsed.map_err(|_| "expected a zone such as Europe/Berlin or UTC, or an offset such as +05:30")
}

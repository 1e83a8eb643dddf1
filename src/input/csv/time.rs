//! Times as tools and spreadsheets write them. A time without a zone is read as UTC,
//! and marked as local.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;
use jiff::tz::Offset;

use super::number::DecimalMark;
use crate::types::Timestamp;

const SPREADSHEET_EPOCH_DAYS: f64 = 25_569.0;
/// The spreadsheet serial numbers of the years 1982 to 2064.
const SPREADSHEET_DAYS: std::ops::Range<f64> = 30_000.0..60_000.0;
/// Those of 2009 to 2036, where whole numbers are as likely to be days as seconds.
const RECENT_SPREADSHEET_DAYS: std::ops::Range<f64> = 40_000.0..50_000.0;
const DATES: [&str; 8] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%d %B %Y",
];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeStyle {
    /// ISO 8601, Unix time, and dates with slashes that put the day first.
    DayFirst,
    MonthFirst,
    /// Days since 1899-12-30.
    Spreadsheet,
}

impl TimeStyle {
    /// The style that a column of this name shows. Fails with a cell that could mean two times.
    pub fn of<'a>(
        name: &str,
        cells: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<Self, String> {
        let numbers: Vec<f64> = cells.clone().take(9).filter_map(number).collect();
        if numbers.len() > 1 && numbers.iter().all(|days| SPREADSHEET_DAYS.contains(days)) {
            let name = name.to_lowercase();
            let steps = || numbers.windows(2).map(|pair| (pair[1] - pair[0]).abs());
            let has_clock = numbers.iter().any(|days| days.fract() != 0.0);
            if name.contains("dat") || name == "day" || has_clock && steps().all(|days| days < 0.5)
            {
                return Ok(Self::Spreadsheet);
            }
            if RECENT_SPREADSHEET_DAYS.contains(&numbers[0])
                && name != "seconds"
                && steps().all(|days| [0.5, 1.0, 7.0].contains(&days))
            {
                return Err(format!(
                    "the time {} could be a spreadsheet's date or a number of seconds; name its column `date` or `seconds`",
                    numbers[0]
                ));
            }
        }
        let differs = |cell: &&str| {
            cell.contains('/') && Self::DayFirst.parse(cell) != Self::MonthFirst.parse(cell)
        };
        let Some(doubtful) = cells.clone().find(differs) else {
            return Ok(Self::DayFirst);
        };
        // Read the wrong way round, dates fail, or leap a month at each midnight.
        let fault = |style: Self| {
            let times: Vec<_> = cells.clone().filter_map(|cell| style.parse(cell)).collect();
            let travel: u64 = times
                .windows(2)
                .map(|t| t[0].seconds().abs_diff(t[1].seconds()))
                .sum();
            (std::cmp::Reverse(times.len()), travel)
        };
        match fault(Self::DayFirst).cmp(&fault(Self::MonthFirst)) {
            std::cmp::Ordering::Less => Ok(Self::DayFirst),
            std::cmp::Ordering::Greater => Ok(Self::MonthFirst),
            std::cmp::Ordering::Equal => Err(format!(
                "the date {doubtful:?} could put the day or the month first; save dates as YYYY-MM-DD"
            )),
        }
    }

    fn parse(self, cell: &str) -> Option<Timestamp> {
        self.read(cell).map(|(time, _)| time)
    }

    /// The time, and whether it is a local one, which names no zone.
    pub fn read(self, cell: &str) -> Option<(Timestamp, bool)> {
        match number(cell) {
            Some(days) if self == Self::Spreadsheet => {
                let seconds = ((days - SPREADSHEET_EPOCH_DAYS) * 86_400.0).round();
                Some((Timestamp::from_seconds(seconds as i64), true))
            }
            Some(number) => Some((unix_time(number)?, false)),
            None => {
                let (time, is_local) = self.calendar_time(cell)?;
                Some((Timestamp::from_micros(time.as_microsecond()), is_local))
            }
        }
    }

    fn calendar_time(self, cell: &str) -> Option<(jiff::Timestamp, bool)> {
        if let Ok(time) = cell.parse() {
            return Some((time, false));
        }
        let in_utc = cell.strip_suffix(" UTC").or(cell.strip_suffix(" GMT"));
        let cell = in_utc.unwrap_or(cell);
        if let Ok(time) = cell.parse::<DateTime>() {
            return Some((Offset::UTC.to_timestamp(time).ok()?, in_utc.is_none()));
        }
        let slashed = if self == Self::MonthFirst {
            ["%m/%d/%Y", "%m/%d/%y"]
        } else {
            ["%d/%m/%Y", "%d/%m/%y"]
        };
        let (date, rest) = slashed
            .iter()
            .chain(&DATES)
            .find_map(|format| date_prefix(format, cell))?;
        let (clock, offset) = clock_and_offset(rest.trim_start_matches([' ', ',', 'T']))?;
        let time = offset
            .unwrap_or(Offset::UTC)
            .to_timestamp(date.to_datetime(clock));
        Some((time.ok()?, offset.is_none() && in_utc.is_none()))
    }
}

/// Whether this is a date, as opposed to a number or a word.
pub fn is_date(cell: &str) -> bool {
    let styles = [TimeStyle::DayFirst, TimeStyle::MonthFirst];
    number(cell).is_none()
        && styles
            .iter()
            .any(|style| style.calendar_time(cell).is_some())
}

/// Whether this number would be a Unix time in this century.
pub fn is_recent_unix_time(cell: &str) -> bool {
    let time = number(cell).and_then(unix_time);
    time.is_some_and(|time| (946_684_800..4_102_444_800).contains(&time.seconds()))
}

fn number(cell: &str) -> Option<f64> {
    DecimalMark::Point
        .parse(cell)
        .or_else(|| DecimalMark::Comma.parse(cell))
}

/// Seconds, milliseconds, microseconds or nanoseconds, told apart by size: headers misstate the unit.
fn unix_time(number: f64) -> Option<Timestamp> {
    let units = [(1e11, 1e6), (1e14, 1e3), (1e17, 1.0), (1e19, 1e-3)];
    let (_, micros) = units
        .into_iter()
        .find(|(limit, _)| (0.0..*limit).contains(&number))?;
    Some(Timestamp::from_micros((number * micros).round() as i64))
}

fn date_prefix<'a>(format: &str, cell: &'a str) -> Option<(Date, &'a str)> {
    let (fields, length) = strtime::BrokenDownTime::parse_prefix(format, cell).ok()?;
    let date = fields.to_date().ok().filter(|date| date.year() >= 1900)?;
    Some((date, cell.get(length..)?))
}

fn clock_and_offset(text: &str) -> Option<(Time, Option<Offset>)> {
    if text.is_empty() {
        return Some((Time::midnight(), None));
    }
    CLOCKS.iter().find_map(|format| {
        let (fields, length) = strtime::BrokenDownTime::parse_prefix(format, text).ok()?;
        let offset = match text.get(length..)?.trim_start() {
            "" => None,
            "Z" => Some(Offset::UTC),
            zone => Some(
                ["%z", "%:z"]
                    .iter()
                    .find_map(|format| strtime::parse(format, zone).ok()?.offset())?,
            ),
        };
        Some((fields.to_time().ok()?, offset))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first(cells: &[&'static str]) -> Result<Option<i64>, String> {
        let style = TimeStyle::of("time", cells.iter().copied())?;
        Ok(style.parse(cells[0]).map(Timestamp::seconds))
    }

    #[test]
    fn every_spelling_gives_the_same_instant() {
        for cell in [
            "1768485600",
            "1768485600000",
            "1768485600000000000",
            "1.7684856E9",
            "2026-01-15T14:00:00Z",
            "2026-01-15 15:00:00+01:00",
            "2026-01-15 15:00:00 +0100",
            "2026-01-15 14:00",
            "2026-01-15 14:00:00 UTC",
            "2026/01/15 14:00:00",
            "15.01.2026 14:00",
            "15/01/2026 14:00:00",
            "1/15/2026 2:00:00 PM",
            "1/15/26 14:00",
            "15 Jan 2026 14:00:00",
        ] {
            assert_eq!(first(&[cell]), Ok(Some(1_768_485_600)), "{cell}");
        }
        assert_eq!(
            first(&["46037.583333333", "46037.586805556"]),
            Ok(Some(1_768_485_600))
        );
    }

    #[test]
    fn midnight_settles_the_order_of_day_and_month() {
        let february_first = Ok(Some(1_769_990_340));
        assert_eq!(
            first(&["01/02/2026 23:59", "02/02/2026 00:00"]),
            february_first
        );
        assert_eq!(
            first(&["02/01/2026 23:59", "02/02/2026 00:00"]),
            february_first
        );
        let doubt = first(&["01/02/2026 10:00", "01/02/2026 10:01"]).unwrap_err();
        assert!(doubt.contains("01/02/2026 10:00"), "{doubt}");
    }
}

//! Rows that share a time: several series in one column, or an hour that the clocks showed twice.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, bail};
use jiff::tz::{Offset, TimeZone};

use crate::types::Timestamp;

/// Labels past this many are not told apart.
const MOST_LABELS: usize = 1024;
const LABELS_SHOWN: usize = 5;
/// Fewer than one row in this many may crowd another by chance, as when a sampler runs late.
const ROWS_PER_CHANCE_REPEAT: usize = 10;

/// A row of data, kept small, as there may be millions.
pub struct TimedRow {
    pub time: Timestamp,
    /// NaN in a gap.
    pub value: f64,
    pub label: u16,
    /// Whether the time named no zone, and so far is read as UTC.
    pub is_local: bool,
}

/// What tells a file's series apart, such as `--where 'host=web-1'`, each with a number.
#[derive(Default)]
pub struct Labels(HashMap<String, u16>);

impl Labels {
    pub fn number(&mut self, label: String) -> u16 {
        let next = self.0.len() as u16;
        match self.0.len() < MOST_LABELS {
            true => *self.0.entry(label).or_insert(next),
            false => self.0.get(&label).copied().unwrap_or(next),
        }
    }
}

/// Reads local times, in the file's order, as those of a zone. Of an hour that came twice, the first
/// pass is summer time.
pub fn place_in_zone(rows: &mut [TimedRow], zone: &TimeZone) {
    if rows.first().map(|row| row.time) > rows.last().map(|row| row.time) {
        rows.reverse();
    }
    let mut latest = Timestamp::MIN;
    for row in rows.iter_mut().filter(|row| row.is_local) {
        let Ok(as_utc) = jiff::Timestamp::from_microsecond(row.time.micros()) else {
            continue;
        };
        let local = zone.to_ambiguous_timestamp(Offset::UTC.to_datetime(as_utc));
        let placed = match row.time <= latest {
            true => local.later(),
            false => local.compatible(),
        };
        latest = latest.max(row.time);
        if let Ok(placed) = placed {
            row.time = Timestamp::from_micros(placed.as_microsecond());
        }
    }
}

/// Neighbours in time with different values, less than so many seconds apart. Rows are sorted.
fn clashes(rows: &[TimedRow], seconds: f64) -> impl Iterator<Item = &[TimedRow]> {
    rows.windows(2).filter(move |pair| {
        (pair[0].value - pair[1].value).abs() > 0.0
            && pair[1].time.seconds_since(pair[0].time) < seconds
    })
}

/// Refuses rows whose labels show that they belong to several series.
pub fn check_labels(rows: &[TimedRow], labels: &Labels) -> Result<()> {
    let [first, .., last] = rows else {
        return Ok(());
    };
    // Each host is sampled at its own second, so their times need not be equal.
    let crowded = (last.time.seconds_since(first.time) / rows.len() as f64 / 2.0).max(1e-6);
    let mixed = |seconds| clashes(rows, seconds).filter(|pair| pair[0].label != pair[1].label);
    if mixed(1e-6).next().is_none() && mixed(crowded).count() * ROWS_PER_CHANCE_REPEAT < rows.len()
    {
        return Ok(());
    }
    let names = BTreeSet::from_iter(labels.0.keys().map(String::as_str));
    bail!(
        "it holds several series in one column; choose one of the {}:\n  {}",
        names.len(),
        Vec::from_iter(names.iter().copied().take(LABELS_SHOWN)).join("\n  ")
    )
}

/// Refuses local times in which one hour of a night comes twice.
pub fn check_summer_time(rows: &[TimedRow], step: f64) -> Result<()> {
    let mut by_hour = BTreeMap::<Timestamp, f64>::new();
    for pair in clashes(rows, step / 2.0).filter(|_| step <= 3600.0) {
        *by_hour.entry(pair[0].time.floor(3600)).or_default() += step;
    }
    let is_twice = |hour: Timestamp| by_hour.get(&hour).is_some_and(|&seconds| seconds >= 1800.0);
    let is_at_night = |hour: Timestamp| matches!(hour.seconds() / 3600 % 24, 23 | 0..=3);
    let is_alone =
        |hour: Timestamp| !is_twice(hour.plus_seconds(-3600)) && !is_twice(hour.plus_seconds(3600));
    let mut hours = by_hour.keys().copied();
    match hours.find(|&hour| is_twice(hour) && is_at_night(hour) && is_alone(hour)) {
        Some(hour) => bail!(
            "the hour from {} comes twice, as when summer time ends: name the file's time zone with --timezone, such as Europe/Berlin",
            hour.to_string().replace('T', " ").trim_end_matches('Z')
        ),
        None => Ok(()),
    }
}

/// Refuses a file in which a time usually has several values.
pub fn check_shared_times(rows: &[TimedRow]) -> Result<()> {
    let shared = || clashes(rows, 1e-6);
    match shared().next() {
        Some(pair) if shared().count() * ROWS_PER_CHANCE_REPEAT > rows.len() => bail!(
            "it has several values for one time, as at {}. If they are several series, choose one with --where COLUMN=VALUE; if they are one, --window averages them",
            pair[0].time
        ),
        _ => Ok(()),
    }
}

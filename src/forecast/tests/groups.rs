//! A group's total, and its days ahead.

use std::ops::Range;

use fastrand::Rng;
use jiff::tz::TimeZone;

use crate::forecast::{DayForecaster, DaysAhead, Forecaster, RestoreError, TooLittleHistory};
use crate::types::{Target, Timestamp, Total};

const HOUR: i64 = 3_600;
const DAY: i64 = 24 * HOUR;
/// Monday, 2 March 2026. Summer time begins in Europe 27 days later, and ends after 237.
const MONDAY: i64 = 1_772_409_600;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_seconds(MONDAY + seconds)
}

/// Requests with 4% of noise either way, and a hundredth of a core for each.
fn totals(span: Range<i64>, seconds: u32, requests: impl Fn(i64) -> f64) -> Vec<Total> {
    let total = |start: i64| {
        let mut total = Total {
            start: at(start),
            seconds,
            known_seconds: seconds,
            capacity: Some(2.0),
            is_complete: true,
            ..Total::default()
        };
        let requests = requests(start) * (0.96 + 0.08 * Rng::with_seed(start as u64).f64());
        total.values[Target::Requests] = Some(requests);
        total.values[Target::Cpu] = Some(requests / 100.0);
        total
    };
    span.step_by(seconds as usize).map(total).collect()
}

/// Three times as busy from nine to five.
fn office(seconds: i64) -> f64 {
    if (9..17).contains(&(seconds / HOUR % 24)) {
        300.0
    } else {
        100.0
    }
}

fn days_after(history: &[Total], zone: TimeZone) -> Result<DaysAhead, TooLittleHistory> {
    let mut days = DayForecaster::new(history[0].seconds, zone);
    history.iter().for_each(|total| days.observe(total));
    days.days_ahead(history[history.len() - 1].end())
}

#[test]
fn the_far_days_interval_allows_for_steady_growth() {
    let growing = |seconds: i64| office(seconds) * (1.0 + 0.05 * seconds as f64 / DAY as f64);
    let days = days_after(&totals(0..9 * DAY, 900, growing), TimeZone::UTC).unwrap();
    let noon = 15 * DAY + 12 * HOUR;
    let mut rows = days.forecasts.iter();
    let row = rows.find(|row| row.target == Target::Requests && row.at == at(noon));
    assert!(row.unwrap().quantiles.p90 > 0.97 * growing(noon), "{row:?}");
}

/// The largest relative error of any median.
fn worst_miss(days: &DaysAhead, requests: impl Fn(i64) -> f64) -> f64 {
    let rows = days.forecasts.iter();
    let rows = rows.filter(|row| row.target == Target::Requests);
    let misses = rows.map(|row| row.quantiles.p50 / requests(row.at.seconds() - MONDAY) - 1.0);
    misses.map(f64::abs).reduce(f64::max).unwrap()
}

#[test]
fn the_week_ahead_has_quarters_then_hours_and_knows_its_weekend() {
    let week = |seconds: i64| {
        if seconds / DAY % 7 < 5 {
            office(seconds)
        } else {
            100.0
        }
    };
    let end = 24 * DAY + 900;
    let days = days_after(&totals(0..end, 900, week), TimeZone::UTC).unwrap();
    assert!(
        worst_miss(&days, week) < 0.12,
        "{}",
        worst_miss(&days, week)
    );

    let (cpu, requests) = days.forecasts.split_at(days.forecasts.len() / 2);
    assert_eq!((cpu[0].target, requests[0].at), (Target::Cpu, at(end)));
    let joins = |pair: &[crate::forecast::DayForecast]| {
        pair[0].at.plus_seconds(pair[0].seconds.into()) == pair[1].at
    };
    assert!(requests.windows(2).all(joins));
    let count = |seconds| requests.iter().filter(|row| row.seconds == seconds).count();
    assert_eq!((count(900), count(3_600)), (195, 120));
    // Demand may pass the capacity of 2.
    assert!(cpu.iter().any(|row| row.quantiles.p10 > 2.5));
}

#[test]
fn too_little_history_is_said_with_how_much_is_needed() {
    let error = days_after(&totals(0..30 * HOUR, 60, office), TimeZone::UTC).unwrap_err();
    assert_eq!(
        error.to_string(),
        "a forecast of the days ahead needs 48 hours of history from the last 29 days, and there are 30"
    );
    let mut old = DayForecaster::new(900, TimeZone::UTC);
    let history = totals(0..3 * DAY, 900, office);
    history.iter().for_each(|total| old.observe(total));
    assert!(old.days_ahead(at(3 * DAY)).is_ok() && old.days_ahead(at(40 * DAY)).is_err());
}

#[test]
fn cycles_follow_the_users_clock_through_summer_time() {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let local = |seconds: i64| office(seconds + at(seconds).offset_in(&zone));
    for change in [27 * DAY, 237 * DAY] {
        for end in [change - DAY, change + 5 * HOUR, change + 2 * DAY] {
            let history = totals(end - 10 * DAY..end, 900, local);
            let days = days_after(&history, zone.clone()).unwrap();
            assert!(worst_miss(&days, local) < 0.15, "{end}");
        }
        // Half an hour before the first rise after the change, and an hour earlier.
        let rise = change + 9 * HOUR - at(change + 5 * HOUR).offset_in(&zone);
        for (end, expected) in [(rise - 1_800, 300.0), (rise - 5_400, 100.0)] {
            let mut group = Forecaster::for_group(60, zone.clone());
            let history = totals(end - 6 * DAY..end, 60, local);
            let (last, stored) = history.split_last().unwrap();
            group.warm(stored);
            let outlook = group.observe(last);
            let said = outlook.forecast(Target::Requests, 3_600).unwrap().quantiles;
            assert!((said.p50 / expected - 1.0).abs() < 0.2, "{said:?} at {end}");
        }
    }
}

#[test]
fn a_warmed_group_foresees_the_next_hours_rise_from_its_first_second() {
    let now = 8 * DAY + 8 * HOUR + 1_800;
    let mixed = [
        totals(0..7 * DAY, 900, office),
        totals(7 * DAY..now, 60, office),
    ];
    for history in [mixed.concat(), totals(0..now, 900, office)] {
        let mut group = Forecaster::for_group(1, TimeZone::UTC);
        group.warm(&history);
        let saved = group.save();
        group.warm(&history);
        assert!(group.save() == saved && group.learned_until() == Some(at(now)));

        for live in totals(now..now + 130, 1, office) {
            let outlook = group.observe(&live);
            let median = |ahead| {
                outlook
                    .forecast(Target::Requests, ahead)
                    .unwrap()
                    .quantiles
                    .p50
            };
            assert!(median(300) < 120.0 && median(3_600) > 250.0, "{outlook:?}");
        }
        assert!(worst_miss(&group.days_ahead(at(now + 130)).unwrap(), office) < 0.15);
    }
}

#[test]
fn an_import_replaces_the_past_while_the_seconds_go_on() {
    let now = 4 * DAY;
    let mut group = Forecaster::for_group(1, TimeZone::UTC);
    for live in totals(now - 180..now, 1, office) {
        group.observe(&live);
    }
    assert!(group.days_ahead(at(now)).is_err());
    group.rewarm(&totals(0..now, 900, office));
    assert!(group.is_warm());
    assert!(worst_miss(&group.days_ahead(at(now)).unwrap(), office) < 0.15);
}

#[test]
fn an_incomplete_total_teaches_nothing() {
    let mut history = totals(0..3 * DAY, 900, office);
    for total in &mut history[200..280] {
        total.values[Target::Requests] = Some(1.0);
        total.is_complete = false;
    }
    assert!(worst_miss(&days_after(&history, TimeZone::UTC).unwrap(), office) < 0.15);
}

#[test]
fn far_scores_and_waiting_forecasts_survive_a_restart() {
    let history = totals(0..6 * DAY, 900, office);
    let [mut steady, mut restarted] = [(); 2].map(|()| Forecaster::for_group(1, TimeZone::UTC));
    steady.warm(&history[..500]);
    let saved = steady.save();
    restarted.restore(&saved).unwrap();
    let [steady, restarted] = [steady, restarted].map(|mut group| {
        group.warm(&history);
        group.days_ahead(at(6 * DAY)).unwrap()
    });
    assert_eq!(steady, restarted);
    assert!(
        steady
            .scores
            .iter()
            .any(|score| score.horizon_seconds == 172_800)
    );

    let mut other = Forecaster::for_group(10, TimeZone::UTC);
    assert_eq!(other.restore(&saved), Err(RestoreError::Settings));
    let newer = [&[9], &saved[1..]].concat();
    assert_eq!(other.restore(&newer), Err(RestoreError::Version(9)));
}

#[test]
fn a_clock_that_was_a_year_ahead_for_a_minute_costs_no_history() {
    let mut group = Forecaster::for_group(60, TimeZone::UTC);
    group.warm(&totals(0..3 * DAY, 900, office));
    let wrong = totals(368 * DAY..368 * DAY + 120, 60, office);
    for live in wrong
        .iter()
        .chain(&totals(3 * DAY + 120..3 * DAY + 1_800, 60, office))
    {
        group.observe(live);
    }
    assert!(worst_miss(&group.days_ahead(at(3 * DAY + 1_800)).unwrap(), office) < 0.15);
}

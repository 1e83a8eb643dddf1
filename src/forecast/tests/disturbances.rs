//! One odd event must not spoil later forecasts, and one that recurs is a cycle.

use std::ops::Range;

use fastrand::Rng;
use jiff::tz::TimeZone;

use crate::forecast::DayForecaster;
use crate::forecast::budget::Effort;
use crate::forecast::online::Reading;
use crate::forecast::track::{Observation, Track};
use crate::types::{Quantiles, Target, Timestamp, Total};

/// Steps of five minutes.
const DAY: usize = 288;
const HORIZONS: [u32; 2] = [1, 12];

/// A daily wave around 160, with this share of noise.
fn demand(steps: usize, day: usize, noise: f32, rng: &mut Rng) -> Vec<f32> {
    let value = |step: usize| {
        let wave = 1.0 + 0.5 * (step as f32 / day as f32 * std::f32::consts::TAU).sin();
        let normal = (0..12).map(|_| rng.f32()).sum::<f32>() - 6.0;
        160.0 * wave * (1.0 + noise * normal)
    };
    (0..steps).map(value).collect()
}

fn scaled(values: &[f32], steps: Range<usize>, factor: f32) -> Vec<f32> {
    let mut values = values.to_vec();
    values[steps].iter_mut().for_each(|value| *value *= factor);
    values
}

/// An outage, a dip, a surge or a glitch: how long it lasts, and its factor.
fn event(kind: usize, longest: usize, rng: &mut Rng) -> (usize, f32) {
    let length = rng.usize(1..=longest);
    match kind % 4 {
        0 => (length, 0.0),
        1 => (length, 0.05 + 0.2 * rng.f32()),
        2 => (length, 3.0 * 33f32.powf(rng.f32())),
        _ => (1, 1e7),
    }
}

/// Forecasts by step and horizon. A value that is not a number is missing.
type Forecasts = Vec<[Quantiles; 2]>;

fn track(target: Target) -> Track {
    Track::new(300, &HORIZONS, Effort::Group.budget(target, 300))
}

fn feed(track: &mut Track, values: &[f32]) -> Forecasts {
    let forecast = |&value: &f32| {
        let seen = Observation {
            reading: value.is_finite().then_some(Reading { value, peak: value }),
            drivers: [None; 2],
            ceiling: None,
        };
        track.observe(seen, true);
        track.forecast(|_, _| None);
        [0, 1].map(|at| track.lanes[at].latest.as_ref().unwrap().quantiles())
    };
    values.iter().map(forecast).collect()
}

/// For each horizon, the summed error of the medians that were made at these steps.
fn errors(said: &Forecasts, values: &[f32], horizons: [u32; 2], made: Range<usize>) -> [f64; 2] {
    [0, 1].map(|at| {
        let actual = |step: usize| f64::from(values[step + horizons[at] as usize]);
        let misses = made
            .clone()
            .map(|step| (said[step][at].p50 - actual(step)).abs());
        misses.sum()
    })
}

/// The most that any horizon's error has grown by.
fn growth(disturbed: [f64; 2], calm: [f64; 2]) -> f64 {
    (disturbed[0] / calm[0]).max(disturbed[1] / calm[1])
}

#[test]
fn a_passing_event_costs_later_forecasts_under_15_percent() {
    for seed in 0..2 {
        let rng = &mut Rng::with_seed(seed);
        let values = demand(5 * DAY, DAY, 0.02 + 0.03 * rng.f32(), rng);
        let known = 2 * DAY + rng.usize(..DAY);
        let mut before = track([Target::Requests, Target::Latency][seed as usize]);
        let said = feed(&mut before, &values[..known]);
        let after =
            |values: &[f32]| [said.clone(), feed(&mut before.clone(), &values[known..])].concat();
        let calm = after(&values);
        for kind in 0..5 {
            let (start, (length, factor)) = (known + rng.usize(..100), event(kind, 48, rng));
            // The fifth is an outage of the log.
            let factor = if kind == 4 { f32::NAN } else { factor };
            let disturbed = after(&scaled(&values, start..start + length, factor));
            let tomorrow = start + DAY - 24..start + DAY + length + 24;
            for made in [start + length + 30..tomorrow.end, tomorrow] {
                let errors = |said| errors(said, &values, HORIZONS, made.clone());
                let growth = growth(errors(&disturbed), errors(&calm));
                assert!(
                    growth < 1.15,
                    "{growth} after {length} steps of {factor} times, {made:?}"
                );
            }
        }
    }
}

fn days_ahead(values: &[f32]) -> Forecasts {
    let mut days = DayForecaster::new(900, TimeZone::UTC);
    let at = |step: usize| Timestamp::from_seconds(step as i64 * 900);
    let forecast = |(step, &value): (usize, &f32)| {
        let mut total = Total {
            start: at(step),
            seconds: 900,
            known_seconds: 900,
            is_complete: true,
            ..Total::default()
        };
        total.values[Target::Requests] = Some(value.into());
        days.observe(&total);
        [4, 96].map(|ahead| days.forecast(Target::Requests, at(step + ahead)).unwrap())
    };
    values.iter().enumerate().map(forecast).collect()
}

#[test]
fn a_passing_event_costs_the_days_ahead_under_15_percent() {
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let values = demand(11 * 96, 96, 0.02 + 0.05 * rng.f32(), rng);
        let (start, (length, factor)) = (rng.usize(3 * 96..7 * 96), event(seed as usize, 30, rng));
        let made = start + length + 30..start + 3 * 96;
        let errors = |shown: &[f32]| errors(&days_ahead(shown), &values, [4, 96], made.clone());
        let disturbed = scaled(&values, start..start + length, factor);
        let growth = growth(errors(&disturbed), errors(&values));
        assert!(
            growth < 1.15,
            "{growth} after {length} steps of {factor} times"
        );
    }
}

#[test]
fn cycles_follow_a_change_of_level() {
    let rng = &mut Rng::with_seed(1);
    let values = demand(4 * DAY, DAY, 0.02, rng);
    let mut before = track(Target::Requests);
    let start = 3 * DAY + 20;
    let said = feed(&mut before, &values[..start]);
    let error = |factor: f32| {
        let values = scaled(&values, start..values.len(), factor);
        let said = [said.clone(), feed(&mut before.clone(), &values[start..])].concat();
        errors(&said, &values, HORIZONS, start + 30..4 * DAY - 12)
            .map(|sum| sum / f64::from(factor))
    };
    let calm = error(1.0);
    for factor in [0.05, 8.0] {
        let growth = growth(error(factor), calm);
        assert!(growth < 1.25, "{growth} at {factor} times");
    }

    let values = scaled(&demand(9 * 96, 96, 0.02, rng), 7 * 96..9 * 96, 0.05);
    let [_, tomorrow] = days_ahead(&values)[7 * 96 + 30];
    assert!(
        (tomorrow.p50 / f64::from(values[8 * 96 + 30]) - 1.0).abs() < 0.2,
        "{tomorrow:?}"
    );
}

#[test]
fn an_outage_is_forgotten_even_where_noise_is_nearly_as_large() {
    let values = demand(DAY + 200, DAY, 0.2, &mut Rng::with_seed(1));
    let said = feed(&mut track(Target::Latency), &scaled(&values, 150..190, 0.0));
    let tomorrow = &said[DAY + 140..DAY + 175];
    assert!(
        tomorrow.iter().all(|[_, said]| said.p50 > 60.0),
        "{tomorrow:?}"
    );
}

#[test]
fn a_surge_that_comes_every_day_is_a_cycle() {
    let daily = |day: usize, days: usize| {
        let mut values = demand(days * day, day, 0.03, &mut Rng::with_seed(1));
        for start in (day / 2..days * day).step_by(day) {
            values = scaled(&values, start..start + day / 48, 20.0);
        }
        values
    };
    let values = daily(DAY, 6);
    let surge = 5 * DAY + DAY / 2 + 2;
    let [_, said] = feed(&mut track(Target::Requests), &values)[surge - 12];
    assert!(said.p50 > 0.7 * f64::from(values[surge]), "{said:?}");

    let values = daily(96, 5);
    let [_, said] = days_ahead(&values)[3 * 96 + 48];
    assert!(said.p50 > 0.7 * f64::from(values[4 * 96 + 48]), "{said:?}");
}

#[test]
fn glitches_leave_no_trace_wherever_and_however_often_they_come() {
    let values = demand(2 * DAY, DAY, 0.03, &mut Rng::with_seed(1));
    let error = |places: &[usize], factor: f32| {
        let spoil = |values: Vec<f32>, &at: &usize| scaled(&values, at..at + 1, factor);
        let mut track = track(Target::Requests);
        let said = feed(&mut track, &places.iter().fold(values.clone(), spoil));
        // The very next step's interval is back to its usual width.
        let next = places.last().map_or(100, |at| (at + 1).max(10));
        assert!(
            said[next][0].p90 < 1.5 * f64::from(values[next]),
            "{:?}",
            said[next]
        );
        let score = track.lanes[0].tally.score(Target::Requests, 300).unwrap();
        assert!(places.len() < 2 || score.mae < 10.0, "{score:?}");
        errors(&said, &values, HORIZONS, 400..2 * DAY - 12)
    };
    let calm = error(&[], 1.0);
    let cases: [(&[usize], f32); 3] = [
        (&[0], 1e7),
        (&[100, 112, 124, 200, 350], 1e7),
        (&[70, 150, 260, 360], 500.0),
    ];
    for (places, factor) in cases {
        let growth = growth(error(places, factor), calm);
        assert!(growth < 1.15, "{growth} after {places:?}");
    }
}

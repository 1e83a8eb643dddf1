use std::f64::consts::TAU;

use fastrand::Rng;

use super::*;

const START: i64 = 1_767_225_600;

/// A generated service: a daily and a weekly cycle on a trend, with noise by the step and by the day.
struct GeneratedService {
    days: i64,
    step: i64,
    /// Growth a day, as a share of the first day's level.
    rate: f64,
    is_compound: bool,
    peak_hour: f64,
    weekend: f64,
    step_noise: f64,
    day_noise: f64,
    day_memory: f64,
}

impl GeneratedService {
    fn random(rng: &mut Rng) -> Self {
        Self {
            days: rng.i64(21..90),
            step: [900, 3600][rng.usize(..2)],
            rate: 0.004 + 0.012 * rng.f64(),
            is_compound: rng.bool(),
            peak_hour: 24.0 * rng.f64(),
            weekend: [1.0, 0.7][rng.usize(..2)],
            step_noise: 0.01 + 0.09 * rng.f64(),
            day_noise: 0.03 * rng.f64(),
            day_memory: 0.6 * rng.f64(),
        }
    }

    fn truth(&self, second: i64) -> f64 {
        let days = second as f64 / DAY as f64;
        let level = match self.is_compound {
            true => (self.rate * days).exp(),
            false => 1.0 + self.rate * days,
        };
        let weekly = if second / DAY % 7 >= 5 {
            self.weekend
        } else {
            1.0
        };
        100.0 * level * weekly * (1.0 + 0.5 * (TAU * (days - self.peak_hour / 24.0)).cos())
    }

    fn points(&self, rng: &mut Rng) -> Vec<(Timestamp, f64)> {
        let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
        let mut wander = 0.0;
        let point = |second: i64| {
            if second % DAY == 0 {
                wander = self.day_memory * wander + self.day_noise * normal();
            }
            let noise = 1.0 + wander + self.step_noise * normal();
            (at(second), self.truth(second) * noise)
        };
        let seconds = (0..self.days * DAY).step_by(self.step as usize);
        seconds.map(point).collect()
    }

    /// A capacity that lasts about so many days, and the first step that reaches it.
    fn capacity_for(&self, days: i64) -> (f64, Timestamp) {
        let week = (self.days + days - 7) * DAY..(self.days + days) * DAY;
        let capacity = week.step_by(900).map(|s| self.truth(s)).fold(0.0, f64::max) * 0.999;
        let reached = (0..).step_by(900).find(|&s| self.truth(s) >= capacity);
        (capacity, at(reached.unwrap()))
    }
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_seconds(START + second)
}

fn steady(rate: f64) -> GeneratedService {
    GeneratedService {
        days: 42,
        step: 900,
        rate,
        is_compound: false,
        peak_hour: 15.0,
        weekend: 0.7,
        step_noise: 0.03,
        day_noise: 0.01,
        day_memory: 0.0,
    }
}

#[test]
fn the_true_date_is_usually_inside_a_range_that_is_not_much_wider_than_the_wait() {
    let mut rng = Rng::with_seed(1);
    let (mut inside, mut told, mut widths, mut misses) = (0, 0, Vec::new(), Vec::new());
    for _ in 0..200 {
        let service = GeneratedService::random(&mut rng);
        let (capacity, truth) = service.capacity_for(rng.i64(20..90));
        let growth = Growth::of(service.points(&mut rng), Some(capacity));
        if let Some(range) = growth.ok().and_then(|growth| growth.runs_out) {
            let latest = range.latest.unwrap_or(Timestamp::MAX);
            let wait = truth.seconds_since(at(service.days * DAY));
            told += 1;
            inside += usize::from((range.earliest..=latest).contains(&truth));
            widths.push(latest.seconds_since(range.earliest) / wait);
            misses.push(range.at.seconds_since(truth).abs() / wait);
        }
    }
    let (width, miss) = (median(widths).unwrap(), median(misses).unwrap());
    println!("of 200: {told} told, {inside} inside; median width {width:.2}, miss {miss:.2}");
    // A series that gets no date counts as a miss.
    assert!(inside >= 160, "{inside} of {told}");
    assert!(width < 1.0 && miss < 0.2, "{width} {miss}");
}

#[test]
fn a_flat_series_gets_no_date() {
    let mut rng = Rng::with_seed(2);
    let mut is_dated = |_: &u32| {
        let service = GeneratedService {
            rate: 0.0,
            ..GeneratedService::random(&mut rng)
        };
        let growth = Growth::of(service.points(&mut rng), Some(200.0));
        growth.is_ok_and(|growth| growth.runs_out.is_some())
    };
    assert_eq!((0..200).filter(&mut is_dated).count(), 0);
    let constant = (0..3000).map(|step| (at(step * 900), 5.0));
    assert!(matches!(
        Growth::of(constant, Some(6.0)),
        Err(NoTrend::Flat { .. })
    ));
}

#[test]
fn one_step_of_the_level_is_no_growth() {
    let mut points = steady(0.0).points(&mut Rng::with_seed(3));
    points[20 * 96..]
        .iter_mut()
        .for_each(|point| point.1 *= 1.4);
    assert!(matches!(
        Growth::of(points, Some(300.0)),
        Err(NoTrend::Flat { .. })
    ));
}

#[test]
fn a_surge_an_outage_and_a_gap_hardly_move_the_date() {
    let service = steady(0.01);
    let (capacity, truth) = service.capacity_for(40);
    let mut points = service.points(&mut Rng::with_seed(4));
    points[39 * 96 + 50..][..8]
        .iter_mut()
        .for_each(|point| point.1 *= 20.0);
    points[35 * 96..][..96]
        .iter_mut()
        .for_each(|point| point.1 *= 0.01);
    points.drain(10 * 96 + 40..13 * 96 + 70);

    let growth = Growth::of(points, Some(capacity)).unwrap();

    let days_off = growth.runs_out.unwrap().at.seconds_since(truth) / DAY as f64;
    assert!(days_off.abs() <= 8.0, "{days_off}");
    // 7% of the first day's level, which has grown by 42%.
    assert!((growth.per_week - 0.049).abs() < 0.012, "{growth:?}");
}

#[test]
fn a_decline_never_runs_out_and_a_full_service_already_has() {
    let mut rng = Rng::with_seed(5);
    let decline = Growth::of(steady(-0.01).points(&mut rng), Some(200.0)).unwrap();
    assert!(decline.per_week < 0.0 && decline.runs_out.is_none());
    let full = Growth::of(steady(0.01).points(&mut rng), Some(100.0)).unwrap();
    assert_eq!(full.runs_out.unwrap().at, at(42 * DAY));
}

#[test]
fn two_weeks_are_enough_at_whatever_hour_they_peak() {
    for peak_hour in [1.0, 7.0, 12.0, 17.0, 23.0] {
        let service = GeneratedService {
            days: 14,
            peak_hour,
            day_noise: 0.0,
            ..steady(0.03)
        };
        let growth = Growth::of(service.points(&mut Rng::with_seed(7)), None);
        assert_eq!(growth.map(|growth| growth.days), Ok(14), "{peak_hour}");
    }
}

#[test]
fn daily_rows_will_do_and_ten_days_will_not() {
    let daily = GeneratedService {
        step: DAY,
        step_noise: 0.01,
        ..steady(0.01)
    };
    let growth = Growth::of(daily.points(&mut Rng::with_seed(6)), None).unwrap();
    assert!(
        growth.per_week > 0.03 && growth.runs_out.is_none(),
        "{growth:?}"
    );
    let short = GeneratedService {
        days: 10,
        ..steady(0.01)
    };
    let refusal = Growth::of(short.points(&mut Rng::with_seed(6)), None);
    assert_eq!(refusal, Err(NoTrend::TooShort { days: 10 }));
    assert_eq!(Growth::of([], None), Err(NoTrend::TooShort { days: 0 }));
}

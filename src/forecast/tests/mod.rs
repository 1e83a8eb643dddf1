mod disturbances;
mod groups;

use fastrand::Rng;
use proptest::prelude::*;

use super::*;
use crate::training::{NodeHistory, TrainOptions, train};
use crate::types::{Cpu, Template, TemplateCount, Timestamp};

fn cpu_window(step: i64, seconds: u32, used: f32, capacity: f32) -> Window {
    let start = Timestamp::from_seconds(step * i64::from(seconds));
    Window {
        cpu: Some(Cpu::new(used, capacity, seconds)),
        ..Window::unknown(start, seconds)
    }
}

/// A noisy load with a job that runs every twelfth step.
fn scheduled(seconds: u32, steps: std::ops::Range<i64>) -> Vec<Window> {
    let window = |step: i64| {
        let noise = Rng::with_seed(step as u64).f32();
        cpu_window(
            step,
            seconds,
            1.0 + 0.3 * noise + f32::from(step % 12 == 0),
            4.0,
        )
    };
    steps.map(window).collect()
}

fn run(forecaster: &mut Forecaster, windows: &[Window]) -> Vec<Outlook> {
    windows
        .iter()
        .map(|window| forecaster.observe(window))
        .collect()
}

/// The mean error of the next step's forecast.
fn error(outlooks: &[Outlook]) -> f64 {
    let miss = |pair: &[Outlook]| {
        (pair[0].forecasts[0].quantiles.p50 - pair[1].observed[Target::Cpu].unwrap()).abs()
    };
    outlooks.windows(2).map(miss).sum::<f64>() / (outlooks.len() - 1) as f64
}

#[test]
fn it_foresees_a_scheduled_job_and_scores_itself_truly() {
    let outlooks = run(&mut Forecaster::new(300), &scheduled(300, 0..1_500));
    let (score, error) = (outlooks[1_499].scores[0], error(&outlooks[900..]));
    // Noise alone costs 0.075, and repeating the last value 0.25.
    assert!(error < 0.085, "{error}");
    assert!(
        (score.mae - error).abs() < 0.01 && (score.last_value_mae - 0.25).abs() < 0.02,
        "{score:?}"
    );
    assert!((0.76..0.84).contains(&score.coverage), "{score:?}");
}

#[test]
fn a_peak_is_passed_about_once_in_a_hundred_times() {
    let rng = &mut Rng::with_seed(1);
    let values: Vec<f32> = (0..4_000)
        .map(|_| 1.0 - 0.2 * (1.0 - rng.f32()).ln())
        .collect();
    let mut forecaster = Forecaster::new(1);
    let mut misses = 0;
    for (step, ahead) in values.windows(6).enumerate() {
        let outlook = forecaster.observe(&cpu_window(step as i64, 1, ahead[0], 16.0));
        let peak = outlook.forecast(Target::Cpu, 5).unwrap().peak.unwrap();
        misses += u32::from(step >= 500 && ahead[1..].iter().any(|&value| f64::from(value) > peak));
    }
    assert!((10..=70).contains(&misses), "{misses} of 3,500");
}

#[test]
fn far_horizons_follow_a_sudden_shift_before_their_outcomes_arrive() {
    let rng = &mut Rng::with_seed(1);
    let mut window = |step: i64| {
        cpu_window(
            step,
            1,
            0.1 * rng.f32() + if step < 600 { 0.5 } else { 3.0 },
            4.0,
        )
    };
    let windows: Vec<_> = (0..603).map(&mut window).collect();
    let outlook = run(&mut Forecaster::new(1), &windows).pop().unwrap();
    let median = outlook.forecast(Target::Cpu, 60).unwrap().quantiles.p50;
    assert!(median > 2.8, "{median}");
}

#[test]
fn minutes_foresee_a_daily_cycle() {
    let load = |minute: i64| if minute % 1_440 < 600 { 1.0 } else { 3.0 };
    let window = |step: i64| {
        cpu_window(
            step,
            60,
            load(step) + 0.1 * Rng::with_seed(step as u64).f32(),
            4.0,
        )
    };
    // It stops half an hour before the fourth day's rise.
    let windows: Vec<_> = (0..3 * 1_440 + 570).map(window).collect();
    let outlook = run(&mut Forecaster::new(60), &windows).pop().unwrap();
    let [soon, later] = [900, 3_600].map(|seconds| outlook.forecast(Target::Cpu, seconds).unwrap());
    assert!(
        soon.quantiles.p50 < 1.3 && later.quantiles.p50 > 2.5,
        "{soon:?} {later:?}"
    );
}

#[test]
fn a_rise_that_comes_every_day_is_foreseen_whole_after_a_calm_night() {
    for noise in [0.0, 0.002] {
        let window = |step: i64| {
            let load = if (600..720).contains(&(step % 1_440)) {
                3.0
            } else {
                1.0
            };
            cpu_window(
                step,
                60,
                load + noise * Rng::with_seed(step as u64).f32(),
                4.0,
            )
        };
        let windows: Vec<_> = (0..4 * 1_440 + 570).map(window).collect();
        let outlook = run(&mut Forecaster::new(60), &windows).pop().unwrap();
        let median = |seconds| {
            outlook
                .forecast(Target::Cpu, seconds)
                .unwrap()
                .quantiles
                .p50
        };
        assert!(
            median(900) < 1.3 && (median(3_600) - 3.0).abs() < 0.05,
            "{outlook:?}"
        );
    }
}

#[test]
fn skimmed_windows_teach_the_minutes_as_much_as_observed_ones() {
    let windows = scheduled(20, 0..90);
    let [whole, skimmed] = [0, 80].map(|count| {
        let mut forecaster = Forecaster::new(20);
        windows[..count]
            .iter()
            .for_each(|window| forecaster.skim(window));
        let outlook = run(&mut forecaster, &windows[count..]).pop().unwrap();
        outlook.forecast(Target::Cpu, 900).unwrap().quantiles
    });
    assert_eq!(whole, skimmed);
}

#[test]
fn a_constant_is_forecast_exactly() {
    for value in [0.0, 0.3] {
        let windows: Vec<_> = (0..200)
            .map(|step| cpu_window(step, 1, value, 1.0))
            .collect();
        let outlooks = run(&mut Forecaster::new(1), &windows);
        assert_eq!(outlooks[199].forecasts.len(), HORIZONS_SECONDS.len());
        for forecast in outlooks.iter().flat_map(|outlook| &outlook.forecasts) {
            let quantiles = forecast.quantiles;
            let said = [
                quantiles.p10,
                quantiles.p50,
                quantiles.p90,
                forecast.peak.unwrap(),
            ];
            assert_eq!(said, [f64::from(value); 4], "{forecast:?}");
        }
    }
}

#[test]
fn a_gap_keeps_the_phase_and_a_long_one_ends_the_forecasts() {
    let mut forecaster = Forecaster::new(300);
    run(&mut forecaster, &scheduled(300, 0..600));
    let error = error(&run(&mut forecaster, &scheduled(300, 605..640)));
    assert!(error < 0.12, "{error}");

    let blank = |step: i64| Window::unknown(Timestamp::from_seconds(step * 300), 300);
    let outlooks = run(&mut forecaster, &(640..720).map(blank).collect::<Vec<_>>());
    assert!(!outlooks[0].forecasts.is_empty() && outlooks[79].forecasts.is_empty());
    run(&mut forecaster, &scheduled(300, 9_000..9_002));
    assert!(!forecaster.is_warm());
}

fn fixture(version: u8) -> String {
    let root = env!("CARGO_MANIFEST_DIR");
    format!("{root}/tests/fixtures/forecaster-v{version}.zst")
}

/// `TAILCAST_WRITE_FIXTURE=1` writes the file of the present version anew.
#[test]
fn saved_state_of_any_version_spares_a_restart_the_learning() {
    let mut first = Forecaster::new(300);
    run(&mut first, &scheduled(300, 0..400));
    if std::env::var_os("TAILCAST_WRITE_FIXTURE").is_some() {
        let packed = zstd::encode_all(&first.save()[..], 19).unwrap();
        std::fs::write(fixture(state::VERSION), packed).unwrap();
    }
    let read = |version| zstd::decode_all(std::fs::File::open(fixture(version)).unwrap()).unwrap();
    let later = scheduled(300, 402..440);
    let afresh = error(&run(&mut Forecaster::new(300), &later));
    for saved in (1..=state::VERSION).map(read).chain([first.save()]) {
        let mut restarted = Forecaster::new(300);
        restarted.restore(&saved).unwrap();
        assert!(restarted.is_warm());
        let restored = error(&run(&mut restarted, &later));
        assert!(restored < 0.7 * afresh, "{restored} against {afresh}");
    }
}

#[test]
fn state_with_other_horizons_on_any_scale_is_refused() {
    let saved = Forecaster::new(1).save();
    let without_an_hour = &HORIZONS_SECONDS[..6];
    let mut other = Forecaster::new(1);
    other.learned.scales = TimeScales::new(1, without_an_hour, Effort::Full);
    assert_eq!(other.restore(&saved), Err(RestoreError::Settings));
    other.learned.scales = TimeScales::new(1, &HORIZONS_SECONDS[..4], Effort::Full);
    assert_eq!(other.restore(&saved), Err(RestoreError::Settings));
}

#[test]
fn unsuitable_state_is_refused() {
    let mut forecaster = Forecaster::new(300);
    run(&mut forecaster, &scheduled(300, 0..5));
    let saved = forecaster.save();
    let with = |at: usize, byte: u8| [&saved[..at], &[byte], &saved[at + 1..]].concat();
    assert_eq!(
        forecaster.restore(&with(0, 99)),
        Err(RestoreError::Version(99))
    );
    for damaged in [&with(500, !saved[500]), &saved[..100], &saved[..3], &[]] {
        assert_eq!(forecaster.restore(damaged), Err(RestoreError::Damaged));
    }
    assert_eq!(
        Forecaster::new(60).restore(&saved),
        Err(RestoreError::Settings)
    );
    assert_eq!(forecaster.save(), saved);
}

#[test]
fn a_model_that_arrives_late_says_what_it_would_have_said_from_the_start() {
    let windows = scheduled(300, 0..400);
    let options = TrainOptions {
        effort: 0.02,
        horizons: vec![1],
        ..TrainOptions::default()
    };
    let history = NodeHistory {
        windows: windows[..300].to_vec(),
    };
    let model = Arc::new(train(&[history], &options, &|_| {}).unwrap());
    let [early, late] = [0, 380].map(|arrival| {
        let mut forecaster = Forecaster::new(300);
        run(&mut forecaster, &windows[..arrival]);
        forecaster.set_model(Some(model.clone()));
        let outlook = run(&mut forecaster, &windows[arrival..]).pop().unwrap();
        let members = forecaster.members(&outlook.forecasts[0]).unwrap();
        [Member::Lstm, Member::Cgp].map(|member| members.vote(member).unwrap())
    });
    assert_eq!(early, late);
}

fn wild_value() -> impl Strategy<Value = f32> {
    let odd = [
        0.0,
        -1.0,
        1e-42,
        1e-12,
        1e12,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ];
    prop_oneof![4 => 0.0f32..4.0, 1 => proptest::sample::select(odd.to_vec())]
}

/// With the seconds since the window before, which may be negative.
fn wild_window() -> impl Strategy<Value = (i64, Window)> {
    let step = prop_oneof![20 => Just(1i64), 1 => -100i64..200, 1 => Just(1_000_000_000)];
    let cpu = proptest::option::weighted(
        0.9,
        (wild_value(), prop_oneof![9 => Just(4.0), 1 => wild_value()]),
    );
    let served = prop_oneof![9 => 0u32..50, 1 => Just(u32::MAX)];
    let log = (
        proptest::bool::weighted(0.9),
        served,
        any::<u64>(),
        0u64..60,
    );
    (step, cpu, log).prop_map(|(step, cpu, (is_logged, served, bytes, errors))| {
        let window = Window {
            logged_seconds: is_logged.into(),
            templates: vec![TemplateCount {
                template: Template::new("GET /"),
                served,
                rejected: 0,
            }],
            bytes: Some(bytes >> (bytes % 64)),
            errors: Some(errors.min(served.into())),
            cpu: cpu.map(|(used, capacity)| Cpu::new(used, capacity, 1)),
            ..Window::unknown(Timestamp::default(), 1)
        };
        (step, window)
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        max_shrink_iters: 200,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn quantiles_are_ordered_finite_and_in_range(windows in prop::collection::vec(wild_window(), 1..200)) {
        let (mut forecasters, mut start) = ([Forecaster::new(1), Forecaster::light(1)], Timestamp::default());
        for (step, window) in windows {
            start = start.plus_seconds(step);
            let window = Window { start, ..window };
            for outlook in forecasters.each_mut().map(|forecaster| forecaster.observe(&window)) {
                for forecast in &outlook.forecasts {
                    let ceiling = match forecast.target {
                        Target::Cpu => outlook.capacity.filter(|&capacity| capacity > 0.0),
                        Target::ErrorRate => Some(1.0),
                        _ => None,
                    };
                    let quantiles = forecast.quantiles;
                    let peak = forecast.peak.unwrap_or(quantiles.p90);
                    let chain = [0.0, quantiles.p10, quantiles.p50, quantiles.p90, peak, ceiling.unwrap_or(f64::MAX)];
                    prop_assert!(chain.is_sorted(), "{forecast:?} under {ceiling:?}");
                }
                let scores = outlook.scores.iter().flat_map(|score| [score.mae, score.last_value_mae]);
                let figures = [outlook.estimate[Target::Cpu], outlook.demand, outlook.unexplained_cpu];
                prop_assert!(scores.chain(figures.into_iter().flatten()).all(f64::is_finite), "{outlook:?}");
            }
        }
    }
}

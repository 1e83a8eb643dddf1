use super::*;
use crate::types::{Cpu, Template, TemplateCount, Timestamp};

/// Ten-second windows of a server whose CPU follows its requests.
fn recording(count: i64) -> Vec<Window> {
    let rng = &mut fastrand::Rng::with_seed(1);
    let window = |step: i64| {
        let served = 200 + rng.u32(..100) + 10 * (step % 20) as u32;
        Window {
            logged_seconds: 10,
            templates: vec![TemplateCount {
                template: Template::new("GET /"),
                served,
                rejected: 0,
            }],
            cpu: Some(Cpu::new(served as f32 / 1e3 + 0.02 * rng.f32(), 1.0, 10)),
            ..Window::unknown(Timestamp::from_seconds(step * 10), 10)
        }
    };
    (0..count).map(window).collect()
}

fn outcomes(
    windows: &[Window],
    plan: &BacktestPlan,
    model: Option<Arc<Model>>,
) -> (Vec<Outcome>, Vec<ScoreRow>) {
    let mut outcomes = Vec::new();
    let rows = replay(windows, plan, model, &|_| {}, &mut |outcome| {
        outcomes.push(*outcome);
        Ok(())
    });
    (outcomes, rows.unwrap())
}

#[test]
fn it_scores_what_a_live_forecaster_says_of_each_test_window_and_minute() {
    let windows = recording(300);
    let plan = BacktestPlan::new(&windows, 0.6, &[0, 1, 2, 6, 30], false).unwrap();
    let options = TrainOptions {
        effort: 0.02,
        ..TrainOptions::default()
    };
    let model = fit(&windows, &plan, options, &|_| {}).unwrap();
    assert_eq!(
        model.as_ref().unwrap().summary().last,
        windows[180 - 6].start
    );

    let (mut live, mut said) = (Forecaster::new(10), Vec::new());
    for window in &windows {
        if window.start == windows[180 - 6].start {
            live.set_model(model.clone());
        }
        said.extend(live.observe(window).forecasts);
    }
    let (outcomes, rows) = outcomes(&windows, &plan, model);
    let minutes = Window::roll_up(&windows, 60);
    for outcome in outcomes
        .iter()
        .filter(|outcome| outcome.model == Candidate::Ensemble && outcome.horizon > 0)
    {
        let key = (outcome.target, outcome.horizon * 10, outcome.at);
        let forecast = said
            .iter()
            .find(|said| (said.target, said.horizon_seconds, said.at) == key);
        assert_eq!(forecast.unwrap().quantiles, outcome.quantiles);
        let scale = if outcome.horizon == 30 {
            &minutes
        } else {
            &windows
        };
        let window = scale
            .iter()
            .find(|window| window.start == outcome.at)
            .unwrap();
        assert_eq!(
            window.value(outcome.target).unwrap() as f32,
            outcome.actual as f32
        );
    }
    assert!(
        rows.iter().any(|row| row.horizon == 30)
            && rows.iter().any(|row| row.model.to_string() == "cgp")
    );
    assert!(
        rows.iter()
            .all(|row| row.count == if row.horizon == 30 { 20 } else { 120 }),
        "{rows:?}"
    );
}

#[test]
fn the_last_values_scores_match_a_sum_by_hand() {
    let mut windows = recording(8);
    for (window, used) in windows
        .iter_mut()
        .zip([1.0, 2.0, 1.0, 2.0, 1.0, 1.0, 4.0, 3.0])
    {
        window.cpu = Some(Cpu::new(used, 8.0, 10));
    }
    let plan = BacktestPlan::new(&windows, 0.625, &[1], false).unwrap();
    let (_, rows) = outcomes(&windows, &plan, None);
    // The training errors make a band of ±1, and the test errors are 0, 3 and -1.
    let row = rows
        .iter()
        .find(|row| row.model == Candidate::LAST_VALUE)
        .unwrap();
    assert_eq!(
        [row.mae, row.mse, row.coverage],
        [4.0 / 3.0, 10.0 / 3.0, 2.0 / 3.0]
    );
    assert!(
        (row.pinball - (0.2 + 3.7 + 0.7) / 9.0).abs() < 1e-9,
        "{row:?}"
    );
}

#[test]
fn quarters_score_what_a_groups_forecaster_says_of_its_days_also_across_a_gap() {
    let rng = &mut fastrand::Rng::with_seed(1);
    let window = |step: i64| Window {
        cpu: Some(Cpu::new((step % 96) as f32 + rng.f32(), 200.0, 900)),
        ..Window::unknown(Timestamp::from_seconds(step * 900), 900)
    };
    let windows: Vec<Window> = (0..400).chain(550..600).map(window).collect();
    let plan = BacktestPlan::new(&windows, 0.8, &[4, 96, 192], false).unwrap();
    assert!(!plan.uses_networks());
    let (outcomes, rows) = outcomes(&windows, &plan, None);
    assert!(
        rows.len() == 6 && rows.iter().all(|row| row.count == 90),
        "{rows:?}"
    );

    let mut group = Forecaster::for_group(1, jiff::tz::TimeZone::UTC);
    group.warm(&windows[..380].iter().map(Total::of).collect::<Vec<_>>());
    let days = group.days_ahead(windows[380].start).unwrap();
    for horizon in [4, 192] {
        let row = days.forecasts[horizon as usize - 1];
        let key = (row.at, horizon, Candidate::Ensemble);
        let scored = outcomes.iter().find(|o| (o.at, o.horizon, o.model) == key);
        assert_eq!(scored.unwrap().quantiles, row.quantiles);
    }
}

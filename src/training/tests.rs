use fastrand::Rng;

use super::*;
use crate::costs::{Account, NodeCosts};
use crate::model::{Network, Replay};
use crate::nn::lstm::Engine;
use crate::types::Target::{self, Requests};
use crate::types::{Cpu, Latency, Template, TemplateCount, Timestamp};

const COSTS: [(&str, f32); 3] = [
    ("GET /", 0.002),
    ("GET /items/{id}", 0.01),
    ("GET /?s=", 0.04),
];
const IDLE: f32 = 0.05;

/// A simulated server whose CPU follows from `COSTS`, with a burst every ten seconds.
#[derive(Clone, Copy)]
struct Server {
    seed: u64,
    load: f32,
    slowness: f32,
    capacity: f32,
}

const SERVER: Server = Server {
    seed: 1,
    load: 1.0,
    slowness: 1.0,
    capacity: 4.0,
};

impl Server {
    fn history(self, seconds: i64) -> NodeHistory {
        let rng = &mut Rng::with_seed(self.seed);
        let templates = COSTS.map(|(text, cost)| (Template::new(text), cost));
        let window = |second| {
            let mut window = Window::unknown(Timestamp::from_seconds(second), 1);
            let mut used = IDLE + 0.02 * (rng.f32() - 0.5);
            for (template, cost) in &templates {
                let burst = if second % 10 == 0 { 30.0 } else { 0.0 };
                let served = (self.load * (5.0 + burst + 10.0 * rng.f32())) as u32;
                window.templates.push(TemplateCount {
                    template: template.clone(),
                    served,
                    rejected: 0,
                });
                used += cost * served as f32;
            }
            window.sort_templates();
            window.logged_seconds = 1;
            window.cpu = Some(Cpu::new(
                (used * self.slowness).min(self.capacity),
                self.capacity,
                1,
            ));
            window
        };
        NodeHistory {
            windows: (0..seconds).map(window).collect(),
        }
    }
}

fn series(values: impl IntoIterator<Item = f32>) -> NodeHistory {
    let window = |(value, step)| Window {
        cpu: Some(Cpu::new(value, f32::INFINITY, 300)),
        ..Window::unknown(Timestamp::from_seconds(step * 300), 300)
    };
    NodeHistory {
        windows: values.into_iter().zip(0i64..).map(window).collect(),
    }
}

fn trained(histories: &[NodeHistory], preset: Preset, effort: f64) -> Arc<Model> {
    let options = TrainOptions {
        preset,
        effort,
        horizons: vec![1, 5],
        ..Default::default()
    };
    Arc::new(train(histories, &options, &|_| {}).unwrap())
}

#[track_caller]
fn assert_true_costs(model: &Model) {
    for (text, cost) in COSTS {
        let found = model.prices().unwrap().of(&Template::new(text));
        assert!(
            (found / f64::from(cost) - 1.0).abs() < 0.1,
            "{text} costs {found}"
        );
    }
}

/// What the model's own prices make of a window.
fn account(model: &Model, window: &Window) -> Account {
    let mut costs = NodeCosts::default();
    costs.set_prices(model.prices());
    costs.observe(window).unwrap()
}

/// MAE over the last value's.
fn error_ratio(
    model: &Arc<Model>,
    history: &NodeHistory,
    network: Network,
    target: Target,
    horizon: usize,
) -> f64 {
    let mut replay = Replay::new(model.clone());
    let (mut ours, mut last_value) = (0.0, 0.0);
    for (index, windows) in history.windows.windows(horizon + 1).enumerate() {
        let runner = replay.observe(&windows[0]);
        if index >= 50 {
            let actual = windows[horizon].value(target).unwrap();
            ours += (runner.predict(network, target, horizon as u32).unwrap().p50 - actual).abs();
            last_value += (history.windows[index - usize::from(horizon == 0)]
                .value(target)
                .unwrap()
                - actual)
                .abs();
        }
    }
    ours / last_value
}

#[test]
fn ten_minutes_teach_networks_that_hold_at_fifty_times_the_traffic() {
    let model = trained(&[SERVER.history(600)], Preset::Default, 0.2);
    assert_true_costs(&model);
    for load in [1.0, 50.0] {
        let later = Server {
            seed: 2,
            load,
            capacity: 1000.0,
            ..SERVER
        }
        .history(150);
        for network in Network::ALL {
            let ratio = error_ratio(&model, &later, network, Requests, 1);
            assert!(ratio < 0.5, "{network:?} at load {load}: {ratio}");
        }
        assert!(error_ratio(&model, &later, Network::Lstm, Target::Cpu, 0) < 0.1);
    }
    let rows = &model.summary().validation;
    assert!(
        rows.len() == 13 && rows.iter().all(|row| row.mae < row.last_value_mae),
        "{rows:?}"
    );
}

#[test]
fn saturation_lowers_no_cost_and_demand_goes_past_it() {
    let history = Server {
        capacity: 1.0,
        ..SERVER
    }
    .history(300);
    let model = Arc::new(fit_costs(std::slice::from_ref(&history)).unwrap());
    assert_true_costs(&model);

    let mut window = history.windows[1].clone();
    window.templates = vec![TemplateCount {
        template: Template::new("GET /?s="),
        served: 50,
        rejected: 50,
    }];
    let Account { estimate, demand } = account(&model, &window);
    assert!((estimate - 2.05).abs() < 0.1 && (demand - 4.05).abs() < 0.2);
    let mut forecaster = crate::forecast::Forecaster::new(1);
    forecaster.set_model(Some(model));
    assert_eq!(forecaster.observe(&window).estimate[Target::Cpu], Some(1.0));
}

#[test]
fn an_unseen_template_costs_what_the_mean_request_does() {
    let history = SERVER.history(200);
    let model = Arc::new(fit_costs(std::slice::from_ref(&history)).unwrap());
    let mut replay = Replay::new(model.clone());
    let mut window = history.windows[1].clone();
    let (known_cost, served) = (account(&model, &window).demand, window.requests() as u32);
    assert_eq!(replay.observe(&window).unknown_share(), 0.0);

    window.templates.push(TemplateCount {
        template: Template::new("POST /new"),
        served,
        rejected: 0,
    });
    assert_eq!(replay.observe(&window).unknown_share(), 0.5);
    let each = (account(&model, &window).demand - known_cost) / f64::from(served);
    assert!((0.015..0.022).contains(&each), "{each}");
}

#[test]
fn nodes_of_any_size_and_speed_give_the_median_nodes_costs() {
    let nodes = [(1, 1.0, 1.0, 4.0), (2, 8.0, 0.6, 64.0), (3, 0.5, 1.8, 2.0)];
    let mut histories = nodes.map(|(seed, load, slowness, capacity)| {
        Server {
            seed,
            load,
            slowness,
            capacity,
        }
        .history(300)
    });
    histories[1].windows.drain(100..170);
    histories[2].windows.reverse();
    let model = fit_costs(&histories).unwrap();
    assert_eq!(
        (model.summary().nodes, model.summary().excluded_nodes),
        (3, 0)
    );
    assert_true_costs(&model);
}

#[test]
fn each_node_of_a_mixed_group_publishes_its_own_demand_and_no_drift() {
    let histories = [(1, 0.5), (2, 1.0), (3, 1.9)].map(|(seed, slowness)| {
        Server {
            seed,
            slowness,
            capacity: 16.0,
            ..SERVER
        }
        .history(180)
    });
    let model = Arc::new(fit_costs(&histories).unwrap());
    for history in &histories {
        let mut forecaster = crate::forecast::Forecaster::new(1);
        forecaster.set_model(Some(model.clone()));
        let outlooks = history
            .windows
            .iter()
            .map(|window| forecaster.observe(window));
        let last = outlooks.reduce(|_, later| later).unwrap();
        let used = last.observed[Target::Cpu].unwrap();
        assert!((last.demand.unwrap() / used - 1.0).abs() < 0.05, "{last:?}");
        assert!(
            last.unexplained_cpu.unwrap().abs() < 0.02 * used,
            "{last:?}"
        );
        assert!((last.drift.unwrap().cost_ratio.unwrap() - 1.0).abs() < 0.02);
    }
}

#[test]
fn one_lying_node_is_left_out_and_changes_no_cost() {
    let lies: [fn(&mut Window, &mut Rng); 5] = [
        |window, rng| window.cpu = Some(Cpu::new(3.0 * rng.f32(), 4.0, 1)),
        |window, _| window.cpu = Some(Cpu::new(1e15, f32::INFINITY, 1)),
        |window, _| window.cpu = Some(Cpu::new(0.0, 4.0, 1)),
        |window, rng| window.templates[0].served = rng.u32(..),
        |window, rng| {
            let flood = (0..40).map(|_| Template::new(&format!("GET /{}", rng.u32(..2000))));
            window.templates.extend(flood.map(|template| TemplateCount {
                template,
                served: 1000,
                rejected: 0,
            }));
        },
    ];
    for (index, lie) in lies.into_iter().enumerate() {
        let mut histories = [1, 2, 3].map(|seed| Server { seed, ..SERVER }.history(200));
        let rng = &mut Rng::with_seed(1);
        histories[1]
            .windows
            .iter_mut()
            .for_each(|window| lie(window, rng));
        let model = fit_costs(&histories).unwrap();
        assert_eq!(
            (model.summary().excluded_nodes, model.vocabulary().len()),
            (1, 3),
            "lie {index}"
        );
        assert_true_costs(&model);
    }
}

#[test]
fn routes_merge_across_nodes_but_one_node_cannot_fold_the_others() {
    let add = |history: &mut NodeHistory, text: &str, served| {
        for window in &mut history.windows {
            window.templates.push(TemplateCount {
                template: Template::new(text),
                served,
                rejected: 0,
            });
        }
    };
    let mut histories = [1, 2, 3].map(|seed| Server { seed, ..SERVER }.history(120));
    for history in &mut histories {
        history
            .windows
            .iter_mut()
            .for_each(|window| window.cpu = None);
        add(history, "GET /tag/*", 5);
        add(history, "GET /api/rare", 1);
    }
    add(&mut histories[0], "GET /tag/rust", 1);
    add(&mut histories[2], "GET /api/*", 1_000_000);

    let model = trained(&histories, Preset::Default, 0.001);
    let slot = |text| {
        model
            .contents()
            .layout
            .vocabulary
            .slot(Template::new(text).id())
            .unwrap()
    };
    assert_eq!(slot("GET /tag/rust"), slot("GET /tag/*"));
    assert_ne!(slot("GET /api/rare"), slot("GET /api/*"));

    add(&mut histories[1], "GET /tag/learned-later", 3);
    let mut replay = Replay::new(model);
    let runner = replay.observe(&histories[1].windows[0]);
    assert_eq!(runner.unknown_share(), 0.0);
}

#[test]
fn a_node_with_wild_figures_does_not_spoil_the_others_forecasts() {
    let mut histories = [1, 2, 3].map(|seed| Server { seed, ..SERVER }.history(250));
    let rng = &mut Rng::with_seed(1);
    for window in &mut histories[2].windows {
        // With no CPU figure it cannot be caught out.
        window.cpu = None;
        window.templates[0].served = rng.u32(..) >> rng.u32(..32);
    }
    let model = trained(&histories, Preset::Default, 0.2);
    let later = Server { seed: 9, ..SERVER }.history(150);
    assert!(error_ratio(&model, &later, Network::Lstm, Requests, 1) < 0.6);
}

#[test]
fn a_long_history_with_many_templates_is_sampled() {
    let mut history = SERVER.history(60_000);
    for (index, window) in history.windows.iter_mut().enumerate() {
        let template = Template::new(&format!("select {index}"));
        window.templates.push(TemplateCount {
            template,
            served: 1,
            rejected: 0,
        });
    }
    let model = trained(&[history], Preset::Default, 0.001);
    assert!((19_000..=20_000).contains(&model.summary().windows));
    assert_eq!(
        (
            model.vocabulary().len(),
            model.prices().unwrap().list().count()
        ),
        (16_384, 3)
    );
    assert_true_costs(&model);
}

#[test]
fn a_seed_repeats_a_model_on_any_number_of_threads() {
    let histories = [SERVER.history(150)];
    let version = |preset, seed, threads| {
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap();
        let options = TrainOptions {
            preset,
            seed,
            effort: 0.005,
            ..Default::default()
        };
        pool.install(|| train(&histories, &options, &|_| {}))
            .unwrap()
            .version()
            .to_owned()
    };
    for preset in [Preset::Default, Preset::Published] {
        assert_eq!(version(preset, 1, 1), version(preset, 1, 3));
    }
}

#[test]
fn an_estimate_reads_nothing_but_the_requests() {
    let history = SERVER.history(150);
    for preset in [Preset::Default, Preset::Published] {
        let model = trained(std::slice::from_ref(&history), preset, 0.02);
        let (mut sighted, mut blind) = (Replay::new(model.clone()), Replay::new(model));
        for window in &history.windows[..40] {
            let sighted = sighted.observe(window);
            let blind = blind.observe(&Window {
                cpu: None,
                ..window.clone()
            });
            let estimate = sighted.predict(Network::Lstm, Target::Cpu, 0);
            assert!(estimate.is_some() && estimate == blind.predict(Network::Lstm, Target::Cpu, 0));
        }
    }
}

#[test]
fn odd_series_train_and_give_ordered_finite_quantiles() {
    let wild = [
        f32::NAN,
        0.0,
        1e17,
        -3.0,
        f32::INFINITY,
        1e-30,
        f32::MAX,
        2.0,
    ];
    let shapes: [&[f32]; 3] = [&[0.0], &[0.7], &wild];
    for (shape, preset) in shapes
        .into_iter()
        .flat_map(|shape| [(shape, Preset::Default), (shape, Preset::Published)])
    {
        let model = trained(
            &[series(shape.iter().copied().cycle().take(200))],
            preset,
            0.005,
        );
        let mut replay = Replay::new(model);
        for window in &series([0.7].into_iter().chain(wild).cycle().take(40)).windows {
            let runner = replay.observe(window);
            for network in Network::ALL {
                let found = runner.predict(network, Target::Cpu, 1).unwrap();
                assert!(
                    0.0 <= found.p10
                        && found.p10 <= found.p50
                        && found.p50 <= found.p90
                        && found.p90.is_finite()
                );
                assert_eq!(runner.predict(network, Target::Cpu, 0), None);
                assert_eq!(runner.predict(network, Requests, 1), None);
            }
        }
    }
}

#[test]
fn too_little_history_says_what_is_missing() {
    for histories in [vec![], vec![SERVER.history(119)]] {
        let error = train(&histories, &TrainOptions::default(), &|_| {}).unwrap_err();
        assert!(
            error.to_string().contains("at least 120 windows"),
            "{error}"
        );
    }
    let error = fit_costs(&[series([1.0; 50])]).unwrap_err();
    assert!(
        error.to_string().contains("both requests and CPU"),
        "{error}"
    );
}

#[test]
fn the_holdout_test_prefers_true_prices_however_little_the_networks_learned() {
    let good = trained(&[SERVER.history(300)], Preset::Default, 0.001);
    let all_too_low = Server {
        slowness: 0.4,
        ..SERVER
    }
    .history(300);
    let mut swapped = SERVER.history(300);
    for window in &mut swapped.windows {
        let counts = &mut window.templates;
        (counts[0].served, counts[1].served) = (counts[1].served, counts[0].served);
    }
    let compare = |candidate: &_, current: &_, from| {
        let nodes = [(5, 0.5), (6, 1.0), (7, 1.9)].map(|(seed, slowness)| holdout::Holdout {
            history: Server {
                seed,
                slowness,
                capacity: 16.0,
                ..SERVER
            }
            .history(200),
            from: Timestamp::from_seconds(from),
        });
        holdout::compare(candidate, current, &nodes)
    };
    for history in [all_too_low, swapped] {
        let stale = trained(&[history], Preset::Default, 0.1);
        let (candidate, current) = compare(&good, &stale, 100).unwrap();
        assert!(candidate < 0.95 * current, "{candidate} against {current}");
        assert_eq!(compare(&good, &stale, 195), None);
    }
}

#[test]
fn the_gpus_training_code_run_on_the_cpu_finds_the_kernels_weights() {
    let histories = [SERVER.history(150)];
    let options = TrainOptions {
        effort: 0.03,
        ..Default::default()
    };
    let (sample, contents) = prepare(&histories, &options).unwrap();
    let dataset = Dataset::new(&sample, &contents.layout);
    let [kernels, tensors] =
        [Engine::Kernels, Engine::Candle(candle_core::Device::Cpu)].map(|engine| {
            let progress = Progress::new(&|_| {}, 1);
            lstm::fit(&dataset, LstmRole::Forecast, &options, &engine, &progress)
                .unwrap()
                .net
        });
    let mut untrained = kernels.clone();
    untrained.zero_output_layer();
    assert_ne!(kernels, untrained);
    let gaps = kernels
        .weights()
        .iter()
        .zip(tensors.weights())
        .map(|(a, b)| (a - b).abs());
    assert!(crate::stats::mean(gaps).unwrap() < 1e-5);
}

#[test]
fn summed_latency_corrects_the_estimate_whatever_the_cpus_unit() {
    for unit in [1.0, 100.0] {
        let mut history = SERVER.history(300);
        let rng = &mut Rng::with_seed(4);
        for window in &mut history.windows {
            // The same requests take more work in some seconds, and queue on two shared cores.
            let used = (window.cpu.unwrap().used * (0.3 + 0.4 * rng.f32())).min(1.9);
            window.cpu = Some(Cpu::new(used * unit, 2.0 * unit, 1));
            let sum_micros = (1e6 * used / (1.0 - used / 2.0)) as u64;
            window.latency = Some(Latency {
                sum_micros,
                buckets: Vec::new(),
            });
        }
        let model = fit_costs(std::slice::from_ref(&history)).unwrap();
        let (mut with_latency, mut without) = (0.0, 0.0);
        for window in &history.windows {
            let Account { estimate, demand } = account(&model, window);
            let used = window.value(Target::Cpu).unwrap();
            with_latency += (estimate - used).abs();
            without += (demand - used).abs();
        }
        assert!(
            with_latency < 0.2 * without,
            "{with_latency} against {without}"
        );
    }
}

use std::sync::Arc;

use fastrand::Rng;

use super::features::{Basis, Frame};
use super::predictors::{Band, TrainedCgp};
use super::preset::CGP_LAGS;
use super::*;
use crate::costs::NodeCosts;
use crate::nn::Device;
use crate::nn::lstm::Engine;
use crate::types::{Cpu, Latency, Target, TemplateCount, Timestamp, Window};

/// From the demo's recording, with narrow LSTMs to keep it small.
const FIXTURE: &[u8] = include_bytes!("../../tests/fixtures/model-v1.model");
/// The magic, the format and the checksum.
const HEADER: usize = 44;

/// Runs a model over twenty made-up windows of its own commonest templates.
fn cpu_answers(model: Model) -> [Option<f64>; 5] {
    let templates: Vec<_> = model.vocabulary().iter().take(8).cloned().collect();
    let mut costs = NodeCosts::default();
    costs.set_prices(model.prices());
    let (mut replay, mut answers) = (Replay::new(Arc::new(model)), [None; 5]);
    for second in 0..20u32 {
        let count = |(template, index): (_, u32)| TemplateCount {
            template: Clone::clone(template),
            served: 2 + (second * index) % 5,
            rejected: 0,
        };
        let mut window = Window {
            logged_seconds: 1,
            templates: templates.iter().zip(1..).map(count).collect(),
            latency: Some(Latency {
                sum_micros: 400_000,
                buckets: vec![(Latency::bucket(12_000), 32)],
            }),
            cpu: Some(Cpu::new(0.2 + 0.05 * (second % 4) as f32, 1.0, 1)),
            ..Window::unknown(Timestamp::from_seconds(second.into()), 1)
        };
        window.sort_templates();
        let runner = replay.observe(&window);
        let median = |network, horizon| Some(runner.predict(network, Target::Cpu, horizon)?.p50);
        // With no CPU to learn a gain from, the costs are the model's own.
        let account = costs.observe(&Window {
            cpu: None,
            ..window
        });
        answers = [
            account.map(|account| account.estimate),
            median(Network::Lstm, 0),
            median(Network::Lstm, 1),
            median(Network::HistoryLstm, 1),
            median(Network::Cgp, 1),
        ];
    }
    answers
}

#[track_caller]
fn assert_fixtures_answers(model: Model) {
    let found = cpu_answers(model);
    let found = found.map(Option::unwrap);
    let are_within = |expected: [f64; 5], gap: f64| {
        let mut pairs = found.iter().zip(expected);
        pairs.all(|(found, expected)| (found - expected).abs() < gap)
    };
    assert!(
        are_within([0.51779, 0.51609, 0.27740, 0.28345, 0.28073], 1e-4),
        "{found:?}"
    );
    // What 0.1.0 said, whose networks read averages of slightly other lengths.
    assert!(
        are_within([0.51779, 0.51609, 0.27966, 0.28584, 0.28392], 0.004),
        "{found:?}"
    );
}

/// If this fails, stored models have changed their meaning, and the format needs a new number.
#[test]
fn a_stored_model_opens_and_predicts_what_it_did() {
    let model = Model::from_bytes(FIXTURE).unwrap();
    assert!(model.to_bytes() == FIXTURE);
    assert_fixtures_answers(model);
}

#[test]
fn the_gpus_inference_code_run_on_the_cpu_predicts_the_same() {
    let mut model = Model::from_bytes(FIXTURE).unwrap();
    model.engine = Engine::Candle(candle_core::Device::Cpu);
    assert_fixtures_answers(model);
}

#[test]
#[ignore = "needs a GPU and --features cuda"]
fn a_model_predicts_the_same_on_a_gpu() {
    assert_fixtures_answers(
        Model::from_bytes(FIXTURE)
            .unwrap()
            .on(Device::Cuda)
            .unwrap(),
    );
}

#[test]
fn a_damaged_file_is_refused_with_the_reason() {
    let changed = |at: usize| {
        let mut bytes = FIXTURE.to_vec();
        bytes[at] ^= 2;
        bytes
    };
    let cases = [
        (Vec::new(), "not a tailcast model"),
        (changed(0), "not a tailcast model"),
        (changed(8), "has format 3"),
        (changed(FIXTURE.len() / 2), "checksum"),
        (FIXTURE[..20].to_vec(), "cut short"),
        (FIXTURE[..FIXTURE.len() - 1].to_vec(), "cut short"),
        ([FIXTURE, b"\n"].concat(), "checksum"),
        ([FIXTURE, &vec![0; MAX_MODEL_BYTES]].concat(), "over 32 MiB"),
        (file::seal(&FIXTURE[HEADER..FIXTURE.len() - 4]), "malformed"),
    ];
    assert!(
        Model::from_bytes(&changed(8))
            .unwrap_err()
            .is::<NewerModel>()
    );
    for (bytes, reason) in cases {
        let error = Model::from_bytes(&bytes).unwrap_err().to_string();
        assert!(error.contains(reason), "{error} does not say {reason}");
    }
}

#[test]
fn contents_that_cannot_run_are_refused_despite_a_good_checksum() {
    let faults: [fn(&mut Contents); 6] = [
        |contents| contents.lstms[0].net.weights_mut()[7] = f32::NAN,
        |contents| contents.lstms.reverse(),
        |contents| contents.layout.horizons.push(9),
        |contents| contents.layout.scales[0].change = 0.0,
        |contents| {
            contents
                .layout
                .costs
                .as_mut()
                .unwrap()
                .by_template
                .weights
                .truncate(2)
        },
        |contents| contents.cgps[0].horizon = 77,
    ];
    let sound = Model::from_bytes(FIXTURE).unwrap();
    for (index, fault) in faults.into_iter().enumerate() {
        let mut contents = sound.contents().clone();
        fault(&mut contents);
        assert!(Model::new(contents).is_err(), "fault {index}");
    }
}

#[test]
fn any_change_to_the_metadata_is_refused_or_runs_to_finite_answers() {
    let rng = &mut Rng::with_seed(1);
    let metadata = u32::from_le_bytes(*FIXTURE[HEADER..].first_chunk().unwrap()) as usize;
    let mut opened = 0;
    for _ in 0..200 {
        let mut body = FIXTURE[HEADER..].to_vec();
        body[rng.usize(..metadata)] ^= 1 << rng.u8(..8);
        if let Ok(model) = Model::from_bytes(&file::seal(&body)) {
            opened += 1;
            let answers = cpu_answers(model);
            assert!(answers.into_iter().flatten().all(f64::is_finite));
        }
    }
    assert!((20..180).contains(&opened), "{opened}");
}

#[test]
fn a_published_cgp_network_averages_its_earlier_predictions_of_an_instant() {
    // Three linear outputs, which give 1, 10 and 100 times the newest value.
    let node = |weight: f32| [(1, weight), (0, 0.0), (0, 0.0)];
    let nodes = [1.0, 10.0, 100.0].map(node);
    let program = serde_json::json!({ "inputs": CGP_LAGS + 1, "outputs": 3, "nodes": nodes });
    let frame = Frame {
        recent: std::array::from_fn(|ago| ago as f32 + 1.0),
        ..Frame::default()
    };
    let unread = Basis {
        base: 0.0,
        unit: 1.0,
        anchors: Default::default(),
    };
    let points = [1, 2, 3].map(|horizon| {
        let program = serde_json::from_value(program.clone()).unwrap();
        let cgp = TrainedCgp {
            target: Target::Cpu,
            horizon,
            program,
            band: Band::default(),
        };
        Preset::Published.design().cgp_point(&cgp, &frame, &unread)
    });
    assert_eq!(
        points,
        [(1.0 + 20.0 + 300.0) / 3.0, (10.0 + 200.0) / 2.0, 100.0]
    );
}

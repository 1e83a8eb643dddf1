//! The default design. A network gives weights for anchors rather than a value, and is trained on
//! the pinball loss of three quantiles, so it holds at levels of traffic that it never saw.

use std::f32::consts::PI;

use super::{CgpSettings, Design, LstmSettings, PresetSettings, WorkloadSettings};
use crate::costs::fitted::Linear;
use crate::model::features::{
    ANCHORS, Anchors, Basis, Encoder, FEATURES, FeatureLayout, Frame, LOAD_FEATURES, MIN_SCALE,
    TargetStats, signed_log,
};
use crate::model::past::Pasts;
use crate::model::predictors::{Band, Label, LstmRole, QuantileOffsets, TrainedCgp};
use crate::nn::cgp::{Search, Weights};
use crate::nn::lstm::{Cell, Optimiser, Read};
use crate::types::Target;

const QUANTILES: [f32; 3] = [0.1, 0.5, 0.9];
/// The most that one example may pull on an output.
const MAX_GRADIENT: f32 = 8.0;
/// The last of the load's inputs tell its level, which matters to an estimate but not to a forecast.
const LEVEL_FEATURES: usize = 3;
/// A template seen in fewer windows says too little to have an input of its own.
const LEAST_WINDOWS: u64 = 3;
/// More would slow each epoch, and judge it no better.
const MOST_VALIDATION_REQUESTS: usize = 20_000;

const SETTINGS: PresetSettings = PresetSettings {
    features_per_target: FEATURES,
    most_templates: 511,
    has_input: |_, windows| windows >= LEAST_WINDOWS,
    farthest_answer: 1e4,
    lstm: LstmSettings {
        hidden: 32,
        cell: Cell::Standard,
        dropout: 0.0,
        gives_points: false,
        constant_steps: 20_000,
        optimiser: Optimiser::adam,
        learning_rate: |done| 0.004 * (1.0 + (PI * done).cos()) / 2.0,
        epochs: 30,
        max_examples: 120_000,
        run: 2,
        averaging: 0.02,
        checks: 30,
        patience: 8,
    },
    cgp: CgpSettings {
        search: Search {
            seed: 0,
            nodes: 50,
            mutation: 0.03,
            weights: Weights::Nudged,
            starts_silent: true,
            generations: 2000,
            target_error: 0.0,
        },
        seeds: 3,
        sizes: &[50],
        sliding_points: None,
    },
    workload: WorkloadSettings {
        has_visits: true,
        layers: 1,
        hidden: 64,
        steps: 32,
        cell: Cell::Standard,
        read: Read::Every,
        validated: |known| (known / 10).min(MOST_VALIDATION_REQUESTS),
        epochs: 30,
        patience: 3,
        batch: 8,
        learning_rate: 0.01,
        optimiser: Optimiser::adam,
        hidden_share: 0.1,
        averaged_updates: 100.0,
        learns_validation: true,
    },
};

pub struct Anchored;

impl Design for Anchored {
    fn settings(&self) -> &'static PresetSettings {
        &SETTINGS
    }

    fn encode(&self, layout: &FeatureLayout, encoder: &Encoder, pasts: &Pasts, frame: &mut Frame) {
        encode_pasts(layout, pasts, frame);
        frame.requests_from = frame.inputs.len();
        let scales = layout.scales.iter();
        let estimates = scales.map(|scale| estimate_basis(encoder, layout, scale));
        frame.estimates.extend(estimates);
        encode_requests(layout, encoder, pasts, frame);
    }

    /// Those that stay the same when all traffic is multiplied.
    fn forecast_inputs<'a>(&self, frame: &'a Frame) -> &'a [(u32, f32)] {
        let end = frame.inputs.len().saturating_sub(LEVEL_FEATURES);
        &frame.inputs[..end.max(frame.requests_from)]
    }

    /// The logarithms of the distances down to p10 and up to p90, then the anchors' weights.
    fn outputs_each(&self, role: LstmRole) -> usize {
        match role {
            LstmRole::Estimate => 3,
            _ => 2 + ANCHORS,
        }
    }

    fn offsets(&self, outputs: &[f32], basis: &Basis, _: Band) -> QuantileOffsets {
        let terms = outputs[2..].iter().zip(&basis.anchors);
        let median: f32 = terms.map(|(weight, anchor)| weight * anchor).sum();
        let spread = |output: f32| output.clamp(-10.0, 6.0).exp();
        [
            median - spread(outputs[0]),
            median,
            median + spread(outputs[1]),
        ]
    }

    fn loss(&self, outputs: &[f32], basis: &Basis, label: Label) -> f32 {
        let offsets = self.offsets(outputs, basis, Band::default());
        let loss = |(value, share): (f32, f32)| {
            (value - label.offset) * pinball_gradient(value, label, share)
        };
        label.weight * offsets.into_iter().zip(QUANTILES).map(loss).sum::<f32>()
    }

    fn gradient(&self, outputs: &[f32], basis: &Basis, label: Label, gradient: &mut [f32]) {
        let [low, median, high] = self.offsets(outputs, basis, Band::default());
        // The root lets calm stretches teach too, where the plain weight leaves it all to the storms.
        let pull = |value, share| label.weight.sqrt() * pinball_gradient(value, label, share);
        let spreads = [
            pull(low, QUANTILES[0]) * (low - median),
            pull(high, QUANTILES[2]) * (high - median),
        ];
        let weights = basis
            .anchors
            .map(|anchor| pull(median, QUANTILES[1]) * anchor);
        for (entry, value) in gradient.iter_mut().zip(spreads.into_iter().chain(weights)) {
            *entry = value.clamp(-MAX_GRADIENT, MAX_GRADIENT);
        }
    }

    /// In a plain sum, one burst of errors would choose the weights for every target.
    fn validation_term(&self, loss: f64) -> f64 {
        loss.ln_1p()
    }

    fn cgp_input_names(&self) -> Vec<String> {
        let anchors: [&str; ANCHORS] = [
            "bias",
            "previous",
            "median of 5",
            "median of 15",
            "median of 60",
            "quick average",
            "slow average",
            "cycle's change",
            "cycle's level",
            "day's change",
            "day's level",
        ];
        anchors.map(String::from).into()
    }

    fn cgp_point(&self, cgp: &TrainedCgp, _: &Frame, basis: &Basis) -> f32 {
        cgp.program.run(&basis.anchors, 0)
    }

    fn cgp_weight(&self, label: Label) -> f32 {
        label.weight
    }
}

fn pinball_gradient(predicted: f32, label: Label, share: f32) -> f32 {
    f32::from(predicted > label.offset) - share
}

fn encode_pasts(layout: &FeatureLayout, pasts: &Pasts, frame: &mut Frame) {
    let Some(&longest) = layout.horizons.last() else {
        return;
    };
    for (position, scale) in layout.scales.iter().enumerate() {
        let first = frame.forecasts.len();
        let Some((past, missing)) = pasts[scale.target] else {
            frame.forecasts.resize(first + layout.horizons.len(), None);
            continue;
        };
        let anchors = Anchors::new(past, scale, longest);
        let bases = layout.horizons.iter().map(|&steps| anchors.basis(steps));
        frame.forecasts.extend(bases.map(Some));
        if let (Some(nearest), Some(Some(farthest))) =
            (&frame.forecasts[first], frame.forecasts.last())
        {
            let inputs = (position * FEATURES) as u32..;
            let features = anchors.describe(nearest, farthest, missing);
            frame.inputs.extend(inputs.zip(features));
        }
    }
}

fn encode_requests(layout: &FeatureLayout, encoder: &Encoder, pasts: &Pasts, frame: &mut Frame) {
    let (Some(traffic), Some(requests), Some((past, _))) = (
        encoder.traffic(),
        layout.position(Target::Requests),
        pasts[Target::Requests],
    ) else {
        return;
    };
    let first = layout.history_inputs() as u32;
    let typical_rate = layout.scales[requests].typical;
    let usual_rate = past.smoothers.levels[3].max(0.01 * typical_rate);
    let shares = traffic
        .served()
        .map(|(slot, rate)| (first + slot, (rate / usual_rate).sqrt()));
    frame.inputs.extend(shares);

    let served: f32 = traffic.served().map(|(_, rate)| rate).sum();
    let costs = layout.costs.as_ref();
    let cost = costs.map_or(0.0, |costs| costs.served(traffic));
    let load: [f32; LOAD_FEATURES] = [
        traffic.total / usual_rate - 1.0,
        10.0 * (traffic.total - served) / usual_rate,
        // Far past its range in training, a level would only confuse the network.
        (traffic.total / typical_rate).min(4.0) - 1.0,
        (cost / layout.scales[0].typical).min(4.0) - 1.0,
        2.0 * (cost / encoder.capacity()).min(2.0),
    ];
    let inputs = first + layout.vocabulary.slot_count() as u32..;
    frame.inputs.extend(inputs.zip(load.map(signed_log)));
}

/// Where a target adds up over requests, the network only corrects that sum.
fn estimate_basis(encoder: &Encoder, layout: &FeatureLayout, scale: &TargetStats) -> Option<Basis> {
    let traffic = encoder.traffic()?;
    let sum = |linear: &Option<Linear>| {
        linear
            .as_ref()
            .map_or(0.0, |linear| linear.apply(traffic.served()))
    };
    let base = match scale.target {
        Target::Requests => return None,
        Target::Cpu => layout
            .costs
            .as_ref()?
            .estimate(traffic)
            .min(encoder.capacity()),
        Target::Throughput => sum(&layout.bytes),
        Target::Latency if traffic.total > 0.0 => sum(&layout.latency) / traffic.total,
        Target::Latency | Target::LatencyP99 | Target::ErrorRate => 0.0,
    };
    let unit = match scale.target {
        Target::Cpu | Target::Throughput => 0.1 * (base + scale.typical),
        _ => scale.typical,
    };
    Some(Basis::plain(base, unit.max(MIN_SCALE)))
}

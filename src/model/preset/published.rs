//! The two published methods as their papers describe them: the request-to-vector LSTM with its
//! workload LSTM, and the CGP-evolved network (CGPNN). `docs/models.md` lists our own choices.

use super::{CgpSettings, Design, LstmSettings, PresetSettings, WorkloadSettings};
use crate::costs::vocabulary::SHARED_SLOT;
use crate::model::features::{Basis, Encoder, FeatureLayout, Frame, RECENT};
use crate::model::past::Pasts;
use crate::model::predictors::{Band, Label, LstmRole, QuantileOffsets, TrainedCgp};
use crate::nn::cgp::{Search, Weights};
use crate::nn::lstm::{Cell, Optimiser, Read};
use crate::types::Target;

/// How many of the latest values a CGP network reads.
pub const CGP_LAGS: usize = 10;
/// The inputs are plain ratios; this keeps a wild one finite.
const MAX_RATIO: f32 = 100.0;
/// MAPE divides by no less than this share of the maximum, as it is undefined at zero load.
const MAPE_FLOOR: f32 = 0.01;
const STATIC_ASSETS: [&str; 5] = ["{script}", "{style}", "{image}", "{font}", "{media}"];

const SETTINGS: PresetSettings = PresetSettings {
    features_per_target: 1,
    most_templates: 2049,
    has_input: |template, _| {
        let mut classes = STATIC_ASSETS.iter();
        !classes.any(|class| template.text().ends_with(class))
    },
    // The loss is a square, which one wild value would take over.
    farthest_answer: 4.0,
    lstm: LstmSettings {
        hidden: 64,
        cell: Cell::Published,
        dropout: 0.5,
        gives_points: true,
        constant_steps: 0,
        optimiser: Optimiser::rms_prop,
        learning_rate: |_| 0.001,
        epochs: 200,
        max_examples: 1_000_000,
        run: 1,
        averaging: 1.0,
        checks: 200,
        patience: 200,
    },
    cgp: CgpSettings {
        search: Search {
            seed: 0,
            nodes: 0,
            mutation: 0.1,
            weights: Weights::Redrawn,
            starts_silent: false,
            generations: 2000,
            target_error: 0.01,
        },
        seeds: 5,
        sizes: &[50, 100, 500],
        sliding_points: Some(RECENT - CGP_LAGS + 1),
    },
    workload: WorkloadSettings {
        has_visits: false,
        layers: 2,
        hidden: 32,
        steps: 15,
        cell: Cell::Published,
        read: Read::Last,
        validated: |known| known / 5,
        epochs: 200,
        patience: 5,
        batch: 64,
        learning_rate: 0.002,
        optimiser: Optimiser::rms_prop,
        hidden_share: 0.0,
        averaged_updates: 1.0,
        learns_validation: false,
    },
};

pub struct Published;

impl Design for Published {
    fn settings(&self) -> &'static PresetSettings {
        &SETTINGS
    }

    fn encode(&self, layout: &FeatureLayout, encoder: &Encoder, pasts: &Pasts, frame: &mut Frame) {
        for (position, scale) in layout.scales.iter().enumerate() {
            let (basis, past) = (Basis::plain(0.0, scale.max), pasts[scale.target]);
            frame.estimates.push(encoder.traffic().and(Some(basis)));
            let bases = layout.horizons.iter().map(|_| past.and(Some(basis)));
            frame.forecasts.extend(bases);
            if let Some((past, _)) = past {
                let scaled = |ago| (past.history.ago(ago) / scale.max).min(MAX_RATIO);
                frame.inputs.push((position as u32, scaled(0)));
                if position == 0 {
                    frame.recent = std::array::from_fn(scaled);
                }
            }
        }
        frame.requests_from = frame.inputs.len();
        if let Some((traffic, requests)) = encoder.traffic().zip(layout.position(Target::Requests))
        {
            // One constant for all counts, so that a usual window adds up to 10 on any server.
            let unit = layout.scales[requests].typical / 10.0;
            let first = layout.history_inputs() as u32;
            let known = traffic.offered().filter(|&(slot, _)| slot != SHARED_SLOT);
            let counts = known.map(|(slot, rate)| (first + slot, (rate / unit).min(MAX_RATIO)));
            frame.inputs.extend(counts);
        }
    }

    fn forecast_inputs<'a>(&self, frame: &'a Frame) -> &'a [(u32, f32)] {
        &frame.inputs[frame.requests_from..]
    }

    fn outputs_each(&self, _: LstmRole) -> usize {
        1
    }

    fn offsets(&self, outputs: &[f32], _: &Basis, band: Band) -> QuantileOffsets {
        band.around(outputs[0].max(0.0))
    }

    fn loss(&self, outputs: &[f32], _: &Basis, label: Label) -> f32 {
        (outputs[0].max(0.0) - label.offset).powi(2)
    }

    /// It passes the output's ReLU even below zero, or a dead output could never return.
    fn gradient(&self, outputs: &[f32], _: &Basis, label: Label, gradient: &mut [f32]) {
        gradient[0] = 2.0 * (outputs[0].max(0.0) - label.offset);
    }

    fn validation_term(&self, loss: f64) -> f64 {
        loss
    }

    fn cgp_input_names(&self) -> Vec<String> {
        let lags = (0..CGP_LAGS).map(|ago| format!("y[t-{ago}]"));
        std::iter::once("bias".into()).chain(lags).collect()
    }

    /// Earlier positions of the sliding window predicted this instant too, from further off.
    fn cgp_point(&self, cgp: &TrainedCgp, frame: &Frame, _: &Basis) -> f32 {
        let outputs = cgp.horizon as usize - 1..cgp.program.outputs();
        let made = outputs.clone().enumerate();
        let made = made.map(|(ago, output)| cgp.program.run(&sliding_inputs(frame, ago), output));
        made.sum::<f32>() / outputs.len() as f32
    }

    /// The mean absolute percentage error (MAPE).
    fn cgp_weight(&self, label: Label) -> f32 {
        label.offset.max(MAPE_FLOOR).recip()
    }
}

/// What a sliding CGP network read so many windows ago: the bias, then the latest values.
pub fn sliding_inputs(frame: &Frame, ago: usize) -> [f32; CGP_LAGS + 1] {
    std::array::from_fn(|input| {
        let lag = input.checked_sub(1);
        lag.map_or(1.0, |lag| frame.recent[ago + lag])
    })
}

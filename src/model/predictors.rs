//! Trained networks, with what it takes to read their outputs as predictions.

use serde::{Deserialize, Serialize};

use super::Preset;
use super::features::{ANCHORS, Basis, FeatureLayout, Frame, RECENT};
use crate::nn::cgp::Program;
use crate::nn::lstm::Lstm;
use crate::types::Target;

/// How many of the latest values a published CGP network reads.
pub const CGP_LAGS: usize = 10;
/// The most points that one predicts.
pub const CGP_POINTS: usize = RECENT - CGP_LAGS + 1;

/// The 0.1, 0.5 and 0.9 quantiles, in a [`Basis`]'s units above its base.
pub type QuantileOffsets = [f32; 3];

/// The 0.1 and 0.9 quantiles of a point prediction's errors in validation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Band(pub f32, pub f32);

impl Band {
    pub fn around(self, point: f32) -> QuantileOffsets {
        [point + self.0.min(0.0), point, point + self.1.max(0.0)]
    }
}

/// The job of one of a model's LSTMs. An estimate may not see the targets' own values, so it
/// cannot share a network with the forecasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LstmRole {
    /// Now, from the requests.
    Estimate,
    /// Ahead, from the requests and, by default, the targets' past.
    Forecast,
    /// Ahead, from the targets' past alone.
    History,
}

impl LstmRole {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Estimate => "estimate",
            Self::Forecast => "forecast",
            Self::History => "history",
        }
    }

    pub fn input_count(self, layout: &FeatureLayout) -> usize {
        match self {
            Self::History => layout.history_inputs(),
            _ => layout.all_inputs(),
        }
    }

    pub fn inputs(self, preset: Preset, frame: &Frame) -> &[(u32, f32)] {
        match (self, preset) {
            (Self::History, _) => &frame.inputs[..frame.requests_from],
            (Self::Forecast, Preset::Default) => frame.relative_inputs(),
            _ => &frame.inputs[frame.requests_from..],
        }
    }

    pub fn prediction_count(self, layout: &FeatureLayout) -> usize {
        match self {
            Self::Estimate => layout.scales.len(),
            _ => layout.forecasts().count(),
        }
    }

    pub fn bases(self, frame: &Frame) -> &[Option<Basis>] {
        match self {
            Self::Estimate => &frame.estimates,
            _ => &frame.forecasts,
        }
    }

    /// The network's outputs for each prediction. By default they are the logarithms of the
    /// distances down to p10 and up to p90, then the anchors' weights.
    pub fn outputs_each(self, preset: Preset) -> usize {
        match (self, preset) {
            (_, Preset::Published) => 1,
            (Self::Estimate, _) => 3,
            _ => 2 + ANCHORS,
        }
    }
}

/// Reads one prediction's outputs in the default preset.
pub fn read_quantiles(outputs: &[f32], basis: &Basis) -> QuantileOffsets {
    let median = outputs[2..]
        .iter()
        .zip(&basis.anchors)
        .map(|(weight, anchor)| weight * anchor)
        .sum();
    let spread = |output: f32| output.clamp(-10.0, 6.0).exp();
    [
        median - spread(outputs[0]),
        median,
        median + spread(outputs[1]),
    ]
}

#[derive(Clone, Debug, PartialEq)]
pub struct TrainedLstm {
    pub role: LstmRole,
    pub net: Lstm,
    /// One for each prediction in the published preset, which gives only points.
    pub bands: Vec<Band>,
}

impl TrainedLstm {
    pub fn offsets(
        &self,
        preset: Preset,
        outputs: &[f32],
        index: usize,
        basis: &Basis,
    ) -> QuantileOffsets {
        let each = self.role.outputs_each(preset);
        match preset {
            Preset::Default => read_quantiles(&outputs[index * each..][..each], basis),
            Preset::Published => self.bands[index].around(outputs[index].max(0.0)),
        }
    }

    pub(super) fn is_sound(&self, layout: &FeatureLayout) -> bool {
        let (shape, predictions) = (self.net.shape(), self.role.prediction_count(layout));
        shape.inputs == self.role.input_count(layout)
            && shape.outputs == predictions * self.role.outputs_each(layout.preset)
            && (layout.preset == Preset::Default || self.bands.len() == predictions)
            && self.net.weights().iter().all(|weight| weight.is_finite())
    }
}

/// The CGP network that won for one target and horizon.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainedCgp {
    pub target: Target,
    pub horizon: u32,
    pub program: Program,
    pub band: Band,
}

impl TrainedCgp {
    /// Names for the program's inputs.
    pub fn input_names(preset: Preset) -> Vec<String> {
        let anchors: [&str; ANCHORS] = [
            "bias",
            "previous",
            "median of 5",
            "median of 15",
            "median of 48",
            "quick average",
            "slow average",
            "cycle's change",
            "cycle's level",
            "day's change",
            "day's level",
        ];
        let lags = (0..CGP_LAGS).map(|ago| format!("y[t-{ago}]"));
        match preset {
            Preset::Default => anchors.map(String::from).into(),
            Preset::Published => std::iter::once("bias".into()).chain(lags).collect(),
        }
    }

    /// What a published network read so many windows ago.
    pub fn published_inputs(frame: &Frame, ago: usize) -> [f32; CGP_LAGS + 1] {
        std::array::from_fn(|input| {
            input
                .checked_sub(1)
                .map_or(1.0, |lag| frame.recent[ago + lag])
        })
    }

    /// The prediction, in the basis's units above its base.
    pub fn point(&self, preset: Preset, frame: &Frame, basis: &Basis) -> f32 {
        if preset == Preset::Default {
            return self.program.run(&basis.anchors, 0);
        }
        // Earlier positions of the sliding window predicted this instant too, from further off.
        let outputs = self.horizon as usize - 1..self.program.outputs();
        let made = outputs.clone().enumerate();
        let made = made.map(|(ago, output)| {
            self.program
                .run(&Self::published_inputs(frame, ago), output)
        });
        made.sum::<f32>() / outputs.len() as f32
    }

    pub(super) fn is_sound(&self, layout: &FeatureLayout) -> bool {
        let outputs = self.program.outputs();
        let outputs_fit = match layout.preset {
            Preset::Default => outputs == 1,
            Preset::Published => (self.horizon as usize..=CGP_POINTS).contains(&outputs),
        };
        outputs_fit
            && layout.forecast_index(self.target, self.horizon).is_some()
            && self
                .program
                .is_sound(Self::input_names(layout.preset).len())
    }
}

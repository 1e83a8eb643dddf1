//! Trained networks, with what it takes to read their outputs as predictions.

use serde::{Deserialize, Serialize};

use super::features::{Basis, FeatureLayout, Frame};
use crate::nn::cgp::Program;
use crate::nn::lstm::Lstm;
use crate::types::Target;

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

    /// The part of a frame that it reads.
    pub fn inputs<'a>(self, layout: &FeatureLayout, frame: &'a Frame) -> &'a [(u32, f32)] {
        match self {
            Self::Estimate => &frame.inputs[frame.requests_from..],
            Self::Forecast => layout.design().forecast_inputs(frame),
            Self::History => &frame.inputs[..frame.requests_from],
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
}

/// The right answer to one prediction.
#[derive(Clone, Copy)]
pub struct Label {
    /// In its basis's units above its base.
    pub offset: f32,
    /// That unit over the node's mean one. Errors times this add up to the node's MAE, rescaled.
    pub weight: f32,
}

/// One of a model's LSTMs.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainedLstm {
    pub role: LstmRole,
    pub net: Lstm,
    /// One for each prediction in the published preset, which gives only points.
    pub bands: Vec<Band>,
}

impl TrainedLstm {
    /// Reads one prediction from all the network's outputs.
    pub fn offsets(
        &self,
        layout: &FeatureLayout,
        outputs: &[f32],
        index: usize,
        basis: &Basis,
    ) -> QuantileOffsets {
        let each = layout.design().outputs_each(self.role);
        let band = self.bands.get(index).copied().unwrap_or_default();
        layout
            .design()
            .offsets(&outputs[index * each..][..each], basis, band)
    }

    pub(super) fn is_sound(&self, layout: &FeatureLayout) -> bool {
        let (shape, predictions) = (self.net.shape(), self.role.prediction_count(layout));
        shape.inputs == self.role.input_count(layout)
            && shape.outputs == predictions * layout.design().outputs_each(self.role)
            && (!layout.preset.settings().lstm.gives_points || self.bands.len() == predictions)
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
    pub(super) fn is_sound(&self, layout: &FeatureLayout) -> bool {
        let outputs = match layout.preset.settings().cgp.sliding_points {
            Some(points) => self.horizon as usize..=points,
            None => 1..=1,
        };
        outputs.contains(&self.program.outputs())
            && layout.forecast_index(self.target, self.horizon).is_some()
            && self
                .program
                .is_sound(layout.design().cgp_input_names().len())
    }
}

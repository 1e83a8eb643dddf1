//! Turning windows into the networks' inputs. Training and the agent use this same code, and it
//! never looks ahead.

mod anchors;
mod encoder;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Preset;
use crate::costs::fitted::{Costs, Linear};
use crate::costs::vocabulary::Vocabulary;
use crate::types::{Target, Window};
pub use anchors::{Anchors, FEATURES, MAX_PERIOD, signed_log};
pub use encoder::{Encoder, Frame, RECENT};

/// The most that one model forecasts.
pub const MAX_HORIZONS: usize = 32;
/// The inputs after the templates' slots, which describe the load as a whole.
pub const LOAD_FEATURES: usize = 5;
/// In [`TargetStats::periods`], a short cycle of no fixed length.
pub const ANY_PERIOD: u32 = 2;
/// A constant, six levels, and two guesses from each of two periods.
pub const ANCHORS: usize = 11;
/// The least that any scale may be, so that a constant target divides by no zero.
pub const MIN_SCALE: f32 = 1e-9;
const MAX_VALUE: f32 = 1e18;

/// What a prediction is built from: `base + unit × Σ weight × anchor`, where a network gives the
/// weights. It therefore moves with the traffic, to levels that training never saw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Basis {
    pub base: f32,
    pub unit: f32,
    /// The first is always 1.
    pub anchors: [f32; ANCHORS],
}

impl Basis {
    /// One with no anchor but the constant.
    pub(super) fn plain(base: f32, unit: f32) -> Self {
        let mut anchors = [0.0; ANCHORS];
        anchors[0] = 1.0;
        Self {
            base,
            unit,
            anchors,
        }
    }

    /// How many units `value` lies above the base.
    pub fn offset_of(&self, value: f32) -> f32 {
        (value - self.base) / self.unit
    }
}

/// A target's sizes in the training data, on the median node.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TargetStats {
    pub target: Target,
    /// The mean value.
    pub typical: f32,
    /// The mean step from one window to the next.
    pub change: f32,
    pub max: f32,
    /// A short cycle and the day, in windows. The networks read no cycle that is 0 here. For the
    /// short one, any other number stands for the period that the running service shows.
    pub periods: [u32; 2],
}

/// Everything that fixes the meaning of the networks' inputs and outputs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FeatureLayout {
    pub preset: Preset,
    pub window_seconds: u32,
    /// In windows, ascending, without 0.
    pub horizons: Vec<u32>,
    /// One for each target that the model predicts.
    pub scales: Vec<TargetStats>,
    pub vocabulary: Arc<Vocabulary>,
    /// The median node's, for windows that carry none. It may be infinite.
    pub capacity: f32,
    pub costs: Option<Costs>,
    /// Bytes per request, by slot.
    pub bytes: Option<Linear>,
    /// Seconds of latency per request, by slot.
    pub latency: Option<Linear>,
}

impl FeatureLayout {
    /// A target's place in `scales`.
    pub fn position(&self, target: Target) -> Option<usize> {
        self.scales.iter().position(|scale| scale.target == target)
    }

    /// The target and horizon of each forecast output, in order.
    pub fn forecasts(&self) -> impl Iterator<Item = (Target, u32)> {
        let scales = self.scales.iter();
        scales.flat_map(|scale| self.horizons.iter().map(|&horizon| (scale.target, horizon)))
    }

    /// The place of one of [`Self::forecasts`].
    pub fn forecast_index(&self, target: Target, horizon: u32) -> Option<usize> {
        Some(
            self.position(target)? * self.horizons.len()
                + self.horizons.binary_search(&horizon).ok()?,
        )
    }

    /// False for a bare series.
    pub fn has_log(&self) -> bool {
        self.position(Target::Requests).is_some()
    }

    /// The inputs that describe the targets' past. They come first.
    pub fn history_inputs(&self) -> usize {
        self.scales.len() * self.preset.settings().features_per_target
    }

    /// Those, and the ones that describe the requests.
    pub fn all_inputs(&self) -> usize {
        self.history_inputs() + self.vocabulary.slot_count() + LOAD_FEATURES
    }

    pub(super) fn is_sound(&self) -> bool {
        let slots = self.vocabulary.slot_count();
        let is_scale = |scale: &TargetStats| {
            let sizes = [scale.typical, scale.change, scale.max];
            sizes
                .iter()
                .all(|size| (MIN_SCALE..=MAX_VALUE).contains(size))
                && scale.periods.iter().all(|&period| period <= MAX_PERIOD)
        };
        self.window_seconds > 0
            && self.horizons.len() <= MAX_HORIZONS
            && !self.horizons.contains(&0)
            && self.horizons.is_sorted_by(|a, b| a < b)
            && !self.scales.is_empty()
            && self.scales.is_sorted_by(|a, b| a.target < b.target)
            && self.scales.iter().all(is_scale)
            && self.vocabulary.is_sound()
            && self.capacity > 0.0
            && self.costs.iter().all(|costs| costs.is_sound(slots))
            && self
                .bytes
                .iter()
                .chain(&self.latency)
                .all(|linear| linear.is_sound(slots))
    }
}

/// The window's CPU ceiling, if it states a possible one.
pub fn capacity(window: &Window) -> Option<f32> {
    window
        .cpu
        .map(|cpu| cpu.capacity)
        .filter(|&capacity| capacity > 0.0)
}

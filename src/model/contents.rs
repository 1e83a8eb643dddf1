//! A model, and what it holds.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::features::FeatureLayout;
use super::predictors::{TrainedCgp, TrainedLstm};
use super::{Network, Preset, file};
use crate::costs::Prices;
use crate::costs::fitted::Costs;
use crate::nn::Device;
use crate::nn::lstm::Engine;
use crate::types::{Target, Template, Timestamp};

/// What training found, checked to be safe to run, under a version that names these very contents.
#[derive(Clone, Debug)]
pub struct Model {
    contents: Contents,
    version: String,
    pub(super) engine: Engine,
}

/// All that a model file holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Contents {
    pub layout: FeatureLayout,
    /// Sorted by role.
    pub lstms: Vec<TrainedLstm>,
    /// Sorted by target, then horizon.
    pub cgps: Vec<TrainedCgp>,
    pub summary: Summary,
}

/// How a model was trained, and how well it did on the windows held back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub preset: Preset,
    pub seed: u64,
    /// The nodes that it learned from.
    pub nodes: u32,
    /// Those left out because their CPU did not fit their requests as the others' did.
    pub excluded_nodes: u32,
    /// The windows that it learned from, which are a sample of a long history.
    pub windows: u64,
    /// The starts of the first and last window on offer.
    pub first: Timestamp,
    pub last: Timestamp,
    pub validation: Vec<Validation>,
}

/// One network's error on the windows held back.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub network: Network,
    pub target: Target,
    /// In windows.
    pub horizon: u32,
    pub mae: f64,
    /// On the same windows. For an estimate, the last value is the previous window's.
    pub last_value_mae: f64,
}

impl Model {
    pub fn new(contents: Contents) -> Result<Self> {
        Self::from_bytes(&file::write(&contents))
    }

    /// Refuses anything but a whole, consistent model in this release's format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (contents, version) = file::read(bytes)?;
        Ok(Self {
            contents,
            version,
            engine: Engine::Kernels,
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        file::write(&self.contents)
    }

    /// Makes this model's runners use a device.
    pub fn on(self, device: Device) -> Result<Self> {
        Ok(Self {
            engine: device.open()?,
            ..self
        })
    }

    /// The first 12 hex digits of the file's checksum.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    pub fn summary(&self) -> &Summary {
        &self.contents.summary
    }

    pub fn window_seconds(&self) -> u32 {
        self.contents.layout.window_seconds
    }

    /// Those of its forecasts, in windows, ascending.
    pub fn horizons(&self) -> &[u32] {
        &self.contents.layout.horizons
    }

    pub fn vocabulary(&self) -> &[Template] {
        self.contents.layout.vocabulary.templates()
    }

    /// `None` unless it was trained on both requests and CPU.
    pub fn costs(&self) -> Option<&Costs> {
        self.contents.layout.costs.as_ref()
    }

    /// Those of the group's median node, if it has costs.
    pub fn prices(&self) -> Option<Prices> {
        let layout = &self.contents.layout;
        let usual_cpu = layout.scales[layout.position(Target::Cpu)?].typical;
        let costs = self.costs()?.clone();
        Some(Prices::new(
            layout.vocabulary.clone(),
            costs,
            usual_cpu.into(),
        ))
    }
}

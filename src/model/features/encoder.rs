//! Following a service's windows, and handing each to the preset that makes inputs of it.

use super::{Basis, FeatureLayout, capacity};
use crate::costs::vocabulary::Traffic;
use crate::model::past::Pasts;
use crate::types::Window;

/// The length of [`Frame::recent`].
pub const RECENT: usize = 15;

/// What the networks are given for one window.
#[derive(Clone, Debug, Default)]
pub struct Frame {
    /// The sparse input row: first the targets' past, then the requests.
    pub inputs: Vec<(u32, f32)>,
    /// Where the requests begin in `inputs`.
    pub requests_from: usize,
    /// For each target, its value now from the log alone.
    pub estimates: Vec<Option<Basis>>,
    /// In the order of [`FeatureLayout::forecasts`].
    pub forecasts: Vec<Option<Basis>>,
    /// In the published preset, the first target's latest values over its maximum, newest first.
    pub recent: [f32; RECENT],
}

/// Reads one service's windows. It remembers nothing of the targets, whose pasts it is shown.
pub struct Encoder {
    traffic: Traffic,
    has_traffic: bool,
    capacity: f32,
}

impl Encoder {
    pub fn new(layout: &FeatureLayout) -> Self {
        Self {
            traffic: Traffic::default(),
            has_traffic: false,
            capacity: layout.capacity,
        }
    }

    /// Overwrites `frame` with a window's. The pasts must include that window.
    pub fn encode(
        &mut self,
        layout: &FeatureLayout,
        window: &Window,
        pasts: &Pasts,
        frame: &mut Frame,
    ) {
        self.capacity = capacity(window).unwrap_or(self.capacity);
        self.has_traffic = self.traffic.read(window, &layout.vocabulary) && layout.has_log();
        frame.inputs.clear();
        frame.estimates.clear();
        frame.forecasts.clear();
        layout.design().encode(layout, self, pasts, frame);
    }

    /// The last window's requests, if its log was read.
    pub fn traffic(&self) -> Option<&Traffic> {
        self.has_traffic.then_some(&self.traffic)
    }

    /// The last CPU ceiling seen.
    pub fn capacity(&self) -> f32 {
        self.capacity
    }
}

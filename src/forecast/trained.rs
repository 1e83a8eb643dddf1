//! The trained model in use, and the signs that it no longer fits.

use std::sync::Arc;

use super::scale::TimeScale;
use super::score::MEMORY_STEPS;
use crate::costs::NodeCosts;
use crate::model::past::Pasts;
use crate::model::{Model, Network, Runner};
use crate::stats::fast::{ewma_rate, ewma_update};
use crate::stats::geometric_mean;
use crate::types::{Drift, Target, Window};

pub struct ActiveModel {
    pub runner: Runner,
    windows: u32,
    /// Running means of requests, and of those with a template that the model has not seen.
    requests: f32,
    unknown: f32,
}

impl ActiveModel {
    pub fn new(model: Arc<Model>) -> Self {
        Self {
            runner: Runner::new(model),
            windows: 0,
            requests: 0.0,
            unknown: 0.0,
        }
    }

    /// The pasts must include this window.
    pub fn observe(&mut self, window: &Window, pasts: &Pasts) {
        self.runner.observe(window, pasts);
        self.windows = self.windows.saturating_add(1);
        let rate = ewma_rate(self.windows, MEMORY_STEPS.recip());
        let requests = window.requests() as f32;
        let unknown = requests * self.runner.unknown_share() as f32;
        ewma_update(&mut self.requests, requests, rate);
        ewma_update(&mut self.unknown, unknown, rate);
    }

    pub fn drift(&self, windows: &TimeScale, costs: Option<&NodeCosts>) -> Drift {
        Drift {
            windows: self.windows,
            error_ratio: self.error_ratio(windows),
            unknown_share: (self.unknown / self.requests.max(f32::MIN_POSITIVE)).into(),
            cost_ratio: costs.and_then(NodeCosts::drift),
        }
    }

    /// The geometric mean over the LSTM's forecasts of CPU and request rate. The other targets are
    /// too often flat for a ratio to mean much.
    fn error_ratio(&self, windows: &TimeScale) -> Option<f64> {
        let rows = self.runner.model().summary().validation.iter();
        let rows = rows.filter(|row| {
            row.network == Network::Lstm && matches!(row.target, Target::Cpu | Target::Requests)
        });
        let ratios = rows.filter_map(|row| {
            let (lane, _) = windows
                .lanes(row.target)
                .find(|(lane, _)| lane.steps == row.horizon)?;
            Some(lane.lstm_tally.error_ratio()? * row.last_value_mae / row.mae)
        });
        geometric_mean(ratios.filter(|ratio| ratio.is_normal()))
    }
}

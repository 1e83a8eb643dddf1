//! The trained model in use: its estimates, and the signs that it no longer fits.

use super::scale::TimeScale;
use super::score::MEMORY_STEPS;
use crate::costs::unsaturated_cpu;
use crate::model::{Network, Runner};
use crate::stats::fast::{ewma_rate, ewma_update};
use crate::types::{ByTarget, Drift, Target, Window};

pub struct ActiveModel {
    pub runner: Runner,
    windows: u32,
    /// Running means of requests, and of those with a template that the model has not seen.
    requests: f32,
    unknown: f32,
    /// Running means of observed CPU and of its cost, over this many unsaturated windows.
    costed: u32,
    cpu: f32,
    cost: f32,
}

/// What the last window's requests should cost. It depends on the model and the log alone.
pub fn estimates(runner: &Runner) -> ByTarget<Option<f64>> {
    ByTarget::from_fn(|target| {
        let lstm = || Some(runner.predict(Network::Lstm, target, 0)?.p50);
        match target {
            Target::Cpu => runner.cpu_estimate().or_else(lstm),
            _ => lstm(),
        }
    })
}

impl ActiveModel {
    pub fn new(runner: Runner) -> Self {
        Self {
            runner,
            windows: 0,
            requests: 0.0,
            unknown: 0.0,
            costed: 0,
            cpu: 0.0,
            cost: 0.0,
        }
    }

    pub fn observe(&mut self, window: &Window) {
        self.runner.observe(window);
        self.windows = self.windows.saturating_add(1);
        let (requests, rate) = (
            window.requests() as f32,
            ewma_rate(self.windows, MEMORY_STEPS.recip()),
        );
        ewma_update(&mut self.requests, requests, rate);
        ewma_update(
            &mut self.unknown,
            requests * self.runner.unknown_share() as f32,
            rate,
        );

        if let Some((cpu, cost)) = unsaturated_cpu(window).zip(self.runner.served_cost()) {
            self.costed = self.costed.saturating_add(1);
            let rate = ewma_rate(self.costed, MEMORY_STEPS.recip());
            ewma_update(&mut self.cpu, cpu as f32, rate);
            ewma_update(&mut self.cost, cost as f32, rate);
        }
    }

    pub fn drift(&self, windows: &TimeScale) -> Drift {
        let ratio =
            |above: f32, below: f32| (below > 0.0).then(|| f64::from(above) / f64::from(below));
        Drift {
            windows: self.windows,
            error_ratio: self.error_ratio(windows),
            unknown_share: ratio(self.unknown, self.requests).unwrap_or(0.0),
            cost_ratio: ratio(self.cpu, self.cost),
        }
    }

    /// The geometric mean over the LSTM's forecasts of CPU and request rate. The other targets are
    /// too often flat for a ratio to mean much.
    fn error_ratio(&self, windows: &TimeScale) -> Option<f64> {
        let rows = self.runner.model().summary().validation.iter();
        let rows = rows.filter(|row| {
            row.network == Network::Lstm && matches!(row.target, Target::Cpu | Target::Requests)
        });
        let logs = rows.filter_map(|row| {
            let (lane, _) = windows
                .lanes(row.target)
                .find(|(lane, _)| lane.steps == row.horizon)?;
            Some((lane.lstm_tally.error_ratio()? * row.last_value_mae / row.mae).ln())
        });
        let logs: Vec<f64> = logs.filter(|log| log.is_finite()).collect();
        (!logs.is_empty()).then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp())
    }
}

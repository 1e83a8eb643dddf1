//! How recent forecasts turned out.

use serde::{Deserialize, Serialize};

use crate::stats::fast::{ewma_rate, ewma_update};
use crate::types::{Quantiles, Score, Target};

/// Scores are means over about this many outcomes.
pub const MEMORY_STEPS: f32 = 600.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunningScore {
    outcomes: u32,
    error: f32,
    last_value_error: f32,
    coverage: f32,
}

impl RunningScore {
    pub fn add(&mut self, forecast: Quantiles, last: f32, actual: f32) {
        self.outcomes = self.outcomes.saturating_add(1);
        let rate = ewma_rate(self.outcomes, MEMORY_STEPS.recip());
        let inside = (forecast.p10..=forecast.p90).contains(&actual.into());
        ewma_update(&mut self.error, (forecast.p50 as f32 - actual).abs(), rate);
        ewma_update(&mut self.last_value_error, (last - actual).abs(), rate);
        ewma_update(&mut self.coverage, inside.into(), rate);
    }

    /// The error over the last value's; `None` while that has made none.
    pub fn error_ratio(&self) -> Option<f64> {
        (self.last_value_error > 0.0)
            .then(|| f64::from(self.error) / f64::from(self.last_value_error))
    }

    pub fn score(&self, target: Target, horizon_seconds: u32) -> Option<Score> {
        (self.outcomes > 0).then(|| Score {
            target,
            horizon_seconds,
            mae: self.error.into(),
            last_value_mae: self.last_value_error.into(),
            coverage: self.coverage.into(),
        })
    }
}

//! How recent forecasts turned out.

use serde::{Deserialize, Serialize};

use crate::stats::fast::{ewma_rate, ewma_update};
use crate::types::{Quantiles, Score, Target};

/// Scores are means over about this many outcomes.
pub const MEMORY_STEPS: f32 = 600.0;
/// An odd event's error counts as at most this many usual ones, or a glitch would be the score for days.
const MOST_ERRORS: f32 = 10.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunningScore {
    outcomes: u32,
    error: f32,
    last_value_error: f32,
    coverage: f32,
}

impl RunningScore {
    /// `is_odd` if the forecast was made in an odd event, or its outcome lies in one.
    pub fn add(&mut self, forecast: Quantiles, last: f32, actual: f32, is_odd: bool) {
        self.outcomes = self.outcomes.saturating_add(1);
        let rate = ewma_rate(self.outcomes, MEMORY_STEPS.recip());
        let inside = (forecast.p10..=forecast.p90).contains(&actual.into());
        let errors = [forecast.p50 as f32, last].map(|said| (said - actual).abs());
        // Both shrink alike, which keeps their ratio fair.
        let most = MOST_ERRORS * self.error.max(self.last_value_error);
        let worst = errors[0].max(errors[1]);
        let shrink = if is_odd && most > 0.0 && worst > most {
            most / worst
        } else {
            1.0
        };
        ewma_update(&mut self.error, shrink * errors[0], rate);
        ewma_update(&mut self.last_value_error, shrink * errors[1], rate);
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

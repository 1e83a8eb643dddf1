//! Forecasts one target on one time scale.

use serde::{Deserialize, Serialize};

use crate::types::{Quantiles, Score, Target};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Track {
    seen: f64,
    last: f64,
    level: f64,
    error: f64,
    last_value_error: f64,
    coverage: f64,
}

impl Track {
    pub fn observe(&mut self, value: f64) {
        if self.seen > 0.0 {
            let rate = (1.0 / self.seen).max(0.02);
            let band = self.quantiles();
            let inside = f64::from((band.p10..=band.p90).contains(&value));
            self.coverage += rate * (inside - self.coverage);
            self.error += rate * ((value - self.level).abs() - self.error);
            self.last_value_error += rate * ((value - self.last).abs() - self.last_value_error);
        }
        self.seen += 1.0;
        self.level += (1.0 / self.seen).max(0.4) * (value - self.level);
        self.last = value;
    }

    pub fn quantiles(&self) -> Quantiles {
        Quantiles {
            p10: (self.level - 1.6 * self.error).max(0.0),
            p50: self.level,
            p90: self.level + 1.6 * self.error,
        }
    }

    pub fn peak(&self) -> f64 {
        self.level + 5.0 * self.error
    }

    pub fn score(&self, target: Target, horizon_seconds: u32) -> Score {
        Score {
            target,
            horizon_seconds,
            mae: self.error,
            last_value_mae: self.last_value_error,
            coverage: self.coverage,
        }
    }
}

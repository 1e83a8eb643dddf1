//! Predictions beside their outcomes, and the errors that they add up to.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::forecast::Member;
use crate::stats::{geometric_mean, mean};
use crate::types::{Quantiles, Target, Timestamp};

/// What is scored. Users know it as the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Candidate {
    /// What the agent publishes.
    Ensemble,
    Member(Member),
    /// An ensemble that was never given this member's votes.
    Without(Member),
}

impl Candidate {
    pub const LAST_VALUE: Self = Self::Member(Member::LastValue);
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ensemble => f.write_str("ensemble"),
            Self::Member(member) => f.write_str(member.name()),
            Self::Without(member) => write!(f, "without-{}", member.name()),
        }
    }
}

impl Serialize for Candidate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome {
    /// The start of the predicted window.
    pub at: Timestamp,
    pub target: Target,
    pub horizon: u32,
    pub model: Candidate,
    pub quantiles: Quantiles,
    pub actual: f64,
}

/// One candidate's errors for one target and horizon.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ScoreRow {
    pub target: Target,
    /// In windows.
    pub horizon: u32,
    pub model: Candidate,
    pub count: u64,
    pub mae: f64,
    pub mse: f64,
    /// The mean over the three quantiles.
    pub pinball: f64,
    /// The share of values from `p10` to `p90`.
    pub coverage: f64,
    /// Over the last value's on the same windows; `None` where that made no error.
    pub relative_mae: Option<f64>,
    /// The share of forecasts whose `peak` was passed, for those that give one.
    pub peak_misses: Option<f64>,
}

#[derive(Default)]
pub(super) struct Sums {
    count: u64,
    absolute: f64,
    squared: f64,
    pinball: f64,
    inside: u64,
    last_value: f64,
    peak_misses: Option<u64>,
}

impl Sums {
    pub fn add(&mut self, Quantiles { p10, p50, p90 }: Quantiles, actual: f64, last: f64) {
        let pinball =
            |share: f64, value: f64| (share - f64::from(actual < value)) * (actual - value);
        self.count += 1;
        self.absolute += (actual - p50).abs();
        self.squared += (actual - p50).powi(2);
        self.pinball += (pinball(0.1, p10) + pinball(0.5, p50) + pinball(0.9, p90)) / 3.0;
        self.inside += u64::from((p10..=p90).contains(&actual));
        self.last_value += (actual - last).abs();
    }

    pub fn add_peak(&mut self, missed: bool) {
        *self.peak_misses.get_or_insert(0) += u64::from(missed);
    }

    pub fn row(&self, target: Target, horizon: u32, model: Candidate) -> ScoreRow {
        let mean = |sum: f64| sum / self.count as f64;
        ScoreRow {
            target,
            horizon,
            model,
            count: self.count,
            mae: mean(self.absolute),
            mse: mean(self.squared),
            pinball: mean(self.pinball),
            coverage: mean(self.inside as f64),
            relative_mae: (self.last_value > 0.0).then(|| self.absolute / self.last_value),
            peak_misses: self.peak_misses.map(|misses| mean(misses as f64)),
        }
    }
}

fn published_forecasts(rows: &[ScoreRow]) -> impl Iterator<Item = &ScoreRow> {
    rows.iter()
        .filter(|row| row.model == Candidate::Ensemble && row.horizon > 0)
}

/// The geometric mean of the ensemble's forecast errors over the last value's.
pub fn mean_ratio(rows: &[ScoreRow]) -> Option<f64> {
    // One perfect row must not make the mean zero.
    geometric_mean(published_forecasts(rows).filter_map(|row| Some(row.relative_mae?.max(0.01))))
}

pub fn mean_coverage(rows: &[ScoreRow]) -> Option<f64> {
    mean(published_forecasts(rows).map(|row| row.coverage))
}

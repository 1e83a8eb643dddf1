//! What live predictions say about a model. Medians keep one odd or lying node from deciding.

use serde::{Deserialize, Serialize};

use crate::config::aggregator::DriftConfig;
use crate::stats::{geometric_mean, middle_by};
use crate::types::{Drift, Prediction, Timestamp};

/// A model's figures mean little before it has run for this many windows.
const SETTLING_WINDOWS: u32 = 30;

/// The lower one of two in the middle, so that one node of two cannot make a case alone.
fn middle(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    middle_by(values, f64::total_cmp)
}

/// The time by the nodes' own clocks, which is the time that history is in.
pub fn clock(members: &[&Prediction]) -> Option<Timestamp> {
    middle_by(members.iter().map(|member| member.window_start), Ord::cmp)
}

/// The members that have run this version for long enough to judge it.
pub fn settled<'a>(members: &[&'a Prediction], version: &str) -> Vec<&'a Prediction> {
    let has_settled = |drift: Drift| drift.windows >= SETTLING_WINDOWS;
    let running = members
        .iter()
        .copied()
        .filter(|member| member.model.as_deref() == Some(version));
    running
        .filter(|member| member.outlook.drift.is_some_and(has_settled))
        .collect()
}

/// The error of the published forecasts over that of repeating the last value.
pub fn live_error(members: &[&Prediction]) -> Option<f64> {
    middle(members.iter().filter_map(|member| {
        let scores = member
            .outlook
            .scores
            .iter()
            .filter(|score| score.last_value_mae > 0.0);
        // One target that hardly moves must not outweigh the rest.
        geometric_mean(scores.map(|score| (score.mae / score.last_value_mae).clamp(0.1, 10.0)))
    }))
}

/// The strongest sign that a model does not fit.
#[derive(Clone, Debug, PartialEq)]
pub struct Misfit {
    /// The sign over its limit: above 1 is drift.
    pub degree: f64,
    pub description: String,
    /// Whether the service itself has changed, so that older history would mislead.
    pub outdates_history: bool,
}

pub fn misfit(members: &[&Prediction], limits: &DriftConfig) -> Option<Misfit> {
    let sign = |read: fn(Drift) -> Option<f64>| {
        middle(members.iter().filter_map(|m| read(m.outlook.drift?)))
    };
    let error = sign(|drift| drift.error_ratio).map(|ratio| Misfit {
        degree: ratio / limits.error_ratio,
        description: format!("the error is {ratio:.1} times that in validation"),
        outdates_history: true,
    });
    let unknown = sign(|drift| Some(drift.unknown_share)).map(|share| Misfit {
        degree: share / limits.unknown_share,
        description: format!("{:.0}% of requests are of unknown templates", share * 100.0),
        outdates_history: false,
    });
    let cost = sign(|drift| drift.cost_ratio).map(|ratio| Misfit {
        degree: sign(|drift| {
            drift
                .cost_ratio
                .map(|ratio| ratio.max(1.0 / ratio.max(1e-6)))
        })
        .unwrap_or(1.0)
            / limits.cost_ratio,
        description: format!("requests cost {ratio:.2} times what they did"),
        outdates_history: true,
    });
    [error, unknown, cost]
        .into_iter()
        .flatten()
        .max_by(|a, b| a.degree.total_cmp(&b.degree))
}

/// How some nodes are doing. Lower is better in both.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub error: Option<f64>,
    /// The ensemble hides a bad model from `error` by giving it no weight. This shows it.
    pub misfit: f64,
}

impl Health {
    pub fn of(members: &[&Prediction], limits: &DriftConfig) -> Option<Self> {
        (!members.is_empty()).then(|| Self {
            error: live_error(members),
            misfit: misfit(members, limits).map_or(0.0, |misfit| misfit.degree),
        })
    }

    pub fn or_worse(self, other: Self) -> Self {
        Self {
            error: self.error.into_iter().chain(other.error).reduce(f64::max),
            misfit: self.misfit.max(other.misfit),
        }
    }
}

/// For how long something has held: it builds up while it does, and drains while it does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct LeakyBucket {
    pub seconds: f64,
    /// When it last began to build up.
    pub since: Timestamp,
    observed: Option<Timestamp>,
}

impl LeakyBucket {
    /// Time in which nothing was observed proves nothing.
    const LONGEST_STEP_SECONDS: f64 = 120.0;

    /// Returns whether it has `enough`, and holds now.
    pub fn observe(&mut self, holds: bool, clock: Timestamp, enough_seconds: u32) -> bool {
        let step = self
            .observed
            .replace(clock)
            .map_or(0.0, |before| clock.seconds_since(before));
        let step = step.clamp(0.0, Self::LONGEST_STEP_SECONDS);
        if self.seconds == 0.0 {
            self.since = clock;
        }
        let enough = f64::from(enough_seconds.max(1));
        self.seconds = (self.seconds + if holds { step } else { -step }).clamp(0.0, enough);
        holds && self.seconds >= enough
    }
}

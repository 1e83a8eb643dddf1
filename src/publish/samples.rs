//! Predictions for unit tests.

use crate::types::{
    ByTarget, Forecast, Outlook, Prediction, Quantiles, Score, Source, State, Target, Timestamp,
};

pub const NOW: Timestamp = Timestamp::from_seconds(1_800_000_000);
const HORIZONS: [u32; 4] = [1, 5, 15, 60];

/// A node of four cores, this share of them busy, at 1,000 requests a second when full.
/// Forecasts are flat, and their band widens by half a percent for each second ahead.
pub fn prediction(node: &str, share: f64) -> Prediction {
    let values = ByTarget::from_fn(|target| match target {
        Target::Cpu => 4.0 * share,
        Target::Requests => 1000.0 * share,
        Target::Latency | Target::LatencyP99 => 0.02,
        Target::Throughput => 1e6,
        Target::ErrorRate => 0.0,
    });
    let pairs = || {
        let targets = Target::ALL.into_iter();
        targets.flat_map(|target| HORIZONS.map(|horizon| (target, horizon)))
    };
    let forecast = |(target, horizon_seconds): (Target, u32)| {
        let (p50, spread) = (values[target], 0.005 * f64::from(horizon_seconds));
        Forecast {
            target,
            horizon_seconds,
            at: NOW.plus_seconds(horizon_seconds.into()),
            quantiles: Quantiles {
                p10: p50 * (1.0 - spread),
                p50,
                p90: p50 * (1.0 + spread),
            },
            peak: (target == Target::Cpu).then_some(p50 * 1.5),
        }
    };
    let score = |(target, horizon_seconds)| Score {
        target,
        horizon_seconds,
        mae: 3.0,
        last_value_mae: 4.0,
        coverage: 0.8,
    };
    Prediction {
        source: Source {
            node: node.into(),
            service: "nginx".into(),
            group: "shop".into(),
            backend: String::new(),
        },
        window_start: NOW,
        window_seconds: 1,
        expires: NOW.plus_seconds(5),
        state: State::Forecasting,
        model: Some("0123456789ab".into()),
        outlook: Outlook {
            observed: ByTarget::from_fn(|target| Some(values[target])),
            forecasts: pairs().map(forecast).collect(),
            scores: pairs().map(score).collect(),
            capacity: Some(4.0),
            unexplained_cpu: Some(0.1),
            ..Outlook::default()
        },
        ..Prediction::default()
    }
}

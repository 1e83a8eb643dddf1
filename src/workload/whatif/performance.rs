//! Latency and errors under a load, as the performance LSTM estimates them.

use std::sync::Arc;

use super::scenario::Factors;
use crate::model::{Model, Network, Replay};
use crate::types::{ByTarget, Quantiles, Target, Window};

const TARGETS: [Target; 3] = [Target::Latency, Target::LatencyP99, Target::ErrorRate];

/// This share of today's measured value is added to both sides of a ratio, since a model of rare
/// errors may estimate next to none. The range allows for none of it, and for twice as much.
const RATIO_FLOOR: f64 = 0.05;

/// Today's measured figures, changed in the proportion that the model finds between `today` and `load`.
///
/// The model gives each window's median, and a mean is mostly made of the worst windows. The
/// proportion holds up better than the level.
pub fn project(
    model: &Arc<Model>,
    today: &[Window],
    load: impl Iterator<Item = Window>,
) -> ByTarget<Option<Quantiles>> {
    let (before, after) = (
        estimate(model, Factors::unchanged().load(today)),
        estimate(model, load),
    );
    ByTarget::from_fn(|target| {
        let (measured, before, after) = (measured(today, target)?, before[target]?, after[target]?);
        // No proportion can change a latency that was too short for the log to show.
        if measured == 0.0 && target != Target::ErrorRate {
            return None;
        }
        let floor = (RATIO_FLOOR * measured).max(f64::MIN_POSITIVE);
        let ceiling = if target == Target::ErrorRate {
            1.0
        } else {
            f64::INFINITY
        };
        let project = |value: f64, floors: f64| {
            (measured / (before.p50 + floor) * (value + floors * floor)).min(ceiling)
        };
        Some(Quantiles {
            p10: project(after.p10, 0.0),
            p50: project(after.p50, 1.0),
            p90: project(after.p90, 2.0),
        })
    })
}

/// Each quantile of the estimate, averaged over the load's requests.
fn estimate(model: &Arc<Model>, load: impl Iterator<Item = Window>) -> ByTarget<Option<Quantiles>> {
    let mut replay = Replay::new(model.clone());
    let mut sums: ByTarget<([f64; 3], f64)> = ByTarget::default();
    for window in load {
        let runner = replay.observe(&window);
        let requests = window.requests() as f64;
        for target in TARGETS {
            if let Some(Quantiles { p10, p50, p90 }) = runner.predict(Network::Lstm, target, 0) {
                let (sum, weight) = &mut sums[target];
                sum.iter_mut()
                    .zip([p10, p50, p90])
                    .for_each(|(sum, value)| *sum += value * requests);
                *weight += requests;
            }
        }
    }
    ByTarget::from_fn(|target| {
        let (sum, weight) = sums[target];
        let [p10, p50, p90] = sum.map(|sum| sum / weight);
        (weight > 0.0).then_some(Quantiles { p10, p50, p90 })
    })
}

/// A target's measured value, averaged in the same way.
pub fn measured(windows: &[Window], target: Target) -> Option<f64> {
    let weighed = windows
        .iter()
        .filter_map(|window| Some((window.value(target)?, window.requests() as f64)));
    let (sum, weight) = weighed.fold((0.0, 0.0), |sums, (value, weight)| {
        (sums.0 + value * weight, sums.1 + weight)
    });
    (weight > 0.0).then(|| sum / weight)
}

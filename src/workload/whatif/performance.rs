//! Latency and errors under a load, as the performance LSTM estimates them.

use std::sync::Arc;

use crate::models::{Model, Network, Runner};
use crate::types::{ByTarget, Quantiles, Target, Window};

const TARGETS: [Target; 3] = [Target::Latency, Target::LatencyP99, Target::ErrorRate];

/// Each quantile of the estimate, averaged over the load's requests.
pub fn estimate(
    model: &Arc<Model>,
    load: impl Iterator<Item = Window>,
) -> ByTarget<Option<Quantiles>> {
    let mut runner = Runner::new(model.clone());
    let mut sums: ByTarget<([f64; 3], f64)> = ByTarget::default();
    for window in load {
        runner.observe(&window);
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

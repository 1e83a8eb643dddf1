//! The holdout test: whether a new model should replace the current one.
//!
//! Each is run in the agent's own forecaster, over windows that neither has seen, and is scored on
//! what the agent would have published.

use std::sync::Arc;

use super::sample::in_order;
use super::validation::{Errors, LEAD_IN, LastValues, outcome};
use super::{NodeHistory, default_horizons};
use crate::costs::unsaturated_cpu;
use crate::forecast::Forecaster;
use crate::model::Model;
use crate::stats::{geometric_mean, median, middle_by};
use crate::types::{Target, Timestamp};

/// A figure with fewer outcomes is not scored.
const MIN_SCORED: u32 = 10;

/// The weights of the parts of a score. The ensemble forecasts nearly as well with any model, so a
/// model earns its place with its estimates and costs.
const CPU_ESTIMATE: f64 = 0.25;
const DEMAND: f64 = 0.2;
const OTHER_ESTIMATES: f64 = 0.15;
const FORECASTS: f64 = 0.25;
/// A node's gain hides prices that are all too high or too low, so their level is scored apart.
const PRICE_LEVEL: f64 = 0.15;

const ESTIMATED: [Target; 3] = [Target::Latency, Target::LatencyP99, Target::Throughput];

/// One node's windows, and the start of the first that is held out.
pub struct Holdout {
    pub history: NodeHistory,
    pub from: Timestamp,
}

/// The scores of the candidate and of the current model; lower is better, and 1 is about as good
/// as repeating the last value. `None` if there is too little to score.
///
/// They are those of the middle node, in order of how they compare. So the candidate wins only if
/// it does on most nodes, and no one node can carry or sink it.
pub fn compare(
    candidate: &Arc<Model>,
    current: &Arc<Model>,
    nodes: &[Holdout],
) -> Option<(f64, f64)> {
    let pairs = scores(candidate, nodes)
        .into_iter()
        .zip(scores(current, nodes));
    let pairs = pairs.filter_map(|(candidate, current)| candidate.zip(current));
    middle_by(pairs, |a, b| (b.0 / b.1).total_cmp(&(a.0 / a.1)))
}

/// For each node, the weighted geometric mean of the parts.
fn scores(model: &Arc<Model>, nodes: &[Holdout]) -> Vec<Option<f64>> {
    let runs: Vec<_> = nodes.iter().map(|node| run(model, node)).collect();
    // Nodes differ in speed, so it is the median node whose gain should be 1.
    let gain = median(runs.iter().filter_map(|run| run.1)).unwrap_or(1.0);
    let level = gain.max(gain.recip()).powf(PRICE_LEVEL);
    runs.iter().map(|run| Some(run.0? * level)).collect()
}

/// A node's score without the level of prices, and its gain at the end.
fn run(model: &Arc<Model>, node: &Holdout) -> (Option<f64>, Option<f64>) {
    let seconds = model.window_seconds();
    let windows = in_order(&node.history, seconds);
    let first = windows.partition_point(|window| window.start < node.from);
    let mut forecaster = Forecaster::with_horizons(seconds, &default_horizons(seconds));
    forecaster.set_model(Some(model.clone()));

    let horizons = default_horizons(seconds).into_iter();
    let ahead = horizons.flat_map(|steps| [(Target::Cpu, steps), (Target::Requests, steps)]);
    let ahead: Vec<_> = ahead.collect();
    let mut forecasts = vec![Errors::default(); ahead.len()];
    let mut estimates = ESTIMATED.map(|_| Errors::default());
    let (mut cpu, mut demand) = ([Errors::default()], [Errors::default()]);
    let (mut last, mut gain) = (LastValues::default(), None);
    for index in first.saturating_sub(LEAD_IN)..windows.len() {
        let window = windows[index];
        let outlook = forecaster.observe(window);
        last.observe(window);
        gain = outlook.gain;
        if index < first {
            continue;
        }
        let add = |errors: &mut Errors, answer, target, horizon| {
            let actual = outcome(&windows, index, target, horizon);
            errors.add(answer, last.baseline(target, horizon), actual);
        };
        add(&mut cpu[0], outlook.estimate[Target::Cpu], Target::Cpu, 0);
        // Only then is the CPU used also the CPU wanted.
        if unsaturated_cpu(window).is_some() && window.rejected() == 0 {
            add(&mut demand[0], outlook.demand, Target::Cpu, 0);
        }
        for (errors, target) in estimates.iter_mut().zip(ESTIMATED) {
            add(errors, outlook.estimate[target], target, 0);
        }
        for (errors, &(target, steps)) in forecasts.iter_mut().zip(&ahead) {
            let forecast = outlook.forecast(target, steps.saturating_mul(seconds));
            add(
                errors,
                forecast.map(|forecast| forecast.quantiles.p50),
                target,
                steps,
            );
        }
    }
    let parts: [(f64, &[Errors]); 4] = [
        (CPU_ESTIMATE, &cpu),
        (DEMAND, &demand),
        (OTHER_ESTIMATES, &estimates),
        (FORECASTS, &forecasts),
    ];
    let parts = parts.into_iter().filter_map(|(weight, errors)| {
        let enough = errors.iter().filter(|errors| errors.count >= MIN_SCORED);
        // One figure that hardly moves must not outweigh the rest.
        let ratios = enough.filter_map(|errors| Some(errors.ratio()?.clamp(0.01, 100.0)));
        Some(geometric_mean(ratios)?.powf(weight))
    });
    (parts.reduce(|a, b| a * b), gain)
}

//! Fitting what requests cost, and finding the nodes whose figures do not add up.

use super::regression::{self, CostObservation, MIN_OBSERVATIONS};
use super::sample::{NodeSample, TrainingSample};
use super::vocabulary;
use crate::costs::fitted::{Costs, LATENCY_INPUTS, Linear, latency_inputs};
use crate::costs::vocabulary::{Traffic, Vocabulary};
use crate::model::Preset;
use crate::model::features::{FeatureLayout, MIN_SCALE, capacity};
use crate::model::past::measured;
use crate::stats::{mean, median};
use crate::types::{Target, Window};

/// No real node is this many times faster or slower than its group's median.
const MAX_SLOWNESS: f32 = 5.0;
/// A node is left out if its relative error is both this large and thrice the median node's.
const MAX_ERROR: f32 = 0.15;
/// Summed latency is used only if it cuts the error to this share.
const LATENCY_GAIN: f32 = 0.97;

/// Sets each node's slowness. Among three or more, it drops the outliers and returns their number.
pub fn screen(sample: &mut TrainingSample, preset: Preset) -> u32 {
    let before = sample.nodes.len();
    if before < 2 {
        return 0;
    }
    let vocabulary = vocabulary::choose(sample, preset);
    // Costs and speeds each depend on the other. The first guess is that all requests cost alike.
    let alike = Linear {
        base: 0.0,
        weights: vec![1.0; vocabulary.slot_count()],
    };
    let mut nodes = observe_cpu(sample, &vocabulary, None);
    let mut errors = adjust_speeds(sample, &nodes, &alike);
    for _ in 0..2 {
        nodes = observe_cpu(sample, &vocabulary, None);
        if let Some(linear) = regression::fit(&nodes, vocabulary.slot_count(), 0) {
            errors = adjust_speeds(sample, &nodes, &linear);
        }
    }
    if errors.iter().flatten().count() >= 3 {
        let limit = MAX_ERROR.max(
            3.0 * median(errors.iter().flatten().copied())
                .unwrap_or(0.0)
                .min(1.0),
        );
        let mut errors = errors.into_iter();
        sample
            .nodes
            .retain(|_| errors.next().flatten().is_none_or(|error| error <= limit));
    }
    (before - sample.nodes.len()) as u32
}

/// Returns each node's relative error, which is infinite if its speed cannot be real.
fn adjust_speeds(
    sample: &mut TrainingSample,
    nodes: &[Vec<CostObservation>],
    linear: &Linear,
) -> Vec<Option<f32>> {
    let fit = |(node, observations): (&NodeSample, &Vec<CostObservation>)| {
        compare(observations, linear).map(|(ratio, error)| (ratio * node.slowness, error))
    };
    let fits: Vec<_> = sample.nodes.iter().zip(nodes).map(fit).collect();
    let usual = median(fits.iter().flatten().map(|fit| fit.0)).unwrap_or(1.0);
    let adjust = |(node, fit): (&mut NodeSample, Option<(f32, f32)>)| {
        let (ratio, error) = fit?;
        node.slowness = (ratio / usual).clamp(MAX_SLOWNESS.recip(), MAX_SLOWNESS);
        Some(if node.slowness == ratio / usual {
            error
        } else {
            f32::INFINITY
        })
    };
    sample.nodes.iter_mut().zip(fits).map(adjust).collect()
}

/// A node's CPU over the group's costs for its requests, and the relative error left after that.
fn compare(node: &[CostObservation], linear: &Linear) -> Option<(f32, f32)> {
    let usable = node.iter().filter(|o| !o.is_saturated());
    let pairs: Vec<_> = usable
        .map(|o| (o.value.max(MIN_SCALE), o.predict(linear).max(MIN_SCALE)))
        .collect();
    let ratio = median(pairs.iter().map(|(used, cost)| used / cost))?;
    let error = mean(
        pairs
            .iter()
            .map(|(used, cost)| (used - ratio * cost).abs() / used.max(ratio * cost)),
    )?;
    (pairs.len() >= MIN_OBSERVATIONS).then_some((ratio, error))
}

/// Fills in the layout's CPU, bytes and latency for each template.
pub fn fit(sample: &TrainingSample, layout: &mut FeatureLayout) {
    let (vocabulary, slots) = (&layout.vocabulary, layout.vocabulary.slot_count());
    let fit_sum = |total: fn(&Window, &Traffic) -> Option<f32>| {
        let nodes = observe(sample, vocabulary, |window, traffic, _| {
            Some(observation(traffic, total(window, traffic)?))
        });
        regression::fit(&nodes, slots, 0)
    };
    layout.bytes = fit_sum(|window, _| measured(window, Target::Throughput));
    layout.latency = fit_sum(|_, traffic| traffic.in_flight);

    let in_flight = |node: &NodeSample| {
        let sums = node.kept().filter_map(|window| {
            Some(window.latency.as_ref()?.sum_seconds() as f32 / window.logged_seconds as f32)
        });
        median(sums.filter(|sum| sum.is_normal()))
    };
    let usual_in_flight = median(sample.nodes.iter().filter_map(in_flight)).unwrap_or(1.0);
    let fit_cpu = |usual_in_flight: Option<f32>| {
        let nodes = observe_cpu(sample, vocabulary, usual_in_flight);
        let linear = regression::fit(&nodes, slots, usual_in_flight.map_or(0, |_| LATENCY_INPUTS))?;
        let error = median(
            nodes
                .iter()
                .filter_map(|node| mean(node.iter().map(|o| o.error(&linear)))),
        )?;
        Some((linear, error))
    };
    layout.costs = fit_cpu(None).map(|(by_template, error)| {
        let with_latency =
            fit_cpu(Some(usual_in_flight)).filter(|second| second.1 < LATENCY_GAIN * error);
        Costs {
            by_template,
            with_latency: with_latency.map(|second| second.0),
            usual_in_flight,
        }
    });
}

/// CPU as the median node would have used it. Given the usual number of requests in progress,
/// summed latency is among the inputs.
fn observe_cpu(
    sample: &TrainingSample,
    vocabulary: &Vocabulary,
    usual_in_flight: Option<f32>,
) -> Vec<Vec<CostObservation>> {
    observe(sample, vocabulary, |window, traffic, slowness| {
        let mut observation = observation(traffic, measured(window, Target::Cpu)? / slowness);
        observation.ceiling = capacity(window).unwrap_or(f32::INFINITY) / slowness;
        if let Some(usual) = usual_in_flight {
            observation.inputs.extend(latency_inputs(
                traffic.in_flight?,
                usual,
                vocabulary.slot_count(),
            ));
        }
        Some(observation)
    })
}

fn observe(
    sample: &TrainingSample,
    vocabulary: &Vocabulary,
    read: impl Fn(&Window, &Traffic, f32) -> Option<CostObservation>,
) -> Vec<Vec<CostObservation>> {
    let mut traffic = Traffic::default();
    let nodes = sample.nodes.iter().map(|node| {
        let each = |window| {
            traffic
                .read(window, vocabulary)
                .then(|| read(window, &traffic, node.slowness))?
        };
        node.kept().filter_map(each).collect()
    });
    nodes.collect()
}

fn observation(traffic: &Traffic, value: f32) -> CostObservation {
    let rate = traffic.served().map(|(_, rate)| rate).sum();
    CostObservation {
        inputs: traffic.served().collect(),
        rate,
        value,
        ceiling: f32::INFINITY,
    }
}

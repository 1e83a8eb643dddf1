//! Fitting a non-negative weight to each template by least absolute error, through iteratively
//! reweighted least squares.

use crate::costs::fitted::Linear;
use crate::costs::{PRIOR_SPREAD, is_saturated};
use crate::stats::{NormalEquations, mean, median};

pub const MIN_OBSERVATIONS: usize = 10;
/// Rounds of reweighted least squares.
const ROUNDS: usize = 6;
/// Bounds the time of a round, however many templates there are.
const MAX_SOLVER_STEPS: usize = 30_000_000;

pub struct CostObservation {
    /// Sorted by input.
    pub inputs: Vec<(u32, f32)>,
    /// Requests per second.
    pub rate: f32,
    pub value: f32,
    pub ceiling: f32,
}

impl CostObservation {
    pub fn is_saturated(&self) -> bool {
        is_saturated(self.value.into(), self.ceiling.into())
    }

    pub fn predict(&self, linear: &Linear) -> f32 {
        linear.apply(self.inputs.iter().copied())
    }

    pub fn error(&self, linear: &Linear) -> f32 {
        (self.predict(linear).min(self.ceiling) - self.value).abs()
    }
}

/// Fits each node's observations together. The first `slots` inputs are templates, which lean
/// towards the mean request's cost as far as the data leave them open; `others` follow.
pub fn fit(nodes: &[Vec<CostObservation>], slots: usize, others: usize) -> Option<Linear> {
    if nodes.iter().flatten().filter(|o| !o.is_saturated()).count() < MIN_OBSERVATIONS {
        return None;
    }
    let usual_rate = median(
        nodes
            .iter()
            .filter_map(|node| mean(node.iter().map(|o| o.rate))),
    )?;
    let per_request = |node: &Vec<CostObservation>| {
        let (value, rate) = (
            mean(node.iter().map(|o| o.value))?,
            mean(node.iter().map(|o| o.rate))?,
        );
        (rate > 0.0).then(|| (value / rate).max(0.0))
    };
    let prior = median(nodes.iter().filter_map(per_request))?;
    let inputs = slots + others;
    let weighed = weigh(nodes, usual_rate, inputs);

    let weights = [vec![prior; slots], vec![0.0; others + nodes.len()]].concat();
    let mut linear = Linear { base: 0.0, weights };
    let mut row = Vec::new();
    for round in 0..ROUNDS {
        let mut equations = NormalEquations::new(linear.weights.len());
        let errors = weighed.iter().map(|(o, weight)| o.error(&linear) * weight);
        let usual_error = median(errors)?.max(1e-4 * prior).max(1e-30);
        for (observation, weight) in &weighed {
            if is_informative(observation, &linear, round) {
                let error = (observation.error(&linear) * weight / usual_error).max(0.5);
                let inputs = observation.inputs.iter();
                row.clear();
                row.extend(inputs.map(|&(input, value)| (input as usize, f64::from(value))));
                let weight = (f64::from(*weight) / f64::from(usual_error)).powi(2);
                equations.add(&row, observation.value.into(), weight / f64::from(error));
            }
        }
        let strength = (PRIOR_SPREAD * f64::from(prior)).max(1e-30).powi(-2);
        (0..slots).for_each(|slot| equations.add_prior(slot, prior.into(), strength));
        let mut weights: Vec<f64> = linear.weights.iter().map(|&weight| weight.into()).collect();
        let sweeps = (MAX_SOLVER_STEPS / weights.len().pow(2)).clamp(10, 1000);
        equations.solve(&mut weights, sweeps);
        linear.weights = weights.into_iter().map(|weight| weight as f32).collect();
    }
    let bases = linear.weights.split_off(inputs).into_iter().zip(nodes);
    linear.base = median(
        bases
            .filter(|(_, node)| !node.is_empty())
            .map(|(base, _)| base),
    )?;
    (linear.base + linear.weights.iter().sum::<f32>())
        .is_finite()
        .then_some(linear)
}

/// Gives each node a constant of its own, as an input after the others. A window's weight is one
/// over its node's size, or its own if that is far greater, so large counts cannot outvote the rest.
fn weigh(
    nodes: &[Vec<CostObservation>],
    usual_rate: f32,
    inputs: usize,
) -> Vec<(CostObservation, f32)> {
    let mut weighed = Vec::new();
    for (node, constant) in nodes.iter().zip(inputs as u32..) {
        let size = mean(node.iter().map(|o| o.rate))
            .unwrap_or(0.0)
            .max(usual_rate);
        for observation in node {
            let inputs = [&observation.inputs[..], &[(constant, 1.0)]].concat();
            let weight = size.max(observation.rate / 3.0).max(1e-6).recip();
            weighed.push((
                CostObservation {
                    inputs,
                    ..*observation
                },
                weight,
            ));
        }
    }
    weighed
}

/// A saturated window says only that its requests cost at least so much.
fn is_informative(observation: &CostObservation, linear: &Linear, round: usize) -> bool {
    match observation.is_saturated() {
        true => round > 0 && observation.predict(linear) < observation.value,
        // Beyond the ceiling the estimate is flat, so the error there does not depend on the weights.
        false => round < 2 || observation.predict(linear) < observation.ceiling,
    }
}

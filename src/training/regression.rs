//! Fitting a non-negative weight to each template by least absolute error.

use crate::costs::is_saturated;
use crate::costs::prices::Linear;
use crate::stats::nnls;
use crate::stats::{mean, median};

pub const MIN_OBSERVATIONS: usize = 10;
/// Rounds of reweighted least squares.
const ROUNDS: usize = 6;
/// A template is expected to cost within about this many times the mean request.
const PRIOR_SPREAD: f64 = 3.0;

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
    for round in 0..ROUNDS {
        let mut equations = Equations::new(linear.weights.len());
        let errors = weighed.iter().map(|(o, weight)| o.error(&linear) * weight);
        let usual_error = median(errors)?.max(1e-4 * prior).max(1e-30);
        for (observation, weight) in &weighed {
            if is_informative(observation, &linear, round) {
                let error = (observation.error(&linear) * weight / usual_error).max(0.5);
                equations.add(
                    observation,
                    (f64::from(*weight) / f64::from(usual_error)).powi(2) / f64::from(error),
                );
            }
        }
        equations.lean(slots, prior.into());
        equations.solve(&mut linear.weights);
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

/// The normal equations.
struct Equations {
    /// Only the lower triangle, until it is solved.
    gram: Vec<f64>,
    rhs: Vec<f64>,
}

impl Equations {
    fn new(inputs: usize) -> Self {
        Self {
            gram: vec![0.0; inputs * inputs],
            rhs: vec![0.0; inputs],
        }
    }

    fn add(&mut self, observation: &CostObservation, weight: f64) {
        let size = self.rhs.len();

        for (count, &(input, value)) in observation.inputs.iter().enumerate() {
            let (input, weighted) = (input as usize, weight * f64::from(value));
            let row = &mut self.gram[input * size..][..size];
            for &(earlier, other) in &observation.inputs[..count] {
                row[earlier as usize] += weighted * f64::from(other);
            }
            row[input] += weighted * f64::from(value);
            self.rhs[input] += weighted * f64::from(observation.value);
        }
    }

    fn lean(&mut self, slots: usize, prior: f64) {
        let (size, strength) = (self.rhs.len(), (PRIOR_SPREAD * prior).max(1e-30).powi(-2));
        for slot in 0..slots {
            self.gram[slot * size + slot] += strength;
            self.rhs[slot] += strength * prior;
        }
    }

    fn solve(mut self, weights: &mut [f32]) {
        let size = self.rhs.len();
        for row in 0..size {
            for column in 0..row {
                self.gram[column * size + row] = self.gram[row * size + column];
            }
        }
        let mut x: Vec<f64> = weights.iter().map(|&weight| weight.into()).collect();
        nnls(
            &self.gram,
            &self.rhs,
            &mut x,
            (30_000_000 / size.pow(2)).clamp(10, 1000),
        );
        weights
            .iter_mut()
            .zip(x)
            .for_each(|(weight, solved)| *weight = solved as f32);
    }
}

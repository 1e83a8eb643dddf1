//! Median regression with an elastic net penalty, learned online by iteratively reweighted least
//! squares and coordinate descent.

use serde::{Deserialize, Serialize};

use crate::stats::fast::{TINY, dot};

pub const INPUTS: usize = 48;

/// Examples this many steps old have a third of their first weight.
const MEMORY_STEPS: f32 = 1_200.0;
/// An input must earn its weight by this many standard errors.
const LASSO: f32 = 0.4;
/// As if this many examples had shown every weight to be zero.
const RIDGE_EXAMPLES: f32 = 10.0;
/// A fixed penalty as well, for inputs that have hardly varied.
const RIDGE: f32 = 12.0;

/// Weighting a squared error by one over its size makes it an absolute error.
#[derive(Clone, Serialize, Deserialize)]
pub struct Regression {
    examples: f32,
    gram: Vec<f32>,
    moments: Vec<f32>,
    weights: Vec<f32>,
}

impl Regression {
    pub fn new() -> Self {
        Self {
            examples: 0.0,
            gram: vec![0.0; INPUTS * INPUTS],
            moments: vec![0.0; INPUTS],
            weights: vec![0.0; INPUTS],
        }
    }

    pub fn predict(&self, inputs: &[f32; INPUTS]) -> f32 {
        dot(inputs, &self.weights)
    }

    /// `error` is how far the prediction for these inputs was from `actual`.
    pub fn learn(&mut self, inputs: &[f32; INPUTS], actual: f32, error: f32, importance: f32) {
        const KEPT: f32 = 1.0 - 1.0 / MEMORY_STEPS;
        self.examples = (self.examples + 1.0).min(MEMORY_STEPS);
        // Early errors say little, and an example far from the others must not decide the fit alone.
        let least_error = 0.2 + 2.0 / (self.examples + 10.0).sqrt();
        let leverage = 1.0 + 0.1 * (dot(inputs, inputs) / INPUTS as f32).sqrt();
        let weight = importance / (error.max(least_error) * leverage);

        let rows = self.gram.as_chunks_mut::<INPUTS>().0.iter_mut();
        for ((row, moment), input) in rows.zip(&mut self.moments).zip(inputs) {
            let factor = weight * input;
            *moment = KEPT * *moment + factor * actual + TINY;
            for (sum, other) in row.iter_mut().zip(inputs) {
                *sum = KEPT * *sum + factor * other + TINY;
            }
        }
        self.sweep();
    }

    /// One pass of coordinate descent. The solution moves so little that one an example keeps up.
    fn sweep(&mut self) {
        for (at, row) in self.gram.as_chunks::<INPUTS>().0.iter().enumerate() {
            let pull = self.moments[at] - dot(row, &self.weights) + row[at] * self.weights[at];
            let pull = (pull.abs() - LASSO * row[at].sqrt())
                .max(0.0)
                .copysign(pull);
            self.weights[at] = pull / (row[at] * (1.0 + RIDGE_EXAMPLES / self.examples) + RIDGE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_the_median_and_is_not_dragged_by_spikes() {
        let (mut regression, mut rng) = (Regression::new(), fastrand::Rng::with_seed(1));
        let mut inputs = [0.0; INPUTS];
        inputs[1] = 1.0;
        for _ in 0..3_000 {
            inputs[0] = 4.0 * rng.f32() - 2.0;
            let spike = if rng.f32() < 0.1 { 100.0 } else { 0.0 };
            let actual = 3.0 * inputs[0] + spike;
            let error = (actual - regression.predict(&inputs)).abs();
            regression.learn(&inputs, actual, error, 1.0);
        }
        let weights = &regression.weights;
        assert!(
            (weights[0] - 3.0).abs() < 0.1 && weights[1].abs() < 0.1,
            "{weights:?}"
        );
    }
}

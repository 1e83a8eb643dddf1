//! A small network that learns, as it runs, which guesses to believe in which circumstances.
//!
//! Its median is a weighted mean of the guesses, so it stays sensible in a situation that it has
//! never met. It also says how wide the interval is, and how high the peak.

use serde::{Deserialize, Serialize};

use super::features::GUESSES;
use crate::nn::kernels::{Left, add_product};
use crate::stats::fast::{dot, ewma_rate, ewma_update, flushed, softmax, squash};

pub const CONTEXT: usize = 32;
const INPUTS: usize = 2 * GUESSES + CONTEXT;
const HIDDEN: usize = 32;
/// A score for each guess, then a shift, two widths and a peak, padded to whole registers.
const OUTPUTS: usize = GUESSES + 16;
const FIRST_LAYER: usize = INPUTS * HIDDEN;
const WEIGHTS: usize = FIRST_LAYER + HIDDEN * OUTPUTS;

/// How many remembered cases are learned again beside each step's new ones.
const REPLAYED: usize = 16;
const SHIFT: f32 = 0.3;
/// The most that one case's slopes on the scores may add up to.
const STEEPEST: f32 = 10.0;
/// The share of peaks that may pass the network's. Rarer ones are too few to learn from, so the
/// ensemble stretches this peak to the published one.
const PEAK_MISSES: f32 = 0.03;
/// Small inputs are kept in a byte each, with this many steps to 1.
const BYTE_STEPS: f32 = 31.0;

/// The network's inputs, packed so that thousands can be remembered.
#[derive(Clone)]
pub struct GateInputs {
    /// The upper half of each guess's bits.
    guesses: [u16; GUESSES],
    handicaps: [i8; GUESSES],
    context: [i8; CONTEXT],
}

/// A situation and what came of it, in its units.
#[derive(Clone)]
pub struct GateExample {
    pub situation: GateInputs,
    pub actual: f32,
    pub peak: f32,
    pub importance: f32,
}

/// In units from the last value.
pub struct GateOutput {
    pub quantiles: [f32; 3],
    /// Above the median.
    pub headroom: f32,
    trust: [f32; GUESSES],
    mean: f32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GatingNetwork {
    weights: Vec<f32>,
    /// A running average of the weights, which is steadier and makes the forecasts.
    settled: Vec<f32>,
    squared_gradients: Vec<f32>,
    updates: u32,
    seed: u64,
    replay_limit: usize,
    /// Not saved: it would be most of the state, and the weights hold what it taught.
    #[serde(skip)]
    replay_buffer: Vec<GateExample>,
}

/// The score that a guess starts with, from how far its recent error is behind the best one's.
pub fn prior_score(handicap: f32) -> f32 {
    -2.7 * handicap
}

impl GateInputs {
    /// Handicaps and context are within ±4.
    pub fn new(
        guesses: &[f32; GUESSES],
        handicaps: &[f32; GUESSES],
        context: &[f32; CONTEXT],
    ) -> Self {
        let byte = |value: f32| (value * BYTE_STEPS + 0.5f32.copysign(value)) as i8;
        Self {
            guesses: guesses.map(|guess| ((guess.to_bits() + 0x8000) >> 16) as u16),
            handicaps: handicaps.map(byte),
            context: context.map(byte),
        }
    }

    fn guesses(&self) -> [f32; GUESSES] {
        self.guesses
            .map(|bits| f32::from_bits(u32::from(bits) << 16))
    }

    fn write_inputs(&self, inputs: &mut Vec<f32>) {
        inputs.extend(self.guesses().iter().map(|&guess| squash(guess)));
        for bytes in [&self.handicaps, &self.context] {
            inputs.extend(
                bytes
                    .iter()
                    .map(|&byte| f32::from(byte) * BYTE_STEPS.recip()),
            );
        }
    }

    fn output(&self, outputs: &[f32; OUTPUTS]) -> GateOutput {
        let prior = |at: usize| prior_score(f32::from(self.handicaps[at]) * BYTE_STEPS.recip());
        let trust = softmax(std::array::from_fn(|at| outputs[at] + prior(at)));
        let mean = dot(&trust, &self.guesses());
        let median = mean + SHIFT * outputs[GUESSES];
        let width = |output: f32| output.clamp(-8.0, 8.0).exp();
        let (below, above) = (width(outputs[GUESSES + 1]), width(outputs[GUESSES + 2]));
        GateOutput {
            quantiles: [median - below, median, median + above],
            headroom: width(outputs[GUESSES + 3] + 1.0),
            trust,
            mean,
        }
    }
}

impl GateExample {
    /// The slopes of the pinball losses at the outputs, softened so that no one case is decisive.
    fn slopes(&self, outputs: &[f32; OUTPUTS]) -> [f32; OUTPUTS] {
        let GateOutput {
            quantiles,
            headroom,
            trust,
            mean,
        } = self.situation.output(outputs);
        let [low, median, high] = quantiles;
        let push = self.importance * ((median - self.actual) * 20.0).clamp(-1.0, 1.0);
        let mut slopes = [0.0; OUTPUTS];
        for ((slope, trust), guess) in slopes.iter_mut().zip(trust).zip(self.situation.guesses()) {
            *slope = flushed(push * trust * (guess - mean));
        }
        let size: f32 = slopes.iter().map(|slope| slope.abs()).sum();
        let shrink = STEEPEST / size.max(STEEPEST);
        slopes.iter_mut().for_each(|slope| *slope *= shrink);

        let widen = |width: f32, allowed: f32, missed: bool| {
            // A width at its limit must not be pushed further, or the weights would run away.
            let stuck = if missed { width > 2e3 } else { width < 1e-3 };
            f32::from(!stuck)
                * self.importance
                * width.min(10.0).sqrt()
                * (allowed - f32::from(missed))
        };
        slopes[GUESSES] = push * SHIFT;
        slopes[GUESSES + 1] = widen(median - low, 0.1, self.actual < low);
        slopes[GUESSES + 2] = widen(high - median, 0.1, self.actual > high);
        slopes[GUESSES + 3] = widen(headroom, PEAK_MISSES, self.peak > median + headroom);
        slopes
    }
}

impl GatingNetwork {
    /// Remembers up to `replay_limit` examples. Until it has learned, it trusts by recent error.
    pub fn new(replay_limit: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut weights = vec![0.0; WEIGHTS];
        weights[..FIRST_LAYER].fill_with(|| 0.4 * (rng.f32() - 0.5));
        Self {
            settled: weights.clone(),
            weights,
            squared_gradients: vec![0.0; WEIGHTS],
            updates: 0,
            seed: rng.get_seed(),
            replay_limit,
            replay_buffer: Vec::new(),
        }
    }

    pub fn predict(&self, situation: &GateInputs) -> GateOutput {
        let mut inputs = Vec::with_capacity(INPUTS);
        situation.write_inputs(&mut inputs);
        let (_, outputs) = forward(&self.settled, &inputs);
        situation.output(&outputs.as_chunks().0[0])
    }

    /// One step of descent on the new examples and some remembered ones.
    pub fn learn(&mut self, fresh: Vec<GateExample>) {
        if fresh.is_empty() {
            return;
        }
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let replayed = (0..REPLAYED.min(self.replay_buffer.len() / 8))
            .filter_map(|_| rng.choice(&self.replay_buffer));
        let batch: Vec<&GateExample> = fresh.iter().chain(replayed).collect();
        let gradient = self.gradient(&batch);
        self.descend(&gradient);
        for example in fresh {
            if self.replay_buffer.len() < self.replay_limit {
                self.replay_buffer.push(example);
            } else if rng.bool() {
                self.replay_buffer[rng.usize(..self.replay_limit)] = example;
            }
        }
        self.seed = rng.get_seed();
    }

    fn gradient(&self, batch: &[&GateExample]) -> Vec<f32> {
        let mut inputs = Vec::with_capacity(batch.len() * INPUTS);
        batch
            .iter()
            .for_each(|example| example.situation.write_inputs(&mut inputs));
        let (hidden, mut slopes) = forward(&self.weights, &inputs);
        for (outputs, example) in slopes.as_chunks_mut().0.iter_mut().zip(batch) {
            *outputs = example.slopes(outputs);
        }
        backward(&self.weights, &inputs, &hidden, &slopes)
    }

    /// RMSProp with weight decay. The rate falls with age, but never so far that learning stops.
    fn descend(&mut self, gradient: &[f32]) {
        self.updates = self.updates.saturating_add(1);
        let age = self.updates.min(20_000) as f32;
        let rate = 0.004 * (age / 50.0).min(1.0) / (1.0 + age / 2_000.0).sqrt();
        // While cases are few, strong decay keeps the network from learning them by heart.
        let decay = 0.1 + (-age / 1_000.0).exp();
        let (squaring, settling) = (
            ewma_rate(self.updates, 0.005),
            ewma_rate(self.updates / 5, 0.005),
        );
        let weights = self.weights.iter_mut().zip(&mut self.settled);
        for ((weight, settled), (square, slope)) in
            weights.zip(self.squared_gradients.iter_mut().zip(gradient))
        {
            ewma_update(square, slope * slope + 1e-8, squaring);
            *weight = flushed(*weight - rate * (decay * *weight + slope / (square.sqrt() + 0.01)));
            ewma_update(settled, *weight, settling);
        }
    }
}

/// The hidden layer and the outputs, a row for each row of inputs.
fn forward(weights: &[f32], inputs: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let (first, second) = weights.split_at(FIRST_LAYER);
    let rows = inputs.len() / INPUTS;
    let (mut hidden, mut outputs) = (vec![0.0; rows * HIDDEN], vec![0.0; rows * OUTPUTS]);
    add_product(&mut hidden, Left::Plain(inputs), first, HIDDEN);
    hidden.iter_mut().for_each(|unit| *unit = unit.max(0.0));
    // The first unit serves as the outputs' bias.
    hidden
        .iter_mut()
        .step_by(HIDDEN)
        .for_each(|unit| *unit = 1.0);
    add_product(&mut outputs, Left::Plain(&hidden), second, OUTPUTS);
    (hidden, outputs)
}

fn backward(weights: &[f32], inputs: &[f32], hidden: &[f32], slopes: &[f32]) -> Vec<f32> {
    let mut gradient = vec![0.0; WEIGHTS];
    let (first, second) = gradient.split_at_mut(FIRST_LAYER);
    add_product(second, Left::Transposed(hidden), slopes, OUTPUTS);

    let turned: [f32; OUTPUTS * HIDDEN] =
        std::array::from_fn(|at| weights[FIRST_LAYER + at % HIDDEN * OUTPUTS + at / HIDDEN]);
    let mut hidden_slopes = vec![0.0; hidden.len()];
    add_product(&mut hidden_slopes, Left::Plain(slopes), &turned, HIDDEN);
    for (at, (slope, &unit)) in hidden_slopes.iter_mut().zip(hidden).enumerate() {
        *slope *= f32::from(unit > 0.0 && at % HIDDEN != 0);
    }
    add_product(first, Left::Transposed(inputs), &hidden_slopes, HIDDEN);
    gradient
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_matches_finite_differences() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut random = |count| (0..count).map(|_| rng.f32() - 0.5).collect::<Vec<f32>>();
        let (weights, inputs, slopes) = (random(WEIGHTS), random(3 * INPUTS), random(3 * OUTPUTS));
        let gradient = backward(&weights, &inputs, &forward(&weights, &inputs).0, &slopes);
        for at in (0..WEIGHTS).step_by(37) {
            let loss = |nudge: f32| {
                let mut weights = weights.clone();
                weights[at] += nudge;
                dot(&forward(&weights, &inputs).1, &slopes)
            };
            let slope = (loss(0.005) - loss(-0.005)) / 0.01;
            assert!(
                (slope - gradient[at]).abs() < 0.005,
                "{at}: {slope} {}",
                gradient[at]
            );
        }
    }

    #[test]
    fn it_learns_which_guess_is_right_in_which_context() {
        let mut guesses = [0.0; GUESSES];
        (guesses[3], guesses[9]) = (-4.0, 5.0);
        let situation = |sign: f32| GateInputs::new(&guesses, &[0.0; GUESSES], &[sign; CONTEXT]);
        let cases = [(1.0, -4.0), (-1.0, 5.0)];
        let mut gate = GatingNetwork::new(64);
        for _ in 0..500 {
            let example = |(sign, actual)| GateExample {
                situation: situation(sign),
                actual,
                peak: actual,
                importance: 1.0,
            };
            gate.learn(cases.map(example).into());
        }
        for (sign, actual) in cases {
            let median = gate.predict(&situation(sign)).quantiles[1];
            assert!((median - actual).abs() < 0.3, "{median}");
        }
    }
}

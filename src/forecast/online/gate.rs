//! A mixture-of-experts gating network, trained online by RMSProp with a replay buffer.
//!
//! It learns which experts to believe in which context. Its median is a weighted mean of theirs, so
//! it stays sensible in a context that it has never met. It also says how wide the interval is, and
//! how high the peak. Forecasts come from a Polyak average of its weights.

use serde::{Deserialize, Serialize};

use super::features::EXPERTS;
use crate::forecast::conformal::TAIL;
use crate::nn::kernels::{Left, add_product};
use crate::stats::fast::{dot, ewma_rate, ewma_update, flushed, softmax, squash};

pub const CONTEXT: usize = 32;
const INPUTS: usize = 2 * EXPERTS + CONTEXT;
const HIDDEN: usize = 32;
/// A score for each expert, then a shift, two widths and a peak, padded to whole registers.
const OUTPUTS: usize = EXPERTS + 16;
const FIRST_LAYER: usize = INPUTS * HIDDEN;
const WEIGHTS: usize = FIRST_LAYER + HIDDEN * OUTPUTS;

/// How many examples from the replay buffer are learned again beside each step's new ones.
const REPLAYED: usize = 16;
/// The median may leave the experts' mean, by this much for each unit of an output: slowly, so that
/// choosing among the experts is learned first.
const SHIFT: f32 = 0.3;
/// The most that one example's gradients on the scores may add up to.
const STEEPEST: f32 = 10.0;
/// The share of peaks that may pass the network's. Rarer ones are too few to learn from, so the
/// ensemble stretches this peak to the published one.
const PEAK_MISSES: f32 = 0.03;
/// An expert's score starts at this many times its handicap, below the best one's.
const PRIOR_SLOPE: f32 = 2.7;
/// The absolute error is rounded off within this many units of zero, like a Huber loss.
const HUBER_UNITS: f32 = 0.05;
/// The learning rate rises to this over the first updates, as the squared gradients are not known
/// yet. It then falls as one over the root of the age, but never so far that learning stops.
const LEARNING_RATE: f32 = 0.004;
const WARM_UP_UPDATES: f32 = 50.0;
const ANNEALING_UPDATES: f32 = 2_000.0;
const OLDEST_UPDATES: u32 = 20_000;
/// While examples are few, a weight decay that is stronger by 1 keeps the network from learning
/// them by heart. That fades over this many updates.
const WEIGHT_DECAY: f32 = 0.1;
const YOUNG_UPDATES: f32 = 1_000.0;
/// The EWMA rates of the squared gradients, and of the weights that forecast.
const SQUARING_RATE: f32 = 0.005;
const AVERAGING_RATE: f32 = 0.005;
/// Added to a gradient's usual size, so that an input that is seldom used takes no wild step.
const EPSILON: f32 = 0.01;
/// Small inputs are kept in a byte each, with this many steps to 1.
const BYTE_STEPS: f32 = 31.0;

/// The network's inputs, packed so that thousands can be remembered.
#[derive(Clone)]
pub struct GateInputs {
    /// The upper half of each expert's bits.
    experts: [u16; EXPERTS],
    handicaps: [i8; EXPERTS],
    context: [i8; CONTEXT],
}

/// The inputs of a forecast and what came of it, in its units.
#[derive(Clone)]
pub struct GateExample {
    pub inputs: GateInputs,
    pub actual: f32,
    pub peak: f32,
    pub importance: f32,
}

/// In units from the last value.
pub struct GateOutput {
    pub quantiles: [f32; 3],
    /// Above the median.
    pub headroom: f32,
    mixture: [f32; EXPERTS],
    mean: f32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GatingNetwork {
    weights: Vec<f32>,
    /// An EWMA of the weights, which is steadier and makes the forecasts.
    averaged: Vec<f32>,
    squared_gradients: Vec<f32>,
    updates: u32,
    seed: u64,
    replay_limit: usize,
    /// Not saved: it would be most of the state, and the weights hold what it taught.
    #[serde(skip)]
    replay_buffer: Vec<GateExample>,
}

/// The score that an expert starts with, from how far its recent error is behind the best one's.
pub fn prior_score(handicap: f32) -> f32 {
    -PRIOR_SLOPE * handicap
}

impl GateInputs {
    /// Handicaps and context are within ±4.
    pub fn new(
        experts: &[f32; EXPERTS],
        handicaps: &[f32; EXPERTS],
        context: &[f32; CONTEXT],
    ) -> Self {
        let byte = |value: f32| (value * BYTE_STEPS + 0.5f32.copysign(value)) as i8;
        Self {
            experts: experts.map(|expert| ((expert.to_bits() + 0x8000) >> 16) as u16),
            handicaps: handicaps.map(byte),
            context: context.map(byte),
        }
    }

    fn experts(&self) -> [f32; EXPERTS] {
        self.experts
            .map(|bits| f32::from_bits(u32::from(bits) << 16))
    }

    fn write_inputs(&self, inputs: &mut Vec<f32>) {
        inputs.extend(self.experts().iter().map(|&expert| squash(expert)));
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
        let mixture = softmax(std::array::from_fn(|at| outputs[at] + prior(at)));
        let mean = dot(&mixture, &self.experts());
        let median = mean + SHIFT * outputs[EXPERTS];
        let width = |output: f32| output.clamp(-8.0, 8.0).exp();
        let (below, above) = (width(outputs[EXPERTS + 1]), width(outputs[EXPERTS + 2]));
        GateOutput {
            quantiles: [median - below, median, median + above],
            headroom: width(outputs[EXPERTS + 3] + 1.0),
            mixture,
            mean,
        }
    }
}

impl GateExample {
    /// The gradients of the pinball losses at the outputs, softened so that no one example is decisive.
    fn gradients(&self, outputs: &[f32; OUTPUTS]) -> [f32; OUTPUTS] {
        let GateOutput {
            quantiles,
            headroom,
            mixture,
            mean,
        } = self.inputs.output(outputs);
        let [low, median, high] = quantiles;
        let at_median = self.importance * ((median - self.actual) / HUBER_UNITS).clamp(-1.0, 1.0);
        let mut gradients = [0.0; OUTPUTS];
        for ((gradient, weight), expert) in
            gradients.iter_mut().zip(mixture).zip(self.inputs.experts())
        {
            *gradient = flushed(at_median * weight * (expert - mean));
        }
        let size: f32 = gradients.iter().map(|gradient| gradient.abs()).sum();
        let shrink = STEEPEST / size.max(STEEPEST);
        gradients
            .iter_mut()
            .for_each(|gradient| *gradient *= shrink);

        let widen = |width: f32, allowed: f32, missed: bool| {
            // A width at its limit must not be pushed further, or the weights would run away.
            let stuck = if missed { width > 2e3 } else { width < 1e-3 };
            f32::from(!stuck)
                * self.importance
                * width.min(10.0).sqrt()
                * (allowed - f32::from(missed))
        };
        gradients[EXPERTS] = at_median * SHIFT;
        gradients[EXPERTS + 1] = widen(median - low, TAIL, self.actual < low);
        gradients[EXPERTS + 2] = widen(high - median, TAIL, self.actual > high);
        gradients[EXPERTS + 3] = widen(headroom, PEAK_MISSES, self.peak > median + headroom);
        gradients
    }
}

impl GatingNetwork {
    /// Remembers up to `replay_limit` examples. Until it has learned, it trusts by recent error.
    pub fn new(replay_limit: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut weights = vec![0.0; WEIGHTS];
        weights[..FIRST_LAYER].fill_with(|| 0.4 * (rng.f32() - 0.5));
        Self {
            averaged: weights.clone(),
            weights,
            squared_gradients: vec![0.0; WEIGHTS],
            updates: 0,
            seed: rng.get_seed(),
            replay_limit,
            replay_buffer: Vec::new(),
        }
    }

    pub fn predict(&self, packed: &GateInputs) -> GateOutput {
        let mut inputs = Vec::with_capacity(INPUTS);
        packed.write_inputs(&mut inputs);
        let (_, outputs) = forward(&self.averaged, &inputs);
        packed.output(&outputs.as_chunks().0[0])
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
            } else {
                self.replay_buffer[rng.usize(..self.replay_limit)] = example;
            }
        }
        self.seed = rng.get_seed();
    }

    fn gradient(&self, batch: &[&GateExample]) -> Vec<f32> {
        let mut inputs = Vec::with_capacity(batch.len() * INPUTS);
        batch
            .iter()
            .for_each(|example| example.inputs.write_inputs(&mut inputs));
        let (hidden, mut gradients) = forward(&self.weights, &inputs);
        for (outputs, example) in gradients.as_chunks_mut().0.iter_mut().zip(batch) {
            *outputs = example.gradients(outputs);
        }
        backward(&self.weights, &inputs, &hidden, &gradients)
    }

    /// RMSProp with weight decay.
    fn descend(&mut self, gradient: &[f32]) {
        self.updates = self.updates.saturating_add(1);
        let age = self.updates.min(OLDEST_UPDATES) as f32;
        let rate = LEARNING_RATE * (age / WARM_UP_UPDATES).min(1.0)
            / (1.0 + age / ANNEALING_UPDATES).sqrt();
        let decay = WEIGHT_DECAY + (-age / YOUNG_UPDATES).exp();
        let (squaring, averaging) = (
            ewma_rate(self.updates, SQUARING_RATE),
            ewma_rate(self.updates / 5, AVERAGING_RATE),
        );
        let weights = self.weights.iter_mut().zip(&mut self.averaged);
        for ((weight, averaged), (square, gradient)) in
            weights.zip(self.squared_gradients.iter_mut().zip(gradient))
        {
            ewma_update(square, gradient * gradient + 1e-8, squaring);
            *weight =
                flushed(*weight - rate * (decay * *weight + gradient / (square.sqrt() + EPSILON)));
            ewma_update(averaged, *weight, averaging);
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

fn backward(weights: &[f32], inputs: &[f32], hidden: &[f32], gradients: &[f32]) -> Vec<f32> {
    let mut gradient = vec![0.0; WEIGHTS];
    let (first, second) = gradient.split_at_mut(FIRST_LAYER);
    add_product(second, Left::Transposed(hidden), gradients, OUTPUTS);

    let turned: [f32; OUTPUTS * HIDDEN] =
        std::array::from_fn(|at| weights[FIRST_LAYER + at % HIDDEN * OUTPUTS + at / HIDDEN]);
    let mut hidden_gradients = vec![0.0; hidden.len()];
    add_product(
        &mut hidden_gradients,
        Left::Plain(gradients),
        &turned,
        HIDDEN,
    );
    for (at, (gradient, &unit)) in hidden_gradients.iter_mut().zip(hidden).enumerate() {
        *gradient *= f32::from(unit > 0.0 && at % HIDDEN != 0);
    }
    add_product(first, Left::Transposed(inputs), &hidden_gradients, HIDDEN);
    gradient
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_matches_finite_differences() {
        let mut rng = fastrand::Rng::with_seed(2);
        let mut random = |count| (0..count).map(|_| rng.f32() - 0.5).collect::<Vec<f32>>();
        let (weights, inputs, gradients) =
            (random(WEIGHTS), random(3 * INPUTS), random(3 * OUTPUTS));
        let gradient = backward(&weights, &inputs, &forward(&weights, &inputs).0, &gradients);
        for at in (0..WEIGHTS).step_by(37) {
            let loss = |nudge: f32| {
                let mut weights = weights.clone();
                weights[at] += nudge;
                dot(&forward(&weights, &inputs).1, &gradients)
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
        let mut experts = [0.0; EXPERTS];
        (experts[3], experts[9]) = (-4.0, 5.0);
        let inputs = |sign: f32| GateInputs::new(&experts, &[0.0; EXPERTS], &[sign; CONTEXT]);
        let examples = [(1.0, -4.0), (-1.0, 5.0)];
        let mut gate = GatingNetwork::new(64);
        for _ in 0..500 {
            let example = |(sign, actual)| GateExample {
                inputs: inputs(sign),
                actual,
                peak: actual,
                importance: 1.0,
            };
            gate.learn(examples.map(example).into());
        }
        for (sign, actual) in examples {
            let median = gate.predict(&inputs(sign)).quantiles[1];
            assert!((median - actual).abs() < 0.3, "{median}");
        }
    }
}

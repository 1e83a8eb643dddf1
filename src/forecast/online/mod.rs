//! Forecasters that need no training, and go on learning for as long as they run.
//!
//! This is prediction with expert advice. For each horizon there are 32 simple experts: levels,
//! earlier cycles, what followed similar moments, and what other targets imply. Their blend is an
//! exponentially weighted average by recent error. Two members improve on it: a median regression,
//! and a gating network. The analogues are a member too.

mod features;
mod gate;
mod regression;

use serde::{Deserialize, Serialize};

use self::features::{EXPERTS, FeatureCache, Features, fill, in_units};
use self::gate::{GateExample, GateInputs, GatingNetwork, prior_score};
use self::regression::Regression;
use crate::model::past::Past;
use crate::stats::fast::{TINY, dot, ewma_rate, ewma_update, rough_log2, softmax, squash};

/// Experts are judged on their last 16 outcomes or so, and on their last 100.
const ERROR_RATES: [f32; 2] = [0.06, 0.01];
/// The share of the quicker of those in an expert's error.
const QUICK_SHARE: f32 = 0.4;
/// A handicap is this many times the logarithm of an expert's error over the best one's, up to a
/// limit that leaves even the worst expert a weight from which the gate can raise it.
const HANDICAP_SLOPE: f32 = 3.0;
const MOST_HANDICAP: f32 = 4.0;
/// Errors are half believed after this many horizons of outcomes, as those overlap.
const TRIAL_HORIZONS: f32 = 3.0;
/// For the same reason the gate learns less from each example of a horizon longer than this.
const INDEPENDENT_STEPS: f32 = 3.0;

/// How much memory and time the online members may take.
#[derive(Clone, Copy)]
pub struct MemoryBudget {
    /// How many steps are kept for the cycles of the clock. At least `reach`.
    pub history: usize,
    /// How many steps back analogues and periods are looked for.
    pub reach: usize,
    pub has_regression: bool,
    /// The size of the gate's replay buffer. With none, or with no regression, there is no gate.
    pub examples: usize,
}

/// A target's value over one step, or from one step to a later one. Both are finite and not negative.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub value: f32,
    /// The highest value on the way.
    pub peak: f32,
}

/// What the members say of one horizon.
pub struct OnlineForecasts {
    pub last: f32,
    /// Whether the value before was the same.
    pub repeats: bool,
    /// The size of a usual step.
    pub unit: f32,
    /// The blend, with its correction if there is a regression.
    pub regression: f32,
    pub analogues: Option<[f32; 3]>,
    pub gate: Option<[f32; 3]>,
    /// How far above the median the highest value on the way is likely to stay.
    pub headroom: Option<f32>,
    /// How far single windows rise above a rollup's mean.
    pub burst: f32,
    /// See [`Past::unfailing_move`].
    pub unfailing: Option<(f32, f32)>,
}

/// What a forecast rested on, kept until its outcome can be learned from.
#[derive(Clone)]
pub struct PendingExample {
    base: f32,
    unit: f32,
    burst: f32,
    /// Errors are learned in units but scored in the target's own, so a volatile time weighs more.
    importance: f32,
    experts: [f32; EXPERTS],
    learners: Option<Box<LearnerInputs>>,
}

#[derive(Clone)]
struct LearnerInputs {
    blend: f32,
    correction: f32,
    inputs: [f32; regression::INPUTS],
    gate_inputs: GateInputs,
}

/// The online members for one target on one time scale.
#[derive(Clone, Serialize, Deserialize)]
pub struct OnlineForecasters {
    pub past: Past,
    horizons: Vec<Horizon>,
    /// One network serves all horizons, which then learn from each other.
    gate: Option<GatingNetwork>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Horizon {
    steps: usize,
    outcomes: u32,
    /// An EWMA of each expert's error, at each of `ERROR_RATES`.
    errors: [[f32; EXPERTS]; 2],
    regression: Option<Regression>,
    regression_error: f32,
}

impl OnlineForecasters {
    /// `horizons` are in steps, ascending.
    pub fn new(step_seconds: u32, horizons: &[u32], size: MemoryBudget) -> Self {
        let horizon = |&steps: &u32| Horizon {
            steps: steps as usize,
            outcomes: 0,
            errors: [[0.0; EXPERTS]; 2],
            regression: size.has_regression.then(Regression::new),
            regression_error: 0.0,
        };
        Self {
            past: Past::new(step_seconds, size.history, size.reach),
            horizons: horizons.iter().map(horizon).collect(),
            gate: (size.examples > 0).then(|| GatingNetwork::new(size.examples)),
        }
    }

    /// Follows a series whose level has changed by `ratio`.
    pub fn rescale(&mut self, ratio: f32) {
        for horizon in &mut self.horizons {
            let errors = horizon.errors.as_flattened_mut().iter_mut();
            errors
                .chain([&mut horizon.regression_error])
                .for_each(|error| *error *= ratio);
        }
    }

    /// Learns from examples whose outcome is now known, each with the index of its horizon.
    pub fn learn(&mut self, outcomes: impl Iterator<Item = (usize, PendingExample, Reading)>) {
        let examples =
            outcomes.filter_map(|(at, example, outcome)| self.horizons[at].learn(example, outcome));
        let examples = examples.collect();
        if let Some(gate) = &mut self.gate {
            gate.learn(examples);
        }
    }

    /// For each horizon. Something must have been observed.
    pub fn forecast(
        &self,
        ceiling: f32,
    ) -> impl Iterator<Item = (OnlineForecasts, PendingExample)> {
        let longest = self.horizons.last().map_or(0, |horizon| horizon.steps);
        let cache = FeatureCache::new(&self.past, ceiling, longest);
        let horizons = self.horizons.iter();
        horizons.map(move |horizon| {
            self.forecast_horizon(horizon, &cache, &cache.features(horizon.steps))
        })
    }

    fn forecast_horizon(
        &self,
        horizon: &Horizon,
        cache: &FeatureCache,
        features: &Features,
    ) -> (OnlineForecasts, PendingExample) {
        let smoothers = &self.past.smoothers;
        let (last, unit, burst) = (smoothers.last, smoothers.unit(), smoothers.burst);
        let value = |units: f32| last + units * unit;
        let handicaps = horizon.handicaps();
        let blend = dot(&softmax(handicaps.map(prior_score)), &features.experts);
        let learners = horizon.regression.as_ref().map(|regression| {
            let inputs = regression_inputs(features, blend);
            let corrected = cache.in_units(value(blend + regression.predict(&inputs)));
            // Like all the gate's inputs, this is scaled to lie within ±4.
            let miss = 0.5 * rough_log2(horizon.regression_error / (unit + TINY) + 0.05).min(6.0);
            let own = [squash(corrected), squash(blend), miss, 1.0];
            let context = fill(features.signals.into_iter().chain(own));
            Box::new(LearnerInputs {
                blend,
                correction: corrected - blend,
                inputs,
                gate_inputs: GateInputs::new(&features.experts, &handicaps, &context),
            })
        });
        let output = self.gate.as_ref().zip(learners.as_ref());
        let output = output.map(|(gate, example)| gate.predict(&example.gate_inputs));
        let online = OnlineForecasts {
            last,
            repeats: last == self.past.history.ago(1),
            unit,
            regression: value(blend + learners.as_ref().map_or(0.0, |example| example.correction)),
            analogues: features.analogues.map(|quantiles| quantiles.map(value)),
            gate: output.as_ref().map(|output| output.quantiles.map(value)),
            headroom: output.map(|output| output.headroom * unit),
            burst,
            unfailing: self.past.unfailing_move(horizon.steps),
        };
        let example = PendingExample {
            base: last,
            unit,
            burst,
            importance: unit / smoothers.slow_unit(),
            experts: features.experts,
            learners,
        };
        (online, example)
    }
}

/// The regression corrects the blend, so with nothing learned it agrees with it.
fn regression_inputs(features: &Features, blend: f32) -> [f32; regression::INPUTS] {
    let values = features.experts.iter().chain(&features.lags);
    let skew = features
        .analogues
        .map_or(0.0, |[low, _, high]| squash(low + high));
    let gaps = values.map(|&value| in_units(value, blend, 1.0));
    fill(gaps.chain(features.jumps).chain([skew, 1.0]))
}

impl Horizon {
    /// How far each expert's error is behind the best, on a logarithmic scale from 0 to 4.
    fn handicaps(&self) -> [f32; EXPERTS] {
        let [quick, slow] = &self.errors;
        let errors: [f32; EXPERTS] =
            std::array::from_fn(|at| QUICK_SHARE * quick[at] + (1.0 - QUICK_SHARE) * slow[at]);
        let best = errors.iter().copied().fold(f32::MAX, f32::min) + TINY;
        let confidence =
            self.outcomes as f32 / (self.outcomes as f32 + TRIAL_HORIZONS * self.steps as f32);
        errors.map(|error| {
            (HANDICAP_SLOPE * confidence * ((error + TINY) / best).min(1e9).ln()).min(MOST_HANDICAP)
        })
    }

    fn learn(&mut self, example: PendingExample, outcome: Reading) -> Option<GateExample> {
        // A forecast from a constant stretch had nothing to choose between.
        if example.unit == 0.0 {
            return None;
        }
        let actual = in_units(outcome.value, example.base, example.unit);
        self.outcomes = self.outcomes.saturating_add(1);
        let rates = ERROR_RATES.map(|rate| ewma_rate(self.outcomes, rate));
        for (errors, rate) in self.errors.iter_mut().zip(rates) {
            for (error, expert) in errors.iter_mut().zip(example.experts) {
                ewma_update(error, (expert - actual).abs() * example.unit, rate);
            }
        }
        let (regression, learners) = self.regression.as_mut().zip(example.learners)?;
        let wanted = actual - learners.blend;
        let error = (wanted - learners.correction).abs();
        ewma_update(&mut self.regression_error, error * example.unit, rates[1]);
        regression.learn(&learners.inputs, wanted, error, example.importance);
        Some(GateExample {
            inputs: learners.gate_inputs,
            actual,
            peak: in_units(outcome.peak - example.burst, example.base, example.unit),
            importance: example.importance
                * (INDEPENDENT_STEPS / self.steps as f32).min(1.0).sqrt(),
        })
    }
}

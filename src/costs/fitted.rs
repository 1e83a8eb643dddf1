//! What training finds and a model stores: quantities that add up over a window's templates.

use serde::{Deserialize, Serialize};

use super::vocabulary::Traffic;

/// A constant plus a weight for each input, none of them negative.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Linear {
    pub base: f32,
    pub weights: Vec<f32>,
}

impl Linear {
    /// The sum for sparse `(input, value)` pairs.
    pub fn apply(&self, inputs: impl IntoIterator<Item = (u32, f32)>) -> f32 {
        let terms = inputs
            .into_iter()
            .map(|(input, value)| self.weights[input as usize] * value);
        self.base + terms.sum::<f32>()
    }

    pub(crate) fn is_sound(&self, inputs: usize) -> bool {
        let mut numbers = self.weights.iter().chain([&self.base]);
        self.weights.len() == inputs && numbers.all(|&x| x >= 0.0 && x.is_finite())
    }
}

/// CPU as a sum over templates, on the group's median node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Costs {
    /// Idle CPU, and CPU-seconds for a request in each of the vocabulary's slots.
    pub by_template: Linear,
    /// A second fit that also reads [`latency_inputs`], kept if it is closer.
    pub with_latency: Option<Linear>,
    /// The median number of requests in progress.
    pub usual_in_flight: f32,
}

impl Costs {
    /// The CPU used with no requests at all.
    pub fn idle(&self) -> f64 {
        self.by_template.base.into()
    }

    /// The CPU for the requests that were served, with no ceiling.
    pub fn served(&self, traffic: &Traffic) -> f32 {
        self.by_template.apply(traffic.served())
    }

    /// The closest figure for the CPU used, with no ceiling.
    pub fn estimate(&self, traffic: &Traffic) -> f32 {
        let (Some(linear), Some(in_flight)) = (&self.with_latency, traffic.in_flight) else {
            return self.served(traffic);
        };
        let latency = latency_inputs(
            in_flight,
            self.usual_in_flight,
            self.by_template.weights.len(),
        );
        linear.apply(traffic.served().chain(latency))
    }

    pub(crate) fn is_sound(&self, slots: usize) -> bool {
        let mut second = self.with_latency.iter();
        self.by_template.is_sound(slots)
            && second.all(|linear| linear.is_sound(slots + LATENCY_INPUTS))
            && self.usual_in_flight > 0.0
            && self.usual_in_flight.is_finite()
    }
}

/// Where the latency inputs level off, in multiples of the usual number of requests in progress.
const KNEES: [f32; 4] = [0.5, 2.0, 8.0, 32.0];
pub const LATENCY_INPUTS: usize = KNEES.len();

/// Summed latency as inputs after the templates' slots. A shared processor with `n` requests in
/// progress is busy for `n / (1 + n)` of the time. The fit mixes that curve at several scales,
/// since the log says neither how many cores there are nor how much of a latency is waiting.
pub fn latency_inputs(in_flight: f32, usual: f32, slots: usize) -> [(u32, f32); LATENCY_INPUTS] {
    let busy = KNEES.map(|knee| in_flight / (1.0 + in_flight / (knee * usual)));
    std::array::from_fn(|index| ((slots + index) as u32, busy[index]))
}

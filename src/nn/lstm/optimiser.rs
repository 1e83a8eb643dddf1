use super::{Lstm, Matrix};
use crate::nn::kernels::{Lanes, vectorised};

const EPSILON: f32 = 1e-8;
/// Added to averages that would otherwise decay into subnormal numbers, which are slow.
const TINY: f32 = 1e-30;

/// Moves weights against their gradient, each at a pace set by its recent gradients.
pub struct Optimiser {
    squares: Matrix,
    /// Only Adam has these.
    means: Option<Matrix>,
    steps: i32,
}

impl Optimiser {
    pub fn rms_prop(net: &Lstm) -> Self {
        let squares = Matrix::zeros(1, net.weights.len());
        Self {
            squares,
            means: None,
            steps: 0,
        }
    }

    pub fn adam(net: &Lstm) -> Self {
        let means = Some(Matrix::zeros(1, net.weights.len()));
        Self {
            means,
            ..Self::rms_prop(net)
        }
    }

    pub fn step(&mut self, net: &mut Lstm, gradient: &[f32], rate: f32) {
        self.steps = self.steps.saturating_add(1);
        let Some(means) = &mut self.means else {
            return descend(
                &mut net.weights,
                &mut self.squares,
                gradient,
                gradient,
                rate,
            );
        };
        blend(means, gradient, 1.0 - MEAN_DECAY);
        let unbias = |decay: f32| 1.0 - decay.powi(self.steps);
        let rate = rate * unbias(SQUARE_DECAY).sqrt() / unbias(MEAN_DECAY);
        descend(&mut net.weights, &mut self.squares, gradient, means, rate);
    }
}

const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.99;

vectorised! {
    fn descend(simd, weights: &mut [f32], squares: &mut [f32], gradient: &[f32], direction: &[f32], rate: f32) {
        let kept = Lanes::<S>::split_mut(weights).iter_mut().zip(Lanes::<S>::split_mut(squares));
        let given = Lanes::<S>::split(gradient).iter().zip(Lanes::<S>::split(direction));
        for ((weight, square), (&slope, &direction)) in kept.zip(given) {
            let slope = Lanes(simd, slope);
            let fresh = (slope * slope).mul_add(slope.of(1.0 - SQUARE_DECAY), slope.of(TINY));
            let average = Lanes(simd, *square).mul_add(slope.of(SQUARE_DECAY), fresh);
            let step = Lanes(simd, direction) / (average.sqrt() + slope.of(EPSILON));
            *square = average.1;
            *weight = step.mul_add(slope.of(-rate), Lanes(simd, *weight)).1;
        }
    }
}

vectorised! {
    /// Moves `averages` a share of the way to `values`.
    fn blend(simd, averages: &mut [f32], values: &[f32], share: f32) {
        for (average, &value) in Lanes::<S>::split_mut(averages).iter_mut().zip(Lanes::<S>::split(values)) {
            let old = Lanes(simd, *average);
            *average = (Lanes(simd, value) - old).mul_add(old.of(share), old + old.of(TINY)).1;
        }
    }
}

impl Lstm {
    /// Moves the weights a share of the way to another network's of the same shape.
    pub fn blend(&mut self, other: &Self, share: f32) {
        blend(&mut self.weights, &other.weights, share);
    }
}

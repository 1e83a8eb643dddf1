//! The element-wise part of an LSTM step, fused into one sweep in each direction.

use pulp::Simd;
use serde::{Deserialize, Serialize};

use super::GATES;
use crate::nn::kernels::{Lanes, vectorised};

/// The activations of the candidate and of the cell's output. The gates are always sigmoid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cell {
    /// tanh for both.
    #[default]
    Standard,
    /// ReLU for the candidate and sigmoid for the output. The other way round the cell could never
    /// be negative, and the ReLU would do nothing.
    Published,
}

impl Cell {
    #[inline(always)]
    fn candidate<S: Simd>(self, x: Lanes<S>) -> Lanes<S> {
        match self {
            Self::Standard => x.tanh(),
            Self::Published => x.relu(),
        }
    }

    #[inline(always)]
    fn output<S: Simd>(self, x: Lanes<S>) -> Lanes<S> {
        match self {
            Self::Standard => x.tanh(),
            Self::Published => x.sigmoid(),
        }
    }

    /// Carries `slope` back through the activation that gave `y`.
    #[inline(always)]
    fn through_candidate<S: Simd>(self, slope: Lanes<S>, y: Lanes<S>) -> Lanes<S> {
        match self {
            Self::Standard => through_tanh(slope, y),
            Self::Published => slope.where_positive(y),
        }
    }

    #[inline(always)]
    fn through_output<S: Simd>(self, slope: Lanes<S>, y: Lanes<S>) -> Lanes<S> {
        match self {
            Self::Standard => through_tanh(slope, y),
            Self::Published => through_sigmoid(slope, y),
        }
    }
}

#[inline(always)]
fn through_tanh<S: Simd>(slope: Lanes<S>, y: Lanes<S>) -> Lanes<S> {
    slope * (y.of(1.0) - y * y)
}

#[inline(always)]
fn through_sigmoid<S: Simd>(slope: Lanes<S>, y: Lanes<S>) -> Lanes<S> {
    slope * (y - y * y)
}

vectorised! {
    /// Activates `gates` in place, advances `cells` and writes `hidden`, for a batch of sequences.
    pub fn forward(simd, cell: Cell, units: usize, gates: &mut [f32], cells: &mut [f32], hidden: &mut [f32]) {
        let units = units / S::F32_LANES;
        let gates = Lanes::<S>::split_mut(gates);
        // Two sweeps: the output's activation waits on the gates', and together they make a chain
        // too long for the processor to overlap with the next.
        let cells = Lanes::<S>::split_mut(cells);
        for (gates, cells) in gates.chunks_exact_mut(GATES * units).zip(cells.chunks_exact_mut(units)) {
            for (unit, state) in cells.iter_mut().enumerate() {
                let input = Lanes(simd, gates[unit]).sigmoid();
                let forget = Lanes(simd, gates[units + unit]).sigmoid();
                let candidate = cell.candidate(Lanes(simd, gates[2 * units + unit]));
                *state = forget.mul_add(Lanes(simd, *state), input * candidate).1;
                gates[unit] = input.1;
                gates[units + unit] = forget.1;
                gates[2 * units + unit] = candidate.1;
            }
        }
        let states = cells.chunks_exact(units).zip(Lanes::<S>::split_mut(hidden).chunks_exact_mut(units));
        for (gates, (cells, hidden)) in gates.chunks_exact_mut(GATES * units).zip(states) {
            for ((gate, &state), hidden) in gates[3 * units..].iter_mut().zip(cells).zip(hidden) {
                let output = Lanes(simd, *gate).sigmoid();
                *gate = output.1;
                *hidden = (output * cell.output(Lanes(simd, state))).1;
            }
        }
    }
}

/// One step of a batch, on the way back.
pub struct Backward<'a> {
    /// The activated gates, which are replaced by the loss's gradients before activation.
    pub gates: &'a mut [f32],
    pub cells_before: &'a [f32],
    pub cells: &'a [f32],
    pub hidden_gradients: &'a [f32],
    /// From the step after, and replaced by those for the step before.
    pub cell_gradients: &'a mut [f32],
}

vectorised! {
    pub fn backward(simd, cell: Cell, units: usize, step: Backward<'_>) {
        let units = units / S::F32_LANES;
        let cells_before = Lanes::<S>::split(step.cells_before);
        let cells = Lanes::<S>::split(step.cells);
        let hidden_gradients = Lanes::<S>::split(step.hidden_gradients);
        let cell_gradients = Lanes::<S>::split_mut(step.cell_gradients);
        let sequences = Lanes::<S>::split_mut(step.gates).chunks_exact_mut(GATES * units);
        for (sequence, gates) in sequences.enumerate() {
            for unit in 0..units {
                let at = sequence * units + unit;
                let input = Lanes(simd, gates[unit]);
                let forget = Lanes(simd, gates[units + unit]);
                let candidate = Lanes(simd, gates[2 * units + unit]);
                let output = Lanes(simd, gates[3 * units + unit]);
                let squashed = cell.output(Lanes(simd, cells[at]));
                let above = Lanes(simd, hidden_gradients[at]);
                let slope = cell.through_output(above * output, squashed) + Lanes(simd, cell_gradients[at]);
                gates[unit] = through_sigmoid(slope * candidate, input).1;
                gates[units + unit] = through_sigmoid(slope * Lanes(simd, cells_before[at]), forget).1;
                gates[2 * units + unit] = cell.through_candidate(slope * input, candidate).1;
                gates[3 * units + unit] = through_sigmoid(above * squashed, output).1;
                cell_gradients[at] = (slope * forget).1;
            }
        }
    }
}

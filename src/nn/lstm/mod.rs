//! Stacked long short-term memory (LSTM) layers, with a sparse input and a dense head.
//!
//! [`Pass`] trains, [`StreamingPass`] and [`CellState`] predict, and [`TensorPass`] is the same network on
//! stock candle operations. All of them read the one weight layout described at [`Lstm`].

mod cell;
mod engine;
mod head;
mod optimiser;
mod pass;
mod rows;
mod stream;
mod tensors;
#[cfg(test)]
mod tests;

use std::iter::once;
use std::ops::Range;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use super::kernels::Matrix;
use super::kernels::{LINE, Left, Packed, add_product, add_sparse_product, fill_rows};
pub use cell::Cell;
pub use engine::{Backpropagation, Engine, Inference};
pub use head::Dropout;
pub use optimiser::Optimiser;
pub use pass::{Pass, Read};
pub use rows::SparseRows;
pub use stream::{CellState, StreamingPass};
pub use tensors::TensorPass;

const GATES: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub inputs: usize,
    /// Units in each LSTM layer: a multiple of 16.
    pub hidden: usize,
    pub layers: usize,
    /// The widths of the ReLU layers before the linear output: multiples of 16.
    pub head: Vec<usize>,
    pub outputs: usize,
    /// The length of a sequence.
    pub steps: usize,
    pub cell: Cell,
}

impl Shape {
    /// `outputs`, padded to a whole number of cache lines.
    pub fn output_width(&self) -> usize {
        self.outputs.next_multiple_of(LINE)
    }

    /// Limits that keep a shape read from a file cheap to run.
    pub(crate) fn check(&self) -> Result<()> {
        let is_width = |width: &usize| (1..=256).contains(width) && width.is_multiple_of(LINE);
        let counts_fit = (1..=4096).contains(&self.inputs)
            && (1..=4096).contains(&self.outputs)
            && (1..=4).contains(&self.layers)
            && (1..=64).contains(&self.steps)
            && self.head.len() <= 4;
        let widths_fit = self.head.iter().chain([&self.hidden]).all(is_width);
        ensure!(counts_fit && widths_fit, "an LSTM's shape is out of range");
        Ok(())
    }
}

/// Where one matrix lies among the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
struct WeightSpan {
    start: usize,
    height: usize,
    width: usize,
}

impl WeightSpan {
    fn range(self) -> Range<usize> {
        self.start..self.start + self.height * self.width
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Dense {
    weights: WeightSpan,
    bias: WeightSpan,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Layer {
    input: Dense,
    recurrent: WeightSpan,
}

/// A network's weights, in one flat run: for each LSTM layer its input matrix, bias and recurrent
/// matrix, then each dense layer's matrix and bias. Matrices are stored `[input][output]`, with
/// the gates in the order input, forget, candidate, output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lstm {
    shape: Shape,
    layers: Vec<Layer>,
    head: Vec<Dense>,
    weights: Matrix,
}

impl Lstm {
    /// Random weights, with the forget gates ajar so that early gradients reach far back.
    pub fn new(shape: Shape, rng: &mut fastrand::Rng) -> Self {
        let mut net = Self::zeros(shape);
        let hidden = net.shape.hidden;
        let mut scatter = |values: &mut [f32], bound: f32| {
            values.fill_with(|| (2.0 * rng.f32() - 1.0) * bound);
        };
        for layer in &net.layers {
            for block in [layer.input.weights, layer.recurrent] {
                scatter(
                    &mut net.weights[block.range()],
                    (hidden as f32).sqrt().recip(),
                );
            }
            net.weights[layer.input.bias.range()][hidden..2 * hidden].fill(1.0);
        }
        for Dense { weights, .. } in &net.head {
            let bound = (3.0 / weights.height as f32).sqrt();
            scatter(&mut net.weights[weights.range()], bound);
        }
        net
    }

    pub fn zeros(shape: Shape) -> Self {
        let mut end = 0;
        let mut block = |height, width| {
            let start = end;
            end += height * width;
            WeightSpan {
                start,
                height,
                width,
            }
        };
        let gates = GATES * shape.hidden;
        let below = |layer| {
            if layer == 0 {
                shape.inputs
            } else {
                shape.hidden
            }
        };
        let layers = (0..shape.layers).map(|layer| Layer {
            input: Dense {
                weights: block(below(layer), gates),
                bias: block(1, gates),
            },
            recurrent: block(shape.hidden, gates),
        });
        let layers = layers.collect();
        let widths = || shape.head.iter().copied();
        let heights = once(shape.hidden).chain(widths());
        let head = heights.zip(widths().chain([shape.output_width()]));
        let head = head.map(|(height, width)| Dense {
            weights: block(height, width),
            bias: block(1, width),
        });
        let head = head.collect();
        Self {
            shape,
            layers,
            head,
            weights: Matrix::zeros(1, end),
        }
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn weights(&self) -> &[f32] {
        &self.weights
    }

    pub fn weights_mut(&mut self) -> &mut [f32] {
        &mut self.weights
    }

    /// Makes every output zero until it is trained.
    pub fn zero_output_layer(&mut self) {
        let last = self.head[self.head.len() - 1];
        self.weights[last.weights.start..].fill(0.0);
    }

    /// What a silent network gives, whatever its input.
    pub fn output_bias_mut(&mut self) -> &mut [f32] {
        let last = self.head[self.head.len() - 1];
        &mut self.weights[last.bias.range()]
    }

    /// Each matrix's name, `[height, width]` and place among the weights.
    pub(crate) fn matrices(&self) -> Vec<(String, [usize; 2], Range<usize>)> {
        let mut found = Vec::new();
        let mut add = |name, block: WeightSpan| {
            found.push((name, [block.height, block.width], block.range()))
        };
        for (index, layer) in self.layers.iter().enumerate() {
            add(format!("lstm{index}.input"), layer.input.weights);
            add(format!("lstm{index}.bias"), layer.input.bias);
            add(format!("lstm{index}.recurrent"), layer.recurrent);
        }
        for (index, dense) in self.head.iter().enumerate() {
            add(format!("dense{index}.weights"), dense.weights);
            add(format!("dense{index}.bias"), dense.bias);
        }
        found
    }

    fn block(&self, block: WeightSpan) -> &[f32] {
        &self.weights[block.range()]
    }

    /// What one input row adds to the first layer's gates, with their bias.
    fn project(&self, entries: &[(u32, f32)], gates: &mut [f32]) {
        let input = self.layers[0].input;
        gates.copy_from_slice(self.block(input.bias));
        add_sparse_product(gates, entries, self.block(input.weights));
    }

    /// `outputs = inputs × weights + bias`.
    fn apply(&self, dense: Dense, inputs: &[f32], outputs: &mut [f32]) {
        fill_rows(outputs, self.block(dense.bias));
        add_product(
            outputs,
            Left::Plain(inputs),
            self.block(dense.weights),
            dense.weights.width,
        );
    }
}

/// One layer's dense matrices, packed for the many steps that will read them.
#[derive(Clone, Default)]
struct PackedLayer {
    /// Empty in the first layer, whose input is sparse.
    input: Packed,
    bias: Vec<f32>,
    recurrent: Packed,
}

impl PackedLayer {
    fn fill(&mut self, net: &Lstm, layer: usize) {
        let Layer { input, recurrent } = net.layers[layer];
        if layer > 0 {
            self.input
                .fill(net.block(input.weights), input.weights.width);
            net.block(input.bias).clone_into(&mut self.bias);
        }
        self.recurrent.fill(net.block(recurrent), recurrent.width);
    }

    /// Sets `gates` to what the layer below adds to them, with their bias.
    fn project(&self, below: &[f32], gates: &mut [f32]) {
        fill_rows(gates, &self.bias);
        self.input.add_product(gates, Left::Plain(below));
    }
}

//! A batch of sequences through the network and back, in buffers that are used again.

use std::ops::Range;

use super::head::DenseHead;
use super::{Dropout, GATES, Layer, Lstm, Matrix, PackedLayer, SparseRows, WeightSpan, cell};
use crate::nn::kernels::{Left, Packed, add_rows, add_sparse_outer_product};

/// The steps at which the head gives outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Read {
    /// One row of outputs for each sequence.
    #[default]
    Last,
    /// Row `step * sequences + sequence`.
    Every,
}

/// What a layer did at each step. Rows go by step, then sequence.
#[derive(Default)]
struct Activations {
    gates: Matrix,
    cells: Matrix,
    hidden: Matrix,
    hidden_gradients: Matrix,
}

/// The working memory of training. After the first batch it allocates nothing.
#[derive(Default)]
pub struct Pass {
    sequences: usize,
    /// The rows of the top layer's trace that the head read.
    read: Range<usize>,
    /// The input rows in use, each once, however many sequences overlap on it.
    distinct: Vec<usize>,
    /// Where each sequence begins in `distinct`.
    starts: Vec<usize>,
    /// The first layer's share of each row in `distinct`, and on the way back its gradients.
    projections: Matrix,
    traces: Vec<Activations>,
    head: DenseHead,
    layer: PackedLayer,
    /// The transposes of a layer's recurrent and input matrices, before and after packing.
    turned: Matrix,
    packed_turned: [Packed; 2],
    packed_gradients: Packed,
    blank: Matrix,
    cell_gradients: Matrix,
    gradient: Matrix,
}

impl Pass {
    pub fn new() -> Self {
        Self::default()
    }

    /// The outputs for the sequences that end at these rows.
    pub fn forward(
        &mut self,
        net: &Lstm,
        rows: &SparseRows,
        ends: &[usize],
        read: Read,
        dropout: Option<Dropout>,
    ) -> &Matrix {
        self.sequences = ends.len();
        self.project(net, rows, ends);
        self.traces
            .resize_with(net.layers.len(), Activations::default);
        for layer in 0..net.layers.len() {
            self.forward_layer(net, layer);
        }
        let height = net.shape.steps * self.sequences;
        self.read = match read {
            Read::Last => height - self.sequences..height,
            Read::Every => 0..height,
        };
        let top = &self.traces[net.layers.len() - 1];
        self.head
            .forward(net, top.hidden.rows(self.read.clone()), dropout)
    }

    /// The gradient of a loss, laid out like the weights, from its gradients at the last outputs.
    /// It uses up the forward pass.
    pub fn backward(&mut self, net: &Lstm, rows: &SparseRows, gradients: &Matrix) -> &[f32] {
        self.gradient.reshape(1, net.weights.len());
        self.gradient.fill(0.0);
        for trace in &mut self.traces {
            trace
                .hidden_gradients
                .reshape(trace.hidden.height(), net.shape.hidden);
            trace.hidden_gradients.fill(0.0);
        }
        let top = &mut self.traces[net.layers.len() - 1];
        let hidden = top.hidden.rows(self.read.clone());
        let gradients = self
            .head
            .backward(net, hidden, gradients, &mut self.gradient);
        top.hidden_gradients
            .rows_mut(self.read.clone())
            .copy_from_slice(gradients);

        for layer in (0..net.layers.len()).rev() {
            self.backward_layer(net, layer);
        }
        self.backward_to_inputs(net, rows);
        &self.gradient
    }

    fn project(&mut self, net: &Lstm, rows: &SparseRows, ends: &[usize]) {
        let first = |end: &usize| end + 1 - net.shape.steps;
        self.distinct.clear();
        self.distinct
            .extend(ends.iter().flat_map(|end| first(end)..=*end));
        self.distinct.sort_unstable();
        self.distinct.dedup();
        self.starts.clear();
        let place = |end| self.distinct.partition_point(|&row| row < first(end));
        self.starts.extend(ends.iter().map(place));

        self.projections
            .reshape(self.distinct.len(), GATES * net.shape.hidden);
        for (place, &row) in self.distinct.iter().enumerate() {
            net.project(rows.row(row), self.projections.row_mut(place));
        }
    }

    fn forward_layer(&mut self, net: &Lstm, layer: usize) {
        let (units, batch) = (net.shape.hidden, self.sequences);
        let at = |step: usize| step * batch..(step + 1) * batch;
        let (below, above) = self.traces.split_at_mut(layer);
        let Activations {
            gates,
            cells,
            hidden,
            ..
        } = &mut above[0];
        gates.reshape(net.shape.steps * batch, GATES * units);
        cells.reshape(net.shape.steps * batch, units);
        hidden.reshape(net.shape.steps * batch, units);
        cells.rows_mut(at(0)).fill(0.0);
        self.layer.fill(net, layer);

        for step in 0..net.shape.steps {
            let gates = gates.rows_mut(at(step));
            if let Some(below) = below.last() {
                self.layer.project(below.hidden.rows(at(step)), gates);
            } else {
                for (gates, start) in gates.chunks_exact_mut(GATES * units).zip(&self.starts) {
                    gates.copy_from_slice(self.projections.row(start + step));
                }
            }
            if step > 0 {
                self.layer
                    .recurrent
                    .add_product(gates, Left::Plain(hidden.rows(at(step - 1))));
                let start = step * batch * units;
                cells.copy_within(start - batch * units..start, start);
            }
            cell::forward(
                net.shape.cell,
                units,
                gates,
                cells.rows_mut(at(step)),
                hidden.rows_mut(at(step)),
            );
        }
    }

    /// Leaves the gates' gradients in their place, and adds the gradient of the dense matrices.
    fn backward_layer(&mut self, net: &Lstm, layer: usize) {
        let (units, batch) = (net.shape.hidden, self.sequences);
        let at = |step: usize| step * batch..(step + 1) * batch;
        let Layer { input, recurrent } = net.layers[layer];
        let matrices = [recurrent, input.weights];
        let (below, above) = self.traces.split_at_mut(layer);
        let trace = &mut above[0];
        for (packed, &block) in self.packed_turned.iter_mut().zip(&matrices).take(layer + 1) {
            self.turned.transpose_from(net.block(block), block.width);
            packed.fill(&self.turned, block.height);
        }
        let [to_step_before, to_layer_below] = &self.packed_turned;
        self.blank.reshape(batch, units);
        self.cell_gradients.reshape(batch, units);
        self.cell_gradients.fill(0.0);

        for step in (0..net.shape.steps).rev() {
            let before = step.checked_sub(1).map(at);
            let gates = trace.gates.rows_mut(at(step));
            let cell_step = cell::Backward {
                gates,
                cells_before: before
                    .clone()
                    .map_or(&self.blank, |rows| trace.cells.rows(rows)),
                cells: trace.cells.rows(at(step)),
                hidden_gradients: trace.hidden_gradients.rows(at(step)),
                cell_gradients: &mut self.cell_gradients,
            };
            cell::backward(net.shape.cell, units, cell_step);
            self.packed_gradients.fill(gates, recurrent.width);
            let mut go_back =
                |block: WeightSpan, turned: &Packed, hidden: &[f32], gradients: &mut [f32]| {
                    self.packed_gradients
                        .add_product(&mut self.gradient[block.range()], Left::Transposed(hidden));
                    turned.add_product(gradients, Left::Plain(gates));
                };
            if let Some(before) = before {
                go_back(
                    recurrent,
                    to_step_before,
                    trace.hidden.rows(before.clone()),
                    trace.hidden_gradients.rows_mut(before),
                );
            }
            if let Some(below) = below.last_mut() {
                go_back(
                    input.weights,
                    to_layer_below,
                    below.hidden.rows(at(step)),
                    below.hidden_gradients.rows_mut(at(step)),
                );
                add_rows(&mut self.gradient[input.bias.range()], gates);
            }
        }
    }

    fn backward_to_inputs(&mut self, net: &Lstm, rows: &SparseRows) {
        self.projections.fill(0.0);
        for step in 0..net.shape.steps {
            for (sequence, start) in self.starts.iter().enumerate() {
                let gradients = self.traces[0].gates.row(step * self.sequences + sequence);
                add_rows(self.projections.row_mut(start + step), gradients);
            }
        }
        let input = net.layers[0].input;
        add_rows(&mut self.gradient[input.bias.range()], &self.projections);
        let weights = &mut self.gradient[input.weights.range()];
        for (place, &row) in self.distinct.iter().enumerate() {
            add_sparse_outer_product(weights, rows.row(row), self.projections.row(place));
        }
    }
}

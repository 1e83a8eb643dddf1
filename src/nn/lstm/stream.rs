//! Predicting one step at a time.

use std::ops::Range;

use super::head::DenseHead;
use super::{GATES, Lstm, Matrix, PackedLayer, SparseRows, cell};
use crate::nn::kernels::{Left, fill_rows};

/// The memory of some sequences that advance together. It serves only the network that it was made
/// for, and only until that is trained further.
#[derive(Clone)]
pub struct CellState {
    /// Each layer's cells and hidden values.
    layers: Vec<(Matrix, Matrix)>,
    packed: Vec<PackedLayer>,
    gates: Matrix,
    head: DenseHead,
}

impl CellState {
    pub fn new(net: &Lstm, sequences: usize) -> Self {
        let blank = Matrix::zeros(sequences, net.shape.hidden);
        let mut packed = vec![PackedLayer::default(); net.layers.len()];
        for (layer, packed) in packed.iter_mut().enumerate() {
            packed.fill(net, layer);
        }
        Self {
            packed,
            layers: vec![(blank.clone(), blank); net.layers.len()],
            gates: Matrix::zeros(sequences, GATES * net.shape.hidden),
            head: DenseHead::default(),
        }
    }

    /// Advances each sequence by its own row.
    pub fn step(&mut self, net: &Lstm, rows: &SparseRows) {
        for sequence in 0..self.gates.height() {
            net.project(rows.row(sequence), self.gates.row_mut(sequence));
        }
        self.advance(net);
    }

    pub fn outputs(&mut self, net: &Lstm, sequences: Range<usize>) -> &Matrix {
        let (_, hidden) = &self.layers[self.layers.len() - 1];
        self.head.forward(net, hidden.rows(sequences), None)
    }

    pub fn reset(&mut self, sequence: usize) {
        for (cells, hidden) in &mut self.layers {
            cells.row_mut(sequence).fill(0.0);
            hidden.row_mut(sequence).fill(0.0);
        }
    }

    /// `gates` holds the projected inputs.
    fn advance(&mut self, net: &Lstm) {
        for (index, layer) in self.packed.iter().enumerate() {
            if index > 0 {
                layer.project(&self.layers[index - 1].1, &mut self.gates);
            }
            let (cells, hidden) = &mut self.layers[index];
            layer
                .recurrent
                .add_product(&mut self.gates, Left::Plain(hidden));
            cell::forward(
                net.shape.cell,
                net.shape.hidden,
                &mut self.gates,
                cells,
                hidden,
            );
        }
    }
}

/// The network's outputs on the last `steps` rows, after each new row.
///
/// Every sequence that will ever include the new row is already in flight. They share its
/// projection and advance as one batch; the oldest is then complete, and starts again.
#[derive(Clone)]
pub struct StreamingPass {
    state: CellState,
    oldest: usize,
}

impl StreamingPass {
    /// Rows before the first count as empty.
    pub fn new(net: &Lstm) -> Self {
        let state = CellState::new(net, net.shape.steps);
        let mut stream = Self { state, oldest: 0 };
        for _ in 1..net.shape.steps {
            stream.advance(net, &[]);
        }
        stream
    }

    pub fn advance(&mut self, net: &Lstm, row: &[(u32, f32)]) -> &[f32] {
        self.state.reset(self.oldest);
        self.oldest = (self.oldest + 1) % net.shape.steps;
        let (first, others) = self.state.gates.split_at_mut(GATES * net.shape.hidden);
        net.project(row, first);
        fill_rows(others, first);
        self.state.advance(net);
        &self.state.outputs(net, self.oldest..self.oldest + 1)[..net.shape.outputs]
    }
}

//! The one place that chooses between our own CPU kernels and candle.

use std::collections::VecDeque;

use anyhow::Result;

use super::{Dropout, Lstm, Matrix, Pass, Read, SparseRows, StreamingPass, TensorPass};

/// What runs an LSTM.
#[derive(Clone, Debug)]
pub enum Engine {
    Kernels,
    Candle(candle_core::Device),
}

/// Predicts from the last rows of a stream, after each new one.
pub enum Inference {
    Kernels(StreamingPass),
    /// With the rows of the last sequence.
    Candle(TensorPass, VecDeque<Vec<(u32, f32)>>),
}

/// Runs batches of sequences forwards and backwards, reading each one's last step.
pub enum Backpropagation {
    Kernels(Box<Pass>),
    Candle(TensorPass),
}

impl Engine {
    pub fn inference(&self, net: &Lstm) -> Inference {
        match self {
            Self::Kernels => Inference::Kernels(StreamingPass::new(net)),
            Self::Candle(device) => Inference::Candle(
                TensorPass::new(device.clone()),
                vec![Vec::new(); net.shape().steps].into(),
            ),
        }
    }

    pub fn backpropagation(&self) -> Backpropagation {
        match self {
            Self::Kernels => Backpropagation::Kernels(Box::default()),
            Self::Candle(device) => Backpropagation::Candle(TensorPass::new(device.clone())),
        }
    }
}

impl Inference {
    /// The outputs after one more row.
    pub fn advance(&mut self, net: &Lstm, row: &[(u32, f32)]) -> Result<&[f32]> {
        match self {
            Self::Kernels(stream) => Ok(stream.advance(net, row)),
            Self::Candle(pass, sequence) => {
                sequence.pop_front();
                sequence.push_back(row.to_vec());
                let mut rows = SparseRows::new();
                sequence
                    .iter()
                    .for_each(|row| rows.push(row.iter().copied()));
                Ok(pass.forward(net, &rows, &[rows.len() - 1], None)?)
            }
        }
    }
}

impl Backpropagation {
    /// The outputs for the sequences that end at these rows.
    pub fn forward(
        &mut self,
        net: &Lstm,
        rows: &SparseRows,
        ends: &[usize],
        dropout: Option<Dropout>,
    ) -> Result<&Matrix> {
        match self {
            Self::Kernels(pass) => Ok(pass.forward(net, rows, ends, Read::Last, dropout)),
            Self::Candle(pass) => pass.forward(net, rows, ends, dropout),
        }
    }

    /// The loss's gradient at the weights, from that at the last forward pass's outputs.
    pub fn backward(&mut self, net: &Lstm, rows: &SparseRows, outputs: &Matrix) -> Result<&[f32]> {
        match self {
            Self::Kernels(pass) => Ok(pass.backward(net, rows, outputs)),
            Self::Candle(pass) => pass.backward(outputs),
        }
    }
}

//! The network on stock candle operations and autograd, sharing no arithmetic with the kernels.
//! It is what runs on a GPU, and the reference that the kernels are tested against.

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor, Var};

use super::{Cell, Dense, Dropout, GATES, Lstm, Matrix, SparseRows, WeightSpan};

/// Like [`super::Pass`] reading the last step, on any candle device.
pub struct TensorPass {
    device: Device,
    /// The last forward pass's weights, and the outputs that depend on them.
    graph: Option<(Var, Tensor)>,
    outputs: Matrix,
    gradient: Vec<f32>,
}

impl TensorPass {
    pub fn new(device: Device) -> Self {
        Self {
            device,
            graph: None,
            outputs: Matrix::default(),
            gradient: Vec::new(),
        }
    }

    pub fn forward(
        &mut self,
        net: &Lstm,
        rows: &SparseRows,
        ends: &[usize],
        dropout: Option<Dropout>,
    ) -> Result<&Matrix> {
        let weights = Var::from_slice(net.weights(), net.weights().len(), &self.device)?;
        let graph = Graph {
            net,
            weights: &weights,
        };
        let mut sequence = graph.inputs(rows, ends)?;
        for layer in 0..net.layers.len() {
            sequence = graph.layer(layer, &sequence, ends.len())?;
        }
        let last = sequence.narrow(0, (net.shape.steps - 1) * ends.len(), ends.len())?;
        let outputs = graph.head(last, dropout)?;

        self.outputs.reshape(ends.len(), net.shape.output_width());
        self.outputs
            .copy_from_slice(&outputs.flatten_all()?.to_vec1()?);
        self.graph = Some((weights, outputs));
        Ok(&self.outputs)
    }

    pub fn backward(&mut self, gradients: &Matrix) -> Result<&[f32]> {
        let (weights, outputs) = self
            .graph
            .take()
            .context("no forward pass to go back through")?;
        let gradients = Tensor::from_slice(gradients, outputs.shape(), &self.device)?;
        // This sum has the given gradients at the outputs, and so the loss's at the weights.
        let found = (outputs * gradients)?.sum_all()?.backward()?;
        self.gradient = found
            .get(&weights)
            .context("the weights have no gradient")?
            .to_vec1()?;
        Ok(&self.gradient)
    }
}

struct Graph<'a> {
    net: &'a Lstm,
    weights: &'a Tensor,
}

impl Graph<'_> {
    /// Dense rows, by step and then sequence.
    fn inputs(&self, rows: &SparseRows, ends: &[usize]) -> Result<Tensor> {
        let (width, steps) = (self.net.shape.inputs, self.net.shape.steps);
        let mut values = vec![0f32; steps * ends.len() * width];
        for (at, dense) in values.chunks_exact_mut(width).enumerate() {
            let row = ends[at % ends.len()] + 1 - steps + at / ends.len();
            for &(input, value) in rows.row(row) {
                dense[input as usize] += value;
            }
        }
        Ok(Tensor::from_vec(
            values,
            (steps * ends.len(), width),
            self.weights.device(),
        )?)
    }

    fn layer(&self, layer: usize, below: &Tensor, batch: usize) -> Result<Tensor> {
        let (shape, layer) = (&self.net.shape, self.net.layers[layer]);
        let projections = self.dense(layer.input, below)?;
        let recurrent = self.matrix(layer.recurrent)?;
        let mut hidden = Tensor::zeros((batch, shape.hidden), DType::F32, below.device())?;
        let mut cells = hidden.clone();
        let mut sequence = Vec::new();
        for step in 0..shape.steps {
            let gates =
                (projections.narrow(0, step * batch, batch)? + hidden.matmul(&recurrent)?)?;
            let gates = gates.chunk(GATES, 1)?;
            let candidate = match shape.cell {
                Cell::Standard => gates[2].tanh()?,
                Cell::Published => gates[2].relu()?,
            };
            cells = ((sigmoid(&gates[1])? * cells)? + (sigmoid(&gates[0])? * candidate)?)?;
            let squashed = match shape.cell {
                Cell::Standard => cells.tanh()?,
                Cell::Published => sigmoid(&cells)?,
            };
            hidden = (sigmoid(&gates[3])? * squashed)?;
            sequence.push(hidden.clone());
        }
        Ok(Tensor::cat(&sequence, 0)?)
    }

    fn head(&self, mut values: Tensor, mut dropout: Option<Dropout>) -> Result<Tensor> {
        let (last, others) = self
            .net
            .head
            .split_last()
            .context("the network has no head")?;
        for &dense in others {
            values = self.dense(dense, &values)?.relu()?;
            if let Some(dropout) = &mut dropout {
                let factors: Vec<f32> = (0..values.elem_count()).map(|_| dropout.draw()).collect();
                values = (Tensor::from_vec(factors, values.shape(), values.device())? * values)?;
            }
        }
        self.dense(*last, &values)
    }

    fn dense(&self, dense: Dense, inputs: &Tensor) -> Result<Tensor> {
        let product = inputs.matmul(&self.matrix(dense.weights)?)?;
        Ok(product.broadcast_add(&self.matrix(dense.bias)?)?)
    }

    fn matrix(&self, block: WeightSpan) -> Result<Tensor> {
        let values = self
            .weights
            .narrow(0, block.start, block.height * block.width)?;
        Ok(values.reshape((block.height, block.width))?)
    }
}

/// By way of tanh, whose gradient stays finite where that of `exp` overflows.
fn sigmoid(x: &Tensor) -> Result<Tensor> {
    Ok(x.affine(0.5, 0.0)?.tanh()?.affine(0.5, 0.5)?)
}

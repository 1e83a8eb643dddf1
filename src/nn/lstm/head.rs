//! The dense layers above the LSTM.

use super::{Dense, Lstm, Matrix};
use crate::nn::kernels::{Left, add_product, add_rows};

/// Silences a random share of the head's ReLU units during training.
pub struct Dropout<'a> {
    pub share: f32,
    pub rng: &'a mut fastrand::Rng,
}

impl Dropout<'_> {
    /// What the units that stay are multiplied by.
    fn boost(&self) -> f32 {
        (1.0 - self.share).recip()
    }

    /// What the next unit is multiplied by.
    pub(super) fn draw(&mut self) -> f32 {
        f32::from(self.rng.f32() >= self.share) * self.boost()
    }
}

/// Each dense layer's outputs.
#[derive(Clone, Default)]
pub struct DenseHead {
    outputs: Vec<Matrix>,
    boost: f32,
    turned: Matrix,
    gradients: Matrix,
}

impl DenseHead {
    pub fn forward(&mut self, net: &Lstm, hidden: &[f32], mut dropout: Option<Dropout>) -> &Matrix {
        self.outputs.resize_with(net.head.len(), Matrix::default);
        self.boost = dropout.as_ref().map_or(1.0, Dropout::boost);
        let height = hidden.len() / net.shape.hidden;
        let last = net.head.len() - 1;
        let mut inputs = hidden;
        for (index, (&dense, outputs)) in net.head.iter().zip(&mut self.outputs).enumerate() {
            outputs.reshape(height, dense.bias.width);
            net.apply(dense, inputs, outputs);
            match &mut dropout {
                _ if index == last => {}
                Some(dropout) => outputs
                    .iter_mut()
                    .for_each(|x| *x = x.max(0.0) * dropout.draw()),
                None => outputs.iter_mut().for_each(|x| *x = x.max(0.0)),
            }
            inputs = outputs;
        }
        &self.outputs[last]
    }

    /// Adds to `gradient`, and returns the gradients at `hidden`.
    pub fn backward(
        &mut self,
        net: &Lstm,
        hidden: &[f32],
        gradients: &Matrix,
        gradient: &mut [f32],
    ) -> &Matrix {
        let last = net.head.len() - 1;
        self.outputs[last].copy_from_slice(gradients);
        // Going down, each layer's outputs are replaced by their gradients.
        for (index, &dense) in net.head.iter().enumerate().rev() {
            let (below, above) = self.outputs.split_at_mut(index);
            let inputs = below.last().map_or(hidden, |outputs| outputs);
            add_dense_gradient(dense, inputs, &above[0], gradient);

            self.turned
                .transpose_from(net.block(dense.weights), dense.weights.width);
            self.gradients
                .reshape(gradients.height(), dense.weights.height);
            self.gradients.fill(0.0);
            add_product(
                &mut self.gradients,
                Left::Plain(&above[0]),
                &self.turned,
                dense.weights.height,
            );
            if let Some(outputs) = below.last_mut() {
                for (output, slope) in outputs.iter_mut().zip(self.gradients.iter()) {
                    *output = f32::from(*output > 0.0) * slope * self.boost;
                }
            }
        }
        &self.gradients
    }
}

fn add_dense_gradient(dense: Dense, inputs: &[f32], gradients: &[f32], gradient: &mut [f32]) {
    let weights = &mut gradient[dense.weights.range()];
    add_product(
        weights,
        Left::Transposed(inputs),
        gradients,
        dense.weights.width,
    );
    add_rows(&mut gradient[dense.bias.range()], gradients);
}

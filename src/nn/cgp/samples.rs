//! Scoring a program on many samples at once.

use super::program::{Program, Term};
use crate::nn::kernels::{Lanes, Matrix, vectorised};

/// Samples scored together: few enough that every node's values stay in the nearest cache.
const BLOCK: usize = 256;

/// Training data in columns, a block at a time: the inputs, then each output's label and weight.
pub struct Samples {
    pub(super) inputs: usize,
    pub(super) outputs: usize,
    count: usize,
    columns: Matrix,
}

impl Samples {
    /// The first input must always be 1.
    pub fn new(inputs: usize, outputs: usize) -> Self {
        Self {
            inputs,
            outputs,
            count: 0,
            columns: Matrix::default(),
        }
    }

    /// `labels` hold, for each output, the right answer and the weight of its absolute error.
    pub fn push(&mut self, inputs: &[f32], labels: &[(f32, f32)]) {
        assert_eq!((inputs.len(), labels.len()), (self.inputs, self.outputs));
        let (block, place, height) = (self.count / BLOCK, self.count % BLOCK, self.block_height());
        self.columns.reshape((block + 1) * height, BLOCK);
        let values = inputs
            .iter()
            .copied()
            .chain(labels.iter().flat_map(|&label| <[f32; 2]>::from(label)));
        for (column, value) in values.enumerate() {
            self.columns.row_mut(block * height + column)[place] = value;
        }
        self.count += 1;
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    fn block_height(&self) -> usize {
        self.inputs + 2 * self.outputs
    }

    /// The summed weighted error, or a part of it that already exceeds `limit`; and the number of
    /// samples that it covers. `values` is working memory.
    pub(super) fn score(&self, program: &Program, limit: f32, values: &mut Matrix) -> (f32, usize) {
        if values.height() < program.nodes.len() {
            values.reshape(program.nodes.len(), BLOCK);
        }
        let mut error = 0.0;
        for (index, block) in self
            .columns
            .chunks_exact(self.block_height() * BLOCK)
            .enumerate()
        {
            error += score_block(program, block, values);
            if error > limit {
                return (error, self.count.min((index + 1) * BLOCK));
            }
        }
        (error, self.count)
    }
}

vectorised! {
    fn score_block(simd, program: &Program, block: &[f32], values: &mut [f32]) -> f32 {
        let length = BLOCK / S::F32_LANES;
        let (block, values) = (Lanes::<S>::split(block), Lanes::<S>::split_mut(values));
        let mut error = Lanes::splat(simd, 0.0);
        for (index, terms) in program.nodes.iter().enumerate() {
            let (earlier, later) = values.split_at_mut(index * length);
            let column = |Term(source, _)| match usize::from(source).checked_sub(program.inputs) {
                None => &block[usize::from(source) * length..][..length],
                Some(node) => &earlier[node * length..][..length],
            };
            let (a, b, c) = (column(terms[0]), column(terms[1]), column(terms[2]));
            let (u, v, w) = (error.of(terms[0].1), error.of(terms[1].1), error.of(terms[2].1));
            let target = &mut later[..length];
            for at in 0..length {
                let sum = v.mul_add(Lanes(simd, b[at]), u * Lanes(simd, a[at]));
                target[at] = w.mul_add(Lanes(simd, c[at]), sum).1;
            }
            let Some(output) = index.checked_sub(program.hidden_nodes()) else {
                for value in target {
                    *value = Lanes(simd, *value).sigmoid().1;
                }
                continue;
            };
            let (labels, weights) = block[(program.inputs + 2 * output) * length..].split_at(length);
            let mut part = error.of(0.0);
            for ((&value, &label), &weight) in target.iter().zip(labels).zip(weights) {
                part = part + (Lanes(simd, value) - Lanes(simd, label)).abs() * Lanes(simd, weight);
            }
            error = error + part;
        }
        error.sum()
    }
}

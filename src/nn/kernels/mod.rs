//! Vector arithmetic for the networks, on whichever instruction set the processor has.

mod lanes;
mod product;

use std::ops::{Deref, DerefMut, Range};

pub(crate) use lanes::{Lanes, vectorised};
pub(crate) use product::{Left, Packed, add_product, add_sparse_outer_product, add_sparse_product};

/// Every matrix is a whole number of these wide, so no kernel has a ragged edge.
pub const LINE: usize = 16;

/// One cache line. A 512-bit load that straddles two takes twice as long.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

/// Aligned floats, row after row. It dereferences to all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matrix {
    lines: Vec<Line>,
    width: usize,
}

impl Matrix {
    /// `width` must be a multiple of [`LINE`].
    pub fn zeros(height: usize, width: usize) -> Self {
        let mut matrix = Self::default();
        matrix.reshape(height, width);
        matrix
    }

    /// Keeps the memory, and whatever was in it.
    pub fn reshape(&mut self, height: usize, width: usize) {
        assert!(width.is_multiple_of(LINE));
        self.lines.resize(height * width / LINE, Line::default());
        self.width = width;
    }

    pub fn height(&self) -> usize {
        self.len() / self.width.max(1)
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn row(&self, row: usize) -> &[f32] {
        self.rows(row..row + 1)
    }

    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        self.rows_mut(row..row + 1)
    }

    pub fn rows(&self, rows: Range<usize>) -> &[f32] {
        &self[rows.start * self.width..rows.end * self.width]
    }

    pub fn rows_mut(&mut self, rows: Range<usize>) -> &mut [f32] {
        let width = self.width;
        &mut self[rows.start * width..rows.end * width]
    }

    /// Becomes the transpose of `values`, which are `width` to a row.
    pub(super) fn transpose_from(&mut self, values: &[f32], width: usize) {
        let height = values.len() / width;
        self.reshape(width, height);
        // A band of rows at a time, so that each line of the result is written once.
        for (band, rows) in values.chunks_exact(LINE * width).enumerate() {
            for column in 0..width {
                let line = std::array::from_fn(|row| rows[row * width + column]);
                self.lines[column * height / LINE + band] = Line(line);
            }
        }
    }
}

impl Deref for Matrix {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.lines)
    }
}

impl DerefMut for Matrix {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }
}

/// Copies `row` into each row of `matrix`.
pub(super) fn fill_rows(matrix: &mut [f32], row: &[f32]) {
    for target in matrix.chunks_exact_mut(row.len()) {
        target.copy_from_slice(row);
    }
}

vectorised! {
    /// Adds each row of `matrix` to `sum`.
    pub(super) fn add_rows(simd, sum: &mut [f32], matrix: &[f32]) {
        let sum = Lanes::<S>::split_mut(sum);
        for row in Lanes::<S>::split(matrix).chunks_exact(sum.len()) {
            for (total, &value) in sum.iter_mut().zip(row) {
                *total = simd.add_f32s(*total, value);
            }
        }
    }
}

//! Matrix products for operands that fit in cache.
//!
//! A general library packs both operands on every call, which at these sizes costs about as much
//! as the arithmetic. These kernels read their operands where they lie, or weights packed once.

use pulp::Simd;

use super::{LINE, Lanes, Matrix, vectorised};

/// The most rows in a tile: six rows of sums, a row of weights and a factor fill the registers.
const TILE_ROWS: usize = 6;
/// Deeper products go in slices, so that a slice of the right operand stays in the nearest cache.
const SLICE_DEPTH: usize = 128;

/// The left operand of a product, stored row after row.
#[derive(Clone, Copy)]
pub enum Left<'a> {
    Plain(&'a [f32]),
    Transposed(&'a [f32]),
}

vectorised! {
    /// `sum += left × right`, where `sum` and `right` are `width` to a row.
    pub fn add_product(simd, sum: &mut [f32], left: Left<'_>, right: &[f32], width: usize) {
        product(simd, sum, left, right, width, false)
    }
}

/// A right operand in the order in which a product reads it: a tile's columns, top to bottom, then
/// the next tile's. Rows that lie a power of two apart would evict each other from the cache.
#[derive(Clone, Default)]
pub struct Packed(Matrix);

impl Packed {
    /// Becomes `values`, which are `width` to a row.
    pub fn fill(&mut self, values: &[f32], width: usize) {
        self.0.reshape(values.len() / width, width);
        pack(&mut self.0, values, width);
    }

    /// `sum += left × self`.
    pub fn add_product(&self, sum: &mut [f32], left: Left) {
        add_packed_product(sum, left, &self.0, self.0.width());
    }
}

vectorised! {
    fn pack(_simd, packed: &mut [f32], values: &[f32], width: usize) {
        let (packed, values) = (Lanes::<S>::split_mut(packed), Lanes::<S>::split(values));
        let width = width / S::F32_LANES;
        let (depth, mut column) = (values.len() / width, 0);
        while column < width {
            let columns = tile_columns::<S>(width - column);
            let panel = &mut packed[column * depth..][..columns * depth];
            match columns {
                4 => copy_panel::<S, 4>(panel, &values[column..], width),
                2 => copy_panel::<S, 2>(panel, &values[column..], width),
                _ => copy_panel::<S, 1>(panel, &values[column..], width),
            }
            column += columns;
        }
    }
}

#[inline(always)]
fn copy_panel<S: Simd, const COLUMNS: usize>(
    panel: &mut [S::f32s],
    values: &[S::f32s],
    width: usize,
) {
    for (target, row) in panel
        .as_chunks_mut::<COLUMNS>()
        .0
        .iter_mut()
        .zip(values.chunks(width))
    {
        target.copy_from_slice(&row[..COLUMNS]);
    }
}

vectorised! {
    fn add_packed_product(simd, sum: &mut [f32], left: Left<'_>, right: &[f32], width: usize) {
        product(simd, sum, left, right, width, true)
    }
}

/// A tile's width in registers, when so many are left in the row.
#[inline(always)]
fn tile_columns<S: Simd>(left: usize) -> usize {
    let widest = if S::REGISTER_COUNT >= 32 { 4 } else { 2 };
    1 << left.min(widest).ilog2()
}

#[inline(always)]
fn product<S: Simd>(
    simd: S,
    sum: &mut [f32],
    left: Left,
    right: &[f32],
    width: usize,
    is_packed: bool,
) {
    let (height, depth) = (sum.len() / width, right.len() / width);
    let (left, row_step, depth_step) = match left {
        Left::Plain(values) => (values, depth, 1),
        Left::Transposed(values) => (values, 1, height),
    };
    assert!(width.is_multiple_of(LINE) && left.len() == height * depth);
    let (sum, right) = (Lanes::<S>::split_mut(sum), Lanes::<S>::split(right));
    let width = width / S::F32_LANES;

    for first in (0..depth).step_by(SLICE_DEPTH) {
        let mut column = 0;
        while column < width {
            let columns = tile_columns::<S>(width - column);
            let (corner, right_step) = match is_packed {
                true => (column * depth + first * columns, columns),
                false => (first * width + column, width),
            };
            let mut row = 0;
            // Tiles of near-equal height: 15 rows go as 5 + 5 + 5, not 6 + 6 + 3.
            for tiles_left in (1..=height.div_ceil(TILE_ROWS)).rev() {
                let rows = (height - row).div_ceil(tiles_left);
                let tile = Tile::<S> {
                    sum: &mut sum[row * width + column..],
                    left: &left[row * row_step + first * depth_step..],
                    right: &right[corner..],
                    depth: SLICE_DEPTH.min(depth - first),
                    width,
                    right_step,
                    row_step,
                    depth_step,
                };
                match columns {
                    4 => tile.add_rows::<4>(simd, rows),
                    2 => tile.add_rows::<2>(simd, rows),
                    _ => tile.add_rows::<1>(simd, rows),
                }
                row += rows;
            }
            column += columns;
        }
    }
}

/// The operands, each from a tile's corner onwards. `width` and `right_step` are in registers.
struct Tile<'a, S: Simd> {
    sum: &'a mut [S::f32s],
    left: &'a [f32],
    right: &'a [S::f32s],
    depth: usize,
    width: usize,
    right_step: usize,
    row_step: usize,
    depth_step: usize,
}

#[allow(
    clippy::needless_range_loop,
    reason = "constant ranges unroll into registers"
)]
impl<S: Simd> Tile<'_, S> {
    #[inline(always)]
    fn add_rows<const COLUMNS: usize>(self, simd: S, rows: usize) {
        match rows {
            6 => self.add::<6, COLUMNS>(simd),
            5 => self.add::<5, COLUMNS>(simd),
            4 => self.add::<4, COLUMNS>(simd),
            3 => self.add::<3, COLUMNS>(simd),
            2 => self.add::<2, COLUMNS>(simd),
            _ => self.add::<1, COLUMNS>(simd),
        }
    }

    #[inline(always)]
    fn add<const ROWS: usize, const COLUMNS: usize>(self, simd: S) {
        let last = self.depth - 1;
        assert!((ROWS - 1) * self.row_step + last * self.depth_step < self.left.len());
        assert!(last * self.right_step + COLUMNS <= self.right.len());

        let mut sums = [[simd.splat_f32s(0.0); COLUMNS]; ROWS];
        for step in 0..self.depth {
            // SAFETY: `step` is at most `last`, for which the second assertion holds.
            let weights: [S::f32s; COLUMNS] =
                unsafe { *self.right.as_ptr().add(step * self.right_step).cast() };
            for row in 0..ROWS {
                let at = row * self.row_step + step * self.depth_step;
                // SAFETY: the first assertion holds for the last row and step.
                let factor = simd.splat_f32s(unsafe { *self.left.as_ptr().add(at) });
                for column in 0..COLUMNS {
                    let sum = &mut sums[row][column];
                    *sum = simd.mul_add_e_f32s(factor, weights[column], *sum);
                }
            }
        }
        for row in 0..ROWS {
            let target = &mut self.sum[row * self.width..][..COLUMNS];
            for column in 0..COLUMNS {
                target[column] = simd.add_f32s(target[column], sums[row][column]);
            }
        }
    }
}

vectorised! {
    /// `sum += entries × matrix`, for one sparse row. The width is a multiple of four lines.
    pub fn add_sparse_product(simd, sum: &mut [f32], entries: &[(u32, f32)], matrix: &[f32]) {
        let (sum, matrix) = (Lanes::<S>::split_mut(sum), Lanes::<S>::split(matrix));
        let width = sum.len();
        for (group, target) in sum.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let mut totals = *target;
            for &(index, value) in entries {
                let weights = &matrix[index as usize * width + group * 4..][..4];
                for (total, &weight) in totals.iter_mut().zip(weights) {
                    *total = simd.mul_add_e_f32s(simd.splat_f32s(value), weight, *total);
                }
            }
            *target = totals;
        }
    }
}

vectorised! {
    /// `matrix += entriesᵀ × row`, which touches only the rows that `entries` name.
    pub fn add_sparse_outer_product(simd, matrix: &mut [f32], entries: &[(u32, f32)], row: &[f32]) {
        let (matrix, row) = (Lanes::<S>::split_mut(matrix), Lanes::<S>::split(row));
        for &(index, value) in entries {
            let target = &mut matrix[index as usize * row.len()..][..row.len()];
            for (total, &factor) in target.iter_mut().zip(row) {
                *total = simd.mul_add_e_f32s(simd.splat_f32s(value), factor, *total);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Small whole numbers, so that every order of addition gives the same sum.
    fn numbers(count: usize, rng: &mut fastrand::Rng) -> Vec<f32> {
        (0..count).map(|_| rng.i8(-4..5).into()).collect()
    }

    #[test]
    fn every_tile_shape_gives_the_schoolbook_product() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (height, depth, width) in (1..=8).map(|h| (h, 5, 112)).chain([(15, 130, 16)]) {
            let (left, right) = (numbers(height * depth, rng), numbers(depth * width, rng));
            let start = numbers(height * width, rng);
            let mut expected = start.clone();
            for (at, sum) in expected.iter_mut().enumerate() {
                let terms = (0..depth)
                    .map(|k| left[at / width * depth + k] * right[k * width + at % width]);
                *sum += terms.sum::<f32>();
            }
            let turned = (0..left.len()).map(|at| left[at % height * depth + at / height]);
            let turned: Vec<f32> = turned.collect();

            for left in [Left::Plain(&left), Left::Transposed(&turned)] {
                let (mut fastest, mut portable) = (start.clone(), start.clone());
                add_product(&mut fastest, left, &right, width);
                product(
                    pulp::Scalar::new(),
                    &mut portable,
                    left,
                    &right,
                    width,
                    false,
                );
                let (mut packed, mut prepared) = (Packed::default(), start.clone());
                packed.fill(&right, width);
                packed.add_product(&mut prepared, left);
                assert_eq!(prepared, expected, "{height} × {depth} × {width}");
                assert_eq!(fastest, expected, "{height} × {depth} × {width}");
                assert_eq!(portable, expected, "{height} × {depth} × {width}");
            }
        }
    }
}

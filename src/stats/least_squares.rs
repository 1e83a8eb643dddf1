//! Least squares with no negative weight, from the normal equations.

/// The sums from which weights are solved. They do not grow with the number of rows.
#[derive(Clone, Debug, Default)]
pub struct NormalEquations {
    /// `XᵀX`, row after row.
    pub gram: Vec<f64>,
    /// `Xᵀy`.
    pub moments: Vec<f64>,
}

impl NormalEquations {
    pub fn new(inputs: usize) -> Self {
        Self {
            gram: vec![0.0; inputs * inputs],
            moments: vec![0.0; inputs],
        }
    }

    /// Adds a row of `(input, value)` that should give `outcome`. Inputs left out are zero.
    pub fn add(&mut self, row: &[(usize, f64)], outcome: f64, weight: f64) {
        let size = self.moments.len();
        for &(input, value) in row {
            let (sums, weighted) = (&mut self.gram[input * size..][..size], weight * value);
            for &(other, value) in row {
                sums[other] += weighted * value;
            }
            self.moments[input] += weighted * outcome;
        }
    }

    /// Pulls an input's weight towards `expected`, as ridge regression pulls it towards zero.
    pub fn add_prior(&mut self, input: usize, expected: f64, strength: f64) {
        self.add(&[(input, 1.0)], expected, strength);
    }

    /// Gives all rows so far this share of their weight.
    pub fn fade(&mut self, kept: f64) {
        for sum in self.gram.iter_mut().chain(&mut self.moments) {
            // Subnormal numbers are slow.
            *sum = if sum.abs() < 1e-30 { 0.0 } else { *sum * kept };
        }
    }

    /// Makes the sums what they would be had one input always been added to another.
    pub fn merge_input(&mut self, from: usize, into: usize) {
        let size = self.moments.len();
        for (stride, across) in [(size, 1), (1, size)] {
            for at in (0..size).map(|other| other * across) {
                let sum = std::mem::take(&mut self.gram[from * stride + at]);
                self.gram[into * stride + at] += sum;
            }
        }
        self.moments[into] += std::mem::take(&mut self.moments[from]);
    }

    /// Coordinate descent. It starts from `weights` as given, and stops early once nothing moves.
    pub fn solve(&self, weights: &mut [f64], sweeps: usize) {
        let rows = || self.gram.chunks_exact(self.moments.len().max(1));
        let dot = |row: &[f64]| row.iter().zip(&*weights).map(|(a, b)| a * b).sum::<f64>();
        let residuals = rows().zip(&self.moments).map(|(row, sum)| sum - dot(row));
        let mut residuals: Vec<f64> = residuals.collect();
        for _ in 0..sweeps {
            let (mut moved, mut extent) = (0.0, 0.0);
            for (index, row) in rows().enumerate().filter(|(index, row)| row[*index] > 0.0) {
                let step = (residuals[index] / row[index]).max(-weights[index]);
                if step != 0.0 {
                    weights[index] += step;
                    add_multiple(&mut residuals, -step, row);
                }
                moved += step * step * row[index];
                extent += weights[index] * weights[index] * row[index];
            }
            if moved <= 1e-12 * extent {
                break;
            }
        }
    }

    /// The variance of the fit at a row, over that of the noise: `xᵀ G⁻¹ x`, by elimination. Every
    /// input must have a prior.
    pub fn leverage(mut self, row: &[(usize, f64)]) -> f64 {
        let size = self.moments.len();
        let mut x = vec![0.0; size];
        row.iter().for_each(|&(input, value)| x[input] += value);
        let mut form = 0.0;
        for column in 0..size {
            let (pivots, below) = self.gram[column * size..].split_at_mut(size);
            let lead = x[column];
            form += lead * lead / pivots[column];
            add_multiple(&mut x, -lead / pivots[column], pivots);
            for row in below.chunks_exact_mut(size) {
                let multiple = -row[column] / pivots[column];
                add_multiple(row, multiple, pivots);
            }
        }
        form
    }
}

/// Weights for rows of an outcome and its inputs. What they leave open stays as in `start`.
pub fn least_squares<const N: usize>(
    rows: impl Iterator<Item = (f64, [f64; N])>,
    mut start: [f64; N],
) -> [f64; N] {
    let mut equations = NormalEquations::new(N);
    for (outcome, inputs) in rows {
        let row: [_; N] = std::array::from_fn(|input| (input, inputs[input]));
        equations.add(&row, outcome, 1.0);
    }
    equations.solve(&mut start, 100_000);
    start
}

fn add_multiple(sums: &mut [f64], multiple: f64, values: &[f64]) {
    let pairs = sums.iter_mut().zip(values);
    pairs.for_each(|(sum, value)| *sum += multiple * value);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn equations(gram: [f64; 4], moments: [f64; 2]) -> NormalEquations {
        NormalEquations {
            gram: gram.into(),
            moments: moments.into(),
        }
    }

    #[test]
    fn a_weight_that_would_be_negative_is_zero_and_the_rest_make_up_for_it() {
        let (gram, mut x) = ([2.0, 1.0, 1.0, 2.0], [0.0; 2]);
        equations(gram, [4.0, 5.0]).solve(&mut x, 100);
        assert!(
            (x[0] - 1.0).abs() < 1e-4 && (x[1] - 2.0).abs() < 1e-4,
            "{x:?}"
        );
        // Unconstrained, this is (3, -1).
        equations(gram, [5.0, 1.0]).solve(&mut x, 100);
        assert!((x[0] - 2.5).abs() < 1e-4 && x[1] == 0.0, "{x:?}");
    }

    #[test]
    fn elimination_agrees_with_the_inverse() {
        // The inverse is [[2, -1], [-1, 3]] / 5.
        let form = equations([3.0, 1.0, 1.0, 2.0], [0.0; 2]).leverage(&[(0, 1.0), (1, 4.0)]);
        assert!((form - (2.0 - 8.0 + 48.0) / 5.0).abs() < 1e-12);
    }
}

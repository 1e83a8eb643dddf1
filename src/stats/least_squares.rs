//! Least squares with no negative weight.

/// Non-negative least squares by coordinate descent, from the normal equations `gram × x = rhs`.
/// It starts from `x` as given, and stops early once nothing moves.
pub fn nnls(gram: &[f64], rhs: &[f64], x: &mut [f64], sweeps: usize) {
    let size = x.len();
    let rows = || gram.chunks_exact(size.max(1));
    let dot = |row: &[f64]| row.iter().zip(&*x).map(|(a, b)| a * b).sum::<f64>();
    let mut residuals: Vec<f64> = rows().zip(rhs).map(|(row, rhs)| rhs - dot(row)).collect();
    for _ in 0..sweeps {
        let (mut moved, mut extent) = (0.0, 0.0);
        for (index, row) in rows().enumerate().filter(|(index, row)| row[*index] > 0.0) {
            let step = (residuals[index] / row[index]).max(-x[index]);
            if step != 0.0 {
                x[index] += step;
                residuals
                    .iter_mut()
                    .zip(row)
                    .for_each(|(residual, entry)| *residual -= step * entry);
            }
            moved += step * step * row[index];
            extent += x[index] * x[index] * row[index];
        }
        if moved <= 1e-12 * extent {
            break;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weight_that_would_be_negative_is_zero_and_the_rest_make_up_for_it() {
        let gram = [2.0, 1.0, 1.0, 2.0];
        let mut x = [0.0; 2];
        nnls(&gram, &[4.0, 5.0], &mut x, 100);
        assert!(
            (x[0] - 1.0).abs() < 1e-4 && (x[1] - 2.0).abs() < 1e-4,
            "{x:?}"
        );
        // Unconstrained, this is (3, -1).
        nnls(&gram, &[5.0, 1.0], &mut x, 100);
        assert!((x[0] - 2.5).abs() < 1e-4 && x[1] == 0.0, "{x:?}");
    }
}

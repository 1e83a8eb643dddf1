//! From logits to probabilities, and to a draw. With a large vocabulary this is half the work, so
//! the loops are written for the compiler to vectorise.

use crate::nn::lstm::Matrix;
use crate::stats::fast::softmax_in_place;

/// Sets each row of `probabilities` to the softmax of `logits * sharpness + offsets`.
pub fn set_probabilities(
    logits: &[f32],
    sharpness: f32,
    offsets: &[f32],
    probabilities: &mut Matrix,
) {
    probabilities.reshape(logits.len() / offsets.len(), offsets.len());
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for (index, logits) in logits.chunks_exact(offsets.len()).enumerate() {
                let row = probabilities.row_mut(index);
                for ((value, logit), offset) in row.iter_mut().zip(logits).zip(offsets) {
                    *value = logit * sharpness + offset;
                }
                softmax_in_place(row);
            }
        },
    );
}

/// An index, drawn with the given probabilities. It is never one whose probability is zero.
pub fn draw(probabilities: &[f32], rng: &mut fastrand::Rng) -> usize {
    let mut point = rng.f32();
    let passed = |probability: &f32| {
        point -= probability;
        point < 0.0
    };
    let drawn = probabilities.iter().position(passed);
    // Rounding can leave the sum a little short of 1.
    drawn
        .or_else(|| probabilities.iter().rposition(|&p| p > 0.0))
        .unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_logits_and_the_offsets() {
        let mut logits = Matrix::zeros(1, 32);
        logits[20] = 3f32.ln() / 2.0;
        let mut offsets = [f32::NEG_INFINITY; 32];
        (offsets[1], offsets[20]) = (100.0, 100.0);
        let mut probabilities = Matrix::default();
        set_probabilities(&logits, 2.0, &offsets, &mut probabilities);
        assert!((probabilities[20] - 0.75).abs() < 1e-4);

        let mut rng = fastrand::Rng::with_seed(1);
        let draws: Vec<usize> = (0..4000).map(|_| draw(&probabilities, &mut rng)).collect();
        assert!(draws.iter().all(|index| [1, 20].contains(index)));
        assert!((900..1100).contains(&draws.iter().filter(|&&index| index == 1).count()));
    }
}

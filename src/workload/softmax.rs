//! From logits to probabilities, and to a draw. With a large vocabulary this is half the work, so
//! the loops are written for the compiler to vectorise.

use crate::nn::lstm::Matrix;

/// Independent accumulators, since the compiler may not reorder a sum of floats. Every row of a
/// [`Matrix`] is a whole number of these wide.
const LANES: usize = 16;

/// Sets each row of `probabilities` to the softmax of `logits * sharpness + offsets`.
pub fn softmax(logits: &[f32], sharpness: f32, offsets: &[f32], probabilities: &mut Matrix) {
    probabilities.reshape(logits.len() / offsets.len(), offsets.len());
    pulp::Arch::new().dispatch(
        #[inline(always)]
        || {
            for (index, logits) in logits.chunks_exact(offsets.len()).enumerate() {
                let row = probabilities.row_mut(index);
                for ((value, logit), offset) in row.iter_mut().zip(logits).zip(offsets) {
                    *value = logit * sharpness + offset;
                }
                normalise(row);
            }
        },
    );
}

#[inline(always)]
fn normalise(row: &mut [f32]) {
    let largest = reduce(row, f32::MIN, |a, b| if a > b { a } else { b });
    for value in row.iter_mut() {
        *value = exp(*value - largest);
    }
    let scale = reduce(row, 0.0, |a, b| a + b).recip();
    for value in row {
        *value *= scale;
    }
}

#[inline(always)]
fn reduce(row: &[f32], start: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; LANES];
    for line in row.as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], line[lane]);
        }
    }
    lanes.into_iter().fold(start, combine)
}

/// `e^x` for `x <= 0`, within a few millionths. Below -40 it is zero, which keeps subnormal numbers
/// out of the gradients.
#[inline(always)]
fn exp(x: f32) -> f32 {
    // Adding this leaves the nearest integer in the low bits of the mantissa.
    const ROUND: f32 = 12_582_912.0;
    let rounded = x * std::f32::consts::LOG2_E + ROUND;
    let rest = x - (rounded - ROUND) * std::f32::consts::LN_2;
    let series = 1.0
        + rest
            * (1.0
                + rest * (0.5 + rest * (1.0 / 6.0 + rest * (1.0 / 24.0 + rest * (1.0 / 120.0)))));
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x > -40.0 { series * power } else { 0.0 }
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
    fn the_exponential_matches_the_standard_library() {
        for x in (0..3990).map(|step| step as f32 / -100.0) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-5, "{x}");
        }
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
    }

    #[test]
    fn draws_follow_the_logits_and_the_offsets() {
        let mut logits = Matrix::zeros(1, 32);
        logits[20] = 3f32.ln() / 2.0;
        let mut offsets = [f32::NEG_INFINITY; 32];
        (offsets[1], offsets[20]) = (100.0, 100.0);
        let mut probabilities = Matrix::default();
        softmax(&logits, 2.0, &offsets, &mut probabilities);
        assert!((probabilities[20] - 0.75).abs() < 1e-4);

        let mut rng = fastrand::Rng::with_seed(1);
        let draws: Vec<usize> = (0..4000).map(|_| draw(&probabilities, &mut rng)).collect();
        assert!(draws.iter().all(|index| [1, 20].contains(index)));
        assert!((900..1100).contains(&draws.iter().filter(|&&index| index == 1).count()));
    }
}

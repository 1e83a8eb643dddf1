//! Small arithmetic that the members share. It is written so that the compiler can vectorise it.

/// Anything smaller counts as zero. Averages that decay further would turn subnormal, and slow.
pub const TINY: f32 = 1e-18;

/// The most values that [`SmallSample`] holds.
pub const SAMPLE_SIZE: usize = 64;

#[inline]
pub fn flushed(value: f32) -> f32 {
    if value.abs() < TINY { 0.0 } else { value }
}

/// Moves a running average a share of the way to a value.
#[inline]
pub fn ewma_update(average: &mut f32, value: f32, share: f32) {
    *average = flushed(*average + share * (value - *average));
}

/// The share for a running average of `count` values: their plain mean, until `least` takes over.
#[inline]
pub fn ewma_rate(count: u32, least: f32) -> f32 {
    (count.max(1) as f32).recip().max(least)
}

/// Within 0.09 of the logarithm to base 2, and exact at powers of two.
#[inline]
pub fn rough_log2(value: f32) -> f32 {
    value.to_bits() as i32 as f32 / (1 << 23) as f32 - 127.0
}

/// Linear near zero and logarithmic beyond, so that an outlier stays within ±4.
#[inline]
pub fn squash(value: f32) -> f32 {
    let size = 0.6 * rough_log2(1.0 + value.abs());
    (if size < 4.0 { size } else { 4.0 }).copysign(value)
}

/// Turns scores into weights that sum to 1.
pub fn softmax<const N: usize>(mut scores: [f32; N]) -> [f32; N] {
    let highest = scores.iter().copied().fold(f32::MIN, f32::max);
    for score in &mut scores {
        // (1 + x/64)^64 is close to e^x wherever the weight matters.
        let root = 1.0 + (*score - highest).max(-24.0) / 64.0;
        let eighth = root * root * (root * root) * (root * root * (root * root));
        *score = eighth * eighth * (eighth * eighth) * (eighth * eighth * (eighth * eighth));
    }
    let scale = scores.iter().sum::<f32>().recip();
    scores.iter_mut().for_each(|score| *score *= scale);
    scores
}

/// Values after the last whole group of eight are left out.
#[inline]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let mut sums = [0.0; 8];
    for (left, right) in left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0) {
        for lane in 0..8 {
            sums[lane] += left[lane] * right[lane];
        }
    }
    sums.iter().sum()
}

/// A few values on the stack, for their quantiles.
pub struct SmallSample {
    /// Bits, flipped so that they sort as whole numbers, which is quicker than as floats.
    keys: [i32; SAMPLE_SIZE],
    count: usize,
}

impl SmallSample {
    /// `None` without values.
    pub fn of(values: impl IntoIterator<Item = f32>) -> Option<Self> {
        let (mut keys, mut count) = ([0; SAMPLE_SIZE], 0);
        for value in values.into_iter().take(SAMPLE_SIZE) {
            keys[count] = flip(value.to_bits() as i32);
            count += 1;
        }
        keys[..count].sort_unstable();
        (count > 0).then_some(Self { keys, count })
    }

    pub fn quantile(&self, share: f32) -> f32 {
        let value = |at: usize| f32::from_bits(flip(self.keys[at]) as u32).into();
        super::summary::interpolate(self.count - 1, share.into(), value) as f32
    }

    pub fn median(&self) -> f32 {
        self.quantile(0.5)
    }
}

#[inline]
fn flip(bits: i32) -> i32 {
    bits ^ ((bits >> 31) & i32::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate_across_zero() {
        let sample = SmallSample::of([3.0, -1.0, -7.0, 2.0]).unwrap();
        let quantiles = [0.0, 0.5, 1.0].map(|share| sample.quantile(share));
        assert_eq!(quantiles, [-7.0, 0.5, 3.0]);
    }

    #[test]
    fn softmax_is_close_to_the_exact_one() {
        let [low, high, none] = softmax([1000.0, 1001.0, -1e30]);
        assert!((high / low - std::f32::consts::E).abs() < 0.03 && none < 1e-12);
    }
}

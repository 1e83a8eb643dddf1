//! Small arithmetic that the members share. It is written so that the compiler can vectorise it.

/// Anything smaller counts as zero. Averages that decay further would turn subnormal, and slow.
pub const TINY: f32 = 1e-18;

/// The most values that [`SmallSample`] holds.
pub const SAMPLE_SIZE: usize = 64;

/// Zero in place of anything below [`TINY`].
#[inline]
pub fn flushed(value: f32) -> f32 {
    if value.abs() < TINY { 0.0 } else { value }
}

/// Moves an exponentially weighted moving average (EWMA) a share of the way to a value.
#[inline]
pub fn ewma_update(average: &mut f32, value: f32, share: f32) {
    *average = flushed(*average + share * (value - *average));
}

/// The share for an EWMA of `count` values: their plain mean, until `least` takes over.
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
    softmax_in_place(&mut scores);
    scores
}

/// The same for a slice.
#[inline(always)]
pub fn softmax_in_place(row: &mut [f32]) {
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
    // Independent accumulators, since the compiler may not reorder a sum of floats.
    const LANES: usize = 16;
    let (mut lanes, (lines, rest)) = ([start; LANES], row.as_chunks::<LANES>());
    for line in lines {
        for lane in 0..LANES {
            lanes[lane] = combine(lanes[lane], line[lane]);
        }
    }
    lanes.iter().chain(rest).copied().fold(start, combine)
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
    fn the_exponential_matches_the_standard_library() {
        for x in (0..3990).map(|step| step as f32 / -100.0) {
            assert!((exp(x) / x.exp() - 1.0).abs() < 1e-5, "{x}");
        }
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
    }

    #[test]
    fn softmax_is_close_to_the_exact_one() {
        let [low, high, none] = softmax([1000.0, 1001.0, -1e30]);
        assert!((high / low - std::f32::consts::E).abs() < 1e-4 && none == 0.0);
    }
}

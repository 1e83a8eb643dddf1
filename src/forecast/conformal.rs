//! Adaptive conformal intervals, applied to a width: it grows on a miss and
//! shrinks on a hit, so that misses come as often as they should whatever the errors look like.

use std::ops::Range;

/// The share of values that may lie below `p10`, and above `p90`.
pub const TAIL: f32 = 0.1;

/// Holds still on average when the share of misses is the one allowed.
pub fn adjust(width: &mut f32, missed: bool, allowed: f32, learning_rate: f32, range: Range<f32>) {
    let gradient = f32::from(missed) - allowed;
    *width = (*width * (learning_rate * gradient).exp()).clamp(range.start, range.end);
}

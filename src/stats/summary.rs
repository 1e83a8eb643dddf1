//! Figures that sum up a set of values. Each is `None` of no values.

use std::cmp::Ordering;

/// `f32` or `f64`. Sums are made in `f64` either way.
pub trait Float: Copy + Into<f64> {
    fn from_f64(value: f64) -> Self;
}

impl Float for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Float for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }
}

pub fn mean<T: Float>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let add = |(sum, count): (f64, u64), value: T| (sum + value.into(), count + 1);
    let (sum, count) = values.into_iter().fold((0.0, 0), add);
    (count > 0).then(|| T::from_f64(sum / count as f64))
}

/// The mean for ratios, in which twice and half cancel out.
pub fn geometric_mean(ratios: impl IntoIterator<Item = f64>) -> Option<f64> {
    mean(ratios.into_iter().map(f64::ln)).map(f64::exp)
}

/// Interpolated between neighbours, as NumPy does by default.
pub fn quantile<T: Float>(values: impl IntoIterator<Item = T>, share: f64) -> Option<T> {
    let mut values: Vec<f64> = values.into_iter().map(T::into).collect();
    values.sort_unstable_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(T::from_f64(interpolate(last, share, |at| values[at])))
}

/// The quantile of sorted values, which `value` gives for the places from 0 to `last`.
#[inline]
pub(super) fn interpolate(last: usize, share: f64, value: impl Fn(usize) -> f64) -> f64 {
    let rank = share * last as f64;
    let below = rank as usize;
    let (low, high, part) = (
        value(below),
        value(last.min(below + 1)),
        rank - below as f64,
    );
    // Infinite values have no difference.
    if low == high || part == 0.0 {
        low
    } else {
        low + part * (high - low)
    }
}

pub fn median<T: Float>(values: impl IntoIterator<Item = T>) -> Option<T> {
    quantile(values, 0.5)
}

/// The median of things that cannot be averaged: the middle one, or the lower of two.
pub fn middle_by<T>(
    items: impl IntoIterator<Item = T>,
    order: impl FnMut(&T, &T) -> Ordering,
) -> Option<T> {
    let mut items = Vec::from_iter(items);
    let middle = items.len().checked_sub(1)? / 2;
    items.select_nth_unstable_by(middle, order);
    Some(items.swap_remove(middle))
}

/// At most `most` items, evenly spread.
pub fn spread<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
    let count = items.len().min(most);
    (0..count).map(move |index| &items[index * items.len() / count])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate_and_the_middle_is_a_real_item() {
        let values = [4.0f32, 1.0, f32::INFINITY, 2.0];
        assert_eq!(median(values), Some(3.0));
        assert_eq!(quantile(values, 1.0), Some(f32::INFINITY));
        assert_eq!(middle_by(values, f32::total_cmp), Some(2.0));
        assert_eq!(median([0.0f64; 0]), None);
    }
}

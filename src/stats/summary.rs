/// Interpolated between neighbours; `None` of no values.
pub fn quantile(values: impl IntoIterator<Item = f32>, share: f32) -> Option<f32> {
    let mut values: Vec<f32> = values.into_iter().collect();
    values.sort_unstable_by(f32::total_cmp);
    let rank = share * values.len().checked_sub(1)? as f32;
    let (low, high) = (values[rank.floor() as usize], values[rank.ceil() as usize]);
    Some(if low == high {
        low
    } else {
        low * (1.0 - rank.fract()) + high * rank.fract()
    })
}

pub fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    quantile(values, 0.5)
}

pub fn mean(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    let add = |(sum, count): (f64, u64), value| (sum + f64::from(value), count + 1);
    let (sum, count) = values.into_iter().fold((0.0, 0), add);
    (count > 0).then(|| (sum / count as f64) as f32)
}

/// At most `most` items, evenly spread.
pub fn spread<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
    let count = items.len().min(most);
    (0..count).map(move |index| &items[index * items.len() / count])
}

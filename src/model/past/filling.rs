//! Fills a stretch of history with what would probably have been there: the same stretch of earlier
//! cycles, tilted to meet the values on both sides.

use crate::stats::fast::SmallSample;
use crate::stats::median;

/// The median of this many cycles is taken, so that an odd one among them is not copied.
const CYCLES: usize = 3;
/// A period is chosen by how well it would have filled this many steps before the stretch.
const TRIAL_STEPS: usize = 48;
/// The level before the stretch is the median of this many values.
const EDGE_STEPS: usize = 5;

/// Replaces the values from `start` on, of which there is at least one before. `next` is the value
/// after them, which they meet unless it is more than `leeway` from where they lead.
pub fn fill(values: &mut [f32], start: usize, periods: &[usize], next: f32, leeway: f32) {
    let length = values.len() - start;
    let periods = periods.iter().copied().filter(|&period| period < start);
    // With no cycle, the stretch just before at least has the right noise.
    let candidates = periods.chain([length.clamp(1, start)]);
    let trials = candidates.map(|period| (misfit(&values[..start], period), period));
    let (_, period) = trials
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .expect("one is sure");

    // The values at the edges are noisy too, so they move the stretch only by what noise cannot explain.
    let tried = start.saturating_sub(TRIAL_STEPS).max(period.min(start - 1))..start;
    let gaps: Vec<f32> = tried
        .map(|at| values[at] - usual(values, at, period))
        .collect();
    let noise = median(gaps.windows(2).map(|pair| (pair[1] - pair[0]).abs())).unwrap_or(0.0);
    let beyond = |value: f32, noise: f32| value - value.clamp(-noise, noise);
    let [lasting, latest] = [TRIAL_STEPS, EDGE_STEPS]
        .map(|count| median(gaps.iter().rev().take(count).copied()).unwrap_or(0.0));
    let offset = lasting + beyond(latest - lasting, noise / 2.0);
    for at in start..values.len() {
        values[at] = usual(values, at, period);
    }
    let surprise = next - usual(values, values.len(), period) - offset;
    let tilt = if surprise.abs() <= leeway {
        beyond(surprise, 1.5 * noise) / (length + 1) as f32
    } else {
        0.0
    };
    for (step, value) in values[start..].iter_mut().enumerate() {
        *value = (*value + offset + tilt * (step + 1) as f32).max(0.0);
    }
}

/// What earlier cycles had at this place; with none, the first value.
fn usual(values: &[f32], at: usize, period: usize) -> f32 {
    let earlier = (1..=CYCLES).filter_map(|cycles| Some(values[at.checked_sub(cycles * period)?]));
    SmallSample::of(earlier).map_or(values[0], |earlier| earlier.median())
}

/// How far the last values were from their earlier cycles, but for a constant.
fn misfit(values: &[f32], period: usize) -> f32 {
    let tried = values.len().saturating_sub(TRIAL_STEPS).max(period)..values.len();
    let gaps = || {
        tried
            .clone()
            .map(|at| values[at] - usual(values, at, period))
    };
    match SmallSample::of(gaps()) {
        Some(sample) if tried.len() >= EDGE_STEPS => {
            let centre = sample.median();
            gaps().map(|gap| (gap - centre).abs()).sum::<f32>() / tried.len() as f32
        }
        _ => f32::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_gets_its_cycle_back_at_the_level_around_it() {
        let cycle = |at: usize| [1.0, 5.0, 2.0, 9.0, 4.0, 4.0, 7.0][at % 7];
        let mut values: Vec<f32> = (0..100).map(cycle).collect();
        let whole = values.clone();
        values[80..].fill(0.0);
        fill(&mut values, 80, &[5, 7], cycle(100), 1.0);
        assert_eq!(values, whole);

        let mut values = [3.0, 3.0, 3.0, 0.0, 0.0, 0.0];
        fill(&mut values, 3, &[], 7.0, 5.0);
        assert_eq!(values[3..], [4.0, 5.0, 6.0]);
        fill(&mut values, 3, &[], 700.0, 5.0);
        assert_eq!(values[3..], [3.0; 3]);
    }
}

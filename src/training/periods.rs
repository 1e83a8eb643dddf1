//! Finding the cycles in each target, such as a cache's expiry or an hourly job.

use super::sample::TrainingSample;
use crate::model::features::{FeatureLayout, MAX_PERIOD, TargetStats, measured, squash};
use crate::types::Window;

const LONGEST_SHORT_PERIOD: usize = 300;
const WINDOWS_SEARCHED: usize = 8192;
const DAY_SECONDS: u32 = 86_400;

/// Fills in the scales' periods, from the latest windows of the node with the median history.
pub fn detect(sample: &TrainingSample, layout: &mut FeatureLayout) {
    let mut nodes: Vec<_> = sample
        .nodes
        .iter()
        .map(|node| &node.windows[..node.validation_from])
        .collect();
    nodes.sort_by_key(|windows| windows.len());
    let windows = nodes[nodes.len() / 2];
    let day = DAY_SECONDS / sample.window_seconds;
    let knows_days = DAY_SECONDS.is_multiple_of(sample.window_seconds)
        && (2..=MAX_PERIOD).contains(&day)
        && windows.len() >= 3 * day as usize;
    // The day has a place of its own, and would hide a shorter cycle by being a multiple of it.
    let longest = if knows_days && day > 24 {
        LONGEST_SHORT_PERIOD.min(day as usize / 2)
    } else {
        LONGEST_SHORT_PERIOD
    };
    for scale in &mut layout.scales {
        let latest = &windows[windows.len().saturating_sub(WINDOWS_SEARCHED)..];
        scale.periods = [
            strongest_period(&steps(latest, scale), longest),
            if knows_days { day } else { 0 },
        ];
    }
}

/// The changes between windows, with the large ones tamed so that a few cannot make a period.
fn steps(windows: &[&Window], scale: &TargetStats) -> Vec<f32> {
    let values: Vec<_> = windows
        .iter()
        .map(|window| measured(window, scale.target))
        .collect();
    let step = |pair: &[Option<f32>]| Some(squash((pair[1]? - pair[0]?) / scale.change));
    values
        .windows(2)
        .map(|pair| step(pair).unwrap_or(0.0))
        .collect()
}

/// The shortest lag at which, once and twice over, the steps repeat about as well as at any. It is
/// 0 if none stands out from chance.
fn strongest_period(steps: &[f32], longest: usize) -> u32 {
    let product = |lag: usize| {
        steps
            .iter()
            .zip(&steps[lag..])
            .map(|(a, b)| a * b)
            .sum::<f32>()
    };
    let energy = product(0).max(f32::MIN_POSITIVE);
    let lags = 2..=longest.min(steps.len() / 6);
    let scores: Vec<_> = lags
        .map(|lag| (lag, product(lag).min(product(2 * lag)) / energy))
        .collect();
    let best = scores.iter().map(|score| score.1).fold(0.0, f32::max);
    let needed = (0.85 * best).max(3.0 / (steps.len() as f32).sqrt());
    scores
        .iter()
        .find(|score| score.1 >= needed)
        .map_or(0, |score| score.0 as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_is_found_under_noise_and_noise_alone_has_none() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (height, expected) in [(2.0, 12), (0.0, 0)] {
            let values: Vec<f32> = (0..1000)
                .map(|at| rng.f32() + f32::from(at % 12 == 5) * height)
                .collect();
            let steps: Vec<f32> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
            assert_eq!(strongest_period(&steps, 300), expected);
        }
    }
}

//! The vocabulary and scales of a group. Each node has one vote, so none can skew them.

use anyhow::{Result, ensure};

use super::regression::MIN_OBSERVATIONS;
use super::sample::{NodeSample, TrainingSample};
use crate::model::Preset;
use crate::model::features::{
    ANY_PERIOD, FeatureLayout, MAX_PERIOD, MIN_SCALE, TargetStats, capacity,
};
use crate::model::past::measured;
use crate::stats::{mean, median, middle_by};
use crate::types::Target;

const DAY_SECONDS: u32 = 86_400;

/// A layout without horizons or costs.
pub fn describe(sample: &TrainingSample, preset: Preset) -> Result<FeatureLayout> {
    let scales: Vec<_> = Target::ALL
        .into_iter()
        .filter_map(|target| scale(sample, target))
        .collect();
    ensure!(
        !scales.is_empty(),
        "the windows hold neither requests nor CPU figures"
    );
    let capacities = sample
        .nodes
        .iter()
        .filter_map(|node| node.kept().filter_map(capacity).last());
    Ok(FeatureLayout {
        preset,
        window_seconds: sample.window_seconds,
        horizons: Vec::new(),
        scales,
        vocabulary: super::vocabulary::choose(sample, preset).into(),
        capacity: median(capacities).unwrap_or(f32::INFINITY),
        costs: None,
        bytes: None,
        latency: None,
    })
}

fn scale(sample: &TrainingSample, target: Target) -> Option<TargetStats> {
    let values = |node: &NodeSample| {
        node.kept()
            .filter_map(|window| measured(window, target))
            .collect()
    };
    let mut nodes: Vec<Vec<f32>> = sample.nodes.iter().map(values).collect();
    nodes.retain(|values| values.len() >= MIN_OBSERVATIONS);
    let vote = |size: fn(&[f32]) -> Option<f32>| {
        Some(median(nodes.iter().filter_map(|values| size(values)))?.max(MIN_SCALE))
    };
    Some(TargetStats {
        target,
        typical: vote(|values| mean(values.iter().map(|value| value.abs())))?,
        change: vote(|values| mean(values.windows(2).map(|pair| (pair[1] - pair[0]).abs())))?,
        max: vote(|values| values.iter().copied().reduce(f32::max))?,
        periods: [ANY_PERIOD, day_windows(sample).unwrap_or(0)],
    })
}

/// The length of a day, if the networks can follow one and most nodes have three to learn from.
fn day_windows(sample: &TrainingSample) -> Option<u32> {
    let day = DAY_SECONDS / sample.window_seconds;
    let fitted = middle_by(
        sample.nodes.iter().map(|node| node.validation_from),
        Ord::cmp,
    )?;
    let is_known = DAY_SECONDS.is_multiple_of(sample.window_seconds)
        && (2..=MAX_PERIOD).contains(&day)
        && fitted >= 3 * day as usize;
    is_known.then_some(day)
}

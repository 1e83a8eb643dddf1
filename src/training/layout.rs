//! The vocabulary and scales of a group. Each node has one vote, so none can skew them.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Result, ensure};

use super::regression::MIN_OBSERVATIONS;
use super::sample::{Node, Sample};
use super::statistics::{mean, median};
use crate::models::Preset;
use crate::models::features::{Layout, MIN_SCALE, Scale, Vocabulary, capacity, measured};
use crate::types::{Target, Template};

/// The templates that a model can name, and the bytes of their text.
const MAX_TEMPLATES: usize = 16_384;
const MAX_TEXT_BYTES: usize = 2 << 20;
/// A template seen in fewer windows says too little to have an input of its own.
const LEAST_WINDOWS: u64 = 3;
const STATIC_ASSETS: [&str; 14] = [
    ".css", ".js", ".map", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".ico", ".webp", ".avif",
    ".woff", ".woff2", ".ttf",
];

/// A layout without horizons, periods or costs.
pub fn describe(sample: &Sample, preset: Preset) -> Result<Layout> {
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
    Ok(Layout {
        preset,
        window_seconds: sample.window_seconds,
        horizons: Vec::new(),
        scales,
        vocabulary: vocabulary(sample, preset),
        capacity: median(capacities).unwrap_or(f32::INFINITY),
        costs: None,
        bytes: None,
        latency: None,
    })
}

fn scale(sample: &Sample, target: Target) -> Option<Scale> {
    let values = |node: &Node| {
        node.kept()
            .filter_map(|window| measured(window, target))
            .collect()
    };
    let mut nodes: Vec<Vec<f32>> = sample.nodes.iter().map(values).collect();
    nodes.retain(|values| values.len() >= MIN_OBSERVATIONS);
    let vote = |size: fn(&[f32]) -> Option<f32>| {
        Some(median(nodes.iter().filter_map(|values| size(values)))?.max(MIN_SCALE))
    };
    Some(Scale {
        target,
        typical: vote(|values| mean(values.iter().map(|value| value.abs())))?,
        change: vote(|values| mean(values.windows(2).map(|pair| (pair[1] - pair[0]).abs())))?,
        max: vote(|values| values.iter().copied().reduce(f32::max))?,
        periods: [0; 2],
    })
}

#[derive(Clone, Copy, Default)]
struct Usage {
    nodes: usize,
    windows: u64,
    /// Its share of each node's requests, in billionths, summed over nodes.
    share: u64,
}

pub fn vocabulary(sample: &Sample, preset: Preset) -> Vocabulary {
    let mut ranked: Vec<(&Template, Usage)> = usage(sample).into_iter().collect();
    let has_input = |template: &Template, usage: &Usage| match preset {
        Preset::Default => usage.windows >= LEAST_WINDOWS,
        Preset::Published => !is_static_asset(template),
    };
    // What several nodes have seen comes first, so one node's flood of templates displaces nothing.
    ranked.sort_by_cached_key(|(template, usage)| {
        (
            Reverse((has_input(template, usage), usage.nodes > 1, usage.share)),
            template.id(),
        )
    });
    let mut text_bytes = 0;
    let fitting = ranked
        .iter()
        .take(MAX_TEMPLATES)
        .take_while(|(template, _)| {
            text_bytes += template.text().len();
            text_bytes <= MAX_TEXT_BYTES
        });
    ranked.truncate(fitting.count());

    let most_inputs = match preset {
        Preset::Default => 511,
        Preset::Published => 2049,
    };
    let own_slots = ranked
        .iter()
        .take(most_inputs)
        .filter(|(template, usage)| has_input(template, usage))
        .count();
    Vocabulary::new(
        ranked.iter().map(|entry| entry.0.clone()).collect(),
        own_slots,
        &[],
    )
}

fn usage<'a>(sample: &Sample<'a>) -> HashMap<&'a Template, Usage> {
    let mut usage: HashMap<_, Usage> = HashMap::new();
    for node in &sample.nodes {
        let mut counts: foldhash::HashMap<_, (u64, u64)> = Default::default();
        for count in node.kept().flat_map(|window| &window.templates) {
            let (windows, requests) = counts.entry(&count.template).or_default();
            (*windows, *requests) = (*windows + 1, *requests + count.total());
        }
        let total: f64 = node.kept().map(|window| window.requests() as f64).sum();
        for (template, (windows, requests)) in counts {
            let usage = usage.entry(template).or_default();
            usage.nodes += 1;
            usage.windows += windows;
            usage.share += (requests as f64 / total * 1e9) as u64;
        }
    }
    usage
}

fn is_static_asset(template: &Template) -> bool {
    let path = template.text().split('?').next().unwrap_or_default();
    path.starts_with("GET /") && STATIC_ASSETS.iter().any(|ending| path.ends_with(ending))
}

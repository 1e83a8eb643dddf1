//! Which windows to learn from. The choice bounds all later work, however long the history or
//! large the group, and gives no node more say than another.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::NodeHistory;
use crate::stats::{mean, median, spread};
use crate::types::{Timestamp, Window};

const MAX_WINDOWS: usize = 20_000;
/// With many templates in each window, fewer windows are kept, down to `LEAST_BUDGET`.
const MAX_TEMPLATE_COUNTS: f32 = 1e6;
const LEAST_BUDGET: usize = 2_000;
const LEAST_PER_NODE: usize = 300;
/// A long history is sampled in unbroken stretches of about this many windows.
const STRETCH: usize = 128;

pub struct TrainingSample<'a> {
    pub window_seconds: u32,
    pub nodes: Vec<NodeSample<'a>>,
}

pub struct NodeSample<'a> {
    /// All of them, in order.
    pub windows: Vec<&'a Window>,
    /// The stretches to learn from.
    pub stretches: Vec<Range<usize>>,
    /// Where the last fifth of those windows begins. It is held back for validation.
    pub validation_from: usize,
    /// The CPU that it uses for the same requests, over the median node's.
    pub slowness: f32,
}

impl<'a> TrainingSample<'a> {
    /// Some node must have `least` windows.
    pub fn new(histories: &'a [NodeHistory], least: usize) -> Result<Self> {
        let window_seconds = usual_width(histories);
        let mut nodes: Vec<_> = histories
            .iter()
            .map(|history| in_order(history, window_seconds))
            .collect();
        let longest = nodes.iter().map(Vec::len).max().unwrap_or(0);
        ensure!(
            longest >= least,
            "training needs at least {least} windows, and there are {longest}"
        );
        nodes.retain(|windows| windows.len() >= least / 2);

        let templates = |windows: &Vec<&Window>| {
            mean(spread(windows, 100).map(|window| window.templates.len() as f32))
        };
        let templates = median(nodes.iter().filter_map(templates)).unwrap_or(0.0);
        let budget = ((MAX_TEMPLATE_COUNTS / templates) as usize).clamp(LEAST_BUDGET, MAX_WINDOWS);
        let chosen: Vec<_> = spread(&nodes, budget / LEAST_PER_NODE).collect();
        let node = |(index, windows): (usize, &&Vec<&'a Window>)| {
            NodeSample::new(
                windows.to_vec(),
                budget / chosen.len(),
                index as f32 / chosen.len() as f32,
            )
        };
        Ok(Self {
            window_seconds,
            nodes: chosen.iter().enumerate().map(node).collect(),
        })
    }

    pub fn windows(&self) -> impl Iterator<Item = &'a Window> {
        self.nodes.iter().flat_map(NodeSample::kept)
    }

    /// The first and last start.
    pub fn span(&self) -> (Timestamp, Timestamp) {
        let starts = || {
            self.nodes
                .iter()
                .flat_map(|node| &node.windows)
                .map(|window| window.start)
        };
        (
            starts().min().unwrap_or_default(),
            starts().max().unwrap_or_default(),
        )
    }
}

impl<'a> NodeSample<'a> {
    /// `stagger`, from 0 to 1, shifts the stretches so that different nodes cover different times.
    fn new(windows: Vec<&'a Window>, budget: usize, stagger: f32) -> Self {
        let count = if windows.len() <= budget {
            1
        } else {
            budget.div_ceil(STRETCH)
        };
        let (length, spacing) = (budget.min(windows.len()) / count, windows.len() / count);
        let shift = ((spacing - length) as f32 * stagger) as usize;
        // The last stretch always reaches the present.
        let starts = (0..count - 1)
            .map(|index| index * spacing + shift)
            .chain([windows.len() - length]);
        let stretches: Vec<_> = starts.map(|start| start..start + length).collect();
        let fitted = count * length * 4 / 5;
        let validation_from = stretches[fitted / length].start + fitted % length;
        Self {
            windows,
            stretches,
            validation_from,
            slowness: 1.0,
        }
    }

    pub fn kept(&self) -> impl Iterator<Item = &'a Window> {
        self.stretches
            .iter()
            .flat_map(|stretch| &self.windows[stretch.clone()])
            .copied()
    }

    /// The index of the window so many steps after another, unless it falls in a gap.
    pub fn later(&self, index: usize, steps: u32) -> Option<usize> {
        later(&self.windows, index, steps)
    }
}

pub fn later(windows: &[&Window], index: usize, steps: u32) -> Option<usize> {
    let window = windows[index];
    let start = window
        .start
        .plus_seconds(i64::from(steps).saturating_mul(window.seconds.into()));
    let near = &windows[index..windows.len().min(index + steps as usize + 1)];
    let found = near.binary_search_by_key(&start, |window| window.start);
    found.ok().map(|offset| index + offset)
}

/// A node's windows of one width, by time, each start once.
pub fn in_order(history: &NodeHistory, seconds: u32) -> Vec<&Window> {
    let windows = history.windows.iter();
    let mut windows: Vec<_> = windows
        .filter(|window| window.seconds == seconds && window.is_known())
        .collect();
    windows.sort_by_key(|window| window.start);
    windows.dedup_by_key(|window| window.start);
    windows
}

/// The width of the median node's latest window.
fn usual_width(histories: &[NodeHistory]) -> u32 {
    let latest = histories
        .iter()
        .filter_map(|history| history.windows.last());
    let mut widths: Vec<u32> = latest.map(|window| window.seconds).collect();
    widths.sort_unstable();
    widths
        .get(widths.len() / 2)
        .map_or(1, |&width| width.max(1))
}

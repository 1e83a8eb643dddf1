//! The process that trains: a task comes on stdin, and a model with its scores goes to stdout.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::aggregator::groups::HOLDOUT_WINDOWS;
use crate::aggregator::groups::record::Facts;
use crate::model::{Model, Preset};
use crate::nn::Device;
use crate::store::Resolution;
use crate::store::block::Block;
use crate::store::timeline::Timeline;
use crate::training::holdout::{self, Holdout};
use crate::training::{self, NodeHistory, TrainOptions};
use crate::types::{Timestamp, Window};

/// The most template counts in all the windows together, at 16 bytes each.
const MAX_COUNTS: usize = 16_000_000;
/// The holdout test keeps back one window in this many, but no more than `MAX_HOLDOUT_WINDOWS`.
const HOLDOUT_PART: usize = 5;
const MAX_HOLDOUT_WINDOWS: usize = 900;

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub nodes: Vec<NodeInput>,
    /// The file of the model to beat.
    pub current: Option<ByteBuf>,
    pub seed: u64,
    pub nice: i32,
    pub effort: f64,
    pub preset: Preset,
    pub device: Device,
}

#[derive(Serialize, Deserialize)]
pub struct NodeInput {
    window_seconds: u32,
    range: Range<Timestamp>,
    blocks: Vec<(Timestamp, Timestamp, ByteBuf)>,
}

#[derive(Serialize, Deserialize)]
pub struct TrainingResult {
    pub version: String,
    pub file: ByteBuf,
    pub facts: Facts,
}

impl NodeInput {
    pub fn new(window_seconds: u32, range: Range<Timestamp>, blocks: Vec<Block>) -> Self {
        let blocks = blocks
            .into_iter()
            .map(|block| (block.first, block.last, Vec::from(block.sealed).into()));
        Self {
            window_seconds,
            range,
            blocks: blocks.collect(),
        }
    }

    /// The newest windows that hold no more than this many counts. A damaged block leaves a gap.
    fn open(self, max_counts: usize) -> NodeHistory {
        let blocks = self.blocks.into_iter().map(|(first, last, sealed)| Block {
            first,
            last,
            sealed: sealed.into_vec().into(),
        });
        let timeline = Timeline::new(blocks.collect(), Resolution::Windows, self.range);
        let (mut windows, mut counts) = (VecDeque::<Window>::new(), 0);
        for window in timeline.flatten().flat_map(|batch| batch.windows) {
            if window.seconds == self.window_seconds {
                counts += window.templates.len();
                windows.push_back(window);
            }
            while let Some(oldest) = windows.pop_front_if(|_| counts > max_counts) {
                counts -= oldest.templates.len();
            }
        }
        NodeHistory {
            windows: windows.into(),
        }
    }
}

pub fn run_child() -> Result<()> {
    let task: Task = rmp_serde::from_read(io::stdin().lock()).context("cannot read the task")?;
    let nice = task.nice.max(rustix::process::getpriority_process(None)?);
    rustix::process::setpriority_process(None, nice)?;
    std::thread::spawn(|| {
        // Stdin closes when the aggregator has gone, however it went.
        io::copy(&mut io::stdin(), &mut io::sink()).ok();
        std::process::exit(1);
    });
    let trained = rmp_serde::to_vec(&train(task)?)?;
    let mut stdout = io::stdout();
    stdout.write_all(&trained)?;
    Ok(stdout.flush()?)
}

fn train(task: Task) -> Result<TrainingResult> {
    let Task {
        nodes,
        current,
        seed,
        effort,
        preset,
        device,
        ..
    } = task;
    let window_seconds = nodes.first().map(|node| node.window_seconds);
    let current = current
        .map(|file| Model::from_bytes(&file).map(Arc::new))
        .transpose()?;
    let current = current.filter(|current| Some(current.window_seconds()) == window_seconds);
    let max_counts = MAX_COUNTS / nodes.len().max(1);
    let mut nodes: Vec<_> = nodes
        .into_iter()
        .map(|node| node.open(max_counts))
        .collect();
    nodes.retain(|node| !node.windows.is_empty());

    let keep_back = |node: &mut NodeHistory| match &current {
        Some(current) => node
            .windows
            .split_off(holdout_start(&node.windows, current.summary().last)),
        None => Vec::new(),
    };
    let kept_back: Vec<_> = nodes.iter_mut().map(keep_back).collect();
    let options = TrainOptions {
        seed,
        effort,
        preset,
        device,
        ..TrainOptions::default()
    };
    let model = Arc::new(training::train(&nodes, &options, &|_| {})?);
    let scores = current.map(|current| compare(&model, &current, nodes, kept_back));
    let facts = Facts {
        window_seconds: model.window_seconds(),
        first: model.summary().first,
        last: model.summary().last,
        knows_cpu: model.costs().is_some(),
        scores: scores.transpose()?,
    };
    Ok(TrainingResult {
        version: model.version().to_owned(),
        file: model.to_bytes().into(),
        facts,
    })
}

/// Where the windows begin that neither model will have seen.
fn holdout_start(windows: &[Window], current_last: Timestamp) -> usize {
    let count = (windows.len() / HOLDOUT_PART).clamp(HOLDOUT_WINDOWS as usize, MAX_HOLDOUT_WINDOWS);
    let unseen = windows.partition_point(|window| window.start <= current_last);
    unseen.max(windows.len().saturating_sub(count))
}

fn compare(
    candidate: &Arc<Model>,
    current: &Arc<Model>,
    nodes: Vec<NodeHistory>,
    kept_back: Vec<Vec<Window>>,
) -> Result<(f64, f64)> {
    let held_out = |(mut history, unseen): (NodeHistory, Vec<Window>)| {
        let is_enough = unseen.len() >= HOLDOUT_WINDOWS as usize / 2;
        let from = unseen.first().filter(|_| is_enough)?.start;
        history.windows.extend(unseen);
        Some(Holdout { history, from })
    };
    let nodes = Vec::from_iter(nodes.into_iter().zip(kept_back).filter_map(held_out));
    holdout::compare(candidate, current, &nodes)
        .context("there is too little new history to compare a model with the current one")
}

//! Each network's errors on the windows that training held back.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::sample::{TrainingSample, later};
use crate::model::past::measured;
use crate::model::{Model, Network, Replay, Validation};
use crate::stats::{middle_by, spread};
use crate::types::{ByTarget, Target, Window};

const MAX_NODES: usize = 16;
/// The latest so many windows are scored, over all nodes.
const MAX_SCORED: usize = 8_000;
/// The windows that a model sees before it is scored.
pub const LEAD_IN: usize = 1_000;

type ScoredOutput = (Network, Target, u32);

/// Summed absolute errors.
#[derive(Clone, Copy, Default)]
pub struct Errors {
    model: f64,
    last_value: f64,
    pub count: u32,
    is_answered: bool,
}

impl Errors {
    /// Where the model has no answer, the last value stands in.
    pub fn add(&mut self, answer: Option<f64>, last: Option<f32>, actual: Option<f32>) {
        if let Some((last, actual)) = last.map(f64::from).zip(actual.map(f64::from)) {
            self.model += (answer.unwrap_or(last) - actual).abs();
            self.last_value += (last - actual).abs();
            self.count += 1;
            self.is_answered |= answer.is_some();
        }
    }

    /// The model's over the last value's, if that made any.
    pub fn ratio(&self) -> Option<f64> {
        (self.last_value > 0.0).then(|| self.model / self.last_value)
    }
}

/// What each target was last known to be: before a window, and with it.
#[derive(Default)]
pub struct LastValues {
    before: ByTarget<Option<f32>>,
    latest: ByTarget<Option<f32>>,
}

impl LastValues {
    pub fn observe(&mut self, window: &Window) {
        self.before = self.latest;
        self.latest = ByTarget::from_fn(|target| measured(window, target).or(self.before[target]));
    }

    /// An estimate, at horizon 0, is compared with the window before.
    pub fn baseline(&self, target: Target, horizon: u32) -> Option<f32> {
        match horizon {
            0 => self.before[target],
            _ => self.latest[target],
        }
    }
}

/// A target's value so many steps after the window at `index`.
pub fn outcome(windows: &[&Window], index: usize, target: Target, horizon: u32) -> Option<f32> {
    measured(windows[later(windows, index, horizon)?], target)
}

/// The errors of everything that the model predicts. Of several nodes, each row gives the one with
/// the median ratio.
pub fn validate(model: &Arc<Model>, sample: &TrainingSample) -> Vec<Validation> {
    let layout = &model.contents().layout;
    let estimates = layout.scales.iter().map(|scale| (scale.target, 0));
    let all = estimates.chain(layout.forecasts());
    let outputs: Vec<ScoredOutput> = all
        .flat_map(|(target, horizon)| Network::ALL.map(|network| (network, target, horizon)))
        .collect();

    let most = MAX_SCORED / sample.nodes.len().min(MAX_NODES);
    let mut found: BTreeMap<ScoredOutput, Vec<Errors>> = BTreeMap::new();
    for node in spread(&sample.nodes, MAX_NODES) {
        let newest = node.windows.len().saturating_sub(most);
        let errors = replay(
            model,
            &node.windows,
            node.validation_from.max(newest),
            &outputs,
        );
        for (&output, errors) in outputs.iter().zip(errors) {
            if errors.is_answered {
                found.entry(output).or_default().push(errors);
            }
        }
    }
    let row = |((network, target, horizon), nodes): (ScoredOutput, Vec<Errors>)| {
        let ratio = |errors: &Errors| errors.ratio().unwrap_or(f64::MAX);
        let errors = middle_by(nodes, |a, b| ratio(a).total_cmp(&ratio(b)))?;
        let count = f64::from(errors.count);
        Some(Validation {
            network,
            target,
            horizon,
            mae: errors.model / count,
            last_value_mae: errors.last_value / count,
        })
    };
    found.into_iter().filter_map(row).collect()
}

fn replay(
    model: &Arc<Model>,
    windows: &[&Window],
    first: usize,
    outputs: &[ScoredOutput],
) -> Vec<Errors> {
    let (mut replay, mut last) = (Replay::new(model.clone()), LastValues::default());
    let mut errors = vec![Errors::default(); outputs.len()];
    for index in first.saturating_sub(LEAD_IN)..windows.len() {
        let runner = replay.observe(windows[index]);
        last.observe(windows[index]);
        if index < first {
            continue;
        }
        for (&(network, target, horizon), errors) in outputs.iter().zip(&mut errors) {
            errors.add(
                runner
                    .predict(network, target, horizon)
                    .map(|answer| answer.p50),
                last.baseline(target, horizon),
                outcome(windows, index, target, horizon),
            );
        }
    }
    errors
}

//! Scoring a finished model by running it as an agent would.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::sample::{TrainingSample, in_order, later};
use super::{NodeHistory, default_horizons};
use crate::model::features::measured;
use crate::model::{Model, Network, Runner, Validation};
use crate::stats::{mean, median, spread};
use crate::types::{ByTarget, Target, Timestamp, Window};

const MAX_NODES: usize = 16;
/// The latest so many windows are scored, over all nodes.
const MAX_SCORED: usize = 8_000;
/// The windows that a runner sees before it is scored.
const LEAD_IN: usize = 1_000;
const MIN_SCORED: u32 = 10;

type ScoredOutput = (Network, Target, u32);

/// How well a model does from `from` on; lower is better, and 1 is repeating the last value.
///
/// It is the geometric mean, over the CPU estimate and both networks' forecasts of CPU and
/// requests, of MAE over the last value's. The median node's figure counts. The questions do not
/// depend on the model, and one that it cannot answer scores 1, so any two models compare.
/// `None` if there is too little to score.
pub fn score(model: &Arc<Model>, histories: &[NodeHistory], from: Timestamp) -> Option<f64> {
    let mut questions = vec![(Network::Lstm, Target::Cpu, 0)];
    for horizon in default_horizons(model.window_seconds()) {
        for network in [Network::Lstm, Network::Cgp] {
            questions
                .extend([Target::Cpu, Target::Requests].map(|target| (network, target, horizon)));
        }
    }
    let is_recent =
        |history: &&NodeHistory| history.windows.iter().any(|window| window.start >= from);
    let recent: Vec<_> = histories.iter().filter(is_recent).collect();
    let most = MAX_SCORED / recent.len().clamp(1, MAX_NODES);
    let scores = spread(&recent, MAX_NODES).filter_map(|history| {
        let windows = in_order(history, model.window_seconds());
        let first = windows.partition_point(|window| window.start < from);
        let scored = first.max(windows.len().saturating_sub(most))..windows.len();
        let errors = replay(model, &windows, scored, &questions);
        let informative = errors
            .iter()
            .filter(|errors| errors.count >= MIN_SCORED && errors.last_value > 0.0);
        mean(
            informative
                .map(|errors| (errors.model / errors.last_value).clamp(0.01, 100.0).ln() as f32),
        )
    });
    Some(median(scores)?.exp().into())
}

/// The errors of everything that the model predicts, on the windows held back. Of several nodes,
/// each row gives the one with the median ratio.
pub(super) fn validate(model: &Arc<Model>, sample: &TrainingSample) -> Vec<Validation> {
    let layout = &model.contents().layout;
    let estimates = layout.scales.iter().map(|scale| (scale.target, 0));
    let all = estimates.chain(layout.forecasts());
    let questions: Vec<_> = all
        .flat_map(|(target, horizon)| Network::ALL.map(|network| (network, target, horizon)))
        .collect();

    let most = MAX_SCORED / sample.nodes.len().min(MAX_NODES);
    let mut found: BTreeMap<ScoredOutput, Vec<Errors>> = BTreeMap::new();
    for node in spread(&sample.nodes, MAX_NODES) {
        let scored = node
            .validation_from
            .max(node.windows.len().saturating_sub(most))..node.windows.len();
        for (&question, errors) in
            questions
                .iter()
                .zip(replay(model, &node.windows, scored, &questions))
        {
            if errors.is_answered {
                found.entry(question).or_default().push(errors);
            }
        }
    }
    let row = |((network, target, horizon), mut nodes): (ScoredOutput, Vec<Errors>)| {
        nodes.sort_by(|a, b| (a.model / a.last_value).total_cmp(&(b.model / b.last_value)));
        let errors = nodes[nodes.len() / 2];
        let count = f64::from(errors.count);
        Validation {
            network,
            target,
            horizon,
            mae: errors.model / count,
            last_value_mae: errors.last_value / count,
        }
    };
    found.into_iter().map(row).collect()
}

/// Summed absolute errors. Where the model has no answer, the last value stands in.
#[derive(Clone, Copy, Default)]
struct Errors {
    model: f64,
    last_value: f64,
    count: u32,
    is_answered: bool,
}

fn replay(
    model: &Arc<Model>,
    windows: &[&Window],
    scored: Range<usize>,
    questions: &[ScoredOutput],
) -> Vec<Errors> {
    let mut runner = Runner::new(model.clone());
    let mut errors = vec![Errors::default(); questions.len()];
    let mut latest = ByTarget::<Option<f32>>::default();
    for index in scored.start.saturating_sub(LEAD_IN)..scored.end {
        runner.observe(windows[index]);
        let previous = latest;
        latest = ByTarget::from_fn(|target| measured(windows[index], target).or(previous[target]));
        if index < scored.start {
            continue;
        }
        for (&(network, target, horizon), errors) in questions.iter().zip(&mut errors) {
            let actual =
                later(windows, index, horizon).and_then(|at| measured(windows[at], target));
            let last = if horizon == 0 {
                previous[target]
            } else {
                latest[target]
            };
            if let (Some(actual), Some(last)) = (actual.map(f64::from), last.map(f64::from)) {
                let answer = runner.predict(network, target, horizon);
                errors.model += (answer.map_or(last, |quantiles| quantiles.p50) - actual).abs();
                errors.last_value += (last - actual).abs();
                errors.count += 1;
                errors.is_answered |= answer.is_some();
            }
        }
    }
    errors
}

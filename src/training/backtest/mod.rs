//! Replays a recording through the agent's forecaster, and scores what it said of the last part.

mod capacity;
mod lane;
mod plan;
mod results;
#[cfg(test)]
mod tests;
mod truth;

use std::sync::Arc;

use anyhow::Result;

pub use self::capacity::infer_from_the_past;
use self::lane::HorizonScorer;
pub use self::plan::BacktestPlan;
pub use self::results::{Candidate, Outcome, ScoreRow, mean_coverage, mean_ratio};
use self::truth::Truth;
use super::{MIN_WINDOWS, NodeHistory, TrainOptions, train};
use crate::forecast::{DayForecaster, Forecaster};
use crate::model::Model;
use crate::types::{ByTarget, ROLLUP_SECONDS, Target, Total, Window};

/// A forecaster remembers fewer windows than this, so earlier ones count only in their minutes.
const LEAD_IN_WINDOWS: usize = 25_000;

/// The model that joins the ensemble for the test part; `None` if there is too little to train on,
/// or no horizon that it could take part in.
pub fn fit(
    windows: &[Window],
    plan: &BacktestPlan,
    options: TrainOptions,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Option<Arc<Model>>> {
    let known = windows[..plan.model_from]
        .iter()
        .filter(|window| window.is_known());
    let windows: Vec<Window> = known.cloned().collect();
    if windows.len() < MIN_WINDOWS || !plan.uses_networks() {
        return Ok(None);
    }
    let options = TrainOptions {
        horizons: plan.trained_horizons(),
        ..options
    };
    Ok(Some(Arc::new(train(
        &[NodeHistory { windows }],
        &options,
        progress,
    )?)))
}

/// Gives `record` every prediction that is scored, in the order in which they were made. The rows
/// are sorted by target, then horizon.
pub fn replay(
    windows: &[Window],
    plan: &BacktestPlan,
    mut model: Option<Arc<Model>>,
    progress: &dyn Fn(f64),
    record: &mut dyn FnMut(&Outcome) -> Result<()>,
) -> Result<Vec<ScoreRow>> {
    let truths = |windows: &[Window]| ByTarget::from_fn(|target| Truth::new(windows, target));
    let has_rollups = plan.horizons.iter().any(|&steps| plan.is_rolled_up(steps));
    let rollups = if has_rollups {
        Window::roll_up(windows, ROLLUP_SECONDS)
    } else {
        Vec::new()
    };
    let (near, far) = (truths(windows), truths(&rollups));
    let mut lanes = Vec::new();
    for target in Target::ALL {
        for &steps in &plan.horizons {
            let truth = if plan.is_rolled_up(steps) {
                &far
            } else {
                &near
            };
            lanes.push(HorizonScorer::new(plan, target, steps, &truth[target]));
        }
    }

    let is_near = |&steps: &u32| {
        let is_known = |target| windows.iter().any(|window| window.value(target).is_some());
        let mut targets = Target::ALL.into_iter();
        targets.any(|target| !plan.is_days_ahead(target, steps) && is_known(target))
    };
    let near: Vec<u32> = plan.horizons.iter().copied().filter(is_near).collect();
    let mut forecaster =
        Forecaster::with_horizons(plan.window_seconds, &near).in_zone(plan.zone.clone());
    let mut days = DayForecaster::new(plan.window_seconds, plan.zone.clone());
    let has_days = days.step_seconds() == plan.window_seconds;
    let first = plan.model_from.saturating_sub(LEAD_IN_WINDOWS);
    let (distant, replayed) = windows.split_at(first);
    for window in distant {
        forecaster.skim(window);
        if has_days {
            days.observe(&Total::of(window));
        }
    }
    for (index, window) in (first..).zip(replayed) {
        // It arrives while the last window that it learned from is still the present.
        if index + 1 == plan.model_from {
            forecaster.set_model(model.take());
            lanes.iter_mut().for_each(HorizonScorer::welcome_model);
        }
        let outlook = forecaster.observe(window);
        if has_days {
            let gap = windows[index.saturating_sub(1)].end()..window.start;
            for lane in &mut lanes {
                lane.score_gap(&days, gap.clone(), record)?;
            }
            days.observe(&Total::of(window));
        }
        for lane in &mut lanes {
            lane.score(&forecaster, &days, &outlook, window.start, record)?;
        }
        if index.is_multiple_of(256) {
            progress((index - first) as f64 / replayed.len() as f64);
        }
    }
    Ok(lanes.iter().flat_map(HorizonScorer::rows).collect())
}

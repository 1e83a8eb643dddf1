//! What is scored, and where the test part begins.

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;

use crate::forecast::{DAY_TARGETS, DayForecaster, HORIZONS_SECONDS, predicted_seconds};
use crate::model::features::MAX_HORIZONS;
use crate::training::default_horizons;
use crate::types::{Target, Timestamp, Window};

/// A horizon is scored unasked only if both parts are this many times as long.
const LEAST_SPANS: usize = 5;

#[derive(Clone, Debug)]
pub struct BacktestPlan {
    pub window_seconds: u32,
    /// In windows, ascending. 0 is the estimate.
    pub horizons: Vec<u32>,
    /// The index of the first window that is scored, and its start.
    pub split: usize,
    pub test_start: Timestamp,
    /// How many windows the networks learn from. They stop short of the split, so that even the
    /// first test window is forecast by a model that has seen nothing after the forecast's origin.
    pub model_from: usize,
    /// Whether each member is scored too, and the ensemble without it.
    pub members: bool,
    /// Whose clock the daily cycles follow.
    pub zone: TimeZone,
}

impl BacktestPlan {
    /// `share` of the windows train. With no `horizons`, it takes the agent's that the input can test.
    pub fn new(windows: &[Window], share: f64, horizons: &[u32], members: bool) -> Result<Self> {
        // The nudge keeps 0.29 × 100 from being 28.
        let split = (windows.len() as f64 * share + 1e-6) as usize;
        let tested = windows.len().saturating_sub(split);
        ensure!(
            split >= 2 && tested >= 1,
            "a backtest needs at least 2 windows to learn from and 1 to score, and has {split} and {tested}"
        );
        let window_seconds = windows[0].seconds;
        let mut horizons = match horizons {
            [] => usual_horizons(window_seconds, split.min(tested)),
            given => given.to_vec(),
        };
        horizons.sort_unstable();
        horizons.dedup();
        ensure!(
            horizons.iter().filter(|&&steps| steps > 0).count() <= MAX_HORIZONS,
            "a backtest takes at most {MAX_HORIZONS} horizons"
        );
        let longest = horizons[horizons.len() - 1];
        // Networks need examples of each horizon to train on, and the days ahead train none.
        let has_days = DayForecaster::step_for(window_seconds) == window_seconds && split > 8;
        let farthest = if has_days { split - 1 } else { split / 2 };
        ensure!(
            longest as usize <= farthest && longest.checked_mul(window_seconds).is_some(),
            "horizon {longest} is too far for the {split} windows before the split; horizons count windows of {window_seconds} s"
        );
        let mut plan = Self {
            window_seconds,
            horizons,
            split,
            test_start: windows[split].start,
            model_from: split,
            members,
            zone: TimeZone::UTC,
        };
        let reach = plan.trained_horizons().into_iter().max().unwrap_or(0);
        plan.model_from -= reach.saturating_sub(1) as usize;
        Ok(plan)
    }

    /// Whether this horizon predicts a minute's mean rather than a window.
    pub fn is_rolled_up(&self, steps: u32) -> bool {
        predicted_seconds(self.window_seconds, steps * self.window_seconds) != self.window_seconds
    }

    /// Whether this is forecast as a group's days are, which no network or member has a part in.
    pub fn is_days_ahead(&self, target: Target, steps: u32) -> bool {
        let seconds = self.window_seconds;
        DayForecaster::step_for(seconds) == seconds
            && DAY_TARGETS.contains(&target)
            && steps * seconds >= HORIZONS_SECONDS[HORIZONS_SECONDS.len() - 1]
    }

    /// Whether a trained model could change any score.
    pub fn uses_networks(&self) -> bool {
        !self.is_days_ahead(Target::Cpu, self.horizons[0])
    }

    /// Never empty, which would mean the default ones.
    pub(super) fn trained_horizons(&self) -> Vec<u32> {
        let near =
            self.horizons.iter().copied().filter(|&steps| {
                !self.is_rolled_up(steps) && !self.is_days_ahead(Target::Cpu, steps)
            });
        [0].into_iter().chain(near).collect()
    }
}

fn usual_horizons(window_seconds: u32, shorter_part: usize) -> Vec<u32> {
    let live = HORIZONS_SECONDS.map(|seconds| seconds.div_ceil(window_seconds));
    let horizons = default_horizons(window_seconds).into_iter().chain(live);
    let testable = horizons.filter(|&steps| steps as usize * LEAST_SPANS <= shorter_part);
    [0, 1].into_iter().chain(testable).collect()
}

//! From windows to an [`Outlook`]: the ensemble, its intervals, its scores and its drift.
//!
//! A [`Forecaster`] keeps two time scales, windows and one-minute rollups. Each has a track for
//! every target, which asks its members for quantiles, mixes them, and learns from the outcome.

mod ensemble;
mod member;
pub mod online;
mod pending;
mod rollups;
mod scale;
mod score;
mod state;
#[cfg(test)]
mod tests;
mod track;
mod trained;

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::ensemble::{Combined, Ensemble};
pub use self::member::{Member, MemberForecasts};
use self::rollups::Rollups;
pub use self::rollups::roll_up;
pub use self::scale::reading;
use self::scale::{Effort, TimeScale};
pub use self::state::RestoreError;
use self::trained::{ActiveModel, estimates};
use crate::costs::online::OnlineCosts;
use crate::model::{Model, Runner};
use crate::types::{
    Forecast, Outlook, Quantiles, ROLLUP_SECONDS, Target, TemplateCost, Timestamp, Window,
};

/// How far ahead an agent forecasts, in seconds. Each is rounded up to whole windows.
pub const HORIZONS_SECONDS: [u32; 7] = [1, 5, 15, 60, 300, 900, 3600];

/// After this many windows the intervals can be trusted.
pub const WARM_WINDOWS: u32 = 30;

/// Values are capped here, far beyond any real one, so that no product of two overflows.
const LARGEST: f32 = 1e15;

/// A new model is shown this many past windows, so that it has a full sequence at once.
const REPLAYED_WINDOWS: usize = 16;
/// Before those it is told this many values of each target, for its levels and cycles.
const RECALLED_WINDOWS: usize = 4_320;
const COSTLIEST: usize = 10;
/// The CPU that traffic does not explain is a mean over about this many windows.
const UNEXPLAINED_WINDOWS: f64 = 15.0;

/// Forecasts one service's targets. It reads no clock, so a replay gives what a live run gave.
pub struct Forecaster {
    learned: Learned,
    trained: Option<ActiveModel>,
    /// The latest windows, with no gap between them.
    recent: VecDeque<Window>,
}

/// The part that is saved.
#[derive(Serialize, Deserialize)]
struct Learned {
    windows: TimeScale,
    rollups: Option<Rollups>,
    costs: Option<OnlineCosts>,
    unexplained_cpu: Option<f64>,
}

/// The width of the window that a forecast this far ahead predicts: a window's, or a rollup's.
pub fn predicted_seconds(window_seconds: u32, horizon_seconds: u32) -> u32 {
    let is_rolled_up = ROLLUP_SECONDS.is_multiple_of(window_seconds)
        && horizon_seconds > ROLLUP_SECONDS
        && HORIZONS_SECONDS.contains(&horizon_seconds);
    if is_rolled_up {
        ROLLUP_SECONDS
    } else {
        window_seconds
    }
}

impl Forecaster {
    pub fn new(window_seconds: u32) -> Self {
        Self::with_horizons(window_seconds, &[])
    }

    /// Forecasts these numbers of windows ahead as well as the usual horizons.
    pub fn with_horizons(window_seconds: u32, steps: &[u32]) -> Self {
        let extra = steps
            .iter()
            .map(|steps| steps.saturating_mul(window_seconds));
        let horizons = HORIZONS_SECONDS
            .into_iter()
            .chain(extra)
            .filter(|&seconds| seconds > 0);
        let (near, far): (Vec<u32>, Vec<u32>) = horizons
            .partition(|&seconds| predicted_seconds(window_seconds, seconds) == window_seconds);
        let in_steps = |horizons: &[u32], width| {
            horizons
                .iter()
                .map(|seconds| seconds.div_ceil(width))
                .collect()
        };
        Self::starting_with(Learned {
            windows: TimeScale::new(
                window_seconds,
                in_steps(&near, window_seconds),
                Effort::Full,
            ),
            rollups: (!far.is_empty()).then(|| Rollups::new(in_steps(&far, ROLLUP_SECONDS))),
            costs: Some(OnlineCosts::default()),
            unexplained_cpu: None,
        })
    }

    /// A short memory, no costs, and up to a minute ahead: cheap enough to run for each backend.
    pub fn light(window_seconds: u32) -> Self {
        let near = HORIZONS_SECONDS
            .into_iter()
            .filter(|&seconds| seconds <= ROLLUP_SECONDS);
        let steps = near.map(|seconds| seconds.div_ceil(window_seconds));
        Self::starting_with(Learned {
            windows: TimeScale::new(window_seconds, steps.collect(), Effort::Light),
            rollups: None,
            costs: None,
            unexplained_cpu: None,
        })
    }

    fn starting_with(learned: Learned) -> Self {
        Self {
            learned,
            trained: None,
            recent: VecDeque::new(),
        }
    }

    /// Lets a model's networks join the ensemble from the next window on, in place of the last one's.
    pub fn set_model(&mut self, model: Option<Arc<Model>>) {
        match model {
            None => self.trained = None,
            Some(model)
                if self
                    .model()
                    .is_some_and(|old| old.version() == model.version()) => {}
            Some(model) => {
                self.trained = Some(ActiveModel::new(self.caught_up(Runner::new(model))));
                self.learned.windows.welcome_model();
            }
        }
    }

    /// Shows a new model the past: the targets' values, and then the latest windows in full.
    fn caught_up(&self, mut runner: Runner) -> Runner {
        let (scale, replayed) = (&self.learned.windows, self.recent.len());
        if let Some(latest) = scale.latest {
            let before = latest.plus_seconds(-i64::from(scale.seconds) * replayed as i64);
            runner.recall(before, |target| {
                scale.values(target, replayed, RECALLED_WINDOWS)
            });
        }
        self.recent.iter().for_each(|window| runner.observe(window));
        runner
    }

    pub fn runner(&self) -> Option<&Runner> {
        self.trained.as_ref().map(|trained| &trained.runner)
    }

    pub fn model(&self) -> Option<&Arc<Model>> {
        self.runner().map(Runner::model)
    }

    pub fn is_warm(&self) -> bool {
        self.learned.windows.known >= WARM_WINDOWS
    }

    /// Learns from the next window, and says what follows it. Windows may have gaps between them.
    pub fn observe(&mut self, window: &Window) -> Outlook {
        if let Some(trained) = &mut self.trained {
            trained.observe(window);
        }
        // The estimate comes before the costs have seen this window's CPU.
        let mut outlook = self.explain(window);
        let cost = self
            .learned
            .costs
            .as_ref()
            .and_then(|costs| costs.demand(window));
        let runner = self.trained.as_ref().map(|trained| &trained.runner);
        self.learned.windows.observe(window, cost, runner);
        if let Some(rollups) = &mut self.learned.rollups {
            rollups.observe(window);
        }
        if let Some(costs) = &mut self.learned.costs {
            costs.learn(window);
            self.remember(window);
        }
        outlook.costliest = self.costliest();
        outlook.drift = self
            .trained
            .as_ref()
            .map(|trained| trained.drift(&self.learned.windows));
        for target in Target::ALL {
            self.publish(target, window.start, &mut outlook);
        }
        outlook
    }

    /// Learns from a window only as part of its minute, which is far cheaper. That is enough for
    /// one too old to be remembered by itself.
    pub fn skim(&mut self, window: &Window) {
        if let Some(rollups) = &mut self.learned.rollups {
            rollups.observe(window);
        }
    }

    /// What each member said for a forecast in the latest outlook.
    pub fn members(&self, forecast: &Forecast) -> Option<&MemberForecasts> {
        let width = predicted_seconds(self.learned.windows.seconds, forecast.horizon_seconds);
        let scale = match &self.learned.rollups {
            Some(rollups) if width == ROLLUP_SECONDS => &rollups.scale,
            _ => &self.learned.windows,
        };
        let mut lanes = scale.lanes(forecast.target);
        let (_, combined) =
            lanes.find(|(lane, _)| lane.steps == forecast.horizon_seconds / width)?;
        Some(&combined.members)
    }

    fn remember(&mut self, window: &Window) {
        if self
            .recent
            .back()
            .is_some_and(|last| last.end() != window.start)
        {
            self.recent.clear();
        } else if self.recent.len() == REPLAYED_WINDOWS {
            self.recent.pop_front();
        }
        self.recent.push_back(window.clone());
    }

    /// What was observed, and how much of it the requests account for.
    fn explain(&mut self, window: &Window) -> Outlook {
        let capacity = window
            .cpu
            .map(|cpu| f64::from(cpu.capacity))
            .filter(|capacity| capacity.is_finite());
        let (runner, costs) = (self.runner(), self.learned.costs.as_ref());
        let mut estimate = runner.map(estimates).unwrap_or_default();
        let online = || Some(costs?.served(window)?.min(capacity.unwrap_or(f64::MAX)));
        estimate[Target::Cpu] = estimate[Target::Cpu].or_else(online);
        let demand = runner
            .and_then(Runner::demand)
            .or_else(|| costs?.demand(window));

        let observed = window.values();
        let gap = observed[Target::Cpu].zip(estimate[Target::Cpu]);
        let gap = gap
            .map(|(cpu, estimate)| cpu - estimate)
            .filter(|gap| gap.is_finite());
        let unexplained_cpu = gap.map(|gap| {
            let mean = self.learned.unexplained_cpu.get_or_insert(0.0);
            *mean += (gap - *mean) / UNEXPLAINED_WINDOWS;
            *mean
        });
        Outlook {
            observed,
            estimate,
            capacity,
            demand,
            unexplained_cpu,
            ..Outlook::default()
        }
    }

    fn costliest(&self) -> Vec<TemplateCost> {
        let busiest = self.learned.costs.iter().flat_map(OnlineCosts::busiest);
        let costs = busiest.filter_map(|(template, requests_per_second, online)| {
            let trained = self.model().and_then(|model| model.cost_of(template));
            Some(TemplateCost {
                cpu_seconds: trained.or(online)?,
                template: template.clone(),
                requests_per_second,
            })
        });
        let load = |cost: &TemplateCost| cost.cpu_seconds * cost.requests_per_second;
        let mut costs: Vec<TemplateCost> = costs.filter(|cost| load(cost) > 1e-9).collect();
        costs.sort_unstable_by(|a, b| load(b).total_cmp(&load(a)));
        costs.truncate(COSTLIEST);
        costs.shrink_to_fit();
        costs
    }

    fn publish(&self, target: Target, now: Timestamp, outlook: &mut Outlook) {
        let rollups = self
            .learned
            .rollups
            .as_ref()
            .and_then(|rollups| rollups.current(now));
        let scales = [&self.learned.windows].into_iter().chain(rollups);
        let lanes = scales.flat_map(|scale| scale.lanes(target).map(move |lane| (scale, lane)));
        let mut lanes: Vec<_> = lanes
            .map(|(scale, lane)| (lane.0.steps.saturating_mul(scale.seconds), scale, lane))
            .collect();
        lanes.sort_by_key(|&(horizon_seconds, ..)| horizon_seconds);
        // Capacity may have shrunk since the last rollup.
        let ceiling = f64::from(self.learned.windows.ceiling(target));
        // Whatever may come soon may also come within a longer time.
        let mut peak = 0.0f64;
        for (horizon_seconds, scale, (lane, combined)) in lanes {
            peak = peak.max(combined.peak()).min(ceiling);
            let Quantiles { p10, p50, p90 } = combined.quantiles();
            let [p10, p50, p90] = [p10, p50, p90].map(|value| value.min(ceiling));
            outlook.forecasts.push(Forecast {
                target,
                horizon_seconds,
                at: scale
                    .latest
                    .unwrap_or(now)
                    .plus_seconds(horizon_seconds.into()),
                quantiles: Quantiles { p10, p50, p90 },
                peak: (target == Target::Cpu).then_some(peak),
            });
            outlook
                .scores
                .extend(lane.tally.score(target, horizon_seconds));
        }
    }
}

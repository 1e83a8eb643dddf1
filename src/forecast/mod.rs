//! From windows to an [`Outlook`]: the ensemble, its intervals, its scores and its drift.
//!
//! A [`Forecaster`] keeps a list of time scales: windows, then rollups. Each has a track for every
//! target, which asks its members for quantiles, mixes them, and learns from the outcome. A
//! [`GroupForecaster`] keeps the same scales for a group's total, and a [`DayForecaster`] too.

mod budget;
mod conformal;
mod days;
mod ensemble;
mod group;
mod member;
pub mod online;
mod pending;
mod scale;
mod scales;
mod score;
mod state;
mod step;
#[cfg(test)]
mod tests;
mod track;
mod trained;

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use self::budget::Effort;
pub use self::days::{
    DAY_TARGETS, DayForecast, DayForecaster, DaysAhead, TooLittleHistory, WARM_SECONDS,
};
pub use self::ensemble::{Combined, Ensemble};
pub use self::group::{GroupForecaster, WARM_MINUTES_SECONDS};
pub use self::member::{Member, MemberForecasts};
use self::scale::TimeScale;
use self::scales::TimeScales;
pub use self::scales::{HORIZONS_SECONDS, WARM_WINDOWS, predicted_seconds};
pub use self::state::RestoreError;
pub use self::step::Step;
use self::trained::{ActiveModel, estimates};
use crate::costs::online::OnlineCosts;
use crate::model::{Model, Runner};
use crate::types::{Forecast, Outlook, ROLLUP_SECONDS, Target, Template, TemplateCost, Window};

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
    zone: TimeZone,
    trained: Option<ActiveModel>,
    /// The latest windows, with no gap between them.
    recent: VecDeque<Window>,
}

/// The part that is saved.
#[derive(Serialize, Deserialize)]
struct Learned {
    scales: TimeScales<Window>,
    costs: Option<OnlineCosts>,
    unexplained_cpu: Option<f64>,
}

/// Version 1 had exactly two scales, and each is still saved as it was.
#[derive(Deserialize)]
struct LearnedV1 {
    windows: TimeScale,
    rollups: Option<(TimeScale, Option<Window>)>,
    costs: Option<OnlineCosts>,
    unexplained_cpu: Option<f64>,
}

impl From<LearnedV1> for Learned {
    fn from(old: LearnedV1) -> Self {
        Self {
            scales: TimeScales::of([(old.windows, None)].into_iter().chain(old.rollups)),
            costs: old.costs,
            unexplained_cpu: old.unexplained_cpu,
        }
    }
}

impl Forecaster {
    pub fn new(window_seconds: u32) -> Self {
        Self::with_horizons(window_seconds, &[])
    }

    /// Forecasts these numbers of windows ahead as well as the usual horizons.
    pub fn with_horizons(window_seconds: u32, steps: &[u32]) -> Self {
        let extra = steps.iter().filter(|&&steps| steps > 0);
        let extra = extra.map(|steps| steps.saturating_mul(window_seconds));
        let horizons: Vec<u32> = HORIZONS_SECONDS.into_iter().chain(extra).collect();
        Self::starting_with(Learned {
            scales: TimeScales::new(window_seconds, &horizons, Effort::Full),
            costs: Some(OnlineCosts::default()),
            unexplained_cpu: None,
        })
    }

    /// A short memory, no costs, and up to a minute ahead: cheap enough to run for each backend.
    pub fn light(window_seconds: u32) -> Self {
        let near = HORIZONS_SECONDS.partition_point(|&seconds| seconds <= ROLLUP_SECONDS);
        Self::starting_with(Learned {
            scales: TimeScales::new(window_seconds, &HORIZONS_SECONDS[..near], Effort::Light),
            costs: None,
            unexplained_cpu: None,
        })
    }

    /// The forecaster of a group's total, whose users live in `zone`.
    pub fn for_group(window_seconds: u32, zone: TimeZone) -> GroupForecaster {
        GroupForecaster::new(window_seconds, zone)
    }

    /// Lets daily cycles follow this zone's clocks, and not UTC.
    pub fn in_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    fn starting_with(learned: Learned) -> Self {
        Self {
            learned,
            zone: TimeZone::UTC,
            trained: None,
            recent: VecDeque::new(),
        }
    }

    /// All that has been learned online. The trained model is not included.
    pub fn save(&self) -> Vec<u8> {
        state::seal(&self.learned)
    }

    /// Takes up what [`Self::save`] wrote, in this or an earlier release, keeping the model in use.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<(), RestoreError> {
        let saved: Learned = match state::unseal(bytes)? {
            (1, body) => state::decode::<LearnedV1>(body)?.into(),
            (_, body) => state::decode(body)?,
        };
        if !saved.scales.has_settings_of(&self.learned.scales) {
            return Err(RestoreError::Settings);
        }
        self.learned = saved;
        Ok(())
    }

    /// Gives the templates that it has learned of other texts, and keeps their costs.
    pub fn rename_templates(&mut self, rename: impl Fn(&Template) -> Template) {
        if let Some(costs) = &mut self.learned.costs {
            costs.rename_templates(rename);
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
                self.learned.scales.windows_mut().welcome_model();
            }
        }
    }

    /// Shows a new model the past: the targets' values, and then the latest windows in full.
    fn caught_up(&self, mut runner: Runner) -> Runner {
        let (scale, replayed) = (self.learned.scales.windows(), self.recent.len());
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
        self.learned.scales.is_warm()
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
        self.learned
            .scales
            .observe(window, &self.zone, cost, runner);
        self.skim(window);
        if let Some(costs) = &mut self.learned.costs {
            costs.learn(window);
            self.remember(window);
        }
        outlook.costliest = self.costliest();
        outlook.drift = self
            .trained
            .as_ref()
            .map(|trained| trained.drift(self.learned.scales.windows()));
        self.learned.scales.publish(window.start, &mut outlook);
        outlook
    }

    /// Learns from a window only as part of its minute, which is far cheaper. That is enough for
    /// one too old to be remembered by itself.
    pub fn skim(&mut self, window: &Window) {
        self.learned.scales.roll_up(window, &self.zone);
    }

    /// What each member said for a forecast in the latest outlook.
    pub fn members(&self, forecast: &Forecast) -> Option<&MemberForecasts> {
        self.learned.scales.members(forecast)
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
}

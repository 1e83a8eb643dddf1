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

use std::sync::Arc;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use self::budget::Effort;
pub use self::days::{
    DAY_TARGETS, DayForecast, DayForecaster, DaysAhead, TooLittleHistory, WARM_SECONDS,
};
pub use self::ensemble::{Combined, Ensemble};
pub use self::group::{FAR_HOURS, GroupForecaster, WARM_MINUTES_SECONDS};
pub use self::member::{Member, MemberForecasts};
use self::scale::TimeScale;
use self::scales::TimeScales;
pub use self::scales::{HORIZONS_SECONDS, WARM_WINDOWS, predicted_seconds};
pub use self::state::RestoreError;
pub use self::step::Step;
use self::trained::ActiveModel;
use crate::costs::{Account, NodeCosts};
use crate::model::{Model, Network, Runner};
use crate::types::{ByTarget, Forecast, Outlook, ROLLUP_SECONDS, Target, Template, Window};

/// The CPU that traffic does not explain is a mean over about this many windows.
const UNEXPLAINED_WINDOWS: f64 = 15.0;

/// Forecasts one service's targets. It reads no clock, so a replay gives what a live run gave.
pub struct Forecaster {
    learned: Learned,
    zone: TimeZone,
    trained: Option<ActiveModel>,
}

/// The part that is saved.
#[derive(Serialize, Deserialize)]
struct Learned {
    scales: TimeScales<Window>,
    costs: Option<NodeCosts>,
    unexplained_cpu: Option<f64>,
}

/// Version 1 had exactly two scales, and each is still saved as it was.
#[derive(Deserialize)]
struct LearnedV1 {
    windows: TimeScale,
    rollups: Option<(TimeScale, Option<Window>)>,
    costs: Option<NodeCosts>,
    unexplained_cpu: Option<f64>,
}

impl From<LearnedV1> for Learned {
    fn from(old: LearnedV1) -> Self {
        let scales = [(old.windows, None)].into_iter().chain(old.rollups);
        Self {
            scales: TimeScales::of(scales.map(|(scale, open)| (scale.upgraded(), open))),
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
            costs: Some(NodeCosts::default()),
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
        self.take_prices();
        Ok(())
    }

    /// Lets a model's networks join the ensemble from the next window on, and its prices be used,
    /// in place of the last one's.
    pub fn set_model(&mut self, model: Option<Arc<Model>>) {
        let version = model.as_ref().map(|model| model.version());
        if version == self.model().map(|model| model.version()) {
            return;
        }
        self.trained = model.map(ActiveModel::new);
        self.take_prices();
        if self.trained.is_some() {
            self.learned.scales.windows_mut().welcome_model();
        }
    }

    fn take_prices(&mut self) {
        let prices = self.model().and_then(|model| model.prices());
        if let Some(costs) = &mut self.learned.costs {
            costs.set_prices(prices);
        }
    }

    /// Gives the templates that it has learned of other texts, and keeps their costs.
    pub fn rename_templates(&mut self, rename: impl Fn(&Template) -> Template) {
        if let Some(costs) = &mut self.learned.costs {
            costs.rename_templates(rename);
        }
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
        let costs = self.learned.costs.as_mut();
        let account = costs.and_then(|costs| costs.observe(window));
        let demand = account.map(|account| account.demand);
        let windows = self.learned.scales.windows_mut();
        windows.learn(window, &self.zone, true, demand);
        if let Some(trained) = &mut self.trained {
            trained.observe(window, &windows.pasts());
        }
        windows.forecast(self.trained.as_ref().map(|trained| &trained.runner));
        self.skim(window);

        let mut outlook = self.explain(window, account);
        let Learned { scales, costs, .. } = &self.learned;
        let trained = self.trained.as_ref();
        outlook.drift = trained.map(|trained| trained.drift(scales.windows(), costs.as_ref()));
        scales.publish(window.start, &mut outlook);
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

    /// What was observed, and how much of it the requests account for.
    fn explain(&mut self, window: &Window, account: Option<Account>) -> Outlook {
        let capacity = window
            .cpu
            .map(|cpu| f64::from(cpu.capacity))
            .filter(|capacity| capacity.is_finite());
        let mut estimate =
            ByTarget::from_fn(|target| Some(self.runner()?.predict(Network::Lstm, target, 0)?.p50));
        let priced = account.map(|account| account.estimate.min(capacity.unwrap_or(f64::MAX)));
        estimate[Target::Cpu] = priced.or(estimate[Target::Cpu]);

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
        let costs = self.learned.costs.as_ref();
        Outlook {
            observed,
            estimate,
            capacity,
            demand: account.map(|account| account.demand),
            gain: costs.and_then(NodeCosts::gain),
            costliest: costs.map(NodeCosts::costliest).unwrap_or_default(),
            unexplained_cpu,
            ..Outlook::default()
        }
    }
}

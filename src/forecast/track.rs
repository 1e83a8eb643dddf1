//! Forecasts one target on one time scale.

use serde::{Deserialize, Serialize};

use super::ensemble::{Combined, Ensemble};
use super::member::{Member, MemberForecasts};
use super::pending::Pending;
use super::score::RunningScore;
use crate::forecast::online::{MemoryBudget, OnlineForecasters, PendingExample, Reading};
use crate::model::Network;
use crate::model::past::{DRIVERS, LARGEST, PATIENCE_STEPS, Past};
use crate::stats::fast::flushed;
use crate::types::Quantiles;

const REGRET_KEPT: f32 = 0.7;

/// What a step tells about a target.
pub struct Observation {
    pub reading: Option<Reading>,
    pub drivers: [Option<f32>; DRIVERS],
    /// `None` keeps the last one.
    pub ceiling: Option<f32>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Track {
    pub online: OnlineForecasters,
    pub lanes: Vec<Lane>,
    step: i64,
    missing_steps: u64,
    pub ceiling: f32,
    /// How much worse than the last value the nearest forecast has done in the last few steps.
    regret: f32,
}

/// One horizon of a track. Forecasts still waiting are not saved: a restart is a gap.
#[derive(Clone, Serialize, Deserialize)]
pub struct Lane {
    pub steps: u32,
    ensemble: Ensemble,
    pub tally: RunningScore,
    /// The same for the LSTM alone, since its model arrived.
    #[serde(skip)]
    pub lstm_tally: RunningScore,
    #[serde(skip)]
    pending: Pending<(Combined, PendingExample)>,
    #[serde(skip)]
    pub latest: Option<Combined>,
}

impl Track {
    pub fn new(step_seconds: u32, horizons: &[u32], size: MemoryBudget) -> Self {
        let lane = |&steps: &u32| Lane {
            steps,
            ensemble: Ensemble::new(steps),
            tally: RunningScore::default(),
            lstm_tally: RunningScore::default(),
            pending: Pending::default(),
            latest: None,
        };
        Self {
            online: OnlineForecasters::new(step_seconds, horizons, size),
            lanes: horizons.iter().map(lane).collect(),
            step: 0,
            missing_steps: 0,
            ceiling: LARGEST,
            regret: 0.0,
        }
    }

    pub fn welcome_model(&mut self) {
        for lane in &mut self.lanes {
            lane.ensemble.welcome_model();
            lane.lstm_tally = RunningScore::default();
        }
    }

    /// Passes steps of which nothing is known.
    pub fn skip(&mut self, steps: u64) {
        self.step = self.step.saturating_add_unsigned(steps);
        self.missing_steps = self.missing_steps.saturating_add(steps);
        self.online.past.skip(steps);
    }

    /// Drops the forecasts that wait for an outcome, since the clock no longer says when it comes.
    pub fn forget_pending(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.pending.clear());
    }

    /// Forgets the values, and so has no forecast until the next one.
    pub fn forget_past(&mut self, step_seconds: u32, budget: MemoryBudget) {
        self.online.past = Past::new(step_seconds, budget.history, budget.reach);
        self.forget_pending();
        self.lanes.iter_mut().for_each(|lane| lane.latest = None);
        (self.missing_steps, self.regret) = (u64::MAX, 0.0);
    }

    /// Learns from a step. The first observation must have a reading. Unless it `is_searched`, the
    /// analogues and periods do not see it.
    pub fn observe(&mut self, seen: Observation, is_searched: bool) {
        self.ceiling = seen.ceiling.unwrap_or(self.ceiling);
        match seen.reading {
            Some(reading) => {
                self.step = self.step.saturating_add(1);
                self.missing_steps = 0;
                self.online
                    .past
                    .observe(reading.value, reading.peak, seen.drivers);
                if is_searched {
                    self.online.past.search();
                }
            }
            None => self.skip(1),
        }
        let lanes = self.lanes.iter_mut().enumerate();
        self.online.learn(lanes.filter_map(|(at, lane)| {
            let ((combined, case), outcome) = lane.pending.settle(self.step, seen.reading)?;
            lane.learn(&combined, outcome);
            if at == 0 {
                self.regret =
                    flushed(REGRET_KEPT * self.regret + combined.regret(outcome.value)).max(0.0);
            }
            Some((at, case, outcome))
        }));
    }

    /// Its past and the steps since its last value, unless those are too many to forecast from.
    pub fn past(&self) -> Option<(&Past, u64)> {
        (self.missing_steps <= PATIENCE_STEPS).then_some((&self.online.past, self.missing_steps))
    }

    /// Forecasts from the step that was observed last.
    pub fn forecast(&mut self, trained: impl Fn(Network, u32) -> Option<Quantiles>) {
        if self.past().is_none() {
            return self.lanes.iter_mut().for_each(|lane| lane.latest = None);
        }
        for (lane, (online, case)) in self
            .lanes
            .iter_mut()
            .zip(self.online.forecast(self.ceiling))
        {
            let members = MemberForecasts::new(
                &online,
                |network| trained(network, lane.steps),
                self.ceiling,
                self.regret,
            );
            let combined = lane.ensemble.issue(members);
            lane.latest = Some(combined.clone());
            lane.pending.push(
                self.step.saturating_add(lane.steps.into()),
                (combined, case),
            );
        }
    }
}

impl Lane {
    fn learn(&mut self, combined: &Combined, outcome: Reading) {
        self.ensemble.learn(combined, outcome);
        self.tally
            .add(combined.quantiles(), combined.members.last, outcome.value);
        if let Some(vote) = combined.members.vote(Member::Lstm) {
            self.lstm_tally
                .add(vote, combined.members.last, outcome.value);
        }
    }
}

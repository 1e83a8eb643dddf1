//! Forecasts one target on one time scale.

use serde::{Deserialize, Serialize};

use super::ensemble::{Combined, Ensemble};
use super::member::{Member, MemberForecasts};
use super::pending::Pending;
use super::score::RunningScore;
use crate::forecast::online::{MemoryBudget, OnlineForecasters, PendingExample, Reading};
use crate::model::Network;
use crate::model::past::{DRIVERS, LARGEST, PATIENCE_STEPS, Past, Revision};
use crate::stats::fast::flushed;
use crate::types::Quantiles;

/// Regret fades by this factor a step, so it tells of the last three or so.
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
    pending: Pending<(Combined, Option<PendingExample>)>,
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
        let Some(reading) = seen.reading else {
            return self.skip(1);
        };
        self.step = self.step.saturating_add(1);
        self.missing_steps = 0;
        let past = &mut self.online.past;
        let revision = past.observe(reading.value, reading.peak, seen.drivers);
        if is_searched {
            past.search();
        }
        if let Some(Revision { ratio }) = revision {
            self.rescale(ratio);
        }
        let is_odd = self.is_odd();
        let lanes = self.lanes.iter_mut().enumerate();
        self.online.learn(lanes.filter_map(|(at, lane)| {
            let ((combined, example), outcome) = lane.pending.settle(self.step, reading)?;
            lane.score(&combined, outcome, is_odd || example.is_none());
            if at == 0 && (is_odd || example.is_some()) {
                self.regret =
                    flushed(REGRET_KEPT * self.regret + combined.regret(outcome.value)).max(0.0);
            }
            let example = example.filter(|_| !is_odd)?;
            lane.ensemble.learn(&combined, outcome);
            Some((at, example, outcome))
        }));
    }

    /// Whether an odd event has just begun. It is followed and scored, but teaches nothing.
    pub fn is_odd(&self) -> bool {
        self.online.past.odd_events.is_ongoing()
    }

    /// Follows a past that has been revised, and scaled by `ratio`.
    fn rescale(&mut self, ratio: f32) {
        self.regret = 0.0;
        if ratio == 1.0 {
            return;
        }
        self.online.rescale(ratio);
        for lane in &mut self.lanes {
            lane.ensemble.rescale(ratio);
            // They were made for another level.
            lane.pending
                .iter_mut()
                .for_each(|(_, example)| *example = None);
        }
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
        let teaches = !self.is_odd();
        for (lane, (online, example)) in self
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
                self.step,
                lane.steps,
                (combined, teaches.then_some(example)),
            );
        }
    }
}

impl Lane {
    fn score(&mut self, combined: &Combined, outcome: Reading, is_odd: bool) {
        self.tally.add(
            combined.quantiles(),
            combined.members.last,
            outcome.value,
            is_odd,
        );
        if let Some(vote) = combined.members.vote(Member::Lstm) {
            self.lstm_tally
                .add(vote, combined.members.last, outcome.value, is_odd);
        }
    }
}

//! Forecasts one target on one time scale.

use serde::{Deserialize, Serialize};

use super::ensemble::{Ensemble, Issued};
use super::member::{Ballot, Member};
use super::pending::Pending;
use super::score::Tally;
use crate::models::Network;
use crate::models::online::numbers::flushed;
use crate::models::online::{Case, DRIVERS, Panel, Reading, Size};
use crate::types::Quantiles;

/// A target that has been missing for more steps than this gets no forecast.
const PATIENCE_STEPS: u64 = 60;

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
    pub panel: Panel,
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
    pub tally: Tally,
    /// The same for the LSTM alone, since its model arrived.
    #[serde(skip)]
    pub lstm_tally: Tally,
    #[serde(skip)]
    pending: Pending<(Issued, Case)>,
    #[serde(skip)]
    pub latest: Option<Issued>,
}

impl Track {
    pub fn new(step_seconds: u32, horizons: &[u32], size: Size) -> Self {
        let lane = |&steps: &u32| Lane {
            steps,
            ensemble: Ensemble::new(steps),
            tally: Tally::default(),
            lstm_tally: Tally::default(),
            pending: Pending::default(),
            latest: None,
        };
        Self {
            panel: Panel::new(step_seconds, horizons, size),
            lanes: horizons.iter().map(lane).collect(),
            step: 0,
            missing_steps: 0,
            ceiling: super::LARGEST,
            regret: 0.0,
        }
    }

    pub fn welcome_model(&mut self) {
        for lane in &mut self.lanes {
            lane.ensemble.welcome_model();
            lane.lstm_tally = Tally::default();
        }
    }

    /// Passes steps of which nothing is known.
    pub fn skip(&mut self, steps: u64) {
        self.step = self.step.saturating_add_unsigned(steps);
        self.missing_steps = self.missing_steps.saturating_add(steps);
        self.panel.skip(steps);
    }

    /// Drops the forecasts that wait for an outcome, since the clock no longer says when it comes.
    pub fn forget_pending(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.pending.clear());
    }

    /// Learns from a step and forecasts from it. The first observation must have a reading.
    pub fn observe(
        &mut self,
        seen: Observation,
        trained: impl Fn(Network, u32) -> Option<Quantiles>,
    ) {
        self.ceiling = seen.ceiling.unwrap_or(self.ceiling);
        match seen.reading {
            Some(reading) => {
                self.step = self.step.saturating_add(1);
                self.missing_steps = 0;
                self.panel.observe(reading, seen.drivers);
            }
            None => self.skip(1),
        }
        let lanes = self.lanes.iter_mut().enumerate();
        self.panel.learn(lanes.filter_map(|(at, lane)| {
            let ((issued, case), outcome) = lane.pending.settle(self.step, seen.reading)?;
            lane.learn(&issued, outcome);
            if at == 0 {
                self.regret =
                    flushed(REGRET_KEPT * self.regret + issued.regret(outcome.value)).max(0.0);
            }
            Some((at, case, outcome))
        }));

        if self.missing_steps > PATIENCE_STEPS {
            return self.lanes.iter_mut().for_each(|lane| lane.latest = None);
        }
        for (lane, (opinions, case)) in self.lanes.iter_mut().zip(self.panel.forecast(self.ceiling))
        {
            let ballot = Ballot::new(
                &opinions,
                |network| trained(network, lane.steps),
                self.ceiling,
                self.regret,
            );
            let issued = lane.ensemble.issue(ballot);
            lane.latest = Some(issued.clone());
            lane.pending
                .push(self.step.saturating_add(lane.steps.into()), (issued, case));
        }
    }
}

impl Lane {
    fn learn(&mut self, issued: &Issued, outcome: Reading) {
        self.ensemble.learn(issued, outcome);
        self.tally
            .add(issued.quantiles(), issued.ballot.last, outcome.value);
        if let Some(vote) = issued.ballot.vote(Member::Lstm) {
            self.lstm_tally.add(vote, issued.ballot.last, outcome.value);
        }
    }
}

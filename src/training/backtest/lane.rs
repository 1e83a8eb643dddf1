//! Scores one target at one horizon.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use anyhow::Result;

use super::BacktestPlan;
use super::results::{Candidate, Outcome, ScoreRow, Sums};
use super::truth::Truth;
use crate::forecast::online::Reading;
use crate::forecast::{
    Combined, DayForecaster, Ensemble, Forecaster, Member, MemberForecasts, predicted_seconds,
};
use crate::model::Network;
use crate::stats::quantile;
use crate::types::{Outlook, Quantiles, Target, Timestamp};

pub struct HorizonScorer<'a> {
    plan: &'a BacktestPlan,
    target: Target,
    steps: u32,
    /// From the last known window to the predicted one. For an estimate that is the one before.
    seconds: u32,
    truth: &'a Truth,
    /// The 0.1 and 0.9 quantiles of the last value's errors in the training part.
    band: [f32; 2],
    /// A rollup's forecast is published with every window of its minute, and scored once.
    latest: Option<Timestamp>,
    shadows: Vec<Shadow>,
    sums: BTreeMap<Candidate, Sums>,
}

/// An ensemble that lacks one member.
struct Shadow {
    absent: Member,
    ensemble: Ensemble,
    waiting: VecDeque<(Timestamp, Combined, Reading)>,
}

/// What the candidates say of the window that starts at `at`.
struct Claims {
    at: Timestamp,
    outcome: Reading,
    votes: Vec<(Candidate, Quantiles)>,
    peak_missed: Option<bool>,
}

impl<'a> HorizonScorer<'a> {
    pub fn new(plan: &'a BacktestPlan, target: Target, steps: u32, truth: &'a Truth) -> Self {
        let seconds = steps.max(1) * plan.window_seconds;
        let changes = truth.changes(
            seconds,
            plan.test_start.plus_seconds(1 - i64::from(seconds)),
        );
        let shadow = |absent| Shadow {
            absent,
            ensemble: Ensemble::new(seconds / predicted_seconds(plan.window_seconds, seconds)),
            waiting: VecDeque::new(),
        };
        Self {
            plan,
            target,
            steps,
            seconds,
            truth,
            band: [0.1, 0.9].map(|share| quantile(changes.iter().copied(), share).unwrap_or(0.0)),
            latest: None,
            shadows: Member::ALL
                .into_iter()
                .filter(|_| plan.members)
                .map(shadow)
                .collect(),
            sums: BTreeMap::new(),
        }
    }

    pub fn welcome_model(&mut self) {
        self.shadows
            .iter_mut()
            .for_each(|shadow| shadow.ensemble.welcome_model());
    }

    /// Takes the outlook that followed the window at `now`.
    pub fn score(
        &mut self,
        forecaster: &Forecaster,
        days: &DayForecaster,
        outlook: &Outlook,
        now: Timestamp,
        record: &mut dyn FnMut(&Outcome) -> Result<()>,
    ) -> Result<()> {
        let is_early = now.plus_seconds(self.seconds.into()) < self.plan.test_start;
        let claims = match self.steps {
            _ if is_early && self.shadows.is_empty() => None,
            0 => self.estimates(forecaster, outlook, now),
            _ if self.plan.is_days_ahead(self.target, self.steps) => self.days_ahead(days, now),
            _ => self.forecasts(forecaster, outlook),
        };
        self.add(claims, record)
    }

    /// Scores the days ahead from the steps of a gap, for which there are no windows. An aggregator
    /// goes on forecasting them.
    pub fn score_gap(
        &mut self,
        days: &DayForecaster,
        gap: Range<Timestamp>,
        record: &mut dyn FnMut(&Outcome) -> Result<()>,
    ) -> Result<()> {
        if !self.plan.is_days_ahead(self.target, self.steps) {
            return Ok(());
        }
        let mut origin = gap.start.max(self.origin(gap.end));
        while origin < gap.end {
            self.add(self.days_ahead(days, origin), record)?;
            origin = origin.plus_seconds(self.plan.window_seconds.into());
        }
        Ok(())
    }

    fn add(
        &mut self,
        claims: Option<Claims>,
        record: &mut dyn FnMut(&Outcome) -> Result<()>,
    ) -> Result<()> {
        let Some(Claims {
            at,
            outcome,
            votes,
            peak_missed,
        }) = claims.filter(|claims| claims.at >= self.plan.test_start)
        else {
            return Ok(());
        };
        let Some(last) = self.truth.last_value(self.origin(at)) else {
            return Ok(());
        };
        let (actual, baseline) = (f64::from(outcome.value), self.repeated(last));
        for (model, quantiles) in votes.into_iter().chain([(Candidate::LAST_VALUE, baseline)]) {
            self.sums
                .entry(model)
                .or_default()
                .add(quantiles, actual, last.into());
            record(&Outcome {
                at,
                target: self.target,
                horizon: self.steps,
                model,
                quantiles,
                actual,
            })?;
        }
        if let Some(missed) = peak_missed {
            self.sums
                .entry(Candidate::Ensemble)
                .or_default()
                .add_peak(missed);
        }
        Ok(())
    }

    pub fn rows(&self) -> impl Iterator<Item = ScoreRow> {
        self.sums
            .iter()
            .map(|(&model, sums)| sums.row(self.target, self.steps, model))
    }

    fn origin(&self, at: Timestamp) -> Timestamp {
        at.plus_seconds(-i64::from(self.seconds))
    }

    fn repeated(&self, last: f32) -> Quantiles {
        let [below, above] = self.band;
        Quantiles {
            p10: (last + below).clamp(0.0, last).into(),
            p50: last.into(),
            p90: (last + above).max(last).into(),
        }
    }

    /// The published estimate is one number, so it borrows the width of the LSTM's interval.
    fn estimates(
        &self,
        forecaster: &Forecaster,
        outlook: &Outlook,
        now: Timestamp,
    ) -> Option<Claims> {
        let p50 = outlook.estimate[self.target]?;
        let lstm = forecaster
            .runner()
            .and_then(|runner| runner.predict(Network::Lstm, self.target, 0));
        let (below, above) = lstm.map_or((0.0, 0.0), |lstm| {
            (lstm.p50 - lstm.p10, lstm.p90 - lstm.p50)
        });
        let ceiling = match self.target {
            Target::Cpu => outlook.capacity,
            Target::ErrorRate => Some(1.0),
            _ => None,
        };
        let published = Quantiles {
            p10: (p50 - below).max(0.0),
            p50,
            p90: (p50 + above).min(ceiling.unwrap_or(f64::MAX)).max(p50),
        };
        let mut votes = vec![(Candidate::Ensemble, published)];
        votes.extend(lstm.map(|lstm| (Candidate::Member(Member::Lstm), lstm)));
        Some(Claims {
            at: now,
            outcome: self.truth.outcome(now, now)?,
            votes,
            peak_missed: None,
        })
    }

    fn days_ahead(&self, days: &DayForecaster, now: Timestamp) -> Option<Claims> {
        let at = now.plus_seconds(self.seconds.into());
        Some(Claims {
            at,
            outcome: self.truth.outcome(now, at)?,
            votes: vec![(Candidate::Ensemble, days.forecast(self.target, at)?)],
            peak_missed: None,
        })
    }

    fn forecasts(&mut self, forecaster: &Forecaster, outlook: &Outlook) -> Option<Claims> {
        let forecast = outlook.forecast(self.target, self.seconds);
        let forecast = forecast.filter(|forecast| forecast.horizon_seconds == self.seconds)?;
        let (at, origin) = (forecast.at, self.origin(forecast.at));
        if self.latest.replace(at) == Some(at) {
            return None;
        }
        let (members, outcome) = (
            forecaster.members(forecast)?,
            self.truth.outcome(origin, at)?,
        );
        let is_shown = |member: &Member| {
            member.network().is_some() || (self.plan.members && *member != Member::LastValue)
        };
        let shown = Member::ALL.into_iter().filter(is_shown);
        let mut votes = vec![(Candidate::Ensemble, forecast.quantiles)];
        votes.extend(
            shown.filter_map(|member| Some((Candidate::Member(member), members.vote(member)?))),
        );
        for shadow in &mut self.shadows {
            let quantiles = shadow.forecast(members, origin, at, outcome);
            votes.extend(
                members
                    .vote(shadow.absent)
                    .map(|_| (Candidate::Without(shadow.absent), quantiles)),
            );
        }
        // A peak at the ceiling is as high as one can be.
        let highest = f64::from(outcome.peak).min(outlook.capacity.unwrap_or(f64::MAX));
        Some(Claims {
            at,
            outcome,
            votes,
            peak_missed: forecast.peak.map(|peak| highest > peak),
        })
    }
}

impl Shadow {
    /// The outcome is set aside until its time has come.
    fn forecast(
        &mut self,
        members: &MemberForecasts,
        now: Timestamp,
        at: Timestamp,
        outcome: Reading,
    ) -> Quantiles {
        while let Some((_, combined, outcome)) = self.waiting.pop_front_if(|entry| entry.0 <= now) {
            self.ensemble.learn(&combined, outcome);
        }
        let combined = self.ensemble.issue(members.without(self.absent));
        let quantiles = combined.quantiles();
        self.waiting.push_back((at, combined, outcome));
        quantiles
    }
}

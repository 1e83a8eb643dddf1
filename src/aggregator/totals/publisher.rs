//! From a group's sums to the prediction that is published for it.

use std::collections::VecDeque;

use super::members::Rollcall;
use super::sum::LiveSum;
use super::young::YoungGroup;
use crate::forecast::{DAY_TARGETS, DaysAhead, FAR_HOURS, GroupForecaster, HORIZONS_SECONDS};
use crate::types::{
    ByTarget, Forecast, Headcount, Outlook, Prediction, Score, Source, State, Target, Timestamp,
    Total,
};

/// The far forecasts move only with each quarter of an hour, and take milliseconds to make.
const FAR_REFRESH_SECONDS: f64 = 300.0;
/// Autoscalers look this far ahead. The minutes have no forecast for up to one after a restart.
const ALWAYS_SECONDS: u32 = 300;
/// The most windows that wait for a forecaster that is being loaded, warmed or saved.
const MAX_WAITING: usize = 120;

/// What is remembered of one group from window to window.
#[derive(Default)]
pub struct TotalPublisher {
    waiting: VecDeque<Total>,
    /// The forecasts up to an hour, each with its `at` for the window that starts at `made`.
    near: Vec<Forecast>,
    near_scores: Vec<Score>,
    made: Timestamp,
    is_warm: bool,
    young: Option<YoungGroup>,
    far: Vec<Forecast>,
    far_scores: Vec<Score>,
    far_made: Option<Timestamp>,
    /// What was wanted when last no node was missing.
    level: Option<ByTarget<Option<f64>>>,
    published: Option<Prediction>,
}

impl TotalPublisher {
    /// The group's prediction, if it has changed. Without the forecaster, the last forecasts stand.
    pub fn next(
        &mut self,
        group: &str,
        rollcall: Rollcall,
        forecaster: Option<&mut GroupForecaster>,
        now: Timestamp,
    ) -> Option<Prediction> {
        let lessons = rollcall.lessons.iter();
        self.waiting.extend(lessons.map(LiveSum::total));
        let excess = self.waiting.len().saturating_sub(MAX_WAITING);
        self.waiting.drain(..excess);
        if let Some(forecaster) = forecaster {
            // After a restart there is no forecast to hold, so the forecaster is asked for one.
            if let Some(sum) = rollcall.latest.as_ref().filter(|_| self.near.is_empty())
                && self.waiting.is_empty()
                && self.made < sum.start
                && !rollcall.is_reconnecting
            {
                self.waiting.push_back(Total {
                    is_complete: false,
                    ..sum.total()
                });
            }
            self.learn(forecaster, now);
        }
        let nodes = rollcall.nodes;
        let prediction = match rollcall.latest {
            Some(sum) => self.prediction(group, sum, nodes, rollcall.is_reconnecting),
            None if rollcall.is_reconnecting => return None,
            None => self.silence(group, nodes, now)?,
        };
        let is_new = self.published.as_ref() != Some(&prediction);
        is_new.then(|| self.published.insert(prediction).clone())
    }

    /// The past has changed, so the days ahead are asked for again.
    pub fn renew_far(&mut self) {
        self.far_made = None;
    }

    fn learn(&mut self, forecaster: &mut GroupForecaster, now: Timestamp) {
        while let Some(total) = self.waiting.pop_front() {
            if !forecaster.is_warm() {
                self.young.get_or_insert_default();
            }
            let mut outlook = forecaster.observe(&total);
            self.young
                .take_if(|young| total.is_complete && !young.add(&total));
            if let Some(young) = &self.young {
                outlook.forecasts.iter_mut().for_each(|f| young.narrow(f));
            }
            (self.near, self.near_scores) = (outlook.forecasts, outlook.scores);
            (self.made, self.is_warm) = (total.start, forecaster.is_warm());
        }
        let age = self.far_made.map(|made| now.seconds_since(made));
        if !age.is_some_and(|age| (0.0..FAR_REFRESH_SECONDS).contains(&age)) {
            let days = forecaster.days_ahead(now).ok();
            self.far = days.iter().flat_map(|days| far(days, now)).collect();
            self.far_scores = days.map(|days| days.scores).unwrap_or_default();
            self.far_made = Some(now);
        }
    }

    fn prediction(
        &mut self,
        group: &str,
        sum: LiveSum,
        nodes: Headcount,
        is_reconnecting: bool,
    ) -> Prediction {
        let wanted = sum.total().values;
        let mut outlook = sum.outlook;
        if nodes.is_complete() {
            self.level = Some(wanted);
        } else {
            // With no level to hold, the missing nodes are taken to be like the others.
            let is_guessed = self.level.is_none() && !is_reconnecting && !self.near.is_empty();
            if is_guessed {
                let factor = f64::from(nodes.expected) / f64::from(nodes.reporting.max(1));
                self.level = Some(ByTarget::from_fn(|target| Some(wanted[target]? * factor)));
            }
            self.raise(&wanted);
            withhold_sums(&mut outlook);
        }
        let age = sum.start.seconds_since(self.made).max(0.0) as i64;
        outlook.forecasts = self.forecasts(age);
        outlook.scores = [&self.far_scores[..], &self.near_scores].concat();
        outlook
            .scores
            .sort_by_key(|s| (s.target, s.horizon_seconds));
        outlook
            .scores
            .dedup_by_key(|s| (s.target, s.horizon_seconds));
        outlook.nodes = Some(nodes);
        Prediction {
            source: source(group),
            window_start: sum.start,
            window_seconds: sum.seconds,
            expires: sum.expires.plus_seconds(1),
            state: match sum.state {
                _ if !self.is_warm => State::WarmingUp,
                State::WarmingUp => State::Learning {
                    history_seconds: 0,
                    needed_seconds: 0,
                },
                state => state,
            },
            model: sum.model,
            cpu_scope: String::new(),
            outlook,
        }
    }

    /// Whoever asks for a horizon is given the next longer one, which must not be hours away. So
    /// far forecasts come only with near ones, and the farthest of those stands in for any between.
    fn forecasts(&self, age_seconds: i64) -> Vec<Forecast> {
        let mut all = Vec::new();
        for near in self.near.chunk_by(|a, b| a.target == b.target) {
            let last = near[near.len() - 1];
            let far = self.far.iter().filter(|far| far.target == last.target);
            let first_far = far.clone().next().map(|far| far.horizon_seconds);
            let until = first_far.unwrap_or(0).max(ALWAYS_SECONDS + 1);
            let gaps = HORIZONS_SECONDS.into_iter();
            let gaps = gaps.filter(|&seconds| seconds > last.horizon_seconds && seconds < until);
            let stand_ins = gaps.map(|horizon_seconds| Forecast {
                horizon_seconds,
                at: last
                    .at
                    .plus_seconds((horizon_seconds - last.horizon_seconds).into()),
                ..last
            });
            // Only the minutes know how high CPU may go on the way.
            all.extend(far.map(|far| {
                Forecast {
                    peak: last
                        .peak
                        .map(|peak| peak.max(far.quantiles.p90))
                        .filter(|_| Some(far.horizon_seconds) == first_far),
                    ..*far
                }
            }));
            all.extend(near.iter().copied().chain(stand_ins).map(|near| Forecast {
                at: near.at.plus_seconds(age_seconds),
                ..near
            }));
        }
        all.sort_by_key(|forecast| (forecast.target, forecast.horizon_seconds));
        all.dedup_by_key(|forecast| (forecast.target, forecast.horizon_seconds));
        all
    }

    /// Held forecasts follow what the remaining nodes see up, and never down.
    fn raise(&mut self, wanted: &ByTarget<Option<f64>>) {
        let level = self.level.unwrap_or_default();
        for forecast in self.near.iter_mut().filter(|f| f.target.adds_up()) {
            let seen = wanted[forecast.target].unwrap_or(0.0);
            let floor = seen.max(level[forecast.target].unwrap_or(0.0));
            let quantiles = &mut forecast.quantiles;
            (quantiles.p50, quantiles.p90) = (quantiles.p50.max(seen), quantiles.p90.max(floor));
            forecast.peak = forecast.peak.map(|peak| peak.max(floor));
        }
    }

    /// What to say when no node reports. A group that nobody is missing from has simply left.
    fn silence(&mut self, group: &str, nodes: Headcount, now: Timestamp) -> Option<Prediction> {
        let last = self.published.clone().unwrap_or_else(|| Prediction {
            source: source(group),
            window_start: now.floor(1),
            window_seconds: 1,
            expires: now,
            ..Prediction::default()
        });
        let mut silent = last.stale();
        if nodes.expected > 0 {
            (silent.state, silent.outlook.nodes) = (State::Stale, Some(nodes));
        } else {
            self.published.as_ref()?;
            silent.state = State::Left;
            (self.near, self.level, self.is_warm) = (Vec::new(), None, false);
        }
        Some(silent)
    }
}

fn source(group: &str) -> Source {
    Source {
        service: group.to_owned(),
        group: group.to_owned(),
        ..Source::default()
    }
}

/// A sum over some of the nodes would pass for a fall in demand.
fn withhold_sums(outlook: &mut Outlook) {
    for target in Target::ALL.into_iter().filter(|target| target.adds_up()) {
        (outlook.observed[target], outlook.estimate[target]) = (None, None);
    }
    (outlook.capacity, outlook.demand, outlook.unexplained_cpu) = (None, None, None);
}

fn far(days: &DaysAhead, now: Timestamp) -> impl Iterator<Item = Forecast> {
    let wanted = DAY_TARGETS.map(|target| FAR_HOURS.map(|hours| (target, hours * 3600)));
    wanted
        .into_iter()
        .flatten()
        .filter_map(move |(target, horizon_seconds)| {
            let then = now.plus_seconds(horizon_seconds.into());
            let mut steps = days.forecasts.iter();
            let step = steps.rfind(|step| step.target == target && step.at <= then)?;
            Some(Forecast {
                target,
                horizon_seconds,
                at: step.at,
                quantiles: step.quantiles,
                peak: None,
            })
        })
}

//! A node's weight, from its forecast headroom and its errors.

use std::sync::Arc;

use crate::publish::load;
use crate::types::{Outlook, Prediction, Target, Timestamp};

pub const FULL_PERCENT: u8 = 100;
/// Keeps enough traffic coming to show a recovery, and is not rounded to nothing by HAProxy.
const FLOOR: f64 = 0.1;
/// With this much of its CPU to spare, a node wants its full share. So in a healthy fleet all
/// weights are full, and a node that falls back to full weight takes no more than the others.
const AMPLE_HEADROOM: f64 = 0.5;
/// At this error rate the weight is at its floor, however idle failing leaves the CPU.
const INTOLERABLE_ERROR_RATE: f64 = 0.25;
/// About how long a new weight takes to show in the log.
const HORIZON_SECONDS: u32 = 5;
/// Several times that delay, so that the weight does not chase its own effect.
const DAMPING_SECONDS: f64 = 15.0;
/// Rare checks must not take large steps.
const MAX_STEP_SECONDS: f64 = 5.0;

pub struct Weight {
    share: f64,
    updated: Option<Timestamp>,
}

impl Default for Weight {
    fn default() -> Self {
        Self {
            share: 1.0,
            updated: None,
        }
    }
}

impl Weight {
    /// Moves with time, not with calls, so several balancers may ask.
    pub fn update(&mut self, predictions: &[Arc<Prediction>], now: Timestamp) -> u8 {
        let dependable = predictions.iter().filter(|p| p.is_dependable(now));
        let Some(wanted) = dependable.map(|p| wanted(&p.outlook)).reduce(f64::min) else {
            *self = Self::default();
            return FULL_PERCENT;
        };
        let elapsed = now.seconds_since(self.updated.replace(now).unwrap_or(now));
        let step = elapsed.clamp(0.0, MAX_STEP_SECONDS) / DAMPING_SECONDS;
        // Load follows the ratio of weights, so steps are relative: a low weight moves gently.
        self.share = (self.share * ((wanted - self.share) * step).exp()).clamp(FLOOR, 1.0);
        (self.share * 100.0).round() as u8
    }
}

/// From 0 to 1.
fn wanted(outlook: &Outlook) -> f64 {
    let ahead = |target| Some(outlook.forecast(target, HORIZON_SECONDS)?.quantiles);
    let busy = ahead(Target::Cpu).and_then(|cpu| load::utilisation(outlook, cpu.p90));
    let headroom = (1.0 - busy.unwrap_or(0.0)) / AMPLE_HEADROOM;
    let expected_errors = ahead(Target::ErrorRate).map(|errors| errors.p50);
    let errors = expected_errors
        .into_iter()
        .chain(outlook.observed[Target::ErrorRate]);
    let health = 1.0 - errors.fold(0.0, f64::max) / INTOLERABLE_ERROR_RATE;
    headroom.clamp(0.0, 1.0) * health.clamp(0.0, 1.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::samples::{NOW, prediction};
    use crate::types::State;

    fn lasting(mut prediction: Prediction) -> [Arc<Prediction>; 1] {
        prediction.expires = Timestamp::MAX;
        [Arc::new(prediction)]
    }

    fn after(seconds: i64, weight: &mut Weight, prediction: Prediction) -> u8 {
        let predictions = lasting(prediction);
        let percents = (0..=seconds).map(|at| weight.update(&predictions, NOW.plus_seconds(at)));
        percents.reduce(|_, last| last).unwrap()
    }

    #[test]
    fn the_weight_follows_headroom_down_to_a_floor() {
        let settled = |share| after(600, &mut Weight::default(), prediction("a", share));
        assert_eq!(
            [0.1, 0.45, 0.7, 1.0, 9.0].map(settled),
            [100, 100, 57, 10, 10]
        );
        assert_eq!(settled(f64::NAN), 100);
    }

    #[test]
    fn an_idle_node_that_fails_gets_the_least() {
        let mut failing = prediction("a", 0.01);
        failing.outlook.observed[Target::ErrorRate] = Some(0.5);
        assert_eq!(after(180, &mut Weight::default(), failing), 10);
    }

    #[test]
    fn doubt_restores_the_full_weight_at_once() {
        let busy = prediction("a", 1.0);
        let doubts = [
            State::NoLog,
            State::CatchingUp,
            State::WarmingUp,
            State::Stale,
        ];
        let doubtful = doubts.map(|state| Prediction {
            state,
            ..busy.clone()
        });
        for doubtful in doubtful
            .map(lasting)
            .into_iter()
            .chain([[busy.clone().into()]])
        {
            let mut weight = Weight::default();
            assert!(after(30, &mut weight, busy.clone()) < 50);
            assert_eq!(weight.update(&doubtful, NOW.plus_seconds(31)), 100);
        }
    }

    #[test]
    fn asking_often_does_not_hurry_the_weight() {
        let (mut weight, busy) = (Weight::default(), lasting(prediction("a", 1.0)));
        assert!((0..1000).all(|_| weight.update(&busy, NOW) == 100));
    }

    /// Three nodes, one a third as fast, whose forecasts follow their load five seconds late.
    #[test]
    fn a_closed_loop_settles_at_any_load() {
        const SPEEDS: [f64; 3] = [1.0, 1.0, 1.0 / 3.0];
        for load in [0.6, 1.0, 1.5, 1.9] {
            let mut weights = SPEEDS.map(|_| Weight::default());
            let mut history = vec![[100.0; 3]; 5];
            let busy = |percents: [f64; 3], node: usize| {
                (load * percents[node] / percents.iter().sum::<f64>() / SPEEDS[node]).min(1.0)
            };
            for second in 0..240 {
                let seen = history[second];
                history.push(std::array::from_fn(|node| {
                    let predictions = lasting(prediction("a", busy(seen, node)));
                    let now = NOW.plus_seconds(second as i64);
                    weights[node].update(&predictions, now).into()
                }));
            }
            let last = history[history.len() - 1];
            let drift = history[180..]
                .iter()
                .map(|earlier| (earlier[2] - last[2]).abs());
            assert!(drift.fold(0.0, f64::max) <= 1.0, "{load}: {history:?}");
            assert!(busy(last, 2) < 0.93, "{load}: {last:?}");
        }
    }
}

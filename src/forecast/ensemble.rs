//! Mixes the members' quantiles for one target and horizon, and calibrates the result.
//!
//! The weights are learned by exponentiated gradient on the pinball loss, for each quantile apart.
//! A member that has no vote keeps its weight, as a sleeping expert does. The interval and the peak
//! are adaptive conformal ones.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::conformal::{TAIL, adjust};
use super::member::{MEMBERS, Member, MemberForecasts, quantiles};
use crate::forecast::online::Reading;
use crate::stats::fast::{TINY, ewma_rate, ewma_update};
use crate::types::Quantiles;

const SHARES: [f32; 3] = [0.1, 0.5, 0.9];
/// The share of forecasts whose peak may be passed.
const PEAK_MISSES: f32 = 0.01;
/// No member's weight falls below this, so one that turns good again can recover.
const LEAST_WEIGHT: f32 = 2e-4;
/// Over this range of regret, in usual steps, the median gives way to the last value.
const DOUBT: Range<f32> = 5.0..9.0;
/// Misses come in runs as long as the horizon. Beyond this many steps every rate is damped, so that
/// a run counts as few.
const UNDAMPED_STEPS: f32 = 6.0;
/// Rates start at this over the root of the number of outcomes, which is what a bound on the regret
/// asks for, and fall to a floor at which they can still follow a change.
const FIRST_RATE: f32 = 0.5;
const LEAST_WEIGHT_RATE: f32 = 0.005;
const LEAST_REACH_RATE: f32 = 0.02;
const LEAST_STRETCH_RATE: f32 = 0.006;
/// The first weights are good ones, and are worth this many outcomes.
const PRIOR_OUTCOMES: f32 = 300.0;
/// Peaks are missed ten times less often than the interval, so each miss must count for more.
const PEAK_RATE: f32 = 0.04;
/// The EWMA rate of the median's error, which follows bursts of volatility, and that of the usual
/// gradient, which only sets the scale.
const ERROR_RATE: f32 = 0.08;
const GRADIENT_RATE: f32 = 0.005;
/// Until outcomes show otherwise, errors grow as this power of the horizon: between noise, at 0,
/// and a random walk, at a half.
const ERROR_GROWTH: f32 = 0.3;
/// The limits of each width, so that a long run of hits or misses is soon made up for.
const REACHES: Range<f32> = 0.05..8.0;
const STRETCHES: Range<f32> = 0.3..3.0;
const PEAK_STRETCHES: Range<f32> = 1.0..8.0;

/// The members' weights and the widths of the interval, for one target and horizon.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ensemble {
    horizon: f32,
    outcomes: u32,
    mixes: [Mix; 3],
    /// The median's recent error, and how many of those reach to `p10` and `p90`. Together they
    /// make an interval for the members that give none.
    error: f32,
    reach: [f32; 2],
    /// What the mixed interval's two sides are multiplied by, and the peak's headroom.
    stretch: [f32; 2],
    peak_stretch: f32,
}

#[derive(Clone, Serialize, Deserialize)]
struct Mix {
    weights: [f32; MEMBERS],
    usual_gradient: f32,
}

/// A forecast, with what is needed to learn from its outcome.
#[derive(Clone)]
pub struct Combined {
    pub members: MemberForecasts,
    mixed: [f32; 3],
    /// What members with no interval were given below and above their median.
    borrowed: [f32; 2],
    calibrated: [f32; 3],
    peak: f32,
}

impl Combined {
    /// What is published.
    pub fn quantiles(&self) -> Quantiles {
        quantiles(self.calibrated)
    }

    /// How much further from the outcome the members' median was than the last value.
    pub(super) fn regret(&self, actual: f32) -> f32 {
        let miss = |value: f32| (value - actual.min(self.members.ceiling)).abs();
        miss(self.mixed[1]) - miss(self.members.last)
    }

    /// The 0.99 quantile of the highest value until then.
    pub fn peak(&self) -> f64 {
        self.peak.into()
    }
}

impl Ensemble {
    /// For forecasts this many steps ahead.
    pub fn new(horizon_steps: u32) -> Self {
        let mix = Mix {
            weights: Member::ALL.map(Member::first_weight),
            usual_gradient: 0.0,
        };
        Self {
            horizon: horizon_steps as f32,
            outcomes: 0,
            mixes: std::array::from_fn(|_| mix.clone()),
            error: 0.0,
            reach: [1.5; 2],
            stretch: [1.0; 2],
            peak_stretch: 1.5,
        }
    }

    /// Gives the networks of a new model at least the weight that they would start with.
    pub fn welcome_model(&mut self) {
        for mix in &mut self.mixes {
            for (weight, member) in mix.weights.iter_mut().zip(Member::ALL) {
                if member.network().is_some() {
                    *weight = weight.max(member.first_weight());
                }
            }
            // Or the total would grow with each model, and the next would start with less.
            let scale = Member::ALL.map(Member::first_weight).iter().sum::<f32>()
                / mix.weights.iter().sum::<f32>();
            mix.weights.iter_mut().for_each(|weight| *weight *= scale);
        }
    }

    /// Follows a series whose level has changed by `ratio`.
    pub fn rescale(&mut self, ratio: f32) {
        self.error *= ratio;
        self.mixes
            .iter_mut()
            .for_each(|mix| mix.usual_gradient *= ratio);
    }

    /// The result is ordered, and between zero and the members' ceiling.
    pub fn issue(&self, members: MemberForecasts) -> Combined {
        let error = if self.outcomes > 0 {
            self.error
        } else {
            members.unit
        };
        let borrowed = self.reach.map(|reach| reach * error);
        let mixed =
            [0, 1, 2].map(|at| self.mixes[at].mix(&votes(&members, borrowed, at), members.last));
        let [low, median, high] = mixed.map(|value| value.clamp(0.0, members.ceiling));

        // After a sudden shift the members expect the old level back, and a far horizon's outcomes
        // come too late to correct them. The nearest horizon shows it at once.
        let doubt =
            (members.regret / (members.unit + TINY) - DOUBT.start) / (DOUBT.end - DOUBT.start);
        let median =
            (median + doubt.clamp(0.0, 1.0) * (members.last - median)).clamp(0.0, members.ceiling);

        let untested = self.horizon / (self.horizon + self.outcomes as f32);
        let caution = 1.0 + untested * untested * self.horizon.powf(ERROR_GROWTH);
        let below = caution * self.stretch[0] * (median - low).max(0.0);
        let above = caution * self.stretch[1] * (high - median).max(0.0);
        // The members learn from their recent errors, which a calm day leaves alike. So they
        // believe too little in a rise that has come on time every day.
        let median = members.unfailing.map_or(median, |(least, most)| {
            median.clamp(least, most).min(members.ceiling)
        });
        let (mut low, mut high) = (
            (median - below).max(0.0),
            (median + above).min(members.ceiling),
        );
        // A value that repeats, such as no errors, is too likely to be left just outside.
        if members.repeats && (median - members.last).abs() <= members.unit {
            (low, high) = (low.min(members.last), high.max(members.last));
        }
        let headroom = members
            .headroom
            .map_or(2.0 * above, |headroom| caution * headroom);
        let peak = members.burst + high.max(median + self.peak_stretch * headroom);
        Combined {
            members,
            mixed,
            borrowed,
            calibrated: [low, median, high],
            peak: peak.min(members.ceiling),
        }
    }

    /// Learns from how a forecast turned out.
    pub fn learn(&mut self, combined: &Combined, outcome: Reading) {
        let ceiling = combined.members.ceiling;
        let actual = outcome.value.min(ceiling);
        self.outcomes = self.outcomes.saturating_add(1);
        let damping = (UNDAMPED_STEPS / self.horizon).sqrt().min(1.0);
        let outcomes = self.outcomes as f32;
        let rate = |outcomes: f32, least: f32| damping * (FIRST_RATE / outcomes.sqrt()).max(least);
        let learning_rate = rate(outcomes + PRIOR_OUTCOMES, LEAST_WEIGHT_RATE);
        for (at, mix) in self.mixes.iter_mut().enumerate() {
            let votes = votes(&combined.members, combined.borrowed, at);
            mix.learn(
                &votes,
                combined.mixed[at],
                actual,
                SHARES[at],
                self.outcomes,
                learning_rate,
            );
        }
        let [low, median, high] = combined.calibrated;
        ewma_update(
            &mut self.error,
            (actual - median).abs(),
            ewma_rate(self.outcomes, ERROR_RATE),
        );
        if combined.members.unit == 0.0 {
            return;
        }

        let [below, above] = combined.borrowed;
        let misses = [actual < median - below, actual > median + above];
        for (reach, missed) in self.reach.iter_mut().zip(misses) {
            adjust(
                reach,
                missed,
                TAIL,
                rate(outcomes, LEAST_REACH_RATE),
                REACHES,
            );
        }
        for (stretch, missed) in self.stretch.iter_mut().zip([actual < low, actual > high]) {
            adjust(
                stretch,
                missed,
                TAIL,
                rate(outcomes, LEAST_STRETCH_RATE),
                STRETCHES,
            );
        }
        let passed = outcome.peak.min(ceiling) > combined.peak;
        adjust(
            &mut self.peak_stretch,
            passed,
            PEAK_MISSES,
            PEAK_RATE * damping,
            PEAK_STRETCHES,
        );
    }
}

/// Each member's value for one of the three quantiles.
fn votes(members: &MemberForecasts, [below, above]: [f32; 2], at: usize) -> [Option<f32>; MEMBERS] {
    Member::ALL.map(|member| {
        let offset = if member.is_point() {
            [-below, 0.0, above][at]
        } else {
            0.0
        };
        let vote = members.votes[member as usize]?[at] + offset;
        let (least, most) = if member.network().is_some() {
            members.plausible
        } else {
            (0.0, f32::MAX)
        };
        Some(vote.clamp(least, most).clamp(0.0, members.ceiling))
    })
}

impl Mix {
    /// Summing differences from `base` keeps a unanimous vote for it exact.
    fn mix(&self, votes: &[Option<f32>; MEMBERS], base: f32) -> f32 {
        let cast = || {
            votes
                .iter()
                .zip(self.weights)
                .filter_map(|(&vote, weight)| Some((vote?, weight)))
        };
        let sum: f32 = cast().map(|(vote, weight)| weight * (vote - base)).sum();
        base + sum / cast().map(|(_, weight)| weight).sum::<f32>().max(TINY)
    }

    fn learn(
        &mut self,
        votes: &[Option<f32>; MEMBERS],
        mixed: f32,
        actual: f32,
        share: f32,
        outcomes: u32,
        learning_rate: f32,
    ) {
        // An exact hit is the best there is, which matters where values repeat.
        let side = if mixed == actual {
            0.0
        } else {
            f32::from(mixed > actual) - share
        };
        let gradients = votes.map(|vote| vote.map_or(0.0, |vote| side * (vote - mixed)));
        let size: f32 = gradients.iter().map(|gradient| gradient.abs()).sum();
        let voters = votes.iter().flatten().count().max(1);
        ewma_update(
            &mut self.usual_gradient,
            size / voters as f32,
            ewma_rate(outcomes, GRADIENT_RATE),
        );
        let rate = learning_rate / (self.usual_gradient + TINY);

        // The voters share out the weight that they had; an absent member's is kept for it.
        let cast = |weights: &[f32; MEMBERS]| {
            weights
                .iter()
                .zip(votes)
                .filter_map(|(w, vote)| vote.and(Some(w)))
                .sum::<f32>()
        };
        let before = cast(&self.weights);
        for (weight, gradient) in self.weights.iter_mut().zip(gradients) {
            *weight = (*weight * (-rate * gradient).clamp(-1.0, 1.0).exp()).max(LEAST_WEIGHT);
        }
        let scale = before / cast(&self.weights);
        let voters = self
            .weights
            .iter_mut()
            .zip(votes)
            .filter(|(_, vote)| vote.is_some());
        voters.for_each(|(weight, _)| *weight *= scale);
    }
}

//! Mixes the members' quantiles for one target and horizon, and calibrates the result.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::conformal::{TAIL, adjust};
use super::member::{MEMBERS, Member, MemberForecasts, quantiles};
use crate::forecast::online::Reading;
use crate::stats::fast::{TINY, ewma_rate, ewma_update};
use crate::types::Quantiles;

const SHARES: [f32; 3] = [0.1, 0.5, 0.9];
const PEAK_MISSES: f32 = 0.01;
/// No member's weight falls below this, so one that turns good again can recover.
const LEAST_WEIGHT: f32 = 2e-4;
/// Over this range of regret, in usual steps, the median gives way to the last value.
const DOUBT: Range<f32> = 5.0..9.0;

/// Weights follow the slope of the pinball loss (exponentiated gradient), for each quantile apart.
/// Each side of the interval, and the peak, then widens on a miss and narrows on a hit, so that
/// misses come as often as they should.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ensemble {
    horizon: f32,
    outcomes: u32,
    mixes: [Mix; 3],
    /// The median's recent error, and how many of those reach to `p10` and `p90`. Together they
    /// make an interval for the members that give none.
    error: f32,
    reach: [f32; 2],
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
    pub fn quantiles(&self) -> Quantiles {
        quantiles(self.calibrated)
    }

    /// How much further from the outcome the members' median was than the last value.
    pub(super) fn regret(&self, actual: f32) -> f32 {
        let miss = |value: f32| (value - actual.min(self.members.ceiling)).abs();
        miss(self.mixed[1]) - miss(self.members.last)
    }

    pub fn peak(&self) -> f64 {
        self.peak.into()
    }
}

impl Ensemble {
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

    /// The result is ordered, and between zero and the members's ceiling.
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

        // Until outcomes show otherwise, errors are taken to grow with the horizon.
        let untested = self.horizon / (self.horizon + self.outcomes as f32);
        let caution = 1.0 + untested * untested * self.horizon.powf(0.3);
        let below = caution * self.stretch[0] * (median - low).max(0.0);
        let above = caution * self.stretch[1] * (high - median).max(0.0);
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

    pub fn learn(&mut self, combined: &Combined, outcome: Reading) {
        let ceiling = combined.members.ceiling;
        let actual = outcome.value.min(ceiling);
        self.outcomes = self.outcomes.saturating_add(1);
        // Misses come in runs as long as the horizon, and each run should count as few.
        let damping = (6.0 / self.horizon).sqrt().min(1.0);
        let learning_rate = damping * (0.5 / (self.outcomes as f32 + 100.0).sqrt()).max(0.01);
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
            ewma_rate(self.outcomes, 0.08),
        );
        if combined.members.unit == 0.0 {
            return;
        }

        let rate = |least: f32| damping * (0.5 / (self.outcomes as f32).sqrt()).max(least);
        let [below, above] = combined.borrowed;
        adjust(
            &mut self.reach[0],
            actual < median - below,
            TAIL,
            rate(0.02),
            0.05..8.0,
        );
        adjust(
            &mut self.reach[1],
            actual > median + above,
            TAIL,
            rate(0.02),
            0.05..8.0,
        );
        adjust(
            &mut self.stretch[0],
            actual < low,
            TAIL,
            rate(0.006),
            0.3..3.0,
        );
        adjust(
            &mut self.stretch[1],
            actual > high,
            TAIL,
            rate(0.006),
            0.3..3.0,
        );
        let passed = outcome.peak.min(ceiling) > combined.peak;
        adjust(
            &mut self.peak_stretch,
            passed,
            PEAK_MISSES,
            0.04 * damping,
            1.0..8.0,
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
        Some((members.votes[member as usize]?[at] + offset).clamp(0.0, members.ceiling))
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
        let slopes = votes.map(|vote| vote.map_or(0.0, |vote| side * (vote - mixed)));
        let size: f32 = slopes.iter().map(|slope| slope.abs()).sum();
        let voters = votes.iter().flatten().count().max(1);
        ewma_update(
            &mut self.usual_gradient,
            size / voters as f32,
            ewma_rate(outcomes, 0.005),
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
        for (weight, slope) in self.weights.iter_mut().zip(slopes) {
            *weight = (*weight * (-rate * slope).clamp(-1.0, 1.0).exp()).max(LEAST_WEIGHT);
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

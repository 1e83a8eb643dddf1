//! What followed earlier moments: the same point of past cycles, or the closest matches.

use super::recent::RecentValues;
use crate::stats::fast::{SAMPLE_SIZE, SmallSample};

/// A moment's level is the mean of this many values up to it.
const LEVEL_STEPS: usize = 6;

struct Moment {
    lag: usize,
    value: f32,
    level: f32,
}

impl Moment {
    fn at(history: &RecentValues, lag: usize) -> Self {
        let (value, level) = (history.ago(lag), history.mean(lag, LEVEL_STEPS));
        Self { lag, value, level }
    }
}

/// Each method carries what followed the moments over to the present. They give `None` if no
/// moment is old enough for its sequel to be known.
pub struct Precedents<'a> {
    history: &'a RecentValues,
    now: Moment,
    moments: Vec<Moment>,
}

impl<'a> Precedents<'a> {
    pub fn at(history: &'a RecentValues, lags: impl Iterator<Item = usize>) -> Self {
        let lags = lags.filter(|&lag| lag < history.len()).take(SAMPLE_SIZE);
        Self {
            history,
            now: Moment::at(history, 0),
            moments: lags.map(|lag| Moment::at(history, lag)).collect(),
        }
    }

    /// The same point of the last `cycles` cycles whose sequel is known `horizon` steps on.
    pub fn cyclic(
        history: &'a RecentValues,
        period: Option<usize>,
        cycles: usize,
        horizon: usize,
    ) -> Self {
        let multiples = |period| (1..=cycles + horizon / period).map(move |k| k * period);
        Self::at(history, period.into_iter().flat_map(multiples))
    }

    /// The last value plus each change that followed.
    pub fn changes(&self, horizon: usize) -> Option<SmallSample> {
        self.sample(horizon, |then, next| self.now.value + (next - then.value))
    }

    /// The present level plus the median departure from the level then.
    pub fn seasonal_offset(&self, horizon: usize) -> Option<f32> {
        let sample = self.sample(horizon, |then, next| self.now.level + (next - then.level));
        sample.map(|sample| sample.median())
    }

    /// The median of the values that followed.
    pub fn seasonal_value(&self, horizon: usize) -> Option<f32> {
        Some(self.sample(horizon, |_, next| next)?.median())
    }

    /// The last value plus one of the largest rises that followed on the way.
    pub fn surge(&self, horizon: usize) -> Option<f32> {
        let top = |then: &Moment| self.history.highest(then.lag - horizon, horizon.min(16));
        let rises = self.known(horizon).map(|then| top(then) - then.value);
        Some(self.now.value + SmallSample::of(rises)?.quantile(0.95))
    }

    fn known(&self, horizon: usize) -> impl Iterator<Item = &Moment> {
        self.moments.iter().filter(move |then| then.lag >= horizon)
    }

    fn sample(&self, horizon: usize, carry: impl Fn(&Moment, f32) -> f32) -> Option<SmallSample> {
        let next = |then: &Moment| self.history.ago(then.lag - horizon);
        SmallSample::of(self.known(horizon).map(|then| carry(then, next(then))))
    }
}

/// The smoothed course of the last few long cycles, read three ways: as it was, shifted to the
/// present level, and scaled towards it.
pub fn seasonal_profile(
    history: &RecentValues,
    period: Option<usize>,
    horizon: usize,
) -> Option<[f32; 3]> {
    let period = period?;
    let radius = (period / 64).clamp(1, 8);
    let lags = (1..=4).map(|k| k * period);
    let lags = lags.filter(|lag| (horizon + radius..history.len()).contains(lag));
    let (mut next, mut then, mut total) = (0.0, 0.0, 0.0);
    for (lag, weight) in lags.zip([1.0, 0.7, 0.5, 0.35]) {
        next += weight * history.mean(lag - horizon - radius, 2 * radius + 1);
        then += weight * history.mean(lag, radius + 1);
        total += weight;
    }
    (then > 0.0).then(|| {
        let (next, then, now) = (next / total, then / total, history.mean(0, radius + 1));
        let growth = (now / then).powf(0.7).min(4.0);
        [next, now + (next - then), next * growth]
    })
}

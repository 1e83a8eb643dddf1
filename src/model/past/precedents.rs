//! What followed earlier moments: the same point of past cycles, or the closest matches.

use super::recent::RecentValues;
use crate::stats::fast::{SAMPLE_SIZE, SmallSample};

/// A moment's level is the mean of this many values up to it.
const LEVEL_STEPS: usize = 6;
/// A profile is a mean of the last four cycles, in which the newer count for more.
const CYCLE_WEIGHTS: [f32; 4] = [1.0, 0.7, 0.5, 0.35];
/// No cycle counts as further from their median than this many median deviations.
const MOST_DEVIATIONS: f32 = 3.0;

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
/// moment is old enough for what followed it to be known.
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

    /// The same point of the last `cycles` cycles whose value `horizon` steps on is known.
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

    /// Between [`Self::changes`] and [`Self::seasonal_offset`], and the mean of the middle of the
    /// moments, which is steadier than their median.
    pub fn seasonal_midmean(&self, horizon: usize) -> Option<f32> {
        let base = |moment: &Moment| (moment.value + moment.level) / 2.0;
        let sample = self.sample(horizon, |then, next| base(&self.now) + (next - base(then)))?;
        let median = sample.median();
        let offsets = [0.3, 0.4, 0.6, 0.7].map(|share| sample.quantile(share) - median);
        Some(median + offsets.iter().sum::<f32>() / 5.0)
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

/// The smoothed profile of the last few long cycles, read three ways: as it was, shifted to the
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
    let next = robust_mean(
        lags.clone()
            .map(|lag| history.mean(lag - horizon - radius, 2 * radius + 1)),
    )?;
    let then = robust_mean(lags.map(|lag| history.mean(lag, radius + 1)))?;
    (then > 0.0).then(|| {
        let now = history.mean(0, radius + 1);
        let growth = (now / then).powf(0.7).min(4.0);
        [next, now + (next - then), next * growth]
    })
}

/// The weighted mean of a value from each cycle, latest first. One that lies far from the others is
/// first drawn in to them (winsorised).
fn robust_mean(values: impl Iterator<Item = f32>) -> Option<f32> {
    let mut cycles = [0.0; CYCLE_WEIGHTS.len()];
    let count = cycles
        .iter_mut()
        .zip(values)
        .map(|(place, value)| *place = value)
        .count();
    let cycles = cycles[..count].iter().copied();
    let median = SmallSample::of(cycles.clone())?.median();
    let deviation = SmallSample::of(cycles.clone().map(|value| (value - median).abs()))?.median();
    let most = MOST_DEVIATIONS * deviation;
    let offsets = cycles.map(|value| (value - median).clamp(-most, most));
    let sum: f32 = offsets
        .zip(CYCLE_WEIGHTS)
        .map(|(offset, weight)| weight * offset)
        .sum();
    Some(median + sum / CYCLE_WEIGHTS[..count].iter().sum::<f32>())
}

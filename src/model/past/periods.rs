//! The cycles of a series: those of the clock, and two found by autocorrelation.

use serde::{Deserialize, Serialize};

use super::recent::RecentValues;
use super::smoothers::Smoothers;
use crate::stats::fast::{TINY, dot, ewma_rate};

/// A minute, an hour, a day and a week.
pub const CLOCK_SECONDS: [u32; 4] = [60, 3_600, 86_400, 604_800];
/// A cycle of the clock with fewer steps than this is left to the detector.
const FEWEST_STEPS: u32 = 8;
/// A short period must correlate at this many of its multiples.
const MULTIPLES: usize = 4;
/// The autocovariance's EWMA rate: slow, as a period must stand out from the noise of one product.
const RATE: f32 = 0.002;
/// A long period is looked for in at most this many means of neighbouring values.
const BLOCKS: usize = 1_024;
/// Anything shorter is left to the search for a short period.
const SHORTEST_LONG_PERIOD: usize = 24;

#[derive(Clone, Serialize, Deserialize)]
pub struct Periods {
    /// In steps: the three shortest of minute, hour, day and week that the step can resolve.
    pub clock: [Option<usize>; 3],
    /// The period of a sharp pattern, such as a scheduled job's.
    pub short: Option<usize>,
    /// The period of a slow wave.
    pub long: Option<usize>,
    /// Steps seen. The searches run at its multiples, so on overflow it goes back to a large one.
    count: u32,
    /// The covariance of steps with earlier steps, by lag.
    autocovariance: Vec<f32>,
    reach: usize,
}

impl Periods {
    /// Looks for periods of up to `reach` steps.
    pub fn new(step_seconds: u32, reach: usize) -> Self {
        let steps = CLOCK_SECONDS.into_iter().map(|cycle| cycle / step_seconds);
        let mut steps = steps.filter(|&steps| steps >= FEWEST_STEPS);
        Self {
            clock: std::array::from_fn(|_| steps.next().map(|steps| steps as usize)),
            short: None,
            long: None,
            count: 0,
            autocovariance: vec![0.0; reach / 4],
            reach,
        }
    }

    pub fn observe(&mut self, history: &RecentValues, smoothers: &Smoothers) {
        self.count = self.count.checked_add(1).unwrap_or(1 << 31);
        let per_unit = (smoothers.unit() + TINY).recip();

        // Steps are clipped, or one spike would decide the period.
        let step = |later: f32, earlier: f32| ((later - earlier) * per_unit).clamp(-2.0, 2.0);
        let latest = step(history.ago(0), history.ago(1));
        let past = history.stretch(0, self.autocovariance.len() + 1);
        let pairs = past[1..]
            .iter()
            .rev()
            .zip(past[..past.len() - 1].iter().rev());
        let rate = ewma_rate(self.count, RATE);
        for (covariance, (&later, &earlier)) in self.autocovariance.iter_mut().zip(pairs) {
            *covariance += rate * (latest * step(later, earlier) - *covariance) + TINY;
        }

        if self.count.is_multiple_of(16) {
            let comb = |period| {
                (1..=MULTIPLES)
                    .map(|k| self.autocovariance[k * period])
                    .sum()
            };
            self.short = best(2..self.autocovariance.len() / MULTIPLES, comb);
        }
        if self.count.is_multiple_of(32) {
            self.long = long_period(history.stretch(0, 3 * self.reach), self.reach);
        }
    }
}

/// The lag of the peak in the autocorrelation that stands highest above the trough before it.
fn long_period(values: &[f32], reach: usize) -> Option<usize> {
    let stride = values.len().div_ceil(BLOCKS);
    // The root keeps one surge from deciding the period.
    let blocks = values
        .rchunks_exact(stride)
        .map(|block| block.iter().sum::<f32>().sqrt());
    let mut blocks: Vec<f32> = blocks.collect();
    let count = blocks.len();
    let mean = blocks.iter().sum::<f32>() / count as f32;
    blocks.iter_mut().for_each(|block| *block -= mean);
    blocks.resize(count + 8, 0.0);

    let longest = (reach / stride).min(count * 2 / 3);
    let sums: Vec<f32> = (0..longest)
        .map(|lag| dot(&blocks, &blocks[lag..]))
        .collect();
    let lower = |trough: &mut f32, &sum: &f32| {
        *trough = trough.min(sum);
        Some(*trough)
    };
    let troughs: Vec<f32> = sums.iter().scan(f32::MAX, lower).collect();
    // Sums have fewer terms at longer lags. That favours a period over its multiples, but draws
    // the peak a little short, so means then place it.
    let rough = best(SHORTEST_LONG_PERIOD.div_ceil(stride)..longest, |lag| {
        sums[lag] - troughs[lag]
    })?;
    let near = rough..(rough + rough / 16 + 1).min(longest);
    Some(stride * best(near, |lag| sums[lag] / (count - lag) as f32)?)
}

fn best(lags: std::ops::Range<usize>, score: impl Fn(usize) -> f32) -> Option<usize> {
    let scores = lags.map(|lag| (lag, score(lag)));
    Some(scores.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_a_scheduled_job_and_a_slow_wave_in_noise() {
        let (mut history, mut smoothers) = (RecentValues::new(4_096), Smoothers::default());
        let mut periods = Periods::new(1, 512);
        let mut rng = fastrand::Rng::with_seed(1);
        for step in 0..3_000 {
            let wave = (step as f32 * std::f32::consts::TAU / 300.0).sin();
            let value = 5.0 + 2.0 * wave + f32::from(step % 17 == 0) * 2.0 + rng.f32();
            history.push(value);
            smoothers.observe(value, value, [None; 2]);
            periods.observe(&history, &smoothers);
        }
        assert_eq!(periods.clock, [Some(60), Some(3_600), Some(86_400)]);
        assert_eq!(periods.short, Some(17));
        assert!((285..315).contains(&periods.long.unwrap()));
    }
}

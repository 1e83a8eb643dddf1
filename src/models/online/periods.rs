//! The cycles of a series: those of the clock, and two found by autocorrelation.

use serde::{Deserialize, Serialize};

use super::history::History;
use super::numbers::{TINY, flushed, pace, squash};
use super::smoothers::Smoothers;

const CLOCK_SECONDS: [u32; 4] = [60, 3_600, 86_400, 604_800];
/// A cycle of the clock with fewer steps than this is left to the detector.
const FEWEST_STEPS: u32 = 8;
/// A short period must correlate at this many of its multiples.
const MULTIPLES: usize = 4;
const RATE: f32 = 0.002;

#[derive(Clone, Serialize, Deserialize)]
pub struct Periods {
    /// In steps: the three shortest of minute, hour, day and week that the step can resolve.
    pub clock: [Option<usize>; 3],
    /// The period of a jagged pattern, such as a scheduled job's.
    pub short: Option<usize>,
    /// The period of a slow swell.
    pub long: Option<usize>,
    count: u32,
    /// The covariance of steps with earlier steps, by lag.
    jagged: Vec<f32>,
    /// The covariance of the level with earlier values, by lag.
    swell: Vec<f32>,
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
            jagged: vec![0.0; reach / 4],
            swell: vec![0.0; reach],
        }
    }

    pub fn observe(&mut self, history: &History, smoothers: &Smoothers) {
        self.count = self.count.saturating_add(1);
        let per_unit = (smoothers.unit() + TINY).recip();

        // Steps are clipped, or one spike would decide the period.
        let step = |later: f32, earlier: f32| ((later - earlier) * per_unit).clamp(-2.0, 2.0);
        let latest = step(history.ago(0), history.ago(1));
        let past = history.stretch(0, self.jagged.len() + 1);
        let pairs = past[1..]
            .iter()
            .rev()
            .zip(past[..past.len() - 1].iter().rev());
        let rate = pace(self.count, RATE);
        for (covariance, (&later, &earlier)) in self.jagged.iter_mut().zip(pairs) {
            *covariance += rate * (latest * step(later, earlier) - *covariance) + TINY;
        }

        let mean = smoothers.levels[4];
        let swell = squash((smoothers.levels[1] - mean) * per_unit);
        let past = history.stretch(0, self.swell.len()).iter().rev();
        for (covariance, value) in self.swell.iter_mut().zip(past) {
            *covariance = flushed(*covariance + RATE * (swell * (value - mean) - *covariance));
        }

        if self.count.is_multiple_of(16) || self.count == u32::MAX {
            self.choose();
        }
    }

    fn choose(&mut self) {
        let comb = |period| (1..=MULTIPLES).map(|k| self.jagged[k * period]).sum();
        self.short = best(2..self.jagged.len() / MULTIPLES, comb);
        // Neighbouring values are always alike, so a period lies past the first trough.
        let trough = self.swell.iter().position(|&covariance| covariance < 0.0);
        let lags = trough.unwrap_or(0).max(24)..self.swell.len();
        self.long = best(lags, |lag| self.swell[lag]);
    }
}

fn best(lags: std::ops::Range<usize>, score: impl Fn(usize) -> f32) -> Option<usize> {
    let scores = lags.map(|lag| (lag, score(lag)));
    Some(scores.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_a_scheduled_job_and_a_swell_in_noise() {
        let (mut history, mut smoothers) = (History::new(4_096), Smoothers::default());
        let mut periods = Periods::new(1, 512);
        let mut rng = fastrand::Rng::with_seed(1);
        for step in 0..3_000 {
            let swell = (step as f32 * std::f32::consts::TAU / 300.0).sin();
            let value = 5.0 + 2.0 * swell + f32::from(step % 17 == 0) * 2.0 + rng.f32();
            history.push(value);
            smoothers.observe(value, value, [None; 2]);
            periods.observe(&history, &smoothers);
        }
        assert_eq!(periods.clock, [Some(60), Some(3_600), Some(86_400)]);
        assert_eq!(periods.short, Some(17));
        assert!((285..315).contains(&periods.long.unwrap()));
    }
}

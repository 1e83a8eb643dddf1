//! Whether a metric's clock is in another time zone than a log's, by cross-correlation.

use std::collections::BTreeMap;

use crate::stats::mean;
use crate::types::Timestamp;

/// No zone is further from UTC.
pub const LARGEST_OFFSET_SECONDS: i64 = 14 * 3600;
/// Every zone's offset is a multiple of this.
const ZONE_STEP_SECONDS: i64 = 900;
/// Two weeks of minutes settle the matter.
const MOST_STEPS: usize = 20_160;
const FEWEST_STEPS: usize = 24;
/// Below this correlation, two curves could follow different daily cycles.
const SAME_CURVE: f64 = 0.9;
/// A correlation of this many standard errors is not found by chance among the offsets tried.
const SURE_ERRORS: f64 = 6.0;

/// How well the metric follows the requests at one offset.
#[derive(Clone, Copy, Default)]
struct OffsetFit {
    steps: usize,
    /// The correlation of their values, and of their changes from step to step.
    levels: f64,
    changes: f64,
}

/// By how many seconds the metric's times are ahead of the log's, if they clearly are.
///
/// Both are in order, with a value for each step of `step_seconds`.
pub fn seconds_ahead(
    metric: impl IntoIterator<Item = (Timestamp, f64)>,
    requests: impl IntoIterator<Item = (Timestamp, f64)>,
    step_seconds: u32,
) -> Option<i64> {
    let width = step_seconds.max(60);
    let (metric, requests) = (means(metric, width), means(requests, width));
    let fit = |offset: i64| {
        let beside = |(start, &value): (&Timestamp, &f64)| {
            let start = start.plus_seconds(-offset).floor(width);
            Some((value, *requests.get(&start)?))
        };
        let pairs = metric.iter().filter_map(beside).take(MOST_STEPS);
        OffsetFit::of(&Vec::from_iter(pairs))
    };
    let zone_step = ZONE_STEP_SECONDS.max(width.into());
    let reach = LARGEST_OFFSET_SECONDS / zone_step;
    let offsets = (-reach..=reach).map(|steps| steps * zone_step);
    let mut fits: Vec<_> = offsets.map(|offset| (offset, fit(offset))).collect();
    // A small overlap lines up by chance.
    let most = fits.iter().map(|(_, fit)| fit.steps).max()?;
    fits.retain(|(_, fit)| fit.steps >= FEWEST_STEPS.max(most / 2));
    let own = fit(0);
    let best_by = |score: fn(&OffsetFit) -> f64| {
        let fits = fits.iter().copied();
        fits.max_by(|a, b| score(&a.1).total_cmp(&score(&b.1)))
    };
    let (offset, best) = best_by(|fit| fit.changes)?;
    let is_sure = |fit: OffsetFit| fit.changes * (fit.steps as f64).sqrt() > SURE_ERRORS;
    if is_sure(best) {
        return (best.changes > 2.0 * own.changes).then_some(offset);
    }
    let (offset, best) = best_by(|fit| fit.levels)?;
    let unexplained = |fit: OffsetFit| 1.0 - fit.levels.max(0.0).powi(2);
    (best.levels > SAME_CURVE && 3.0 * unexplained(best) < unexplained(own)).then_some(offset)
}

impl OffsetFit {
    fn of(pairs: &[(f64, f64)]) -> Self {
        let change = |two: &[(f64, f64)]| (two[1].0 - two[0].0, two[1].1 - two[0].1);
        Self {
            steps: pairs.len(),
            levels: correlation(pairs),
            changes: correlation(&Vec::from_iter(pairs.windows(2).map(change))),
        }
    }
}

fn means(
    values: impl IntoIterator<Item = (Timestamp, f64)>,
    width: u32,
) -> BTreeMap<Timestamp, f64> {
    let mut sums = BTreeMap::<_, (f64, f64)>::new();
    for (time, value) in values {
        let (sum, count) = sums.entry(time.floor(width)).or_default();
        *sum += value;
        *count += 1.0;
    }
    let sums = sums.into_iter();
    sums.map(|(start, (sum, count))| (start, sum / count))
        .collect()
}

/// Pearson's; zero where either side is constant.
fn correlation(pairs: &[(f64, f64)]) -> f64 {
    let mean_of = |term: &dyn Fn(f64, f64) -> f64| {
        mean(pairs.iter().map(|&(a, b)| term(a, b))).unwrap_or(0.0)
    };
    let (x, y) = (mean_of(&|a, _| a), mean_of(&|_, b| b));
    let spreads = mean_of(&|a, _| (a - x).powi(2)) * mean_of(&|_, b| (b - y).powi(2));
    match spreads > 0.0 {
        true => mean_of(&|a, b| (a - x) * (b - y)) / spreads.sqrt(),
        false => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A day of minutes. The CPU has the requests' daily cycle, and this share of their noise.
    fn found(offset: i64, shared_noise: f64, nightly_job: f64) -> Option<i64> {
        let mut rng = fastrand::Rng::with_seed(offset.unsigned_abs());
        let (mut requests, mut cpu) = (Vec::new(), Vec::new());
        for minute in 0..1440 {
            let time = Timestamp::from_seconds(1_768_435_200 + minute * 60);
            let cycle = 2.0 - (minute as f64 / 1440.0 * std::f64::consts::TAU).cos();
            let noise = rng.f64() * 0.3;
            let job = nightly_job * f64::from((120..240).contains(&minute));
            requests.push((time, 100.0 * (cycle + noise)));
            let used = cycle + shared_noise * noise + rng.f64() * 0.1 + job;
            cpu.push((time.plus_seconds(offset), used));
        }
        seconds_ahead(cpu, requests, 60)
    }

    #[test]
    fn another_zone_is_named_and_the_same_one_is_let_be() {
        for offset in [3600, -5 * 3600, 19_800] {
            assert_eq!(found(offset, 1.0, 0.0), Some(offset));
        }
        assert_eq!(found(7200, 0.0, 0.0), Some(7200));
        for (shared_noise, nightly_job) in [(1.0, 0.0), (0.0, 0.0), (1.0, 5.0), (0.0, 5.0)] {
            assert_eq!(found(0, shared_noise, nightly_job), None);
        }
    }
}

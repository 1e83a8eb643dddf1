//! How fast a service's daily peak grows, and when it will reach capacity.
//!
//! A line and an exponential are fitted to each day's busiest hour by least squares, with a factor
//! for each weekday. Odd days are found with the Theil–Sen estimator and left out. The errors of
//! neighbouring days are taken to be an AR(1) process, which widens every range.

use crate::stats::{mean, median};
use crate::types::Timestamp;

/// Older growth says little of the coming months.
pub const SECONDS_USED: u32 = 16 * WEEK as u32 * DAY as u32;
/// With fewer days, a trend cannot be told from the weekly cycle.
pub const FEWEST_DAYS: usize = 2 * WEEK;
/// No date is given beyond this many days ahead.
pub const FURTHEST_DAYS: usize = 730;

const DAY: i64 = 86_400;
const HOUR: i64 = 3_600;
const WEEK: usize = 7;
/// A day with less of its steps known may have lost its peak.
const LEAST_COVERAGE: f64 = 0.75;
/// A day this many standard deviations from the trend had an outage or a surge.
const ODD_DEVIATIONS: f64 = 4.0;
/// The standard deviation of a normal distribution, in median absolute deviations.
const DEVIATIONS_PER_MAD: f64 = 1.4826;
/// A slope of fewer standard errors may be chance. It is high because traffic wanders.
const SURE_ERRORS: f64 = 4.0;
/// A change of less than this share over all the days is no trend, however sure.
const LEAST_CHANGE: f64 = 0.02;
/// The half-width of the range in standard errors: about 90% for the few days that there may be.
const RANGE_ERRORS: f64 = 1.8;
/// One step of the level that leaves less than this share of a trend's error is no growth.
const STEP_ADVANTAGE: f64 = 0.5;
/// A curve is ruled out by this much less log-likelihood than the other has.
const CURVE_EVIDENCE: f64 = 4.0;
/// Past this autocorrelation, the few days that there are cannot measure it.
const MOST_AUTOCORRELATION: f64 = 0.9;

/// The trend of the daily peak.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Growth {
    /// The change in a week, as a share of today's peak. It is negative in a decline.
    pub per_week: f64,
    /// What the trend gives today for the busiest hour of the busiest weekday.
    pub peak: f64,
    /// How many days it rests on.
    pub days: usize,
    /// `None` without a capacity, or if that lasts beyond [`FURTHEST_DAYS`].
    pub runs_out: Option<RunsOut>,
}

/// When the daily peak first reaches capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RunsOut {
    pub at: Timestamp,
    pub earliest: Timestamp,
    /// `None` if capacity may last beyond [`FURTHEST_DAYS`].
    pub latest: Option<Timestamp>,
}

/// Why there is no [`Growth`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoTrend {
    #[error("a trend needs {FEWEST_DAYS} whole days of history, and there are {days}")]
    TooShort { days: usize },
    #[error("no trend can be told from the daily peaks of the last {days} days")]
    Flat { days: usize },
}

/// One day's busiest hour.
#[derive(Clone, Copy)]
struct DailyPeak {
    /// 0 is the last 24 hours, and earlier days are negative.
    day: i64,
    value: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Curve {
    Linear,
    Exponential,
}

/// A curve through the peaks. Its figures are logarithms if it is exponential.
struct TrendFit {
    curve: Curve,
    /// What each weekday's peak is, as a multiple of the curve.
    weekdays: [f64; WEEK],
    /// The curve's value on the mean day, and its slope, each with its standard error.
    middle_day: f64,
    level: (f64, f64),
    slope: (f64, f64),
    /// The sum of the squared logarithmic errors, and how many independent days they are worth.
    error: f64,
    independent_days: f64,
}

impl Growth {
    /// `points` are a target's means in time order, at steps from a minute to a day.
    pub fn of(
        points: impl IntoIterator<Item = (Timestamp, f64)>,
        capacity: Option<f64>,
    ) -> Result<Self, NoTrend> {
        let known = points.into_iter().filter(|point| point.1.is_finite());
        let points: Vec<_> = known.map(|(time, value)| (time.seconds(), value)).collect();
        let days = DailyPeaks::of(&points).ok_or(NoTrend::TooShort { days: 0 })?;
        // The first and the last day may be cut short.
        let spanned = (days.end - points[0].0 + DAY / 2) / DAY;
        let count = (days.peaks.len() + 2).min(spanned as usize);
        if count < FEWEST_DAYS {
            return Err(NoTrend::TooShort { days: count });
        }
        let peaks = without_odd_days(&days.peaks);
        let fits = trend(&peaks).ok_or(NoTrend::Flat { days: count })?;
        let likeliest = &fits[0];
        let today = likeliest.at(0.0, 0.0).max(f64::MIN_POSITIVE);
        let runs_out = capacity.filter(|_| likeliest.slope.0 > 0.0);
        Ok(Self {
            per_week: likeliest.at(WEEK as f64, 0.0) / today - 1.0,
            peak: today * likeliest.weekdays.into_iter().fold(0.0, f64::max),
            days: count,
            runs_out: runs_out.and_then(|capacity| days.runs_out(&fits, capacity)),
        })
    }
}

/// The history, cut into days that each hold one whole peak.
struct DailyPeaks {
    peaks: Vec<DailyPeak>,
    /// The usual time of day 0's peak, and the end of the history, in Unix seconds.
    peak_time: i64,
    end: i64,
    /// The value at the usual time of the peak, over the day's busiest hour. Noise lifts that hour,
    /// and it flattens a sharp peak, so the truth lies between the two.
    usual_share: f64,
}

impl DailyPeaks {
    fn of(points: &[(i64, f64)]) -> Option<Self> {
        let gaps = points.windows(2).map(|pair| (pair[1].0 - pair[0].0) as f64);
        let step = (median(gaps)? as i64).clamp(1, DAY);
        let end = points.last()?.0 + step;
        let points = &points[points.partition_point(|p| p.0 < end - i64::from(SECONDS_USED))..];

        // A day is centred on the usual peak. The last counts once that is three hours past.
        let width = step.max(HOUR / 4);
        let time_of_day = usual_peak(points, width)?;
        let settled = end - width.max(3 * HOUR);
        let peak_time = settled - (settled - time_of_day).rem_euclid(DAY);
        let day_of = |time: i64| (time - peak_time + DAY / 2).div_euclid(DAY);
        let (mut peaks, mut shares) = (Vec::new(), Vec::new());
        for steps in points.chunk_by(|a, b| day_of(a.0) == day_of(b.0)) {
            let day = day_of(steps[0].0);
            let usual = peak_time + day * DAY;
            let at_usual = steps
                .iter()
                .filter(|p| (usual..usual + width).contains(&p.0));
            let at_usual = mean(at_usual.map(|point| point.1));
            let passed = (end - (usual - DAY / 2)).min(DAY);
            let is_covered = (steps.len() as i64 * step) as f64 >= LEAST_COVERAGE * passed as f64;
            let hours = steps.windows(((HOUR / step) as usize).max(1));
            let hours = hours.filter_map(|hour| mean(hour.iter().map(|point| point.1)));
            let value = hours.fold(0.0, f64::max);
            if let Some(at_usual) = at_usual.filter(|_| day <= 0 && is_covered && value > 0.0) {
                peaks.push(DailyPeak { day, value });
                shares.push(at_usual / value);
            }
        }
        Some(Self {
            peaks,
            peak_time,
            end,
            usual_share: median(shares).unwrap_or(1.0),
        })
    }

    fn runs_out(&self, fits: &[TrendFit], capacity: f64) -> Option<RunsOut> {
        // A peak that wanders is no lower for missing its usual time.
        let share = self.usual_share.max(0.9);
        let first_day = |fit: &TrendFit, errors: f64, share: f64| {
            let peak = |day: i64| fit.at(day as f64, errors) * fit.weekdays[weekday(day)] * share;
            (0..=FURTHEST_DAYS as i64).find(|&day| peak(day) >= capacity)
        };
        let time = |day: i64, seconds: i64| {
            Timestamp::from_seconds((self.peak_time + day * DAY + seconds).max(self.end))
        };
        let early = |fit| first_day(fit, RANGE_ERRORS, share.max(1.0));
        let late = |fit| first_day(fit, -RANGE_ERRORS, share.min(1.0));
        let latest = fits.iter().map(late).collect::<Option<Vec<_>>>();
        let latest = latest.and_then(|days| days.into_iter().max());
        Some(RunsOut {
            at: time(first_day(&fits[0], 0.0, share.sqrt())?, 0),
            // The trend passes capacity at some time between two peaks.
            earliest: time(fits.iter().filter_map(early).min()?, -DAY),
            latest: latest.map(|day| time(day, DAY / 2)),
        })
    }
}

/// The second of the UTC day that starts the step, `width` wide, whose median is highest.
fn usual_peak(points: &[(i64, f64)], width: i64) -> Option<i64> {
    let mut by_step = std::collections::BTreeMap::<i64, Vec<f64>>::new();
    let origin = points.first()?.0.rem_euclid(width);
    // Each value is taken over its day's mean, so that growth does not decide the median.
    for day in points.chunk_by(|a, b| a.0.div_euclid(DAY) == b.0.div_euclid(DAY)) {
        let level = mean(day.iter().map(|point| point.1))?;
        for &(time, value) in day.iter().filter(|_| level > 0.0) {
            let slot = (time - origin).rem_euclid(DAY) / width;
            by_step.entry(slot).or_default().push(value / level);
        }
    }
    let medians = by_step.into_iter();
    let medians = medians.filter_map(|(slot, values)| Some((slot, median(values)?)));
    let (slot, _) = medians.max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(origin + slot * width)
}

fn weekday(day: i64) -> usize {
    day.rem_euclid(WEEK as i64) as usize
}

fn without_odd_days(peaks: &[DailyPeak]) -> Vec<DailyPeak> {
    // Days that are whole weeks apart differ by the trend alone.
    let slopes = peaks.iter().flat_map(|a| {
        let later = move |b: &&DailyPeak| b.day > a.day && weekday(b.day) == weekday(a.day);
        let slope = move |b: &DailyPeak| (b.value / a.value).ln() / (b.day - a.day) as f64;
        peaks.iter().filter(later).map(slope)
    });
    let slope = median(slopes).unwrap_or(0.0);
    let level = |peak: &DailyPeak| peak.value.ln() - slope * peak.day as f64;
    // Each is judged by the same weekday's others within a month, which allows for a bend.
    let error = |peak: &DailyPeak| {
        let is_like = |other: &&DailyPeak| {
            let apart = (other.day - peak.day).abs();
            weekday(apart) == 0 && (1..=4 * WEEK as i64).contains(&apart)
        };
        let others = peaks.iter().filter(is_like);
        let distances = Vec::from_iter(others.map(|other| (level(peak) - level(other)).abs()));
        let nearest = distances.iter().copied().min_by(f64::total_cmp);
        nearest.zip(median(distances))
    };
    let errors: Vec<_> = peaks.iter().map(error).collect();
    let usual = median(errors.iter().flatten().map(|error| error.1)).unwrap_or(0.0);
    let limit = (ODD_DEVIATIONS * DEVIATIONS_PER_MAD * usual / 2f64.sqrt()).max(LEAST_CHANGE);
    // A day is odd only if it is far from every one of them.
    let is_usual = |(_, error): &(&DailyPeak, Option<(f64, f64)>)| {
        error.is_none_or(|(nearest, _)| nearest <= limit)
    };
    let judged = peaks.iter().zip(errors);
    judged.filter(is_usual).map(|(peak, _)| *peak).collect()
}

/// The curves that the peaks allow, the likeliest first. `None` if they show no trend.
fn trend(peaks: &[DailyPeak]) -> Option<Vec<TrendFit>> {
    let weekdays = weekday_factors(peaks)?;
    let fit = |curve| TrendFit::new(curve, peaks, weekdays);
    let mut fits = vec![fit(Curve::Exponential), fit(Curve::Linear)];
    let (slope, error) = fits[0].slope;
    fits.sort_by(|a, b| a.error.total_cmp(&b.error));
    let (least, days) = (fits[0].error, fits[0].independent_days);
    if let Some((after, _)) = best_step(peaks).filter(|step| step.1 < STEP_ADVANTAGE * least) {
        return (peaks.len() - after >= FEWEST_DAYS).then(|| trend(&peaks[after..]))?;
    }
    fits.retain(|fit| fit.error <= least * (2.0 * CURVE_EVIDENCE / days).exp());
    let change = slope.abs() * (peaks[peaks.len() - 1].day - peaks[0].day) as f64;
    (slope.abs() > SURE_ERRORS * error && change > LEAST_CHANGE).then_some(fits)
}

/// A regression of the peaks' logarithms on one variable, with a level for each weekday.
struct WeekdayRegression {
    levels: [Option<f64>; WEEK],
    /// The sum of the squared errors.
    error: f64,
}

impl WeekdayRegression {
    fn on(peaks: &[DailyPeak], variable: impl Fn(i64) -> f64) -> Self {
        let means: [_; WEEK] = std::array::from_fn(|wanted| {
            let days = || peaks.iter().filter(|peak| weekday(peak.day) == wanted);
            mean(days().map(|peak| variable(peak.day))).zip(mean(days().map(|p| p.value.ln())))
        });
        let (mut xx, mut xy, mut yy) = (0.0, 0.0, 0.0);
        for peak in peaks {
            let (x, y) = means[weekday(peak.day)].unwrap_or_default();
            let (x, y) = (variable(peak.day) - x, peak.value.ln() - y);
            (xx, xy, yy) = (xx + x * x, xy + x * y, yy + y * y);
        }
        let slope = if xx > 0.0 { xy / xx } else { 0.0 };
        Self {
            levels: means.map(|means| means.map(|(x, y)| y - slope * x)),
            error: (yy - slope * xy).max(0.0),
        }
    }
}

/// They are drawn towards 1 as far as noise could explain them, or the highest would be too high.
fn weekday_factors(peaks: &[DailyPeak]) -> Option<[f64; WEEK]> {
    let freedom = peaks.len().checked_sub(WEEK + 1).filter(|&n| n >= 3)?;
    let WeekdayRegression { levels, error } = WeekdayRegression::on(peaks, |day| day as f64);
    let known = || levels.into_iter().flatten();
    let middle = mean(known())?;
    let spread = mean(known().map(|level| (level - middle).powi(2)))?;
    let noise = error / freedom as f64 * (WEEK - 1) as f64 / peaks.len() as f64;
    let kept = if spread > noise {
        1.0 - noise / spread
    } else {
        0.0
    };
    Some(levels.map(|level| level.map_or(1.0, |level| (kept * (level - middle)).exp())))
}

/// Where one step of the level fits best: the index of the first day after it, and the error left.
fn best_step(peaks: &[DailyPeak]) -> Option<(usize, f64)> {
    let step = |after: usize| {
        let is_after = |day| f64::from(day >= peaks[after].day);
        (after, WeekdayRegression::on(peaks, is_after).error)
    };
    let steps = (1..peaks.len()).map(step);
    steps.min_by(|a, b| a.1.total_cmp(&b.1))
}

impl TrendFit {
    fn new(curve: Curve, peaks: &[DailyPeak], weekdays: [f64; WEEK]) -> Self {
        let plain = |peak: &DailyPeak| peak.value / weekdays[weekday(peak.day)];
        let rows = peaks.iter().map(|peak| match curve {
            Curve::Linear => (peak.day as f64, plain(peak)),
            Curve::Exponential => (peak.day as f64, plain(peak).ln()),
        });
        let rows: Vec<(f64, f64)> = rows.collect();
        let count = rows.len() as f64;
        let sum = |term: &dyn Fn(f64, f64) -> f64| rows.iter().map(|r| term(r.0, r.1)).sum::<f64>();
        let (middle_day, level) = (sum(&|x, _| x) / count, sum(&|_, y| y) / count);
        let spread = sum(&|x, _| (x - middle_day).powi(2));
        let slope = sum(&|x, y| (x - middle_day) * (y - level)) / spread;
        let errors = rows
            .iter()
            .map(|(x, y)| y - level - slope * (x - middle_day));
        let errors: Vec<f64> = errors.collect();
        let squares: f64 = errors.iter().map(|error| error * error).sum();
        let lagged: f64 = errors.windows(2).map(|pair| pair[0] * pair[1]).sum();
        // Measured around a fitted line, the autocorrelation comes out too low by about this much.
        let measured = lagged / squares.max(f64::MIN_POSITIVE);
        let autocorrelation = measured + (2.0 + 4.0 * measured) / count;
        let autocorrelation = autocorrelation.clamp(0.0, MOST_AUTOCORRELATION);
        let inflation = (1.0 + autocorrelation) / (1.0 - autocorrelation);
        let variance = inflation * squares / (count - (WEEK + 1) as f64);
        let mut fit = Self {
            curve,
            weekdays,
            middle_day,
            // The busiest weekday's factor rests on a seventh of the days.
            level: (
                level,
                (variance / count * (1.0 + WEEK as f64 / inflation)).sqrt(),
            ),
            slope: (slope, (variance / spread).sqrt()),
            error: 0.0,
            independent_days: count / inflation,
        };
        let miss = |peak| plain(peak) / fit.at(peak.day as f64, 0.0).max(f64::MIN_POSITIVE);
        fit.error = peaks.iter().map(|peak| miss(peak).ln().powi(2)).sum();
        fit
    }

    /// The curve on a day, moved by so many of its standard errors.
    fn at(&self, day: f64, errors: f64) -> f64 {
        let days = day - self.middle_day;
        let error = self.level.1.hypot(self.slope.1 * days);
        let value = self.level.0 + self.slope.0 * days + errors * error;
        match self.curve {
            Curve::Linear => value,
            Curve::Exponential => value.exp(),
        }
    }
}

#[cfg(test)]
mod tests;

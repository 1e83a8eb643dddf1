//! One metric's values on a regular grid, and the windows that they make.

use anyhow::{Result, bail, ensure};

use super::sequence::check_length;
use crate::stats::Measurements;
use crate::types::{Cpu, Timestamp, Window};

/// A gap of up to this many steps becomes windows of which nothing is known. A longer one is a jump.
const MAX_FILLED_STEPS: i64 = 120;
/// Up to this share of negative values are faults of measurement. More are a convention.
const STRAY_NEGATIVE_SHARE: f64 = 0.05;
/// A load that rises this often also falls now and then.
const FEWEST_COUNTER_RISES: usize = 20;
/// A counter falls only when its process restarts: at most once in this many rises.
const RISES_PER_RESET: usize = 50;

/// What a metric's numbers stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum MetricKind {
    /// A rate or a load, taken as it is
    Level,
    /// A running total, whose rise per second is taken
    Counter,
    /// What each step held, which is divided by its seconds
    Count,
}

/// A time and its value, which is `None` in a gap.
pub type Reading = (Timestamp, Option<f64>);

/// A metric from a CSV file or from Prometheus.
pub struct MetricSeries {
    /// The column, or the query.
    pub name: String,
    pub is_percent: bool,
    /// Whether its times name no zone, and were taken for UTC.
    pub is_zone_assumed: bool,
    pub step_seconds: u32,
    /// How many negative values were taken for gaps.
    pub negatives: usize,
    /// Each step's start and mean, in order. Never empty.
    points: Vec<(Timestamp, f64)>,
}

impl MetricSeries {
    /// `readings` are in order, and meant to be `step` seconds apart. Without a `kind` they are a
    /// level, and are refused if they look like a counter.
    pub fn new(
        name: String,
        readings: impl IntoIterator<Item = Reading>,
        step: f64,
        kind: Option<MetricKind>,
    ) -> Result<Self> {
        let mut readings = readings.into_iter().peekable();
        let first = readings.peek().map(|reading| reading.0).unwrap_or_default();
        let known = readings.filter_map(|(time, value)| Some((time, value?)));
        let mut rows: Vec<_> = known.collect();
        let negatives = drop_negatives(&name, &mut rows)?;
        match kind {
            None if is_counter(&name, &rows) => bail!(
                "{name:?} only ever rises, like a cumulative counter: --kind counter takes its rate, and --kind level takes it as it is"
            ),
            None | Some(MetricKind::Level) => {}
            Some(MetricKind::Counter) => rows = rates(&rows),
            Some(MetricKind::Count) => rows.iter_mut().for_each(|row| row.1 /= step),
        }
        ensure!(!rows.is_empty(), "{name:?} has no values");
        Ok(Self {
            name,
            is_percent: false,
            is_zone_assumed: false,
            step_seconds: step.round().max(1.0) as u32,
            negatives,
            points: on_grid(&rows, first, step),
        })
    }

    /// Each step's start and mean, in order.
    pub fn points(&self) -> &[(Timestamp, f64)] {
        &self.points
    }

    pub fn highest(&self) -> f64 {
        self.points.iter().map(|point| point.1).fold(0.0, f64::max)
    }

    /// From the first step's start to the last one's end.
    pub fn span(&self) -> (Timestamp, Timestamp) {
        let last = self.points[self.points.len() - 1].0;
        (
            self.points[0].0,
            last.plus_seconds(self.step_seconds.into()),
        )
    }

    /// Windows that hold only the values, as `cpu`. They start at `origin` plus multiples of their width.
    pub fn windows(&self, origin: Timestamp, seconds: u32, capacity: f32) -> Result<Vec<Window>> {
        let (step, width) = (i64::from(self.step_seconds), i64::from(seconds));
        let slot = |second: i64| (second - origin.seconds()).div_euclid(width);
        let mut timeline = Measurements::default();
        let mut slots = Vec::new();
        for &(time, value) in &self.points {
            timeline.push(time, time.plus_seconds(step), value);
            let (first, last) = (slot(time.seconds()), slot(time.seconds() + step - 1));
            let next = slots
                .last()
                .map(|slot| slot + 1)
                .filter(|next| first - next <= MAX_FILLED_STEPS);
            let from = next.unwrap_or(first);
            let length = slots.len() + (last + 1 - from).max(0) as usize;
            let held = length.min(self.points.len());
            check_length(held, length - held)?;
            slots.extend(from..=last);
        }
        let window = |slot: i64| {
            let start = origin.plus_seconds(slot * width);
            let cpu = timeline
                .mean(start, seconds)
                .map(|(used, measured)| Cpu::new(used as f32, capacity, measured));
            Window {
                cpu,
                ..Window::unknown(start, seconds)
            }
        };
        Ok(slots.into_iter().map(window).collect())
    }

    /// The series' windows, filled with what a log says of them.
    pub fn join(
        &self,
        logged: impl IntoIterator<Item = Window>,
        seconds: u32,
        capacity: f32,
    ) -> Result<Vec<Window>> {
        let mut windows = self.windows(Timestamp::default(), seconds, capacity)?;
        for logged in logged {
            if let Ok(index) = windows.binary_search_by_key(&logged.start, |window| window.start) {
                windows[index] = Window {
                    cpu: windows[index].cpu,
                    ..logged
                };
            }
        }
        Ok(windows)
    }
}

/// No load is below zero. Returns how many values were.
fn drop_negatives(name: &str, rows: &mut Vec<(Timestamp, f64)>) -> Result<usize> {
    let before = rows.len();
    rows.retain(|row| row.1 >= 0.0);
    let negatives = before - rows.len();
    ensure!(
        negatives as f64 <= STRAY_NEGATIVE_SHARE * before as f64,
        "{name:?} is negative in {negatives} of {before} rows, which no load is. If it is drawn below the axis, as Netdata's writes are, put a minus before the --column or --query"
    );
    Ok(negatives)
}

fn is_counter(name: &str, rows: &[(Timestamp, f64)]) -> bool {
    let changes = || rows.windows(2).map(|pair| pair[1].1 - pair[0].1);
    let rises = || changes().filter(|&change| change > 0.0);
    let resets = changes().filter(|&change| change < 0.0).count();
    // A ramp rises by the same amount each time, and a count of real events does not.
    let is_ramp = rises().fold(0.0, f64::max) <= 1.01 * rises().fold(f64::MAX, f64::min);
    rises().count() >= FEWEST_COUNTER_RISES.max(resets * RISES_PER_RESET)
        && (!is_ramp || name.ends_with("_total"))
}

/// A counter's rise per second after each row. What it counted across a reset is unknown.
fn rates(rows: &[(Timestamp, f64)]) -> Vec<(Timestamp, f64)> {
    let rate = |pair: &[(Timestamp, f64)]| {
        let (rise, seconds) = (pair[1].1 - pair[0].1, pair[1].0.seconds_since(pair[0].0));
        (rise >= 0.0 && seconds > 0.0).then(|| (pair[0].0, rise / seconds))
    };
    rows.windows(2).filter_map(rate).collect()
}

/// The seconds at which rows were meant to come, given their times in order.
pub fn typical_step(times: &[Timestamp]) -> f64 {
    let steps = times.windows(2).map(|pair| pair[1].seconds_since(pair[0]));
    let mut steps: Vec<f64> = steps
        .filter(|&step| step > 0.0)
        .map(without_jitter)
        .collect();
    steps.sort_unstable_by(f64::total_cmp);
    // Extra rows between the regular ones shift the median, but not the commonest step.
    let runs = steps
        .chunk_by(|a, b| a == b)
        .filter(|run| run.len() > 1 && run.len() * 4 >= steps.len());
    let regular = runs
        .min_by_key(|run| std::cmp::Reverse(run.len()))
        .map(|run| run[0]);
    regular
        .or(steps.get(steps.len().saturating_sub(1) / 2).copied())
        .unwrap_or(1.0)
}

fn without_jitter(step: f64) -> f64 {
    let round = [60.0, 5.0, 1.0].map(|unit| (step / unit).round() * unit);
    round
        .into_iter()
        .find(|round| (round - step).abs() <= 0.03 * step)
        .unwrap_or(step)
}

/// A ceiling for values in unknown units: 1 for fractions, 100 for percentages, else the highest.
pub fn infer_capacity(highest: f64, is_percent: bool) -> f32 {
    // Accounting overshoots a little, and a boosted clock more.
    let capacity = if is_percent || (16.0..=110.0).contains(&highest) {
        (highest / 100.0 - 0.25).ceil().max(1.0) * 100.0
    } else if highest <= 1.1 {
        1.0
    } else {
        highest.ceil()
    };
    capacity as f32
}

/// Rows go to the nearest step, so that jitter opens no gaps. Those that share a step are averaged.
fn on_grid(rows: &[(Timestamp, f64)], first: Timestamp, step: f64) -> Vec<(Timestamp, f64)> {
    let (origin, width) = (first.floor(1), step.round().max(1.0));
    let start = |time: Timestamp| {
        let slot = match step < 0.75 {
            true => time.seconds_since(origin).floor(),
            false => (time.seconds_since(first) / width).round(),
        };
        origin.plus_seconds((slot * width) as i64)
    };
    let point = |rows: &[(Timestamp, f64)]| {
        let sum: f64 = rows.iter().map(|row| row.1).sum();
        (start(rows[0].0), sum / rows.len() as f64)
    };
    rows.chunk_by(|a, b| start(a.0) == start(b.0))
        .map(point)
        .collect()
}

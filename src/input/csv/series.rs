//! A column's values on a regular grid, and the windows that they make.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

use super::CsvLayout;
use crate::stats::Measurements;
use crate::types::{Cpu, Timestamp, Window};

/// A gap of up to this many steps becomes windows of which nothing is known. A longer one is a jump.
const MAX_FILLED_STEPS: i64 = 120;

pub struct CsvSeries {
    pub column: String,
    pub is_percent: bool,
    pub step_seconds: u32,
    /// Each step's start and mean, in order. Never empty.
    points: Vec<(Timestamp, f64)>,
}

impl CsvSeries {
    /// `row_seconds` is the step of a file that has no times.
    pub fn parse(text: &str, column: Option<&str>, row_seconds: Option<u32>) -> Result<Self> {
        let layout = CsvLayout::detect(text, column)?;
        if !layout.has_times() && row_seconds.is_none() {
            bail!(
                "it has no column of times; name one `timestamp`, or give the seconds between rows with --window"
            );
        }
        let (mut times, mut rows) = (Vec::new(), Vec::new());
        for (index, (position, row)) in layout.rows(&text[layout.data_start..]).enumerate() {
            let row = row.with_context(|| {
                format!("line {}", line_number(text, layout.data_start + position))
            })?;
            let nominal =
                Timestamp::from_seconds(index as i64 * i64::from(row_seconds.unwrap_or(1)));
            let time = row.time.unwrap_or(nominal);
            times.push(time);
            rows.extend(row.value.map(|value| (time, value)));
        }
        ensure!(!rows.is_empty(), "column {:?} has no values", layout.column);
        times.sort_unstable();
        let step = typical_step(&times);
        Ok(Self {
            column: layout.column,
            is_percent: layout.is_percent,
            step_seconds: step.round().max(1.0) as u32,
            points: on_grid(&rows, times[0], step),
        })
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
    pub fn windows(&self, origin: Timestamp, seconds: u32, capacity: f32) -> Vec<Window> {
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
            slots.extend(next.unwrap_or(first)..=last);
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
        slots.into_iter().map(window).collect()
    }

    /// The series' windows, filled with what a log says of them. The log's windows are in order.
    pub fn join(&self, logged: Vec<Window>, seconds: u32, capacity: f32) -> Result<Vec<Window>> {
        let log_span = logged
            .first()
            .zip(logged.last())
            .map(|(first, last)| (first.start, last.end()));
        let (log_start, log_end) = log_span.context("the log has no requests")?;
        let (start, end) = self.span();
        ensure!(
            start < log_end && log_start < end,
            "the metrics run from {start} to {end}, but the log from {log_start} to {log_end}; times without a zone are read as UTC"
        );
        let mut windows = self.windows(Timestamp::default(), seconds, capacity);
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
    let mut slots: BTreeMap<i64, (f64, f64)> = BTreeMap::new();
    for &(time, value) in rows {
        let slot = match step < 0.75 {
            true => time.seconds_since(origin).floor(),
            false => (time.seconds_since(first) / width).round(),
        };
        let (sum, count) = slots.entry((slot * width) as i64).or_default();
        *sum += value;
        *count += 1.0;
    }
    let points = slots.into_iter();
    points
        .map(|(seconds, (sum, count))| (origin.plus_seconds(seconds), sum / count))
        .collect()
}

/// The line of the row that follows a position, whatever the line ends.
fn line_number(text: &str, position: usize) -> usize {
    let before = &text[..text.len() - text[position..].trim_start_matches(['\r', '\n']).len()];
    before.matches(['\r', '\n']).count() - before.matches("\r\n").count() + 1
}

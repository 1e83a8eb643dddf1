//! The input of the commands that learn from the past: logs with metrics, a bare series, or an
//! aggregator's history.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;

use super::history_args::HistoryArgs;
use super::log_args::LogArgs;
use super::output;
use crate::input::csv::{CsvSeries, infer_capacity};
use crate::input::logs::{self, read_logs};
use crate::input::widen_if_sparse;
use crate::types::Window;

const MAX_CSV_BYTES: u64 = 512 << 20;
/// More nodes of one group teach a model little that is new.
const MAX_NODES: usize = 8;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Input", group(ArgGroup::new("input").required(true)))]
pub struct InputArgs {
    /// Logs or globs of one service: plain, .gz, .zst, or - for standard input
    #[arg(long = "log", value_name = "LOG", num_args = 1.., group = "input")]
    pub logs: Vec<PathBuf>,
    /// A CSV file with the CPU that served those logs. Only its time range is used
    #[arg(long, value_name = "CSV", conflicts_with = "series")]
    pub metrics: Option<PathBuf>,
    /// A CSV file of times and values, to be used without a log
    #[arg(long, value_name = "CSV", group = "input")]
    pub series: Option<PathBuf>,
    /// The CSV's column [default: cpu, or the only one]
    #[arg(long, value_name = "NAME")]
    pub column: Option<String>,
    /// The ceiling of that column, in its own units [default: inferred from the values]
    #[arg(long, value_name = "VALUE", value_parser = positive)]
    pub capacity: Option<f32>,
    #[command(flatten)]
    pub log_args: LogArgs,
    #[command(flatten)]
    history: HistoryArgs,
}

/// What a command learns from.
#[derive(Clone, Debug)]
pub struct Input {
    /// In order, and never empty. After a long gap the next one starts later than the last ended.
    pub windows: Vec<Window>,
    pub window_seconds: u32,
    /// Whether the windows hold nothing but a column's values, as `cpu`. That target is then called `value`.
    pub is_series: bool,
    /// For titles.
    pub name: String,
    /// The ceiling of `cpu`; `None` if the input has no CPU.
    pub capacity: Option<f64>,
    /// Whether `capacity` was taken from the values, the latest included.
    pub capacity_is_inferred: bool,
    /// Whether the column says that it holds percentages.
    pub is_percent: bool,
}

impl InputArgs {
    /// The files that are read, which no output may replace.
    pub fn files(&self) -> Vec<PathBuf> {
        let files = self.logs.iter().chain(&self.metrics).chain(&self.series);
        files.cloned().collect()
    }

    /// Says on stderr what it recognised or assumed.
    pub fn load(&self) -> Result<Input> {
        match (&self.series, &self.metrics) {
            (Some(series), _) => self.load_series(series),
            (None, Some(metrics)) => self.load_logs_with(metrics),
            (None, None) if self.logs.is_empty() => Ok(self.load_history(1)?.remove(0)),
            (None, None) => self.load_logs_alone(),
        }
    }

    /// As [`Self::load`], but with several nodes of a group's history. Never empty.
    pub fn load_nodes(&self) -> Result<Vec<Input>> {
        match self.history.history.is_empty() {
            true => Ok(vec![self.load()?]),
            false => self.load_history(MAX_NODES),
        }
    }

    fn load_history(&self, most_nodes: usize) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for (name, mut windows) in self.history.read(most_nodes)? {
            let name = format!("{} on {}", name.service, name.node);
            let stored = windows[0].seconds;
            if let Some(seconds) = self.log_args.window {
                ensure!(
                    seconds % stored == 0,
                    "--window {seconds} is no multiple of the history's {stored} s"
                );
                windows = Window::roll_up(&windows, seconds);
            }
            tracing::info!(
                "read {} windows of {name}, from {}",
                windows.len(),
                windows[0].start
            );
            let capacity = windows
                .iter()
                .rev()
                .find_map(|window| Some(window.cpu?.capacity));
            inputs.push(Input {
                name,
                capacity_is_inferred: false,
                ..self.input(Path::new(""), windows, capacity)
            });
        }
        Ok(inputs)
    }

    fn load_series(&self, path: &Path) -> Result<Input> {
        let (series, capacity) = self.read_csv(path, self.log_args.window)?;
        let windows = series.windows(series.span().0, self.window_for(&series)?, capacity);
        Ok(Input {
            is_series: true,
            is_percent: series.is_percent,
            ..self.input(path, windows, Some(capacity))
        })
    }

    fn load_logs_with(&self, metrics: &Path) -> Result<Input> {
        let (series, capacity) = self.read_csv(metrics, None)?;
        let seconds = self.window_for(&series)?;
        let windows = series.join(self.read_logs(seconds)?, seconds, capacity);
        let windows = windows.with_context(|| metrics.display().to_string())?;
        warn_of_unlogged(&windows);
        Ok(Input {
            is_percent: series.is_percent,
            ..self.input(&self.logs[0], windows, Some(capacity))
        })
    }

    fn load_logs_alone(&self) -> Result<Input> {
        ensure!(
            self.column.is_none() && self.capacity.is_none(),
            "--column and --capacity describe a CSV file: add --metrics CSV"
        );
        let mut windows = self.read_logs(self.log_args.settings().window_seconds)?;
        if self.log_args.window.is_none()
            && let Some(wider) = widen_if_sparse(&windows)
        {
            tracing::info!(
                "the log is sparse, so windows are {} s wide; --window sets another width",
                wider[0].seconds
            );
            windows = wider;
        }
        tracing::info!("there is no CPU data: --metrics CSV adds it");
        Ok(self.input(&self.logs[0], windows, None))
    }

    fn read_logs(&self, window_seconds: u32) -> Result<Vec<Window>> {
        let mut settings = self.log_args.settings();
        settings.window_seconds = window_seconds;
        let recording = read_logs(&self.logs, &settings, &output::progress("reading"))?;
        let (events, unparsed) = (recording.totals.events, recording.totals.unparsed);
        ensure!(
            !recording.windows.is_empty(),
            "{}: the log has no requests",
            self.logs[0].display()
        );
        tracing::info!(
            "read {events} requests as {}, and left out {unparsed} unparsed lines",
            recording.format
        );
        recording
            .format
            .notes
            .iter()
            .for_each(|note| tracing::info!("{note}"));
        Ok(recording.windows)
    }

    fn read_csv(&self, path: &Path, row_seconds: Option<u32>) -> Result<(CsvSeries, f32)> {
        let (name, mut bytes) = (path.display(), Vec::new());
        let read = logs::open(path)?
            .take(MAX_CSV_BYTES)
            .read_to_end(&mut bytes);
        let length = read.with_context(|| format!("cannot read {name}"))? as u64;
        ensure!(
            length < MAX_CSV_BYTES,
            "{name}: a CSV file may hold at most {} MiB",
            MAX_CSV_BYTES >> 20
        );
        let series = CsvSeries::parse(
            &String::from_utf8_lossy(&bytes),
            self.column.as_deref(),
            row_seconds,
        );
        let series = series.with_context(|| name.to_string())?;
        let (start, end) = series.span();
        tracing::info!(
            "read column {:?}, every {} s from {start} to {end}",
            series.column,
            series.step_seconds
        );
        let capacity = self.capacity.unwrap_or_else(|| {
            let inferred = infer_capacity(series.highest(), series.is_percent);
            tracing::info!("its capacity is taken to be {inferred}; --capacity sets another");
            inferred
        });
        Ok((series, capacity))
    }

    fn window_for(&self, series: &CsvSeries) -> Result<u32> {
        let step = series.step_seconds;
        let seconds = self.log_args.window.unwrap_or(step);
        // Narrower windows would repeat each value, and flatter every forecast.
        ensure!(
            seconds >= step,
            "--window {seconds} is narrower than the {step} s between the rows of the CSV file"
        );
        Ok(seconds)
    }

    fn input(&self, path: &Path, windows: Vec<Window>, capacity: Option<f32>) -> Input {
        Input {
            window_seconds: windows[0].seconds,
            windows,
            is_series: false,
            is_percent: false,
            name: path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            capacity: capacity.map(f64::from),
            capacity_is_inferred: capacity.is_some() && self.capacity.is_none(),
        }
    }
}

/// Metrics often outlast the logs that rotation has kept, or are in another time zone.
fn warn_of_unlogged(windows: &[Window]) {
    let logged = || windows.iter().filter(|window| window.logged_seconds > 0);
    let percent = logged().count() * 100 / windows.len().max(1);
    if let Some((first, last)) = logged().next().zip(logged().next_back())
        && percent < 90
    {
        tracing::warn!(
            "the log covers only {percent}% of the metrics, from {} to {}, and the rest has CPU alone: add the other logs, or cut the CSV file to that range",
            first.start,
            last.end()
        );
    }
}

fn positive(text: &str) -> Result<f32, &'static str> {
    let number = text
        .parse::<f32>()
        .ok()
        .filter(|number| number.is_finite() && *number > 0.0);
    number.ok_or("expected a number above 0")
}

//! The past as it lies outside tailcast: logs with their metrics, or a bare series.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use jiff::tz::TimeZone;

use super::log_args::LogArgs;
use super::metric_args::{MetricArgs, PROMETHEUS_STEP_SECONDS};
use super::output;
use super::range_args::RangeArgs;
use crate::input::logs::{Detail, Recording, read_logs};
use crate::input::offset::{LARGEST_OFFSET_SECONDS, seconds_ahead};
use crate::input::prometheus::as_url;
use crate::input::sequence::{filled, keep_latest, widened, with_quiet};
use crate::input::series::MetricSeries;
use crate::types::{QUARTER_SECONDS, ROLLUP_SECONDS, Timestamp, Window};
use crate::windows::longest_quiet_seconds;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Input", group(ArgGroup::new("input").required(true)))]
pub struct RecordingArgs {
    /// Logs or globs of one service: plain, compressed, or - for standard input
    #[arg(long = "log", value_name = "LOG", num_args = 1.., group = "input")]
    pub logs: Vec<PathBuf>,
    /// A CSV file, or Prometheus's URL, with the CPU that served those logs
    #[arg(long, value_name = "CSV", conflicts_with = "series")]
    pub metrics: Option<PathBuf>,
    /// A CSV file of times and values, or Prometheus's URL, to be used without a log
    #[arg(long, value_name = "CSV", group = "input")]
    pub series: Option<PathBuf>,
    #[command(flatten)]
    pub metric: MetricArgs,
    #[command(flatten)]
    pub times: RangeArgs,
    #[command(flatten)]
    pub log_args: LogArgs,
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
    /// The column or query that `cpu` came from.
    pub metric: Option<String>,
    /// The ceiling of `cpu`; `None` if the input has no CPU.
    pub capacity: Option<f64>,
    /// Whether `capacity` was taken from the values, the latest included.
    pub capacity_is_inferred: bool,
    /// Whether the column says that it holds percentages.
    pub is_percent: bool,
    /// Whose clock daily cycles follow.
    pub zone: TimeZone,
}

impl Input {
    /// Whether a metric's `cpu` is in percent, as its column says or its ceiling suggests.
    pub fn is_in_percent(&self) -> bool {
        let is_hundreds = self
            .capacity
            .is_some_and(|capacity| capacity % 100.0 == 0.0);
        self.is_percent || self.metric.is_some() && is_hundreds
    }
}

impl RecordingArgs {
    /// The files that are read, which no output may replace.
    pub fn files(&self) -> Vec<PathBuf> {
        let files = self.logs.iter().chain(&self.metrics).chain(&self.series);
        files.chain(self.metric.files()).cloned().collect()
    }

    /// Says on stderr what it recognised or assumed.
    pub fn load(&self) -> Result<Input> {
        let input = match (&self.series, &self.metrics) {
            (Some(source), _) => self.load_series(source, Detail::Templates)?,
            (None, Some(source)) => {
                let (series, recording, seconds) = self.read_both(source, Detail::Templates)?;
                let logged = with_quiet(recording.windows);
                let windows = series.join(logged, seconds, self.metric.capacity_of(&series))?;
                warn_of_unlogged(&windows);
                self.input_with(&self.logs[0], windows, &series)
            }
            (None, None) => self.load_logs_alone()?,
        };
        if let Some(inferred) = input.capacity.filter(|_| input.capacity_is_inferred) {
            tracing::info!("its capacity is taken to be {inferred}; --capacity sets another");
        }
        Ok(input)
    }

    /// The latest seconds of both the logs and the metrics, in windows of a minute or more. These
    /// have no templates, so that months of many nodes fit in memory.
    pub fn load_minutes(&self, latest_seconds: u32) -> Result<Input> {
        let mut input = match (&self.series, &self.metrics) {
            (Some(source), _) => self.load_series(source, Detail::Totals)?,
            (None, Some(source)) => {
                let (series, recording, seconds) = self.read_both(source, Detail::Totals)?;
                let capacity = self.metric.capacity_of(&series);
                let mut measured = series.windows(Timestamp::default(), seconds, capacity)?;
                keep_latest(&mut measured, latest_seconds);
                let logged = recording.into_whole_windows(latest_seconds)?;
                let windows = Window::roll_up(logged.iter().chain(&measured), seconds);
                self.input_with(&self.logs[0], windows, &series)
            }
            (None, None) => {
                self.refuse_metric_flags()?;
                let range = self.times.range()?;
                let recording = self.read_logs(ROLLUP_SECONDS, range, Detail::Totals)?;
                self.input(&self.logs[0], recording.into_whole_windows(latest_seconds)?)
            }
        };
        keep_latest(&mut input.windows, latest_seconds);
        Ok(input)
    }

    fn load_series(&self, source: &Path, detail: Detail) -> Result<Input> {
        let series = self.read_metric(source, self.times.range()?)?;
        let seconds = self.width_for(series.step_seconds, detail)?;
        // Totals are kept by the clock's quarters of an hour, unless the rows are further apart.
        let origin = match detail == Detail::Totals && seconds <= QUARTER_SECONDS {
            true => Timestamp::default(),
            false => series.span().0,
        };
        let windows = series.windows(origin, seconds, self.metric.capacity_of(&series))?;
        let name = as_url(source).map_or(source, |_| Path::new(""));
        Ok(Input {
            is_series: true,
            ..self.input_with(name, windows, &series)
        })
    }

    fn load_logs_alone(&self) -> Result<Input> {
        self.refuse_metric_flags()?;
        let seconds = self.log_args.settings().window_seconds;
        let recording = self.read_logs(seconds, self.times.range()?, Detail::Templates)?;
        let may_widen = self.log_args.window.is_none();
        let windows = match may_widen.then(|| widened(&recording.windows)).flatten() {
            Some(wider) => wider?,
            None => filled(recording.windows)?,
        };
        if windows[0].seconds > seconds {
            tracing::info!(
                "the log is sparse, so windows are {} s wide; --window sets another width",
                windows[0].seconds
            );
        }
        tracing::info!("there is no CPU data: --metrics CSV adds it");
        Ok(self.input(&self.logs[0], windows))
    }

    fn refuse_metric_flags(&self) -> Result<()> {
        ensure!(
            !self.metric.is_given(),
            "--column, --capacity and their like describe a CSV file or Prometheus: add --metrics CSV"
        );
        Ok(())
    }

    /// The metrics and the log, once they are known to fit, and the width of the log's windows.
    fn read_both(&self, source: &Path, detail: Detail) -> Result<(MetricSeries, Recording, u32)> {
        let range = self.times.range()?;
        if as_url(source).is_some() {
            let step = self.log_args.window.unwrap_or(PROMETHEUS_STEP_SECONDS);
            let seconds = self.width_for(step, detail)?;
            let recording = self.read_logs(seconds, range, detail)?;
            let series = self.read_metric(source, recording.span())?;
            return Ok((series, recording, seconds));
        }
        let series = self.read_metric(source, range.clone())?;
        let seconds = self.width_for(series.step_seconds, detail)?;
        // Lines outside the metrics show which silences are quiet, and whether the zones differ.
        let (start, end) = series.span();
        let margin = LARGEST_OFFSET_SECONDS.max(longest_quiet_seconds(seconds));
        let near = start.plus_seconds(-margin)..end.plus_seconds(margin);
        let wanted = if detail == Detail::Totals {
            range
        } else {
            near
        };
        let recording = self.read_logs_within(seconds, wanted, detail)?;
        let fit = check_fit(&series, &recording, seconds);
        fit.with_context(|| source.display().to_string())?;
        Ok((series, recording, seconds))
    }

    fn read_metric(&self, source: &Path, range: Range<Timestamp>) -> Result<MetricSeries> {
        let zone = self.times.timezone.clone();
        self.metric.read(source, range, self.log_args.window, zone)
    }

    /// It has at least one window.
    fn read_logs(
        &self,
        seconds: u32,
        range: Range<Timestamp>,
        detail: Detail,
    ) -> Result<Recording> {
        let recording = self.read_logs_within(seconds, range, detail)?;
        let logged = recording.logged();
        ensure!(
            !recording.windows.is_empty(),
            "the log runs from {} to {}, so --since and --until leave nothing",
            logged.start,
            logged.end
        );
        Ok(recording)
    }

    fn read_logs_within(
        &self,
        seconds: u32,
        range: Range<Timestamp>,
        detail: Detail,
    ) -> Result<Recording> {
        let mut settings = self.log_args.settings();
        settings.window_seconds = seconds;
        let progress = output::progress("reading");
        let recording = read_logs(&self.logs, &settings, range, detail, &progress)?;
        drop(progress);
        let (events, unparsed) = (recording.totals.events, recording.totals.unparsed);
        ensure!(
            events > 0,
            "{}: the log has no requests",
            self.logs[0].display()
        );
        tracing::info!(
            "read {events} requests as {}, and left out {unparsed} unparsed lines",
            recording.format
        );
        for note in &recording.format.notes {
            tracing::info!("{note}");
        }
        Ok(recording)
    }

    /// The width of the windows for a metric with this step.
    fn width_for(&self, step: u32, detail: Detail) -> Result<u32> {
        let seconds = self.log_args.window.unwrap_or(step);
        // Narrower windows would repeat each value, and flatter every forecast.
        ensure!(
            seconds >= step,
            "--window {seconds} is narrower than the {step} s between the rows of the CSV file"
        );
        let mut widths = [ROLLUP_SECONDS, 5 * ROLLUP_SECONDS, QUARTER_SECONDS].into_iter();
        let of_totals = widths.find(|&width| detail == Detail::Totals && width >= seconds);
        Ok(of_totals.unwrap_or(seconds))
    }

    /// An input without CPU, named after a file.
    pub(super) fn input(&self, path: &Path, windows: Vec<Window>) -> Input {
        Input {
            window_seconds: windows[0].seconds,
            windows,
            is_series: false,
            name: path.file_name().unwrap_or_default().display().to_string(),
            metric: None,
            capacity: None,
            capacity_is_inferred: false,
            is_percent: false,
            zone: self.times.zone(),
        }
    }

    fn input_with(&self, path: &Path, windows: Vec<Window>, series: &MetricSeries) -> Input {
        let mut input = Input {
            metric: Some(series.name.clone()),
            capacity: Some(self.metric.capacity_of(series).into()),
            capacity_is_inferred: self.metric.capacity.is_none(),
            is_percent: series.is_percent,
            ..self.input(path, windows)
        };
        if input.name.is_empty() {
            input.name = series.name.clone();
        }
        input
    }
}

/// A log states its zone, while a browser's export is often in local time without one.
fn check_fit(series: &MetricSeries, recording: &Recording, seconds: u32) -> Result<()> {
    let requests = recording.windows.iter();
    let requests = requests.map(|window| (window.start, window.requests() as f64));
    let ahead = || seconds_ahead(series.points().iter().copied(), requests, seconds);
    if let Some(ahead) = series.is_zone_assumed.then(ahead).flatten() {
        let (sign, minutes) = (if ahead < 0 { '-' } else { '+' }, ahead.abs() / 60);
        let offset = format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60);
        bail!(
            "its times name no zone, and its CPU follows the log's requests at UTC{offset}, not at UTC: give --timezone {offset} or the zone's name, or --timezone UTC if that is right"
        );
    }
    let ((start, end), logged) = (series.span(), recording.logged());
    ensure!(
        start < logged.end && logged.start < end,
        "the metrics run from {start} to {end}, but the log from {} to {}; times without a zone are read as UTC, or in --timezone",
        logged.start,
        logged.end
    );
    Ok(())
}

/// Metrics often outlast the logs that rotation has kept, or are in another time zone.
fn warn_of_unlogged(windows: &[Window]) {
    let logged = || windows.iter().filter(|window| window.logged_seconds > 0);
    let percent = logged().count() * 100 / windows.len().max(1);
    if let Some((first, last)) = logged().next().zip(logged().next_back())
        && percent < 90
    {
        tracing::warn!(
            "the log covers only {percent}% of the metrics, from {} to {}, and the rest has CPU alone: add the other logs, or give that range as --since and --until",
            first.start,
            last.end()
        );
    }
}

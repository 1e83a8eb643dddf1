//! The flags that say how to read a metric, from a CSV file or from Prometheus.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;

use crate::daemon;
use crate::input::csv::{self, CsvOptions, RowFilter};
use crate::input::logs;
use crate::input::prometheus::{Prometheus, SecretFile, as_url};
use crate::input::series::{MetricKind, MetricSeries, infer_capacity};
use crate::types::Timestamp;

/// Prometheus is asked for a value this often, unless `--window` says otherwise.
pub const PROMETHEUS_STEP_SECONDS: u32 = 60;
/// Without `--since`, this much is asked for: enough to tell growth.
const PROMETHEUS_SECONDS: i64 = 8 * 7 * 86_400;

#[derive(clap::Args, Clone, Debug)]
pub struct MetricArgs {
    /// The CSV's column, or a sum such as user+system or 100-idle [default: cpu, or the only one]
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    column: Option<String>,
    /// Only the CSV's rows with this cell, where it holds several series (repeatable)
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    filters: Vec<RowFilter>,
    /// The PromQL query, if Prometheus's URL is given in place of a CSV. It must give one series
    #[arg(long, value_name = "PROMQL", allow_hyphen_values = true, conflicts_with_all = ["column", "filters"])]
    query: Option<String>,
    /// A file that holds a bearer token for Prometheus
    #[arg(long, value_name = "FILE", requires = "query")]
    token_file: Option<PathBuf>,
    /// A file that holds USER:PASSWORD for Prometheus
    #[arg(
        long,
        value_name = "FILE",
        requires = "query",
        conflicts_with = "token_file"
    )]
    basic_auth_file: Option<PathBuf>,
    /// What the values are [default: level]
    #[arg(long, value_name = "KIND")]
    kind: Option<MetricKind>,
    /// The ceiling of the values, in their own units [default: inferred from them]
    #[arg(long, value_name = "VALUE", value_parser = positive)]
    pub capacity: Option<f32>,
}

impl MetricArgs {
    pub fn is_given(&self) -> bool {
        let chooses = self.column.is_some() || self.query.is_some() || !self.filters.is_empty();
        chooses || self.kind.is_some() || self.capacity.is_some()
    }

    /// The secrets' files.
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.token_file.iter().chain(&self.basic_auth_file)
    }

    /// `source` is a path or a URL. Says on stderr what it read.
    pub fn read(
        &self,
        source: &Path,
        range: Range<Timestamp>,
        window_seconds: Option<u32>,
        zone: Option<TimeZone>,
    ) -> Result<MetricSeries> {
        let series = match as_url(source) {
            Some(url) => self.ask(
                url,
                range,
                window_seconds.unwrap_or(PROMETHEUS_STEP_SECONDS),
            )?,
            None => {
                ensure!(
                    self.query.is_none(),
                    "--query is for Prometheus, whose URL starts with http:// or https://, unlike {}",
                    source.display()
                );
                let options = CsvOptions {
                    column: self.column.as_deref(),
                    filters: &self.filters,
                    kind: self.kind,
                    zone,
                    window_seconds,
                    range: Some(range),
                };
                let series = csv::read(logs::open(source)?, &options);
                series.with_context(|| source.display().to_string())?
            }
        };
        let (start, end) = series.span();
        tracing::info!(
            "read {:?}, every {} s from {start} to {end}",
            series.name,
            series.step_seconds
        );
        if series.negatives > 0 {
            tracing::warn!("negative values are taken for gaps: {}", series.negatives);
        }
        Ok(series)
    }

    fn ask(&self, url: &str, range: Range<Timestamp>, step_seconds: u32) -> Result<MetricSeries> {
        let token = self.token_file.as_deref().map(SecretFile::Token);
        let basic = self.basic_auth_file.as_deref().map(SecretFile::Basic);
        let prometheus = Prometheus::new(url, token.or(basic))?;
        let query = self.query.as_deref().context(
            "Prometheus needs --query, such as --query 'sum(rate(http_requests_total[2m]))'",
        )?;
        let end = range.end.min(daemon::now());
        let start = match range.start {
            Timestamp::MIN => end.plus_seconds(-PROMETHEUS_SECONDS),
            start => start,
        };
        let series = prometheus.series(query, start..end, step_seconds, self.kind);
        series.with_context(|| url.to_owned())
    }

    /// The one that was given, or else a guess from the values.
    pub fn capacity_of(&self, series: &MetricSeries) -> f32 {
        self.capacity
            .unwrap_or_else(|| infer_capacity(series.highest(), series.is_percent))
    }
}

fn positive(text: &str) -> Result<f32, &'static str> {
    let number = text
        .parse::<f32>()
        .ok()
        .filter(|number| number.is_finite() && *number > 0.0);
    number.ok_or("expected a number above 0")
}

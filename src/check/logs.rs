//! Judges each service's logs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::sample::LogSample;
use super::{Finding, Severity, advice, permissions};
use crate::config::agent::ServiceConfig;
use crate::logs::{Format, Kind, Parser};
use crate::pipeline::{NOTHING_PARSED, Pipeline};
use crate::source::tail::{FileProblem, Patterns};

/// Above what `flush=1s` and times in whole seconds can add up to.
const BUFFERED_SECONDS: f64 = 2.5;
const WATCH_INTERVAL: Duration = Duration::from_millis(50);
/// A slow log is judged by this many of its last entries.
const RECENT_ENTRIES: usize = 500;
/// Among this many statements of any real workload, one is under a millisecond.
const MANY_ENTRIES: usize = 50;

struct Log<'a> {
    service: &'a ServiceConfig,
    path: PathBuf,
    sample: LogSample,
}

pub fn examine(services: &[ServiceConfig], patience: Duration) -> Vec<Finding> {
    if services.is_empty() {
        let message = "none was checked: name one, or a config with an [[agent.service]] table";
        return vec![Finding::new(Severity::Warning, "logs", message)];
    }
    let (mut findings, mut logs) = (Vec::new(), Vec::new());
    for service in services {
        if let Err(error) = open(service, &mut logs, &mut findings) {
            findings.push(Finding::new(
                Severity::Error,
                format!("service {}", service.name),
                error,
            ));
        }
    }
    let start = Instant::now();
    let mut awaited = || {
        logs.iter_mut()
            .map(|log| log.sample.await_write())
            .filter(|&is_awaited| is_awaited)
            .count()
    };
    while start.elapsed() < patience && awaited() > 0 {
        std::thread::sleep(WATCH_INTERVAL);
    }
    findings.extend(logs.iter().flat_map(Log::judge));
    findings
}

fn open<'a>(
    service: &'a ServiceConfig,
    logs: &mut Vec<Log<'a>>,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    Pipeline::new(&service.pipeline)?;
    let listing = Patterns::new(&service.logs)?.list();
    findings.extend(listing.problems.iter().map(unreadable));
    anyhow::ensure!(
        listing.logs().next().is_some() || !listing.problems.is_empty(),
        "its logs are all compressed, so none is being written; `tailcast inspect` reads finished logs"
    );
    for path in listing.logs() {
        let parser = Parser::new(
            service.pipeline.format.as_deref(),
            service.pipeline.split_by.as_deref(),
        )?;
        match LogSample::read(path, parser) {
            Ok(sample) => logs.push(Log {
                service,
                path: path.to_owned(),
                sample,
            }),
            Err(error) => findings.push(unreadable(&FileProblem::new(path, &error))),
        }
    }
    Ok(())
}

fn unreadable(problem: &FileProblem) -> Finding {
    let fix = match problem.kind {
        ErrorKind::PermissionDenied => permissions::fix(&problem.path),
        _ => Vec::new(),
    };
    let message = format!("it cannot be read: {}", problem.reason);
    Finding::new(Severity::Error, problem.path.display(), message).with_fix(fix)
}

impl Log<'_> {
    fn finding(&self, level: Severity, message: impl std::fmt::Display) -> Finding {
        Finding::new(level, self.path.display(), message)
    }

    fn judge(&self) -> Vec<Finding> {
        let LogSample { format, lines, .. } = &self.sample;
        let mut findings = match format {
            Some(format) if !lines.events.is_empty() && !self.sample.is_gzip => {
                self.judge_requests(format)
            }
            _ => vec![self.without_requests()],
        };
        findings.extend(readable_only_as_root(&self.path));
        findings
    }

    fn without_requests(&self) -> Finding {
        let kind = self.sample.format.as_ref().map(|format| format.kind);
        if self.sample.is_gzip {
            let message = "it is written with gzip, which cannot be followed";
            self.finding(Severity::Error, message)
                .with_fix(advice::flush(&self.path))
        } else if self.sample.lines.unparsed > 0 {
            self.finding(Severity::Error, NOTHING_PARSED)
        } else if kind.map_or(self.sample.has_banner, |kind| kind == Kind::MysqlSlow) {
            let message = "it has no statements, as when only slow queries are logged";
            self.finding(Severity::Warning, message)
                .with_fix(advice::log_every_query())
        } else {
            self.finding(
                Severity::Warning,
                "it is readable but has no lines yet, so check again after a request",
            )
        }
    }

    fn judge_requests(&self, format: &Format) -> Vec<Finding> {
        let (events, unparsed) = (self.sample.lines.events.len(), self.sample.lines.unparsed);
        let summary = format!(
            "read as {format}; its end has {events} requests and {unparsed} unparsed lines"
        );
        let mut findings = vec![match unparsed * 20 > events + unparsed {
            true => self.finding(
                Severity::Warning,
                format!("{summary}. Check the format (--format, or `format` in the config)"),
            ),
            false => self.finding(Severity::Ok, summary),
        }];
        let notes = format
            .notes
            .iter()
            .filter(|note| !note.contains("no latency"));
        findings.extend(notes.map(|note| self.finding(Severity::Note, note)));
        findings.extend(self.missing_latency(format));
        findings.extend(match format.kind {
            Kind::Access => self.buffering(),
            Kind::MysqlSlow => self.only_slow_queries(),
            Kind::MysqlGeneral => None,
        });
        findings
    }

    fn missing_latency(&self, format: &Format) -> Option<Finding> {
        let lines = &self.sample.lines;
        // One line may lack the field, and older ones may have another format.
        if lines
            .events
            .iter()
            .rev()
            .take(8)
            .any(|event| event.latency_micros.is_some())
        {
            return None;
        }
        let fix = match format.kind {
            Kind::Access => advice::add_latency(
                &self.path,
                format,
                self.service.pipeline.format.as_deref(),
                &lines.last_field,
            ),
            Kind::MysqlSlow | Kind::MysqlGeneral => advice::use_slow_log(),
        };
        Some(
            self.finding(
                Severity::Warning,
                "its format has no latency, so none can be forecast",
            )
            .with_fix(fix),
        )
    }

    fn buffering(&self) -> Option<Finding> {
        let delay = Some(self.sample.delay_seconds()).filter(|&delay| delay > BUFFERED_SECONDS)?;
        let effect = match delay > self.service.pipeline.max_lateness_seconds.into() {
            true => "which is longer than max_lateness_seconds, so forecasts miss them",
            false => "and forecasts wait as long",
        };
        let message =
            format!("it seems to be buffered: lines reach it up to {delay:.0} s late, {effect}");
        Some(
            self.finding(Severity::Warning, message)
                .with_fix(advice::flush(&self.path)),
        )
    }

    fn only_slow_queries(&self) -> Option<Finding> {
        let recent = self.sample.lines.events.iter().rev().take(RECENT_ENTRIES);
        let micros: Vec<u64> = recent.filter_map(|event| event.latency_micros).collect();
        let least_slow = if micros.len() >= MANY_ENTRIES {
            1_000
        } else {
            50_000
        };
        let fastest = micros
            .iter()
            .min()
            .filter(|&&fastest| fastest >= least_slow)?;
        let message = format!(
            "it seems to hold only slow queries, so most of the load is missing: the fastest of its last {} took {} s",
            micros.len(),
            *fastest as f64 / 1e6
        );
        Some(
            self.finding(Severity::Warning, message)
                .with_fix(advice::log_every_query()),
        )
    }
}

/// Root can read anything, so its success says nothing of the agent's user.
fn readable_only_as_root(path: &Path) -> Option<Finding> {
    let fix = rustix::process::geteuid()
        .is_root()
        .then(|| permissions::fix(path));
    let message = "root can read it, but an unprivileged agent must be given access";
    Some(
        Finding::new(Severity::Note, path.display(), message)
            .with_fix(fix.filter(|fix| !fix.is_empty())?),
    )
}

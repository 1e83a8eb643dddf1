//! One service on the reading thread: its source's requests go in, closed windows come out.

use anyhow::{Context, Result};

use super::metrics::ServiceMetrics;
use super::position;
use crate::config::agent::ServiceConfig;
use crate::daemon::{LogOnce, StateDir};
use crate::pipeline::{Clock, NOTHING_PARSED, Pipeline};
use crate::source::{self, RequestSource, SourcePosition, UnreadPast};
use crate::store::spool::Position;
use crate::types::Timestamp;

/// Being behind for less than this is a burst, and not yet a backlog.
const BURST_SECONDS: f64 = 3.0;
/// After this many lines in a row that do not parse, the log counts as not understood.
const UNPARSED_RUN: u64 = 20;
/// A route or exclusion that none of so many requests has matched is most likely mistyped.
const PATTERN_PATIENCE: u64 = 100_000;

/// A source, and the pipeline that counts what it gives.
pub struct Service {
    pub name: String,
    pub group: String,
    pub source: Box<dyn RequestSource>,
    pub pipeline: Pipeline,
    pub window_seconds: u32,
    /// When the source was last read to its end. `None` during a backlog.
    caught_up: Option<Timestamp>,
    /// When all of it could last be seen.
    readable: Timestamp,
    was_blind: bool,
    parsed: LastParsed,
    has_named_format: bool,
    has_judged_patterns: bool,
    skew_seconds: i64,
    format: LogOnce,
    metrics: ServiceMetrics,
}

/// The last poll in which a line parsed, and the totals after it.
struct LastParsed {
    at: Timestamp,
    lines: u64,
    unparsed: u64,
}

impl Service {
    /// Goes on from the `saved` position, if there is one.
    pub fn open(
        config: &ServiceConfig,
        saved: Option<Vec<u8>>,
        state: &StateDir,
        from_start: bool,
        metrics: ServiceMetrics,
    ) -> Result<Self> {
        let name = &config.name;
        let mut pipeline =
            Pipeline::new(&config.pipeline).with_context(|| format!("service {name}"))?;
        let restore = |saved: Vec<u8>| position::restore(&saved, &mut pipeline, name, state);
        let position = saved.map(restore).transpose().with_context(|| {
            let state = state.path().display();
            format!("cannot use the position of service {name} in {state}")
        })?;
        // Lines that were counted before a position was lost must not count again.
        let from_start = from_start && !position.as_ref().is_some_and(SourcePosition::is_empty);
        let source = source::open(&config.logs, position.unwrap_or_default(), from_start)
            .with_context(|| format!("`logs` of service {name}"))?;
        if let Some(past) = source.unread_past() {
            tracing::info!("{}", advice_on(past, config));
        }
        Ok(Self::new(config, source, pipeline, metrics))
    }

    pub fn new(
        config: &ServiceConfig,
        source: Box<dyn RequestSource>,
        pipeline: Pipeline,
        metrics: ServiceMetrics,
    ) -> Self {
        Self {
            name: config.name.clone(),
            group: config.group().to_owned(),
            source,
            pipeline,
            window_seconds: config.pipeline.window_seconds,
            caught_up: None,
            readable: Timestamp::MIN,
            was_blind: false,
            parsed: LastParsed {
                at: Timestamp::MIN,
                lines: 0,
                unparsed: 0,
            },
            has_named_format: false,
            has_judged_patterns: false,
            skew_seconds: 0,
            format: LogOnce::default(),
            metrics,
        }
    }

    /// Whether it is reading a backlog.
    pub fn is_behind(&self) -> bool {
        self.caught_up.is_none()
    }

    /// Reads what is new, and returns the clock by which windows may now be closed.
    pub fn read(&mut self, now: Timestamp) -> Clock {
        // What a log held while it could not be read is old, however recent the last poll was.
        let is_recent = |at| now.seconds_since(at) < BURST_SECONDS;
        let is_live = !self.was_blind && self.caught_up.is_some_and(is_recent);
        let progress = self.source.poll(now, is_live, &mut self.pipeline);
        self.metrics.update(&self.pipeline, &self.source.totals());
        self.review_skew();

        if progress.readable {
            self.readable = now;
        }
        let unreadable_from = (!progress.readable).then_some(self.readable);
        let garbled_from = self.review_format(now);
        self.was_blind = !progress.readable;
        self.pipeline
            .set_blind(unreadable_from.into_iter().chain(garbled_from).min());

        if progress.caught_up {
            self.caught_up = Some(now);
            return Clock::Live(now);
        }
        self.caught_up = self.caught_up.filter(|_| is_live);
        Clock::Backlog
    }

    fn review_skew(&mut self) {
        let (name, skew) = (&self.name, self.pipeline.skew_seconds());
        match skew {
            _ if skew == std::mem::replace(&mut self.skew_seconds, skew) => {}
            0 => tracing::info!("{name}: the log's times match the clock again"),
            _ => {
                tracing::warn!("{name}: the log's times are moved by {skew:+} s to match the clock")
            }
        }
    }

    /// Says what was recognised, or that nothing parses. Then it returns since when that is so.
    fn review_format(&mut self, now: Timestamp) -> Option<Timestamp> {
        let totals = self.pipeline.totals();
        let (lines, unparsed) = (totals.events + totals.excluded, totals.unparsed);
        if lines > self.parsed.lines {
            self.parsed = LastParsed {
                at: now,
                lines,
                unparsed,
            };
            self.format
                .clear(&format!("{}: lines parse again", self.name));
        }
        if !self.has_named_format
            && lines > 0
            && let Some(format) = self.pipeline.format()
        {
            tracing::info!("{}: reading {format}", self.name);
            self.has_named_format = true;
        }
        if lines >= PATTERN_PATIENCE && !std::mem::replace(&mut self.has_judged_patterns, true) {
            for message in self.pipeline.unmatched_patterns() {
                tracing::warn!("{}: {message}", self.name);
            }
        }
        if unparsed - self.parsed.unparsed < if lines == 0 { 1 } else { UNPARSED_RUN } {
            return None;
        }
        self.format
            .report(format!("{}: {NOTHING_PARSED}", self.name));
        // The window of the last line that parsed still counts.
        Some(self.parsed.at.plus_seconds(self.window_seconds.into()))
    }

    /// What [`Self::open`] goes on from.
    pub fn position(&self) -> Position {
        Position {
            service: self.name.clone(),
            saved: position::save(self.source.position(), &self.pipeline),
        }
    }
}

fn advice_on(UnreadPast { files, oldest }: UnreadPast, config: &ServiceConfig) -> String {
    format!(
        "{}: found {files} rotated log{}, back to {}, which could teach it the daily cycle now. To \
         learn from them, start with a new --state-dir, --from-start and a quoted glob that matches \
         them, or give them to `tailcast import ADDR --group {} --log …`",
        config.name,
        if files == 1 { "" } else { "s" },
        oldest.floor(1),
        config.group()
    )
}

//! One service on the reading thread: its files go in, closed windows come out.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::metrics::ServiceMetrics;
use crate::config::agent::ServiceConfig;
use crate::daemon::LogOnce;
use crate::logs::Cursor;
use crate::pipeline::{Clock, Counted, NOTHING_PARSED, Pipeline};
use crate::source::tail::{Offsets, Sink, Tailer};
use crate::store::spool::Position;
use crate::types::{Flow, Timestamp};

/// Being behind for less than this is a burst, and not yet a backlog.
const BURST_SECONDS: f64 = 3.0;
/// After this many lines in a row that do not parse, the log counts as not understood.
const UNPARSED_RUN: u64 = 20;
/// A route or exclusion that none of so many requests has matched is most likely mistyped.
const PATTERN_PATIENCE: u64 = 100_000;

/// How well the log is known at present.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogState {
    Live,
    CatchingUp,
    /// Missing, unreadable or not understood.
    Blind,
}

pub struct Service {
    pub name: String,
    pub group: String,
    pub tailer: Tailer<Cursor>,
    pub counter: Pipeline,
    pub sight: LogState,
    /// The last time that every file had been read to its end.
    caught_up: Option<Timestamp>,
    /// The totals of events and unparsed lines when a line last parsed.
    last_parsed: (u64, u64),
    has_named_format: bool,
    has_judged_patterns: bool,
    format: LogOnce,
    metrics: ServiceMetrics,
}

#[derive(Serialize, Deserialize)]
struct SavedService {
    offsets: Offsets<Cursor>,
    #[serde(with = "serde_bytes")]
    counter: Vec<u8>,
}

struct Feeder<'a> {
    counter: &'a mut Pipeline,
    written_at: Option<Timestamp>,
}

impl Sink for Feeder<'_> {
    type Cursor = Cursor;

    fn feed(&mut self, cursor: &mut Cursor, bytes: &[u8], flow: Flow) -> usize {
        self.counter.feed(cursor, bytes, flow, self.written_at)
    }
}

impl Service {
    pub fn open(
        config: &ServiceConfig,
        saved: Option<Vec<u8>>,
        from_start: bool,
        metrics: ServiceMetrics,
    ) -> Result<Self> {
        let name = &config.name;
        let mut counter =
            Pipeline::new(&config.pipeline).with_context(|| format!("service {name}"))?;
        let mut restore = |bytes: Vec<u8>| {
            let saved: SavedService = rmp_serde::from_slice(&bytes)?;
            counter.restore(&saved.counter)?;
            anyhow::Ok(saved.offsets)
        };
        let offsets = saved.and_then(|bytes| {
            let report = |error: &anyhow::Error| tracing::error!("{name}: cannot resume from the saved position, so the logs are taken as new: {error:#}");
            restore(bytes).inspect_err(report).ok()
        });
        Ok(Self {
            name: name.clone(),
            group: config.group().to_owned(),
            tailer: Tailer::open(&config.logs, offsets, from_start)
                .with_context(|| format!("`logs` of service {name}"))?,
            counter,
            sight: LogState::CatchingUp,
            caught_up: None,
            last_parsed: (0, 0),
            has_named_format: false,
            has_judged_patterns: false,
            format: LogOnce::default(),
            metrics,
        })
    }

    /// Reads what is new, and returns the clock by which windows may now be closed.
    pub fn read(&mut self, now: Timestamp) -> Clock {
        let is_current = self
            .caught_up
            .is_some_and(|at| now.seconds_since(at) < BURST_SECONDS);
        let mut feeder = Feeder {
            counter: &mut self.counter,
            written_at: is_current.then_some(now),
        };
        let progress = self.tailer.poll(now, &mut feeder);
        self.metrics.update(&self.counter, &self.tailer);

        let is_understood = self.review_format();
        if progress.caught_up {
            self.caught_up = Some(now);
        }
        let (sight, clock) = match progress.caught_up {
            false if is_current => (self.sight, Clock::Backlog),
            false => (LogState::CatchingUp, Clock::Backlog),
            true if progress.readable && is_understood => (LogState::Live, Clock::Live(now)),
            true => (LogState::Blind, Clock::Blind(now)),
        };
        self.sight = sight;
        clock
    }

    pub fn close_next(&mut self, clock: Clock) -> Option<Counted> {
        self.counter.close_next(clock)
    }

    /// Says what was recognised, or that nothing parses; returns whether the log is understood.
    fn review_format(&mut self) -> bool {
        let totals = self.counter.totals();
        let parsed = totals.events + totals.excluded;
        if parsed > self.last_parsed.0 {
            self.last_parsed = (parsed, totals.unparsed);
            self.format
                .clear(&format!("{}: lines parse again", self.name));
        }
        if !self.has_named_format
            && parsed > 0
            && let Some(format) = self.counter.format()
        {
            tracing::info!("{}: reading {format}", self.name);
            self.has_named_format = true;
        }
        if parsed >= PATTERN_PATIENCE && !std::mem::replace(&mut self.has_judged_patterns, true) {
            for message in self.counter.unmatched_patterns() {
                tracing::warn!("{}: {message}", self.name);
            }
        }
        let run = totals.unparsed - self.last_parsed.1;
        let is_understood = run < if parsed == 0 { 1 } else { UNPARSED_RUN };
        if !is_understood {
            self.format
                .report(format!("{}: {NOTHING_PARSED}", self.name));
        }
        is_understood
    }

    pub fn position(&self) -> Position {
        let saved = SavedService {
            offsets: self.tailer.offsets(),
            counter: self.counter.save(),
        };
        Position {
            service: self.name.clone(),
            saved: rmp_serde::to_vec_named(&saved).expect("a position serialises"),
        }
    }
}

//! The chain from a service's log bytes to its windows. Live and offline, the same code runs.

mod settings;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::settings::PipelineSettings;
use crate::logs::{Action, Cursor, Format, Parser, Request, Sampling, Visitor};
use crate::templates::{Audit, SavedRoutes, Slot, Templater};
use crate::types::{Flow, Latency, Template, Timestamp, Window};
pub use crate::windows::{Clock, Counted};
use crate::windows::{LogEnd, SavedWindows, Windows};

/// What to tell a user whose log has lines, of which none is understood.
pub const NOTHING_PARSED: &str = "no line was understood. Set the format (--format, or `format` in \
    the config) to the string from nginx's log_format or Apache's LogFormat, such as \
    --format '$remote_addr [$time_local] \"$request\" $status $body_bytes_sent $request_time'";

/// The first byte of what [`Pipeline::save`] gives.
pub const SAVE_VERSION: u8 = 1;

/// Requests of one kind that a source has counted itself, as a database does by statement digest.
#[derive(Clone, Debug, Default)]
pub struct RequestCount<'a> {
    /// An instant in the window in which they ended.
    pub end: Timestamp,
    /// What one of them asked for. It becomes a template as a logged request would.
    pub action: Action<'a>,
    pub requests: u32,
    /// This and the next two are sums over the requests, and `None` if the source cannot tell.
    pub errors: Option<u64>,
    pub bytes: Option<u64>,
    pub latency: Option<Latency>,
}

/// Plain sums over the lines that a pipeline has read, without scaling for a sampled log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub events: u64,
    pub unparsed: u64,
    pub excluded: u64,
    /// Events that came after their window had closed, and amended it.
    pub late: u64,
    /// Events from the future, which were counted when they were read.
    pub wild: u64,
    /// Events that found no room for their fingerprint or backend. They still count.
    pub overflowed: u64,
    /// This and the next two are `None` if the log cannot tell.
    pub errors: Option<u64>,
    pub bytes: Option<u64>,
    /// WebSockets included, unlike in windows.
    pub latency_micros: Option<u64>,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
}

impl Totals {
    /// `request` holds the sums of as many `events`, and `errors` of them failed.
    #[inline]
    fn add(&mut self, request: &Request<'_>, events: u64, errors: Option<u64>) {
        let add = |total: &mut Option<u64>, value: Option<u64>| {
            if let Some(value) = value {
                *total = Some(total.unwrap_or(0).saturating_add(value));
            }
        };
        self.events += events;
        add(&mut self.errors, errors);
        add(&mut self.bytes, request.bytes);
        add(&mut self.latency_micros, request.latency_micros);
        if let Some(end) = request.end {
            self.first = Some(self.first.map_or(end, |first| first.min(end)));
            self.last = self.last.max(Some(end));
        }
    }
}

/// Counts one service's requests into windows.
pub struct Pipeline {
    parser: Parser,
    stages: Stages,
}

/// All that comes after the parser.
struct Stages {
    templater: Templater,
    audit: Option<Box<Audit>>,
    windows: Windows,
    totals: Totals,
    sampling: Sampling,
    now: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct SavedPipeline {
    routes: SavedRoutes,
    windows: SavedWindows,
}

impl Pipeline {
    /// Fails for settings that are out of range, or a format or pattern that is malformed.
    pub fn new(settings: &PipelineSettings) -> Result<Self> {
        settings.check()?;
        Ok(Self {
            parser: Parser::new(settings.format.as_deref(), settings.split_by.as_deref())?,
            stages: Stages {
                templater: Templater::new(settings.disclosure()?, &settings.exclude)?,
                audit: None,
                windows: Windows::new(settings.window_seconds, settings.max_lateness_seconds),
                totals: Totals::default(),
                sampling: Sampling::new(settings.sampled_one_in, settings.always_logged_seconds),
                now: None,
            },
        })
    }

    /// Leaves out the windows without lines, for a reader of finished logs, to whom a gap in one
    /// file is not yet known to be quiet.
    pub fn skip_quiet_windows(&mut self) {
        self.stages.windows.skip_quiet_windows();
    }

    /// From now on, also notes all that could leave the node. Reading is then several times slower.
    pub fn start_audit(&mut self) {
        self.stages.audit = Some(Box::new(Audit::like(&self.stages.templater)));
    }

    /// What has been noted since [`Self::start_audit`].
    pub fn audit(&self) -> Option<&Audit> {
        self.stages.audit.as_deref()
    }

    /// What to tell the user of each route or exclusion that no request has matched.
    pub fn unmatched_patterns(&self) -> impl Iterator<Item = String> {
        let patterns = self.stages.templater.unmatched_patterns();
        patterns.map(|pattern| format!("the pattern `{pattern}` matches no request"))
    }

    /// Counts the whole records in `bytes`, and returns their length. The rest must be given again.
    ///
    /// `now` is the time if the bytes were just written, and `None` for a backlog.
    pub fn feed(
        &mut self,
        cursor: &mut Cursor,
        bytes: &[u8],
        flow: Flow,
        now: Option<Timestamp>,
    ) -> usize {
        self.stages.now = now;
        let consumed = self.parser.feed(cursor, bytes, flow, &mut self.stages);
        self.stages.windows.finish_read(now);
        self.stages.update_anomalies();
        consumed
    }

    /// Adds requests that come counted, rather than as a log's bytes. `now` is as for [`Self::feed`].
    pub fn add(&mut self, count: &RequestCount<'_>, now: Option<Timestamp>) {
        let stages = &mut self.stages;
        let request = Request {
            end: Some(count.end),
            action: count.action,
            ..Request::default()
        };
        if count.requests == 0 {
            return;
        }
        let Some(slot) = stages.slot(&request) else {
            stages.totals.excluded += u64::from(count.requests);
            return;
        };
        stages.windows.count(&request, slot, count.requests, now);
        stages.windows.add_sums(&Window {
            errors: count.errors,
            bytes: count.bytes,
            latency: count.latency.clone(),
            ..Window::unknown(count.end, 1)
        });
        stages.windows.finish_read(now);
        let sums = Request {
            bytes: count.bytes,
            latency_micros: count.latency.as_ref().map(|latency| latency.sum_micros),
            ..request
        };
        stages
            .totals
            .add(&sums, count.requests.into(), count.errors);
        stages.update_anomalies();
    }

    /// Looks at the last lines of a backlog before it is fed, and counts nothing. Their times
    /// against the instant at which they were `written` show a log that is in another zone.
    pub fn preview(&mut self, last_lines: &[u8], written: Timestamp) {
        let mut times = LineTimes::default();
        let cursor = &mut Cursor::default();
        self.parser
            .feed(cursor, last_lines, Flow::Paused, &mut times);
        self.stages.windows.align(&LogEnd {
            times: times
                .0
                .split_off(times.0.len().saturating_sub(LogEnd::LINES)),
            lacks_zone: self.parser.lacks_zone(),
            written,
        });
    }

    /// Says since when some requests cannot be seen, or with `None` that all can. Windows that end
    /// after that instant are closed as unknown, and become known if their lines come after all.
    pub fn set_blind(&mut self, from: Option<Timestamp>) {
        self.stages.windows.set_blind(from);
    }

    /// Says that requests which could not be seen are gone, so that their windows stay unknown.
    pub fn note_loss(&mut self) {
        self.stages.windows.drop_held();
    }

    /// The next amendment or whole window, oldest first. Call it until it gives `None`.
    #[inline]
    pub fn close_next(&mut self, clock: Clock) -> Option<Counted> {
        let Stages {
            windows, templater, ..
        } = &mut self.stages;
        let mut counted = windows.close_next(clock, templater);
        if let Some(counted) = counted.as_mut().filter(|it| !it.backends.is_empty()) {
            self.stages.conceal_backends(counted);
        }
        self.stages.update_anomalies();
        counted
    }

    /// All that is open, up to the end of this second. A later run adds the rest of the last window.
    pub fn close_at_stop(&mut self, now: Timestamp) -> Vec<Counted> {
        let Stages {
            windows, templater, ..
        } = &mut self.stages;
        let mut closed = windows.close_at_stop(now, templater);
        (closed.iter_mut()).for_each(|counted| self.stages.conceal_backends(counted));
        closed
    }

    /// The start of the first window that has not been closed, once there is one.
    pub fn first_open(&self) -> Option<Timestamp> {
        self.stages.windows.first_open()
    }

    /// What is added to the log's times to match the clock.
    pub fn skew_seconds(&self) -> i64 {
        self.stages.windows.skew_seconds()
    }

    /// When the next live window will be whole. Before the first is begun, that is at once.
    pub fn next_close(&self) -> Timestamp {
        self.stages.windows.next_close()
    }

    /// How long after its end a live window is closed.
    pub fn lateness_seconds(&self) -> f64 {
        self.stages.windows.lateness_seconds()
    }

    /// Since this pipeline was made.
    pub fn totals(&self) -> &Totals {
        &self.stages.totals
    }

    /// `None` until a line has been understood, unless the format was given.
    pub fn format(&self) -> Option<Format> {
        self.parser.format()
    }

    /// Adopts a model's route rules: its routes are known at once, and are never merged away.
    pub fn keep_routes(&mut self, vocabulary: &[Template]) {
        self.stages.templater.pin(vocabulary);
    }

    /// The open windows, the route rules and what was learned of the log's timing.
    pub fn save(&self) -> Vec<u8> {
        let saved = SavedPipeline {
            routes: self.stages.templater.save(),
            windows: self.stages.windows.save(&self.stages.templater),
        };
        let mut bytes = vec![SAVE_VERSION];
        rmp_serde::encode::write_named(&mut bytes, &saved).expect("writing to memory succeeds");
        bytes
    }

    /// Adds what [`Self::save`] gave. After an error, nothing has changed.
    pub fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let (&version, body) = bytes.split_first().context("the saved counter is empty")?;
        ensure!(
            version == SAVE_VERSION,
            "the saved counter has version {version}, and this release reads {SAVE_VERSION}"
        );
        let mut saved: SavedPipeline =
            rmp_serde::from_slice(body).context("the saved counter is damaged")?;
        let Stages {
            windows, templater, ..
        } = &mut self.stages;
        windows.settle(templater);
        templater.restore(&saved.routes);
        (templater.disclosure()).conceal_windows(saved.windows.open_windows());
        windows.restore(saved.windows);
        Ok(())
    }

    /// The parser and the templater, for a second pass that needs every request with what was learned.
    pub fn into_parts(self) -> (Parser, Templater) {
        (self.parser, self.stages.templater)
    }
}

impl Stages {
    fn conceal_backends(&mut self, counted: &mut Counted) {
        if let Some(audit) = &mut self.audit {
            (counted.backends.iter()).for_each(|(name, _)| audit.add_backend(name));
        }
        (self.templater.disclosure()).conceal_backends(&mut counted.backends);
    }

    /// `None` for a request that is excluded.
    #[inline(always)]
    fn slot(&mut self, request: &Request<'_>) -> Option<Slot> {
        if let Some(audit) = &mut self.audit {
            audit.request(request);
        }
        if self.templater.is_crowded() {
            self.windows.settle(&mut self.templater);
            self.templater.compact();
        }
        self.templater.slot(request)
    }

    fn update_anomalies(&mut self) {
        let anomalies = self.windows.anomalies();
        self.totals.late = anomalies.late;
        self.totals.wild = anomalies.wild;
        self.totals.overflowed = anomalies.backends_overflowed + self.templater.overflowed();
    }
}

impl Visitor for Stages {
    #[inline(always)]
    fn request(&mut self, request: &Request<'_>) {
        let Some(slot) = self.slot(request) else {
            self.totals.excluded += 1;
            return;
        };
        self.totals.add(request, 1, request.failed.map(u64::from));
        let weight = self.sampling.weight(request);
        self.windows.count(request, slot, weight, self.now);
    }

    fn unparsed(&mut self) {
        self.totals.unparsed += 1;
    }
}

#[derive(Default)]
struct LineTimes(Vec<Timestamp>);

impl Visitor for LineTimes {
    fn request(&mut self, request: &Request<'_>) {
        self.0.extend(request.end);
    }

    fn unparsed(&mut self) {}
}

#[cfg(test)]
mod tests;

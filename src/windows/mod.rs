//! Counts requests into windows by the log's own clock, and decides when each window is whole.

mod backends;
mod clock;
mod gaps;
mod tally;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use self::backends::Backends;
use self::clock::LogClock;
pub use self::clock::LogEnd;
use self::gaps::Gaps;
pub use self::tally::Counted;
use self::tally::{Tally, TallyIndex};
use crate::logs::Request;
use crate::templates::{Slot, Templater};
use crate::types::{Timestamp, Window};

/// A longer silence between two lines is taken for a gap in the log rather than for a quiet server.
const MAX_QUIET_SECONDS: i64 = 3600;
/// A longer time between two live calls means a stopped process or a step of the clock.
const MAX_LIVE_GAP_SECONDS: i64 = 30;
/// Past this many open windows the oldest is closed, whatever the clock says.
const MAX_OPEN_WINDOWS: usize = 4096;

/// What the caller knows of the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The log has been read up to this instant.
    Live(Timestamp),
    /// More of the log is waiting, so only its own times tell what is whole.
    Backlog,
    /// Nothing more will come.
    End,
}

/// What befell requests on their way into a window.
#[derive(Clone, Copy, Debug, Default)]
pub struct AnomalyCounts {
    pub late: u64,
    pub wild: u64,
    pub backends_overflowed: u64,
}

/// Which of a window's optional totals the log gives, as of its last request.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Provides {
    errors: bool,
    bytes: bool,
    latency: bool,
}

/// What [`Windows`] keeps over a restart.
#[derive(Debug, Serialize, Deserialize)]
pub struct SavedWindows {
    width: u32,
    next: Option<Timestamp>,
    #[serde(rename = "pace")]
    log_clock: LogClock,
    provides: Provides,
    open: Vec<Counted>,
    #[serde(default)]
    gaps: Gaps,
    #[serde(default)]
    sent_seconds: u32,
}

impl SavedWindows {
    /// The windows that were open, without their backends'.
    pub fn open_windows(&mut self) -> impl Iterator<Item = &mut Window> {
        self.open.iter_mut().map(|counted| &mut counted.window)
    }
}

/// A service's open windows, and its place in time.
pub struct Windows {
    width: u32,
    /// Sorted by start. Those before `next` are amendments.
    open: VecDeque<Box<Tally>>,
    /// The last request's window: its place in `open`, its start and its end.
    hot: Option<(usize, Timestamp, Timestamp)>,
    /// Where a window was last found or opened.
    last_place: usize,
    /// The start of the first window that has not been closed.
    next: Option<Timestamp>,
    /// How much of that window was handed on at a stop.
    sent_seconds: u32,
    /// Since when some of the service's requests cannot be seen.
    blind_from: Option<Timestamp>,
    gaps: Gaps,
    /// The last windows that lines went to. The least of them is how far the log has surely come,
    /// whatever a few wild lines say.
    recent: [Timestamp; 4],
    /// The earliest window that a line of a backlog went to.
    backlog_start: Timestamp,
    last_time: Timestamp,
    fills_gaps: bool,
    provides: Provides,
    log_clock: LogClock,
    tallies: TallyIndex,
    backends: Backends,
    anomalies: AnomalyCounts,
}

/// The longest run of windows without lines that counts as quiet.
pub fn longest_quiet_seconds(width: u32) -> i64 {
    MAX_QUIET_SECONDS.max(60 * i64::from(width))
}

/// A window in which nothing happened, of a log that gives the same totals as in `like`.
pub fn quiet_window(start: Timestamp, like: &Window) -> Window {
    let mut window = Window::unknown(start, like.seconds);
    Provides::of(like).declare_logged(&mut window, like.seconds);
    window
}

impl Provides {
    fn of(window: &Window) -> Self {
        Self {
            errors: window.errors.is_some(),
            bytes: window.bytes.is_some(),
            latency: window.latency.is_some(),
        }
    }

    fn declare_logged(self, window: &mut Window, seconds: u32) {
        window.logged_seconds = seconds;
        window.errors = window.errors.or(self.errors.then_some(0));
        window.bytes = window.bytes.or(self.bytes.then_some(0));
        if self.latency {
            window.latency.get_or_insert_default();
        }
    }
}

impl Windows {
    /// `width` is in seconds.
    pub fn new(width: u32, max_lateness_seconds: u32) -> Self {
        Self {
            width,
            open: VecDeque::new(),
            hot: None,
            last_place: 0,
            next: None,
            sent_seconds: 0,
            blind_from: None,
            gaps: Gaps::default(),
            recent: [Timestamp::MIN; 4],
            backlog_start: Timestamp::MAX,
            last_time: Timestamp::default(),
            fills_gaps: true,
            provides: Provides::default(),
            log_clock: LogClock::new(max_lateness_seconds),
            tallies: TallyIndex::default(),
            backends: Backends::default(),
            anomalies: AnomalyCounts::default(),
        }
    }

    /// From now on, a backlog gives no windows without lines.
    pub fn skip_quiet_windows(&mut self) {
        self.fills_gaps = false;
    }

    /// Windows that end after `from` are unknown, whatever they hold. `None` ends that.
    pub fn set_blind(&mut self, from: Option<Timestamp>) {
        self.blind_from = from;
    }

    /// Drops the counts that wait for the rest of their windows, since that will never come.
    pub fn drop_held(&mut self) {
        self.hot = None;
        self.open
            .retain(|tally| !self.gaps.is_at_an_edge(tally.start()));
    }

    /// Learns how the log's times stand to the clock, before its backlog is counted.
    pub fn align(&mut self, end: &LogEnd) {
        self.log_clock.align(end);
    }

    /// The start of the first window that has not been closed.
    pub fn first_open(&self) -> Option<Timestamp> {
        self.next
    }

    /// Since these windows were made.
    pub fn anomalies(&self) -> AnomalyCounts {
        self.anomalies
    }

    /// How long after its end a live window is closed.
    pub fn lateness_seconds(&self) -> f64 {
        self.log_clock.lateness_seconds()
    }

    /// What is added to the log's times to match the live clock.
    pub fn skew_seconds(&self) -> i64 {
        self.log_clock.skew_seconds()
    }

    /// `now` is when the request was read, if it was just written.
    #[inline(always)]
    pub fn count(
        &mut self,
        request: &Request<'_>,
        slot: Slot,
        weight: u32,
        now: Option<Timestamp>,
    ) {
        let time = match request.end {
            Some(end) => self.log_clock.correct(end, now).unwrap_or_else(|now| {
                self.anomalies.wild += 1;
                now
            }),
            None => now.unwrap_or(self.last_time),
        };
        self.last_time = time;
        let (at, start) = match self.hot {
            Some((at, start, end)) if start <= time && time < end => (at, start),
            _ => self.turn_to(time, now),
        };
        self.anomalies.late += u64::from(self.next.is_some_and(|next| start < next));
        self.provides = Provides {
            errors: request.failed.is_some(),
            bytes: request.bytes.is_some(),
            latency: request.latency_micros.is_some(),
        };
        let tally = &mut self.open[at];
        tally.count(request, slot, weight, &mut self.tallies);
        if !request.backend.is_empty()
            && !self
                .backends
                .count(tally, request, weight, &mut self.tallies)
        {
            self.anomalies.backends_overflowed += 1;
        }
    }

    /// Adds errors, bytes and latencies to the window of the last call to [`Self::count`].
    pub fn add_sums(&mut self, sums: &Window) {
        if let Some((at, ..)) = self.hot {
            self.provides = Provides::of(sums);
            self.open[at].add_sums(sums);
        }
    }

    /// Ends a run of calls to [`Self::count`] with the same `now`.
    pub fn finish_read(&mut self, now: Option<Timestamp>) {
        self.hot = None;
        if let Some(now) = now {
            self.log_clock.review(now);
        }
    }

    fn turn_to(&mut self, time: Timestamp, now: Option<Timestamp>) -> (usize, Timestamp) {
        let start = time.floor(self.width);
        let end = start.plus_seconds(self.width.into());
        if let Some(now) = now {
            self.log_clock
                .note_arrival(end, now, self.next.is_some_and(|next| start < next));
        } else {
            self.backlog_start = self.backlog_start.min(start);
        }
        if start != self.recent[0] {
            self.recent = [start, self.recent[0], self.recent[1], self.recent[2]];
        }
        let at = self.place(start);
        self.hot = Some((at, start, end));
        (at, start)
    }

    /// Where this window stands in `open`, after opening it if need be.
    fn place(&mut self, start: Timestamp) -> usize {
        let start_at = |at: usize| self.open.get(at).map(|tally| tally.start());
        let mut at = self.last_place + 1;
        let follows_last = start_at(at - 1).is_some_and(|last| last < start)
            && start_at(at).is_none_or(|next| start <= next);
        if !follows_last {
            at = self.open.partition_point(|tally| tally.start() < start);
        }
        if start_at(at) != Some(start) {
            self.open.insert(at, self.tallies.open(start, self.width));
        }
        self.last_place = at;
        at
    }

    /// When a live window will next be whole.
    pub fn next_close(&self) -> Timestamp {
        let close = |next: Timestamp| {
            self.log_clock
                .deadline(next.plus_seconds(self.width.into()))
        };
        self.next.map_or(Timestamp::MIN, close)
    }

    /// The next amendment or whole window, oldest first.
    #[inline]
    pub fn close_next(&mut self, clock: Clock, templater: &mut Templater) -> Option<Counted> {
        self.hot = None;
        if let Clock::Live(now) = clock {
            self.follow(now);
        }
        let mut first = None;
        for start in self.open.iter().map(|tally| tally.start()) {
            if self.next.is_none_or(|next| next <= start) {
                first = Some(start);
                break;
            }
            // While blind, counts that would overstate a minute are held for their seconds.
            if self.blind_from.is_none() || clock == Clock::End || !self.gaps.is_at_an_edge(start) {
                return Some(self.close_late(start, templater));
            }
        }
        let start = self.next_whole(clock, first)?;
        let end = start.plus_seconds(self.width.into());
        let passed = self.next.replace(end).unwrap_or(Timestamp::MIN);
        let sent_seconds = std::mem::take(&mut self.sent_seconds) * u32::from(passed == start);
        if self.blind_from.is_some_and(|from| from < end) {
            // Its counts are only a part of the truth. They stay, and are late from now on.
            self.gaps.add(passed..end);
            let blank = self.tallies.open(start, self.width);
            let mut counted = self.tallies.close(blank, templater);
            self.backends.complete(&mut counted);
            return Some(counted);
        }
        if self.fills_gaps {
            self.gaps.add(passed..start);
        }
        let mut counted = self.take(start, templater);
        self.declare_logged(&mut counted, self.width.saturating_sub(sent_seconds));
        Some(counted)
    }

    /// Everything up to the end of this second, without waiting for late lines, since the process
    /// may never return. If it does, the rest of the last window adds up with this part.
    pub fn close_at_stop(&mut self, now: Timestamp, templater: &mut Templater) -> Vec<Counted> {
        let end = now.floor(1).plus_seconds(1);
        let clock = Clock::Live(self.log_clock.deadline(end));
        let mut closed = Vec::from_iter(std::iter::from_fn(|| self.close_next(clock, templater)));
        if let Some(start) = self.next.filter(|&start| start < end)
            && self.blind_from.is_none()
        {
            let seconds = (end.seconds_since(start) as u32).saturating_sub(self.sent_seconds);
            self.sent_seconds += seconds;
            let mut part = self.take(start, templater);
            self.declare_logged(&mut part, seconds);
            part.amendment = true;
            closed.push(part);
        }
        closed
    }

    /// The late lines of this window, or first a quiet window that they have made known.
    fn close_late(&mut self, start: Timestamp, templater: &mut Templater) -> Counted {
        let known = match self.blind_from {
            None => (self.gaps).fill(start, self.width, longest_quiet_seconds(self.width)),
            Some(_) => None,
        };
        let mut counted = self.take(known.unwrap_or(start), templater);
        counted.amendment = true;
        if known.is_some() {
            self.declare_logged(&mut counted, self.width);
        }
        counted
    }

    /// Closes this window's tally, or an empty one. Only held tallies can stand before it.
    #[inline(always)]
    fn take(&mut self, start: Timestamp, templater: &mut Templater) -> Counted {
        let at = self.open.iter().position(|tally| start <= tally.start());
        let at = at.filter(|&at| self.open[at].start() == start);
        let tally = at.and_then(|at| self.open.remove(at));
        let tally = tally.unwrap_or_else(|| self.tallies.open(start, self.width));
        self.tallies.close(tally, templater)
    }

    /// Tells zero from missing in a window and in its backends'.
    fn declare_logged(&mut self, counted: &mut Counted, seconds: u32) {
        self.backends.complete(counted);
        self.provides.declare_logged(&mut counted.window, seconds);
        for (_, window) in &mut counted.backends {
            self.provides.declare_logged(window, seconds);
        }
    }

    /// The start of the next window, if it is whole. Long gaps are passed over.
    fn next_whole(&self, clock: Clock, first: Option<Timestamp>) -> Option<Timestamp> {
        let width = i64::from(self.width);
        let (resume, longest_gap) = match clock {
            Clock::Live(now) => {
                let last_whole = self
                    .log_clock
                    .horizon(now)
                    .floor(self.width)
                    .plus_seconds(-width);
                let resume = first.map_or(last_whole, |first| first.min(last_whole));
                // The end of a backlog is closed by this clock, and its silences are as quiet as
                // those before.
                let is_in_backlog =
                    resume < last_whole && self.next.is_some_and(|next| next > self.backlog_start);
                let longest_gap = match is_in_backlog {
                    true => longest_quiet_seconds(self.width),
                    false => MAX_LIVE_GAP_SECONDS.max(2 * width),
                };
                (resume, longest_gap)
            }
            Clock::Backlog | Clock::End => {
                let reached = self.recent.into_iter().min()?;
                let is_whole = clock == Clock::End
                    || self.open.len() > MAX_OPEN_WINDOWS
                    || first?.plus_seconds(width + self.log_clock.max_lateness_seconds())
                        <= reached;
                let longest_gap = longest_quiet_seconds(self.width) * i64::from(self.fills_gaps);
                (first.filter(|_| is_whole)?, longest_gap)
            }
        };
        match self.next {
            Some(next) if next > resume => None,
            Some(next) if resume <= next.plus_seconds(longest_gap) => Some(next),
            _ => Some(resume),
        }
    }

    /// Starts, or starts again after the clock was set back, and brings in windows from the future.
    fn follow(&mut self, now: Timestamp) {
        let current = now.floor(self.width);
        // The current window began before we looked, so it would read too low.
        let upcoming = current.plus_seconds(self.width.into());
        let limit = upcoming.plus_seconds(clock::MAX_EARLY_SECONDS);
        while let Some(tally) = self.open.pop_back_if(|tally| tally.start() > limit) {
            self.anomalies.wild += tally.requests();
            let at = self.place(current);
            self.open[at].absorb(*tally);
        }
        match self.next {
            Some(next) if next > limit => {
                (self.next, self.sent_seconds) = (Some(upcoming), 0);
                self.gaps.cut(upcoming);
            }
            Some(_) => {}
            None => {
                let first = self.open.front().map(|tally| tally.start());
                let next = first.map_or(upcoming, |first| first.min(upcoming));
                self.next = Some(next);
                // Lines that a buffer held back at the start are only a part of their windows'.
                let unbuffered = match self.blind_from {
                    None => now.plus_seconds(-self.log_clock.max_lateness_seconds()),
                    Some(_) => next,
                };
                let end = next.min(unbuffered.floor(self.width));
                self.gaps.add(Timestamp::MIN..end);
            }
        }
        self.recent = self.recent.map(|start| start.min(current));
    }

    /// Gives the open windows their templates now, because the slots are about to become void.
    pub fn settle(&mut self, templater: &mut Templater) {
        for tally in &mut self.open {
            self.tallies.settle(tally, templater);
        }
    }

    /// The open windows with their templates' text, since slots do not outlive the process.
    pub fn save(&self, templater: &Templater) -> SavedWindows {
        SavedWindows {
            width: self.width,
            next: self.next,
            log_clock: self.log_clock.clone(),
            provides: self.provides,
            open: self
                .open
                .iter()
                .map(|tally| tally.peek(templater))
                .collect(),
            gaps: self.gaps.clone(),
            sent_seconds: self.sent_seconds,
        }
    }

    /// Under another width, the saved counts go to the windows that hold their starts.
    pub fn restore(&mut self, saved: SavedWindows) {
        if saved.width == self.width {
            (self.next, self.gaps, self.sent_seconds) =
                (saved.next, saved.gaps, saved.sent_seconds);
        }
        self.log_clock.resume(&saved.log_clock);
        self.provides = saved.provides;
        self.hot = None;
        for counted in saved.open {
            let at = self.place(counted.window.start.floor(self.width));
            self.open[at].absorb(Tally::from(counted));
        }
    }
}

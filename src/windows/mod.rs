//! Counts requests into windows by the log's own clock, and decides when each window is whole.

mod backends;
mod clock;
mod tally;

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use self::backends::Backends;
use self::clock::LogClock;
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
    /// It is this instant, but the log cannot be read: empty windows are unknown, not quiet.
    Blind(Timestamp),
    /// Nothing more will come.
    End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counted {
    pub window: Window,
    /// It holds only late lines, to be added to a window that was closed before.
    pub amendment: bool,
    /// With `split_by`: each backend's share, under one template.
    pub backends: Vec<(String, Window)>,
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

#[derive(Debug, Serialize, Deserialize)]
pub struct SavedWindows {
    width: u32,
    next: Option<Timestamp>,
    pace: LogClock,
    provides: Provides,
    open: Vec<Counted>,
}

impl SavedWindows {
    /// The windows that were open, without their backends'.
    pub fn open_windows(&mut self) -> impl Iterator<Item = &mut Window> {
        self.open.iter_mut().map(|counted| &mut counted.window)
    }
}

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
    /// The last windows that lines went to. The least of them is how far the log has surely come,
    /// whatever a few wild lines say.
    recent: [Timestamp; 4],
    /// The earliest window that a line of a backlog went to.
    backlog_start: Timestamp,
    last_time: Timestamp,
    fills_gaps: bool,
    provides: Provides,
    pace: LogClock,
    places: TallyIndex,
    backends: Backends,
    anomalies: AnomalyCounts,
}

/// The longest run of windows without lines that counts as quiet.
pub fn longest_quiet_seconds(width: u32) -> i64 {
    MAX_QUIET_SECONDS.max(60 * i64::from(width))
}

/// A window in which nothing happened, of a log that gives the same totals as in `like`.
pub fn quiet_window(start: Timestamp, like: &Window) -> Window {
    let provides = Provides {
        errors: like.errors.is_some(),
        bytes: like.bytes.is_some(),
        latency: like.latency.is_some(),
    };
    let mut window = Window::unknown(start, like.seconds);
    provides.declare_logged(&mut window);
    window
}

impl Provides {
    fn declare_logged(self, window: &mut Window) {
        window.logged_seconds = window.seconds;
        window.errors = window.errors.or(self.errors.then_some(0));
        window.bytes = window.bytes.or(self.bytes.then_some(0));
        if self.latency {
            window.latency.get_or_insert_default();
        }
    }
}

impl Windows {
    pub fn new(width: u32, max_lateness_seconds: u32) -> Self {
        Self {
            width,
            open: VecDeque::new(),
            hot: None,
            last_place: 0,
            next: None,
            recent: [Timestamp::MIN; 4],
            backlog_start: Timestamp::MAX,
            last_time: Timestamp::default(),
            fills_gaps: true,
            provides: Provides::default(),
            pace: LogClock::new(max_lateness_seconds),
            places: TallyIndex::default(),
            backends: Backends::default(),
            anomalies: AnomalyCounts::default(),
        }
    }

    pub fn skip_quiet_windows(&mut self) {
        self.fills_gaps = false;
    }

    pub fn anomalies(&self) -> AnomalyCounts {
        self.anomalies
    }

    pub fn lateness_seconds(&self) -> f64 {
        self.pace.lateness_seconds()
    }

    /// What is added to the log's times to match the live clock.
    pub fn skew_seconds(&self) -> i64 {
        self.pace.skew_seconds()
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
            Some(end) => self.pace.correct(end, now).unwrap_or_else(|now| {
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
        tally.count(request, slot, weight, &mut self.places);
        if !request.backend.is_empty()
            && !self
                .backends
                .count(tally, request, weight, &mut self.places)
        {
            self.anomalies.backends_overflowed += 1;
        }
    }

    /// Ends a run of calls to [`Self::count`] with the same `now`.
    pub fn finish_read(&mut self, now: Option<Timestamp>) {
        self.hot = None;
        if let Some(now) = now {
            self.pace.review(now);
        }
    }

    fn turn_to(&mut self, time: Timestamp, now: Option<Timestamp>) -> (usize, Timestamp) {
        let start = time.floor(self.width);
        let end = start.plus_seconds(self.width.into());
        if let Some(now) = now {
            self.pace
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
            self.open.insert(at, self.places.open(start, self.width));
        }
        self.last_place = at;
        at
    }

    /// When a live window will next be whole.
    pub fn next_close(&self) -> Timestamp {
        let close = |next: Timestamp| self.pace.deadline(next.plus_seconds(self.width.into()));
        self.next.map_or(Timestamp::MIN, close)
    }

    /// The next amendment or whole window, oldest first.
    #[inline]
    pub fn close_next(&mut self, clock: Clock, templater: &mut Templater) -> Option<Counted> {
        self.hot = None;
        if let Clock::Live(now) | Clock::Blind(now) = clock {
            self.follow(now);
        }
        let first = self.open.front().map(|tally| tally.start());
        let is_late = first
            .zip(self.next)
            .is_some_and(|(first, next)| first < next);
        let start = if is_late {
            first?
        } else {
            self.next_whole(clock, first)?
        };
        let tally = self.open.pop_front_if(|tally| tally.start() == start);
        let is_known = tally.is_some() || !matches!(clock, Clock::Blind(_));
        let tally = tally.unwrap_or_else(|| self.places.open(start, self.width));
        let mut counted = self.places.close(tally, templater);
        counted.amendment = is_late;
        if !is_late {
            self.next = Some(start.plus_seconds(self.width.into()));
            self.complete(&mut counted, is_known);
        }
        Some(counted)
    }

    /// Tells zero from missing in a whole window and in its backends'.
    fn complete(&mut self, counted: &mut Counted, is_known: bool) {
        self.backends.complete(counted);
        if is_known {
            self.provides.declare_logged(&mut counted.window);
            for (_, window) in &mut counted.backends {
                self.provides.declare_logged(window);
            }
        }
    }

    /// The start of the next window, if it is whole. Long gaps are passed over.
    fn next_whole(&self, clock: Clock, first: Option<Timestamp>) -> Option<Timestamp> {
        let width = i64::from(self.width);
        let (resume, longest_gap) = match clock {
            Clock::Live(now) | Clock::Blind(now) => {
                let last_whole = self
                    .pace
                    .horizon(now)
                    .floor(self.width)
                    .plus_seconds(-width);
                let resume = first.map_or(last_whole, |first| first.min(last_whole));
                // The end of a backlog is closed by this clock, and its silences are as quiet as
                // those before.
                let is_in_backlog = clock == Clock::Live(now)
                    && resume < last_whole
                    && self.next.is_some_and(|next| next > self.backlog_start);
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
                    || first?.plus_seconds(width + self.pace.max_lateness_seconds()) <= reached;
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
            Some(next) if next > limit => self.next = Some(upcoming),
            Some(_) => {}
            None => {
                self.next = Some(
                    self.open
                        .front()
                        .map_or(upcoming, |tally| tally.start())
                        .min(upcoming),
                )
            }
        }
        self.recent = self.recent.map(|start| start.min(current));
    }

    /// Gives the open windows their templates now, because the slots are about to become void.
    pub fn settle(&mut self, templater: &mut Templater) {
        for tally in &mut self.open {
            self.places.settle(tally, templater);
        }
    }

    pub fn save(&self, templater: &Templater) -> SavedWindows {
        SavedWindows {
            width: self.width,
            next: self.next,
            pace: self.pace.clone(),
            provides: self.provides,
            open: self
                .open
                .iter()
                .map(|tally| tally.peek(templater))
                .collect(),
        }
    }

    /// Under another width, the saved counts go to the windows that hold their starts.
    pub fn restore(&mut self, saved: SavedWindows) {
        self.next = saved.next.filter(|_| saved.width == self.width);
        self.pace.resume(&saved.pace);
        self.provides = saved.provides;
        self.hot = None;
        for counted in saved.open {
            let at = self.place(counted.window.start.floor(self.width));
            self.open[at].absorb(Tally::from(counted));
        }
    }
}

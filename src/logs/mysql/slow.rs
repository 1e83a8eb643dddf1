//! The slow log: `#` lines of `Key: value` pairs, perhaps `use db;` and `SET timestamp=…;`, then
//! the statement and a semicolon.

use memchr::{memchr, memmem};

use super::stamps::{Stamping, Timing};
use super::{lexer, opens_banner, stray_line};
use crate::logs::block::Padded;
use crate::logs::lines::first_line;
use crate::logs::number::{self, span};
use crate::logs::time::{self, TimeReader};
use crate::logs::{Action, Cursor, Request, Visitor};
use crate::types::{Flow, MAX_RECORD_BYTES, Timestamp};

const TIME: &[u8] = b"# Time: ";
const USER: &[u8] = b"# User@Host: ";
/// Entries are written as they end, so none ends this much before the one above it.
const MAX_DISORDER_SECONDS: i64 = 60;
/// An unfinished line of this length is no header.
const MAX_HEADER_LINE_BYTES: usize = 4096;
/// No statement takes 30 days. When a clock steps back, the server writes the negative time as an
/// unsigned one, of centuries.
const MAX_QUERY_MICROS: u64 = 30 * 86_400 * 1_000_000;

#[inline(always)]
pub fn may_start_entry(line: &[u8]) -> bool {
    line.starts_with(USER) || matches!(line.strip_prefix(TIME), Some([b'0'..=b'9', ..]))
}

/// Reads the entry or stray line that starts `bytes`, and returns its length; zero if more may follow.
#[inline(always)]
pub fn step(
    cursor: &mut Cursor,
    bytes: &[u8],
    flow: Flow,
    times: &mut TimeReader,
    visitor: &mut impl Visitor,
) -> usize {
    // An entry that fills the reader's buffer is judged by what there is of it.
    let is_last_chance = flow == Flow::Ended || bytes.len() >= MAX_RECORD_BYTES;
    let mut header = EntryHeader::default();
    if may_start_entry(bytes) {
        match header.read(bytes, flow, times) {
            (_, false) if !is_last_chance => return 0,
            (body, _) if header.has_query_time => {
                let stamp = header.stamp().or(cursor.time);
                let ended = stamp.map(|stamp| header.end(stamp, cursor.stamping));
                let Some(length) = statement_length(body, ended, flow, is_last_chance) else {
                    return 0;
                };
                let end = bytes.len() - body.len() + length;
                header.request.action = Action::Sql(body[..length].trim_ascii_end());
                header.request.record = bytes[..end].trim_ascii_end();
                header.request.buffer = bytes;
                // MariaDB logs the CALL too, with the time of all its statements. Percona Server
                // logs either the one or the others.
                if !(header.is_mariadb && header.is_in_routine) {
                    header.request.end = match header.timing() {
                        Some(timing) if header.is_mariadb && timing.is_long() => Some(
                            end_by_neighbours(cursor, &header, timing, &bytes[end..], flow),
                        ),
                        _ => ended,
                    };
                    visitor.request(&header.request);
                }
                cursor.time = stamp;
                cursor.in_statement = true;
                cursor.in_long_line = flow != Flow::Ended && bytes[end - 1] != b'\n';
                return end;
            }
            _ => {}
        }
    }
    first_line(bytes, flow).map_or(0, |(line, rest)| {
        stray_line(cursor, line, visitor);
        bytes.len() - rest.len()
    })
}

/// When a long statement of MariaDB's ended. `rest` starts with the next entry, if that has come.
#[cold]
fn end_by_neighbours(
    cursor: &mut Cursor,
    header: &EntryHeader<'_>,
    timing: Timing,
    rest: &[u8],
    flow: Flow,
) -> Timestamp {
    let mut next = EntryHeader::default();
    let is_whole = may_start_entry(rest) && next.read(rest, flow, &mut TimeReader::default()).1;
    let below = next.timing().filter(|_| is_whole);
    if !matches!(header.request.action, Action::Sql(statement) if is_call(statement)) {
        cursor.stamping = cursor.stamping.infer(cursor.time, timing, below);
        return header.end(timing.stamp, cursor.stamping);
    }
    // A CALL has the stamp of its last statement, so only the next entry tells how soon it ended.
    let latest = below.map_or(Timestamp::MAX, |below| {
        next.end(below.stamp, cursor.stamping)
    });
    let end = header.end(timing.stamp, cursor.stamping);
    end.min(latest).max(timing.stamp)
}

fn is_call(mut statement: &[u8]) -> bool {
    loop {
        statement = statement.trim_ascii_start();
        match lexer::comment_length(statement) {
            Some(length @ 1..) => statement = &statement[length..],
            _ => {
                return (statement.get(..4)).is_some_and(|word| word.eq_ignore_ascii_case(b"call"));
            }
        }
    }
}

/// The length of the statement that starts `body`, with its newline; `None` if more may follow.
#[inline(always)]
fn statement_length(
    body: &[u8],
    ended: Option<Timestamp>,
    flow: Flow,
    is_last_chance: bool,
) -> Option<usize> {
    // All before `settled` lies outside strings and comments.
    let (mut whole_lines, mut settled, mut is_closed) = (0, 0, false);
    while let Some((line, rest)) = first_line(&body[whole_lines..], Flow::Open) {
        if opens_banner(line) && !lexer::is_cut_short(&body[settled..whole_lines]) {
            return Some(whole_lines);
        }
        whole_lines = body.len() - rest.len();
        is_closed = (line.trim_ascii_end().last()).map_or(is_closed, |&last| last == b';');
        if !may_start_entry(rest) {
            continue;
        }
        let open = lexer::open_at(Padded::new(body).take(whole_lines).skip(settled));
        if open.is_none() && is_closed {
            return Some(whole_lines);
        }
        settled = open.map_or(whole_lines, |at| settled + at);
        match is_real_entry(rest, ended, flow) {
            Some(true) => return Some(whole_lines),
            None if !is_last_chance => return None,
            _ => {}
        }
    }
    let (lines, partial) = body.split_at(whole_lines);
    if flow == Flow::Ended {
        return Some(body.len());
    }
    // Counting a finished statement at once keeps it from being late. If more of it follows after
    // all, that is skipped.
    let is_finished =
        is_closed && ((flow == Flow::Paused && partial.is_empty()) || !lexer::is_cut_short(lines));
    if is_finished {
        Some(whole_lines)
    } else if is_last_chance {
        // The partial line may be the next header, unless it is long.
        Some(if partial.len() < MAX_HEADER_LINE_BYTES {
            whole_lines
        } else {
            body.len()
        })
    } else {
        None
    }
}

/// Judges a header within an unfinished statement. It is real if the statement was cut short or had
/// a quote missing, and then it is whole and recent. Otherwise the statement quotes a log. `None` if
/// the header may not be whole yet.
#[cold]
fn is_real_entry(bytes: &[u8], last_end: Option<Timestamp>, flow: Flow) -> Option<bool> {
    let mut header = EntryHeader::default();
    let (_, is_whole) = header.read(bytes, flow, &mut TimeReader::default());
    let end = (header.stamp()).map(|stamp| header.end(stamp, Stamping::default()));
    let is_old =
        |(end, last): (Timestamp, Timestamp)| end.plus_seconds(MAX_DISORDER_SECONDS) < last;
    let is_real =
        header.has_user && header.has_query_time && !end.zip(last_end).is_some_and(is_old);
    (is_whole || flow == Flow::Ended).then_some(is_real)
}

#[derive(Default)]
struct EntryHeader<'a> {
    request: Request<'a>,
    /// From an ISO `# Time:`, which is always the end.
    exact_end: Option<Timestamp>,
    /// From a `# Time:` in local time without a zone.
    local_time: Option<Timestamp>,
    set_timestamp: Option<Timestamp>,
    has_user: bool,
    /// True also if its value is no possible time, and the request has no latency.
    has_query_time: bool,
    is_mariadb: bool,
    is_in_routine: bool,
}

impl<'a> EntryHeader<'a> {
    /// Returns the bytes after the header, and whether it is sure that the header ends there.
    #[inline(always)]
    fn read(&mut self, bytes: &'a [u8], flow: Flow, times: &mut TimeReader) -> (&'a [u8], bool) {
        let mut rest = bytes;
        while rest.first().is_none_or(|&first| first == b'#') {
            let Some((line, after)) = first_line(rest, flow) else {
                return (rest, false);
            };
            let is_first = rest.len() == bytes.len();
            if let Some(stamp) = line.strip_prefix(TIME).filter(|_| is_first) {
                self.exact_end = times.calendar(stamp).map(|(time, _)| time);
                if self.exact_end.is_none() {
                    self.local_time = time::short_date(stamp).map(|(time, _)| time);
                }
            } else if line.starts_with(USER) && !self.has_user {
                self.has_user = true;
                self.read_user(line);
            } else if may_start_entry(line) || line.starts_with(b"# admin") {
                return (rest, true);
            } else if !line.starts_with(b"# explain:") {
                self.read_pairs(Padded::new(rest).take(line.len()));
            }
            rest = after;
        }
        self.read_session(rest, flow)
    }

    /// MySQL ends the line with `Id: 5`.
    #[inline(always)]
    fn read_user(&mut self, line: &'a [u8]) {
        let digits = line.iter().rev().take_while(|byte| byte.is_ascii_digit());
        self.request.client = &line[line.len() - digits.count()..];
    }

    #[inline(always)]
    fn read_pairs(&mut self, line: Padded<'a>) {
        let request = &mut self.request;
        for colon in line.ends(b':').take_while(|&end| end < line.len()) {
            let (key, value) = (line.take(colon).text(), line.skip(colon + 2));
            let integer = || number::integer(value.with_padding()).map(|(value, _)| value);
            let word = || {
                value
                    .take(value.find::<1>(|block| block.equal(b' ')))
                    .text()
            };
            if key.ends_with(b" Query_time") {
                self.has_query_time = matches!(value.text(), [b'0'..=b'9' | b'-', ..]);
                let micros = number::millionths(value.with_padding()).map(|(micros, _)| micros);
                request.latency_micros = micros.filter(|&micros| micros <= MAX_QUERY_MICROS);
            } else if key.ends_with(b" Bytes_sent") {
                request.bytes = integer();
            } else if key.ends_with(b" Thread_id") {
                request.client = word();
            } else if key.ends_with(b" Schema") {
                request.schema = word();
            } else if key.ends_with(b" QC_hit") {
                self.is_mariadb = true;
            } else if key.ends_with(b" Errno") || key.ends_with(b" Last_errno") {
                request.failed = integer().map(|number| number != 0);
            } else if key.ends_with(b" Log_slow_rate_limit") {
                request.weight = integer().and_then(|n| n.try_into().ok()).unwrap_or(0);
            } else if key.ends_with(b" Stored_routine") {
                self.is_in_routine = true;
            }
        }
    }

    /// Passes `use db;` and `SET timestamp=…;`. Either is the statement itself if it comes last.
    #[inline(always)]
    fn read_session(&mut self, mut rest: &'a [u8], flow: Flow) -> (&'a [u8], bool) {
        if let Some(name) = rest.strip_prefix(b"use ") {
            let Some((name, after)) = first_line(name, flow) else {
                return (rest, false);
            };
            if after.len() < USER.len() && memchr(b'\n', after).is_none() {
                return (rest, false);
            }
            if may_start_entry(after) {
                return (rest, true);
            }
            let name = name.strip_prefix(b"`").unwrap_or(name);
            self.request.schema = span(name, |byte| !b"`;".contains(&byte)).0;
            rest = after;
        }
        if rest.len() < 4 && flow != Flow::Ended && memchr(b'\n', rest).is_none() {
            return (rest, false);
        }
        if rest.starts_with(b"SET ") {
            let Some((line, after)) = first_line(rest, flow) else {
                return (rest, false);
            };
            if let Some(value) = timestamp_setting(&line[4..]) {
                let value = Padded::within(value, rest).with_padding();
                let micros = number::millionths(value).and_then(|(n, _)| n.try_into().ok());
                self.set_timestamp = micros.map(Timestamp::from_micros);
                rest = after;
            }
        }
        (rest, true)
    }

    #[inline(always)]
    fn stamp(&self) -> Option<Timestamp> {
        self.exact_end.or(self.set_timestamp).or(self.local_time)
    }

    #[inline(always)]
    fn timing(&self) -> Option<Timing> {
        Some(Timing {
            stamp: self.set_timestamp?,
            seconds: self.request.latency_micros? as f64 / 1e6,
        })
    }

    /// Other servers' `SET timestamp` is the end, unless they also write an exact one.
    #[inline(always)]
    fn end(&self, stamp: Timestamp, stamping: Stamping) -> Timestamp {
        // A MariaDB that does not report `Bytes_sent` is far too old to stamp the start.
        let stamps_start = self.is_mariadb
            && self.request.bytes.is_some()
            && matches!(stamping, Stamping::Start | Stamping::LikelyStart);
        let duration = self.request.latency_micros.filter(|_| stamps_start);
        Timestamp::from_micros(
            stamp
                .micros()
                .saturating_add_unsigned(duration.unwrap_or(0)),
        )
    }
}

/// The value in `timestamp=5;` or `last_insert_id=1,insert_id=2,timestamp=5;`.
#[inline(always)]
fn timestamp_setting(settings: &[u8]) -> Option<&[u8]> {
    settings.strip_prefix(b"timestamp=").or_else(|| {
        let has_ids =
            settings.starts_with(b"insert_id=") || settings.starts_with(b"last_insert_id=");
        let at = memmem::find(settings, b",timestamp=").filter(|_| has_ids)?;
        Some(&settings[at + b",timestamp=".len()..])
    })
}

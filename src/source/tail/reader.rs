//! Reads one open file.

use std::io;

use super::bookmark::{Bookmark, Fingerprint};
use super::content::{Content, FINGERPRINT_BYTES, Stat};
use crate::types::{Flow, MAX_RECORD_BYTES, Timestamp};

/// Every block starts with the anchor, so the read that fetches new bytes also proves that the file
/// was not truncated and written again.
pub const BLOCK_BYTES: usize = FINGERPRINT_BYTES + MAX_RECORD_BYTES;

/// After this much silence, an entry that has no end marker is taken to be whole.
const PAUSE_SECONDS: f64 = 0.5;
/// A file that has lost its name shows that the service is up for this long after a write, or
/// after the loss, since rotation takes a moment to put a new file there.
const LIVE_SECONDS: f64 = 5.0;

/// Takes the bytes of logs.
pub trait Sink {
    /// One file's parser state. It is saved with the file's offset.
    type Cursor;

    /// Returns how many bytes were consumed. The rest is offered again, with whatever follows it.
    fn feed(&mut self, cursor: &mut Self::Cursor, bytes: &[u8], flow: Flow) -> usize;

    /// Sees the end of a log that was just opened, before anything that it has unread is fed.
    fn preview(&mut self, _last_lines: &[u8], _written: Timestamp) {}

    /// Hears that a file is gone, perhaps with lines that were never fed.
    fn note_loss(&mut self) {}
}

/// What came of reading a block.
pub enum ReadStep {
    Idle,
    More,
    /// The bytes that were read are no longer there.
    Truncated,
    Finished,
    Failed(io::Error),
}

/// What the last listing of names showed of a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ListingStatus {
    /// A pattern matches it, and it is no rotated file.
    Listed,
    /// It lost its name, and its writer may not have noticed.
    Unlisted,
    /// Another file has its name and is being written.
    Superseded,
}

/// An open file, and its place.
pub struct FileReader<C> {
    pub bookmark: Bookmark<C>,
    pub content: Content,
    pub standing: ListingStatus,
    /// The file as it was when last read to its end.
    seen: Option<Stat>,
    /// The anchor's bytes, followed by those that the sink has not consumed.
    kept: Vec<u8>,
    /// When the file last changed, or was first read.
    active: Option<Timestamp>,
    /// When it was last known to have its name.
    named: Option<Timestamp>,
    is_paused: bool,
    is_previewed: bool,
    consumed: u64,
}

impl<C> FileReader<C> {
    pub fn new(mut bookmark: Bookmark<C>, content: Content) -> Self {
        bookmark.finished = false;
        Self {
            bookmark,
            content,
            standing: ListingStatus::Listed,
            seen: None,
            kept: Vec::new(),
            active: None,
            named: None,
            is_paused: false,
            is_previewed: false,
            consumed: 0,
        }
    }

    /// At the first call, shows the sink the last unread lines of a live log.
    pub fn preview(&mut self, buffer: &mut [u8], sink: &mut impl Sink<Cursor = C>) {
        let is_due = !std::mem::replace(&mut self.is_previewed, true)
            && self.standing == ListingStatus::Listed
            && !self.content.is_compressed();
        // An error shows when the file is read.
        let Some(Ok(stat)) = is_due.then(|| self.content.stat()) else {
            return;
        };
        let offset = self.bookmark.offset();
        let start = offset.max(stat.length.saturating_sub(buffer.len() as u64));
        let buffer = &mut buffer[..stat.length.saturating_sub(start) as usize];
        if let Ok(length @ 1..) = self.content.read_at(buffer, start) {
            let cut_line = memchr::memchr(b'\n', buffer).filter(|_| start > offset);
            let lines = buffer.get(cut_line.map_or(0, |end| end + 1)..length);
            sink.preview(lines.unwrap_or_default(), stat.modified);
        }
    }

    /// The file as it was last read, if closing it then would have lost nothing.
    pub fn drained(&self) -> Option<Stat> {
        self.seen
            .filter(|seen| self.is_paused || seen.length == self.bookmark.offset())
    }

    /// Reads a block at most.
    pub fn step(
        &mut self,
        now: Timestamp,
        buffer: &mut [u8],
        sink: &mut impl Sink<Cursor = C>,
    ) -> ReadStep {
        if self.standing == ListingStatus::Listed {
            self.named = Some(now);
        }
        let step = self.content.stat().and_then(|stat| {
            if self.seen == Some(stat) {
                return Ok(self.rest(stat, now, sink));
            }
            self.active = Some(now);
            self.read(stat, buffer, sink)
        });
        step.unwrap_or_else(ReadStep::Failed)
    }

    /// The bytes consumed since the last call.
    pub fn take_consumed(&mut self) -> u64 {
        std::mem::take(&mut self.consumed)
    }

    /// Whether the server may be writing to it.
    pub fn is_live(&self, now: Timestamp) -> bool {
        match self.standing {
            ListingStatus::Listed => true,
            _ => self.silence(now) < LIVE_SECONDS || self.is_being_rotated(now),
        }
    }

    /// Whether it has only just lost its name.
    pub fn is_being_rotated(&self, now: Timestamp) -> bool {
        let is_recent = |named| elapsed(named, now) < LIVE_SECONDS;
        self.standing != ListingStatus::Listed && self.named.is_some_and(is_recent)
    }

    /// Whether the file changed so lately that the sink has not been told of a pause.
    pub fn is_active(&self) -> bool {
        !self.is_paused
    }

    fn silence(&self, now: Timestamp) -> f64 {
        self.active.map_or(0.0, |active| elapsed(active, now))
    }

    fn read(
        &mut self,
        stat: Stat,
        buffer: &mut [u8],
        sink: &mut impl Sink<Cursor = C>,
    ) -> io::Result<ReadStep> {
        let anchor = self.bookmark.anchor;
        if !self.content.approach(anchor.start)? {
            return Ok(ReadStep::More);
        }
        let length = self.content.read_at(buffer, anchor.start)?;
        let (block, is_full) = (&buffer[..length], length == buffer.len());
        let is_compressed = self.content.is_compressed();
        if !anchor.begins(block) {
            self.flush(Flow::Paused, sink);
            return Ok(if is_compressed {
                self.finish()
            } else {
                ReadStep::Truncated
            });
        }
        if anchor.length == 0 && block.first() == Some(&0) {
            self.skip_hole(block);
            return Ok(ReadStep::More);
        }
        self.is_paused = false;
        self.deliver(block, Flow::Open, sink);
        if is_full && self.bookmark.offset() > anchor.end() {
            return Ok(ReadStep::More);
        }
        if is_compressed {
            self.flush(Flow::Ended, sink);
            return Ok(self.finish());
        }
        self.seen = Some(stat);
        Ok(ReadStep::Idle)
    }

    /// A writer without `O_APPEND` goes on at its old position after a truncation, behind NULs.
    fn skip_hole(&mut self, block: &[u8]) {
        let nuls = block.iter().take_while(|&&byte| byte == 0).count();
        let start = self.content.next_data(self.bookmark.offset() + nuls as u64);
        self.bookmark.head = Fingerprint::of(start, &[]);
        self.bookmark.anchor = self.bookmark.head;
    }

    /// Handles a file that has not changed.
    fn rest(&mut self, stat: Stat, now: Timestamp, sink: &mut impl Sink<Cursor = C>) -> ReadStep {
        let silence = self.silence(now);
        if silence >= linger_seconds(self.standing, stat.is_deleted) {
            self.flush(Flow::Ended, sink);
            return self.finish();
        }
        if silence >= PAUSE_SECONDS && !self.is_paused {
            self.is_paused = true;
            self.flush(Flow::Paused, sink);
        }
        ReadStep::Idle
    }

    fn finish(&mut self) -> ReadStep {
        self.bookmark.finished = true;
        ReadStep::Finished
    }

    /// Offers again what the sink left.
    fn flush(&mut self, flow: Flow, sink: &mut impl Sink<Cursor = C>) {
        if self.kept.len() >= self.bookmark.anchor.length {
            let kept = std::mem::take(&mut self.kept);
            self.deliver(&kept, flow, sink);
        }
    }

    /// Feeds a block that begins with the anchor, and moves the bookmark past what was consumed.
    fn deliver(&mut self, block: &[u8], flow: Flow, sink: &mut impl Sink<Cursor = C>) {
        let Bookmark {
            head,
            anchor,
            cursor,
            ..
        } = &mut self.bookmark;
        let mut end = anchor.length;
        loop {
            let consumed = sink.feed(cursor, &block[end..], flow);
            end += consumed;
            if consumed == 0 || end == block.len() {
                break;
            }
        }
        self.consumed += (end - anchor.length) as u64;
        if head.start == anchor.start && head.length < FINGERPRINT_BYTES {
            *head = Fingerprint::of(head.start, &block[..end.min(FINGERPRINT_BYTES)]);
        }
        let start = end.saturating_sub(FINGERPRINT_BYTES);
        *anchor = Fingerprint::of(anchor.start + start as u64, &block[start..end]);
        self.kept.clear();
        self.kept.extend_from_slice(&block[start..]);
    }
}

/// How long a silent file stays open. A server writes to its old file until told to reopen, but a
/// deleted file takes up its disk space for as long as anyone holds it.
fn linger_seconds(standing: ListingStatus, is_deleted: bool) -> f64 {
    match (standing, is_deleted) {
        (ListingStatus::Listed, _) => f64::INFINITY,
        (ListingStatus::Unlisted, false) => 3600.0,
        (ListingStatus::Unlisted, true) | (ListingStatus::Superseded, false) => 60.0,
        (ListingStatus::Superseded, true) => 3.0,
    }
}

/// In seconds. A clock that steps back must not hold a timer up, so the sign is dropped.
pub fn elapsed(since: Timestamp, now: Timestamp) -> f64 {
    now.seconds_since(since).abs()
}

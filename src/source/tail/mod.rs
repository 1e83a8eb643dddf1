//! Follows growing logs in blocks, so that each line reaches a parser exactly once.
//!
//! A [`Tailer`] does nothing between calls of [`Tailer::poll`], and is correct however rarely it is
//! polled. The [`PollScheduler`] only says when the next poll is worth making.

mod bookmark;
mod candidates;
mod content;
mod discover;
mod listing;
mod names;
mod places;
mod reader;
mod scheduler;
mod sight;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

pub use bookmark::{OFFSETS_VERSION, Offsets};
pub use listing::{FileProblem, Listing, Patterns};
pub use names::compression;
pub use reader::Sink;
pub use scheduler::{Paced, PollScheduler};

use super::progress::{Activity, PollProgress, SourceTotals, UnreadPast};
use crate::types::Timestamp;
use bookmark::Bookmark;
use content::{FileId, Stat};
use reader::{FileReader, ReadStep, elapsed};

/// Names are listed this often even without a hint, since inotify misses network filesystems.
const SCAN_SECONDS: f64 = 1.0;
const BLOCKS_PER_FILE: usize = 8;
const BYTES_PER_POLL: u64 = 16 << 20;

thread_local! {
    /// One thread reads for all services, so one block serves them all, and stays in the cache.
    static BLOCK: RefCell<Vec<u8>> = RefCell::new(vec![0; reader::BLOCK_BYTES]);
}

/// Follows the files of one service.
pub struct Tailer<C> {
    patterns: Patterns,
    /// Among the generations of a log, the oldest comes first.
    readers: Vec<FileReader<C>>,
    /// Files that were read and are not open, oldest first.
    closed: Vec<Bookmark<C>>,
    /// The lengths of files that could not be opened when first seen, where reading is to start.
    unopened: Vec<(FileId, u64)>,
    /// A rotated file that was last written by this time holds nothing new.
    horizon: Timestamp,
    /// Files that hold nothing new as long as they stay as they are.
    dismissed: HashSet<Stat>,
    listing: Listing,
    /// `None` when the next poll must list names and look for rotated files.
    scanned: Option<Timestamp>,
    /// Whether a file with unread lines found every place taken at the last scan.
    is_crowded: bool,
    /// When a file that no pattern matches last gave up its place, though it may still grow.
    unlisted_evicted: Option<Timestamp>,
    problems: BTreeSet<FileProblem>,
    /// Live logs that are there and cannot be opened.
    unreadable: Vec<(PathBuf, Stat)>,
    /// Logs and patterns that cannot be found, and may hide requests.
    missed: Vec<PathBuf>,
    has_failed_reads: bool,
    unread_past: Option<UnreadPast>,
    progress: PollProgress,
    totals: SourceTotals,
}

impl<C: Clone + Default> Tailer<C> {
    /// Follows paths or globs from the saved offsets. A pattern that those do not know starts at
    /// the end of its files, unless `from_start`. Only a malformed pattern is an error.
    pub fn open(
        patterns: &[String],
        saved: Option<Offsets<C>>,
        from_start: bool,
    ) -> anyhow::Result<Self> {
        let saved = saved.unwrap_or_default();
        saved.check_version()?;
        let mut tailer = Self {
            patterns: Patterns::new(patterns)?,
            readers: Vec::new(),
            closed: saved.files,
            unopened: saved.unopened,
            horizon: saved.horizon,
            dismissed: HashSet::new(),
            listing: Listing::default(),
            scanned: None,
            is_crowded: false,
            unlisted_evicted: None,
            problems: BTreeSet::new(),
            unreadable: Vec::new(),
            missed: Vec::new(),
            has_failed_reads: false,
            unread_past: None,
            progress: PollProgress::default(),
            totals: SourceTotals::default(),
        };
        tailer.meet(&tailer.patterns.except(&saved.patterns), from_start);
        tailer.scan(None);
        Ok(tailer)
    }

    /// Hands the sink what has been written since the last poll, up to a few megabytes.
    pub fn poll(&mut self, now: Timestamp, sink: &mut impl Sink<Cursor = C>) -> PollProgress {
        if self
            .scanned
            .is_none_or(|at| elapsed(at, now) >= SCAN_SECONDS)
        {
            let lost_files = self.totals.lost_files;
            self.scan(Some(now));
            self.scanned = (!self.is_crowded).then_some(now);
            if self.totals.lost_files > lost_files {
                sink.note_loss();
            }
            for reader in &mut self.readers {
                BLOCK.with_borrow_mut(|block| reader.preview(block, sink));
            }
        }
        let mut bytes = 0;
        // A log's generations are read in turn, so that its lines stay in order.
        let mut behind: Vec<PathBuf> = Vec::new();
        let mut index = 0;
        while let Some(reader) = self.readers.get_mut(index) {
            let mut step = ReadStep::More;
            if bytes < BYTES_PER_POLL && !behind.contains(&reader.bookmark.log) {
                for _ in 0..BLOCKS_PER_FILE {
                    step = BLOCK.with_borrow_mut(|block| reader.step(now, block, sink));
                    if !matches!(step, ReadStep::More) {
                        break;
                    }
                }
                bytes += reader.take_consumed();
            }
            if matches!(step, ReadStep::More | ReadStep::Truncated) {
                behind.push(reader.bookmark.log.clone());
            }
            match step {
                ReadStep::Idle | ReadStep::More => index += 1,
                ending => self.close(index, ending, now),
            }
        }
        self.totals.bytes += bytes;
        let is_reading = bytes > 0 || !behind.is_empty();
        self.progress = PollProgress {
            bytes,
            caught_up: behind.is_empty() && !self.is_crowded,
            readable: !self.is_blind(now)
                && (is_reading || self.readers.iter().any(|r| r.is_live(now))),
        };
        self.progress
    }

    /// Where each file stands. Save this together with what the sink has counted.
    pub fn offsets(&self) -> Offsets<C> {
        let open = self.readers.iter().map(|reader| &reader.bookmark);
        Offsets {
            patterns: self.patterns.texts(),
            files: self.closed.iter().chain(open).cloned().collect(),
            unopened: self.unopened.clone(),
            horizon: self.horizon,
            ..Offsets::default()
        }
    }

    /// What keeps files from being read now. Each was logged once, when it arose.
    pub fn problems(&self) -> impl Iterator<Item = &FileProblem> {
        self.problems.iter()
    }

    /// Counts since the tailer was opened.
    pub fn totals(&self) -> SourceTotals {
        self.totals
    }

    /// The rotated files of patterns that are followed for the first time, if they are left unread.
    pub fn unread_past(&self) -> Option<UnreadPast> {
        self.unread_past
    }

    /// How many files are open.
    pub fn open_files(&self) -> usize {
        self.readers.len()
    }

    fn close(&mut self, index: usize, ending: ReadStep, now: Timestamp) {
        let mut bookmark = self.readers.remove(index).bookmark;
        let log = bookmark.log.display();
        match ending {
            ReadStep::Truncated => {
                tracing::info!("{log} was truncated; reading it from its start");
                self.totals.truncations += 1;
                // The inode holds another file now. Only a copy can continue this one.
                bookmark.id = None;
                self.dismissed.clear();
                self.scanned = None;
            }
            ReadStep::Failed(error) => self
                .listing
                .problems
                .push(FileProblem::new(&bookmark.log, &error)),
            _ => {}
        }
        bookmark.closed = now;
        self.closed.push(bookmark);
    }

    fn report(&mut self, problem: FileProblem) {
        if !self.problems.contains(&problem) {
            tracing::warn!("{problem}");
            self.problems.insert(problem);
        }
    }
}

impl<C> Paced for Tailer<C> {
    fn activity(&self) -> Activity {
        match self.readers.iter().any(FileReader::is_active) {
            _ if !self.progress.caught_up => Activity::Behind,
            true => Activity::Busy,
            false => Activity::Quiet,
        }
    }

    fn listing(&self) -> Option<&Listing> {
        Some(&self.listing)
    }

    fn names_changed(&mut self) {
        self.scanned = None;
    }
}

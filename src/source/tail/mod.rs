//! Follows growing logs in blocks, so that each line reaches a parser exactly once.
//!
//! A [`Tailer`] does nothing between calls of [`Tailer::poll`], and is correct however rarely it is
//! polled. The [`PollScheduler`] only says when the next poll is worth making.

mod bookmark;
mod content;
mod discover;
mod names;
mod reader;
mod scheduler;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

pub use bookmark::Offsets;
pub use names::{FileProblem, Listing, Patterns, compression};
pub use scheduler::PollScheduler;

use crate::types::{Flow, Timestamp};
use bookmark::Bookmark;
use content::{FileId, Stat};
use reader::{FileReader, ReadStep};

/// Names are listed this often even without a hint, since inotify misses network filesystems.
const SCAN_SECONDS: f64 = 1.0;
const BLOCKS_PER_FILE: usize = 8;
const BYTES_PER_POLL: u64 = 16 << 20;
/// Closed files that are remembered, beyond one for each open file.
const SPARE_BOOKMARKS: usize = 64;

thread_local! {
    /// One thread reads for all services, so one block serves them all, and stays in the cache.
    static BLOCK: RefCell<Vec<u8>> = RefCell::new(vec![0; reader::BLOCK_BYTES]);
}

/// Takes the bytes of logs.
pub trait Sink {
    /// One file's parser state. It is saved with the file's offset.
    type Cursor;

    /// Returns how many bytes were consumed. The rest is offered again, with whatever follows it.
    fn feed(&mut self, cursor: &mut Self::Cursor, bytes: &[u8], flow: Flow) -> usize;
}

/// What one poll did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PollProgress {
    /// Consumed by the sink.
    pub bytes: u64,
    /// Whether every file was read to its end. If not, poll again at once.
    pub caught_up: bool,
    /// Whether a log is open, so that silence means that there were no requests.
    pub readable: bool,
}

/// Counts since the tailer was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TailTotals {
    pub bytes: u64,
    pub truncations: u64,
    /// Files that were replaced, truncated or damaged, and whose possible rest was not found.
    pub lost_files: u64,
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
    problems: BTreeSet<FileProblem>,
    progress: PollProgress,
    totals: TailTotals,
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
            problems: BTreeSet::new(),
            progress: PollProgress::default(),
            totals: TailTotals::default(),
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
            self.scan(Some(now));
            self.scanned = Some(now);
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
        self.progress = PollProgress {
            bytes,
            caught_up: behind.is_empty(),
            readable: self.readers.iter().any(|reader| reader.is_live(now)),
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

    pub fn totals(&self) -> TailTotals {
        self.totals
    }

    pub fn open_files(&self) -> usize {
        self.readers.len()
    }

    /// Makes the next poll look for new and rotated files.
    pub fn names_changed(&mut self) {
        self.scanned = None;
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
                self.names_changed();
            }
            ReadStep::Failed(error) => self
                .listing
                .problems
                .push(FileProblem::new(&bookmark.log, &error)),
            _ => {}
        }
        bookmark.closed = now;
        self.closed.push(bookmark);
        let kept = SPARE_BOOKMARKS + self.readers.len();
        for forgotten in self.closed.drain(..self.closed.len().saturating_sub(kept)) {
            self.horizon = self.horizon.max(forgotten.closed);
        }
    }

    fn report(&mut self, problem: FileProblem) {
        if !self.problems.contains(&problem) {
            tracing::warn!("{problem}");
            self.problems.insert(problem);
        }
    }
}

/// In seconds. A clock that steps back must not hold a timer up, so the sign is dropped.
fn elapsed(since: Timestamp, now: Timestamp) -> f64 {
    now.seconds_since(since).abs()
}

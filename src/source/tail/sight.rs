//! Tells which troubles with files hide requests, and which files are lost.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Tailer;
use super::bookmark::Bookmark;
use super::candidates::FoundFile;
use super::listing::FileProblem;
use crate::types::Timestamp;

/// An unreadable log is taken to be live if it was written within this long of the newest one.
const LIVE_LOG_SECONDS: f64 = 86_400.0;
/// The same for one whose name may be a rotated file's.
const LIVE_DOUBTFUL_SECONDS: f64 = 60.0;

impl<C> Tailer<C> {
    /// Keeps the live logs among the files that could not be opened, and reports those that have
    /// gone since the last scan without ever being read.
    pub(super) fn note_unreadable(&mut self, failed: &[&FoundFile]) {
        let files = || self.listing.files.values();
        let newest = files().map(|stat| stat.modified).max().unwrap_or_default();
        let live = failed.iter().filter(|file| {
            let patience = file
                .kinship
                .map_or(LIVE_LOG_SECONDS, |_| LIVE_DOUBTFUL_SECONDS);
            file.may_be_live() && newest.seconds_since(file.stat.modified) < patience
        });
        let live = live.map(|file| (file.path.clone(), file.stat)).collect();
        for (path, stat) in std::mem::replace(&mut self.unreadable, live) {
            let is_there = (self.listing.files.get(&path)).is_some_and(|now| now.id == stat.id);
            if stat.length > 0 && !is_there && !self.bookmarks().any(|b| b.id == Some(stat.id)) {
                self.totals.lost_files += 1;
                tracing::warn!(
                    "the file that was {} is gone, and could never be read",
                    path.display()
                );
            }
        }
    }

    /// The patterns that cannot be listed, and the logs that are missing. One that has never been
    /// there holds no requests.
    pub(super) fn missed_names(&self, problems: &BTreeSet<FileProblem>) -> Vec<PathBuf> {
        let patterns = self.patterns.texts();
        let written = self.listing.files.values().map(|stat| stat.modified);
        let newest = written.max().unwrap_or_default();
        // A log that has been gone for a day, while others were written, is retired.
        let is_awaited = |bookmark: &Bookmark<C>| {
            !bookmark.finished || newest.seconds_since(bookmark.closed) < LIVE_LOG_SECONDS
        };
        let was_followed = |path: &Path| {
            patterns.iter().any(|text| Path::new(text) == path)
                && self
                    .bookmarks()
                    .any(|bookmark| bookmark.log == path && is_awaited(bookmark))
        };
        let missed = (problems.iter())
            .filter(|p| p.kind == ErrorKind::PermissionDenied || was_followed(&p.path));
        missed.map(|problem| problem.path.clone()).collect()
    }

    /// Whether a log that is being written may be out of sight. An open file that has lost its name
    /// stands for that name while it is written.
    pub(super) fn is_blind(&self, now: Timestamp) -> bool {
        let is_read = |name: &PathBuf| {
            let mut live = self.readers.iter().filter(|reader| reader.is_live(now));
            let names = matcher(name);
            live.any(|reader| names(&reader.bookmark.log))
        };
        !self.unreadable.is_empty() || self.has_failed_reads || !self.missed.iter().all(is_read)
    }

    /// Ends the search for the files that were being read, and warns of each. It goes on for a log
    /// that has one of these problems, since its file may be back when that has passed.
    pub(super) fn give_up_on_missing_files(&mut self, problems: &BTreeSet<FileProblem>) {
        let troubled = Vec::from_iter(problems.iter().map(|problem| matcher(&problem.path)));
        for bookmark in &mut self.closed {
            if bookmark.finished || troubled.iter().any(|names| names(&bookmark.log)) {
                continue;
            }
            bookmark.finished = true;
            let fate = match bookmark.id {
                _ if bookmark.offset() == 0 => continue,
                Some(_) => "is gone",
                None => "was truncated, and no copy of it was found",
            };
            self.totals.lost_files += 1;
            tracing::warn!(
                "the file that was {} {fate}: any lines after byte {} are lost",
                bookmark.log.display(),
                bookmark.offset()
            );
        }
    }
}

/// Tells whether a log is this path, or matches it as a pattern.
fn matcher(name: &Path) -> impl Fn(&Path) -> bool {
    let pattern = glob::Pattern::new(&name.to_string_lossy());
    move |log| {
        log == name
            || pattern
                .as_ref()
                .is_ok_and(|pattern| pattern.matches_path(log))
    }
}

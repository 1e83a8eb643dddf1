//! Keeps the open files, and the bookmarks of closed ones, within bounds.
//!
//! A file that has been read to its end needs no place: each scan sees whether it has grown.

use std::collections::HashSet;

use super::Tailer;
use super::bookmark::Bookmark;
use super::content::FileId;
use super::reader::{FileReader, ListingStatus};
use crate::types::Timestamp;

/// Half of the usual limit on descriptors.
pub const MAX_OPEN_FILES: usize = 512;
/// Closed files that are remembered, beyond one for each open file.
const SPARE_BOOKMARKS: usize = 64;

impl<C> Tailer<C> {
    pub(super) fn has_place(&self) -> bool {
        self.readers.len() < MAX_OPEN_FILES
    }

    /// If every place is taken, closes the file that is least likely to grow. False if all have
    /// unread lines.
    pub(super) fn make_place(&mut self, now: Option<Timestamp>) -> bool {
        if self.has_place() {
            return true;
        }
        let likelihood = |reader: &FileReader<C>| match reader.standing {
            ListingStatus::Superseded => 0,
            ListingStatus::Listed => 1,
            // Its server has yet to reopen the log.
            ListingStatus::Unlisted => 2,
        };
        let readers = self.readers.iter().enumerate();
        let drained = readers.filter_map(|(at, reader)| Some((at, reader.drained()?)));
        let mut drained: Vec<_> = drained.collect();
        drained.sort_by_key(|&(at, stat)| (likelihood(&self.readers[at]), stat.modified));
        let mut drained = drained.into_iter();
        let unchanged =
            drained.find(|&(at, stat)| self.readers[at].content.stat().ok() == Some(stat));
        let Some((at, stat)) = unchanged else {
            return false;
        };
        let reader = self.readers.remove(at);
        if reader.standing != ListingStatus::Listed {
            self.unlisted_evicted = now;
        }
        self.dismissed.insert(stat);
        self.shelve(reader.bookmark, stat.modified);
        true
    }

    /// Remembers a file that has been read to its end, and was last written at `modified`.
    pub(super) fn shelve(&mut self, bookmark: Bookmark<C>, modified: Timestamp) {
        self.closed.push(Bookmark {
            finished: true,
            closed: modified,
            ..bookmark
        });
    }

    /// Lets the horizon stand in for the oldest bookmarks, but for those of the `plain` files that
    /// the patterns match.
    pub(super) fn forget_old_files(&mut self, plain: &HashSet<FileId>) {
        let is_spare = |b: &Bookmark<C>| b.finished && b.id.is_none_or(|id| !plain.contains(&id));
        let spare = self.closed.iter().filter(|b| is_spare(b)).count();
        let mut excess = spare.saturating_sub(SPARE_BOOKMARKS + self.readers.len());
        self.closed.retain(|bookmark| {
            let is_forgotten = excess > 0 && is_spare(bookmark);
            if is_forgotten {
                excess -= 1;
                self.horizon = self.horizon.max(bookmark.closed);
            }
            !is_forgotten
        });
    }
}

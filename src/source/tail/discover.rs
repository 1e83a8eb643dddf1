//! Decides what each file is: a new log, the rest of one that was being read, or a mere copy.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::{fs, io};

use super::Tailer;
use super::bookmark::{Bookmark, Fingerprint};
use super::candidates::{FoundFile, LogNames, archived, in_order};
use super::content::{Content, FINGERPRINT_BYTES, FileId, Stat};
use super::listing::{FileProblem, Patterns};
use super::names::naming_scheme;
use super::reader::{BLOCK_BYTES, FileReader, ListingStatus, elapsed};
use crate::source::progress::UnreadPast;
use crate::types::Timestamp;

/// A rotated file that had to give up its place is watched for this long, as its server may not
/// have reopened the log yet.
const EVICTED_SECONDS: f64 = 60.0;

/// What came of looking at a file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Adoption {
    /// It is being read.
    Opened,
    /// It is open under another name, or was compressed from a rotated file that is.
    AlreadyOpen,
    /// It may be a copy of an open file, and is judged again later.
    Duplicate,
    /// It holds nothing new as long as it stays as it is.
    Dismissed,
    /// It must wait for a place.
    Waiting,
}

/// The naming schemes that a log is known to be rotated to, each with the time of its oldest such
/// file. A newer file in the same scheme is a later generation, however doubtful its name.
#[derive(Default)]
struct ProvenSchemes(HashMap<(PathBuf, PathBuf), Timestamp>);

impl ProvenSchemes {
    fn add(&mut self, file: &FoundFile) {
        if !file.is_listed && file.kinship.is_some() {
            let scheme = (file.log.clone(), naming_scheme(&file.path));
            self.0.entry(scheme).or_insert(file.stat.modified);
        }
    }

    fn cover(&self, file: &FoundFile) -> bool {
        let oldest = self.0.get(&(file.log.clone(), naming_scheme(&file.path)));
        oldest.is_some_and(|&oldest| oldest <= file.stat.modified)
    }
}

impl<C> Tailer<C> {
    pub(super) fn bookmarks(&self) -> impl Iterator<Item = &Bookmark<C>> {
        let open = self.readers.iter().map(|reader| &reader.bookmark);
        open.chain(&self.closed)
    }

    /// The files that were being read, and have not been found again.
    fn sought(&self) -> Vec<&Bookmark<C>> {
        self.closed.iter().filter(|b| !b.finished).collect()
    }

    fn is_open(&self, id: FileId) -> bool {
        self.readers
            .iter()
            .any(|reader| reader.bookmark.id == Some(id))
    }

    fn open_ids(&self) -> HashSet<FileId> {
        self.readers.iter().filter_map(|r| r.bookmark.id).collect()
    }

    /// Open files included.
    fn found_files(&self, with_neighbours: bool) -> Vec<FoundFile> {
        let names = LogNames::new(&self.listing, self.bookmarks());
        let mut files: Vec<_> = names.listed().collect();
        if with_neighbours {
            files.extend(names.neighbours(&self.sought()));
        }
        files
    }
}

impl<C: Clone + Default> Tailer<C> {
    /// Takes note of the files of patterns that are followed for the first time.
    pub(super) fn meet(&mut self, patterns: &Patterns, from_start: bool) {
        self.listing = patterns.list();
        let known: HashSet<PathBuf> = self.closed.iter().map(|b| b.log.clone()).collect();
        let mut files = in_order(self.found_files(true));
        files.retain(|file| !known.contains(&file.log) && file.is_wanted);
        for file in files {
            let Stat {
                id,
                length,
                modified,
                ..
            } = file.stat;
            if from_start && file.is_listed {
                // An error shows in the scan that follows.
                if !self.is_crowded {
                    let adoption = self.adopt(&file, true, &[], None);
                    self.is_crowded = matches!(adoption, Ok(Adoption::Waiting));
                }
                continue;
            }
            if file.is_rotated() {
                self.horizon = self.horizon.max(modified);
            }
            if !file.may_be_live() && length > 0 {
                let oldest = modified;
                let past = self
                    .unread_past
                    .get_or_insert(UnreadPast { files: 0, oldest });
                past.files += 1;
            }
            if file.is_compressed() || self.is_open(id) {
                continue;
            }
            match open_at_end(&file, length) {
                Ok(reader) if file.may_be_live() && self.has_place() => self.readers.push(reader),
                Ok(reader) => self.shelve(reader.bookmark, modified),
                Err(_) => self.unopened.push((id, length)),
            }
        }
        self.listing.problems.clear();
    }

    /// Lists the names again, and opens the files that hold something unread.
    pub(super) fn scan(&mut self, now: Option<Timestamp>) {
        let mut listing = self.patterns.list();
        // A glob over directories says nothing of one that it may not enter.
        for log in self.bookmarks().map(|bookmark| &bookmark.log) {
            if !listing.files.contains_key(log)
                && self.patterns.matches(log)
                && let Err(error) = fs::metadata(log)
                && error.kind() == io::ErrorKind::PermissionDenied
            {
                listing.problems.push(FileProblem::new(log, &error));
            }
        }
        let directories = self
            .readers
            .iter()
            .filter_map(|r| r.bookmark.target.parent());
        directories.for_each(|directory| listing.add_directory(directory));
        let evicted = self.unlisted_evicted.zip(now);
        let watches_evicted = evicted.is_some_and(|(at, now)| elapsed(at, now) < EVICTED_SECONDS);
        let has_moved = self.scanned.is_none()
            || listing.directories != self.listing.directories
            || watches_evicted;
        let unlisted = BTreeSet::from_iter(std::mem::take(&mut listing.problems));
        let failed_reads = std::mem::replace(&mut self.listing, listing).problems;

        let files = self.found_files(has_moved);
        let ids = |is_chosen: fn(&FoundFile) -> bool| -> HashSet<FileId> {
            let chosen = files.iter().filter(|file| is_chosen(file));
            chosen.map(|file| file.stat.id).collect()
        };
        let live = ids(FoundFile::may_be_live);
        let plain = ids(|file| file.is_listed && !file.is_compressed());
        let found = ids(|_| true);
        let is_moved_away = |reader: &&FileReader<C>| {
            let is_found = reader.bookmark.id.is_some_and(|id| found.contains(&id));
            reader.standing == ListingStatus::Listed && !is_found
        };
        let moved_away = self.readers.iter().filter(is_moved_away);
        let moved_away: Vec<_> = moved_away.map(|reader| reader.bookmark.clone()).collect();
        self.update_standings(&live);
        if has_moved {
            let present: HashSet<Stat> = files.iter().map(|file| file.stat).collect();
            self.dismissed.retain(|stat| present.contains(stat));
            self.unopened
                .retain(|(id, _)| present.iter().any(|stat| stat.id == *id));
        }
        let (open, mut schemes) = (self.open_ids(), ProvenSchemes::default());
        let (open, files): (Vec<_>, _) = files.into_iter().partition(|f| open.contains(&f.stat.id));
        open.iter().for_each(|file| schemes.add(file));
        let mut files = in_order(files);
        files.retain(|file| !self.dismissed.contains(&file.stat));
        self.is_crowded = false;
        let failed = self.adopt_all(&files, &mut schemes, now);
        if has_moved && !self.is_crowded {
            let mut sought = self.sought();
            sought.extend(&moved_away);
            self.adopt_all(&in_order(archived(&sought)), &mut schemes, now);
        }
        self.update_standings(&live);

        self.note_unreadable(&Vec::from_iter(failed.iter().map(|(file, _)| *file)));
        self.has_failed_reads = !failed_reads.is_empty();
        self.missed = self.missed_names(&unlisted);
        let mut problems = unlisted;
        problems.extend(failed_reads);
        problems.extend(failed.into_iter().map(|(_, problem)| problem));
        self.problems.retain(|problem| problems.contains(problem));
        if has_moved && !self.is_crowded {
            self.give_up_on_missing_files(&problems);
        }
        // The horizon cannot stand in for files that may yet grow, nor while older ones wait.
        if !self.is_crowded && !watches_evicted {
            self.forget_old_files(&(&plain - &self.open_ids()));
        }
        let mut readers = self.readers.iter();
        if now.is_some_and(|now| readers.any(|reader| reader.is_being_rotated(now))) {
            problems.retain(|problem| problem.kind != io::ErrorKind::NotFound);
        }
        problems
            .into_iter()
            .for_each(|problem| self.report(problem));
    }

    /// Returns the plain files of the patterns that could not be opened.
    fn adopt_all<'a>(
        &mut self,
        files: &'a [FoundFile],
        schemes: &mut ProvenSchemes,
        now: Option<Timestamp>,
    ) -> Vec<(&'a FoundFile, FileProblem)> {
        let mut failed = Vec::new();
        for file in files {
            match self.adopt(file, file.is_wanted || schemes.cover(file), files, now) {
                Ok(Adoption::Waiting) => {
                    self.is_crowded = true;
                    break;
                }
                Ok(adoption) => {
                    if matches!(adoption, Adoption::Opened | Adoption::AlreadyOpen) {
                        schemes.add(file);
                    }
                    // A compressed file is read once, even if that fails half way.
                    if adoption == Adoption::Dismissed || file.is_compressed() {
                        self.dismissed.insert(file.stat);
                    }
                }
                Err(_) if !file.is_listed || file.is_compressed() => {}
                Err(error) => failed.push((file, FileProblem::new(&file.path, &error))),
            }
        }
        failed
    }

    /// Starts reading a file if it continues one, or else if it is new and `is_wanted`.
    fn adopt(
        &mut self,
        candidate: &FoundFile,
        is_wanted: bool,
        all: &[FoundFile],
        now: Option<Timestamp>,
    ) -> io::Result<Adoption> {
        if self.is_open(candidate.stat.id) {
            return Ok(Adoption::AlreadyOpen);
        }
        if let Some(index) = self
            .unopened
            .iter()
            .position(|(id, _)| *id == candidate.stat.id)
        {
            let reader = open_at_end(candidate, self.unopened[index].1)?;
            if !self.make_place(now) {
                return Ok(Adoption::Waiting);
            }
            self.unopened.swap_remove(index);
            self.readers.push(reader);
            return Ok(Adoption::Opened);
        }
        let (content, id) = open_file(candidate)?;
        if self.is_open(id) {
            return Ok(Adoption::AlreadyOpen);
        }
        let continued = self.continued_by(candidate, &content, id, all);
        let is_known = continued.is_some_and(|index| {
            self.closed[index].id == Some(id) && self.closed[index].offset() > 0
        });
        if !is_known && self.copies_open_file(candidate, &content) {
            let is_its_source = |reader: &FileReader<C>| {
                let head = reader.bookmark.head;
                reader.standing != ListingStatus::Listed && head.length > 0 && head.is_in(&content)
            };
            return Ok(
                match content.is_compressed() && self.readers.iter().any(is_its_source) {
                    true => Adoption::AlreadyOpen,
                    false => Adoption::Duplicate,
                },
            );
        }
        let has_nothing_new = match continued {
            Some(index) => is_exhausted(&self.closed[index], candidate, &content),
            None if !candidate.is_rotated() => !is_wanted,
            None => {
                self.is_short_copy(candidate, &content)
                    || !is_wanted
                    || candidate.stat.modified <= self.horizon
            }
        };
        if has_nothing_new {
            return Ok(Adoption::Dismissed);
        }
        let offset = continued.map_or(0, |index| self.closed[index].offset());
        if !self.has_place() && !content.is_compressed() && candidate.stat.length <= offset {
            if let Some(index) = continued {
                let bookmark = self.closed.remove(index);
                self.shelve(
                    Bookmark {
                        id: Some(id),
                        ..bookmark
                    },
                    candidate.stat.modified,
                );
            }
            return Ok(Adoption::Dismissed);
        }
        // That adds a bookmark at the end, and moves none.
        if !self.make_place(now) {
            return Ok(Adoption::Waiting);
        }
        let bookmark = Bookmark {
            id: Some(id),
            ..continued.map_or_else(|| fresh_bookmark(candidate), |at| self.closed.remove(at))
        };
        // The rest of an older generation is read before the file that replaced it.
        let live = self.listing.files.get(&bookmark.log).map(|stat| stat.id);
        let successor = self
            .readers
            .iter()
            .position(|reader| reader.bookmark.id == live);
        let index = successor.unwrap_or(self.readers.len());
        self.readers
            .insert(index, FileReader::new(bookmark, content));
        Ok(Adoption::Opened)
    }

    /// The closed file whose bytes the candidate holds: the same inode, or else the longest match.
    fn continued_by(
        &self,
        candidate: &FoundFile,
        content: &Content,
        id: FileId,
        all: &[FoundFile],
    ) -> Option<usize> {
        let could_be = |bookmark: &Bookmark<C>| {
            // Under the log's own name, another inode is another file, unless the whole
            // filesystem was restored or moved while this one was sought.
            let is_gone = |id| !all.iter().any(|other| other.stat.id == id);
            let is_sought = || !bookmark.finished && bookmark.id.is_some_and(is_gone);
            let is_kin = bookmark.log == candidate.log && (candidate.is_rotated() || is_sought());
            bookmark.id == Some(id) || is_kin
        };
        let is_evidence = |bookmark: &Bookmark<C>| {
            // A reused inode looks like the empty file that had it before.
            let is_named = candidate.is_wanted || candidate.kinship.is_some();
            bookmark.head.length > 0 || (is_named && bookmark.id == Some(id) && !bookmark.finished)
        };
        let closed = self.closed.iter().enumerate();
        let matches = closed.filter(|(_, b)| could_be(b) && is_evidence(b) && b.fits(content));
        let best = matches.max_by_key(|(_, b)| (b.offset(), b.id == Some(id)))?;
        Some(best.0)
    }

    /// Whether this is a copy that was made before the last lines that were read had been written.
    /// If its original was truncated then nothing more is to be found, so that search ends.
    fn is_short_copy(&mut self, candidate: &FoundFile, content: &Content) -> bool {
        let original = self.closed.iter_mut().rfind(|bookmark| {
            bookmark.log == candidate.log
                && bookmark.head.length == FINGERPRINT_BYTES
                && bookmark.head.is_in(content)
        });
        original
            .map(|original| original.finished |= original.id.is_none())
            .is_some()
    }

    fn copies_open_file(&self, candidate: &FoundFile, content: &Content) -> bool {
        let head = content.peek(0);
        let mut kin = self
            .readers
            .iter()
            .filter(|reader| reader.bookmark.log == candidate.log);
        // A file that is truncated while the heads are compared fails the second test. Its copy is
        // judged again once the truncation has been noticed.
        candidate.is_rotated()
            && kin.any(|reader| {
                reader.content.peek(0).starts_with(&head) || !reader.bookmark.fits(&reader.content)
            })
    }

    /// `live` are the files that the patterns match, but for the rotated ones.
    fn update_standings(&mut self, live: &HashSet<FileId>) {
        for reader in &mut self.readers {
            let successor = self.listing.files.get(&reader.bookmark.log);
            reader.standing = match reader.bookmark.id {
                Some(id) if live.contains(&id) => ListingStatus::Listed,
                _ if successor.is_some_and(|stat| stat.length > 0) => ListingStatus::Superseded,
                _ => ListingStatus::Unlisted,
            };
        }
    }
}

/// The id is the opened file's, since the name may have been rotated after it was listed.
fn open_file(candidate: &FoundFile) -> io::Result<(Content, FileId)> {
    let content = Content::open(&candidate.path)?;
    let id = content.stat()?.id;
    Ok((content, id))
}

/// Opens a file behind the last whole line among its first `length` bytes.
fn open_at_end<C: Default>(candidate: &FoundFile, length: u64) -> io::Result<FileReader<C>> {
    let (mut content, id) = open_file(candidate)?;
    let mut bookmark = Bookmark {
        id: Some(id),
        ..fresh_bookmark(candidate)
    };
    let start = length.saturating_sub(BLOCK_BYTES as u64);
    let block = &mut vec![0; (length - start) as usize];
    if content.read_at(block, start)? == block.len() {
        let end = memchr::memrchr(b'\n', block).map_or(0, |newline| newline + 1);
        let from = end.saturating_sub(FINGERPRINT_BYTES);
        bookmark.anchor = Fingerprint::of(start + from as u64, &block[from..end]);
        let head = content.peek(0);
        bookmark.head = Fingerprint::of(0, &head[..head.len().min(bookmark.offset() as usize)]);
    }
    Ok(FileReader::new(bookmark, content))
}

fn fresh_bookmark<C: Default>(candidate: &FoundFile) -> Bookmark<C> {
    Bookmark {
        log: candidate.log.clone(),
        target: fs::canonicalize(&candidate.log).unwrap_or_else(|_| candidate.log.clone()),
        ..Bookmark::default()
    }
}

/// Whether a file that continues a finished one can be left closed.
fn is_exhausted<C>(bookmark: &Bookmark<C>, candidate: &FoundFile, content: &Content) -> bool {
    // A short head may be no more than a banner, which later files share.
    let has_more = match content.is_compressed() {
        true => {
            content.peek(0).len() > bookmark.head.length
                || candidate.stat.modified > bookmark.closed
        }
        false => candidate.stat.length > bookmark.offset() || !candidate.is_rotated(),
    };
    bookmark.finished && !has_more
}

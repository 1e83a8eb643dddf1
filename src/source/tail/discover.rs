//! Decides what each file is: a new log, the rest of one that was being read, or a mere copy.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Tailer;
use super::bookmark::{Bookmark, FINGERPRINT_BYTES, Fingerprint};
use super::content::{Content, FileId, Stat};
use super::names::{FileProblem, Patterns, compression, unrotated};
use super::reader::{BLOCK_BYTES, FileReader, ListingStatus};
use crate::types::Timestamp;

/// Half of the usual limit on descriptors.
const MAX_OPEN_FILES: usize = 512;

/// A file that is not open.
struct UnopenedFile {
    path: PathBuf,
    stat: Stat,
    /// Its own path, or the log from which it seems to have been rotated.
    log: PathBuf,
    is_listed: bool,
    /// Whether it is to be read even if it continues nothing.
    is_wanted: bool,
}

impl UnopenedFile {
    fn is_rotated(&self) -> bool {
        self.log != self.path || compression(&self.path).is_some()
    }
}

impl<C: Clone + Default> Tailer<C> {
    /// Takes note of the files of patterns that are followed for the first time.
    pub(super) fn meet(&mut self, patterns: &Patterns, from_start: bool) {
        self.listing = patterns.list();
        let known: HashSet<PathBuf> = self.closed.iter().map(|b| b.log.clone()).collect();
        let mut candidates = self.candidates(true);
        candidates.retain(|c| !known.contains(&c.log) && (c.is_listed || c.is_wanted));
        for candidate in candidates {
            if from_start && candidate.is_listed {
                // An error shows in the scan that follows.
                let _ = self.adopt(&candidate, &[]);
                continue;
            }
            if candidate.is_rotated() {
                self.horizon = self.horizon.max(candidate.stat.modified);
            }
            if compression(&candidate.path).is_some() || self.is_open(candidate.stat.id) {
                continue;
            }
            match self.open_at_end(&candidate, candidate.stat.length) {
                Ok(reader) if candidate.is_listed => self.readers.push(reader),
                Ok(reader) => self.closed.push(Bookmark {
                    finished: true,
                    closed: candidate.stat.modified,
                    ..reader.bookmark
                }),
                Err(_) => self
                    .unopened
                    .push((candidate.stat.id, candidate.stat.length)),
            }
        }
    }

    /// Lists the names again, and opens the files that hold something unread.
    pub(super) fn scan(&mut self, now: Option<Timestamp>) {
        let mut listing = self.patterns.list();
        let directories = self
            .readers
            .iter()
            .filter_map(|r| r.bookmark.target.parent());
        directories.for_each(|directory| listing.add_directory(directory));
        let has_moved = self.scanned.is_none() || listing.directories != self.listing.directories;
        let mut problems = BTreeSet::from_iter(std::mem::take(&mut listing.problems));
        problems.extend(std::mem::replace(&mut self.listing, listing).problems);

        let mut candidates = self.candidates(has_moved);
        if has_moved {
            let present: HashSet<Stat> = candidates.iter().map(|c| c.stat).collect();
            self.dismissed.retain(|stat| present.contains(stat));
            self.unopened
                .retain(|(id, _)| present.iter().any(|stat| stat.id == *id));
        }
        candidates.retain(|candidate| !self.dismissed.contains(&candidate.stat));
        for candidate in &candidates {
            match self.adopt(candidate, &candidates) {
                // A compressed file is read once, even if that fails half way.
                Ok(true) if compression(&candidate.path).is_none() => {}
                Ok(_) => {
                    self.dismissed.insert(candidate.stat);
                }
                Err(_) if !candidate.is_listed || compression(&candidate.path).is_some() => {}
                Err(error) => {
                    problems.insert(FileProblem::new(&candidate.path, &error));
                }
            }
        }
        self.problems.retain(|problem| problems.contains(problem));
        if has_moved && problems.is_empty() {
            self.give_up_on_missing_files();
        }
        self.update_standings();
        if now.is_some_and(|now| {
            self.readers
                .iter()
                .any(|reader| reader.is_being_rotated(now))
        }) {
            problems.retain(|problem| problem.kind != io::ErrorKind::NotFound);
        }
        problems
            .into_iter()
            .for_each(|problem| self.report(problem));
    }

    fn is_open(&self, id: FileId) -> bool {
        self.readers
            .iter()
            .any(|reader| reader.bookmark.id == Some(id))
    }

    fn bookmarks(&self) -> impl Iterator<Item = &Bookmark<C>> {
        self.readers
            .iter()
            .map(|reader| &reader.bookmark)
            .chain(&self.closed)
    }

    /// In the order in which they should be judged and read.
    fn candidates(&self, with_neighbours: bool) -> Vec<UnopenedFile> {
        let open: HashSet<_> = self.readers.iter().filter_map(|r| r.bookmark.id).collect();
        let is_log = |path: &PathBuf| {
            self.listing.files.contains_key(path) || self.bookmarks().any(|b| b.log == *path)
        };
        let listed = self
            .listing
            .files
            .iter()
            .filter(|(_, stat)| !open.contains(&stat.id));
        let listed = listed.map(|(path, &stat)| UnopenedFile {
            path: path.clone(),
            stat,
            log: originals(path).find(is_log).unwrap_or_else(|| path.clone()),
            is_listed: true,
            is_wanted: true,
        });
        let mut candidates: Vec<_> = listed.collect();
        if with_neighbours {
            candidates.extend(self.neighbours().filter(|c| !open.contains(&c.stat.id)));
        }
        // A plain file goes before a compressed copy of it, which may be half written.
        let plain: HashSet<PathBuf> = candidates.iter().map(|c| c.path.clone()).collect();
        candidates.retain(|c| {
            compression(&c.path).is_none() || !plain.contains(&c.path.with_extension(""))
        });
        // A copy is recognised by its original, so that must be open first.
        candidates.sort_by_key(|c| (c.is_rotated(), c.stat.modified));
        candidates
    }

    /// Files beside the logs that no pattern matches, but which have a rotated name or a known inode.
    fn neighbours(&self) -> impl Iterator<Item = UnopenedFile> {
        let mut logs: BTreeMap<&Path, &Path> = self.listing.logs().map(|log| (log, log)).collect();
        for Bookmark { log, target, .. } in self.bookmarks() {
            logs.extend([(&**log, &**log), (&**target, &**log)]);
        }
        let directories: BTreeSet<&Path> = logs.keys().filter_map(|name| name.parent()).collect();
        let entries = directories
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        entries.filter_map(move |entry| {
            let path = entry.path();
            let by_name = originals(&path).find_map(|name| logs.get_key_value(&*name));
            let is_sought =
                |b: &&Bookmark<C>| !b.finished && b.id.is_some_and(|id| id.inode == entry.ino());
            let by_inode = self.closed.iter().find(is_sought).map(|b| &*b.log);
            let log = by_name.map(|(_, &log)| log).or(by_inode)?.to_owned();
            let metadata = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
            // `access-8080.log` may be another service's log, but `access.log.1` is this one's.
            let extends = |name: &Path| {
                path.as_os_str()
                    .as_encoded_bytes()
                    .starts_with(name.as_os_str().as_encoded_bytes())
            };
            (!self.listing.files.contains_key(&path)).then(|| UnopenedFile {
                is_wanted: by_name.is_some_and(|(name, _)| extends(name)),
                is_listed: false,
                stat: Stat::from(&metadata),
                path: path.clone(),
                log,
            })
        })
    }

    /// Starts reading a file, or returns `false` if it holds nothing new as long as it stays as it is.
    fn adopt(&mut self, candidate: &UnopenedFile, all: &[UnopenedFile]) -> io::Result<bool> {
        if self.is_open(candidate.stat.id) {
            return Ok(true);
        }
        if let Some(index) = self
            .unopened
            .iter()
            .position(|(id, _)| *id == candidate.stat.id)
        {
            let reader = self.open_at_end(candidate, self.unopened[index].1)?;
            self.unopened.swap_remove(index);
            self.readers.push(reader);
            return Ok(true);
        }
        let (content, id) = self.open_file(candidate)?;
        if self.is_open(id) {
            return Ok(true);
        }
        let continued = self.continued_by(candidate, &content, id, all);
        let is_known = continued.is_some_and(|index| {
            self.closed[index].id == Some(id) && self.closed[index].offset() > 0
        });
        if !is_known && self.copies_open_file(candidate, &content) {
            return Ok(true);
        }
        let bookmark = match continued {
            Some(index) if is_exhausted(&self.closed[index], candidate, &content) => {
                return Ok(false);
            }
            Some(index) => self.closed.remove(index),
            None if self.is_new(candidate, &content) => fresh_bookmark(candidate),
            None => return Ok(false),
        };
        let bookmark = Bookmark {
            id: Some(id),
            ..bookmark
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
        Ok(true)
    }

    /// The id is the opened file's, since the name may have been rotated after it was listed.
    fn open_file(&self, candidate: &UnopenedFile) -> io::Result<(Content, FileId)> {
        if self.readers.len() >= MAX_OPEN_FILES {
            let message =
                format!("a service follows at most {MAX_OPEN_FILES} files; narrow the glob");
            return Err(io::Error::other(message));
        }
        let content = Content::open(&candidate.path)?;
        let id = content.stat()?.id;
        Ok((content, id))
    }

    /// Opens a file behind the last whole line among its first `length` bytes.
    fn open_at_end(&self, candidate: &UnopenedFile, length: u64) -> io::Result<FileReader<C>> {
        let (mut content, id) = self.open_file(candidate)?;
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

    /// The closed file whose bytes the candidate holds: the same inode, or else the longest match.
    fn continued_by(
        &self,
        candidate: &UnopenedFile,
        content: &Content,
        id: FileId,
        all: &[UnopenedFile],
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
            bookmark.head.length > 0
                || (candidate.is_wanted && bookmark.id == Some(id) && !bookmark.finished)
        };
        let closed = self.closed.iter().enumerate();
        let matches = closed.filter(|(_, b)| could_be(b) && is_evidence(b) && b.fits(content));
        let best = matches.max_by_key(|(_, b)| (b.offset(), b.id == Some(id)))?;
        Some(best.0)
    }

    /// Whether a file that continues none is to be read from its start.
    fn is_new(&self, candidate: &UnopenedFile, content: &Content) -> bool {
        if !candidate.is_rotated() {
            return candidate.is_wanted;
        }
        // A copy that was made before the last lines were written is shorter than the bookmark.
        let is_short_copy = self.closed.iter().any(|bookmark| {
            bookmark.log == candidate.log
                && bookmark.head.length == FINGERPRINT_BYTES
                && bookmark.head.is_in(content)
        });
        candidate.is_wanted && candidate.stat.modified > self.horizon && !is_short_copy
    }

    fn copies_open_file(&self, candidate: &UnopenedFile, content: &Content) -> bool {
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

    fn give_up_on_missing_files(&mut self) {
        for bookmark in self.closed.iter_mut().filter(|bookmark| !bookmark.finished) {
            bookmark.finished = true;
            // Without an id it was truncated, which has been reported.
            if bookmark.id.is_some() && bookmark.offset() > 0 {
                self.totals.lost_files += 1;
                tracing::warn!(
                    "the file that was {} is gone, with any lines after byte {}",
                    bookmark.log.display(),
                    bookmark.offset()
                );
            }
        }
    }

    fn update_standings(&mut self) {
        let files = &self.listing.files;
        let listed: HashSet<FileId> = files.values().map(|stat| stat.id).collect();
        for reader in &mut self.readers {
            let successor = files.get(&reader.bookmark.log);
            reader.standing = match reader.bookmark.id {
                Some(id) if listed.contains(&id) => ListingStatus::Listed,
                _ if successor.is_some_and(|stat| stat.length > 0) => ListingStatus::Superseded,
                _ => ListingStatus::Unlisted,
            };
        }
    }
}

/// The logs that this could have come from. `access-20260115.log.gz` is a rotated `access.log`, or
/// else a copy of a log that was written under its dated name.
fn originals(path: &Path) -> impl Iterator<Item = PathBuf> {
    let unpacked = compression(path).map(|_| path.with_extension(""));
    unrotated(path).into_iter().chain(unpacked)
}

fn fresh_bookmark<C: Default>(candidate: &UnopenedFile) -> Bookmark<C> {
    Bookmark {
        log: candidate.log.clone(),
        target: fs::canonicalize(&candidate.log).unwrap_or_else(|_| candidate.log.clone()),
        ..Bookmark::default()
    }
}

/// Whether a file that continues a finished one can be left closed.
fn is_exhausted<C>(bookmark: &Bookmark<C>, candidate: &UnopenedFile, content: &Content) -> bool {
    // A short head may be no more than a banner, which later files share.
    let has_more = match content.is_compressed() {
        true => content.peek(0).len() > bookmark.head.length,
        false => candidate.stat.length > bookmark.offset() || !candidate.is_rotated(),
    };
    bookmark.finished && !has_more
}

//! Finds the files that are not open and may hold lines of the service.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fs;
use std::os::unix::fs::{DirEntryExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::bookmark::Bookmark;
use super::content::Stat;
use super::listing::Listing;
use super::names::{Kinship, compression, originals};

/// The search for logrotate's `olddir` looks at no more names than this.
const MAX_SEARCHED_NAMES: usize = 20_000;

/// A file, and the log that it seems to belong to.
pub struct FoundFile {
    pub path: PathBuf,
    pub stat: Stat,
    /// Its own path, or the log from which it seems to have been rotated.
    pub log: PathBuf,
    /// `None` unless its name is a rotated one.
    pub kinship: Option<Kinship>,
    pub is_listed: bool,
    /// Whether it is to be read even if it continues nothing.
    pub is_wanted: bool,
}

impl FoundFile {
    pub fn is_rotated(&self) -> bool {
        self.log != self.path || self.is_compressed()
    }

    pub fn is_compressed(&self) -> bool {
        compression(&self.path).is_some()
    }

    /// Whether a server may go on writing to it for good.
    pub fn may_be_live(&self) -> bool {
        self.is_listed && self.kinship != Some(Kinship::Sure) && !self.is_compressed()
    }
}

/// The names under which the service's logs are known, each with its log's own.
pub struct LogNames<'a> {
    listing: &'a Listing,
    bookmarked: HashMap<&'a Path, &'a Path>,
}

impl<'a> LogNames<'a> {
    pub fn new<C: 'a>(
        listing: &'a Listing,
        bookmarks: impl Iterator<Item = &'a Bookmark<C>>,
    ) -> Self {
        let names = bookmarks.flat_map(|b| [(&*b.target, &*b.log), (&*b.log, &*b.log)]);
        Self {
            listing,
            bookmarked: names.collect(),
        }
    }

    /// The files that the patterns match.
    pub fn listed(&self) -> impl Iterator<Item = FoundFile> {
        self.listing.files.iter().map(|(path, &stat)| {
            let (log, kinship) = self.log_of(path).unzip();
            FoundFile {
                path: path.clone(),
                stat,
                log: log.unwrap_or_else(|| path.clone()),
                kinship,
                is_listed: true,
                is_wanted: true,
            }
        })
    }

    /// Files beside the logs that no pattern matches, but which have a rotated name or the inode
    /// of a file that is `sought`.
    pub fn neighbours<C>(&self, sought: &[&Bookmark<C>]) -> Vec<FoundFile> {
        let names = self.listing.files.keys().map(PathBuf::as_path);
        let names = names.chain(self.bookmarked.keys().copied());
        let directories: BTreeSet<&Path> = names.filter_map(Path::parent).collect();
        let entries = directories.into_iter().flat_map(fs::read_dir).flatten();
        let found = entries.flatten().filter_map(|entry| {
            let path = Some(entry.path()).filter(|path| !self.listing.files.contains_key(path))?;
            let has_inode = |b: &&&Bookmark<C>| b.id.is_some_and(|id| id.inode == entry.ino());
            let by_inode = || Some(sought.iter().find(has_inode)?.log.clone());
            let (log, kinship) = self.log_of(&path).unzip();
            Some(FoundFile {
                is_wanted: kinship == Some(Kinship::Sure),
                ..unlisted(path, log.or_else(by_inode)?, kinship)?
            })
        });
        found.collect()
    }

    fn log_of(&self, path: &Path) -> Option<(PathBuf, Kinship)> {
        originals(path).into_iter().find_map(|(name, kinship)| {
            let log = match self.bookmarked.get(&*name) {
                Some(log) => log.to_path_buf(),
                // A log whose own name looks rotated is filed under the log that it resembles.
                None if self.listing.files.contains_key(&name) => {
                    self.log_of(&name).map_or(name, |(log, _)| log)
                }
                None => return None,
            };
            Some((log, kinship))
        })
    }
}

fn unlisted(path: PathBuf, log: PathBuf, kinship: Option<Kinship>) -> Option<FoundFile> {
    let metadata = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
    Some(FoundFile {
        path,
        stat: Stat::from(&metadata),
        log,
        kinship,
        is_listed: false,
        is_wanted: false,
    })
}

/// Files with rotated names of the `sought` logs, in the directories below and beside theirs, where
/// logrotate's `olddir` usually is. Only their content can show that they are ours.
pub fn archived<C>(sought: &[&Bookmark<C>]) -> Vec<FoundFile> {
    let names = sought
        .iter()
        .flat_map(|b| [(&b.log, &b.log), (&b.target, &b.log)]);
    let names: BTreeSet<(&PathBuf, &PathBuf)> = names.collect();
    let homes: BTreeSet<&Path> = names.iter().filter_map(|(name, _)| name.parent()).collect();
    let mut logs: HashMap<_, Vec<_>> = HashMap::new();
    for (name, log) in &names {
        logs.entry(name.file_name()).or_default().push(*log);
    }
    let mut found = Vec::new();
    for path in files_around(&homes) {
        for (name, kinship) in originals(&path) {
            // Beside a live log of that name, they are that log's.
            let logs = logs.get(&name.file_name()).filter(|_| !name.exists());
            let files = logs.into_iter().flatten();
            found.extend(
                files.filter_map(|&log| unlisted(path.clone(), log.clone(), Some(kinship))),
            );
        }
    }
    found
}

/// What lies a level below these directories, or up to two below their parents, nearest first.
fn files_around(homes: &BTreeSet<&Path>) -> Vec<PathBuf> {
    // In a directory such as /tmp, anyone may have put anything.
    let is_private = |path: &&Path| {
        let is_guarded = |metadata: fs::Metadata| metadata.permissions().mode() & 0o002 == 0;
        path.parent().is_some() && fs::metadata(path).is_ok_and(is_guarded)
    };
    let parents = homes
        .iter()
        .filter_map(|home| home.parent().filter(is_private));
    let starts = homes.iter().map(|home| (home.to_path_buf(), 1));
    let mut queue: VecDeque<_> = starts.collect();
    let mut later: VecDeque<_> = parents.map(|parent| (parent.to_owned(), 2)).collect();
    let (mut files, mut seen, mut budget) = (Vec::new(), HashSet::new(), MAX_SEARCHED_NAMES);
    while let Some((directory, levels)) = queue.pop_front().or_else(|| later.pop_front()) {
        if budget == 0 || !seen.insert(directory.clone()) {
            continue;
        }
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        for entry in entries.take(budget) {
            budget -= 1;
            match entry.file_type() {
                Ok(kind) if kind.is_dir() && levels > 0 => {
                    queue.push_back((entry.path(), levels - 1))
                }
                Ok(kind) if kind.is_file() && !homes.contains(&*directory) => {
                    files.push(entry.path())
                }
                _ => {}
            }
        }
    }
    files
}

/// Puts files in the order in which they should be judged and read.
pub fn in_order(mut files: Vec<FoundFile>) -> Vec<FoundFile> {
    // A plain file goes before a compressed copy of it, which may be half written.
    let plain: HashSet<PathBuf> = files.iter().map(|file| file.path.clone()).collect();
    files.retain(|file| !file.is_compressed() || !plain.contains(&file.path.with_extension("")));
    // A copy is recognised by its original, so that must be open first.
    files.sort_by_key(|file| (file.is_rotated(), file.stat.modified));
    files
}

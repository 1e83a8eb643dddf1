//! Which files the patterns name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::Context;
use glob::Pattern;

use super::content::Stat;
use super::names::{compression, is_half_packed, originals};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Why a file cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileProblem {
    pub path: PathBuf,
    pub kind: io::ErrorKind,
    pub reason: String,
}

impl FileProblem {
    /// `path` may be a pattern that matches nothing.
    pub fn new(path: &Path, error: &io::Error) -> Self {
        Self {
            path: path.to_owned(),
            kind: error.kind(),
            reason: error.to_string(),
        }
    }
}

impl fmt::Display for FileProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot read {}: {}", self.path.display(), self.reason)
    }
}

/// Absolute paths and globs.
#[derive(Clone, Debug, Default)]
pub struct Patterns(Vec<Pattern>);

/// What the patterns matched at one moment.
#[derive(Default)]
pub struct Listing {
    pub(super) files: BTreeMap<PathBuf, Stat>,
    /// Where new files would appear.
    pub(super) directories: BTreeMap<PathBuf, Stat>,
    pub problems: Vec<FileProblem>,
}

impl Patterns {
    /// A relative one is taken from the current directory.
    pub fn new(texts: &[String]) -> anyhow::Result<Self> {
        let patterns = texts.iter().map(|text| {
            absolute_pattern(text).with_context(|| format!("{text:?} is not a valid path or glob"))
        });
        patterns.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn texts(&self) -> Vec<String> {
        self.0.iter().map(Pattern::to_string).collect()
    }

    pub(super) fn except(&self, texts: &[String]) -> Self {
        let is_other = |pattern: &&Pattern| !texts.iter().any(|text| text == pattern.as_str());
        Self(self.0.iter().filter(is_other).cloned().collect())
    }

    pub(super) fn matches(&self, path: &Path) -> bool {
        self.0.iter().any(|pattern| pattern.matches_path(path))
    }

    /// Looks at the filesystem.
    pub fn list(&self) -> Listing {
        let mut listing = Listing::default();
        self.0
            .iter()
            .for_each(|pattern| listing.add(pattern.as_str()));
        listing
    }
}

fn absolute_pattern(text: &str) -> anyhow::Result<Pattern> {
    let is_literal = Path::new(text).exists();
    let mut path = PathBuf::new();
    if Path::new(text).is_relative() {
        path.push(Pattern::escape(&std::env::current_dir()?.to_string_lossy()));
    }
    path.push(if is_literal {
        Pattern::escape(text)
    } else {
        text.to_owned()
    });
    let tidy: PathBuf = path.components().collect();
    Ok(Pattern::new(&tidy.to_string_lossy())?)
}

impl Listing {
    /// The logs that are being written, without their rotated files.
    pub fn logs(&self) -> impl Iterator<Item = &Path> {
        let is_rotated = |path: &Path| {
            let logs = originals(path);
            logs.iter().any(|(log, _)| self.files.contains_key(log))
        };
        let paths = self.files.keys().map(PathBuf::as_path);
        paths.filter(move |path| compression(path).is_none() && !is_rotated(path))
    }

    fn add(&mut self, pattern: &str) {
        let is_glob = pattern.contains(WILDCARDS);
        let mut is_matched = false;
        for path in glob::glob(pattern).into_iter().flatten().flatten() {
            match fs::metadata(&path) {
                _ if is_glob && is_half_packed(&path) => continue,
                Ok(metadata) if metadata.is_file() => {
                    path.parent().inspect(|parent| self.add_directory(parent));
                    self.files.insert(path, Stat::from(&metadata));
                }
                Ok(metadata) if metadata.is_dir() && is_glob => continue,
                Ok(_) => {
                    let error = io::Error::other("it is not a regular file");
                    self.problems.push(FileProblem::new(&path, &error));
                }
                Err(error) => self.problems.push(FileProblem::new(&path, &error)),
            }
            is_matched = true;
        }
        let pattern = Path::new(pattern);
        let mut parents = pattern.ancestors().skip(1);
        let base = parents.find(|parent| !parent.to_string_lossy().contains(WILDCARDS));
        let base = base.unwrap_or(pattern);
        self.add_directory(base);
        if !is_matched {
            let error = if is_glob {
                fs::read_dir(base).err()
            } else {
                fs::metadata(pattern).err()
            };
            let error =
                error.unwrap_or_else(|| io::Error::new(io::ErrorKind::NotFound, "no file matches"));
            self.problems.push(FileProblem::new(pattern, &error));
        }
    }

    pub(super) fn add_directory(&mut self, path: &Path) {
        if !self.directories.contains_key(path)
            && let Ok(metadata) = fs::metadata(path)
        {
            self.directories
                .insert(path.to_owned(), Stat::from(&metadata));
        }
    }
}

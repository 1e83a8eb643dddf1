//! Which files the patterns name, and what rotation does to a name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::Context;
use glob::Pattern;

use super::content::Stat;

const COMPRESSIONS: [&str; 7] = ["gz", "zst", "xz", "bz2", "lz4", "zip", "Z"];
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Why a file cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileProblem {
    pub path: PathBuf,
    pub kind: io::ErrorKind,
    pub reason: String,
}

impl FileProblem {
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
        let is_rotated =
            |path: &Path| unrotated(path).is_some_and(|log| self.files.contains_key(&log));
        let paths = self.files.keys().map(PathBuf::as_path);
        paths.filter(move |path| compression(path).is_none() && !is_rotated(path))
    }

    fn add(&mut self, pattern: &str) {
        let is_glob = pattern.contains(WILDCARDS);
        let mut is_matched = false;
        for path in glob::glob(pattern).into_iter().flatten().flatten() {
            match fs::metadata(&path) {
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

pub fn compression(path: &Path) -> Option<&'static str> {
    let extension = path.extension()?;
    COMPRESSIONS.into_iter().find(|&known| extension == known)
}

/// The log of which this could be a rotated file: `access.log` for `access.log.2.gz`,
/// `access.log-20260115` and `access.1.log`.
pub fn unrotated(path: &Path) -> Option<PathBuf> {
    let full_name = path.file_name()?.to_str()?;
    let name = match compression(path) {
        Some(_) => path.file_stem()?.to_str()?,
        None => full_name,
    };
    let log = match (without_rotation_suffix(name), name.rsplit_once('.')) {
        (Some(log), _) => log.to_owned(),
        (None, Some((stem, extension))) => {
            format!(
                "{}.{extension}",
                without_rotation_suffix(stem).unwrap_or(stem)
            )
        }
        (None, None) => name.to_owned(),
    };
    (log != full_name).then(|| path.with_file_name(log))
}

fn without_rotation_suffix(name: &str) -> Option<&str> {
    const SEPARATORS: [char; 3] = ['.', '-', '_'];
    let word = ["old", "bak", "backup"]
        .iter()
        .find_map(|word| name.strip_suffix(word));
    let rest = word.unwrap_or(name);
    let is_of_a_time = |c: char| c.is_ascii_digit() || "TZ:".contains(c);
    let stem = rest.trim_end_matches(|c: char| is_of_a_time(c) || SEPARATORS.contains(&c));
    // Digits that no separator precedes belong to the name, as in `web1.2`.
    let end = stem.len() + rest[stem.len()..].find(SEPARATORS)?;
    Some(&name[..end]).filter(|log| !log.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_lead_back_to_their_log() {
        for (name, log) in [
            ("access.log.1", Some("access.log")),
            ("access.log.12.gz", Some("access.log")),
            ("access.log.gz", Some("access.log")),
            ("access.log-20260115.zst", Some("access.log")),
            ("0.log.20260115-100000", Some("0.log")),
            ("access.log-2026-01-15T10:00Z.gz", Some("access.log")),
            ("access.1.log", Some("access.log")),
            ("slow.log-old", Some("slow.log")),
            ("web1.2", Some("web1")),
            ("access.log", None),
            ("web1.log", None),
            ("threshold", None),
            ("access.log.errors", None),
        ] {
            assert_eq!(unrotated(Path::new(name)), log.map(PathBuf::from), "{name}");
        }
    }
}

//! How far a file has been read, in a form that finds the file again under any name.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::content::{Content, FileId};
use crate::types::Timestamp;

/// The version of [`Offsets`] that is written, and the newest that is read.
pub const OFFSETS_VERSION: u32 = 1;

/// What a [`Tailer`](super::Tailer) needs in order to go on after a restart. It holds hashes of
/// the logs' bytes, never the bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offsets<C> {
    pub(super) version: u32,
    pub(super) patterns: Vec<String>,
    pub(super) files: Vec<Bookmark<C>>,
    pub(super) unopened: Vec<(FileId, u64)>,
    pub(super) horizon: Timestamp,
}

impl<C> Default for Offsets<C> {
    fn default() -> Self {
        Self {
            version: OFFSETS_VERSION,
            patterns: Vec::new(),
            files: Vec::new(),
            unopened: Vec::new(),
            horizon: Timestamp::default(),
        }
    }
}

impl<C> Offsets<C> {
    pub(super) fn check_version(&self) -> anyhow::Result<()> {
        let version = self.version;
        anyhow::ensure!(
            version == OFFSETS_VERSION,
            "the saved offsets have version {version}, and this tailcast reads version {OFFSETS_VERSION}"
        );
        Ok(())
    }
}

/// One file's place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bookmark<C> {
    /// The name under which the log is written. Renaming the file does not change it.
    #[serde(with = "path_bytes")]
    pub log: PathBuf,
    /// Where that name led, through symlinks.
    #[serde(with = "path_bytes")]
    pub target: PathBuf,
    pub id: Option<FileId>,
    /// The first bytes consumed, and the last. Reading goes on where `anchor` ends.
    pub head: Fingerprint,
    pub anchor: Fingerprint,
    pub cursor: C,
    /// Whether nothing more is expected of the file, so that no search for it is needed.
    pub finished: bool,
    /// No later than this, a finished file was last written.
    pub closed: Timestamp,
}

impl<C> Bookmark<C> {
    pub fn offset(&self) -> u64 {
        self.anchor.end()
    }

    /// Whether the content holds the bytes that were read. A compressed file is judged by its head
    /// alone, since reaching the anchor is slow; the reader checks that on its way.
    pub fn fits(&self, content: &Content) -> bool {
        self.head.is_in(content) && (content.is_compressed() || self.anchor.is_in(content))
    }
}

/// A stretch of a file, known by its hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub start: u64,
    pub length: usize,
    hash: u64,
}

impl Fingerprint {
    pub fn of(start: u64, bytes: &[u8]) -> Self {
        Self {
            start,
            length: bytes.len(),
            hash: xxh3_64(bytes),
        }
    }

    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.length as u64)
    }

    /// Whether bytes that were read from `start` on begin with this stretch.
    pub fn begins(&self, bytes: &[u8]) -> bool {
        let stretch = bytes.get(..self.length);
        self.length == 0 || stretch.is_some_and(|stretch| xxh3_64(stretch) == self.hash)
    }

    pub fn is_in(&self, content: &Content) -> bool {
        self.begins(&content.peek(self.start))
    }
}

/// A file's name need not be UTF-8, which serde asks of a path.
mod path_bytes {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        let bytes: Vec<u8> = serde_bytes::deserialize(deserializer)?;
        Ok(OsString::from_vec(bytes).into())
    }
}

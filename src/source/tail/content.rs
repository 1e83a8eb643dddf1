//! An open file's bytes by position, whether it is plain or compressed.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::names::{UNPACKED, compression};
use crate::input::logs::decompress;
use crate::types::Timestamp;

/// Enough to reach past a database's banner, which is the same in every file.
pub const FINGERPRINT_BYTES: usize = 1024;
/// The most that one call of [`Content::approach`] unpacks.
const SKIP_BYTES: u64 = 1 << 20;

/// What stays the same when a file is renamed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// What changes whenever a file does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stat {
    pub id: FileId,
    pub length: u64,
    pub modified: Timestamp,
    pub is_deleted: bool,
}

impl From<&Metadata> for Stat {
    fn from(metadata: &Metadata) -> Self {
        Self {
            id: FileId {
                device: metadata.dev(),
                inode: metadata.ino(),
            },
            length: metadata.len(),
            modified: metadata.modified().map(Into::into).unwrap_or_default(),
            is_deleted: metadata.nlink() == 0,
        }
    }
}

/// An open file.
pub struct Content {
    file: File,
    unpacked: Option<Unpacked>,
}

/// A compressed file, which can only be read forwards.
struct Unpacked {
    /// `None` until it is read, since a decoder takes megabytes and many files may wait.
    stream: Option<Box<dyn Read + Send>>,
    head: Vec<u8>,
    /// The bytes last taken from the stream, and their position.
    window: Vec<u8>,
    start: u64,
}

impl Unpacked {
    fn stream<'a>(
        stream: &'a mut Option<Box<dyn Read + Send>>,
        mut file: &File,
    ) -> io::Result<&'a mut Box<dyn Read + Send>> {
        match stream {
            Some(stream) => Ok(stream),
            None => {
                file.rewind()?;
                Ok(stream.insert(decompress(file.try_clone()?)?))
            }
        }
    }
}

impl Content {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let unpacked = match compression(path) {
            None => None,
            Some(extension) if UNPACKED.contains(&extension) => {
                let mut head = Vec::new();
                decompress(file.try_clone()?)?
                    .take(FINGERPRINT_BYTES as u64)
                    .read_to_end(&mut head)?;
                Some(Unpacked {
                    stream: None,
                    head,
                    window: Vec::new(),
                    start: 0,
                })
            }
            Some(other) => return Err(io::Error::other(format!(".{other} cannot be unpacked"))),
        };
        Ok(Self { file, unpacked })
    }

    pub fn is_compressed(&self) -> bool {
        self.unpacked.is_some()
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(Stat::from(&self.file.metadata()?))
    }

    /// A fingerprint's worth of bytes, or as many as can be had at once.
    pub fn peek(&self, position: u64) -> Vec<u8> {
        if let Some(unpacked) = &self.unpacked {
            return unpacked
                .head
                .get(position as usize..)
                .unwrap_or_default()
                .to_vec();
        }
        let mut bytes = vec![0; FINGERPRINT_BYTES];
        let length = self.file.read_at(&mut bytes, position).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    /// Unpacks a bounded step towards a position, and says whether reading there is now cheap.
    pub fn approach(&mut self, position: u64) -> io::Result<bool> {
        let Some(unpacked) = &mut self.unpacked else {
            return Ok(true);
        };
        let passed = position.saturating_sub(unpacked.start);
        let passed = passed.min(unpacked.window.len() as u64);
        unpacked.window.drain(..passed as usize);
        unpacked.start += passed;
        let wanted = position.saturating_sub(unpacked.start).min(SKIP_BYTES);
        let stream = Unpacked::stream(&mut unpacked.stream, &self.file)?;
        let skipped = io::copy(&mut stream.take(wanted), &mut io::sink())?;
        unpacked.start += skipped;
        Ok(skipped < SKIP_BYTES)
    }

    /// Reads at a position that has been approached.
    pub fn read_at(&mut self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let Some(Unpacked { stream, window, .. }) = &mut self.unpacked else {
            return self.file.read_at(buffer, position);
        };
        Unpacked::stream(stream, &self.file)?
            .take((buffer.len() - window.len()) as u64)
            .read_to_end(window)?;
        buffer[..window.len()].copy_from_slice(window);
        Ok(window.len())
    }

    /// The first position from here on that is not in a hole.
    pub fn next_data(&self, position: u64) -> u64 {
        if self.is_compressed() {
            return position;
        }
        rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(position)).unwrap_or(position)
    }
}

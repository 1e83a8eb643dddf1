//! The tailer over real temporary files, stepped by a pretend clock.

mod cases;
mod crowds;
mod model;
mod pacing;
mod scenarios;
mod schemes;

use std::fs::{self, File};
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use super::*;
use crate::types::{Flow, MAX_RECORD_BYTES};

/// Collects whole lines. Its cursor says whether the file is in the middle of an overlong one.
#[derive(Clone, Default)]
struct Lines {
    lines: Vec<String>,
    overlong: usize,
    pauses: usize,
}

impl Sink for Lines {
    type Cursor = bool;

    fn feed(&mut self, is_skipping: &mut bool, bytes: &[u8], flow: Flow) -> usize {
        self.pauses += usize::from(flow == Flow::Paused);
        let whole = match memchr::memrchr(b'\n', bytes) {
            _ if flow == Flow::Ended => bytes.len(),
            Some(newline) => newline + 1,
            None if bytes.len() < MAX_RECORD_BYTES => 0,
            None => {
                self.overlong += usize::from(!std::mem::replace(is_skipping, true));
                return bytes.len();
            }
        };
        for line in String::from_utf8_lossy(&bytes[..whole]).lines() {
            if !std::mem::take(is_skipping) {
                self.lines.push(line.to_owned());
            }
        }
        whole
    }
}

fn line(number: u32) -> String {
    format!(
        "request {number} {}",
        "x".repeat(number as usize * 37 % 300)
    )
}

fn text(numbers: RangeInclusive<u32>) -> String {
    numbers.map(|number| line(number) + "\n").collect()
}

/// A directory of logs, and a tailer that follows a pattern in it.
struct Scene {
    directory: tempfile::TempDir,
    patterns: Vec<String>,
    tailer: Option<Tailer<bool>>,
    saved: Option<Vec<u8>>,
    sink: Lines,
    now: Timestamp,
}

impl Scene {
    /// With no file and no tailer yet.
    fn bare(pattern: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        Self {
            patterns: vec![format!("{}/{pattern}", directory.path().display())],
            directory,
            tailer: None,
            saved: None,
            sink: Lines::default(),
            now: std::time::SystemTime::now().into(),
        }
    }

    /// Following an empty `access.log`.
    fn new(pattern: &str) -> Self {
        let mut scene = Self::bare(pattern);
        scene.append("access.log", "");
        scene.start();
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn tailer(&mut self) -> &mut Tailer<bool> {
        self.tailer.as_mut().unwrap()
    }

    fn start(&mut self) {
        let saved = self
            .saved
            .as_ref()
            .map(|bytes| rmp_serde::from_slice(bytes).unwrap());
        self.tailer = Some(Tailer::open(&self.patterns, saved, false).unwrap());
    }

    fn save(&mut self) {
        self.saved = Some(rmp_serde::to_vec_named(&self.tailer().offsets()).unwrap());
    }

    fn stop(&mut self) {
        self.save();
        self.tailer = None;
    }

    fn writer(&self, name: &str) -> File {
        File::options()
            .create(true)
            .append(true)
            .open(self.path(name))
            .unwrap()
    }

    fn append(&self, name: &str, text: &str) {
        self.writer(name).write_all(text.as_bytes()).unwrap();
    }

    fn write(&self, numbers: RangeInclusive<u32>) {
        self.append("access.log", &text(numbers));
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn copy(&self, from: &str, to: &str) {
        fs::copy(self.path(from), self.path(to)).unwrap();
    }

    /// Sets the time of a file's last write, in seconds from now.
    fn stamp(&self, name: &str, seconds: i64) {
        let time = UNIX_EPOCH + Duration::from_secs((self.now.seconds() + seconds) as u64);
        self.writer(name).set_modified(time).unwrap();
    }

    fn truncate(&self) {
        self.writer("access.log").set_len(0).unwrap();
    }

    /// Writes `NAME.gz` or `NAME.zst`, and leaves the original.
    fn pack(&self, name: &str, extension: &str) {
        let plain = fs::read(self.path(name)).unwrap();
        let file = File::create(self.path(&format!("{name}.{extension}"))).unwrap();
        if extension == "gz" {
            let mut encoder = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
            encoder.write_all(&plain).unwrap();
            encoder.finish().unwrap();
        } else {
            zstd::stream::copy_encode(&plain[..], file, 1).unwrap();
        }
    }

    fn compress(&self, name: &str, extension: &str) {
        self.pack(name, extension);
        self.remove(name);
    }

    fn poll(&mut self) -> PollProgress {
        self.tailer.as_mut().unwrap().poll(self.now, &mut self.sink)
    }

    /// Lets time pass, and polls until all is read.
    fn wait(&mut self, seconds: i64) -> PollProgress {
        self.now = self.now.plus_seconds(seconds);
        self.tailer().names_changed();
        let mut polls = std::iter::repeat_with(|| self.poll()).take(1000);
        polls
            .find(|progress| progress.caught_up)
            .expect("the tailer catches up")
    }

    /// Exactly these lines were seen, each once.
    #[track_caller]
    fn assert_seen(&mut self, numbers: RangeInclusive<u32>) {
        self.wait(1);
        self.wait(1);
        let number = |line: &String| {
            line.split(' ')
                .nth(1)
                .and_then(|word| word.parse::<u32>().ok())
        };
        let mut seen = self.sink.lines.clone();
        seen.sort_by_key(number);
        let seen_numbers: Vec<_> = seen.iter().map(|line| number(line).unwrap_or(0)).collect();
        let times = |number: &u32| {
            seen_numbers.partition_point(|n| n <= number)
                - seen_numbers.partition_point(|n| n < number)
        };
        let wrong = numbers
            .clone()
            .map(|number| (number, times(&number)))
            .filter(|(_, times)| *times != 1);
        assert_eq!(Vec::from_iter(wrong.take(30)), [], "(line, times seen)");
        assert_eq!(seen, Vec::from_iter(numbers.map(line)));
    }
}

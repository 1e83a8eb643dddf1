//! The tailer with the real parsers behind it.

use std::io::{Seek, SeekFrom};
use std::path::Path;

use super::*;
use crate::input::logs::count_logs;
use crate::logs::Cursor;
use crate::pipeline::{Pipeline, PipelineSettings};

struct Counting(Pipeline);

impl Sink for Counting {
    type Cursor = Cursor;

    fn feed(&mut self, cursor: &mut Cursor, bytes: &[u8], flow: Flow) -> usize {
        self.0.feed(cursor, bytes, flow, None)
    }
}

/// Follows `access.log` into a counter.
struct Follower {
    scene: Scene,
    tailer: Tailer<Cursor>,
    sink: Counting,
}

impl Follower {
    fn new() -> Self {
        let scene = Scene::bare("access.log");
        scene.append("access.log", "");
        Self {
            tailer: Tailer::open(&scene.patterns, None, false).unwrap(),
            sink: Counting(Pipeline::new(&PipelineSettings::default()).unwrap()),
            scene,
        }
    }

    fn wait(&mut self, seconds: i64) {
        self.scene.now = self.scene.now.plus_seconds(seconds);
        while !self.tailer.poll(self.scene.now, &mut self.sink).caught_up {}
    }

    fn restart(&mut self) {
        self.tailer =
            Tailer::open(&self.scene.patterns, Some(self.tailer.offsets()), false).unwrap();
    }

    /// Events and unparsed lines.
    fn counts(&mut self) -> (u64, u64) {
        self.wait(0);
        self.wait(1);
        (self.sink.0.totals().events, self.sink.0.totals().unparsed)
    }
}

fn cases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")
}

#[test]
fn a_log_written_byte_by_byte_across_restarts_counts_as_the_whole_file_does() {
    let files = ["access", "mysql"].map(|kind| fs::read_dir(cases().join(kind)).unwrap());
    for path in files
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
    {
        let bytes = fs::read(&path).unwrap();
        let mut follower = Follower::new();
        let mut writer = follower.scene.writer("access.log");
        for (index, piece) in bytes
            .chunks(if bytes.len() < 20_000 { 1 } else { 97 })
            .enumerate()
        {
            writer.write_all(piece).unwrap();
            follower.wait(0);
            if index % 211 == 0 {
                follower.restart();
            }
        }
        let whole = count_logs(
            std::slice::from_ref(&path),
            &PipelineSettings::default(),
            &|_| {},
            &mut drop,
        )
        .unwrap()
        .0;
        assert_eq!(
            follower.counts(),
            (whole.events, whole.unparsed),
            "{path:?}"
        );
        let followed = follower.sink.0.totals();
        assert_eq!(
            (followed.latency_micros, followed.bytes),
            (whole.latency_micros, whole.bytes),
            "{path:?}"
        );
    }
}

#[test]
fn an_endless_line_is_one_unparsed_line() {
    let steady = fs::read_to_string(cases().join("access/steady.log")).unwrap();
    let mut follower = Follower::new();
    follower.scene.append(
        "access.log",
        &(steady.clone() + &"y".repeat(6 << 20) + "\n" + &steady),
    );
    assert_eq!(follower.counts(), (60, 1));
}

#[test]
fn a_slow_log_keeps_its_last_entry_through_a_truncation_and_a_hole() {
    let entry = fs::read(cases().join("mysql/mysql84-start-or-end.slow")).unwrap();
    let mut follower = Follower::new();
    let mut writer = File::options()
        .write(true)
        .open(follower.scene.path("access.log"))
        .unwrap();
    writer.write_all(&entry).unwrap();
    follower.wait(0);
    follower.scene.truncate();
    writer.seek(SeekFrom::Start(1 << 30)).unwrap();
    writer.write_all(&entry).unwrap();
    assert_eq!(follower.counts(), (2, 0));
}

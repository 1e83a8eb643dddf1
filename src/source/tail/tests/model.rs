//! Random histories of writes, rotations, stops and crashes, after which each line has been seen once.

use super::*;

const STEPS: usize = 60;

/// A server that logs, logrotate, and a tailer that comes and goes.
struct World {
    scene: Scene,
    random: fastrand::Rng,
    /// Like nginx, the server keeps its file until it is told to reopen.
    writer: File,
    is_writer_behind: bool,
    written: u32,
    /// The rest of a line of which the start has been written.
    unfinished: String,
    /// The rotated files, newest first: each one's extension, or `None` while it is plain.
    generations: Vec<Option<&'static str>>,
    /// What had been counted when the offsets were saved.
    committed: Lines,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut scene = Scene::new(if random.bool() {
            "access.log"
        } else {
            "access.log*"
        });
        scene.save();
        Self {
            writer: scene.writer("access.log"),
            scene,
            random,
            is_writer_behind: false,
            written: 0,
            unfinished: String::new(),
            generations: Vec::new(),
            committed: Lines::default(),
        }
    }

    fn step(&mut self) -> &'static str {
        let is_running = self.scene.tailer.is_some();
        let (name, action): (_, fn(&mut Self)) = match self.random.u8(..20) {
            0..=4 => ("write", Self::write),
            5 => ("write a part", Self::write_part),
            6 => ("rename", Self::rename),
            7 => ("copytruncate", Self::copytruncate),
            8 => ("compress", Self::compress),
            9 => ("reopen", Self::reopen),
            10..=13 if is_running => ("poll", Self::poll),
            14..=15 if is_running => ("wait", |world| _ = world.scene.wait(2)),
            16 if is_running => ("commit", Self::commit),
            17 if is_running => ("stop", Self::stop),
            18 if is_running => ("crash", Self::crash),
            17..=19 if !is_running => ("start", |world| world.scene.start()),
            _ => ("nothing", |_| {}),
        };
        action(self);
        name
    }

    fn put(&mut self, text: &str) {
        let text = std::mem::take(&mut self.unfinished) + text;
        self.writer.write_all(text.as_bytes()).unwrap();
    }

    fn write(&mut self) {
        let first = self.written + 1;
        self.written += self.random.u32(1..12);
        self.put(&text(first..=self.written));
    }

    fn write_part(&mut self) {
        self.written += 1;
        let mut start = text(self.written..=self.written);
        let rest = start.split_off(self.random.usize(1..start.len()));
        self.put(&start);
        self.unfinished = rest;
    }

    fn reopen(&mut self) {
        self.put("");
        self.writer = self.scene.writer("access.log");
        self.is_writer_behind = false;
    }

    fn make_room(&mut self) {
        self.reopen();
        for (index, extension) in self.generations.iter().enumerate().rev() {
            let suffix = extension
                .map(|extension| format!(".{extension}"))
                .unwrap_or_default();
            let name = |number| format!("access.log.{number}{suffix}");
            self.scene.rename(&name(index + 1), &name(index + 2));
        }
        self.generations.insert(0, None);
    }

    fn rename(&mut self) {
        self.make_room();
        self.scene.rename("access.log", "access.log.1");
        self.is_writer_behind = true;
        self.maybe_poll();
        self.scene.append("access.log", "");
    }

    fn copytruncate(&mut self) {
        self.make_room();
        let whole = fs::read_to_string(self.scene.path("access.log")).unwrap();
        let (start, rest) = whole.split_at(self.random.usize(..=whole.len()));
        for part in [start, rest] {
            self.scene.append("access.log.1", part);
            self.maybe_poll();
        }
        self.scene.truncate();
    }

    fn compress(&mut self) {
        let first = usize::from(self.is_writer_behind);
        if let Some(index) =
            (first..self.generations.len()).rfind(|&index| self.generations[index].is_none())
        {
            let name = format!("access.log.{}", index + 1);
            let extension = if self.random.bool() { "gz" } else { "zst" };
            self.scene.pack(&name, extension);
            self.maybe_poll();
            self.scene.remove(&name);
            self.generations[index] = Some(extension);
        }
    }

    fn maybe_poll(&mut self) {
        if self.scene.tailer.is_some() && self.random.bool() {
            self.poll();
        }
    }

    /// The hint that names have changed may be lost.
    fn poll(&mut self) {
        if self.random.bool() {
            self.scene.tailer().names_changed();
        }
        self.scene.poll();
    }

    fn commit(&mut self) {
        self.scene.save();
        self.committed = self.scene.sink.clone();
    }

    fn stop(&mut self) {
        self.commit();
        self.scene.tailer = None;
    }

    fn crash(&mut self) {
        self.scene.tailer = None;
        self.scene.sink = self.committed.clone();
    }
}

/// `TAILCAST_TEST_SEEDS` sets how many histories are tried.
#[test]
fn every_line_is_seen_once() {
    let seeds = std::env::var("TAILCAST_TEST_SEEDS").map_or(300, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut world = World::new(seed);
        let history: Vec<_> = (0..STEPS).map(|_| world.step()).collect();
        world.reopen();
        if world.scene.tailer.is_none() {
            world.scene.start();
        }
        let check = std::panic::AssertUnwindSafe(|| world.scene.assert_seen(1..=world.written));
        let outcome = std::panic::catch_unwind(check);
        assert!(
            outcome.is_ok(),
            "seed {seed}, following {:?}: {history:?}",
            world.scene.patterns
        );
    }
}

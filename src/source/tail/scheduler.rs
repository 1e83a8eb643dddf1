//! Decides when the next poll is worth making.
//!
//! A busy log is read on a timer, which costs a hundredth of waking for every write. A quiet log is
//! left alone until its doorbell rings. File events are only hints: losing one delays a poll.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use futures_util::{FutureExt, Stream};
use linemux::MuxedEvents;
use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::content::FileId;
use super::names::{Patterns, unrotated};
use super::{Tailer, elapsed};
use crate::types::Timestamp;

const BUSY_WAIT: Duration = Duration::from_millis(200);
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// Setting up the doorbell starts a thread, so a short lull is not worth it.
const QUIET_AFTER_SECONDS: f64 = 1.5;

/// Paths, each with the file that it named when its watch was set.
type WatchedPaths = BTreeMap<PathBuf, FileId>;

/// Paces the one thread that polls all the tailers.
pub struct PollScheduler {
    bell: Arc<Bell>,
    doorbell: Receiver<()>,
    names: Option<RecommendedWatcher>,
    directories: WatchedPaths,
    /// While all is quiet: the files, and their events unless inotify has run out.
    quiet: Option<(WatchedPaths, Option<MuxedEvents>)>,
    active: Timestamp,
}

struct Bell {
    ring: Sender<()>,
    names_changed: AtomicBool,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        // If the channel is full, the bell is ringing already.
        let _ = self.ring.try_send(());
    }
}

impl PollScheduler {
    /// Takes the patterns of all the tailers.
    pub fn new(patterns: &[String]) -> anyhow::Result<Self> {
        let (ring, doorbell) = crossbeam_channel::bounded(1);
        let bell = Arc::new(Bell {
            ring,
            names_changed: AtomicBool::new(false),
        });
        let names = watch_names(Patterns::new(patterns)?, Arc::clone(&bell));
        let names =
            names.inspect_err(|error| tracing::info!("no file events, so polling: {error}"));
        Ok(Self {
            bell,
            doorbell,
            names: names.ok(),
            directories: WatchedPaths::new(),
            quiet: None,
            active: Timestamp::MIN,
        })
    }

    /// Receives when a poll should come before the wait is over.
    pub fn doorbell(&self) -> Receiver<()> {
        self.doorbell.clone()
    }

    /// Whether writes ring the doorbell now.
    pub fn is_listening(&self) -> bool {
        matches!(self.quiet, Some((_, Some(_))))
    }

    /// How long to wait, at most, after polling all these tailers.
    pub fn next_wait<'a, C: Clone + Default + 'a>(
        &mut self,
        now: Timestamp,
        tailers: impl IntoIterator<Item = &'a mut Tailer<C>>,
    ) -> Duration {
        let mut tailers: Vec<_> = tailers.into_iter().collect();
        if self.bell.names_changed.swap(false, Ordering::AcqRel) {
            tailers.iter_mut().for_each(|tailer| tailer.names_changed());
            return Duration::ZERO;
        }
        self.watch_directories(tailers.iter().map(|tailer| &**tailer));
        if tailers
            .iter()
            .flat_map(|t| &t.readers)
            .any(|reader| reader.is_active())
        {
            self.active = now;
        }
        if elapsed(self.active, now) < QUIET_AFTER_SECONDS {
            self.quiet = None;
        } else if self.listen(
            tailers
                .iter()
                .flat_map(|t| &t.listing.files)
                .map(|(path, stat)| (path, stat.id)),
        ) {
            return QUIET_WAIT;
        }
        match tailers.iter().all(|tailer| tailer.progress.caught_up) {
            true => BUSY_WAIT,
            false => Duration::ZERO,
        }
    }

    fn watch_directories<'a, C: 'a>(&mut self, tailers: impl Iterator<Item = &'a Tailer<C>>) {
        let Some(watcher) = &mut self.names else {
            return;
        };
        for (path, stat) in tailers.flat_map(|tailer| &tailer.listing.directories) {
            if self.directories.get(path) != Some(&stat.id) {
                self.directories.retain(|known, _| known.exists());
                self.directories.insert(path.clone(), stat.id);
                // A directory that cannot be watched is still listed on a timer.
                let _ = watcher.watch(path, RecursiveMode::NonRecursive);
            }
        }
    }

    /// Sets the doorbell, and says whether it was set before the last poll, so that no write can
    /// have slipped between the two.
    fn listen<'a>(&mut self, files: impl Iterator<Item = (&'a PathBuf, FileId)>) -> bool {
        let files: WatchedPaths = files.map(|(path, id)| (path.clone(), id)).collect();
        let mut was_set = matches!(&self.quiet, Some((watched, _)) if *watched == files);
        if !was_set {
            let events = watch_writes(files.keys());
            self.quiet = Some((files, events));
        }
        if let Some((_, Some(events))) = &mut self.quiet {
            let waker = Waker::from(Arc::clone(&self.bell));
            let mut context = Context::from_waker(&waker);
            while let Poll::Ready(Some(_)) = Pin::new(&mut *events).poll_next(&mut context) {
                was_set = false;
            }
        }
        was_set
    }
}

fn watch_names(patterns: Patterns, bell: Arc<Bell>) -> notify::Result<RecommendedWatcher> {
    let handler = move |event: notify::Result<notify::Event>| {
        let is_ours = |path: &Path| {
            patterns.matches(path) || unrotated(path).is_some_and(|log| patterns.matches(&log))
        };
        if event
            .is_ok_and(|event| event.need_rescan() || event.paths.iter().any(|path| is_ours(path)))
        {
            bell.names_changed.store(true, Ordering::Release);
            bell.wake_by_ref();
        }
    };
    let kinds = EventKindMask::CREATE | EventKindMask::REMOVE | EventKindMask::MODIFY_NAME;
    RecommendedWatcher::new(handler, notify::Config::default().with_event_kinds(kinds))
}

fn watch_writes<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Option<MuxedEvents> {
    let mut events = MuxedEvents::new().ok()?;
    for path in paths {
        // `add_file` never waits. A file that it refuses is still read on the timer.
        let _ = events.add_file(path).now_or_never();
    }
    Some(events)
}

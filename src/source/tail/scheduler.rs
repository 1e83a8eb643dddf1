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
use super::listing::{Listing, Patterns};
use super::names::originals;
use super::reader::elapsed;
use crate::source::progress::Activity;
use crate::types::Timestamp;

const BUSY_WAIT: Duration = Duration::from_millis(200);
const QUIET_WAIT: Duration = Duration::from_secs(2);
/// Setting up the doorbell starts a thread, so a short lull is not worth it.
const QUIET_AFTER_SECONDS: f64 = 1.5;

/// Paths, each with the file that it named when its watch was set.
type WatchedPaths = BTreeMap<PathBuf, FileId>;

/// What the scheduler needs to know of a source.
pub trait Paced {
    /// As of the last poll.
    fn activity(&self) -> Activity;

    /// The files whose changes should ring the doorbell.
    fn listing(&self) -> Option<&Listing> {
        None
    }

    /// Makes the next poll look for new and rotated files.
    fn names_changed(&mut self) {}
}

/// Paces the one thread that polls all the sources.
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

    /// How long to wait, at most, after polling all these sources.
    pub fn next_wait<'a, S: Paced + ?Sized + 'a>(
        &mut self,
        now: Timestamp,
        sources: impl IntoIterator<Item = &'a mut S>,
    ) -> Duration {
        let mut sources: Vec<_> = sources.into_iter().collect();
        if self.bell.names_changed.swap(false, Ordering::AcqRel) {
            sources.iter_mut().for_each(|source| source.names_changed());
            return Duration::ZERO;
        }
        let listings = || sources.iter().filter_map(|source| source.listing());
        self.watch_directories(listings());
        let activity = sources.iter().map(|source| source.activity()).max();
        if activity > Some(Activity::Quiet) {
            self.active = now;
        }
        let files = listings().flat_map(|listing| &listing.files);
        if elapsed(self.active, now) < QUIET_AFTER_SECONDS {
            self.quiet = None;
        } else if self.listen(files.map(|(path, stat)| (path, stat.id))) {
            return QUIET_WAIT;
        }
        match activity {
            Some(Activity::Behind) => Duration::ZERO,
            _ => BUSY_WAIT,
        }
    }

    fn watch_directories<'a>(&mut self, listings: impl Iterator<Item = &'a Listing>) {
        let Some(watcher) = &mut self.names else {
            return;
        };
        for (path, stat) in listings.flat_map(|listing| &listing.directories) {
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
            patterns.matches(path) || originals(path).iter().any(|(log, _)| patterns.matches(log))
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

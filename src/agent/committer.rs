//! Commits what the reader hands over, off the reading thread, so that a slow disk delays no forecast.

use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, mpsc};

use super::metrics::AgentMetrics;
use crate::daemon::LogOnce;
use crate::store::spool::{Position, SealedBatch, Spool};

/// How much history waits in memory while the disk is full.
const MAX_UNWRITTEN_BYTES: usize = 8 << 20;

/// Every service's position, and the batches that were closed on the way to it.
#[derive(Default)]
pub struct Checkpoint {
    pub positions: Vec<Position>,
    pub batches: Vec<SealedBatch>,
}

/// The spool, as shared between the committer and the uplink.
#[derive(Clone)]
pub struct SharedSpool {
    spool: Arc<Mutex<Spool>>,
    /// Rings after each commit.
    pub committed: Arc<Notify>,
}

impl SharedSpool {
    pub fn new(spool: Spool) -> Self {
        Self {
            spool: Arc::new(spool.into()),
            committed: Arc::default(),
        }
    }

    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Spool) -> T + Send + 'static,
    ) -> T {
        let spool = self.spool.clone();
        let locked = move || work(&mut spool.lock().expect("the spool does not panic"));
        tokio::task::spawn_blocking(locked)
            .await
            .expect("the spool does not panic")
    }
}

/// Writes checkpoints to the spool, and holds them while the disk is full.
pub struct Committer {
    spool: SharedSpool,
    metrics: AgentMetrics,
    unwritten: Checkpoint,
    disk: LogOnce,
    overflow: LogOnce,
}

impl Committer {
    pub fn new(spool: SharedSpool, metrics: AgentMetrics) -> Self {
        Self {
            spool,
            metrics,
            unwritten: Checkpoint::default(),
            disk: LogOnce::default(),
            overflow: LogOnce::default(),
        }
    }

    /// Returns once the reader has stopped and its last checkpoint has been dealt with.
    pub async fn run(mut self, mut checkpoints: mpsc::Receiver<Checkpoint>) {
        while let Some(checkpoint) = checkpoints.recv().await {
            self.commit(checkpoint).await;
        }
    }

    /// What cannot be written now goes with the next checkpoint.
    pub async fn commit(&mut self, checkpoint: Checkpoint) {
        let mut all = std::mem::take(&mut self.unwritten);
        all.positions = checkpoint.positions;
        all.batches.extend(checkpoint.batches);
        let commit = |spool: &mut Spool| {
            (
                spool.commit(&all.positions, &all.batches),
                spool.bytes(),
                all,
            )
        };
        let (committed, bytes, all) = self.spool.with(commit).await;
        self.metrics.spool_bytes.set(bytes as i64);
        match committed {
            Ok(dropped) => {
                self.disk.clear("the state directory can be written again");
                self.count_dropped(dropped, "the spool has reached agent.spool_megabytes");
                self.spool.committed.notify_one();
            }
            Err(error) => {
                self.metrics.failed_commits.inc();
                self.disk.report(format!(
                    "{error:#}; forecasting goes on, and history waits in memory"
                ));
                self.hold(all);
            }
        }
    }

    fn hold(&mut self, mut checkpoint: Checkpoint) {
        let mut bytes = 0;
        let newest_too_many = checkpoint.batches.iter().rposition(|batch| {
            bytes += batch.windows.len();
            bytes > MAX_UNWRITTEN_BYTES
        });
        let dropped = checkpoint
            .batches
            .drain(..newest_too_many.map_or(0, |at| at + 1))
            .count();
        self.count_dropped(dropped as u64, "too much history waits in memory");
        self.unwritten = checkpoint;
    }

    fn count_dropped(&mut self, batches: u64, reason: &str) {
        if batches > 0 {
            self.metrics.dropped_batches.inc_by(batches);
            self.overflow.report(format!("{reason}, so the oldest history is being dropped; tailcast_dropped_batches_total counts it"));
        }
    }
}

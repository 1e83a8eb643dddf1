//! The reading thread: polls every service, closes windows and hands them on.

use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use tokio::sync::mpsc;

use super::committer::Checkpoint;
use super::forecasting::ForecastEvent;
use super::meters::Meters;
use super::service::{LogState, Service};
use crate::daemon::{self, Watchdog};
use crate::pipeline::Counted;
use crate::source::tail::PollScheduler;
use crate::store::batch::Batch;
use crate::store::spool::SealedBatch;
use crate::types::{Template, Timestamp};

/// With a window's lateness and the upload, this keeps history under 15 s behind.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(8);
/// Quiet logs have no late lines to allow for, and each checkpoint costs a dozen wake-ups.
const QUIET_CHECKPOINT_INTERVAL: Duration = Duration::from_millis(12_500);
/// A backlog is sealed in batches of about this many counts, far below any limit on size.
const BATCH_ENTRIES: usize = 50_000;
/// A window that closes this much later than it should is history, and is not published.
const LIVE_SECONDS: f64 = 5.0;
/// This many of a backlog's last windows warm the forecasters up.
const WARM_UP_WINDOWS: f64 = 300.0;

pub enum ReaderCommand {
    /// Keeps a model's templates apart, whatever the route rules learn later.
    Freeze {
        service: usize,
        vocabulary: Vec<Template>,
    },
    Stop,
}

pub struct ReadingLoop {
    pub services: Vec<Service>,
    pub meters: Meters,
    pub scheduler: PollScheduler,
    pub orders: Receiver<ReaderCommand>,
    pub events: Sender<ForecastEvent>,
    pub checkpoints: mpsc::Sender<Checkpoint>,
    /// `None` without an aggregator, since then nobody would collect the history.
    pub history: Option<BatchBuilder>,
}

/// Closed windows since the last checkpoint.
pub struct BatchBuilder {
    /// For each service, its open batch and how many entries that has.
    open: Vec<(Batch, usize)>,
    sealed: Vec<SealedBatch>,
}

impl BatchBuilder {
    pub fn new(services: usize) -> Self {
        Self {
            open: vec![Default::default(); services],
            sealed: Vec::new(),
        }
    }

    fn add(&mut self, index: usize, service: &Service, counted: &Counted) {
        let (batch, entries) = &mut self.open[index];
        batch.windows.push(counted.window.clone());
        batch.backends.extend_from_slice(&counted.backends);
        for window in counted
            .backends
            .iter()
            .map(|(_, window)| window)
            .chain([&counted.window])
        {
            let buckets = window
                .latency
                .as_ref()
                .map_or(0, |latency| latency.buckets.len());
            *entries += 16 + window.templates.len() + buckets;
        }
        if *entries >= BATCH_ENTRIES {
            self.seal(index, service);
        }
    }

    fn seal(&mut self, index: usize, service: &Service) {
        let (batch, _) = std::mem::take(&mut self.open[index]);
        if !batch.is_empty() {
            let (service, group) = (service.name.clone(), service.group.clone());
            self.sealed.push(SealedBatch {
                service,
                group,
                windows: batch.seal(),
            });
        }
    }
}

impl ReadingLoop {
    pub fn run(mut self) {
        let doorbell = self.scheduler.doorbell();
        let mut watchdog = Watchdog::default();
        let mut checkpointed = Instant::now();
        loop {
            let now = daemon::now();
            let is_new_second = self.meters.sample(now);
            let mut backlog_ended = false;
            for index in 0..self.services.len() {
                backlog_ended |= self.step(index, now, is_new_second);
            }
            let has_sealed = self
                .history
                .as_ref()
                .is_some_and(|history| !history.sealed.is_empty());
            let interval = match self.scheduler.is_listening() {
                true => QUIET_CHECKPOINT_INTERVAL,
                false => CHECKPOINT_INTERVAL,
            };
            if backlog_ended || has_sealed || checkpointed.elapsed() >= interval {
                self.send_checkpoint();
                checkpointed = Instant::now();
            }
            watchdog.feed();

            let wait = self.next_wait(daemon::now());
            crossbeam_channel::select! {
                recv(self.orders) -> order => match order {
                    Ok(ReaderCommand::Freeze { service, vocabulary }) => self.services[service].counter.keep_routes(&vocabulary),
                    Ok(ReaderCommand::Stop) | Err(_) => return self.send_checkpoint(),
                },
                recv(doorbell) -> _ => {}
                default(wait) => {}
            }
        }
    }

    /// Returns whether the service has just reached the end of a backlog.
    fn step(&mut self, index: usize, now: Timestamp, is_new_second: bool) -> bool {
        let service = &mut self.services[index];
        let was_behind = service.sight == LogState::CatchingUp;
        let clock = service.read(now);
        let is_behind = service.sight == LogState::CatchingUp;
        while let Some(mut counted) = service.close_next(clock) {
            let window = &mut counted.window;
            if !counted.amendment {
                window.cpu = self.meters.cpu(index, window);
            }
            let overdue = now.seconds_since(window.end()) - service.counter.lateness_seconds();
            let width = f64::from(window.seconds);
            if let Some(history) = &mut self.history {
                history.add(index, service, &counted);
            }
            if !counted.amendment && overdue <= WARM_UP_WINDOWS * width {
                let is_live =
                    !is_behind && overdue <= if was_behind { width } else { LIVE_SECONDS };
                let sight = if is_live {
                    service.sight
                } else {
                    LogState::CatchingUp
                };
                self.events
                    .send(ForecastEvent::Window {
                        service: index,
                        counted,
                        sight,
                    })
                    .ok();
            }
        }
        if is_behind && is_new_second {
            self.events
                .send(ForecastEvent::CatchingUp { service: index })
                .ok();
        }
        was_behind && !is_behind
    }

    /// Until the scheduler wants a poll, a window is due, or CPU must be sampled on the second.
    ///
    /// Quiet logs have no requests to set CPU against, so then it is sampled when a window closes.
    fn next_wait(&mut self, now: Timestamp) -> Duration {
        let tailers = self.services.iter_mut().map(|service| &mut service.tailer);
        let paced = self.scheduler.next_wait(now, tailers);
        let closes = self
            .services
            .iter()
            .map(|service| service.counter.next_close());
        let sample = (!self.scheduler.is_listening()).then(|| now.floor(1).plus_seconds(1));
        let waits = closes.chain(sample).map(|due| now.until(due));
        waits.fold(paced, Duration::min)
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        let mut checkpoint = Checkpoint {
            positions: self.services.iter().map(Service::position).collect(),
            batches: Vec::new(),
        };
        if let Some(history) = &mut self.history {
            for (index, service) in self.services.iter().enumerate() {
                history.seal(index, service);
            }
            checkpoint.batches = std::mem::take(&mut history.sealed);
        }
        checkpoint
    }

    fn send_checkpoint(&mut self) {
        let checkpoint = self.checkpoint();
        self.checkpoints.blocking_send(checkpoint).ok();
    }
}

//! The reading thread: polls every service, closes windows and hands them on.

use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tokio::sync::mpsc;

use super::backlog::Backlog;
use super::batches::BatchBuilder;
use super::committer::Checkpoint;
use super::forecasting::ForecastEvent;
use super::meters::Meters;
use super::service::Service;
use crate::daemon::Watchdog;
use crate::pipeline::{Clock, Counted};
use crate::source::PollScheduler;
use crate::types::{Template, Timestamp};

/// With a window's lateness and the upload, this keeps history under 15 s behind.
const CHECKPOINT_SECONDS: f64 = 8.0;
/// Quiet logs have no late lines to allow for, and each checkpoint costs a dozen wake-ups.
const QUIET_CHECKPOINT_SECONDS: f64 = 12.5;
/// A window that closes this much later than it should is history, and is not published.
const LIVE_SECONDS: f64 = 5.0;
/// At a stop, each source is polled up to this often for its last requests: a fraction of a second.
const LAST_POLLS: usize = 4;

/// What other threads ask of this one.
pub enum ReaderCommand {
    /// Keeps a model's templates apart, whatever the route rules learn later.
    KeepRoutes {
        service: usize,
        vocabulary: Vec<Template>,
    },
    Stop,
}

/// The work of the reading thread. It is told the time, and reads no clock.
pub struct ReadingLoop {
    services: Vec<(Service, Backlog)>,
    meters: Meters,
    scheduler: PollScheduler,
    events: Sender<ForecastEvent>,
    /// `None` without an aggregator, since then nobody would collect the history.
    history: Option<BatchBuilder>,
    checkpointed: Option<Timestamp>,
}

impl ReadingLoop {
    pub fn new(
        services: Vec<Service>,
        meters: Meters,
        scheduler: PollScheduler,
        events: Sender<ForecastEvent>,
        keeps_history: bool,
    ) -> Self {
        let with_backlog = |service: Service| {
            let backlog = Backlog::new(service.window_seconds, service.pipeline.first_open());
            (service, backlog)
        };
        Self {
            history: keeps_history.then(|| BatchBuilder::new(services.len())),
            services: services.into_iter().map(with_backlog).collect(),
            meters,
            scheduler,
            events,
            checkpointed: None,
        }
    }

    /// Returns once it has been told to stop, and has sent its last checkpoint.
    pub fn run(
        mut self,
        orders: Receiver<ReaderCommand>,
        checkpoints: mpsc::Sender<Checkpoint>,
        clock: impl Fn() -> Timestamp,
    ) {
        let doorbell = self.scheduler.doorbell();
        let mut watchdog = Watchdog::default();
        loop {
            if let Some(checkpoint) = self.turn(clock()) {
                checkpoints.blocking_send(checkpoint).ok();
            }
            watchdog.feed();

            let wait = self.next_wait(clock());
            crossbeam_channel::select! {
                recv(orders) -> order => match order {
                    Ok(ReaderCommand::KeepRoutes { service, vocabulary }) => {
                        self.services[service].0.pipeline.keep_routes(&vocabulary);
                    }
                    Ok(ReaderCommand::Stop) | Err(_) => break,
                },
                recv(doorbell) -> _ => {}
                default(wait) => {}
            }
        }
        checkpoints.blocking_send(self.stop(clock)).ok();
    }

    /// Polls every service once, and returns a checkpoint if one is due.
    pub fn turn(&mut self, now: Timestamp) -> Option<Checkpoint> {
        let is_new_second = self.meters.sample(now);
        let mut backlog_ended = false;
        for service in 0..self.services.len() {
            let was_behind = self.services[service].0.is_behind();
            self.step(service, now);
            let is_behind = self.services[service].0.is_behind();
            backlog_ended |= was_behind && !is_behind;
            if is_behind && is_new_second {
                self.events.send(ForecastEvent::CatchingUp { service }).ok();
            }
        }
        let interval = match self.scheduler.is_listening() {
            true => QUIET_CHECKPOINT_SECONDS,
            false => CHECKPOINT_SECONDS,
        };
        let waited = now.seconds_since(*self.checkpointed.get_or_insert(now));
        let has_sealed = self.history.as_ref().is_some_and(BatchBuilder::has_sealed);
        (backlog_ended || has_sealed || waited.abs() >= interval).then(|| {
            self.checkpointed = Some(now);
            self.checkpoint()
        })
    }

    /// Reads the last requests, and closes what is open, so that history is whole even if the
    /// agent never comes back.
    pub fn stop(&mut self, clock: impl Fn() -> Timestamp) -> Checkpoint {
        for index in 0..self.services.len() {
            let mut clocks = (0..LAST_POLLS).map(|_| self.step(index, clock()));
            if let Some(Clock::Live(now)) = clocks.find(|&clock| clock != Clock::Backlog)
                && self.history.is_some()
            {
                self.meters.sample(now);
                for mut counted in self.services[index].0.pipeline.close_at_stop(now) {
                    self.record(index, &mut counted);
                }
            }
            self.teach(index);
        }
        self.checkpoint()
    }

    /// Reads a service, and hands on each window that closes: as live, or as part of a backlog.
    fn step(&mut self, index: usize, now: Timestamp) -> Clock {
        let service = &mut self.services[index].0;
        // At a backlog's end, only the newest window is news.
        let patience = match service.is_behind() {
            true => service.window_seconds.into(),
            false => LIVE_SECONDS,
        };
        let clock = service.read(now);
        let (is_behind, lateness) = (service.is_behind(), service.pipeline.lateness_seconds());
        while let Some(mut counted) = self.services[index].0.pipeline.close_next(clock) {
            self.record(index, &mut counted);
            let end = counted.window.end();
            if counted.amendment || is_behind || now.seconds_since(end) - lateness > patience {
                self.services[index].1.add(&counted.window, now);
                continue;
            }
            self.teach(index);
            self.services[index].1.pass(end);
            let service = index;
            self.events
                .send(ForecastEvent::Live { service, counted })
                .ok();
        }
        if !is_behind {
            self.teach(index);
        }
        clock
    }

    /// Gives a window its CPU, and its place in history.
    fn record(&mut self, index: usize, counted: &mut Counted) {
        if !counted.amendment {
            counted.window.cpu = self.meters.cpu(index, &counted.window);
        }
        if let Some(history) = &mut self.history {
            history.add(index, &self.services[index].0, counted);
        }
    }

    fn teach(&mut self, service: usize) {
        if let Some(lessons) = self.services[service].1.take() {
            self.events
                .send(ForecastEvent::Backlog { service, lessons })
                .ok();
        }
    }

    /// Until the scheduler wants a poll, a window is due, or CPU must be sampled on the second.
    ///
    /// Quiet logs have no requests to set CPU against, so then it is sampled when a window closes.
    fn next_wait(&mut self, now: Timestamp) -> Duration {
        let sources = (self.services.iter_mut()).map(|(service, _)| &mut *service.source);
        let paced = self.scheduler.next_wait(now, sources);
        let closes = (self.services.iter()).map(|(service, _)| service.pipeline.next_close());
        let sample = (!self.scheduler.is_listening()).then(|| now.floor(1).plus_seconds(1));
        let waits = closes.chain(sample).map(|due| now.until(due));
        waits.fold(paced, Duration::min)
    }

    /// Where every service stands, and the history since the last one.
    pub fn checkpoint(&mut self) -> Checkpoint {
        let services = self.services.iter().map(|(service, _)| service);
        Checkpoint {
            positions: services.clone().map(Service::position).collect(),
            batches: (self.history.as_mut())
                .map_or_else(Vec::new, |history| history.take(services)),
        }
    }
}

#[cfg(test)]
mod tests;

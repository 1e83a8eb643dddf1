//! What the three daemons need of the operating system: the clock, signals, systemd and a state
//! directory.

mod state_dir;

pub use state_dir::StateDir;

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::types::Timestamp;

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Runs a future on one thread, which is all that a daemon's network work needs.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Starting a thread for each checkpoint would cost more than keeping one.
        .thread_keep_alive(Duration::from_secs(60))
        .build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}

/// Completes at SIGTERM or SIGINT. Both are caught from the moment of this call.
pub fn shutdown() -> Result<impl Future<Output = ()> + Send + 'static> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Tells systemd, if it started us.
pub fn report_ready() {
    notify(NotifyState::Ready);
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// systemd's watchdog. Feed it from the loop whose progress matters.
pub struct Watchdog {
    interval: Option<Duration>,
    fed: Instant,
}

impl Default for Watchdog {
    fn default() -> Self {
        Self {
            interval: sd_notify::watchdog_enabled().map(|limit| limit / 4),
            fed: Instant::now(),
        }
    }
}

impl Watchdog {
    /// Cheap enough to call on every turn.
    pub fn feed(&mut self) {
        if self
            .interval
            .is_some_and(|interval| self.fed.elapsed() >= interval)
        {
            notify(NotifyState::Watchdog);
            self.fed = Instant::now();
        }
    }
}

/// Logs a lasting trouble once, and its end, however often the work is retried.
#[derive(Default)]
pub struct LogOnce(Option<String>);

impl LogOnce {
    pub fn report(&mut self, message: String) {
        if self.0.as_ref() != Some(&message) {
            tracing::warn!("{message}");
            self.0 = Some(message);
        }
    }

    pub fn clear(&mut self, message: &str) {
        if self.0.take().is_some() {
            tracing::info!("{message}");
        }
    }
}

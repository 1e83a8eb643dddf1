//! HAProxy's agent check: it connects, reads one line and scales the server's weight by it.
//!
//! The line is always a whole percentage. A word such as `ready` would undo an operator's drain,
//! and `drain` or `0%` would outlive an agent that died.

mod weight;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::io::AsyncWriteExt;

use self::weight::{FULL_PERCENT, Weight};
use crate::daemon;
use crate::publish::{Filter, Hub};
use crate::rpc::listener::Listener;
use crate::types::Timestamp;

/// Long enough for two checks at HAProxy's default interval.
const RELEASE: Duration = Duration::from_secs(5);
/// After this long at full weight, every HAProxy has heard so.
const HEARD_AFTER_SECONDS: i64 = 60;

pub struct AgentCheck {
    hub: Hub,
    filter: Filter,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    weight: Weight,
    last_lowered: Option<Timestamp>,
    is_released: bool,
}

impl AgentCheck {
    pub fn new(hub: Hub, filter: Filter) -> Self {
        Self {
            hub,
            filter,
            answers: Mutex::default(),
        }
    }

    /// Answers each connection at once and closes it, so that none is ever idle.
    pub async fn serve(self: Arc<Self>, mut listener: Listener) {
        loop {
            let mut stream = listener.next().await;
            let line = format!("{}%\n", self.percent(daemon::now()));
            // A new socket has room for a line, so no client can make this wait.
            if let Err(error) = stream.write_all(line.as_bytes()).await {
                tracing::debug!("an agent check hung up: {error}");
            }
        }
    }

    /// HAProxy keeps the last weight that it heard for as long as the agent is away.
    pub async fn release(&self) {
        let last_lowered = {
            let mut answers = self.answers();
            answers.is_released = true;
            answers.last_lowered
        };
        if last_lowered.is_some_and(|at| daemon::now() < at.plus_seconds(HEARD_AFTER_SECONDS)) {
            tracing::info!("giving HAProxy {RELEASE:?} to restore this node's full weight");
            tokio::time::sleep(RELEASE).await;
        }
    }

    fn percent(&self, now: Timestamp) -> u8 {
        let mut answers = self.answers();
        if answers.is_released {
            return FULL_PERCENT;
        }
        let percent = answers.weight.update(&self.hub.latest(&self.filter), now);
        if percent < FULL_PERCENT {
            answers.last_lowered = Some(now);
        }
        percent
    }

    fn answers(&self) -> MutexGuard<'_, Answers> {
        self.answers.lock().expect("weighing does not panic")
    }
}

//! Thousands of agents on one thread, each with a connection of its own.
//!
//! To leave the CPU to the aggregator, they share one busy node's windows and forecaster.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Duration;

use tailcast::daemon::now;
use tailcast::forecast::Forecaster;
use tailcast::rpc::proto;
use tailcast::types::{Timestamp, Window};
use tokio::time::{Instant, sleep_until};

use crate::support::fleet::{Link, Traffic, message, seal};

/// A prediction's expiry, less this, is when it was due to be sent.
pub const VALID_SECONDS: i64 = 5;
/// As in a real agent.
const UPLOAD_SECONDS: u32 = 8;
/// After this much history a forecaster publishes every horizon and score.
const WARM_UP_SECONDS: i64 = 2 * 3600;

/// The busy node, whose clock follows the real one.
pub struct Template {
    traffic: Traffic,
    forecaster: Forecaster,
    recent: VecDeque<Window>,
    next: Timestamp,
    pub prediction: proto::Prediction,
    sealed: Vec<u8>,
}

impl Template {
    pub fn warmed_up() -> Self {
        let mut template = Self {
            traffic: Traffic::busy(),
            forecaster: Forecaster::new(1),
            recent: VecDeque::new(),
            next: now().floor(1).plus_seconds(-WARM_UP_SECONDS),
            prediction: proto::Prediction::default(),
            sealed: Vec::new(),
        };
        template.advance(now());
        template
    }

    fn advance(&mut self, until: Timestamp) -> &Self {
        let mut latest = None;
        while self.next < until.floor(1) {
            let window = self.traffic.window(self.next, 1);
            latest = Some((window.start, self.forecaster.observe(&window)));
            self.next = window.end();
            self.recent.push_back(window);
            self.recent
                .drain(..self.recent.len().saturating_sub(UPLOAD_SECONDS as usize));
        }
        if let Some((start, outlook)) = latest {
            self.prediction = message(start, outlook);
            self.sealed = seal(self.recent.clone().into());
        }
        self
    }
}

pub struct Run {
    pub template: RefCell<Template>,
    /// The same moment on both clocks.
    pub start: (Instant, Timestamp),
    pub seconds: u32,
    pub stored: Cell<u64>,
    pub failed: Cell<u64>,
    pub models: Cell<u64>,
}

impl Run {
    /// Plays one agent, which acts `phase` into each second.
    pub async fn play(&self, link: &mut Link, number: u32, phase: Duration) {
        let due = async |second: u32| {
            let after = Duration::from_secs(second.into()) + phase;
            sleep_until(self.start.0 + after).await;
            Timestamp::from_micros(self.start.1.micros() + after.as_micros() as i64)
        };
        let (model, mut fetcher) = (RefCell::new(String::new()), link.history.clone());
        let publish = async {
            for second in 0..self.seconds {
                let due = due(second).await;
                let mut prediction = self.template.borrow_mut().advance(due).prediction.clone();
                prediction.expires = Some(due.plus_seconds(VALID_SECONDS).into());
                prediction.model = model.borrow().clone();
                link.live.publish(prediction).await;
            }
        };
        let upload = async {
            for second in (number % UPLOAD_SECONDS..self.seconds).step_by(UPLOAD_SECONDS as usize) {
                // An agent's commits keep no step with its windows.
                let stagger = Duration::from_millis(u64::from(number) * 37 % 1000);
                sleep_until(self.start.0 + Duration::from_secs(second.into()) + stagger).await;
                let sealed = self.template.borrow_mut().advance(now()).sealed.clone();
                let outcome = if link.history.store(sealed).await.is_ok() {
                    &self.stored
                } else {
                    &self.failed
                };
                outcome.update(|count| count + 1);
            }
        };
        let follow = async {
            while let Ok(Some(assignment)) = link.assignments.message().await {
                if assignment.model != *model.borrow()
                    && fetcher.fetch(&assignment.model).await.is_ok()
                {
                    model.replace(assignment.model);
                    self.models.update(|count| count + 1);
                }
            }
        };
        tokio::select! {
            _ = async { tokio::join!(publish, upload) } => {}
            () = follow => self.failed.update(|count| count + 1),
        }
    }
}

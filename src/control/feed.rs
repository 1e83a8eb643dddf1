//! The one service's predictions that steer the machine.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};

use crate::config::control::ControlConfig;
use crate::daemon::{self, LogOnce};
use crate::publish::Filter;
use crate::rpc::client::{self, Remote};
use crate::types::{Prediction, Source};

pub struct Feed {
    stream: LocalBoxStream<'static, Result<Prediction>>,
    latest: BTreeMap<Source, Prediction>,
    trouble: LogOnce,
}

impl Feed {
    pub fn subscribe(config: &ControlConfig) -> Self {
        let remote = Remote {
            addresses: vec![config.agent.clone()],
            tls: None,
        };
        let filter = Filter {
            services: config.service.iter().cloned().collect(),
            ..Filter::default()
        };
        // A stream keeps its place in a connection attempt when a look at the machine interrupts.
        let stream = stream::unfold(client::subscribe(remote, filter), async |mut subscriber| {
            Some((subscriber.next().await, subscriber))
        });
        Self {
            stream: stream.boxed_local(),
            latest: BTreeMap::new(),
            trouble: LogOnce::default(),
        }
    }

    /// Waits for a prediction, or for the loss of the agent. Safe to cancel.
    pub async fn update(&mut self) {
        match self.stream.next().await.expect("a subscription never ends") {
            Ok(prediction) => self.receive(prediction),
            Err(error) => {
                self.latest.clear();
                self.trouble
                    .report(format!("{error:#}; keeping full capacity and trying again"));
            }
        }
    }

    fn receive(&mut self, prediction: Prediction) {
        let now = daemon::now();
        self.latest.retain(|_, other| !other.has_expired(now));
        self.latest.insert(prediction.source.clone(), prediction);
        if self.latest.len() == 1 {
            return self.trouble.clear("receiving predictions");
        }
        let names: Vec<&str> = self
            .latest
            .keys()
            .map(|source| source.service.as_str())
            .collect();
        self.trouble.report(format!(
            "the agent follows several services ({}); choose one with control.service or --service",
            names.join(", ")
        ));
    }

    /// `None` also while it is unclear whose prediction should steer.
    pub fn prediction(&self) -> Option<&Prediction> {
        self.latest
            .values()
            .next()
            .filter(|_| self.latest.len() == 1)
    }
}

//! What the aggregator's tasks share.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::{Interval, MissedTickBehavior};

use super::groups::plans::Plans;
use super::metrics::FleetMetrics;
use super::problems::Problems;
use super::roster::Roster;
use super::totals::state::GroupStates;
use crate::config::aggregator::AggregatorConfig;
use crate::metrics::Metrics;
use crate::publish::Hub;
use crate::store::Store;

/// One for each aggregator.
pub struct Fleet {
    pub config: AggregatorConfig,
    pub store: Arc<dyn Store>,
    pub hub: Hub,
    pub totals: GroupStates,
    roster: Mutex<Roster>,
    /// `None` until the groups' records have been read, so that no model is withdrawn by mistake.
    pub plans: watch::Sender<Option<Arc<Plans>>>,
    pub problems: Problems,
    pub metrics: FleetMetrics,
}

impl Fleet {
    pub fn new(config: AggregatorConfig, store: Arc<dyn Store>, metrics: &Metrics) -> Result<Self> {
        Ok(Self {
            totals: GroupStates::new(store.shelf(), config.zone()?),
            store,
            hub: Hub::default(),
            roster: Mutex::new(Roster::new(config.limits)),
            plans: watch::Sender::new(None),
            problems: Problems::default(),
            metrics: FleetMetrics::new(metrics),
            config,
        })
    }

    pub fn roster(&self) -> MutexGuard<'_, Roster> {
        self.roster.lock().expect("the roster does not panic")
    }

    /// Whether this aggregator trains, or has replicas that may.
    pub fn trains(&self) -> bool {
        self.config.training.enabled || self.store.relay().is_some()
    }
}

/// Ticks at once, and never hurries to make up for a late tick.
pub fn every(seconds: u64) -> Interval {
    let mut ticks = tokio::time::interval(Duration::from_secs(seconds));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

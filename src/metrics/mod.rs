//! `/metrics`, for Prometheus. `docs/metrics.md` lists what is there.

mod predictions;

use std::sync::{Arc, RwLock, RwLockWriteGuard};

use axum::Router;
use axum::http::{StatusCode, header};
use prometheus_client::encoding::prometheus_text::{CONTENT_TYPE, encode};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::{Metric, Registry};

use self::predictions::Snapshot;
use crate::daemon;
use crate::publish::{Filter, Hub};

const PREFIX: &str = "tailcast";
const UNPOISONED: &str = "registering a metric does not panic";

/// A daemon's own counters. Clones share one registry, so two daemons can share a page.
#[derive(Clone)]
pub struct Metrics(Arc<RwLock<Registry>>);

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self(Arc::new(RwLock::new(Registry::with_prefix(PREFIX))));
        let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        metrics.register("build", "The version of tailcast", version);
        metrics
    }
}

impl Metrics {
    /// The name gains `tailcast_`, a counter's also `_total`, and the help a full stop.
    /// Returns the metric, for the caller to keep and update.
    pub fn add<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.register(name, help, metric.clone());
        metric
    }

    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.registry().register(name, help, metric);
    }

    pub fn registry(&self) -> RwLockWriteGuard<'_, Registry> {
        self.0.write().expect(UNPOISONED)
    }

    /// Serves these metrics, and those of the hub's predictions.
    pub fn routes(&self, hub: Option<Hub>) -> Router {
        let metrics = self.clone();
        let scrape = async move || {
            // A large fleet's page takes a while, which must not delay its predictions.
            let page = tokio::task::spawn_blocking(move || metrics.page(hub.as_ref()));
            match page.await {
                Ok(Ok(page)) => Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], page)),
                _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
            }
        };
        Router::new().route("/metrics", axum::routing::get(scrape))
    }

    fn page(&self, hub: Option<&Hub>) -> Result<String, std::fmt::Error> {
        let mut page = String::new();
        encode(&mut page, &self.0.read().expect(UNPOISONED))?;
        if let Some(hub) = hub {
            let latest = hub.latest(&Filter::everything());
            encode(&mut page, &Snapshot::registry(&latest, daemon::now()))?;
        }
        Ok(page)
    }
}

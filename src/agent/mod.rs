//! The node daemon.
//!
//! One thread reads every log and closes windows, a second forecasts, and the caller's runtime
//! commits, uploads and serves. The network cannot delay the first two, and the disk only by
//! hanging for minutes.

mod committer;
mod concealing;
mod forecasting;
mod meters;
mod metrics;
mod models;
mod reading;
mod service;
pub mod serving;
mod uplink;

pub use models::read_model;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use crossbeam_channel::Sender;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use self::committer::{Committer, SharedSpool};
use self::concealing::SpoolConcealer;
use self::forecasting::{ForecastEvent, Forecasting};
use self::meters::Meters;
use self::metrics::AgentMetrics;
use self::models::ModelFiles;
use self::reading::{BatchBuilder, ReaderCommand, ReadingLoop};
use self::service::Service;
use self::uplink::Uplink;
use crate::config::agent::AgentConfig;
use crate::config::agent::ServiceConfig;
use crate::daemon::StateDir;
use crate::integrations::Balancers;
use crate::metrics::Metrics;
use crate::publish::Hub;
use crate::rpc::client::Remote;
use crate::rpc::proto;
use crate::source::tail::PollScheduler;
use crate::store::spool::Spool;

const QUEUED_EVENTS: usize = 1024;
const QUEUED_CHECKPOINTS: usize = 16;
/// How long the last history may take to reach the aggregator at exit. It is spooled either way.
const LAST_UPLOAD: Duration = Duration::from_secs(2);

pub struct Agent {
    hub: Hub,
    orders: Sender<ReaderCommand>,
    events: Sender<ForecastEvent>,
    /// Ends when the reading thread has.
    committer: JoinHandle<()>,
    forecasting: oneshot::Receiver<()>,
    uplink: Option<(JoinHandle<()>, watch::Receiver<()>, AgentMetrics)>,
    balancers: Balancers,
}

impl Agent {
    /// Returns once the place where each log is to start has been committed.
    pub async fn start(
        config: &AgentConfig,
        state: &StateDir,
        from_start: bool,
        registry: &Metrics,
    ) -> Result<Self> {
        let services = &config.service;
        ensure!(
            !services.is_empty(),
            "there is no log to follow; name one, or add an [[agent.service]] table to the config"
        );
        config.check()?;
        let node = config.node.clone().unwrap_or_else(crate::host::host_name);
        let has_aggregator = !config.aggregators.is_empty();

        let (hub, metrics) = (Hub::default(), AgentMetrics::new(registry));
        let (orders, order_queue) = crossbeam_channel::unbounded();
        let (events, event_queue) = crossbeam_channel::bounded(QUEUED_EVENTS);
        let (checkpoints, checkpoint_queue) = mpsc::channel(QUEUED_CHECKPOINTS);
        let models = ModelFiles::load(state, config, events.clone(), orders.clone())?;
        let forecasting = Forecasting::new(&node, services, state, &hub);

        let spool = Spool::open(state, u64::from(config.spool_megabytes) * 1_000_000)?;
        let open = |service: &ServiceConfig| {
            Service::open(
                service,
                spool.position(&service.name)?,
                // Lines that were counted before the position was lost must not count again.
                from_start && !spool.has_lost_positions(),
                metrics.service(&service.name),
            )
        };
        let logs: Vec<_> = services
            .iter()
            .flat_map(|service| service.logs.clone())
            .collect();
        let mut reader = ReadingLoop {
            services: services.iter().map(open).collect::<Result<_>>()?,
            meters: Meters::open(services)?,
            scheduler: PollScheduler::new(&logs)?,
            orders: order_queue,
            events: events.clone(),
            checkpoints,
            history: has_aggregator.then(|| BatchBuilder::new(services.len())),
        };
        let spool = SharedSpool::new(spool);
        let mut committer = Committer::new(spool.clone(), metrics.clone());
        committer.commit(reader.checkpoint()).await;

        let balancer_service = config.balancer_service.as_deref();
        let balancers = Balancers::start(
            &hub,
            config.haproxy.as_ref(),
            config.orca.as_ref(),
            balancer_service,
        )
        .await?;

        let concealer = Arc::new(SpoolConcealer::new(services)?);
        let uplink = has_aggregator.then(|| {
            let (drained, on_drained) = watch::channel(());
            let uplink = Uplink {
                remote: Remote {
                    addresses: config.aggregators.clone(),
                    tls: config.endpoints.tls.clone(),
                },
                node,
                services: services.iter().map(introduction).collect(),
                hub: hub.clone(),
                spool,
                concealer,
                metrics: metrics.clone(),
                drained,
            };
            (tokio::spawn(uplink.run(models)), on_drained, metrics)
        });
        let runtime = tokio::runtime::Handle::current();
        spawn_thread("reading", move || reader.run())?;
        Ok(Self {
            hub,
            orders,
            events,
            committer: tokio::spawn(committer.run(checkpoint_queue)),
            forecasting: spawn_thread("forecasting", move || {
                forecasting.run(event_queue, runtime)
            })?,
            uplink,
            balancers,
        })
    }

    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    /// Works until `until` completes, then saves everything and returns what that gave.
    pub async fn run(mut self, until: impl Future<Output = Result<()>>) -> Result<()> {
        let ended = tokio::select! {
            outcome = until => Ok(outcome),
            _ = &mut self.committer => Err("reading"),
            _ = &mut self.forecasting => Err("forecasting"),
        };
        let outcome = match ended {
            Ok(outcome) => outcome,
            Err(thread) => {
                self.balancers.release().await;
                return Err(anyhow!("the {thread} thread has failed"));
            }
        };
        let save = async {
            self.orders.send(ReaderCommand::Stop).ok();
            self.committer.await.ok();
            self.events.send(ForecastEvent::Stop).ok();
            if let Some((task, mut drained, metrics)) = self.uplink {
                drained.mark_unchanged();
                if metrics.connected.get() == 1 {
                    tokio::time::timeout(LAST_UPLOAD, drained.changed())
                        .await
                        .ok();
                }
                task.abort();
            }
            self.forecasting.await.ok();
        };
        tokio::join!(save, self.balancers.release());
        outcome
    }
}

fn introduction(service: &ServiceConfig) -> proto::Service {
    proto::Service {
        name: service.name.clone(),
        group: service.group().to_owned(),
        window_seconds: service.pipeline.window_seconds,
    }
}

/// The result completes when the thread ends, by returning or by a panic.
fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<oneshot::Receiver<()>> {
    let (alive, ended) = oneshot::channel();
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || {
            work();
            drop(alive);
        })?;
    Ok(ended)
}

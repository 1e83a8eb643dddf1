//! The node daemon.
//!
//! One thread reads every log and closes windows, a second forecasts, and the caller's runtime
//! commits, uploads and serves. The network cannot delay the first two, and the disk only by
//! hanging for minutes.

mod backlog;
mod batches;
mod committer;
mod concealing;
mod forecasting;
mod meters;
mod metrics;
mod models;
mod position;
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
use self::reading::{ReaderCommand, ReadingLoop};
use self::service::Service;
use self::uplink::{Uplink, UplinkTimeouts};
use crate::config::agent::{AgentConfig, ServiceConfig};
use crate::daemon::{self, StateDir};
use crate::integrations::Balancers;
use crate::metrics::Metrics;
use crate::publish::Hub;
use crate::rpc::client::Remote;
use crate::rpc::proto;
use crate::source::PollScheduler;
use crate::store::spool::Spool;

const QUEUED_EVENTS: usize = 1024;
const QUEUED_CHECKPOINTS: usize = 16;
/// How long the last history and the goodbye may take together. History is spooled either way.
const LEAVING: Duration = Duration::from_secs(4);

/// A running agent.
pub struct Agent {
    hub: Hub,
    orders: Sender<ReaderCommand>,
    events: Sender<ForecastEvent>,
    /// Ends when the reading thread has.
    committer: JoinHandle<()>,
    forecasting: oneshot::Receiver<()>,
    uplink: Option<JoinHandle<()>>,
    /// Dropping this tells the uplink to finish.
    running: watch::Sender<()>,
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

        // This comes first, so that the state of a later release is refused with nothing changed.
        let spool = Spool::open(state, u64::from(config.spool_megabytes) * 1_000_000)?;
        let open = |service: &ServiceConfig| {
            Service::open(
                service,
                spool.position(&service.name)?,
                state,
                // Lines that were counted before the position was lost must not count again.
                from_start && !spool.has_lost_positions(),
                metrics.service(&service.name),
            )
        };
        let logs = Vec::from_iter(services.iter().flat_map(|service| service.logs.clone()));
        let mut reader = ReadingLoop::new(
            services.iter().map(open).collect::<Result<_>>()?,
            Meters::open(services)?,
            PollScheduler::new(&logs)?,
            events.clone(),
            has_aggregator,
        );
        let load = {
            let (state, config, node, hub) =
                (state.clone(), config.clone(), node.clone(), hub.clone());
            let (events, orders) = (events.clone(), orders.clone());
            move || {
                let models = ModelFiles::load(&state, &config, events, orders)?;
                anyhow::Ok((
                    models,
                    Forecasting::new(&node, &config.service, &state, &hub),
                ))
            }
        };
        let (models, forecasting) = tokio::task::spawn_blocking(load).await??;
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
        let running = watch::Sender::new(());
        let uplink = has_aggregator.then(|| {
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
                metrics,
                running: running.subscribe(),
                timeouts: UplinkTimeouts::default(),
                clock: daemon::now,
            };
            tokio::spawn(uplink.run(models))
        });
        let runtime = tokio::runtime::Handle::current();
        spawn_thread("reading", move || {
            reader.run(order_queue, checkpoints, daemon::now)
        })?;
        Ok(Self {
            hub,
            orders,
            events,
            committer: tokio::spawn(committer.run(checkpoint_queue)),
            forecasting: spawn_thread("forecasting", move || {
                forecasting.run(event_queue, runtime, daemon::now)
            })?,
            uplink,
            running,
            balancers,
        })
    }

    /// Where its predictions are published.
    pub fn hub(&self) -> &Hub {
        &self.hub
    }

    /// Works until `until` completes, then saves everything, says goodbye and returns what that gave.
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
            drop(self.running);
            if let Some(mut uplink) = self.uplink {
                tokio::time::timeout(LEAVING, &mut uplink).await.ok();
                uplink.abort();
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

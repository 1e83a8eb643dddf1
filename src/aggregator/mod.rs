//! The fleet's daemon: it passes predictions on, keeps history, and trains and rolls out models.

mod admin;
mod agents;
mod archive;
mod certificates;
mod erase;
mod fleet;
mod groups;
mod ingest;
mod live;
mod metrics;
mod problems;
mod refusals;
mod roster;
mod totals;
mod training;

pub use training::{CHILD_FLAG, run_child};

use std::convert::Infallible;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit, setrlimit};
use tempfile::TempDir;
use tonic::service::Routes;

use crate::config::Endpoints;
use crate::config::aggregator::AggregatorConfig;
use crate::daemon::{self, StateDir, Watchdog};
use crate::integrations::keda;
use crate::metrics::Metrics;
use crate::rpc::listener::{Audience, Listener};
use crate::rpc::{Address, server};
use crate::store::Store;
use crate::store::sqlite::Sqlite;
use crate::web;
use fleet::{Fleet, every};

pub const DEFAULT_PORT: u16 = 7450;
pub const DEFAULT_HTTP_PORT: u16 = 7451;
/// In the state directory. Only the daemon's user and root can open it.
pub const ADMIN_SOCKET: &str = "admin.sock";
const MAX_SOCKET_PATH_BYTES: usize = 107;
const MAINTENANCE_SECONDS: u64 = 5;
/// Totals are kept for weeks, and expiring them lists every page.
const TOTALS_EXPIRY_SECONDS: u32 = 3600;

pub struct Aggregator {
    fleet: Arc<Fleet>,
    listener: Listener,
    admin: Listener,
    http: web::Server,
    metrics: Metrics,
    tls: Option<PathBuf>,
    _state: StateDir,
    _socket_directory: Option<TempDir>,
}

impl Aggregator {
    /// Opens the store and binds every listener. `places` override the config's.
    pub async fn start(
        config: AggregatorConfig,
        places: Endpoints,
        metrics: Metrics,
    ) -> Result<Self> {
        config.check()?;
        let places = places.or(config.endpoints.clone());
        let tls = places.tls.as_deref();
        let state = places
            .state_dir
            .unwrap_or_else(|| StateDir::default_path("aggregator"));
        let state = StateDir::open(&state)?;
        allow_many_connections()?;

        let listen = places.listen.unwrap_or(Address::loopback(DEFAULT_PORT));
        let listener = Listener::bind(&listen, tls, Audience::Fleet).await?;
        let http = places.http.unwrap_or(Address::loopback(DEFAULT_HTTP_PORT));
        let http = web::Server::bind(&http, tls, places.token_file.as_deref()).await?;
        let (socket, socket_directory) = admin_socket_path(state.path())?;
        let admin = Listener::bind(&Address::Unix(socket.clone()), None, Audience::Fleet).await?;
        std::fs::set_permissions(socket, PermissionsExt::from_mode(0o600))?;

        let store = open_store(&config, &state).await?;
        let fleet = Fleet::new(config, store, &metrics)?;
        Ok(Self {
            fleet: Arc::new(fleet),
            listener,
            admin,
            http,
            metrics,
            tls: places.tls,
            _state: state,
            _socket_directory: socket_directory,
        })
    }

    /// Where gRPC is served, with the real port if port 0 was asked for.
    pub fn address(&self) -> &Address {
        self.listener.address()
    }

    pub fn admin_socket(&self) -> &Address {
        self.admin.address()
    }

    pub fn dashboard_url(&self) -> String {
        self.http.url()
    }

    /// Whatever was acknowledged is on disk already, so stopping waits only for the groups'
    /// forecasters to be saved.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let fleet = &self.fleet;
        let routes = grpc_routes(fleet).await?;
        let archive = Arc::new(archive::StoreArchive(fleet.clone()));
        let pages = web::dashboard::routes(fleet.hub.clone(), archive);
        let pages = pages.merge(self.metrics.routes(Some(fleet.hub.clone())));
        let tls = self.listener.tls();
        certificates::share_revocations(fleet, tls.as_deref()).await;
        let outcome = tokio::select! {
            () = shutdown => Ok(()),
            ended = server::serve(self.listener, routes.clone()) => ended,
            ended = server::serve(self.admin, routes) => ended,
            ended = self.http.serve(pages) => ended,
            never = keep_hub(fleet) => match never {},
            never = maintain_store(fleet) => match never {},
            never = certificates::watch(fleet, self.tls, tls) => match never {},
            never = live::hear_replicas(fleet) => match never {},
            never = groups::manage(fleet) => match never {},
            never = totals::keep(fleet) => match never {},
            never = totals::publish(fleet) => match never {},
        };
        totals::save_all(fleet).await;
        outcome
    }
}

async fn open_store(config: &AggregatorConfig, state: &StateDir) -> Result<Arc<dyn Store>> {
    if config.nats.urls.is_empty() {
        return Ok(Arc::new(Sqlite::open(
            state,
            config.history.unwrap_or_default(),
        )?));
    }
    cfg_select! {
        feature = "nats" => {
            let store = crate::store::jetstream::JetStream::open(&config.nats, config.history);
            Ok(Arc::new(store.await?))
        }
        _ => {
            anyhow::bail!("this tailcast was built without its `nats` feature, so it cannot use NATS")
        }
    }
}

async fn grpc_routes(fleet: &Arc<Fleet>) -> Result<Routes> {
    let routes = server::routes(fleet.hub.clone(), fleet.config.limits.subscribers).await?;
    Ok(routes
        .add_service(agents::service(fleet.clone()))
        .add_service(keda::service(fleet.hub.clone()))
        .add_service(totals::service(fleet.clone()))
        .add_service(erase::service(fleet.clone()))
        .add_service(admin::history_service(fleet.clone()))
        .add_service(admin::models_service(fleet.clone())))
}

/// The usual soft limit of 1,024 open files would stop a fleet at that size.
fn allow_many_connections() -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).context("cannot raise the limit on open files")
}

/// A socket's path is short. In a deep state directory, a link stands in for the socket.
fn admin_socket_path(state: &Path) -> Result<(PathBuf, Option<TempDir>)> {
    let path = std::path::absolute(state.join(ADMIN_SOCKET))?;
    if path.is_symlink() {
        std::fs::remove_file(&path)?;
    }
    if path.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
        return Ok((path, None));
    }
    let directory = TempDir::with_prefix_in("tailcast-", "/tmp")?;
    let socket = directory.path().join(ADMIN_SOCKET);
    std::os::unix::fs::symlink(&socket, &path)
        .with_context(|| format!("cannot create {}", path.display()))?;
    Ok((socket, Some(directory)))
}

/// Marks silent nodes stale, and drops those that are gone.
async fn keep_hub(fleet: &Fleet) -> Infallible {
    let (mut ticks, mut watchdog) = (every(1), Watchdog::default());
    loop {
        ticks.tick().await;
        watchdog.feed();
        let now = daemon::now();
        fleet.hub.expire(now);
        let mut roster = fleet.roster();
        if roster.forget_absent(now) {
            fleet.hub.retain(|source| {
                source.node.is_empty() || roster.knows(source) || fleet.totals.has_member(source)
            });
        }
        fleet.metrics.nodes.set(roster.present(now) as i64);
        fleet
            .metrics
            .problems
            .set(fleet.problems.current().len() as i64);
    }
}

async fn maintain_store(fleet: &Fleet) -> Infallible {
    let mut ticks = every(MAINTENANCE_SECONDS);
    let mut totals_expired = daemon::now().floor(TOTALS_EXPIRY_SECONDS);
    loop {
        ticks.tick().await;
        let usage = match fleet.store.maintain(daemon::now()).await {
            Ok(usage) => usage,
            Err(error) => {
                fleet.problems.report(
                    "maintenance",
                    format_args!("cannot maintain history: {error:#}"),
                );
                continue;
            }
        };
        fleet.metrics.history_bytes.set(usage.bytes as i64);
        fleet.metrics.evicted_blocks.inc_by(usage.evicted_blocks);
        if usage.evicted_blocks > 0 {
            let megabytes = usage.bytes.div_ceil(1_000_000);
            let message = format_args!(
                "history has reached {megabytes} MB, so the oldest is dropped early; raise aggregator.history.megabytes"
            );
            fleet.problems.report("size", message);
        }
        if let Some(warning) = usage.clock_warning {
            fleet.problems.report("expiry", warning);
        }
        for damage in usage.damage {
            fleet.problems.report_loss(damage);
        }
        // Totals carry real times, so a clock that once ran ahead must not age them.
        let expiry_time = usage.expiry_time.min(daemon::now());
        let hour = expiry_time.floor(TOTALS_EXPIRY_SECONDS);
        if std::mem::replace(&mut totals_expired, hour) != hour
            && let Err(error) = totals::expire(fleet, expiry_time).await
        {
            let message = format_args!("cannot expire totals: {error:#}");
            fleet.problems.report("maintenance", message);
        }
    }
}

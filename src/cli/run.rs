use anyhow::Result;
use tokio::sync::oneshot;

use super::daemon_args::DaemonArgs;
use super::service_args::ServiceArgs;
use crate::agent::Agent;
use crate::agent::serving::Listeners;
use crate::aggregator::Aggregator;
use crate::config::{Config, Endpoints};
use crate::daemon::{self, StateDir};
use crate::metrics::Metrics;
use crate::rpc::Address;

/// Follow this server's logs, train on them and serve the dashboard, all in one process
///
/// Serves gRPC on 127.0.0.1:7450 and the dashboard on 127.0.0.1:7451, unless told otherwise.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast run /var/log/nginx/access.log
  tailcast run /var/log/mysql/slow.log --cpu unit:mariadb.service")]
pub struct Args {
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = args.daemon.config()?;
    let from_start = args.service.from_start;
    args.service.apply_to(&mut config.agent)?;
    let announce = async |address, _| {
        tracing::info!("see the predictions with: tailcast watch {address}");
        std::future::pending().await
    };
    daemon::block_on(both(config, args.daemon.endpoints, from_start, announce))
}

/// Runs an agent and its aggregator until a signal comes, or until `beside` returns. That is given
/// the aggregator's address and its own socket.
pub async fn both(
    mut config: Config,
    mut places: Endpoints,
    from_start: bool,
    beside: impl AsyncFnOnce(Address, Address) -> Result<()>,
) -> Result<()> {
    let shutdown = daemon::shutdown()?;
    // Each keeps the directory that it has as a daemon of its own, so they can be parted later.
    let state_dir = |name, configured: &Option<_>| {
        let given = places.state_dir.as_ref().map(|parent| parent.join(name));
        let default = || StateDir::default_path("").join(name);
        given.or(configured.clone()).unwrap_or_else(default)
    };
    let agent_state = StateDir::open(&state_dir("agent", &config.agent.endpoints.state_dir))?;
    places.state_dir = Some(state_dir(
        "aggregator",
        &config.aggregator.endpoints.state_dir,
    ));

    let metrics = Metrics::default();
    let aggregator = Aggregator::start(config.aggregator, places, metrics.clone()).await?;
    let (address, dashboard) = (aggregator.address().clone(), aggregator.dashboard_url());
    let agent_places = config.agent.endpoints.clone();
    let socket = aggregator.admin_socket().clone();
    config.agent.aggregators = vec![socket.clone()];
    config.agent.endpoints.tls = None;
    let agent = Agent::start(&config.agent, &agent_state, from_start, &metrics).await?;
    let listeners = Listeners::bind_chosen(&agent_places).await?;
    let serving = listeners.serve(agent.hub().clone(), metrics);
    tracing::info!("the dashboard is at {dashboard}");
    daemon::report_ready();

    // The aggregator outlives the agent, to take its last history. If it fails, both stop.
    let (agent_alive, agent_ended) = oneshot::channel::<()>();
    let (aggregator_alive, aggregator_ended) = oneshot::channel::<()>();
    let until = async {
        tokio::select! {
            () = shutdown => Ok(()),
            _ = aggregator_ended => Ok(()),
            ended = beside(address, socket) => ended,
            failed = serving => failed,
        }
    };
    let (agent_outcome, aggregator_outcome) = tokio::join!(
        async {
            let _alive = agent_alive;
            agent.run(until).await
        },
        async {
            let _alive = aggregator_alive;
            aggregator.run(async { _ = agent_ended.await }).await
        },
    );
    aggregator_outcome.and(agent_outcome)
}

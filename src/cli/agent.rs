use anyhow::Result;

use super::daemon_args::DaemonArgs;
use super::service_args::ServiceArgs;
use crate::agent::Agent;
use crate::agent::serving::Listeners;
use crate::daemon::{self, StateDir};
use crate::metrics::Metrics;
use crate::rpc::Address;

/// Follow this node's logs and publish predictions
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast agent /var/log/nginx/access.log
  tailcast agent /var/log/mysql/slow.log --aggregator fleet.example.org:7450 \\
      --tls /etc/tailcast/agent")]
pub struct Args {
    /// Where to send predictions and history; repeat it for replicas
    #[arg(
        long,
        value_name = "ADDR",
        value_delimiter = ',',
        env = "TAILCAST_AGGREGATOR"
    )]
    aggregator: Vec<Address>,
    #[command(flatten)]
    service: ServiceArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = args.daemon.config()?.agent;
    let from_start = args.service.from_start;
    args.service.apply_to(&mut config)?;
    if !args.aggregator.is_empty() {
        config.aggregators = args.aggregator;
    }
    config.endpoints = args.daemon.endpoints.or(config.endpoints);
    let places = &config.endpoints;
    let state = StateDir::open(
        &places
            .state_dir
            .clone()
            .unwrap_or_else(|| StateDir::default_path("agent")),
    )?;

    daemon::block_on(async {
        let shutdown = daemon::shutdown()?;
        let metrics = Metrics::default();
        let agent = Agent::start(&config, &state, from_start, &metrics).await?;
        let hub = agent.hub().clone();
        let serving = async {
            let listeners = Listeners::bind(places).await?;
            daemon::report_ready();
            tokio::select! {
                () = shutdown => Ok(()),
                failed = listeners.serve(hub, metrics) => failed,
            }
        };
        agent.run(serving).await
    })
}

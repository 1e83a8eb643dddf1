use anyhow::Result;

use super::daemon_args::DaemonArgs;
use crate::aggregator::{self, Aggregator};
use crate::daemon;
use crate::metrics::Metrics;

/// Collect a fleet's predictions and history, and train its models
///
/// Serves gRPC on 127.0.0.1:7450 and the dashboard on 127.0.0.1:7451, unless told otherwise.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast aggregator --listen 0.0.0.0:7450 --tls /etc/tailcast/tls
  tailcast aggregator --nats nats://127.0.0.1:4222")]
pub struct Args {
    #[arg(long = aggregator::CHILD_FLAG, hide = true)]
    is_training_child: bool,
    /// Run as one of several replicas, which share these NATS JetStream servers instead of SQLite
    #[arg(
        long,
        value_name = "URL",
        value_delimiter = ',',
        env = "TAILCAST_NATS",
        hide_env_values = true
    )]
    nats: Vec<String>,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub fn run(args: Args) -> Result<()> {
    if args.is_training_child {
        return aggregator::run_child();
    }
    let mut config = args.daemon.config()?.aggregator;
    if !args.nats.is_empty() {
        config.nats.urls = args.nats;
    }
    daemon::block_on(async {
        let shutdown = daemon::shutdown()?;
        let aggregator =
            Aggregator::start(config, args.daemon.endpoints, Metrics::default()).await?;
        let (address, dashboard) = (aggregator.address(), aggregator.dashboard_url());
        tracing::info!(
            "listening for agents and subscribers on {address}; the dashboard is at {dashboard}"
        );
        daemon::report_ready();
        aggregator.run(shutdown).await
    })
}

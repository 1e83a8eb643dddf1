use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::daemon_args::DaemonArgs;
use super::output;
use crate::config::control::{ControlConfig, Lever};
use crate::control::{self, Controller, Journal};
use crate::daemon::{self, StateDir};
use crate::host::Roots;
use crate::metrics::Metrics;
use crate::power::Decision;
use crate::rpc::Address;
use crate::types::Timestamp;
use crate::web::Server;

/// Set CPU frequency and cores from this node's forecasts
#[derive(clap::Args)]
#[command(mut_arg("listen", |listen| listen.hide(true)), after_help = "Examples:
  tailcast control --dry-run --agent 127.0.0.1:7452
  sudo tailcast control --lever frequency,cpuset \\
      --cgroup system.slice/nginx.service")]
pub struct Args {
    /// Change nothing, and print each decision with its reason
    #[arg(long)]
    dry_run: bool,
    /// Print a decision a line, as JSON
    #[arg(long)]
    json: bool,
    /// Only put back the settings that a killed controller left, and exit
    #[arg(long, conflicts_with = "dry_run")]
    restore: bool,
    /// What may be changed
    #[arg(long, value_delimiter = ',')]
    lever: Vec<Lever>,
    /// The cgroup that the cpuset lever confines, such as system.slice/nginx.service
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Where this node's agent listens [default: unix:/run/tailcast/agent.sock]
    #[arg(long, value_name = "ADDR")]
    agent: Option<Address>,
    /// Whose forecast steers, if the agent follows several services
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Another tree to use as /sys
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sysfs_root: PathBuf,
    /// Another tree to use as /proc
    #[arg(long, value_name = "DIR", default_value = "/proc")]
    procfs_root: PathBuf,
    #[command(flatten)]
    daemon: DaemonArgs,
}

impl Args {
    fn config(&self) -> Result<ControlConfig> {
        ensure!(
            self.daemon.endpoints.listen.is_none(),
            "the controller serves no gRPC; --agent says where it subscribes"
        );
        let mut config = self.daemon.config()?.control;
        if !self.lever.is_empty() {
            config.levers = self.lever.clone();
        }
        config.cgroup = self.cgroup.clone().or(config.cgroup);
        config.agent = self.agent.clone().unwrap_or(config.agent);
        config.service = self.service.clone().or(config.service);
        ensure!(
            config.agent.is_local(),
            "{} is not on this machine, whose own agent must steer it",
            config.agent
        );
        Ok(config)
    }

    fn show(&self, now: Timestamp, decision: &Decision) -> Result<()> {
        if self.json {
            output::json(&serde_json::json!({
                "timestamp": now.seconds(),
                "cpus": decision.plan.cpus,
                "frequency": decision.plan.frequency,
                "favour_efficiency": decision.plan.favour_efficiency,
                "peak": decision.peak,
                "reason": decision.reason.name(),
            }))
        } else if self.dry_run {
            Ok(writeln!(io::stdout(), "{}  {decision}", now.floor(1))?)
        } else {
            tracing::info!("{decision}");
            Ok(())
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    // The journal names its tree, which must not depend on the working directory.
    let roots = Roots {
        sys: std::path::absolute(&args.sysfs_root)?,
        proc: args.procfs_root.clone(),
    };
    let state_dir = args
        .daemon
        .endpoints
        .state_dir
        .clone()
        .unwrap_or_else(|| StateDir::default_path("control"));
    // This comes before the config, so that a mistake there cannot keep cores parked.
    let journal = (!args.dry_run)
        .then(|| Journal::recover(&state_dir, &roots))
        .transpose()?;
    if args.restore {
        return Ok(());
    }
    let config = args.config()?;
    let places = args.daemon.endpoints.clone().or(config.endpoints());

    daemon::block_on(async {
        let (shutdown, mut hangup) = (daemon::shutdown()?, signal(SignalKind::hangup())?);
        let metrics = Metrics::default();
        let mut server = None;
        if let Some(address) = &places.http {
            let bound =
                Server::bind(address, places.tls.as_deref(), places.token_file.as_deref()).await?;
            tracing::info!("serving {}/metrics", bound.url());
            server = Some(bound);
        }
        let controller = Controller::new(&config, &roots, journal, &metrics)?;
        let serving = async { Some(server?.serve(metrics.routes(None)).await) };
        let stop = async {
            tokio::select! {
                () = shutdown => Ok(()),
                _ = hangup.recv() => Ok(()),
                Some(failed) = serving => failed,
            }
        };
        daemon::report_ready();
        control::run(controller, &config, stop, |now, decision| {
            args.show(now, decision)
        })
        .await
    })
}

mod replay;

use std::net::TcpListener;

use anyhow::{Context, Result};

use self::replay::Replay;
use super::daemon_args::DaemonArgs;
use super::predictions::{PrintArgs, Printer};
use crate::aggregator::{DEFAULT_HTTP_PORT, DEFAULT_PORT};
use crate::config::agent::ServiceConfig;
use crate::daemon;
use crate::host::CpuScope;
use crate::publish::Filter;
use crate::rpc::Address;
use crate::rpc::client::{self, Remote};
use crate::types::State;

/// Replay a recorded WordPress site through the real agent and aggregator
///
/// Prints predictions and serves the dashboard. It leaves nothing behind.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast demo
  tailcast demo --json --count 5")]
pub struct Args {
    #[command(flatten)]
    print: PrintArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.print.check_horizon(false)?;
    let (mut config, mut places) = (args.daemon.config()?, args.daemon.endpoints.clone());
    let parent = places.state_dir.unwrap_or_else(std::env::temp_dir);
    let scratch = std::fs::create_dir_all(&parent)
        .and_then(|()| tempfile::TempDir::with_prefix_in("tailcast-demo-", &parent))
        .with_context(|| format!("cannot write in {}", parent.display()))?;
    places.state_dir = Some(scratch.path().to_owned());
    places.listen = places.listen.or_else(|| Some(usual_or_any(DEFAULT_PORT)));
    places.http = places
        .http
        .or_else(|| Some(usual_or_any(DEFAULT_HTTP_PORT)));

    let replay = Replay::start(scratch.path(), daemon::now())?;
    config.agent.node = Some("replay".to_owned());
    config.agent.service = vec![ServiceConfig {
        name: "wordpress".to_owned(),
        logs: vec![glob::Pattern::escape(&replay.log.path)],
        cpu: CpuScope::Csv {
            path: replay.cpu.path.clone(),
            column: None,
        },
        ..ServiceConfig::default()
    }];
    // Somebody is waiting for this model, and no server needs the CPU.
    config.aggregator.training.nice = 0;
    tracing::info!(
        "this is a replay of a recorded WordPress site. Its first {} minutes are loaded as history, \
         so training starts at once. Ctrl-C quits",
        replay::PRELOADED_SECONDS / 60
    );

    let beside = async |_, socket| {
        let remote = Remote {
            addresses: vec![socket],
            tls: None,
        };
        tokio::select! {
            failed = replay.run() => failed,
            ended = print(remote, Printer::new(args.print, &[])) => ended,
        }
    };
    daemon::block_on(super::run::both(config, places, true, beside))
}

/// The demo must also run beside a real tailcast.
fn usual_or_any(port: u16) -> Address {
    let is_free = TcpListener::bind(("127.0.0.1", port)).is_ok();
    Address::loopback(if is_free { port } else { 0 })
}

async fn print(remote: Remote, mut printer: Printer) -> Result<()> {
    let mut subscriber = client::subscribe(remote, Filter::default());
    while !printer.is_done() {
        let prediction = subscriber.next().await?;
        if prediction.state != State::CatchingUp {
            printer.print(&prediction)?;
        }
    }
    Ok(())
}

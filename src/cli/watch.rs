use std::time::{Duration, Instant};

use anyhow::Result;

use super::predictions::{PrintArgs, Printer};
use super::remote_args::RemoteArgs;
use crate::daemon::{self, LogOnce};
use crate::publish::Filter;
use crate::rpc::client;
use crate::types::Target;

/// How long a daemon that is just starting may take to answer at all.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long the screen may stay empty before that is explained.
const SILENCE: Duration = Duration::from_secs(5);

/// Show live predictions from an agent or aggregator
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast watch 127.0.0.1:7450
  tailcast watch unix:/run/tailcast/agent.sock --target cpu --json --count 1")]
pub struct Args {
    #[command(flatten)]
    remote: RemoteArgs,
    /// Only these nodes
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    node: Vec<String>,
    /// Only these services
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    service: Vec<String>,
    /// Only these groups
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    group: Vec<String>,
    /// Only these of cpu, requests, latency, latency_p99, throughput and error_rate
    #[arg(long, value_name = "TARGET", value_delimiter = ',')]
    target: Vec<Target>,
    /// Also show each group's total
    #[arg(long)]
    totals: bool,
    /// Also show each backend of a load balancer
    #[arg(long)]
    backends: bool,
    #[command(flatten)]
    print: PrintArgs,
}

pub fn run(args: Args) -> Result<()> {
    args.print.check_horizon(args.totals)?;
    let mut printer = Printer::new(args.print, &args.target).redrawing();
    let awaited = match args.node.len() + args.service.len() + args.group.len() {
        0 => "waiting for an agent to report",
        _ => "nothing matches --node, --service and --group so far",
    };
    let filter = Filter {
        nodes: args.node,
        services: args.service,
        groups: args.group,
        targets: args.target,
        totals: args.totals,
        backends: args.backends,
    };
    daemon::block_on(async {
        let mut subscriber = client::subscribe(args.remote.into(), filter);
        let (started, mut has_answered) = (Instant::now(), false);
        let mut has_explained = false;
        let mut trouble = LogOnce::default();
        while !printer.is_done() {
            let received = tokio::select! {
                received = subscriber.next() => received,
                () = tokio::time::sleep_until((started + SILENCE).into()), if !has_answered && !has_explained => {
                    tracing::info!("no prediction yet: {awaited}");
                    has_explained = true;
                    continue;
                }
                () = printer.redraw_due() => {
                    printer.redraw()?;
                    continue;
                }
            };
            match received {
                Ok(prediction) => {
                    has_answered = true;
                    trouble.clear("connected again");
                    printer.print(&prediction)?;
                }
                Err(error) if !has_answered && started.elapsed() > PATIENCE => return Err(error),
                Err(error) if has_answered => trouble.report(format!("{error:#}; trying again")),
                Err(_) => {}
            }
        }
        Ok(())
    })
}

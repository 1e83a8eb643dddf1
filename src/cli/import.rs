use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::output;
use super::recording_args::{Input, RecordingArgs};
use super::remote_args::RemoteArgs;
use super::values;
use crate::daemon;
use crate::rpc::client::Remote;
use crate::rpc::totals::RemoteTotals;
use crate::store::totals::QUARTERS_KEPT_SECONDS;
use crate::types::{Source, Target, Timestamp, Total, Window};

/// Give a group a past, from its nodes' rotated logs, a CSV file or Prometheus
///
/// The input is that of all the group's nodes together, so name all their logs in one command. Only
/// totals are sent, never a route. Importing again, or over what the agents stored, doubles nothing.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast import 127.0.0.1:7450 --group shop --log 'web-*/access.log*'
  tailcast import 127.0.0.1:7450 --group shop --series requests.csv
  tailcast import 127.0.0.1:7450 --group shop --series http://127.0.0.1:9090 \\
      --query 'sum(rate(nginx_http_requests_total[2m]))'")]
pub struct Args {
    #[command(flatten)]
    remote: RemoteArgs,
    /// The group, as its agents name it
    #[arg(long, value_name = "NAME", value_parser = |name: &str| Source::check_name(name).map(|()| name.to_owned()))]
    group: String,
    /// What --series holds: requests or throughput, in requests or bytes a second, or cpu, in cores
    /// [default: by its name, or else requests]
    #[arg(long, value_name = "TARGET", conflicts_with = "logs", value_parser = summable)]
    target: Option<Target>,
    /// For CPU in percent: how many cores 100% stands for, on all the nodes together
    #[arg(long, value_name = "N", conflicts_with = "capacity", value_parser = |text: &str| values::number(text, 0.001, 1e9))]
    cores: Option<f64>,
    /// How many nodes served the input, for the nodes that a forecast needs
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: RecordingArgs,
}

fn summable(text: &str) -> Result<Target, &'static str> {
    let target = text.parse().ok().filter(|target: &Target| target.adds_up());
    target.ok_or("expected requests, cpu or throughput")
}

pub fn run(args: Args) -> Result<()> {
    let remote = Remote {
        addresses: args.remote.addresses.clone(),
        tls: args.remote.tls.clone(),
    };
    // A wrong address shows before the logs are read.
    let groups = daemon::block_on(async { RemoteTotals::connect(&remote).await?.groups().await })?;
    if !groups.is_empty() && !groups.contains(&args.group) {
        tracing::info!("group {} is new, beside {}", args.group, groups.join(", "));
    }
    let totals = args.totals(args.input.load_minutes(QUARTERS_KEPT_SECONDS as u32)?)?;
    let reply = daemon::block_on(async {
        let mut aggregator = RemoteTotals::connect(&remote).await?;
        aggregator.import(&args.group, &totals).await
    })?;
    let (Some(first), Some(last)) = (reply.first, reply.last) else {
        bail!(
            "nothing was stored: the input runs from {} to {}, and a group keeps the last 400 days",
            totals[0].start,
            totals[totals.len() - 1].end()
        );
    };
    let seconds = totals[0].seconds;
    let (first, last) = (Timestamp::from(first), Timestamp::from(last));
    let has = |target: &Target| totals.iter().any(|total| total.values[*target].is_some());
    let targets: Vec<_> = Target::ALL
        .into_iter()
        .filter(has)
        .map(Target::name)
        .collect();
    if args.json {
        return output::json(&json!({
            "group": args.group,
            "stored": reply.stored,
            "skipped": reply.skipped,
            "seconds": seconds,
            "first": first.seconds(),
            "last": last.seconds(),
            "targets": targets,
        }));
    }
    let mut out = io::stdout();
    writeln!(
        out,
        "Stored {} steps of {seconds} s for group {}, from {first} to {}: {}.",
        reply.stored,
        args.group,
        last.plus_seconds(seconds.into()),
        targets.join(", ")
    )?;
    if reply.skipped > 0 {
        let skipped = reply.skipped;
        writeln!(
            out,
            "Left out {skipped} that are over 400 days old or lie in the future."
        )?;
    }
    let address = &remote.addresses[0];
    tracing::info!(
        "see its days ahead with `tailcast forecast --history {address} --group {}`",
        args.group
    );
    Ok(())
}

impl Args {
    /// Never empty.
    fn totals(&self, input: Input) -> Result<Vec<Total>> {
        let target = match input.is_series {
            true => self.target.unwrap_or_else(|| target_by_name(&input)),
            false => Target::Cpu,
        };
        let is_cpu = input.metric.is_some() && target == Target::Cpu;
        ensure!(
            is_cpu || self.cores.is_none() && !input.is_percent,
            "only CPU can be in percent: give it as --metrics, or as --series with --target cpu"
        );
        ensure!(
            self.cores.is_some() || !input.is_percent,
            "the CPU is in percent, and a group's is in cores: give --cores N, for all its nodes together"
        );
        if is_cpu
            && self.cores.is_none()
            && input.capacity_is_inferred
            && input.capacity == Some(100.0)
        {
            tracing::warn!(
                "the CPU is stored as cores; if it is in percent, import it again with --cores N"
            );
        }
        let given = input
            .capacity
            .filter(|_| is_cpu && !input.capacity_is_inferred);
        let total = |window: Window| {
            let mut total = Total {
                capacity: self.cores.or(given),
                nodes: self.nodes.map(f64::from),
                ..Total::of(&window)
            };
            let value = total.values[Target::Cpu].take();
            if input.metric.is_some() {
                let unit = self.cores.map_or(1.0, |cores| cores / 100.0);
                total.values[target] = value.map(|value| value * unit);
            }
            total
        };
        let windows = input.windows.into_iter().filter(Window::is_known);
        let totals: Vec<_> = windows.map(total).collect();
        ensure!(!totals.is_empty(), "the input has no whole step");
        Ok(totals)
    }
}

fn target_by_name(input: &Input) -> Target {
    let name = input.metric.as_deref().unwrap_or_default().to_lowercase();
    let (target, unit) = if input.is_percent || name.contains("cpu") || name.contains("cores") {
        (
            Target::Cpu,
            "the cores that all the nodes use, or with --cores a percentage",
        )
    } else if name.contains("bytes") || name.contains("throughput") {
        (Target::Throughput, "bytes a second")
    } else {
        (Target::Requests, "requests a second")
    };
    tracing::info!("the values are taken to be {unit}; --target and --kind say otherwise");
    target
}

//! Measures a real aggregator under simulated agents. `cargo bench --bench fleet -- --help`

#[path = "../../tests/support/mod.rs"]
pub mod support;

mod agents;
mod groups;
mod history;
mod live;
mod replicas;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
struct Args {
    /// Measure the size and export of a busy node's five weeks of history instead
    #[arg(long)]
    history: bool,
    /// Measure replicas on three NATS servers instead; needs nats-server
    #[arg(long, conflicts_with_all = ["history", "tls", "aggregator"])]
    nats: bool,
    /// Measure what this many groups of one node cost instead; with --nats, on one NATS server
    #[arg(long, conflicts_with_all = ["history", "tls", "aggregator", "agents"])]
    groups: Option<u32>,
    #[command(flatten)]
    live: live::Args,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(groups) = args.groups {
        groups::measure(groups, args.live.seconds, args.nats)
    } else if args.history {
        history::measure()
    } else if args.nats {
        replicas::measure(args.live)
    } else {
        live::measure(args.live)
    }
}

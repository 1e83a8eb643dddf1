//! Measures a real aggregator under simulated agents. `cargo bench --bench fleet -- --help`

#[path = "../../tests/support/mod.rs"]
pub mod support;

mod agents;
mod history;
mod live;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
struct Args {
    /// Measure the size and export of a busy node's five weeks of history instead
    #[arg(long)]
    history: bool,
    #[command(flatten)]
    live: live::Args,
    /// Passed by cargo
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if args.history {
        history::measure()
    } else {
        live::measure(args.live)
    }
}

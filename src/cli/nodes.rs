use std::path::PathBuf;

use anyhow::Result;

use super::models::local_socket;
use super::output;
use crate::daemon;
use crate::rpc::Address;
use crate::rpc::client::Remote;
use crate::rpc::totals::RemoteTotals;

/// Forget a node that has gone without a goodbye
///
/// Without an address, it uses the socket in the state directory of an aggregator on this machine.
/// Over the network, it needs an admin certificate.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast nodes forget web-7
  tailcast nodes forget web-7 fleet.example.org:7450 --tls tls/admin-alice")]
pub struct Args {
    #[command(subcommand)]
    action: NodesCommand,
    /// The aggregator's state directory, if it is not the usual one
    #[arg(long, global = true, value_name = "DIR", env = "TAILCAST_STATE_DIR")]
    state_dir: Option<PathBuf>,
    /// A directory made by `tailcast certs`; needed for anything but loopback
    #[arg(long, global = true, value_name = "DIR", env = "TAILCAST_TLS")]
    tls: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum NodesCommand {
    /// Drop a silent node from totals, alerts and lists; its history stays
    #[command(after_help = "Example:\n  tailcast nodes forget web-7")]
    Forget {
        /// As the dashboard shows it
        node: String,
        /// HOST:PORT or unix:PATH
        #[arg(value_name = "ADDR", value_delimiter = ',')]
        addresses: Vec<Address>,
    },
}

pub fn run(args: Args) -> Result<()> {
    let NodesCommand::Forget {
        node,
        mut addresses,
    } = args.action;
    if addresses.is_empty() {
        addresses.push(local_socket(args.state_dir.as_deref())?);
    }
    let remote = Remote {
        addresses,
        tls: args.tls,
    };
    let forget = async { RemoteTotals::connect(&remote).await?.forget(&node).await };
    let groups = daemon::block_on(forget)?.join(", ");
    output::note(format_args!("{node} no longer counts in: {groups}"));
    Ok(())
}

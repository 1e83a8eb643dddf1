//! How a command names the daemon that it talks to.

use std::path::PathBuf;

use crate::rpc::Address;
use crate::rpc::client::Remote;

#[derive(clap::Args)]
pub struct RemoteArgs {
    /// HOST:PORT or unix:PATH; with several replicas, the first that answers is used
    #[arg(value_name = "ADDR", required = true, value_delimiter = ',')]
    pub addresses: Vec<Address>,
    /// A directory made by `tailcast certs`; needed for anything but loopback
    #[arg(long, value_name = "DIR", env = "TAILCAST_TLS")]
    pub tls: Option<PathBuf>,
}

impl From<RemoteArgs> for Remote {
    fn from(RemoteArgs { addresses, tls }: RemoteArgs) -> Self {
        Self { addresses, tls }
    }
}

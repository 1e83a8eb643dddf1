//! The flags that daemons share.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Config, Endpoints};
use crate::rpc::Address;

#[derive(clap::Args)]
#[command(next_help_heading = "Daemon options")]
pub struct DaemonArgs {
    /// A TOML file; flags override it
    #[arg(long, value_name = "FILE", env = "TAILCAST_CONFIG")]
    pub config: Option<PathBuf>,
    /// Where to keep state [default: under ~/.local/state/tailcast]
    #[arg(long, value_name = "DIR", env = "TAILCAST_STATE_DIR")]
    pub state_dir: Option<PathBuf>,
    /// Where to serve gRPC: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", env = "TAILCAST_LISTEN")]
    pub listen: Option<Address>,
    /// Where to serve HTTP: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", env = "TAILCAST_HTTP")]
    pub http: Option<Address>,
    /// A directory made by `tailcast certs`; needed for anything but loopback
    #[arg(long, value_name = "DIR", env = "TAILCAST_TLS")]
    pub tls: Option<PathBuf>,
    /// Holds the token that HTTP clients must give; needed for anything but loopback
    #[arg(long, value_name = "FILE", env = "TAILCAST_TOKEN_FILE")]
    pub token_file: Option<PathBuf>,
}

impl DaemonArgs {
    pub fn config(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }

    pub fn places(&self) -> Endpoints {
        Endpoints {
            state_dir: self.state_dir.clone(),
            listen: self.listen.clone(),
            http: self.http.clone(),
            tls: self.tls.clone(),
            token_file: self.token_file.clone(),
        }
    }
}

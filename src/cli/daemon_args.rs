//! The flags that daemons share.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::{Config, Endpoints};

#[derive(clap::Args)]
#[command(next_help_heading = "Daemon options")]
pub struct DaemonArgs {
    /// A TOML file; flags override it
    #[arg(long, value_name = "FILE", env = "TAILCAST_CONFIG")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub endpoints: Endpoints,
}

impl DaemonArgs {
    pub fn config(&self) -> Result<Config> {
        Config::load(self.config.as_deref())
    }
}

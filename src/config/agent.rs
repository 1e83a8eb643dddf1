//! The `[agent]` table.

use std::path::PathBuf;

use serde::Deserialize;

use super::Places;
use crate::rpc::Address;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    pub node: Option<String>,
    pub aggregators: Vec<Address>,
    pub state_dir: Option<PathBuf>,
    pub listen: Option<Address>,
    pub http: Option<Address>,
    pub tls: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub haproxy: Option<Address>,
    pub orca: Option<Address>,
    pub spool_megabytes: u32,
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            node: None,
            aggregators: Vec::new(),
            state_dir: None,
            listen: None,
            http: None,
            tls: None,
            token_file: None,
            haproxy: None,
            orca: None,
            spool_megabytes: 256,
        }
    }
}

impl AgentConfig {
    pub fn places(&self) -> Places {
        let Self {
            state_dir,
            listen,
            http,
            tls,
            token_file,
            ..
        } = self.clone();
        Places {
            state_dir,
            listen,
            http,
            tls,
            token_file,
        }
    }
}

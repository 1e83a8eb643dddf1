//! Strict TOML, with flags and the environment over it. `docs/configuration.md` lists every key.

pub mod agent;
pub mod aggregator;
pub mod control;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::rpc::Address;

/// One file serves all three daemons.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub agent: agent::AgentConfig,
    pub aggregator: aggregator::AggregatorConfig,
    pub control: control::ControlConfig,
}

impl Config {
    /// The defaults, if there is no path.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self::default());
        };
        let read = || toml::from_str(&std::fs::read_to_string(path)?).map_err(explain);
        read().with_context(|| format!("cannot read the config {}", path.display()))
    }
}

fn explain(error: toml::de::Error) -> anyhow::Error {
    let advice = match error.message() {
        message if !message.ends_with("expected a sequence") => "",
        message if message.contains("type: map") => {
            ": write this table's name in [[double brackets]]"
        }
        _ => ": put the value in [brackets]",
    };
    anyhow::anyhow!("{}{advice}", error.to_string().trim_end())
}

/// Where a daemon keeps its state and listens, as flags or its table of the config say.
#[derive(Clone, Debug, Default)]
pub struct Endpoints {
    pub state_dir: Option<PathBuf>,
    pub listen: Option<Address>,
    pub http: Option<Address>,
    pub tls: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
}

impl Endpoints {
    pub fn or(self, other: Self) -> Self {
        Self {
            state_dir: self.state_dir.or(other.state_dir),
            listen: self.listen.or(other.listen),
            http: self.http.or(other.http),
            tls: self.tls.or(other.tls),
            token_file: self.token_file.or(other.token_file),
        }
    }
}

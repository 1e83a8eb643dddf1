//! Strict TOML, with flags and the environment over it. `docs/configuration.md` lists every key.

pub mod agent;
pub mod aggregator;
pub mod control;
mod endpoints;
mod flatten;

pub use endpoints::Endpoints;

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

/// One file serves all three daemons.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "agent::AgentConfig::from_table")]
    pub agent: agent::AgentConfig,
    #[serde(deserialize_with = "aggregator::AggregatorConfig::from_table")]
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rpc::Address;

    #[test]
    fn each_daemons_table_holds_its_endpoints_among_its_own_keys() {
        let keys =
            "state_dir = 's'\nlisten = 'unix:l'\nhttp = 'unix:h'\ntls = 't'\ntoken_file = 'f'";
        let text = format!("[agent]\nnode = 'a'\n{keys}\n[aggregator]\n{keys}\nlimits.nodes = 3");
        let config: Config = toml::from_str(&text).unwrap();
        let expected = Endpoints {
            state_dir: Some("s".into()),
            listen: Some(Address::Unix("l".into())),
            http: Some(Address::Unix("h".into())),
            tls: Some("t".into()),
            token_file: Some("f".into()),
        };
        assert_eq!(config.agent.endpoints, expected);
        assert_eq!(config.aggregator.endpoints, expected);
        assert_eq!(config.agent.node.unwrap(), "a");
        assert_eq!(config.aggregator.limits.nodes, 3);
    }

    #[test]
    fn a_mistake_beside_the_endpoints_keeps_its_line() {
        for (line, named) in [
            ("listen = 7450", "expected a string"),
            ("lisen = 'unix:l'", "`listen`"),
            ("endpoints = {}", "unknown field `endpoints`"),
        ] {
            let text = format!("[aggregator]\ntls = 't'\n{line}");
            let error = toml::from_str::<Config>(&text).err().unwrap().to_string();
            assert!(error.contains("line 3") && error.contains(named), "{error}");
        }
    }
}

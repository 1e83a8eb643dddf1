//! The `[agent]` table.

mod service;

pub use service::ServiceConfig;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Deserializer};

use super::endpoints::Endpoints;
use super::flatten;
use crate::nn::Device;
use crate::rpc::Address;
use crate::types::Source;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    pub node: Option<String>,
    pub aggregators: Vec<Address>,
    /// Its keys lie in this same table.
    #[serde(skip)]
    pub endpoints: Endpoints,
    pub haproxy: Option<Address>,
    pub orca: Option<Address>,
    pub balancer_service: Option<String>,
    pub device: Device,
    pub spool_megabytes: u32,
    pub service: Vec<ServiceConfig>,
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            node: None,
            aggregators: Vec::new(),
            endpoints: Endpoints::default(),
            haproxy: None,
            orca: None,
            balancer_service: None,
            device: Device::Auto,
            spool_megabytes: 256,
            service: Vec::new(),
        }
    }
}

impl AgentConfig {
    /// Checks what parsing cannot.
    pub fn check(&self) -> Result<()> {
        ServiceConfig::check_all(&self.service)?;
        let node = self.node.clone().unwrap_or_else(crate::host::host_name);
        Source::check_name(&node).map_err(|error| anyhow!("`node`: {error}"))?;
        let is_followed = |name| self.service.iter().any(|service| service.name == name);
        ensure!(
            self.balancer_service.as_deref().is_none_or(is_followed),
            "`balancer_service` names no service"
        );
        Ok(())
    }

    pub(super) fn from_table<'de, D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        let (endpoints, rest) = flatten::split(table)?;
        Ok(Self { endpoints, ..rest })
    }
}

//! The `[control]` table.

use std::path::PathBuf;

use serde::Deserialize;

use super::endpoints::Endpoints;
use crate::power::PolicySettings;
use crate::rpc::Address;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ControlConfig {
    /// Where this node's agent listens.
    pub agent: Address,
    /// Whose forecast steers, if the agent follows several services.
    pub service: Option<String>,
    pub levers: Vec<Lever>,
    /// For the `cpuset` lever: the service's cgroup, such as `system.slice/nginx.service`.
    pub cgroup: Option<PathBuf>,
    /// For the `energy-preference` lever: what to ask for while load is low.
    pub energy_preference: String,
    /// Where to serve `/metrics`.
    pub http: Option<Address>,
    pub tls: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub policy: PolicySettings,
}

impl Default for ControlConfig {
    fn default() -> Self {
        Self {
            agent: Address::Unix("/run/tailcast/agent.sock".into()),
            service: None,
            levers: Vec::new(),
            cgroup: None,
            energy_preference: "balance_power".into(),
            http: None,
            tls: None,
            token_file: None,
            policy: PolicySettings::default(),
        }
    }
}

impl ControlConfig {
    /// The state directory is no key, since settings are restored before the config is read.
    pub fn endpoints(&self) -> Endpoints {
        Endpoints {
            http: self.http.clone(),
            tls: self.tls.clone(),
            token_file: self.token_file.clone(),
            ..Endpoints::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Lever {
    /// Lower cpufreq's upper limit
    Frequency,
    /// Ask intel_pstate or amd-pstate to favour efficiency while load is low
    EnergyPreference,
    /// Take whole cores offline
    Hotplug,
    /// Confine one cgroup to fewer cores
    Cpuset,
}

//! The flags with which `agent` and `run` name a service without a config file.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::log_args::LogArgs;
use crate::config::agent::AgentConfig;
use crate::config::agent::ServiceConfig;
use crate::host::CpuScope;
use crate::nn::Device;
use crate::rpc::Address;
use crate::source::tail::compression;

#[derive(clap::Args)]
pub struct ServiceArgs {
    /// Paths or quoted globs, of one format. They replace the config's services
    #[arg(value_name = "LOG")]
    logs: Vec<String>,
    /// This machine's name in the fleet [default: its host name]
    #[arg(long, value_name = "NAME", env = "TAILCAST_NODE")]
    node: Option<String>,
    /// The service's name [default: the first log's, as `access` for access.log]
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    /// Services of one group share a model [default: the service's name]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Whose CPU to measure: host, unit:NAME, cgroup:PATH, csv:PATH or none [default: host]
    #[arg(long, value_name = "SCOPE")]
    cpu: Option<CpuScope>,
    /// A model made by `tailcast train`, used until an aggregator sends another
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Where the LSTM runs [default: auto]
    #[arg(long)]
    device: Option<Device>,
    /// On a load balancer, also forecast each value of '$upstream_addr' or '$host'
    #[arg(long, value_name = "VARIABLE")]
    split_by: Option<String>,
    /// Read a log that is new to this state directory from its start, rather than its end
    #[arg(long)]
    pub from_start: bool,
    /// Answer HAProxy's agent checks here
    #[arg(long, value_name = "HOST:PORT")]
    haproxy: Option<Address>,
    /// Send ORCA load reports to Envoy from here
    #[arg(long, value_name = "HOST:PORT")]
    orca: Option<Address>,
    #[command(flatten)]
    log: LogArgs,
}

impl ServiceArgs {
    pub fn apply_to(self, config: &mut AgentConfig) -> Result<()> {
        config.node = self.node.or(config.node.take());
        config.device = self.device.unwrap_or(config.device);
        config.haproxy = self.haproxy.or(config.haproxy.take());
        config.orca = self.orca.or(config.orca.take());
        if let Some(first) = self.logs.first() {
            ensure!(
                self.logs
                    .iter()
                    .any(|log| compression(Path::new(log)).is_none()),
                "{first} is compressed, so nothing writes to it; `tailcast inspect` and `backtest` read finished logs"
            );
            let name = ServiceConfig::name_for(first);
            config.service = vec![ServiceConfig {
                name,
                logs: self.logs,
                ..ServiceConfig::default()
            }];
        }
        ensure!(
            self.service.is_none() || config.service.len() < 2,
            "--service names one service, and the config has several"
        );
        for service in &mut config.service {
            service.name = self.service.clone().unwrap_or(service.name.clone());
            service.group = self.group.clone().or(service.group.take());
            service.cpu = self.cpu.clone().unwrap_or(service.cpu.clone());
            service.model = self.model.clone().or(service.model.take());
            let pipeline = &mut service.pipeline;
            pipeline.split_by = self.split_by.clone().or(pipeline.split_by.take());
            self.log.apply_to(pipeline);
        }
        Ok(())
    }
}

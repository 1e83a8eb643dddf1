//! Tries what the config names, short of starting anything.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::Access;

use super::{Finding, Severity};
use crate::config::agent::{AgentConfig, ServiceConfig};
use crate::config::control::Lever;
use crate::config::{Config, Endpoints};
use crate::daemon;
use crate::host::{CpuMeter, Roots};
use crate::rpc::access::Peer;
use crate::rpc::client::Remote;
use crate::rpc::{Address, tls};

pub fn examine(config: &Config, places: &Endpoints) -> Vec<Finding> {
    let agent = &config.agent;
    let mut outcomes = vec![
        ("config".to_owned(), agent.check()),
        ("config".to_owned(), config.aggregator.check()),
        ("config".to_owned(), config.control.policy.validate()),
        ("config".to_owned(), listeners(places)),
        ("certificate".to_owned(), certificate(agent, places)),
        ("device".to_owned(), agent.device.open().map(drop)),
    ];
    for service in &agent.service {
        let subject = format!("service {}", service.name);
        outcomes.push((subject.clone(), cpu(service)));
        outcomes.push((subject, model(service, agent)));
    }
    if !agent.service.is_empty() {
        outcomes.push(("state".to_owned(), state_directory(places)));
    }
    let as_error = |(subject, outcome): (_, Result<()>)| {
        Some(Finding::new(Severity::Error, subject, outcome.err()?))
    };
    let mut findings: Vec<_> = outcomes.into_iter().filter_map(as_error).collect();
    if findings.is_empty() {
        findings.push(Finding::new(Severity::Ok, "config", "it is valid"));
    }
    findings.extend(aggregators(agent, places));
    findings
}

fn listeners(places: &Endpoints) -> Result<()> {
    if let Some(directory) = &places.tls {
        tls::client_config(directory)?;
    }
    if let Some(path) = &places.token_file {
        std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    }
    ensure!(
        places.tls.is_some() || places.listen.iter().all(|address| address.is_local()),
        "other machines could connect to `listen`, so it needs `tls`"
    );
    ensure!(
        (places.tls.is_some() && places.token_file.is_some())
            || places.http.iter().all(|address| address.is_local()),
        "other machines could connect to `http`, so it needs `tls` and `token_file`"
    );
    Ok(())
}

/// An aggregator accepts the connection of any holder, and only then refuses its reports.
fn certificate(agent: &AgentConfig, places: &Endpoints) -> Result<()> {
    let is_used = |address| matches!(address, &Address::Tcp(_));
    let directory = places
        .tls
        .as_deref()
        .filter(|_| agent.aggregators.iter().any(is_used));
    let Some(holder) = directory.and_then(|directory| tls::holder_of(directory).ok()) else {
        return Ok(());
    };
    let node = agent.node.clone().unwrap_or_else(crate::host::host_name);
    let groups = agent.service.iter().map(ServiceConfig::group);
    let allowed = Peer::Certified(holder.into()).may_report_as(&node, groups);
    allowed.map_err(|refusal| {
        anyhow!(
            "{}; set --node or --group, or make one with `tailcast certs agent`",
            refusal.message()
        )
    })
}

fn cpu(service: &ServiceConfig) -> Result<()> {
    let mut meter = CpuMeter::open(&service.cpu, &Roots::default())?;
    meter
        .try_sample(daemon::now())
        .with_context(|| format!("there are no CPU figures for {}", service.cpu))
}

fn model(service: &ServiceConfig, agent: &AgentConfig) -> Result<()> {
    let read = |path| crate::agent::read_model(path, service, agent.device).map(drop);
    service.model.as_deref().map_or(Ok(()), read)
}

/// Only one that was named is tested, since systemd gives the agent another default than a shell does.
fn state_directory(places: &Endpoints) -> Result<()> {
    let Some(path) = &places.state_dir else {
        return Ok(());
    };
    let nearest = path
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(Path::new("."));
    let context = || format!("cannot use {} for state", path.display());
    rustix::fs::access(nearest.join("."), Access::WRITE_OK | Access::EXEC_OK).with_context(context)
}

fn aggregators(agent: &AgentConfig, places: &Endpoints) -> Vec<Finding> {
    let reach = |address: &Address| {
        let remote = Remote {
            addresses: vec![address.clone()],
            tls: places.tls.clone(),
        };
        match daemon::block_on(remote.connect()) {
            Ok(_) => Finding::new(
                Severity::Ok,
                "aggregator",
                format!("{address} accepts connections"),
            ),
            Err(error) => Finding::new(Severity::Warning, "aggregator", error),
        }
    };
    agent.aggregators.iter().map(reach).collect()
}

pub fn cpufreq(config: &Config, sysfs: &Path) -> Finding {
    let needs_it = |lever| matches!(lever, &Lever::Frequency | &Lever::EnergyPreference);
    match crate::control::describe_cpufreq(sysfs) {
        Ok(description) => Finding::new(Severity::Ok, "cpufreq", description),
        Err(error) if config.control.levers.iter().any(needs_it) => {
            Finding::new(Severity::Error, "cpufreq", error)
        }
        Err(error) => Finding::new(
            Severity::Note,
            "cpufreq",
            format!("only power control needs it, and {error:#}"),
        ),
    }
}

//! The `[[agent.service]]` tables.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde::Deserialize;

use crate::host::CpuScope;
use crate::pipeline::CounterSettings;
use crate::types::Source;

pub const MAX_SERVICES: usize = 256;

/// One or more logs of one format, and the CPU that serves them.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServiceConfig {
    pub name: String,
    pub group: Option<String>,
    pub logs: Vec<String>,
    pub cpu: CpuScope,
    pub model: Option<PathBuf>,
    pub format: Option<String>,
    pub window_seconds: u32,
    pub routes: Vec<String>,
    pub exclude: Vec<String>,
    pub split_by: Option<String>,
    pub max_lateness_seconds: u32,
    pub sampled_one_in: u32,
}

impl Default for ServiceConfig {
    fn default() -> Self {
        let counter = CounterSettings::default();
        Self {
            name: String::new(),
            group: None,
            logs: Vec::new(),
            cpu: CpuScope::Host,
            model: None,
            format: counter.format,
            window_seconds: counter.window_seconds,
            routes: counter.routes,
            exclude: counter.exclude,
            split_by: counter.split_by,
            max_lateness_seconds: counter.max_lateness_seconds,
            sampled_one_in: counter.sampled_one_in,
        }
    }
}

impl ServiceConfig {
    /// A name for logs given on the command line: the first one's, as `access` for `access.log`.
    pub fn name_for(log: &str) -> String {
        let stem = Path::new(log)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        let name = stem.replace(|c| !is_name_character(c), "");
        let name = name.trim_matches(['.', '-', '_']);
        if name.is_empty() { "logs" } else { name }.to_owned()
    }

    pub fn group(&self) -> &str {
        self.group.as_deref().unwrap_or(&self.name)
    }

    pub fn settings(&self) -> CounterSettings {
        CounterSettings {
            format: self.format.clone(),
            window_seconds: self.window_seconds,
            routes: self.routes.clone(),
            exclude: self.exclude.clone(),
            split_by: self.split_by.clone(),
            max_lateness_seconds: self.max_lateness_seconds,
            sampled_one_in: self.sampled_one_in,
        }
    }

    /// Checks what parsing cannot.
    pub fn check_all(services: &[Self]) -> Result<()> {
        ensure!(
            services.len() <= MAX_SERVICES,
            "an agent follows at most {MAX_SERVICES} services"
        );
        for (index, service) in services.iter().enumerate() {
            let Self { name, logs, .. } = service;
            // The name is also that of the service's files in the state directory.
            ensure!(
                (1..=100).contains(&name.len()) && name.chars().all(is_name_character),
                "each service needs a `name` of up to 100 letters, digits, `.`, `-` and `_`, unlike {name:?}"
            );
            Source::check_name(service.group())
                .map_err(|error| anyhow!("`group` of service {name}: {error}"))?;
            ensure!(!logs.is_empty(), "service {name} has no `logs`");
            ensure!(
                services[..index].iter().all(|other| other.name != *name),
                "two services have the `name` {name}"
            );
        }
        Ok(())
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || ".-_".contains(character)
}

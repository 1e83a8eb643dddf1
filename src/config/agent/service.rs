//! The `[[agent.service]]` tables.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde::de::{Deserialize, Deserializer, MapAccess};

use crate::config::flatten::{self, SomeKeys};
use crate::host::CpuScope;
use crate::pipeline::PipelineSettings;
use crate::types::Source;

pub const MAX_SERVICES: usize = 256;

/// One or more logs of one format, and the CPU that serves them.
#[derive(Clone, Default)]
pub struct ServiceConfig {
    pub name: String,
    pub group: Option<String>,
    pub logs: Vec<String>,
    pub cpu: CpuScope,
    pub model: Option<PathBuf>,
    /// The table's other keys.
    pub pipeline: PipelineSettings,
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

impl<'de> Deserialize<'de> for ServiceConfig {
    fn deserialize<D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        let (own, pipeline) = flatten::split(table)?;
        Ok(Self { pipeline, ..own })
    }
}

impl SomeKeys for ServiceConfig {
    const KEYS: &[&str] = &["name", "group", "logs", "cpu", "model"];

    fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, table: &mut A) -> Result<(), A::Error> {
        match key {
            "name" => self.name = table.next_value()?,
            "group" => self.group = table.next_value()?,
            "logs" => self.logs = table.next_value()?,
            "cpu" => self.cpu = table.next_value()?,
            "model" => self.model = table.next_value()?,
            _ => unreachable!("{key} is not among the keys"),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_table_holds_the_keys_of_the_service_and_of_its_pipeline() {
        let service: ServiceConfig =
            toml::from_str("window_seconds = 5\nname = 'web'\nroutes = ['/a']\ncpu = 'none'")
                .unwrap();
        assert_eq!((&*service.name, service.cpu), ("web", CpuScope::None));
        let expected = PipelineSettings {
            window_seconds: 5,
            routes: vec!["/a".into()],
            ..PipelineSettings::default()
        };
        assert_eq!(service.pipeline, expected);
    }

    #[test]
    fn a_mistake_is_named_by_its_key_or_line() {
        for (table, named) in [
            ("name = 'web'\nwindow_seconds = 'five'", "line 2"),
            ("window_seconds = 5\nlogs = 'a.log'", "line 2"),
            ("log = ['a.log']", "unknown field `log`"),
            ("log = ['a.log']", "`logs`"),
        ] {
            let error = toml::from_str::<ServiceConfig>(table).err().unwrap();
            assert!(error.to_string().contains(named), "{error}");
        }
    }
}

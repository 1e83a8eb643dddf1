//! Finds what would keep an agent from forecasting well on this node, and says how to mend it.
//!
//! Nothing here writes, creates or locks a file.

mod advice;
mod logs;
mod permissions;
mod sample;
mod settings;

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use crate::config::{Config, Endpoints};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Note,
    /// The agent would run, and forecast less or worse than it could.
    Warning,
    /// The agent would not start, or would be blind.
    Error,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub level: Severity,
    /// A file, or a part of the config.
    pub subject: String,
    pub message: String,
    /// Lines to add or run. Those that start with `#` say where.
    pub fix: Vec<String>,
}

impl Finding {
    pub fn new(level: Severity, subject: impl Display, message: impl Display) -> Self {
        Self {
            level,
            subject: subject.to_string(),
            message: format!("{message:#}"),
            fix: Vec::new(),
        }
    }

    fn with_fix(self, fix: Vec<String>) -> Self {
        Self { fix, ..self }
    }
}

/// `patience` is how long logs that are in use are watched for their next write.
pub fn examine(
    config: &Config,
    places: &Endpoints,
    sysfs: &Path,
    patience: Duration,
) -> Vec<Finding> {
    let mut findings = settings::examine(config, places);
    findings.extend(logs::examine(&config.agent.service, patience));
    findings.push(settings::cpufreq(config, sysfs));
    findings
}

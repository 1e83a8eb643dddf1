//! What a user may choose of a pipeline, with its defaults and limits.

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::templates::Disclosure;

const MAX_WINDOW_SECONDS: u32 = 86_400;
const MAX_LATENESS_SECONDS: u32 = 3_600;

/// How a service's log is counted. The fields are also keys of its table in the config.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PipelineSettings {
    /// A format's name or string. Without it, the format is recognised.
    pub format: Option<String>,
    /// The width of a window.
    pub window_seconds: u32,
    /// Patterns that take the place of learned routes.
    pub routes: Vec<String>,
    /// Names that leave the node as text, although they are not made of route words.
    pub reveal: Vec<String>,
    /// Patterns of routes, or starts of statements, that are not counted.
    pub exclude: Vec<String>,
    /// The variable whose values each get a series of their own.
    pub split_by: Option<String>,
    /// The longest that a window is kept open for late lines.
    pub max_lateness_seconds: u32,
    /// How many requests a line stands for, where the log is sampled and does not say so.
    pub sampled_one_in: u32,
    /// The latency from which a sampled log holds every request.
    pub always_logged_seconds: Option<f64>,
}

impl Default for PipelineSettings {
    fn default() -> Self {
        Self {
            format: None,
            window_seconds: 1,
            routes: Vec::new(),
            reveal: Vec::new(),
            exclude: Vec::new(),
            split_by: None,
            max_lateness_seconds: 15,
            sampled_one_in: 1,
            always_logged_seconds: None,
        }
    }
}

impl PipelineSettings {
    /// The rules for the text that leaves the node.
    pub fn disclosure(&self) -> Result<Disclosure> {
        Disclosure::new(&self.routes, &self.reveal, self.split_by.as_deref())
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            (1..=MAX_WINDOW_SECONDS).contains(&self.window_seconds),
            "a window must be from 1 to {MAX_WINDOW_SECONDS} seconds"
        );
        ensure!(
            self.max_lateness_seconds <= MAX_LATENESS_SECONDS,
            "max_lateness_seconds must be at most {MAX_LATENESS_SECONDS}"
        );
        ensure!(self.sampled_one_in > 0, "sampled_one_in must be at least 1");
        ensure!(
            self.always_logged_seconds
                .is_none_or(|seconds| seconds > 0.0),
            "always_logged_seconds must be above 0"
        );
        Ok(())
    }
}

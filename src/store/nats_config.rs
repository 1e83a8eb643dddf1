//! The `[aggregator.nats]` table. A build without NATS reads it too, to refuse it clearly.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Deserialize;

/// Secrets lie in files of their own, since an error in the config is shown with its line.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NatsConfig {
    /// With none, the aggregator uses SQLite.
    pub urls: Vec<String>,
    /// Starts the name of every stream and subject.
    pub prefix: String,
    /// How many servers keep each stream.
    pub copies: Option<usize>,
    /// How many streams take new history. Each syncs on its own.
    pub shards: u32,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Default for NatsConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            prefix: "tailcast".into(),
            copies: None,
            shards: 4,
            user: None,
            password_file: None,
            token_file: None,
            credentials_file: None,
            ca_file: None,
            certificate_file: None,
            key_file: None,
        }
    }
}

impl NatsConfig {
    /// After this, the URLs are safe to show.
    pub fn check(&self) -> Result<()> {
        ensure!(
            !self.urls.iter().any(|url| url.contains('@')),
            "a NATS URL must not hold credentials, which others could read; \
             set user and password_file, or token_file, in [aggregator.nats]"
        );
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        ensure!(
            (1..=32).contains(&self.prefix.len()) && self.prefix.chars().all(is_plain),
            "aggregator.nats.prefix must be 1 to 32 letters, digits, - or _"
        );
        ensure!(
            self.copies.is_none_or(|copies| (1..=5).contains(&copies)),
            "aggregator.nats.copies must lie between 1 and 5"
        );
        ensure!(
            (1..=256).contains(&self.shards),
            "aggregator.nats.shards must lie between 1 and 256"
        );
        ensure!(
            self.user.is_some() == self.password_file.is_some(),
            "aggregator.nats.user and password_file go together"
        );
        ensure!(
            self.certificate_file.is_some() == self.key_file.is_some(),
            "aggregator.nats.certificate_file and key_file go together"
        );
        Ok(())
    }
}

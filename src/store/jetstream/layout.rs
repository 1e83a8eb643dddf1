//! Which streams there are, and creating them.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use async_nats::jetstream::Context;
use async_nats::jetstream::context::CreateStreamError;
use async_nats::jetstream::stream::{self, Config, DiscardPolicy};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::history::History;
use super::log::Shard;
use super::models::{Models, Records};
use super::stream::{RETRY_PAUSE, Stream};
use crate::store::Retention;
use crate::store::nats_config::NatsConfig;

/// How long a cluster that is just starting may take to elect its leaders.
const STARTUP: Duration = Duration::from_secs(30);
const CLUSTER_COPIES: usize = 3;
/// The server counts nanoseconds in 63 bits.
const MAX_AGE_HOURS: u64 = 100 * 365 * 24;

pub struct Layout<'a> {
    context: &'a Context,
    config: &'a NatsConfig,
    deadline: Instant,
}

impl<'a> Layout<'a> {
    pub fn new(context: &'a Context, config: &'a NatsConfig) -> Self {
        let deadline = Instant::now() + STARTUP;
        Self {
            context,
            config,
            deadline,
        }
    }

    pub async fn history(&self, retention: Retention) -> Result<History> {
        let aged = |age: Duration| Config {
            max_age: age.min(Duration::from_secs(MAX_AGE_HOURS * 3600)),
            ..Config::default()
        };
        let (windows, minutes) = (retention.windows(), retention.rollups());
        // Replicas that disagreed on the shards would keep a series in two places.
        let heads = Config {
            description: Some(format!("shards = {}", self.config.shards)),
            max_messages_per_subject: 1,
            ..aged(windows.max(minutes))
        };
        let heads = self.own("heads", heads).await?;
        let shard = |number| async move {
            let stream = self.own(&format!("log-{number}"), Config::default()).await;
            stream.map(Shard::new)
        };
        Ok(History {
            heads,
            windows: self.own("windows", aged(windows)).await?,
            minutes: self.own("minutes", aged(minutes)).await?,
            shards: try_join_all((0..self.config.shards).map(shard)).await?,
        })
    }

    /// An object store as the client would make it, but without direct gets.
    pub async fn models(&self) -> Result<Models> {
        let bucket = format!("{}-models", self.config.prefix);
        let config = Config {
            name: format!("OBJ_{bucket}"),
            subjects: vec![format!("$O.{bucket}.C.>"), format!("$O.{bucket}.M.>")],
            discard: DiscardPolicy::New,
            allow_rollup: true,
            ..Config::default()
        };
        let chunks = self.open(format!("$O.{bucket}.C"), config).await?;
        let objects = chunks
            .patiently(|| self.context.get_object_store(&bucket))
            .await?;
        Ok(Models { objects, chunks })
    }

    /// A key-value bucket, likewise.
    pub async fn records(&self) -> Result<Records> {
        let bucket = format!("{}-groups", self.config.prefix);
        let config = Config {
            name: format!("KV_{bucket}"),
            subjects: vec![format!("$KV.{bucket}.>")],
            max_messages_per_subject: 1,
            discard: DiscardPolicy::New,
            allow_rollup: true,
            deny_delete: true,
            ..Config::default()
        };
        Ok(Records::new(
            self.open(format!("$KV.{bucket}"), config).await?,
        ))
    }

    async fn own(&self, name: &str, config: Config) -> Result<Stream> {
        let prefix = &self.config.prefix;
        let config = Config {
            name: format!("{prefix}-{name}"),
            subjects: vec![format!("{prefix}.{name}.>")],
            ..config
        };
        self.open(format!("{prefix}.{name}"), config).await
    }

    async fn open(&self, root: String, mut wanted: Config) -> Result<Stream> {
        let is_clustered = self.context.client().server_info().cluster.is_some();
        let usual = if is_clustered { CLUSTER_COPIES } else { 1 };
        wanted.num_replicas = self.config.copies.unwrap_or(usual);
        let stream = self.get_or_create(&wanted).await?;
        let found = stream.cached_info().config.clone();
        ensure!(
            wanted.description.is_none() || found.description == wanted.description,
            "its streams were made with {}, which cannot change; set that in [aggregator.nats], or another prefix",
            found.description.unwrap_or_default()
        );
        let stream = Stream::new(self.context.clone(), stream, root);
        let updated = Config {
            max_age: wanted.max_age,
            num_replicas: self.config.copies.unwrap_or(found.num_replicas),
            ..found.clone()
        };
        if updated != found {
            let (hours, copies) = (updated.max_age.as_secs() / 3600, updated.num_replicas);
            let age = if hours > 0 {
                format!(", for {hours} h")
            } else {
                String::new()
            };
            let update = self.context.update_stream(&updated).await;
            update.map_err(|error| anyhow!("cannot change stream {}: {error}", found.name))?;
            tracing::warn!(
                "changed NATS stream {} to keep {copies} copies{age}",
                found.name
            );
        }
        Ok(stream)
    }

    async fn get_or_create(&self, wanted: &Config) -> Result<stream::Stream> {
        loop {
            let error: CreateStreamError = match self.context.get_or_create_stream(wanted).await {
                Ok(stream) => return Ok(stream),
                Err(error) => error,
            };
            if Instant::now() > self.deadline {
                let (name, copies) = (&wanted.name, wanted.num_replicas);
                bail!(
                    "cannot open stream {name}: {error}; JetStream needs a quorum, \
                     and a new stream {copies} servers (aggregator.nats.copies)"
                );
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

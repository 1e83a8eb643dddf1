//! Which streams there are, and creating them.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_nats::jetstream::Context;
use async_nats::jetstream::context::CreateStreamError;
use async_nats::jetstream::stream::{self, Config, DiscardPolicy};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::history::HistoryStreams;
use super::log::Shard;
use super::models::{ModelBucket, RecordBucket};
use super::refusal::is_permanent;
use super::stream::{RETRY_PAUSE, Stream};
use crate::store::Retention;
use crate::store::nats_config::NatsConfig;

/// How long a cluster that is just starting may take to elect its leaders.
const STARTUP: Duration = Duration::from_secs(30);
const CLUSTER_COPIES: usize = 3;
/// The server counts nanoseconds in 63 bits.
const MAX_AGE_HOURS: u64 = 100 * 365 * 24;
/// Settings that all replicas must share stand in a stream's description, after these words.
const SHARDS: &str = "shards = ";
const SIZE_LIMIT: &str = "most bytes of history = ";

/// What history may take in all, according to the config of the stream of heads.
pub fn size_limit(heads: &Config) -> Option<u64> {
    heads
        .description
        .as_ref()?
        .strip_prefix(SIZE_LIMIT)?
        .parse()
        .ok()
}

pub struct StreamLayout<'a> {
    context: &'a Context,
    config: &'a NatsConfig,
    retention: Option<Retention>,
    deadline: Instant,
}

impl<'a> StreamLayout<'a> {
    /// Without a `retention`, streams that exist keep theirs. The defaults could be shorter, and
    /// one replica started without the config would then wipe most of history.
    pub fn new(context: &'a Context, config: &'a NatsConfig, retention: Option<Retention>) -> Self {
        Self {
            context,
            config,
            retention,
            deadline: Instant::now() + STARTUP,
        }
    }

    pub async fn history(&self) -> Result<HistoryStreams> {
        let retention = self.retention.unwrap_or_default();
        let aged = |age: Duration| Config {
            max_age: age.min(Duration::from_hours(MAX_AGE_HOURS)),
            ..Config::default()
        };
        let shard = |number| async move {
            let config = Config {
                description: Some(format!("{SHARDS}{}", self.config.shards)),
                ..Config::default()
            };
            self.own(&format!("log-{number}"), config)
                .await
                .map(Shard::new)
        };
        // The first shard settles their number, before any other stream is touched.
        let mut shards = vec![shard(0).await?];
        shards.extend(try_join_all((1..self.config.shards).map(shard)).await?);
        let heads = Config {
            description: Some(format!("{SIZE_LIMIT}{}", retention.bytes())),
            max_messages_per_subject: 1,
            ..aged(retention.windows().max(retention.rollups()))
        };
        Ok(HistoryStreams {
            shards,
            heads: self.own("heads", heads).await?,
            windows: self.own("windows", aged(retention.windows())).await?,
            minutes: self.own("minutes", aged(retention.rollups())).await?,
        })
    }

    /// An object store as the client would make it, but without direct gets.
    pub async fn models(&self) -> Result<ModelBucket> {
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
        Ok(ModelBucket { objects, chunks })
    }

    /// A key-value bucket, likewise.
    pub async fn records(&self) -> Result<RecordBucket> {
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
        Ok(RecordBucket::new(
            self.open(format!("$KV.{bucket}"), config).await?,
        ))
    }

    /// It has no age limit: a group's members may not change for months.
    pub async fn totals(&self) -> Result<Stream> {
        let config = Config {
            max_messages_per_subject: 1,
            ..Config::default()
        };
        self.own("totals", config).await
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
        // Replicas that disagreed on the shards would keep a series in two places.
        if let Some(shards) = found
            .description
            .as_ref()
            .filter(|text| text.starts_with(SHARDS))
        {
            ensure!(
                found.description == wanted.description,
                "its streams were made with {shards}, which cannot change; set that in [aggregator.nats], or another prefix"
            );
        }
        let stream = Stream::new(self.context.clone(), stream, root);
        let mut updated = found.clone();
        updated.num_replicas = self.config.copies.unwrap_or(found.num_replicas);
        if self.retention.is_some() {
            (updated.max_age, updated.description) = (wanted.max_age, wanted.description);
        }
        if updated != found {
            stream
                .patiently(|| self.context.update_stream(&updated))
                .await?;
            let name = found.name;
            tracing::warn!(
                "changed the retention or copies of NATS stream {name} to this replica's"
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
            if is_permanent(&error) || Instant::now() > self.deadline {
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

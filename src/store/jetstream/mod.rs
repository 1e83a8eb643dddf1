//! The store that aggregator replicas share: streams on NATS JetStream.
//!
//! JetStream has no transactions, so every change takes effect with one compare-and-set:
//!
//! - New batches go to the **log**, with their series' ledger of what has been kept so far.
//! - Every few minutes a sweep merges them into blocks, which count only once the series' **head**
//!   points to them and says how much of the log they replace. Then the log is cut.
//!
//! A replica may die or race another at any step, and at worst leaves blocks that nothing points to.

mod connect;
mod erase;
mod format;
mod history;
mod layout;
mod log;
mod models;
mod refusal;
mod relay;
mod shelf;
mod stream;
mod upkeep;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::block::Block;
use super::nats_config::NatsConfig;
use super::totals::Shelf;
use super::{Relay, Resolution, Retention, Series, SeriesName, Store, StoredRecord, Upload, Usage};
use crate::types::Timestamp;
use history::HistoryStreams;
use layout::StreamLayout;
use models::{ModelBucket, RecordBucket};
use relay::Subjects;
use shelf::StreamShelf;

pub struct JetStream {
    client: async_nats::Client,
    history: HistoryStreams,
    models: ModelBucket,
    records: RecordBucket,
    shelf: Arc<StreamShelf>,
    relay: Arc<Subjects>,
}

impl JetStream {
    /// Connects, and creates whatever streams are missing. The config must have been checked.
    pub async fn open(config: &NatsConfig, retention: Option<Retention>) -> Result<Self> {
        let open = async {
            let context = connect::connect(config).await?;
            let client = context.client();
            let layout = StreamLayout::new(&context, config, retention);
            anyhow::Ok(Self {
                history: layout.history().await?,
                models: layout.models().await?,
                records: layout.records().await?,
                shelf: Arc::new(StreamShelf(layout.totals().await?)),
                relay: Arc::new(Subjects::open(&client, &config.prefix).await?),
                client,
            })
        };
        let urls = config.urls.join(", ");
        let store = open
            .await
            .with_context(|| format!("cannot use NATS at {urls}"))?;
        tracing::info!("sharing history and models through NATS at {urls}");
        Ok(store)
    }
}

#[tonic::async_trait]
impl Store for JetStream {
    async fn append(&self, shipment: Upload) -> Result<usize> {
        self.history.append(shipment).await
    }

    async fn series(&self, group: Option<&str>) -> Result<Vec<Series>> {
        self.history.series(group).await
    }

    async fn read(
        &self,
        series: &SeriesName,
        resolution: Resolution,
        range: Range<Timestamp>,
    ) -> Result<Vec<Block>> {
        self.history.read(series, resolution, range).await
    }

    async fn maintain(&self, now: Timestamp) -> Result<Usage> {
        // The client may have moved to another server since it started.
        connect::check_server(&self.client)?;
        upkeep::maintain(&self.history, now).await
    }

    async fn put_model(&self, group: &str, version: &str, file: Bytes) -> Result<()> {
        self.models.put(group, version, file).await
    }

    async fn model(&self, group: &str, version: &str) -> Result<Option<Bytes>> {
        self.models.get(group, version).await
    }

    async fn remove_model(&self, group: &str, version: &str) -> Result<()> {
        self.models.remove(group, version).await
    }

    async fn records(&self) -> Result<Vec<StoredRecord>> {
        self.records.all().await
    }

    async fn swap_record(&self, record: StoredRecord) -> Result<bool> {
        self.records.swap(record).await
    }

    fn shelf(&self) -> Arc<dyn Shelf> {
        self.shelf.clone()
    }

    fn relay(&self) -> Option<Arc<dyn Relay>> {
        Some(self.relay.clone())
    }
}

//! The gRPC service that agents call.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Interval, MissedTickBehavior};
use tonic::{Request, Response, Status, Streaming};

use super::fleet::Fleet;
use super::refusals::{check_names, note_refusal, unavailable};
use super::{groups, ingest, live};
use crate::rpc::access::Peer;
use crate::rpc::proto::{self, fleet_server};
use crate::rpc::server::Replies;

const MAX_MESSAGE_BYTES: usize = 4 << 20;
const CHUNK_BYTES: usize = 64 << 10;
/// A whole group asks for a new model at once, and each download has buffers of its own.
const MAX_DOWNLOADS: usize = 128;
/// Over all downloads. At 64 MB/s they leave the network and the core to predictions.
const CHUNK_INTERVAL: Duration = Duration::from_millis(1);
const CACHED_MODELS: usize = 8;
/// Long enough for a rollout's rush, and short enough that an erased model is soon gone.
const CACHED_FOR: Duration = Duration::from_secs(10);

pub struct Agents {
    fleet: Arc<Fleet>,
    /// Lets one request be unpacked at a time, which bounds the memory that takes.
    unpacking: Semaphore,
    downloads: Arc<Semaphore>,
    pace: Arc<Mutex<Interval>>,
    /// Verified files, the latest first.
    models: Mutex<VecDeque<(proto::FetchModelRequest, Bytes, tokio::time::Instant)>>,
}

pub fn service(fleet: Arc<Fleet>) -> fleet_server::FleetServer<Agents> {
    let mut pace = tokio::time::interval(CHUNK_INTERVAL);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let agents = Agents {
        fleet,
        unpacking: Semaphore::new(1),
        downloads: Arc::new(Semaphore::new(MAX_DOWNLOADS)),
        pace: Arc::new(pace.into()),
        models: Mutex::default(),
    };
    fleet_server::FleetServer::new(agents).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

#[tonic::async_trait]
impl fleet_server::Fleet for Agents {
    type ReportStream = Replies<proto::Assignment>;
    type FetchModelStream = Replies<proto::ModelChunk>;

    async fn report(
        &self,
        request: Request<Streaming<proto::ReportRequest>>,
    ) -> tonic::Result<Response<Self::ReportStream>> {
        let peer = Peer::calling(&request)?.clone();
        let opened = live::open(self.fleet.clone(), &peer, request.into_inner()).await;
        Ok(Response::new(
            opened.inspect_err(|status| note_refusal(&self.fleet, status))?,
        ))
    }

    async fn store(
        &self,
        request: Request<proto::StoreRequest>,
    ) -> tonic::Result<Response<proto::StoreReply>> {
        let peer = Peer::calling(&request)?.clone();
        let stored = ingest::store(&self.fleet, &peer, request.into_inner(), &self.unpacking).await;
        stored.inspect_err(|status| note_refusal(&self.fleet, status))?;
        Ok(Response::new(proto::StoreReply {}))
    }

    async fn fetch_model(
        &self,
        request: Request<proto::FetchModelRequest>,
    ) -> tonic::Result<Response<Self::FetchModelStream>> {
        Peer::calling(&request)?.may_report_in(&request.get_ref().group)?;
        let file = self.model(request.into_inner()).await?;
        let turn = self.downloads.clone().acquire_owned().await;
        let pace = self.pace.clone();
        let chunks = stream::iter((0..file.len()).step_by(CHUNK_BYTES)).then(move |start| {
            let _held_until_the_stream_ends = &turn;
            let data = file[start..file.len().min(start + CHUNK_BYTES)].to_vec();
            let pace = pace.clone();
            async move {
                pace.lock().await.tick().await;
                Ok(proto::ModelChunk { data })
            }
        });
        Ok(Response::new(Box::pin(chunks)))
    }
}

impl Agents {
    async fn model(&self, wanted: proto::FetchModelRequest) -> tonic::Result<Bytes> {
        check_names([&wanted.group, &wanted.version])?;
        let mut cache = self.models.lock().await;
        cache.retain(|(.., read)| read.elapsed() < CACHED_FOR);
        if let Some((_, file, _)) = cache.iter().find(|(cached, ..)| *cached == wanted) {
            return Ok(file.clone());
        }
        let file = groups::model_file(&self.fleet, &wanted.group, &wanted.version).await;
        let file = file.map_err(unavailable)?;
        let file =
            file.ok_or_else(|| Status::not_found("the aggregator has no sound copy of it"))?;
        cache.truncate(CACHED_MODELS - 1);
        cache.push_front((wanted, file.clone(), tokio::time::Instant::now()));
        Ok(file)
    }
}

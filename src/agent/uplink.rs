//! The two lanes to the aggregator: predictions live, history from the spool.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use tonic::transport::Channel;
use tonic::{Code, Streaming};

use super::committer::SharedSpool;
use super::concealing::SpoolConcealer;
use super::forecasting::expiry;
use super::metrics::AgentMetrics;
use super::models::ModelFiles;
use crate::daemon::LogOnce;
use crate::publish::{Filter, Hub};
use crate::rpc::client::{Backoff, Remote, status_error};
use crate::rpc::proto;
use crate::rpc::proto::fleet_client::FleetClient;
use crate::rpc::proto::report_request::Message;
use crate::store::spool::Spool;
use crate::types::{Prediction, Source, Timestamp};

const UPLOAD_BYTES: usize = 256 * 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(4);
/// A replica that refuses history this many times running is left for the next.
const REFUSALS_BEFORE_FAILOVER: u32 = 3;

type Client = FleetClient<Channel>;

/// How long the uplink waits for the aggregator.
pub struct UplinkTimeouts {
    /// For an answer.
    pub call: Duration,
    /// For the last history at a stop, before the goodbye goes without it.
    pub last_upload: Duration,
}

impl Default for UplinkTimeouts {
    fn default() -> Self {
        Self {
            call: Duration::from_secs(20),
            // The last prediction holds a little longer, so the node is never taken for missing.
            last_upload: Duration::from_secs(3),
        }
    }
}

/// Keeps the agent connected to one of the aggregator's replicas.
pub struct Uplink {
    pub remote: Remote,
    pub node: String,
    pub services: Vec<proto::Service>,
    pub hub: Hub,
    pub spool: SharedSpool,
    pub concealer: Arc<SpoolConcealer>,
    pub metrics: AgentMetrics,
    /// Its sender is dropped when the agent stops, once the last history is in the spool.
    pub running: watch::Receiver<()>,
    pub timeouts: UplinkTimeouts,
    pub clock: fn() -> Timestamp,
}

impl Uplink {
    /// Returns after the agent has stopped, once it has said goodbye or found nobody to say it to.
    pub async fn run(mut self, mut models: ModelFiles) {
        // Agents with the same list of replicas spread over them.
        fastrand::shuffle(&mut self.remote.addresses);
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        let mut trouble = LogOnce::default();
        loop {
            let is_last_try = self.is_stopping();
            let (farewell, last_words) = oneshot::channel();
            let error = match self.connect(last_words).await {
                Ok((client, mut assignments)) => {
                    trouble.clear("connected to the aggregator");
                    self.metrics.connected.set(1);
                    let connected = Instant::now();
                    let ended = tokio::select! {
                        Err(error) = self.follow_assignments(client.clone(), &mut assignments, &mut models) => Err(error),
                        ended = self.send_history(client) => ended,
                        () = self.stopped().then(|()| tokio::time::sleep(self.timeouts.last_upload)) => Ok(()),
                    };
                    let Err(error) = ended else {
                        farewell.send(self.goodbyes()).ok();
                        // The aggregator ends its stream when it has read ours to the end.
                        while let Ok(Some(_)) = assignments.message().await {}
                        return;
                    };
                    // A connection that fails at once, each time, must not be retried at once.
                    if connected.elapsed() > LONGEST_WAIT {
                        backoff.reset();
                    }
                    error
                }
                Err(error) => error,
            };
            drop(farewell);
            self.metrics.connected.set(0);
            if is_last_try {
                return;
            }
            trouble.report(format!(
                "no aggregator: {error:#}. Forecasting goes on, and history is spooled"
            ));
            tokio::select! {
                () = backoff.wait() => {}
                () = self.stopped() => {}
            }
        }
    }

    fn is_stopping(&self) -> bool {
        self.running.has_changed().is_err()
    }

    async fn stopped(&self) {
        self.running.clone().changed().await.ok();
    }

    /// A last prediction for each service, which starts where its last window ended.
    fn goodbyes(&self) -> Vec<Arc<Prediction>> {
        let (now, latest) = ((self.clock)(), self.hub.latest(&Filter::default()));
        let goodbye = |service: &proto::Service| {
            let window_seconds = service.window_seconds;
            let last = latest
                .iter()
                .find(|last| last.source.service == service.name);
            let last_end = last.map(|last| last.window_start.plus_seconds(window_seconds.into()));
            let source = Source {
                node: self.node.clone(),
                service: service.name.clone(),
                group: service.group.clone(),
                backend: String::new(),
            };
            Prediction {
                window_start: last_end.unwrap_or(now).min(now).floor(window_seconds),
                window_seconds,
                expires: expiry(now, window_seconds),
                ..Prediction::goodbye(source, now)
            }
        };
        self.services.iter().map(goodbye).map(Arc::new).collect()
    }

    /// Predictions go up until `last_words` completes, and then those. If it is dropped they just
    /// end: the transport would send them on by itself, to a replica that we have left.
    async fn connect(
        &mut self,
        last_words: oneshot::Receiver<Vec<Arc<Prediction>>>,
    ) -> Result<(Client, Streaming<proto::Assignment>)> {
        let instance = self.spool.with(|spool| spool.instance().to_owned()).await;
        let mut client = FleetClient::new(self.remote.connect_in_turn().await?);
        let hello = Message::Hello(proto::Hello {
            node: self.node.clone(),
            instance,
            sent_at: Some((self.clock)().into()),
            services: self.services.clone(),
        });
        let last_words = last_words.map(Result::unwrap_or_default).shared();
        let predictions = self.hub.subscribe(Filter::everything()).into_stream();
        let predictions = predictions
            .take_until(last_words.clone())
            .chain(last_words.map(stream::iter).flatten_stream())
            .map(|prediction| Message::Prediction(proto::Prediction::new(&prediction, &[])));
        let messages = stream::iter([hello]).chain(predictions);
        let requests = messages.map(|message| proto::ReportRequest {
            message: Some(message),
        });
        let assignments = self
            .in_time(client.report(requests))
            .await
            .map_err(status_error)?;
        Ok((client, assignments))
    }

    /// Returns `Ok` when the agent is stopping and the spool is empty.
    async fn send_history(&self, mut client: Client) -> Result<()> {
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        let mut trouble = LogOnce::default();
        let (mut refusals, mut upload_bytes) = (0, UPLOAD_BYTES);
        let mut stored = None;
        loop {
            let is_stopping = self.is_stopping();
            let request = self.next_upload(stored.take(), upload_bytes).await?;
            let Some(last) = request.batches.last().map(|batch| batch.sequence) else {
                if is_stopping {
                    return Ok(());
                }
                upload_bytes = UPLOAD_BYTES;
                tokio::select! {
                    () = self.spool.committed.notified() => {}
                    () = self.stopped() => {}
                }
                continue;
            };
            let (instance, count) = (request.instance.clone(), request.batches.len());
            match self.in_time(client.store(request)).await {
                Ok(_) => trouble.clear("the aggregator stores history again"),
                // Sending them singly finds the bad batch, and spares the others.
                Err(status) if status.code() == Code::InvalidArgument && count > 1 => {
                    upload_bytes = 1;
                    continue;
                }
                Err(status) if status.code() == Code::InvalidArgument => {
                    self.metrics.dropped_batches.inc();
                    tracing::error!(
                        "dropped a batch that the aggregator can never store: {}",
                        status.message()
                    );
                }
                // A spool that was started afresh has a new instance, which needs a new hello.
                Err(status) if status.code() == Code::AlreadyExists => {
                    return Err(status_error(status));
                }
                Err(status) => {
                    let message = format!("history stays in the spool: {}", status_error(status));
                    refusals += 1;
                    if refusals >= REFUSALS_BEFORE_FAILOVER && self.remote.addresses.len() > 1 {
                        bail!(message);
                    }
                    trouble.report(message);
                    backoff.wait().await;
                    continue;
                }
            }
            refusals = 0;
            backoff.reset();
            stored = Some((instance, last));
        }
    }

    /// `stored` is the instance and last sequence of the upload before, if that is done with.
    async fn next_upload(
        &self,
        stored: Option<(String, u64)>,
        bytes: usize,
    ) -> Result<proto::StoreRequest> {
        let concealer = self.concealer.clone();
        let advance = move |spool: &mut Spool| {
            if let Some((instance, last)) = stored {
                spool.acknowledge(&instance, last);
            }
            let unsent = spool.unsent(bytes).map(|unsent| concealer.conceal(unsent));
            (spool.instance().to_owned(), unsent)
        };
        let (instance, unsent) = self.spool.with(advance).await;
        let batches =
            unsent
                .context("cannot read the spool")?
                .into_iter()
                .map(|(sequence, batch)| proto::SealedBatch {
                    service: batch.service,
                    group: batch.group,
                    sequence,
                    windows: batch.windows,
                });
        Ok(proto::StoreRequest {
            node: self.node.clone(),
            instance,
            batches: batches.collect(),
        })
    }

    async fn follow_assignments(
        &self,
        mut client: Client,
        assignments: &mut Streaming<proto::Assignment>,
        models: &mut ModelFiles,
    ) -> Result<Infallible> {
        let mut backoff = Backoff::up_to(Duration::from_secs(60));
        let mut trouble = LogOnce::default();
        loop {
            tokio::select! {
                assignment = assignments.message() => {
                    let assignment = assignment.map_err(status_error)?.context("it ended the connection")?;
                    models.assign(assignment).await;
                }
                () = backoff.wait(), if models.wanted().is_some() => {}
            }
            while let Some(wanted) = models.wanted() {
                let installed = async {
                    let file = tokio::time::timeout(
                        3 * self.timeouts.call,
                        fetch(&mut client, wanted.clone()),
                    )
                    .await??;
                    models.install(&wanted, file).await
                };
                if let Err(error) = installed.await {
                    trouble.report(format!("cannot use model {}: {error:#}", wanted.version));
                    break;
                }
                backoff.reset();
            }
        }
    }

    async fn in_time<T>(
        &self,
        call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
    ) -> tonic::Result<T> {
        let answer = tokio::time::timeout(self.timeouts.call, call).await;
        let answer = answer
            .map_err(|_| tonic::Status::deadline_exceeded("the aggregator did not answer"))?;
        answer.map(tonic::Response::into_inner)
    }
}

async fn fetch(client: &mut Client, request: proto::FetchModelRequest) -> Result<Vec<u8>> {
    let mut chunks = client
        .fetch_model(request)
        .await
        .map_err(status_error)?
        .into_inner();
    let mut file = Vec::new();
    while let Some(chunk) = chunks.message().await.map_err(status_error)? {
        file.extend(chunk.data);
        anyhow::ensure!(
            file.len() <= crate::model::MAX_MODEL_BYTES,
            "it is too large"
        );
    }
    Ok(file)
}

#[cfg(test)]
mod tests;

//! The two lanes to the aggregator: predictions live, history from the spool.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream};
use tokio::sync::{oneshot, watch};
use tonic::transport::Channel;
use tonic::{Code, Streaming};

use super::committer::SharedSpool;
use super::concealing::SpoolConcealer;
use super::metrics::AgentMetrics;
use super::models::ModelFiles;
use crate::daemon::{self, LogOnce};
use crate::publish::{Filter, Hub};
use crate::rpc::client::{Backoff, Remote, status_error};
use crate::rpc::proto;
use crate::rpc::proto::fleet_client::FleetClient;
use crate::rpc::proto::report_request::Message;
use crate::store::spool::Spool;

const UPLOAD_BYTES: usize = 256 * 1024;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(4);
/// A replica that refuses history this many times running is left for the next.
const REFUSALS_BEFORE_FAILOVER: u32 = 3;

type Client = FleetClient<Channel>;

pub struct Uplink {
    pub remote: Remote,
    pub node: String,
    pub services: Vec<proto::Service>,
    pub hub: Hub,
    pub spool: SharedSpool,
    pub concealer: Arc<SpoolConcealer>,
    pub metrics: AgentMetrics,
    /// Set each time that the spool is found empty.
    pub drained: watch::Sender<()>,
}

impl Uplink {
    pub async fn run(mut self, mut models: ModelFiles) {
        // Agents with the same list of replicas spread over them.
        fastrand::shuffle(&mut self.remote.addresses);
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        let mut trouble = LogOnce::default();
        loop {
            let (reporting, left) = oneshot::channel();
            let error = match self.connect(left).await {
                Ok((client, assignments)) => {
                    trouble.clear("connected to the aggregator");
                    backoff.reset();
                    self.metrics.connected.set(1);
                    let Err(error) = tokio::select! {
                        ended = follow_assignments(client.clone(), assignments, &mut models) => ended,
                        ended = self.send_history(client) => ended,
                    };
                    error
                }
                Err(error) => error,
            };
            drop(reporting);
            self.metrics.connected.set(0);
            trouble.report(format!(
                "no aggregator: {error:#}. Forecasting goes on, and history is spooled"
            ));
            backoff.wait().await;
        }
    }

    /// Predictions go up until `left` completes. The transport would send them on by itself, to a
    /// replica that we have left.
    async fn connect(
        &mut self,
        left: oneshot::Receiver<()>,
    ) -> Result<(Client, Streaming<proto::Assignment>)> {
        let instance = self.spool.with(|spool| spool.instance().to_owned()).await;
        let mut client = FleetClient::new(self.remote.connect_in_turn().await?);
        let hello = Message::Hello(proto::Hello {
            node: self.node.clone(),
            instance,
            sent_at: Some(daemon::now().into()),
            services: self.services.clone(),
        });
        let predictions = self.hub.subscribe(Filter::everything()).into_stream();
        let predictions = predictions
            .map(|prediction| Message::Prediction(proto::Prediction::new(&prediction, &[])));
        let messages = stream::iter([hello]).chain(predictions).take_until(left);
        let requests = messages.map(|message| proto::ReportRequest {
            message: Some(message),
        });
        let assignments = in_time(client.report(requests))
            .await
            .map_err(status_error)?;
        Ok((client, assignments))
    }

    async fn send_history(&self, mut client: Client) -> Result<Infallible> {
        let mut backoff = Backoff::up_to(LONGEST_WAIT);
        let mut trouble = LogOnce::default();
        let (mut refusals, mut upload_bytes) = (0, UPLOAD_BYTES);
        let mut stored = None;
        loop {
            let request = self.next_upload(stored.take(), upload_bytes).await?;
            let Some(last) = request.batches.last().map(|batch| batch.sequence) else {
                upload_bytes = UPLOAD_BYTES;
                self.drained.send_replace(());
                self.spool.committed.notified().await;
                continue;
            };
            let (instance, count) = (request.instance.clone(), request.batches.len());
            match in_time(client.store(request)).await {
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
}

async fn follow_assignments(
    mut client: Client,
    mut assignments: Streaming<proto::Assignment>,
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
                let file =
                    tokio::time::timeout(3 * CALL_TIMEOUT, fetch(&mut client, wanted.clone()))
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

async fn in_time<T>(
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> tonic::Result<T> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, call).await;
    let answer =
        answer.map_err(|_| tonic::Status::deadline_exceeded("the aggregator did not answer"))?;
    answer.map(tonic::Response::into_inner)
}

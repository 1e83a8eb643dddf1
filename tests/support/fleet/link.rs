//! An agent's side of the protocol, without an agent.

use std::error::Error;
use std::time::Duration;

use tailcast::daemon::now;
use tailcast::rpc::client::Remote;
use tailcast::rpc::proto::fleet_client::FleetClient;
use tailcast::rpc::proto::report_request::Message;
use tailcast::rpc::proto::{self, ReportRequest};
use tailcast::store::batch::Batch;
use tailcast::types::{Outlook, Prediction, Source, State, Timestamp, Window};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;
use tonic::transport::Channel;

/// The name of every simulated service, and of its group.
pub const GROUP: &str = "shop";

pub struct Link {
    pub live: Publisher,
    pub history: Uploader,
    pub assignments: Streaming<proto::Assignment>,
}

pub struct Publisher {
    node: String,
    group: String,
    requests: mpsc::Sender<ReportRequest>,
}

#[derive(Clone)]
pub struct Uploader {
    client: FleetClient<Channel>,
    node: String,
    group: String,
    instance: String,
    sequence: u64,
}

impl Link {
    pub async fn open(remote: &Remote, node: &str) -> tonic::Result<Self> {
        Self::greet(remote, Self::hello(node)).await
    }

    pub fn hello(node: &str) -> proto::Hello {
        let service = proto::Service {
            name: GROUP.into(),
            group: GROUP.into(),
            window_seconds: 1,
        };
        proto::Hello {
            node: node.into(),
            instance: "simulated".into(),
            sent_at: Some(now().into()),
            services: vec![service],
        }
    }

    pub async fn greet(remote: &Remote, hello: proto::Hello) -> tonic::Result<Self> {
        let mut history = Uploader::connect(remote, &hello.node).await;
        history.instance = hello.instance.clone();
        if let Some(service) = hello.services.first() {
            history.group = service.group.clone();
        }
        let (requests, queue) = mpsc::channel(1);
        let live = Publisher {
            node: hello.node.clone(),
            group: history.group.clone(),
            requests,
        };
        live.send(Message::Hello(hello)).await;
        let assignments = history
            .client
            .report(ReceiverStream::new(queue))
            .await?
            .into_inner();
        Ok(Self {
            live,
            history,
            assignments,
        })
    }

    /// Waits until the connection itself fails, as opposed to the report being refused.
    pub async fn wait_until_cut_off(&mut self) {
        let ended = tokio::time::timeout(Duration::from_secs(60), self.refusal()).await;
        let status = ended.expect("the connection is closed");
        assert!(status.source().is_some(), "{status}");
    }

    /// Waits until the aggregator ends the report.
    pub async fn refusal(&mut self) -> tonic::Status {
        loop {
            if let Err(status) = self
                .assignments
                .message()
                .await
                .map(|next| next.expect("a refusal comes"))
            {
                return status;
            }
        }
    }
}

impl Publisher {
    /// As this link's node and group, unless the prediction names others.
    pub async fn publish(&self, mut prediction: proto::Prediction) {
        if prediction.node.is_empty() {
            prediction.node = self.node.clone();
        }
        if prediction.group == GROUP {
            prediction.group = self.group.clone();
        }
        self.send(Message::Prediction(prediction)).await;
    }

    /// If the report has ended, `assignments` says why.
    async fn send(&self, message: Message) {
        self.requests
            .send(ReportRequest {
                message: Some(message),
            })
            .await
            .ok();
    }
}

impl Uploader {
    pub async fn connect(remote: &Remote, node: &str) -> Self {
        let client = FleetClient::new(remote.connect().await.unwrap());
        Self {
            client,
            node: node.into(),
            group: GROUP.into(),
            instance: "simulated".into(),
            sequence: 0,
        }
    }

    pub async fn store(&mut self, windows: Vec<u8>) -> tonic::Result<()> {
        self.sequence += 1;
        let batch = proto::SealedBatch {
            service: GROUP.into(),
            group: self.group.clone(),
            sequence: self.sequence,
            windows,
        };
        let request = proto::StoreRequest {
            node: self.node.clone(),
            instance: self.instance.clone(),
            batches: vec![batch],
        };
        self.client.store(request).await.map(drop)
    }

    pub async fn fetch(&mut self, version: &str) -> tonic::Result<Vec<u8>> {
        let request = proto::FetchModelRequest {
            group: GROUP.into(),
            version: version.into(),
        };
        let mut chunks = self.client.fetch_model(request).await?.into_inner();
        let mut file = Vec::new();
        while let Some(chunk) = chunks.message().await? {
            file.extend(chunk.data);
        }
        Ok(file)
    }
}

pub fn seal(windows: Vec<Window>) -> Vec<u8> {
    Batch {
        windows,
        backends: Vec::new(),
    }
    .seal()
}

/// A dependable prediction of no node in particular, which holds for five seconds from now.
pub fn message(window_start: Timestamp, outlook: Outlook) -> proto::Prediction {
    let prediction = Prediction {
        source: Source {
            service: GROUP.into(),
            group: GROUP.into(),
            ..Source::default()
        },
        window_start,
        window_seconds: 1,
        expires: now().plus_seconds(5),
        state: State::Forecasting,
        model: None,
        cpu_scope: "host".into(),
        outlook,
    };
    proto::Prediction::new(&prediction, &[])
}

//! The uplink against aggregators that answer from a script, on Unix sockets.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Mutex;

use futures_util::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{UnboundedReceiverStream, UnixListenerStream};
use tonic::{Request, Response, Status};

use super::*;
use crate::agent::forecasting::ForecastEvent;
use crate::config::agent::{AgentConfig, ServiceConfig};
use crate::daemon::StateDir;
use crate::metrics::Metrics;
use crate::model::{MAX_MODEL_BYTES, Model};
use crate::rpc::Address;
use crate::rpc::proto::fleet_server::{Fleet, FleetServer};
use crate::store::batch::Batch;
use crate::store::spool::SealedBatch;
use crate::types::{State, Window};

const MODEL: &[u8] = include_bytes!("../../../tests/fixtures/model-v1.model");
const NOW: Timestamp = Timestamp::from_seconds(1_000);
/// So that no test depends on how fast the machine is.
const PATIENT: UplinkTimeouts = UplinkTimeouts {
    call: Duration::from_secs(600),
    last_upload: Duration::from_secs(600),
};

/// What an aggregator was told.
#[derive(Debug, PartialEq)]
enum Heard {
    Hello,
    /// The numbers of the batches.
    Store(Vec<i64>),
    Fetch,
    Prediction(State),
}

/// How the aggregators answer, in turn. Once a list is used up, all goes well.
#[derive(Default)]
struct Script {
    hellos: VecDeque<Code>,
    /// `None` is no answer.
    stores: VecDeque<Option<Code>>,
    models: VecDeque<Option<Vec<u8>>>,
    /// The way to the agent of the latest connection.
    assignments: Option<mpsc::UnboundedSender<tonic::Result<proto::Assignment>>>,
}

struct Replica {
    number: usize,
    script: Arc<Mutex<Script>>,
    heard: mpsc::UnboundedSender<(usize, Heard)>,
}

#[tonic::async_trait]
impl Fleet for Replica {
    type ReportStream = UnboundedReceiverStream<tonic::Result<proto::Assignment>>;
    type FetchModelStream = BoxStream<'static, tonic::Result<proto::ModelChunk>>;

    async fn report(
        &self,
        request: Request<Streaming<proto::ReportRequest>>,
    ) -> tonic::Result<Response<Self::ReportStream>> {
        let (sender, assignments) = mpsc::unbounded_channel();
        self.script.lock().unwrap().assignments = Some(sender.clone());
        self.heard.send((self.number, Heard::Hello)).ok();
        if let Some(code) = self.script.lock().unwrap().hellos.pop_front() {
            return Err(Status::new(code, "scripted"));
        }
        let (number, heard, sender) = (self.number, self.heard.clone(), sender.downgrade());
        let mut inbox = request.into_inner();
        tokio::spawn(async move {
            while let Ok(Some(request)) = inbox.message().await {
                if let Some(Message::Prediction(prediction)) = request.message {
                    let state = Prediction::from(prediction).state;
                    heard.send((number, Heard::Prediction(state))).ok();
                }
            }
            sender
                .upgrade()
                .map(|sender| sender.send(Err(Status::ok(""))).ok())
        });
        Ok(Response::new(assignments.into()))
    }

    async fn store(
        &self,
        request: Request<proto::StoreRequest>,
    ) -> tonic::Result<Response<proto::StoreReply>> {
        let number = |batch: &proto::SealedBatch| {
            Batch::open(&batch.windows).unwrap().windows[0]
                .start
                .seconds()
        };
        let batches = request.get_ref().batches.iter().map(number).collect();
        self.heard.send((self.number, Heard::Store(batches))).ok();
        let answer = self.script.lock().unwrap().stores.pop_front();
        match answer {
            None | Some(Some(Code::Ok)) => Ok(Response::new(proto::StoreReply::default())),
            Some(Some(code)) => Err(Status::new(code, "scripted")),
            Some(None) => std::future::pending().await,
        }
    }

    async fn fetch_model(
        &self,
        _: Request<proto::FetchModelRequest>,
    ) -> tonic::Result<Response<Self::FetchModelStream>> {
        self.heard.send((self.number, Heard::Fetch)).ok();
        let file = self.script.lock().unwrap().models.pop_front();
        let file = file.unwrap_or(Some(MODEL.into()));
        let file = file.ok_or_else(|| Status::not_found("scripted"))?;
        let chunks = file
            .chunks(1 << 20)
            .map(|data| Ok(proto::ModelChunk { data: data.into() }));
        Ok(Response::new(stream::iter(Vec::from_iter(chunks)).boxed()))
    }
}

struct Rig {
    directory: tempfile::TempDir,
    script: Arc<Mutex<Script>>,
    tell: mpsc::UnboundedSender<(usize, Heard)>,
    heard: mpsc::UnboundedReceiver<(usize, Heard)>,
    spool: SharedSpool,
    metrics: AgentMetrics,
    events: crossbeam_channel::Receiver<ForecastEvent>,
    running: Option<watch::Sender<()>>,
    uplink: tokio::task::JoinHandle<()>,
}

fn socket(directory: &Path, replica: usize) -> std::path::PathBuf {
    directory.join(format!("{replica}.sock"))
}

impl Rig {
    /// With batches 1 to 3 in the spool, and no aggregator yet. The uplink starts at the next await.
    fn new(replicas: usize, script: Script) -> Self {
        Self::with_timeouts(replicas, script, PATIENT)
    }

    fn with_timeouts(replicas: usize, script: Script, timeouts: UplinkTimeouts) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir::open(&directory.path().join("state")).unwrap();
        let mut spool = Spool::open(&state, 1 << 20).unwrap();
        spool.commit(&[], &[1, 2, 3].map(batch)).unwrap();
        let config = AgentConfig {
            aggregators: Vec::from_iter(
                (0..replicas).map(|at| Address::Unix(socket(directory.path(), at))),
            ),
            service: vec![ServiceConfig {
                name: "web".into(),
                ..ServiceConfig::default()
            }],
            ..AgentConfig::default()
        };
        let (sender, events) = crossbeam_channel::unbounded();
        let models = ModelFiles::load(&state, &config, sender, crossbeam_channel::unbounded().0);
        let running = watch::Sender::new(());
        let uplink = Uplink {
            services: config
                .service
                .iter()
                .map(crate::agent::introduction)
                .collect(),
            remote: Remote {
                addresses: config.aggregators,
                tls: None,
            },
            node: "node".into(),
            hub: Hub::default(),
            spool: SharedSpool::new(spool),
            concealer: Arc::new(SpoolConcealer::new(&config.service).unwrap()),
            metrics: AgentMetrics::new(&Metrics::default()),
            running: running.subscribe(),
            timeouts,
            clock: || NOW,
        };
        let (tell, heard) = mpsc::unbounded_channel();
        Self {
            directory,
            script: Arc::new(script.into()),
            tell,
            heard,
            spool: uplink.spool.clone(),
            metrics: uplink.metrics.clone(),
            events,
            running: Some(running),
            uplink: tokio::spawn(uplink.run(models.unwrap())),
        }
    }

    fn serving(replicas: usize, script: Script) -> Self {
        let rig = Self::new(replicas, script);
        (0..replicas).for_each(|replica| rig.serve(replica));
        rig
    }

    fn serve(&self, number: usize) {
        let listener = tokio::net::UnixListener::bind(socket(self.directory.path(), number));
        let replica = Replica {
            number,
            script: self.script.clone(),
            heard: self.tell.clone(),
        };
        let server = tonic::transport::Server::builder()
            .add_service(tonic_health::server::health_reporter().1)
            .add_service(FleetServer::new(replica));
        tokio::spawn(server.serve_with_incoming(UnixListenerStream::new(listener.unwrap())));
    }

    /// Returns which replica heard each.
    async fn expect(&mut self, expected: &[Heard]) -> Vec<usize> {
        let mut replicas = Vec::new();
        for expected in expected {
            let next = tokio::time::timeout(Duration::from_secs(60), self.heard.recv()).await;
            let (replica, heard) = next.unwrap_or_else(|_| panic!("no {expected:?}")).unwrap();
            assert_eq!(heard, *expected);
            replicas.push(replica);
        }
        replicas
    }

    /// Stops the agent, and returns how many batches stay in the spool.
    async fn stop(&mut self) -> usize {
        self.running = None;
        (&mut self.uplink).await.unwrap();
        self.spool
            .with(|spool| spool.unsent(usize::MAX))
            .await
            .unwrap()
            .len()
    }
}

fn batch(number: i64) -> SealedBatch {
    let batch = Batch {
        windows: vec![Window::unknown(Timestamp::from_seconds(number), 1)],
        ..Batch::default()
    };
    SealedBatch {
        service: "web".into(),
        group: "web".into(),
        windows: batch.seal(),
    }
}

fn stores(answers: &[Code]) -> Script {
    Script {
        stores: answers.iter().copied().map(Some).collect(),
        ..Script::default()
    }
}

fn all() -> Heard {
    Heard::Store(vec![1, 2, 3])
}

#[tokio::test]
async fn a_stop_sends_the_last_history_and_then_a_goodbye() {
    let mut rig = Rig::serving(1, Script::default());
    rig.expect(&[Heard::Hello, all()]).await;
    rig.spool
        .with(|spool| spool.commit(&[], &[batch(4)]))
        .await
        .unwrap();

    assert_eq!(rig.stop().await, 0);

    rig.expect(&[Heard::Store(vec![4]), Heard::Prediction(State::Left)])
        .await;
}

#[tokio::test]
async fn a_stop_says_goodbye_although_history_gets_no_answer() {
    let script = Script {
        stores: [None].into(),
        ..Script::default()
    };
    let last_upload = Duration::from_millis(10);
    let mut rig = Rig::with_timeouts(
        1,
        script,
        UplinkTimeouts {
            last_upload,
            ..PATIENT
        },
    );
    rig.serve(0);
    rig.expect(&[Heard::Hello, all()]).await;
    assert_eq!(rig.stop().await, 3);
    rig.expect(&[Heard::Prediction(State::Left)]).await;
}

#[tokio::test]
async fn a_stop_without_an_aggregator_ends_and_keeps_the_history() {
    assert_eq!(Rig::new(2, Script::default()).stop().await, 3);
}

#[tokio::test]
async fn an_aggregator_that_starts_late_or_refuses_the_hello_is_tried_again() {
    let hellos = [Code::ResourceExhausted].into();
    let mut rig = Rig::new(
        1,
        Script {
            hellos,
            ..Script::default()
        },
    );
    // The uplink's first try needs the spool, and is in line for it before this.
    tokio::task::yield_now().await;
    rig.spool.with(|_| ()).await;
    assert_eq!(rig.metrics.connected.get(), 0);
    rig.serve(0);
    rig.expect(&[Heard::Hello, Heard::Hello, all()]).await;
    assert_eq!(rig.metrics.connected.get(), 1);
}

#[tokio::test]
async fn a_connection_that_the_aggregator_ends_is_made_again() {
    let mut rig = Rig::serving(1, Script::default());
    rig.expect(&[Heard::Hello, all()]).await;
    rig.script.lock().unwrap().assignments = None;
    rig.expect(&[Heard::Hello]).await;
}

#[tokio::test]
async fn only_the_batch_that_can_never_be_stored_is_dropped() {
    let (bad, good) = (Code::InvalidArgument, Code::Ok);
    let mut rig = Rig::serving(1, stores(&[bad, good, bad, good]));
    rig.expect(&[Heard::Hello, all()]).await;
    rig.expect(&[1, 2, 3].map(|number| Heard::Store(vec![number])))
        .await;
    assert_eq!(
        (rig.stop().await, rig.metrics.dropped_batches.get()),
        (0, 1)
    );
}

#[tokio::test]
async fn history_from_an_instance_that_the_aggregator_does_not_know_brings_a_new_hello() {
    let mut rig = Rig::serving(1, stores(&[Code::AlreadyExists]));
    rig.expect(&[Heard::Hello, all(), Heard::Hello, all()])
        .await;
}

#[tokio::test]
async fn refused_history_is_offered_again_and_never_dropped() {
    let refusals = [Code::Unavailable, Code::FailedPrecondition, Code::Internal];
    let mut rig = Rig::serving(1, stores(&refusals));
    rig.expect(&[Heard::Hello, all(), all(), all(), all()])
        .await;
    assert_eq!(
        (rig.stop().await, rig.metrics.dropped_batches.get()),
        (0, 0)
    );
}

#[tokio::test]
async fn a_replica_that_keeps_refusing_history_is_left_for_another() {
    let mut rig = Rig::serving(2, stores(&[Code::Unavailable; 3]));
    let first = rig.expect(&[Heard::Hello, all(), all(), all()]).await[0];
    assert_eq!(rig.expect(&[Heard::Hello, all()]).await, [1 - first; 2]);
}

#[tokio::test]
async fn history_that_gets_no_answer_is_offered_again() {
    let script = Script {
        stores: [None].into(),
        ..Script::default()
    };
    let mut rig = Rig::with_timeouts(
        1,
        script,
        UplinkTimeouts {
            call: Duration::from_secs(1),
            ..PATIENT
        },
    );
    rig.serve(0);
    // On a busy machine, the hello may be slow enough to be repeated too.
    let mut offers = 0;
    while offers < 2 {
        offers += usize::from(rig.heard.recv().await.unwrap().1 == all());
    }
    assert_eq!(rig.metrics.dropped_batches.get(), 0);
}

#[tokio::test]
async fn a_model_that_is_missing_damaged_or_too_large_is_fetched_again() {
    let cut = MODEL[..MODEL.len() / 2].to_vec();
    let models = [None, Some(cut), Some(vec![0; MAX_MODEL_BYTES + 1])].into();
    let mut rig = Rig::serving(
        1,
        Script {
            models,
            ..Script::default()
        },
    );
    rig.expect(&[Heard::Hello, all()]).await;
    let version = Model::from_bytes(MODEL).unwrap().version().to_owned();
    let assignment = proto::Assignment {
        service: "web".into(),
        model: version.clone(),
        ..proto::Assignment::default()
    };
    let assignments = rig.script.lock().unwrap().assignments.clone();
    assignments.unwrap().send(Ok(assignment)).unwrap();

    rig.expect(&[(); 4].map(|()| Heard::Fetch)).await;

    let events = rig.events.clone();
    let installed = tokio::task::spawn_blocking(move || {
        events.iter().find_map(|event| match event {
            ForecastEvent::Model { model, .. } => model,
            _ => None,
        })
    });
    assert_eq!(installed.await.unwrap().unwrap().version(), version);
    let saved = std::fs::read(rig.directory.path().join("state/web.model"));
    assert_eq!(saved.unwrap(), MODEL);
}

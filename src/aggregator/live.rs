//! The live lane: predictions come from agents and other replicas, and assignments go back.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::OptionFuture;
use prost::Message as _;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::fleet::Fleet;
use super::groups::Plans;
use super::refusals::{check_names, note_refusal};
use super::roster::{Claim, Refusal};
use crate::daemon;
use crate::publish::Filter;
use crate::rpc::access::Peer;
use crate::rpc::bounds::bound_prediction;
use crate::rpc::proto::{self, report_request::Message};
use crate::rpc::server::Replies;
use crate::store::Relay;
use crate::types::{Prediction, Source, State, Timestamp};

const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
/// Telling thousands of agents of a change at once would hold up their predictions.
const ASSIGNMENT_SPREAD: Duration = Duration::from_secs(1);
const MAX_PREDICTION_BYTES: usize = 128 << 10;
const MAX_BACKENDS: usize = 4096;
/// A connection that has been replaced may still deliver what was on its way, but not for longer.
const OVERLAP_SECONDS: f64 = 3.0;

type Outbox = mpsc::Sender<tonic::Result<proto::Assignment>>;

/// What replicas tell each other. A field is only ever added.
#[derive(prost::Message)]
struct Relayed {
    #[prost(string, tag = 1)]
    instance: String,
    #[prost(message, optional, tag = 2)]
    prediction: Option<proto::Prediction>,
    /// Asks the others for their agents' newest predictions, which may not change for a minute.
    #[prost(bool, tag = 3)]
    has_started: bool,
}

impl Relayed {
    fn of(instance: &str, prediction: proto::Prediction) -> Self {
        Self {
            instance: instance.to_owned(),
            prediction: Some(prediction),
            has_started: false,
        }
    }

    fn send(self, relay: &dyn Relay) {
        relay.send(self.encode_to_vec().into());
    }
}

struct Session {
    fleet: Arc<Fleet>,
    relay: Option<Arc<dyn Relay>>,
    hello: proto::Hello,
    number: u64,
    /// When a prediction first came although a later connection has the node's name.
    replaced: Option<Timestamp>,
    /// When each service's backend was last heard of.
    backends: HashMap<(String, String), Timestamp>,
}

/// Admits the agent, and starts the task that listens to it.
pub async fn open(
    fleet: Arc<Fleet>,
    peer: &Peer,
    mut inbox: Streaming<proto::ReportRequest>,
) -> tonic::Result<Replies<proto::Assignment>> {
    peer.may_report()?;
    let first = tokio::time::timeout(HELLO_TIMEOUT, inbox.message())
        .await
        .unwrap_or(Ok(None))?;
    let Some(Message::Hello(hello)) = first.and_then(|first| first.message) else {
        return Err(Status::invalid_argument("a report starts with a hello"));
    };
    let mut session = Session::admit(fleet, peer, hello)?;
    let (outbox, assignments) = mpsc::channel(1);
    tokio::spawn(async move {
        if let Err(status) = session.converse(inbox, &outbox).await {
            note_refusal(&session.fleet, &status);
            drop(session);
            outbox.send(Err(status)).await.ok();
        }
    });
    Ok(Box::pin(ReceiverStream::new(assignments)))
}

impl Session {
    fn admit(fleet: Arc<Fleet>, peer: &Peer, hello: proto::Hello) -> tonic::Result<Self> {
        let proto::Hello {
            node,
            instance,
            services,
            sent_at,
        } = &hello;
        check_names([node, instance])?;
        check_names(
            services
                .iter()
                .flat_map(|service| [&service.name, &service.group]),
        )?;
        peer.may_report_as(node, services.iter().map(|service| &service.group))?;
        let now = daemon::now();
        let services: Vec<_> = services.iter().map(|s| (&*s.name, &*s.group)).collect();
        let number = fleet
            .roster()
            .open_session(Claim { node, instance }, &services, now)?;
        for source in fleet.totals.services_of(node) {
            if peer.covers(&source.group) && !services.contains(&(&source.service, &source.group)) {
                dismiss(&fleet, source);
            }
        }
        check_clock(
            &fleet,
            node,
            sent_at.map_or(0.0, |sent| Timestamp::from(sent).seconds_since(now)),
        );
        Ok(Self {
            relay: fleet.store.relay(),
            fleet,
            hello,
            number,
            replaced: None,
            backends: HashMap::default(),
        })
    }

    /// Returns `Ok` when the agent has gone.
    async fn converse(
        &mut self,
        mut inbox: Streaming<proto::ReportRequest>,
        outbox: &Outbox,
    ) -> tonic::Result<()> {
        let mut plans = self.fleet.plans.subscribe();
        let (mut assigned, mut due) = (Vec::new(), Some(Instant::now()));
        loop {
            tokio::select! {
                message = inbox.message() => match message {
                    Ok(Some(proto::ReportRequest { message: Some(Message::Prediction(prediction)) })) => self.hear(prediction)?,
                    // A newer agent may say things that we do not know.
                    Ok(Some(_)) => {}
                    Err(status) if status.code() == tonic::Code::OutOfRange => return Err(status),
                    Ok(None) | Err(_) => return Ok(()),
                },
                Ok(()) = plans.changed(), if due.is_none() => {
                    due = Some(Instant::now() + ASSIGNMENT_SPREAD.mul_f64(fastrand::f64()));
                }
                Some(()) = OptionFuture::from(due.map(sleep_until)) => {
                    due = None;
                    let wanted = self.assignments(plans.borrow_and_update().as_deref());
                    for assignment in wanted.iter().filter(|one| !assigned.contains(*one)) {
                        outbox.send(Ok(assignment.clone())).await.ok();
                    }
                    assigned = wanted;
                }
            }
        }
    }

    fn assignments(&self, plans: Option<&Plans>) -> Vec<proto::Assignment> {
        let services = self.hello.services.iter();
        let assign = |service| plans?.assign(&self.hello.node, service);
        services.filter_map(assign).collect()
    }

    fn hear(&mut self, mut message: proto::Prediction) -> tonic::Result<()> {
        let now = daemon::now();
        self.check(&message, now)?;
        if !self.fleet.roster().is_newest(&self.hello.node, self.number) {
            // An agent that lives on beside its successor runs on a copy of the state directory.
            return match now.seconds_since(*self.replaced.get_or_insert(now)) {
                ..OVERLAP_SECONDS => Ok(()),
                _ => Err(Refusal::Duplicate(self.hello.node.clone()).into()),
            };
        }
        self.fleet.metrics.predictions.inc();
        self.check_times(&mut message, now);
        check_sight(&self.fleet, &message);
        if let Some(figure) = bound_prediction(&mut message, now) {
            let node = &self.hello.node;
            let why =
                format_args!("node {node:?} reports an impossible `{figure}`, and counts as stale");
            self.fleet.problems.report_about("values", node, why);
        }
        if let Some(relay) = &self.relay {
            Relayed::of(&self.hello.instance, message.clone()).send(&**relay);
        }
        publish(&self.fleet, message.into(), now);
        Ok(())
    }

    fn check(&mut self, message: &proto::Prediction, now: Timestamp) -> tonic::Result<()> {
        let proto::Hello { node, services, .. } = &self.hello;
        let is_its_own = |s: &proto::Service| s.name == message.service && s.group == message.group;
        if message.node != *node || !services.iter().any(is_its_own) {
            let message = format!(
                "node {node:?} sent a prediction for a service that its hello did not name"
            );
            return Err(Status::permission_denied(message));
        }
        if message.encoded_len() > MAX_PREDICTION_BYTES {
            let message = format!(
                "node {node:?} sent a prediction of more than {} KiB",
                MAX_PREDICTION_BYTES >> 10
            );
            return Err(Status::out_of_range(message));
        }
        check_names(
            [&message.backend, &message.model]
                .into_iter()
                .filter(|name| !name.is_empty()),
        )?;
        if !message.backend.is_empty() {
            self.backends
                .insert((message.service.clone(), message.backend.clone()), now);
            if self.backends.len() > MAX_BACKENDS {
                self.backends
                    .retain(|_, heard| now.seconds_since(*heard) < 60.0);
            }
            if self.backends.len() > MAX_BACKENDS {
                let message = format!("node {node:?} has more than {MAX_BACKENDS} backends");
                return Err(Status::resource_exhausted(message));
            }
        }
        Ok(())
    }

    /// A clock that runs ahead must not keep a dead node's last prediction alive.
    fn check_times(&self, message: &mut proto::Prediction, now: Timestamp) {
        let start = Timestamp::from(message.window_start.unwrap_or_default());
        let expires = Timestamp::from(message.expires.unwrap_or_default());
        if start > now {
            let ahead = start.seconds_since(now);
            message.expires = Some(expires.plus_seconds(-(ahead as i64)).into());
            check_clock(&self.fleet, &self.hello.node, ahead);
        } else if expires < now {
            let node = &self.hello.node;
            let message = format_args!(
                "predictions of node {node:?} have expired when they arrive: its clock is skewed, or the network or the aggregator is slow; check NTP on both machines"
            );
            self.fleet.problems.report_about("clock", node, message);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.fleet
            .roster()
            .close_session(&self.hello.node, self.number, daemon::now());
    }
}

/// The agent's own log says which file it is, but nobody may look there.
fn check_sight(fleet: &Fleet, message: &proto::Prediction) {
    if message.state() == proto::State::NoLog && message.backend.is_empty() {
        let subject = format!("{}/{}", message.node, message.service);
        let why = format_args!(
            "{subject:?} cannot read one of its logs, so its requests are unknown; run `tailcast check` there"
        );
        fleet.problems.report_about("logs", &subject, why);
    }
}

fn check_clock(fleet: &Fleet, node: &str, ahead_seconds: f64) {
    let off = ahead_seconds.abs();
    if off > f64::from(fleet.config.limits.clock_skew_seconds) {
        let way = if ahead_seconds > 0.0 {
            "ahead"
        } else {
            "behind, or its network is that slow"
        };
        let message = format_args!(
            "the clock of node {node:?} is skewed: {off:.0} s {way}; check NTP on both machines"
        );
        fleet.problems.report_about("clock", node, message);
    }
}

fn publish(fleet: &Fleet, prediction: Prediction, now: Timestamp) {
    let prediction = Arc::new(match prediction.state {
        // It is dropped from lists as soon as it has expired.
        State::Left => Prediction {
            expires: now,
            ..prediction
        },
        _ if prediction.has_expired(now) => prediction.stale(),
        _ => prediction,
    });
    fleet.totals.hear(&prediction, now);
    fleet.hub.publish(prediction);
}

/// Says goodbye for a service that will not, here and on the other replicas.
pub fn dismiss(fleet: &Fleet, source: Source) {
    let now = daemon::now();
    let goodbye = Prediction::goodbye(source, now);
    if let Some(relay) = fleet.store.relay() {
        Relayed::of("", proto::Prediction::new(&goodbye, &[])).send(&*relay);
    }
    publish(fleet, goodbye, now);
}

/// Publishes what the other replicas' agents say.
pub async fn hear_replicas(fleet: &Fleet) -> Infallible {
    let Some(relay) = fleet.store.relay() else {
        return std::future::pending().await;
    };
    Relayed {
        has_started: true,
        ..Relayed::default()
    }
    .send(&*relay);
    loop {
        let Relayed {
            instance,
            prediction,
            has_started,
        } = Relayed::decode(relay.receive().await).unwrap_or_default();
        if has_started {
            repeat_newest(fleet, &*relay);
        }
        let Some(mut message) = prediction else {
            continue;
        };
        bound_prediction(&mut message, daemon::now());
        let (prediction, now) = (Prediction::from(message), daemon::now());
        if prediction.state == State::Left {
            publish(fleet, prediction, now);
            continue;
        }
        let source = &prediction.source;
        let claim = Claim {
            node: &source.node,
            instance: &instance,
        };
        let admitted = fleet.roster().admit(
            claim,
            &source.service,
            &source.group,
            now,
            prediction.expires,
        );
        match admitted {
            Ok(()) => publish(fleet, prediction, now),
            Err(refusal) => note_refusal(fleet, &refusal.into()),
        }
    }
}

fn repeat_newest(fleet: &Fleet, relay: &dyn Relay) {
    let newest = fleet.hub.latest(&Filter::everything());
    let roster = fleet.roster();
    for prediction in newest {
        if let Some(instance) = roster.connected_instance(&prediction.source.node) {
            Relayed::of(instance, proto::Prediction::new(&prediction, &[])).send(relay);
        }
    }
}

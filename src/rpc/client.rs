//! Reaching an agent or aggregator, and staying subscribed to it.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::FutureExt;
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::address::Address;
use super::holder::{Holder, Role};
use super::proto::predictions_client::PredictionsClient;
use super::reread::off_thread;
use super::server::KEEPALIVE;
use super::{connector, proto, tls};
use crate::daemon;
use crate::publish::Filter;
use crate::types::Prediction;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A daemon, or several replicas of one.
#[derive(Clone, Debug)]
pub struct Remote {
    pub addresses: Vec<Address>,
    /// A TLS directory. Unix sockets do without.
    pub tls: Option<PathBuf>,
}

impl Remote {
    /// Connects to the first aggregator that answers.
    pub async fn connect(&self) -> Result<Channel> {
        let server = ServerCheck::new(&[Role::Aggregator]);
        Ok(self.first_to_answer(&server).await?.1)
    }

    /// The same, for a lasting connection. If that fails, its replica is the last to be tried again.
    pub async fn connect_in_turn(&mut self) -> Result<Channel> {
        self.next_in_turn(&ServerCheck::new(&[Role::Aggregator]))
            .await
    }

    async fn next_in_turn(&mut self, server: &ServerCheck) -> Result<Channel> {
        let (index, channel) = self.first_to_answer(server).await?;
        self.addresses.rotate_left(index + 1);
        Ok(channel)
    }

    async fn first_to_answer(&self, server: &ServerCheck) -> Result<(usize, Channel)> {
        let mut failures = Vec::new();
        for (index, address) in self.addresses.iter().enumerate() {
            match self.connect_to(address, server).await {
                Ok(channel) => return Ok((index, channel)),
                Err(error) => failures.push(format!("cannot connect to {address}: {error}")),
            }
        }
        Err(anyhow!(failures.join("; ")))
    }

    async fn connect_to(&self, address: &Address, server: &ServerCheck) -> Result<Channel> {
        server.seen.send_replace(None);
        let connecting = match (address, &self.tls) {
            (Address::Unix(_), _) => open_plain(address.to_string()).boxed(),
            (Address::Tcp(text), Some(directory)) => open_tls(text, directory, server).boxed(),
            (Address::Tcp(text), None) if address.is_local() => {
                open_plain(format!("http://{text}")).boxed()
            }
            (Address::Tcp(_), None) => {
                return Err(anyhow!(
                    "another machine is reached only over TLS; pass --tls DIR, as made by `tailcast certs`"
                ));
            }
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
        let channel = connected.context("no answer")?.map_err(cause)?;

        // In TLS 1.3 a server judges our certificate after our side of the handshake has ended.
        let mut health = HealthClient::new(channel.clone());
        let answer =
            tokio::time::timeout(KEEPALIVE, health.check(HealthCheckRequest::default())).await;
        match answer.context("no answer")? {
            Err(status) if status.source().is_some() => Err(self.explain_closing(address).await),
            // Every gRPC listener serves health, and a web server answers it with a 404.
            Err(status) if matches!(status.code(), Code::Unimplemented | Code::Internal) => {
                Err(anyhow!(
                    "it does not speak gRPC: give the daemon's --listen address, not its --http one"
                ))
            }
            _ => Ok(channel),
        }
    }

    /// The transport seldom passes on the server's own reason.
    async fn explain_closing(&self, address: &Address) -> anyhow::Error {
        let why = match (address, self.tls.clone()) {
            (Address::Unix(_), _) => "it may be stopping".to_owned(),
            (_, None) => "it may need --tls DIR".to_owned(),
            (_, Some(directory)) => match off_thread(move || tls::holder_of(&directory)).await {
                Ok(own) if own.valid.end < daemon::now() => format!(
                    "our certificate expired at {}; renew it with `tailcast certs`",
                    own.valid.end
                ),
                Ok(own) if !own.is_for_clients => {
                    format!("our certificate lacks the usage `client auth`; it {own}")
                }
                _ => "our certificate may be revoked, or from another authority; its log will say"
                    .to_owned(),
            },
        };
        anyhow!("it closed the connection: {why}")
    }
}

/// The roles that a TLS server may have, and whose certificate it last showed.
#[derive(Clone)]
struct ServerCheck {
    roles: &'static [Role],
    seen: watch::Sender<Option<Holder>>,
}

impl ServerCheck {
    fn new(roles: &'static [Role]) -> Self {
        Self {
            roles,
            seen: watch::Sender::new(None),
        }
    }

    /// An agent serves only its own predictions, so one that sends others poses as the aggregator.
    fn may_send(&self, prediction: &proto::Prediction) -> Result<()> {
        if let Some(server) = &*self.seen.borrow() {
            ensure!(
                server.is(Role::Aggregator)
                    || (server.speaks_for(&prediction.node) && server.covers(&prediction.group)),
                "it sends others' predictions, which needs an aggregator's certificate, and its own {server}"
            );
        }
        Ok(())
    }
}

fn endpoint(uri: String) -> Result<Endpoint> {
    Ok(Endpoint::from_shared(uri)?
        .http2_keep_alive_interval(KEEPALIVE)
        .keep_alive_timeout(KEEPALIVE)
        // A connection counts as idle once a reply stream is all that holds it.
        .keep_alive_while_idle(true))
}

async fn open_plain(uri: String) -> Result<Channel> {
    Ok(endpoint(uri)?.connect().await?)
}

/// A channel reconnects by itself, so the server is checked in its connector.
async fn open_tls(address: &str, directory: &Path, server: &ServerCheck) -> Result<Channel> {
    // With `https` as the endpoint's own scheme, tonic would add a second layer of TLS.
    let endpoint = endpoint(format!("http://{address}"))?;
    let endpoint = endpoint.origin(format!("https://{address}").parse()?);
    let given = (address.to_owned(), directory.to_owned(), server.clone());
    let connector = tower::service_fn(move |_| {
        let (address, directory, server) = given.clone();
        async move {
            let connected = connector::connect(&address, directory, server.roles).await;
            let (connection, holder) = connected.map_err(|error| anyhow!("{error:#}"))?;
            server.seen.send_replace(Some(holder));
            anyhow::Ok(TokioIo::new(connection))
        }
    });
    Ok(endpoint.connect_with_connector(connector).await?)
}

/// Transport errors wrap their cause in layers that say nothing.
fn cause(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let error = error.into();
    let root = error.root_cause();
    let io_error = root
        .downcast_ref::<io::Error>()
        .or_else(|| root.downcast_ref::<h2::Error>()?.get_io());
    match io_error.map(io::Error::kind) {
        // This is how rustls sees any server stop.
        Some(io::ErrorKind::UnexpectedEof) => anyhow!("the other end closed it"),
        _ => anyhow!("{root}"),
    }
}

/// A failed call, in the words of the server or else of the transport.
pub fn status_error(status: tonic::Status) -> anyhow::Error {
    match status.source() {
        Some(_) => anyhow!("the connection failed: {}", cause(status)),
        None if status.code() == Code::Unimplemented && status.message().is_empty() => {
            anyhow!("only an aggregator serves this, and that address may be an agent's")
        }
        None => anyhow!("{}", status.message()),
    }
}

/// Waits that double up to a cap. Jitter keeps a fleet from returning all at once.
pub struct Backoff {
    cap: Duration,
    failures: u32,
}

impl Backoff {
    pub fn up_to(cap: Duration) -> Self {
        Self { cap, failures: 0 }
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    pub async fn wait(&mut self) {
        let longest = Duration::from_millis(200 << self.failures.min(16)).min(self.cap);
        self.failures += 1;
        tokio::time::sleep(longest.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}

/// A subscription that reconnects.
pub struct Subscriber {
    remote: Remote,
    server: ServerCheck,
    request: proto::SubscribeRequest,
    stream: Option<Streaming<proto::Prediction>>,
    backoff: Backoff,
}

/// Subscribes to an aggregator or an agent. Nothing is sent until the first prediction is asked for.
pub fn subscribe(remote: Remote, filter: Filter) -> Subscriber {
    Subscriber {
        remote,
        server: ServerCheck::new(&[Role::Aggregator, Role::Agent]),
        request: filter.into(),
        stream: None,
        backoff: Backoff::up_to(Duration::from_secs(2)),
    }
}

impl Subscriber {
    /// An error is returned after a short wait, and the next call connects again. Safe to cancel.
    pub async fn next(&mut self) -> Result<Prediction> {
        let received = self.receive().await;
        if received.is_ok() {
            self.backoff.reset();
        } else {
            self.stream = None;
            self.backoff.wait().await;
        }
        received
    }

    async fn receive(&mut self) -> Result<Prediction> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let channel = self.remote.next_in_turn(&self.server).await?;
                let mut client = PredictionsClient::new(channel);
                let response = client
                    .subscribe(self.request.clone())
                    .await
                    .map_err(status_error)?;
                self.stream.insert(response.into_inner())
            }
        };
        let message = stream.message().await.map_err(status_error)?;
        let message = message.context("the server ended the subscription")?;
        self.server.may_send(&message)?;
        Ok(message.into())
    }
}

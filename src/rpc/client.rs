//! Reaching an agent or aggregator, and staying subscribed to it.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Streaming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::proto::predictions_client::PredictionsClient;
use super::server::KEEPALIVE;
use super::{Address, proto, tls};
use crate::daemon;
use crate::publish::Filter;
use crate::types::Prediction;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// What rustls says of a server, and what that means here.
const ADVICE: [(&str, &str); 3] = [
    (
        "UnknownIssuer",
        "its certificate is from another authority than ca.pem",
    ),
    (
        "not valid for name",
        "add this name with `tailcast certs aggregator HOST`",
    ),
    ("corrupt message", "it may be running without --tls"),
];

/// A daemon, or several replicas of one.
#[derive(Clone, Debug)]
pub struct Remote {
    pub addresses: Vec<Address>,
    /// A TLS directory. Unix sockets do without.
    pub tls: Option<PathBuf>,
}

impl Remote {
    /// Connects to the first address that answers.
    pub async fn connect(&self) -> Result<Channel> {
        Ok(self.first_to_answer().await?.1)
    }

    /// The same, for a lasting connection. If that fails, its replica is the last to be tried again.
    pub async fn connect_in_turn(&mut self) -> Result<Channel> {
        let (index, channel) = self.first_to_answer().await?;
        self.addresses.rotate_left(index + 1);
        Ok(channel)
    }

    async fn first_to_answer(&self) -> Result<(usize, Channel)> {
        let mut failures = Vec::new();
        for (index, address) in self.addresses.iter().enumerate() {
            match self.connect_to(address).await {
                Ok(channel) => return Ok((index, channel)),
                Err(error) => failures.push(format!("cannot connect to {address}: {error}")),
            }
        }
        Err(anyhow!(failures.join("; ")))
    }

    async fn connect_to(&self, address: &Address) -> Result<Channel> {
        let endpoint = match (address, &self.tls) {
            (Address::Unix(_), _) => Endpoint::from_shared(address.to_string())?,
            (Address::Tcp(text), Some(directory)) => {
                let config = tls::client_config(directory).map_err(|error| anyhow!("{error:#}"))?;
                let endpoint = Endpoint::from_shared(format!("https://{text}"))?.tls_config(config);
                endpoint.map_err(|error| {
                    anyhow!("bad TLS files in {}: {}", directory.display(), cause(error))
                })?
            }
            (Address::Tcp(text), None) if address.is_local() => {
                Endpoint::from_shared(format!("http://{text}"))?
            }
            (Address::Tcp(_), None) => {
                return Err(anyhow!(
                    "another machine is reached only over TLS; pass --tls DIR, as made by `tailcast certs`"
                ));
            }
        };
        let endpoint = endpoint
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            // A connection counts as idle once a reply stream is all that holds it.
            .keep_alive_while_idle(true);
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, endpoint.connect()).await;
        let channel = connected.context("no answer")?.map_err(cause)?;

        // In TLS 1.3 a server judges our certificate after our side of the handshake has ended.
        let mut health = HealthClient::new(channel.clone());
        let answer =
            tokio::time::timeout(KEEPALIVE, health.check(HealthCheckRequest::default())).await;
        match answer.context("no answer")? {
            Err(status) if status.source().is_some() => Err(self.explain_closing(address)),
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
    fn explain_closing(&self, address: &Address) -> anyhow::Error {
        let why = match (address, &self.tls) {
            (Address::Unix(_), _) => "it may be stopping".to_owned(),
            (_, None) => "it may need --tls DIR".to_owned(),
            (_, Some(directory)) => match tls::expiry_in(directory) {
                Some(end) if end < daemon::now() => {
                    format!("our certificate expired at {end}; renew it with `tailcast certs`")
                }
                _ => "our certificate may be from another authority; its log will say".to_owned(),
            },
        };
        anyhow!("it closed the connection: {why}")
    }
}

/// Transport errors wrap their cause in layers that say nothing.
fn cause(error: impl Into<anyhow::Error>) -> anyhow::Error {
    let cause = error.into().root_cause().to_string();
    // This is how rustls sees any server stop.
    if cause.contains("without sending TLS close_notify") {
        return anyhow!("the other end closed it");
    }
    match ADVICE.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, advice)) => anyhow!("{cause} ({advice})"),
        None => anyhow!(cause),
    }
}

/// A failed call, in the words of the server or else of the transport.
pub fn refusal(status: tonic::Status) -> anyhow::Error {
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
    request: proto::SubscribeRequest,
    stream: Option<Streaming<proto::Prediction>>,
    backoff: Backoff,
}

pub fn subscribe(remote: Remote, filter: Filter) -> Subscriber {
    Subscriber {
        remote,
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
                let mut client = PredictionsClient::new(self.remote.connect_in_turn().await?);
                let response = client
                    .subscribe(self.request.clone())
                    .await
                    .map_err(refusal)?;
                self.stream.insert(response.into_inner())
            }
        };
        let message = stream.message().await.map_err(refusal)?;
        Ok(message.context("the server ended the subscription")?.into())
    }
}

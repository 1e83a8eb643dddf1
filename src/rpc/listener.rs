//! Accepting connections: on loopback or a Unix socket as they are, anywhere else only with TLS.

use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use axum::serve::Listener as Accept;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::task::JoinSet;

use super::acceptor::ServerTls;
use super::access::Peer;
use super::address::Address;
use super::connection::{Caller, Connection, Io};
use super::holder::Holder;
use super::loopback::LoopbackUsers;
use super::slots::{ConnectionSlot, ConnectionSlots};
use crate::daemon;

/// A whole fleet reconnects at once after a restart.
const BACKLOG: u32 = 4096;
/// A listener that stays at its cap says so once in this time.
const WARNING_PAUSE: Duration = Duration::from_secs(600);
/// The wall clock may be set while we wait for a certificate to end.
const CLOCK_POLL: Duration = Duration::from_secs(10);

/// Whom a listener serves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// The aggregator's gRPC clients, some of whom write.
    Fleet,
    /// An agent's gRPC clients, who only read.
    Subscribers,
    /// HTTP clients, who prove themselves with a token, not a certificate.
    Browsers,
    /// Load balancers, which speak plain TCP from anywhere and are told only load figures.
    Balancers,
}

impl Audience {
    /// The most connections at once. All of an agent's listeners together get a quarter of its
    /// open files, so that no client can cost it a log or its CPU figures.
    fn cap(self, open_files: u64) -> usize {
        let cap = match self {
            Self::Fleet => (open_files - (open_files / 2).min(2048)).min(65_536),
            Self::Subscribers | Self::Browsers => (open_files / 16).min(256),
            Self::Balancers => (open_files / 8).min(1024),
        };
        cap.max(1) as usize
    }

    /// The most gRPC calls open on one connection, which bounds its memory. Each is above the
    /// number of streams that its services admit to one client.
    pub(super) fn calls_per_connection(self) -> u32 {
        match self {
            Self::Fleet => 2048,
            Self::Subscribers | Self::Browsers => 128,
            Self::Balancers => 16,
        }
    }
}

/// A socket that admits a bounded number of connections, each for a bounded idle time.
pub struct Listener {
    address: Address,
    audience: Audience,
    socket: Socket,
    cap: usize,
    slots: ConnectionSlots,
    /// Connections whose peer is not yet known.
    greetings: JoinSet<Option<Connection>>,
    last_warning: Option<Instant>,
}

enum Socket {
    Unix(UnixListener),
    Tcp(TcpListener, Identification),
}

/// How a TCP listener learns who its peers are.
#[derive(Clone)]
enum Identification {
    None,
    User(Arc<LoopbackUsers>),
    Certificate(Arc<ServerTls>),
}

/// Finds out who a new connection's peer is. `None` if it is refused.
type Greeting = BoxFuture<'static, Option<(Box<dyn Io>, Peer)>>;

impl Listener {
    /// With a TLS directory, a TCP listener speaks only TLS. Without one it must be on loopback,
    /// unless it is for balancers.
    pub async fn bind(address: &Address, tls: Option<&Path>, audience: Audience) -> Result<Self> {
        let bound = match address {
            Address::Unix(path) => bind_unix(path).map(|socket| (socket, address.clone())),
            Address::Tcp(text) => bind_tcp(text, tls, audience).await,
        };
        let (socket, address) = bound.with_context(|| format!("cannot listen on {address}"))?;
        let cap = audience.cap(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
        Ok(Self {
            address,
            audience,
            socket,
            cap,
            slots: ConnectionSlots::new(cap),
            greetings: JoinSet::new(),
            last_warning: None,
        })
    }

    /// With the real port, if port 0 was asked for.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn audience(&self) -> Audience {
        self.audience
    }

    /// `None` unless it speaks TLS.
    pub fn tls(&self) -> Option<Arc<ServerTls>> {
        match &self.socket {
            Socket::Tcp(_, Identification::Certificate(tls)) => Some(tls.clone()),
            _ => None,
        }
    }

    /// Errors are waited out, and a slow handshake delays no other.
    pub async fn next(&mut self) -> Connection {
        loop {
            tokio::select! {
                biased;
                Some(greeted) = self.greetings.join_next() => {
                    if let Ok(Some(connection)) = greeted {
                        return connection;
                    }
                }
                greeting = self.socket.accept() => self.admit(greeting).await,
            }
        }
    }

    async fn admit(&mut self, greeting: Greeting) {
        if self.slots.is_full() {
            self.warn_of_cap();
        }
        if let Some(slot) = self.slots.take() {
            self.greetings.spawn(connect(greeting, slot, self.tls()));
        }
        // This one gets its turn, and an evicted one is closed, before a burst brings the next.
        tokio::task::yield_now().await;
    }

    fn warn_of_cap(&mut self) {
        if self
            .last_warning
            .is_none_or(|at| at.elapsed() > WARNING_PAUSE)
        {
            self.last_warning = Some(Instant::now());
            let Self { address, cap, .. } = self;
            tracing::warn!(
                "{address} has its {cap} connections, a share of the limit on open files; idle ones are closed first, and then new ones"
            );
        }
    }
}

impl Accept for Listener {
    type Io = Connection;
    type Addr = Address;

    async fn accept(&mut self) -> (Connection, Address) {
        (self.next().await, self.address.clone())
    }

    fn local_addr(&self) -> io::Result<Address> {
        Ok(self.address.clone())
    }
}

impl Socket {
    async fn accept(&mut self) -> Greeting {
        match self {
            Self::Unix(listener) => {
                let (stream, _) = Accept::accept(listener).await;
                let peer = Peer::of_user(stream.peer_cred().ok().map(|user| user.uid()));
                std::future::ready(Some((Box::new(stream) as Box<dyn Io>, peer))).boxed()
            }
            Self::Tcp(listener, identification) => {
                let (stream, _) = Accept::accept(listener).await;
                identification.clone().greet(stream).boxed()
            }
        }
    }
}

impl Identification {
    async fn greet(self, stream: TcpStream) -> Option<(Box<dyn Io>, Peer)> {
        match self {
            Self::None => Some((Box::new(stream), Peer::Anonymous)),
            Self::User(users) => {
                let uid = users.uid_of(stream.peer_addr().ok()?).await;
                Some((Box::new(stream), Peer::of_user(uid)))
            }
            Self::Certificate(tls) => {
                let (stream, holder) = tls.accept(stream).await?;
                let peer = holder.map_or(Peer::Anonymous, |holder| Peer::Certified(holder.into()));
                Some((Box::new(stream), peer))
            }
        }
    }
}

async fn connect(
    greeting: Greeting,
    slot: Arc<ConnectionSlot>,
    tls: Option<Arc<ServerTls>>,
) -> Option<Connection> {
    let (io, peer) = tokio::select! {
        greeted = greeting => greeted?,
        () = slot.ended() => return None,
    };
    let caller = Caller {
        peer: peer.clone(),
        slot: slot.clone(),
    };
    let end = async move {
        let (Peer::Certified(holder), Some(tls)) = (peer, tls) else {
            slot.ended().await;
            return "it is idle";
        };
        // A connection can last for months, and must not outlive the peer's certificate.
        tokio::select! {
            () = slot.ended() => "it is idle",
            () = expiry(&holder) => "the peer's certificate has expired",
            () = tls.revoked().wait_for(&holder) => {
                tracing::info!("closed a connection whose certificate is revoked; it {holder}");
                "the peer's certificate is revoked"
            }
        }
    };
    Some(Connection::new(io, Some(caller), end))
}

async fn expiry(holder: &Holder) {
    let end = holder.valid.end;
    while daemon::now() < end {
        tokio::time::sleep(daemon::now().until(end).min(CLOCK_POLL)).await;
    }
}

async fn bind_tcp(text: &str, tls: Option<&Path>, audience: Audience) -> Result<(Socket, Address)> {
    let at = tokio::net::lookup_host(text)
        .await?
        .next()
        .context("the host has no address")?;
    if tls.is_none() && !at.ip().is_loopback() && audience != Audience::Balancers {
        bail!(
            "other machines could connect, so TLS is needed. Make certificates with \
             `tailcast certs` and pass --tls DIR, or listen on 127.0.0.1"
        );
    }
    let socket = if at.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    socket.set_reuseaddr(true)?;
    // Accepted connections inherit this.
    socket.set_nodelay(true)?;
    socket.bind(at)?;
    let listener = socket.listen(BACKLOG)?;
    let at = TcpListener::local_addr(&listener)?;
    let identification = match (tls, audience) {
        (Some(directory), _) => {
            let tls = ServerTls::load(directory, audience == Audience::Browsers);
            Identification::Certificate(tls.await?)
        }
        (None, Audience::Fleet) => Identification::User(LoopbackUsers::new(at).into()),
        (None, _) => Identification::None,
    };
    let address = Address::Tcp(at.to_string());
    Ok((Socket::Tcp(listener, identification), address))
}

fn bind_unix(path: &Path) -> Result<Socket> {
    let is_socket = path
        .metadata()
        .is_ok_and(|file| file.file_type().is_socket());
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
        // A daemon that was killed left it behind.
        std::fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o660))?;
    Ok(Socket::Unix(listener))
}

//! Accepting connections: on loopback or a Unix socket as they are, anywhere else only with TLS.

use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use axum::serve::Listener as Accept;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener};
use tokio::task::JoinSet;

use super::Address;
use super::tls::{self, Audience, Peer, ServerTls};
use crate::daemon;
use crate::types::Timestamp;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;
/// A whole fleet reconnects at once after a restart.
const BACKLOG: u32 = 4096;

pub struct Listener {
    address: Address,
    socket: Socket,
}

enum Socket {
    Unix(UnixListener),
    Plain(TcpListener),
    Tls(TcpListener, Arc<ServerTls>, JoinSet<Option<Connection>>),
}

impl Listener {
    /// With a TLS directory, a TCP listener speaks only TLS. Without one it must be on loopback.
    pub async fn bind(address: &Address, tls: Option<&Path>, audience: Audience) -> Result<Self> {
        let bound = match address {
            Address::Unix(path) => Self::bind_unix(path),
            Address::Tcp(text) => Self::bind_tcp(text, tls, audience).await,
        };
        bound.with_context(|| format!("cannot listen on {address}"))
    }

    async fn bind_tcp(text: &str, tls: Option<&Path>, audience: Audience) -> Result<Self> {
        let at = tokio::net::lookup_host(text)
            .await?
            .next()
            .context("the host has no address")?;
        if tls.is_none() && !at.ip().is_loopback() {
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
        Ok(Self {
            address: Address::Tcp(TcpListener::local_addr(&listener)?.to_string()),
            socket: match tls {
                Some(tls) => Socket::Tls(
                    listener,
                    ServerTls::load(tls, audience)?.into(),
                    JoinSet::new(),
                ),
                None => Socket::Plain(listener),
            },
        })
    }

    fn bind_unix(path: &Path) -> Result<Self> {
        let is_socket = path
            .metadata()
            .is_ok_and(|file| file.file_type().is_socket());
        if is_socket && std::os::unix::net::UnixStream::connect(path).is_err() {
            // A daemon that was killed left it behind.
            std::fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o660))?;
        Ok(Self {
            address: Address::Unix(path.to_owned()),
            socket: Socket::Unix(listener),
        })
    }

    /// With the real port, if port 0 was asked for.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.socket, Socket::Tls(..))
    }

    /// Errors are waited out, and a slow handshake delays no other.
    pub async fn next(&mut self) -> Connection {
        match &mut self.socket {
            Socket::Unix(listener) => {
                Connection::new(Accept::accept(listener).await.0, Peer::Socket)
            }
            Socket::Plain(listener) => {
                Connection::new(Accept::accept(listener).await.0, Peer::Anonymous)
            }
            Socket::Tls(listener, tls, handshakes) => loop {
                tokio::select! {
                    (stream, _) = Accept::accept(listener), if handshakes.len() < MAX_HANDSHAKES => {
                        handshakes.spawn(handshake(stream, tls.clone()));
                    }
                    Some(done) = handshakes.join_next() => {
                        if let Ok(Some(connection)) = done {
                            return connection;
                        }
                    }
                }
            },
        }
    }
}

async fn handshake(stream: TcpStream, tls: Arc<ServerTls>) -> Option<Connection> {
    let from = stream.peer_addr().ok()?;
    let accepted = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.acceptor().accept(stream)).await;
    let refused = |error: &io::Error| tls.log_refusal(from.ip(), error);
    let stream = accepted.ok()?.inspect_err(refused).ok()?;
    let certificate = stream
        .get_ref()
        .1
        .peer_certificates()
        .and_then(<[_]>::first);
    let peer = certificate.map_or(Peer::Anonymous, Peer::of);
    let expires = certificate.and_then(tls::expiry);
    Some(Connection {
        expires,
        ..Connection::new(stream, peer)
    })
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

trait Io: AsyncRead + AsyncWrite + Send {}

impl<T: AsyncRead + AsyncWrite + Send> Io for T {}

/// A gRPC handler finds the connection's [`Peer`] among the request's extensions.
pub struct Connection {
    io: Pin<Box<dyn Io>>,
    peer: Peer,
    /// A connection can last for months, and must not outlive the peer's certificate.
    expires: Option<Timestamp>,
}

impl Connection {
    fn new(io: impl Io + 'static, peer: Peer) -> Self {
        Self {
            io: Box::pin(io),
            peer,
            expires: None,
        }
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.expires.is_some_and(|expires| daemon::now() > expires) {
            return Poll::Ready(Err(io::Error::other("the peer's certificate has expired")));
        }
        self.io.as_mut().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.io.as_mut().poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.io.as_mut().poll_shutdown(cx)
    }
}

//! A byte stream that knows its peer, and fails once it is no longer allowed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::Body;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::access::Peer;
use super::slots::ConnectionSlot;

/// What a server knows of the connection that a request came on.
#[derive(Clone)]
pub struct Caller {
    pub(super) peer: Peer,
    pub(super) slot: Arc<ConnectionSlot>,
}

impl Caller {
    /// Keeps the connection from counting as idle until the response has been sent.
    pub async fn answer(&self, response: impl Future<Output = Response>) -> Response {
        let call = self.slot.open_call();
        response.await.map(|body| {
            Body::new(body.map_err(move |error| {
                let _held_until_the_body_ends = &call;
                error
            }))
        })
    }
}

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Io for T {}

/// Neither tonic nor axum can be told to close one connection, but both do when its stream fails.
pub struct Connection {
    io: Box<dyn Io>,
    /// `None` on the client's side.
    caller: Option<Caller>,
    /// What will end the connection, or else why it has ended.
    end: Result<BoxFuture<'static, &'static str>, &'static str>,
    is_blocked: bool,
}

impl Connection {
    /// It fails, for the reason that `end` gives, once that completes.
    pub(super) fn new(
        io: impl Io,
        caller: Option<Caller>,
        end: impl Future<Output = &'static str> + Send + 'static,
    ) -> Self {
        Self {
            io: Box::new(io),
            caller,
            end: Ok(end.boxed()),
            is_blocked: false,
        }
    }

    /// `None` for a connection that no listener accepted.
    pub fn caller(&self) -> Option<Caller> {
        self.caller.clone()
    }

    /// The stream, unless the connection has ended. The task is also woken when it does.
    fn open(&mut self, cx: &mut Context) -> io::Result<Pin<&mut Box<dyn Io>>> {
        if let Ok(end) = &mut self.end
            && let Poll::Ready(reason) = end.poll_unpin(cx)
        {
            self.end = Err(reason);
        }
        match self.end {
            Ok(_) => Ok(Pin::new(&mut self.io)),
            Err(reason) => Err(io::Error::other(reason)),
        }
    }

    fn note_progress<T>(&mut self, written: Poll<T>) -> Poll<T> {
        if let Some(caller) = &self.caller
            && self.is_blocked != written.is_pending()
        {
            self.is_blocked = written.is_pending();
            caller.slot.set_blocked(self.is_blocked);
        }
        written
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = Option<Caller>;

    fn connect_info(&self) -> Option<Caller> {
        self.caller()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = self.open(cx)?.poll_write(cx, bytes);
        self.note_progress(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        let flushed = self.open(cx)?.poll_flush(cx);
        self.note_progress(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.open(cx)?.poll_shutdown(cx)
    }
}

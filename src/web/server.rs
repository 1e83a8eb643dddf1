//! The HTTP listener of every daemon.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::get;
use axum::serve::IncomingStream;

use super::guard::{self, Guard};
use crate::rpc::Address;
use crate::rpc::connection::Caller;
use crate::rpc::listener::{Audience, Listener};

/// Serves pages and metrics behind the guard, and health probes in front of it.
pub struct Server {
    listener: Listener,
    guard: Guard,
}

impl Server {
    /// Speaks HTTPS if given both certificates and a token, which anywhere but loopback it must be.
    /// Certificates alone are for gRPC, and leave a loopback page plain.
    pub async fn bind(
        address: &Address,
        tls: Option<&Path>,
        token_file: Option<&Path>,
    ) -> Result<Self> {
        let tls = tls.filter(|_| token_file.is_some());
        ensure!(
            address.is_local() || tls.is_some(),
            "cannot serve HTTP on {address}: other machines could connect, so TLS and a token are \
             needed. Pass --tls DIR (made by `tailcast certs`) and --token-file FILE, or listen on \
             127.0.0.1"
        );
        let listener = Listener::bind(address, tls, Audience::Browsers).await?;
        let guard = Guard::new(address, listener.tls(), token_file)?;
        Ok(Self { listener, guard })
    }

    /// With the real port, if port 0 was asked for.
    pub fn address(&self) -> &Address {
        self.listener.address()
    }

    /// What to tell the user to open.
    pub fn url(&self) -> String {
        match self.address() {
            Address::Tcp(at) if self.listener.tls().is_some() => format!("https://{at}"),
            Address::Tcp(at) => format!("http://{at}"),
            socket => socket.to_string(),
        }
    }

    /// Serves until dropped. A daemon calls this once it has started, so it is ready from then on.
    pub async fn serve(self, routes: Router) -> Result<()> {
        let guard = middleware::from_fn_with_state(Arc::new(self.guard), guard::check);
        // A request that the guard refuses does not keep its connection open.
        let routes = routes.layer(middleware::from_fn(count_as_use)).layer(guard);
        let ok = || get(async || "ok\n");
        let routes = routes.route("/healthz", ok()).route("/readyz", ok());
        let service = routes.into_make_service_with_connect_info::<HttpCaller>();
        Ok(axum::serve(self.listener, service).await?)
    }
}

#[derive(Clone)]
struct HttpCaller(Option<Caller>);

impl Connected<IncomingStream<'_, Listener>> for HttpCaller {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        Self(stream.io().caller())
    }
}

async fn count_as_use(
    ConnectInfo(HttpCaller(caller)): ConnectInfo<HttpCaller>,
    request: Request,
    next: Next,
) -> Response {
    match caller {
        Some(caller) => caller.answer(next.run(request)).await,
        None => next.run(request).await,
    }
}

//! The HTTP listener of every daemon.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;

use super::guard::{self, Guard};
use crate::rpc::Address;
use crate::rpc::listener::Listener;
use crate::rpc::tls::Audience;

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
        let guard = Guard::new(address, tls, token_file)?;
        let listener = Listener::bind(address, tls, Audience::Browsers).await?;
        Ok(Self { listener, guard })
    }

    /// With the real port, if port 0 was asked for.
    pub fn address(&self) -> &Address {
        self.listener.address()
    }

    /// What to tell the user to open.
    pub fn url(&self) -> String {
        match self.address() {
            Address::Tcp(at) if self.listener.is_tls() => format!("https://{at}"),
            Address::Tcp(at) => format!("http://{at}"),
            socket => socket.to_string(),
        }
    }

    /// Serves until dropped.
    pub async fn serve(self, routes: Router) -> Result<()> {
        let guard = axum::middleware::from_fn_with_state(Arc::new(self.guard), guard::check);
        Ok(axum::serve(self.listener, routes.layer(guard)).await?)
    }
}

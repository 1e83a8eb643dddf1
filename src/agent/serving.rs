//! The agent's own listeners: gRPC for local subscribers, and `/metrics`.

use anyhow::Result;
use futures_util::future::{OptionFuture, try_join};

use crate::config::Endpoints;
use crate::metrics::Metrics;
use crate::publish::Hub;
use crate::rpc::listener::{Audience, Listener};
use crate::rpc::{Address, server};
use crate::web::Server;

const GRPC_PORT: u16 = 7452;
const HTTP_PORT: u16 = 7453;
const MAX_SUBSCRIBERS: usize = 64;

pub struct Listeners {
    grpc: Option<Listener>,
    http: Option<Server>,
}

impl Listeners {
    pub async fn bind(places: &Endpoints) -> Result<Self> {
        Self::bind_with(places, Some(GRPC_PORT), Some(HTTP_PORT)).await
    }

    /// Only what `places` names, for an agent whose aggregator serves from the same process.
    pub async fn bind_chosen(places: &Endpoints) -> Result<Self> {
        Self::bind_with(places, None, None).await
    }

    async fn bind_with(
        places: &Endpoints,
        grpc_port: Option<u16>,
        http_port: Option<u16>,
    ) -> Result<Self> {
        let (tls, token_file) = (places.tls.as_deref(), places.token_file.as_deref());
        let grpc = bind_or_default(&places.listen, grpc_port, async |address| {
            // An agent's certificate is there to reach the aggregator. Local subscribers need none.
            Listener::bind(
                address,
                tls.filter(|_| !address.is_local()),
                Audience::Subscribers,
            )
            .await
        });
        let http = bind_or_default(&places.http, http_port, async |address| {
            Server::bind(address, tls, token_file).await
        });
        let (grpc, http) = (grpc.await?, http.await?);
        if let Some(listener) = &grpc {
            tracing::info!(
                "serving predictions; see them with: tailcast watch {}",
                listener.address()
            );
        }
        if let Some(server) = &http {
            tracing::info!("serving {}/metrics", server.url());
        }
        Ok(Self { grpc, http })
    }

    /// Ends only with an error.
    pub async fn serve(self, hub: Hub, metrics: Metrics) -> Result<()> {
        let routes = server::routes(hub.clone(), MAX_SUBSCRIBERS).await?;
        let grpc = OptionFuture::from(self.grpc.map(|listener| server::serve(listener, routes)));
        let http = OptionFuture::from(
            self.http
                .map(|server| server.serve(metrics.routes(Some(hub)))),
        );
        try_join(async { grpc.await.transpose() }, async {
            http.await.transpose()
        })
        .await?;
        std::future::pending().await
    }
}

/// A port that nobody asked for may be taken by a second agent, which is no reason to stop forecasting.
async fn bind_or_default<T>(
    chosen: &Option<Address>,
    default_port: Option<u16>,
    bind: impl AsyncFn(&Address) -> Result<T>,
) -> Result<Option<T>> {
    match (chosen, default_port) {
        (Some(address), _) => bind(address).await.map(Some),
        (None, None) => Ok(None),
        (None, Some(default_port)) => {
            let report = |error: &anyhow::Error| {
                tracing::warn!(
                    "{error:#}; going on without it. --listen and --http choose other addresses"
                )
            };
            Ok(bind(&Address::loopback(default_port))
                .await
                .inspect_err(report)
                .ok())
        }
    }
}

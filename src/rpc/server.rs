//! What every gRPC listener serves: predictions, health and reflection.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{Stream, StreamExt};
use tokio::sync::Semaphore;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::access::Role;
use super::listener::Listener;
use super::proto;
use super::proto::predictions_server::{Predictions, PredictionsServer};
use super::tls::Peer;
use crate::publish::{Filter, Hub};

/// How often a silent connection is pinged, and how long the answer may take.
pub const KEEPALIVE: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 256 * 1024;

/// What a streaming call returns.
pub type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

/// Add a daemon's own services to the result, and hand it to [`serve`].
pub async fn routes(hub: Hub, max_subscribers: usize) -> Result<Routes> {
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter
        .set_serving::<PredictionsServer<Subscriptions>>()
        .await;
    let subscriptions = Subscriptions {
        hub,
        max_subscribers,
        places: Arc::new(Semaphore::new(max_subscribers)),
    };
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let predictions =
        PredictionsServer::new(subscriptions).max_decoding_message_size(MAX_REQUEST_BYTES);
    Ok(Routes::new(predictions)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?))
}

/// Serves until dropped.
pub async fn serve(listener: Listener, routes: Routes) -> Result<()> {
    let connections = futures_util::stream::unfold(listener, async |mut listener| {
        Some((Ok::<_, Infallible>(listener.next().await), listener))
    });
    Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .add_routes(routes)
        .serve_with_incoming(connections)
        .await?;
    Ok(())
}

struct Subscriptions {
    hub: Hub,
    max_subscribers: usize,
    places: Arc<Semaphore>,
}

#[tonic::async_trait]
impl Predictions for Subscriptions {
    type SubscribeStream = Replies<proto::Prediction>;

    async fn subscribe(
        &self,
        request: Request<proto::SubscribeRequest>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let peer = Peer::calling(&request)?.clone();
        let mut filter = Filter::try_from(request.into_inner())?;
        match peer.name_as(Role::Agent) {
            Some(own) if !filter.totals && filter.nodes.iter().all(|node| node == own) => {
                filter.nodes = vec![own.to_owned()];
            }
            _ => peer.may_read()?,
        }
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let limit = self.max_subscribers;
            Status::resource_exhausted(format!("the limit of {limit} subscribers has been reached"))
        })?;
        let targets = filter.targets.clone();
        let predictions = self
            .hub
            .subscribe(filter)
            .into_stream()
            .map(move |prediction| {
                let _held_until_the_stream_ends = &place;
                Ok(proto::Prediction::new(&prediction, &targets))
            });
        Ok(Response::new(Box::pin(predictions)))
    }
}

//! What every gRPC listener serves: predictions, health and reflection.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::extract::State;
use axum::middleware::{self, Next};
use futures_util::{Stream, StreamExt};
use tokio::sync::Semaphore;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::access::Peer;
use super::connection::Caller;
use super::listener::Listener;
use super::proto;
use super::proto::predictions_server::{Predictions, PredictionsServer};
use crate::publish::{Filter, Hub};

/// How often a silent connection is pinged, and how long the answer may take.
pub(super) const KEEPALIVE: Duration = Duration::from_secs(10);
/// For a caller whom we do not know to send its request and for the reply to begin.
const ANONYMOUS_CALL: Duration = Duration::from_secs(60);
/// Such calls whose requests may be in memory at once. A request is read whole before a handler can refuse it.
const MAX_ANONYMOUS_CALLS: usize = 64;
const MAX_REQUEST_BYTES: usize = 256 * 1024;
/// A request for health or reflection holds one name.
const MAX_NAME_REQUEST_BYTES: usize = 4096;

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
    let (v1, v1alpha) = (reflection().build_v1()?, reflection().build_v1alpha()?);
    let predictions =
        PredictionsServer::new(subscriptions).max_decoding_message_size(MAX_REQUEST_BYTES);
    Ok(Routes::new(predictions)
        .add_service(health.max_decoding_message_size(MAX_NAME_REQUEST_BYTES))
        .add_service(v1.max_decoding_message_size(MAX_NAME_REQUEST_BYTES))
        .add_service(v1alpha.max_decoding_message_size(MAX_NAME_REQUEST_BYTES)))
}

/// Serves until dropped.
pub async fn serve(listener: Listener, routes: Routes) -> Result<()> {
    let calls_per_connection = listener.audience().calls_per_connection();
    let anonymous_calls = Arc::new(Semaphore::new(MAX_ANONYMOUS_CALLS));
    let layer = middleware::from_fn_with_state(anonymous_calls, call);
    let routes = routes.into_axum_router().layer(layer);
    let connections = futures_util::stream::unfold(listener, async |mut listener| {
        Some((Ok::<_, Infallible>(listener.next().await), listener))
    });
    Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE))
        .max_concurrent_streams(calls_per_connection)
        .add_routes(routes.into())
        .serve_with_incoming(connections)
        .await?;
    Ok(())
}

/// Tells the handler who calls, and the listener that the connection is in use.
async fn call(
    State(anonymous_calls): State<Arc<Semaphore>>,
    mut request: axum::extract::Request,
    next: Next,
) -> axum::response::Response {
    let Some(Some(caller)) = request.extensions_mut().remove::<Option<Caller>>() else {
        return Status::unauthenticated("the connection has no known peer").into_http();
    };
    request.extensions_mut().insert(caller.peer.clone());
    let response = async {
        if caller.peer != Peer::Anonymous {
            return next.run(request).await;
        }
        let in_turn = async {
            let _turn = anonymous_calls.acquire().await;
            next.run(request).await
        };
        let response = tokio::time::timeout(ANONYMOUS_CALL, in_turn).await;
        response.unwrap_or_else(|_| Status::deadline_exceeded("the call took too long").into_http())
    };
    caller.answer(response).await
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
        let filter = Filter::try_from(request.into_inner())?;
        peer.may_subscribe(&filter)?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            let limit = self.max_subscribers;
            Status::resource_exhausted(format!("the limit of {limit} subscribers has been reached"))
        })?;
        let targets = filter.targets.clone();
        let predictions = self
            .hub
            .subscribe(filter)
            .into_stream()
            .filter(move |prediction| std::future::ready(peer.sees(&prediction.source)))
            .map(move |prediction| {
                let _held_until_the_stream_ends = &place;
                Ok(proto::Prediction::new(&prediction, &targets))
            });
        Ok(Response::new(Box::pin(predictions)))
    }
}

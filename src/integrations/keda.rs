//! KEDA's external scaler: how much a group needs now or soon, whichever is more.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use futures_util::StreamExt;
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use self::proto::external_scaler_server::{ExternalScaler, ExternalScalerServer};
use self::proto::{
    GetMetricSpecResponse, GetMetricsRequest, GetMetricsResponse, IsActiveResponse, MetricSpec,
    MetricValue, ScaledObjectRef,
};
use crate::daemon;
use crate::publish::load;
use crate::publish::{Filter, Hub};
use crate::rpc::access::Peer;
use crate::rpc::server::Replies;
use crate::types::{Prediction, Source, State, Target, Timestamp};

mod proto {
    tonic::include_proto!("externalscaler");
}

const DEFAULT_HORIZON_SECONDS: u32 = 60;
/// As far as a total's forecasts reach.
const MAX_HORIZON_SECONDS: u32 = 48 * 3600;
/// Beyond this, forecasts lie hours apart, and a peak may come and go before the one asked for.
const NEAR_SECONDS: u32 = 3600;
const MAX_STREAMS: usize = 1024;
const MAX_REQUEST_BYTES: usize = 256 * 1024;

/// Add this to the gRPC routes of a daemon whose hub has group totals.
pub fn service(hub: Hub) -> ExternalScalerServer<Scaler> {
    let places = Arc::new(Semaphore::new(MAX_STREAMS));
    ExternalScalerServer::new(Scaler { hub, places }).max_decoding_message_size(MAX_REQUEST_BYTES)
}

pub struct Scaler {
    hub: Hub,
    places: Arc<Semaphore>,
}

impl Scaler {
    fn value(&self, trigger: &Trigger) -> Result<f64, Status> {
        let totals = self.hub.latest(&trigger.filter());
        let total = totals.first().ok_or_else(|| {
            Status::not_found(format!("no agent reports for group {:?}", trigger.group))
        })?;
        trigger.value(total, daemon::now())
    }
}

#[tonic::async_trait]
impl ExternalScaler for Scaler {
    type StreamIsActiveStream = Replies<IsActiveResponse>;

    async fn is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<IsActiveResponse>, Status> {
        let trigger = Trigger::asked_by(Peer::calling(&request)?, request.get_ref())?;
        let result = self.value(&trigger)? > trigger.activation;
        Ok(Response::new(IsActiveResponse { result }))
    }

    async fn stream_is_active(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<Self::StreamIsActiveStream>, Status> {
        let trigger = Trigger::asked_by(Peer::calling(&request)?, request.get_ref())?;
        self.value(&trigger)?;
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "the limit of {MAX_STREAMS} streams has been reached"
            ))
        })?;
        let totals = self.hub.subscribe(trigger.filter()).into_stream();
        let mut sent = None;
        let changes = totals.filter_map(move |total| {
            let _held_until_the_stream_ends = &place;
            let value = trigger.value(&total, daemon::now());
            std::future::ready(match value.map(|value| value > trigger.activation) {
                Ok(result) if sent.replace(result) == Some(result) => None,
                answer => Some(answer.map(|result| IsActiveResponse { result })),
            })
        });
        Ok(Response::new(Box::pin(changes)))
    }

    async fn get_metric_spec(
        &self,
        request: Request<ScaledObjectRef>,
    ) -> Result<Response<GetMetricSpecResponse>, Status> {
        let trigger = Trigger::asked_by(Peer::calling(&request)?, request.get_ref())?;
        let spec = MetricSpec {
            metric_name: trigger.metric_name(),
            target_size: (trigger.per_replica as i64).max(1),
            target_size_float: trigger.per_replica,
        };
        Ok(Response::new(GetMetricSpecResponse {
            metric_specs: vec![spec],
        }))
    }

    async fn get_metrics(
        &self,
        request: Request<GetMetricsRequest>,
    ) -> Result<Response<GetMetricsResponse>, Status> {
        let peer = Peer::calling(&request)?.clone();
        let request = request.into_inner();
        let trigger = Trigger::asked_by(&peer, &request.scaled_object_ref.unwrap_or_default())?;
        let value = self.value(&trigger)?;
        let value = MetricValue {
            metric_name: request.metric_name,
            metric_value: value.ceil() as i64,
            metric_value_float: value,
        };
        Ok(Response::new(GetMetricsResponse {
            metric_values: vec![value],
        }))
    }
}

/// What a ScaledObject's metadata asks for.
struct Trigger {
    group: String,
    target: Target,
    horizon_seconds: u32,
    per_replica: f64,
    activation: f64,
}

impl Trigger {
    fn asked_by(peer: &Peer, object: &ScaledObjectRef) -> Result<Self, Status> {
        peer.may_list()?;
        let trigger = Self::new(object)?;
        peer.may_read_group(&trigger.group)?;
        Ok(trigger)
    }

    /// Other keys are let be, since KEDA passes its own among them.
    fn new(object: &ScaledObjectRef) -> Result<Self, Status> {
        let metadata = TriggerMetadata(&object.scaler_metadata);
        let adds_up = |target: &Target| target.adds_up();
        let is_name = |name: &String| Source::check_name(name).is_ok();
        let is_size = |size: &f64| size.is_finite() && *size > 0.0;
        let targets = "requests, cpu or throughput";
        let seconds = "a number of seconds from 1 to 172800";
        let horizon = Some(DEFAULT_HORIZON_SECONDS);
        Ok(Self {
            group: metadata.get("group", "a group's name", None, is_name)?,
            target: metadata.get("target", targets, Some(Target::Requests), adds_up)?,
            horizon_seconds: metadata.get("horizonSeconds", seconds, horizon, |horizon| {
                (1..=MAX_HORIZON_SECONDS).contains(horizon)
            })?,
            per_replica: metadata.get("targetValue", "a number above 0", None, is_size)?,
            activation: metadata.get("activationValue", "a number", Some(0.0), |value: &f64| {
                value.is_finite()
            })?,
        })
    }

    fn filter(&self) -> Filter {
        Filter {
            // No node has an empty name, so only the total matches.
            nodes: vec![String::new()],
            groups: vec![self.group.clone()],
            totals: true,
            ..Filter::default()
        }
    }

    fn metric_name(&self) -> String {
        format!("tailcast-{}", self.target)
    }

    /// An error makes Kubernetes keep its replicas, where a zero would remove them.
    fn value(&self, total: &Prediction, now: Timestamp) -> Result<f64, Status> {
        let Self { group, target, .. } = self;
        let state = load::state(total, now);
        if !state.is_dependable() && state != State::WarmingUp {
            return Err(Status::unavailable(format!(
                "group {group:?} has no fresh figures: {state}"
            )));
        }
        let outlook = &total.outlook;
        let ahead = outlook
            .forecast(*target, self.horizon_seconds)
            .map(|ahead| {
                let on_the_way = outlook.forecasts.iter().filter(|f| {
                    f.target == *target
                        && (NEAR_SECONDS..ahead.horizon_seconds).contains(&f.horizon_seconds)
                });
                on_the_way.fold(ahead.quantiles.p90, |most, f| most.max(f.quantiles.p90))
            });
        // The nearest forecast is held at no less than what was last wanted, and rises with the other nodes.
        if let Some(nodes) = outlook.nodes.filter(|nodes| !nodes.is_complete()) {
            let held = outlook.forecast(*target, 0).zip(ahead);
            let held = held.map(|(nearest, ahead)| ahead.max(nearest.quantiles.p90));
            return held.ok_or_else(|| {
                Status::unavailable(format!("only {nodes} nodes of group {group:?} report"))
            });
        }
        let present = load::present_demand(outlook, *target).filter(|v| v.is_finite());
        let present = present
            .ok_or_else(|| Status::unavailable(format!("group {group:?} reports no {target}")))?;
        Ok(ahead.map_or(present, |ahead| present.max(ahead)))
    }
}

struct TriggerMetadata<'a>(&'a HashMap<String, String>);

impl TriggerMetadata<'_> {
    fn get<T: FromStr>(
        &self,
        key: &str,
        expected: &str,
        default: Option<T>,
        is_valid: impl Fn(&T) -> bool,
    ) -> Result<T, Status> {
        let value = match self.0.get(key) {
            Some(text) => text.trim().parse().ok().filter(is_valid),
            None => default,
        };
        value.ok_or_else(|| {
            Status::invalid_argument(format!("the trigger's metadata needs {key}: {expected}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::samples::{NOW, prediction};

    fn trigger(changes: &[(&str, &str)]) -> Result<Trigger, Status> {
        let pairs = [("group", "shop"), ("targetValue", "100")];
        let pairs = pairs.iter().chain(changes);
        Trigger::new(&ScaledObjectRef {
            scaler_metadata: pairs.map(|&(k, v)| (k.into(), v.into())).collect(),
            ..ScaledObjectRef::default()
        })
    }

    #[test]
    fn the_value_is_the_larger_of_demand_and_the_upper_forecast() {
        let mut total = prediction("", 0.5);
        total.outlook.demand = Some(7.0);
        let value = |changes| trigger(changes).unwrap().value(&total, NOW).unwrap();
        assert_eq!(value(&[]), 650.0);
        assert_eq!(value(&[("horizonSeconds", "10")]), 537.5);
        assert_eq!(value(&[("target", "cpu")]), 7.0);
    }

    #[test]
    fn old_or_missing_figures_are_an_error() {
        let (trigger, mut total) = (trigger(&[]).unwrap(), prediction("", 0.5));
        assert!(trigger.value(&total, NOW.plus_seconds(6)).is_err());
        assert!(trigger.value(&total.stale(), NOW).is_err());
        total.outlook.observed[Target::Requests] = None;
        assert!(trigger.value(&total, NOW).is_err());
    }

    #[test]
    fn while_nodes_are_missing_the_held_forecast_stands_or_nothing_does() {
        let (trigger, mut total) = (trigger(&[]).unwrap(), prediction("", 0.5));
        total.outlook.observed[Target::Requests] = None;
        total.outlook.nodes = Some(crate::types::Headcount {
            reporting: 2,
            expected: 10,
        });
        assert_eq!(trigger.value(&total, NOW).unwrap(), 650.0);
        total.outlook.forecasts.clear();
        let refusal = trigger.value(&total, NOW).unwrap_err();
        assert!(refusal.message().contains("2 of 10"), "{refusal}");
    }

    #[test]
    fn bad_metadata_is_refused_by_its_key() {
        for (key, value) in [
            ("group", ""),
            ("target", "latency"),
            ("horizonSeconds", "5m"),
            ("targetValue", "0"),
            ("targetValue", "inf"),
            ("activationValue", "NaN"),
        ] {
            let refusal = trigger(&[(key, value)]).err().unwrap();
            assert!(refusal.message().contains(key), "{refusal}");
        }
    }
}

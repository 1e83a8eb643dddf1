//! Out-of-band ORCA reports, from which Envoy weighs a node by its requests per unit of CPU.

use std::sync::Arc;

use futures_util::StreamExt;
use tokio::sync::Semaphore;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use self::xds::data::orca::v3::OrcaLoadReport;
use self::xds::service::orca::v3::OrcaLoadReportRequest;
use self::xds::service::orca::v3::open_rca_service_server::{OpenRcaService, OpenRcaServiceServer};
use crate::daemon;
use crate::publish::load;
use crate::publish::{Filter, Hub};
use crate::rpc::listener::Listener;
use crate::rpc::server::{self, Replies};
use crate::types::{Outlook, Prediction, Target, Timestamp};

/// The generated types, nested as their packages are.
mod xds {
    pub mod data {
        pub mod orca {
            pub mod v3 {
                tonic::include_proto!("xds.data.orca.v3");
            }
        }
    }
    pub mod service {
        pub mod orca {
            pub mod v3 {
                tonic::include_proto!("xds.service.orca.v3");
            }
        }
    }
}

/// Envoy's default time between weight updates is shorter, and its reporting period longer.
const HORIZON_SECONDS: u32 = 5;
const MAX_STREAMS: usize = 256;
const MAX_REQUEST_BYTES: usize = 16 * 1024;

/// Serves this one service, without reflection or predictions, since anyone may connect.
pub async fn serve(listener: Listener, hub: Hub, filter: Filter) {
    let reporter = Reporter {
        hub,
        filter,
        places: Arc::new(Semaphore::new(MAX_STREAMS)),
    };
    let service = OpenRcaServiceServer::new(reporter).max_decoding_message_size(MAX_REQUEST_BYTES);
    if let Err(error) = server::serve(listener, Routes::new(service)).await {
        tracing::error!("ORCA reports have stopped: {error}");
    }
}

struct Reporter {
    hub: Hub,
    filter: Filter,
    places: Arc<Semaphore>,
}

#[tonic::async_trait]
impl OpenRcaService for Reporter {
    type StreamCoreMetricsStream = Replies<OrcaLoadReport>;

    /// One report at once, and then one with the first prediction of each interval.
    async fn stream_core_metrics(
        &self,
        request: Request<OrcaLoadReportRequest>,
    ) -> Result<Response<Self::StreamCoreMetricsStream>, Status> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| {
            Status::resource_exhausted(format!(
                "the limit of {MAX_STREAMS} streams has been reached"
            ))
        })?;
        let interval = request.into_inner().report_interval.unwrap_or_default();
        let interval = interval.seconds.clamp(1, 3600) as u32;
        let (hub, filter) = (self.hub.clone(), self.filter.clone());
        let predictions = hub.subscribe(filter.clone()).into_stream();
        let mut reported = None;
        let reports = futures_util::stream::iter([()])
            .chain(predictions.map(drop))
            .filter_map(move |()| {
                let _held_until_the_stream_ends = &place;
                let now = daemon::now();
                let period = Some(now.floor(interval));
                let is_due = std::mem::replace(&mut reported, period) != period;
                std::future::ready(is_due.then(|| Ok(report(&hub.latest(&filter), now))))
            });
        Ok(Response::new(Box::pin(reports)))
    }
}

/// Of the most loaded service. In doubt the report is empty, which balancers ignore.
fn report(predictions: &[Arc<Prediction>], now: Timestamp) -> OrcaLoadReport {
    let dependable = predictions.iter().filter(|p| p.is_dependable(now));
    let reports = dependable.filter_map(|prediction| service_report(&prediction.outlook));
    reports
        .max_by(|a, b| {
            a.application_utilization
                .total_cmp(&b.application_utilization)
        })
        .unwrap_or_default()
}

/// The rate and the utilisation are both medians for the same time, so that their ratio is what the
/// node can serve, whatever it is sent.
fn service_report(outlook: &Outlook) -> Option<OrcaLoadReport> {
    let ahead = |target| Some(outlook.forecast(target, HORIZON_SECONDS)?.quantiles);
    let share = |cpu| load::utilisation(outlook, cpu);
    let (cpu, requests) = (ahead(Target::Cpu)?, ahead(Target::Requests)?.p50);
    Some(OrcaLoadReport {
        cpu_utilization: outlook.observed[Target::Cpu].and_then(share)?,
        application_utilization: share(cpu.p50)?,
        rps_fractional: requests,
        eps: requests * outlook.observed[Target::ErrorRate].unwrap_or(0.0),
        named_metrics: [("cpu_utilization_p90".into(), share(cpu.p90)?)].into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::samples::{NOW, prediction};

    #[test]
    fn the_most_loaded_service_is_reported_with_its_errors() {
        let mut busy = prediction("a", 0.5);
        busy.outlook.observed[Target::ErrorRate] = Some(0.1);
        let report = report(&[prediction("a", 0.25).into(), busy.into()], NOW);
        assert_eq!(report.application_utilization, 0.5);
        assert_eq!((report.rps_fractional, report.eps), (500.0, 50.0));
    }

    #[test]
    fn an_expired_prediction_gives_an_empty_report() {
        let report = report(&[prediction("a", 0.5).into()], NOW.plus_seconds(6));
        assert_eq!(report, OrcaLoadReport::default());
    }
}

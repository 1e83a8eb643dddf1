//! The agent's own counters. Every loss has one.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use std::sync::atomic::AtomicU64;

use crate::metrics::Metrics;
use crate::pipeline;
use crate::source::SourceTotals;

type ByService<M> = Family<[(&'static str, String); 1], M>;
type Seconds = Gauge<f64, AtomicU64>;
type Total = fn(&pipeline::Totals, &SourceTotals) -> u64;

const TOTALS: [(&str, &str, Total); 8] = [
    ("requests", "Requests or statements counted", |lines, _| {
        lines.events
    }),
    (
        "unparsed_lines",
        "Lines that did not parse, and were skipped",
        |lines, _| lines.unparsed,
    ),
    (
        "excluded_requests",
        "Requests left out by an exclusion",
        |lines, _| lines.excluded,
    ),
    (
        "late_requests",
        "Requests logged after their window closed, which amend history only",
        |lines, _| lines.late,
    ),
    (
        "wild_timestamps",
        "Requests whose time could not be believed",
        |lines, _| lines.wild,
    ),
    (
        "overflowed_requests",
        "Requests counted under a shared template, as there were too many templates",
        |lines, _| lines.overflowed,
    ),
    ("log_read_bytes", "Bytes read from logs", |_, files| {
        files.bytes
    }),
    (
        "lost_log_files",
        "Log files that vanished or were cut while they may have had unread lines",
        |_, files| files.lost_files,
    ),
];

/// Clones share their values.
#[derive(Clone)]
pub struct AgentMetrics {
    totals: [ByService<Counter>; TOTALS.len()],
    lateness: ByService<Seconds>,
    pub spool_bytes: Gauge,
    pub dropped_batches: Counter,
    pub failed_commits: Counter,
    pub connected: Gauge,
}

impl AgentMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            totals: TOTALS.map(|(name, help, _)| metrics.add(name, help)),
            lateness: metrics.add(
                "log_lateness_seconds",
                "How long a window waits for late lines",
            ),
            spool_bytes: metrics.add(
                "spool_bytes",
                "History on disk that waits for the aggregator",
            ),
            dropped_batches: metrics.add(
                "dropped_batches",
                "Batches of history that never reached the aggregator",
            ),
            failed_commits: metrics.add("failed_commits", "Failed writes to the state directory"),
            connected: metrics.add("aggregator_connected", "1 while connected to an aggregator"),
        }
    }

    pub fn service(&self, name: &str) -> ServiceMetrics {
        let label = [("service", name.to_owned())];
        ServiceMetrics {
            totals: self
                .totals
                .each_ref()
                .map(|family| family.get_or_create_owned(&label)),
            lateness: self.lateness.get_or_create_owned(&label),
        }
    }
}

/// One service's share of the counters.
pub struct ServiceMetrics {
    totals: [Counter; TOTALS.len()],
    lateness: Seconds,
}

impl ServiceMetrics {
    pub fn update(&self, pipeline: &pipeline::Pipeline, source: &SourceTotals) {
        for (metric, (_, _, total)) in self.totals.iter().zip(TOTALS) {
            metric.inc_by(total(pipeline.totals(), source).saturating_sub(metric.get()));
        }
        self.lateness.set(pipeline.lateness_seconds());
    }
}

//! The controller's decisions, for Prometheus.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::metrics::Metrics;
use crate::power::Decision;

pub struct ControlMetrics {
    decisions: Family<[(&'static str, &'static str); 1], Counter>,
    transitions: Counter,
    cpus: Gauge,
    frequency: Gauge<f64, AtomicU64>,
    peak: Gauge<f64, AtomicU64>,
    stood_down: Gauge,
    joules: Family<[(&'static str, String); 1], Counter<f64, AtomicU64>>,
}

impl ControlMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            decisions: metrics.add("control_decisions", "Decisions of the power policy"),
            transitions: metrics.add("control_transitions", "Decisions that changed the plan"),
            cpus: metrics.add("control_cpus", "CPUs that serve under the plan"),
            frequency: metrics.add(
                "control_frequency_limit_ratio",
                "The plan's frequency limit, as a share of the highest",
            ),
            peak: metrics.add(
                "control_peak_cpus",
                "The load provided for; NaN while forecasts are not relied on",
            ),
            stood_down: metrics.add(
                "control_stood_down",
                "1 once the controller has let go of the machine",
            ),
            joules: metrics.add(
                "control_energy_joules",
                "Energy used by each processor package, from RAPL",
            ),
        }
    }

    pub fn record(&self, decision: &Decision, is_transition: bool) {
        self.decisions
            .get_or_create(&[("reason", decision.reason.name())])
            .inc();
        self.transitions.inc_by(is_transition.into());
        self.cpus.set(decision.plan.cpus.into());
        self.frequency.set(decision.plan.frequency);
        self.peak.set(decision.peak.unwrap_or(f64::NAN));
    }

    pub fn stand_down(&self, all_cpus: u32) {
        self.stood_down.set(1);
        self.cpus.set(all_cpus.into());
        self.frequency.set(1.0);
        self.peak.set(f64::NAN);
    }

    pub fn add_joules(&self, package: &str, joules: f64) {
        self.joules
            .get_or_create(&[("package", package.to_owned())])
            .inc_by(joules);
    }
}

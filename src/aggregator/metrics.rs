//! The aggregator's own counters.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use crate::metrics::Metrics;

pub struct FleetMetrics {
    pub nodes: Gauge,
    pub problems: Gauge,
    pub predictions: Counter,
    pub refusals: Counter,
    pub stored_batches: Counter,
    pub repeated_batches: Counter,
    pub history_bytes: Gauge,
    pub evicted_blocks: Counter,
    pub model_events: Family<[(&'static str, &'static str); 1], Counter>,
}

impl FleetMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            nodes: metrics.add("aggregator_nodes", "Nodes that are reporting"),
            problems: metrics.add(
                "aggregator_problems",
                "Problems that `tailcast models list` shows",
            ),
            predictions: metrics.add("aggregator_predictions", "Predictions received from agents"),
            refusals: metrics.add(
                "aggregator_refusals",
                "Calls of agents that were refused or failed",
            ),
            stored_batches: metrics.add("aggregator_stored_batches", "Batches added to history"),
            repeated_batches: metrics.add(
                "aggregator_repeated_batches",
                "Batches ignored as stored before",
            ),
            history_bytes: metrics.add("aggregator_history_bytes", "The size of history"),
            evicted_blocks: metrics.add(
                "aggregator_evicted_blocks",
                "Blocks of history dropped early, for its size limit",
            ),
            model_events: metrics.add(
                "aggregator_model_events",
                "Steps in the training and rollout of models",
            ),
        }
    }
}

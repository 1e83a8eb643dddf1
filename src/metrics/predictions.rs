//! Gauges made from the newest predictions at each scrape, so that a stale one leaves nothing behind.

use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::PREFIX;
use crate::publish::load;
use crate::types::{Outlook, Prediction, Source, State, Target, Timestamp};

/// A source in full is about 250 series. Past this many sources of a kind, each gets a dozen.
const MAX_DETAILED_SOURCES: usize = 100;
/// The one horizon that a brief page has.
const BRIEF_HORIZON_SECONDS: u32 = 60;

/// Nodes, totals and backends overlap, so each kind has its own names and `sum()` stays right.
const KINDS: [(&str, Belongs); 3] = [
    ("", |s| !s.node.is_empty() && s.backend.is_empty()),
    ("_group", |s| s.node.is_empty() && s.backend.is_empty()),
    ("_backend", |s| !s.backend.is_empty()),
];

type Belongs = fn(&Source) -> bool;

/// Takes a sample's own labels and its value.
type Emit<'a> = &'a mut dyn FnMut(&[(&str, &str)], Option<f64>);

/// The predictions of one kind of source.
#[derive(Debug)]
pub struct Snapshot {
    predictions: Vec<Arc<Prediction>>,
    now: Timestamp,
}

impl Snapshot {
    pub fn registry(latest: &[Arc<Prediction>], now: Timestamp) -> Registry {
        let mut registry = Registry::default();
        for (kind, belongs) in KINDS {
            let is_shown = |p: &&Arc<Prediction>| belongs(&p.source) && p.state != State::Left;
            let predictions = latest.iter().filter(is_shown);
            let predictions = predictions.cloned().collect();
            registry
                .sub_registry_with_prefix(format!("{PREFIX}{kind}"))
                .register_collector(Box::new(Self { predictions, now }));
        }
        registry
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = Page {
            encoder,
            predictions: &self.predictions,
            now: self.now,
            is_detailed: self.predictions.len() <= MAX_DETAILED_SOURCES,
        };
        page.summary()?;
        for target in Target::ALL {
            if page.is_detailed || matches!(target, Target::Cpu | Target::Requests) {
                page.target(target)?;
            }
        }
        if page.is_detailed {
            page.details()?;
            page.scores()?;
        }
        Ok(())
    }
}

struct Page<'a, 'e> {
    encoder: DescriptorEncoder<'e>,
    predictions: &'a [Arc<Prediction>],
    now: Timestamp,
    is_detailed: bool,
}

impl Page<'_, '_> {
    fn summary(&mut self) -> fmt::Result {
        let now = self.now;
        self.family("state", "1, for the present state.", |p, emit| {
            emit(&[("state", load::state(p, now).name())], Some(1.0));
        })?;
        self.family("nodes_reporting", "Nodes in the total.", |p, emit| {
            emit(&[], p.outlook.nodes.map(|nodes| nodes.reporting.into()));
        })?;
        let help = "Nodes that report, or are missing and not given up yet.";
        self.family("nodes_expected", help, |p, emit| {
            emit(&[], p.outlook.nodes.map(|nodes| nodes.expected.into()));
        })?;
        self.family(
            "model_info",
            "1, for the trained model in use.",
            |p, emit| {
                if let Some(version) = &p.model {
                    emit(
                        &[("version", version)],
                        load::outlook(p, now).and(Some(1.0)),
                    );
                }
            },
        )?;
        let help = "Time until the upper CPU forecast reaches 90% of capacity; absent if never.";
        self.family("saturation_seconds", help, |p, emit| {
            emit(&[], load::seconds_to_saturation(p, now).map(f64::from));
        })?;
        self.gauge("cpu_capacity_cores", "The ceiling of CPU.", |o| o.capacity)?;
        let help = "CPU use that the requests do not explain, smoothed.";
        self.gauge("cpu_unexplained_cores", help, |o| o.unexplained_cpu)?;
        let help = "Error of CPU and request forecasts over that of repeating the last value.";
        self.gauge("overall_error_ratio", help, load::overall_relative_error)
    }

    fn target(&mut self, target: Target) -> fmt::Result {
        let (name, meaning) = describe(target);
        let help = format!("{meaning} in the last window.");
        self.gauge(&format!("observed_{name}"), &help, |o| o.observed[target])?;
        let is_detailed = self.is_detailed;
        if is_detailed {
            let help = format!("{meaning} that the last window's requests should give.");
            self.gauge(&format!("estimate_{name}"), &help, |o| o.estimate[target])?;
        }
        let help = format!("{meaning}, forecast.");
        self.forecasts(&format!("forecast_{name}"), &help, |outlook, emit| {
            let brief = outlook.forecast(target, BRIEF_HORIZON_SECONDS);
            let shown = outlook.forecasts.iter().filter(|f| f.target == target);
            for forecast in shown.filter(|&f| is_detailed || Some(f) == brief) {
                let horizon = forecast.horizon_seconds.to_string();
                let q = forecast.quantiles;
                let percentiles = [("10", q.p10), ("50", q.p50), ("90", q.p90)];
                for (percentile, value) in &percentiles[if is_detailed { 0.. } else { 2.. }] {
                    let labels = [("horizon_seconds", &*horizon), ("percentile", percentile)];
                    emit(&labels, Some(*value));
                }
            }
        })
    }

    fn details(&mut self) -> fmt::Result {
        let help = "The 0.99 quantile of the highest CPU use until the horizon.";
        self.forecasts("forecast_cpu_peak_cores", help, |outlook, emit| {
            for forecast in &outlook.forecasts {
                let horizon = forecast.horizon_seconds.to_string();
                emit(&[("horizon_seconds", &horizon)], forecast.peak);
            }
        })?;
        let help = "CPU that all of the last window's requests would need.";
        self.gauge("cpu_demand_cores", help, |o| o.demand)?;
        let help = "CPU that the node needs for the same requests, over its model's prices.";
        self.gauge("cpu_gain_ratio", help, |o| o.gain)?;
        let help = "The share of requests whose template the model has not seen.";
        self.gauge("unknown_template_ratio", help, |o| {
            Some(o.drift?.unknown_share)
        })?;
        let help = "The start of the last window that was published.";
        self.family("window_timestamp_seconds", help, |p, emit| {
            emit(&[], Some(p.window_start.seconds() as f64));
        })
    }

    fn scores(&mut self) -> fmt::Result {
        let mut family = |name, help, value: fn(&_) -> Option<f64>| {
            self.forecasts(name, help, |outlook, emit| {
                for score in &outlook.scores {
                    let horizon = score.horizon_seconds.to_string();
                    let target = score.target.name();
                    let labels = [("target", target), ("horizon_seconds", &horizon)];
                    emit(&labels, value(score));
                }
            })
        };
        let help = "Recent error over that of repeating the last value.";
        family("score_error_ratio", help, load::relative_error)?;
        let help = "The share of recent values between percentiles 10 and 90.";
        family("score_coverage_ratio", help, |score| Some(score.coverage))
    }

    /// One figure of each prediction that has not expired.
    fn gauge(
        &mut self,
        name: &str,
        help: &str,
        value: impl Fn(&Outlook) -> Option<f64>,
    ) -> fmt::Result {
        let now = self.now;
        self.family(name, help, |prediction, emit| {
            emit(&[], load::outlook(prediction, now).and_then(&value));
        })
    }

    /// Samples of each prediction that has not expired.
    fn forecasts(
        &mut self,
        name: &str,
        help: &str,
        samples: impl Fn(&Outlook, Emit),
    ) -> fmt::Result {
        let now = self.now;
        self.family(name, help, |prediction, emit| {
            if let Some(outlook) = load::outlook(prediction, now) {
                samples(outlook, emit);
            }
        })
    }

    /// A family without samples is left out, heading and all.
    fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl Fn(&Prediction, Emit),
    ) -> fmt::Result {
        let has_sample = |prediction: &Arc<Prediction>| {
            let mut found = false;
            samples(prediction, &mut |_, value| found |= value.is_some());
            found
        };
        if !self.predictions.iter().any(has_sample) {
            return Ok(());
        }
        let mut family = self
            .encoder
            .encode_descriptor(name, help, None, MetricType::Gauge)?;
        let mut result = Ok(());
        for prediction in self.predictions {
            let source = labels(&prediction.source);
            samples(prediction, &mut |own, value| {
                if let Some(value) = value.filter(|value| value.is_finite()) {
                    let labels = [&source, own].concat();
                    let sample = family.encode_family(&labels);
                    result = result.and(sample.and_then(|mut sample| sample.encode_gauge(&value)));
                }
            });
        }
        result
    }
}

fn labels(source: &Source) -> Vec<(&str, &str)> {
    let labels = [
        ("node", source.node.as_str()),
        ("service", &source.service),
        ("group", &source.group),
        ("backend", &source.backend),
    ];
    labels.into_iter().filter(|l| !l.1.is_empty()).collect()
}

/// The end of a target's metric names, and the start of their help.
const fn describe(target: Target) -> (&'static str, &'static str) {
    match target {
        Target::Cpu => ("cpu_cores", "CPU use"),
        Target::Requests => ("requests_per_second", "Request rate"),
        Target::Latency => ("latency_seconds", "Mean latency"),
        Target::LatencyP99 => ("latency_p99_seconds", "The 99th percentile of latency"),
        Target::Throughput => ("throughput_bytes_per_second", "Throughput"),
        Target::ErrorRate => ("error_ratio", "The share of failed requests"),
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::prometheus_text::encode;

    use super::*;
    use crate::publish::samples::{NOW, prediction};

    fn page(predictions: impl IntoIterator<Item = Prediction>, now: Timestamp) -> String {
        let latest: Vec<_> = predictions.into_iter().map(Arc::new).collect();
        let mut page = String::new();
        encode(&mut page, &Snapshot::registry(&latest, now)).unwrap();
        page
    }

    fn samples(page: &str) -> Vec<&str> {
        page.lines().filter(|line| !line.starts_with('#')).collect()
    }

    #[test]
    fn nodes_and_totals_have_their_own_names_and_escaped_labels() {
        let page = page([prediction("a\"\\", 0.5), prediction("", 0.25)], NOW);
        for line in [
            r#"tailcast_forecast_cpu_cores{node="a\"\\",service="nginx",group="shop",horizon_seconds="60",percentile="90"} 2.6"#,
            r#"tailcast_overall_error_ratio{node="a\"\\",service="nginx",group="shop"} 0.75"#,
            r#"tailcast_group_observed_requests_per_second{service="nginx",group="shop"} 250"#,
        ] {
            assert!(page.contains(line), "{line} is not in:\n{page}");
        }
    }

    #[test]
    fn an_expired_prediction_leaves_only_its_state_and_time() {
        let page = page([prediction("a", 0.95)], NOW.plus_seconds(6));
        let samples = samples(&page);
        assert_eq!(samples.len(), 2, "{page}");
        assert!(samples[0].contains(r#"state="stale"} 1"#), "{page}");
        assert!(!page.contains("forecast"), "{page}");
    }

    #[test]
    fn a_large_fleet_has_few_series_for_each_node_and_its_total_in_full() {
        let nodes = (0..5000).map(|node| prediction(&node.to_string(), 0.8));
        let page = page(nodes.chain([prediction("", 0.8)]), NOW);
        let samples = samples(&page);
        let is_total = |line: &&&str| line.starts_with("tailcast_group_");
        let totals = samples.iter().filter(is_total).count();
        assert!(totals > 100, "{totals}");
        assert!(page.contains(r#"tailcast_saturation_seconds{node="7","#));
        assert_eq!(samples.len() - totals, 5000 * 10);
    }
}

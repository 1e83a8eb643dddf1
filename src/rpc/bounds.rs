//! What one node can truthfully report. Anything else must not reach a total or an autoscaler.

use super::convert::target_of;
use super::proto;
use crate::types::{Prediction, Target, Timestamp};

/// The widest window that an agent can be set to.
pub const MAX_WINDOW_SECONDS: u32 = 24 * 3600;
/// A prediction holds until the next is due. An agent allows 4 s more, and its clock may be ahead.
const MAX_GRACE_SECONDS: i64 = 10;
/// Each ceiling is far above what one machine can do, and far below what a wrapped counter gives.
const MAX_CORES: f64 = 1e5;
const MAX_REQUESTS_PER_SECOND: f64 = 1e8;
const MAX_LATENCY_SECONDS: f64 = 1e8;
const MAX_BYTES_PER_SECOND: f64 = 1e13;
/// CPU from a CSV is in the file's own units, which may be nanocores.
const MAX_CSV_CPU: f64 = 1e15;

/// Makes each impossible figure of a node's prediction missing, and cuts its life to its window.
/// If that figure is a measured load or capacity, the whole prediction turns stale and its name is
/// returned: a total without the node's share would be low, and one without the node is unknown.
pub fn bound_prediction(message: &mut proto::Prediction, now: Timestamp) -> Option<&'static str> {
    if message.window_seconds > MAX_WINDOW_SECONDS {
        message.window_seconds = 1;
    }
    let latest = now.plus_seconds(i64::from(message.window_seconds) + MAX_GRACE_SECONDS);
    let expires = Timestamp::from(message.expires.unwrap_or_default());
    message.expires = Some(expires.min(latest).into());

    let max_cpu = match message.cpu_scope.starts_with("csv:") {
        true => MAX_CSV_CPU,
        false => MAX_CORES,
    };
    let is_possible = |target, value: f64| (0.0..=ceiling(target, max_cpu)).contains(&value);
    let drop_impossible =
        |target, value: &mut Option<f64>| value.take_if(|v| !is_possible(target, *v)).is_some();

    let mut impossible = None;
    for (target, value) in message.observed.iter_mut().flat_map(fields) {
        if drop_impossible(target, value) && target.adds_up() {
            impossible = Some(target.name());
        }
    }
    if drop_impossible(Target::Cpu, &mut message.capacity) {
        impossible = Some("capacity");
    }
    if impossible.is_some() {
        let stale = Prediction::from(std::mem::take(message)).stale();
        *message = proto::Prediction::new(&stale, &[]);
    }
    for (target, value) in message.estimate.iter_mut().flat_map(fields) {
        drop_impossible(target, value);
    }
    drop_impossible(Target::Cpu, &mut message.demand);
    let unexplained = &mut message.unexplained_cpu;
    unexplained.take_if(|cpu| !is_possible(Target::Cpu, cpu.abs()));
    message.forecasts.retain_mut(|forecast| {
        drop_impossible(Target::Cpu, &mut forecast.peak);
        let quantiles = [forecast.p10, forecast.p50, forecast.p90];
        target_of(forecast.target)
            .is_some_and(|target| quantiles.iter().all(|&value| is_possible(target, value)))
    });
    message.scores.retain(|score| {
        score.mae >= 0.0 && score.last_value_mae >= 0.0 && (0.0..=1.0).contains(&score.coverage)
    });
    message.costliest.retain(|cost| {
        is_possible(Target::Cpu, cost.cpu_seconds)
            && is_possible(Target::Requests, cost.requests_per_second)
    });
    impossible
}

fn ceiling(target: Target, max_cpu: f64) -> f64 {
    match target {
        Target::Cpu => max_cpu,
        Target::Requests => MAX_REQUESTS_PER_SECOND,
        Target::Latency | Target::LatencyP99 => MAX_LATENCY_SECONDS,
        Target::Throughput => MAX_BYTES_PER_SECOND,
        Target::ErrorRate => 1.0,
    }
}

fn fields(values: &mut proto::Values) -> [(Target, &mut Option<f64>); 6] {
    [
        (Target::Cpu, &mut values.cpu),
        (Target::Requests, &mut values.requests),
        (Target::Latency, &mut values.latency),
        (Target::LatencyP99, &mut values.latency_p99),
        (Target::Throughput, &mut values.throughput),
        (Target::ErrorRate, &mut values.error_rate),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::samples::{NOW, prediction};

    #[test]
    fn a_sound_prediction_is_left_as_it_is() {
        let sound = proto::Prediction::new(&prediction("a", 0.5), &[]);
        let mut bounded = sound.clone();
        assert_eq!(bound_prediction(&mut bounded, NOW), None);
        assert_eq!(bounded, sound);
    }

    #[test]
    fn an_impossible_figure_goes_missing_and_the_rest_stay() {
        for wild in [-1e9, -0.1, 1e9, f64::MAX, f64::NAN] {
            let mut expected = proto::Prediction::new(&prediction("a", 0.5), &[]);
            let mut message = expected.clone();
            message.observed.as_mut().unwrap().latency = Some(wild);
            expected.observed.as_mut().unwrap().latency = None;
            (message.demand, expected.demand) = (Some(wild), None);
            message.forecasts[0].p90 = wild;
            expected.forecasts.remove(0);

            assert_eq!(bound_prediction(&mut message, NOW), None);
            assert_eq!(message, expected, "{wild}");
        }
    }

    #[test]
    fn an_impossible_load_makes_the_prediction_stale() {
        let sound = prediction("a", 0.5);
        for wild in [-1e9, 1e9, f64::NAN] {
            let mut message = proto::Prediction::new(&sound, &[]);
            message.observed.as_mut().unwrap().requests = Some(wild);
            assert_eq!(bound_prediction(&mut message, NOW), Some("requests"));
            assert_eq!(Prediction::from(message), sound.stale());
        }
    }

    #[test]
    fn a_prediction_lives_no_longer_than_its_window() {
        for (window_seconds, life) in [(1, 11), (300, 310), (u32::MAX, 11)] {
            let mut message = proto::Prediction {
                window_seconds,
                expires: Some(NOW.plus_seconds(10 * 365 * 86_400).into()),
                ..proto::Prediction::default()
            };
            bound_prediction(&mut message, NOW);
            assert_eq!(message.expires, Some(NOW.plus_seconds(life).into()));
        }
    }
}

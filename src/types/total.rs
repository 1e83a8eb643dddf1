//! What all the nodes of a group did together.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ByTarget, Target, Timestamp, Window};

/// The width of the totals that are kept longest, and that the days ahead are forecast from.
pub const QUARTER_SECONDS: u32 = 900;

/// A group's mean rates over one step. It names no template, so it may be kept for long.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub start: Timestamp,
    pub seconds: u32,
    /// How many of those seconds the figures rest on.
    pub known_seconds: u32,
    /// `cpu` is demand, in cores of the speed that the group's prices are for.
    pub values: ByTarget<Option<f64>>,
    /// Of all the nodes, in the same cores.
    pub capacity: Option<f64>,
    /// The mean number of nodes.
    pub nodes: Option<f64>,
    /// False if a node was missing, so that the rates are only lower bounds.
    pub is_complete: bool,
}

impl Total {
    /// The total of a group whose only node saw this window.
    pub fn of(window: &Window) -> Self {
        let measured_seconds = window.cpu.map_or(0, |cpu| cpu.measured_seconds);
        let capacity = window.cpu.map(|cpu| f64::from(cpu.capacity));
        Self {
            start: window.start,
            seconds: window.seconds,
            known_seconds: window.logged_seconds.max(measured_seconds),
            values: window.values(),
            capacity: capacity.filter(|capacity| capacity.is_finite()),
            nodes: Some(1.0),
            is_complete: true,
        }
    }

    pub fn end(&self) -> Timestamp {
        self.start.plus_seconds(self.seconds.into())
    }

    /// How many requests the figures rest on.
    pub fn requests(&self) -> f64 {
        self.values[Target::Requests].unwrap_or(0.0) * f64::from(self.known_seconds)
    }

    /// Averages sorted totals into steps `seconds` wide. A step that has any complete total is
    /// made of those alone.
    pub fn roll_up(totals: &[Self], seconds: u32) -> Vec<Self> {
        let steps = totals.chunk_by(|a, b| a.start.floor(seconds) == b.start.floor(seconds));
        steps.map(|parts| Self::mean_of(parts, seconds)).collect()
    }

    fn mean_of(parts: &[Self], seconds: u32) -> Self {
        let is_complete = parts.iter().any(|part| part.is_complete);
        let counted = || parts.iter().filter(|part| part.is_complete == is_complete);
        let mean = |figure: &dyn Fn(&Self) -> Option<f64>, is_per_request: bool| {
            let (mut sum, mut weights) = (0.0, 0.0);
            for part in counted() {
                let weight = match is_per_request {
                    true => part.requests().max(1.0),
                    false => part.known_seconds.into(),
                };
                if let Some(value) = figure(part) {
                    (sum, weights) = (sum + value * weight, weights + weight);
                }
            }
            (weights > 0.0).then(|| sum / weights)
        };
        let known_seconds: u64 = counted().map(|part| u64::from(part.known_seconds)).sum();
        Self {
            start: parts[0].start.floor(seconds),
            seconds,
            known_seconds: known_seconds.min(seconds.into()) as u32,
            values: ByTarget::from_fn(|target| {
                mean(&|part| part.values[target], !target.adds_up())
            }),
            capacity: mean(&|part| part.capacity, false),
            nodes: mean(&|part| part.nodes, false),
            is_complete,
        }
    }
}

/// How many of a group's nodes are in its total.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Headcount {
    pub reporting: u32,
    /// Those that report, and those that have fallen silent but are not given up yet.
    pub expected: u32,
}

impl Headcount {
    /// Whether no node is missing.
    pub fn is_complete(self) -> bool {
        self.reporting >= self.expected
    }
}

/// As in "3 of 5".
impl fmt::Display for Headcount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.reporting, self.expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64, requests: f64, latency: f64, is_complete: bool) -> Total {
        let mut total = Total {
            start: Timestamp::from_seconds(number * 60),
            seconds: 60,
            known_seconds: 60,
            nodes: Some(2.0),
            is_complete,
            ..Total::default()
        };
        total.values[Target::Requests] = Some(requests);
        total.values[Target::Latency] = Some(latency);
        total
    }

    #[test]
    fn a_rollup_weighs_latency_by_requests_and_leaves_out_what_is_incomplete() {
        let minutes = [
            minute(0, 10.0, 1.0, true),
            minute(1, 30.0, 5.0, true),
            minute(2, 1.0, 9.0, false),
            minute(15, 7.0, 1.0, false),
        ];
        let [first, second] = Total::roll_up(&minutes, QUARTER_SECONDS)[..] else {
            panic!("there are two quarters");
        };
        assert_eq!(first.values[Target::Requests], Some(20.0));
        assert_eq!(first.values[Target::Latency], Some(4.0));
        assert_eq!((first.known_seconds, first.nodes), (120, Some(2.0)));
        assert!(first.is_complete && !second.is_complete);
        assert_eq!(second.values[Target::Requests], Some(7.0));
        assert_eq!(second.values[Target::Cpu], None);
    }
}

//! A group's nodes, added up as if they were one machine.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::stats::{mean, median};
use crate::types::{Cpu, Target, Timestamp, Window};

/// A group is sized for its busiest stretch of this length.
pub const BUSIEST_SECONDS: i64 = 3600;

/// The sum of several nodes' windows.
pub struct NodeSum {
    seconds: u32,
    steps: BTreeMap<Timestamp, SummedStep>,
}

/// Nodes and their CPU count by the share of the step that they logged.
struct SummedStep {
    requests: Window,
    nodes: f64,
    measured_nodes: f64,
    used: f64,
    capacity: f64,
}

impl NodeSum {
    /// `seconds` is a multiple of the width of every window that will be added.
    pub fn new(seconds: u32) -> Self {
        Self {
            seconds,
            steps: BTreeMap::new(),
        }
    }

    /// Adds one node's window. Of its services in the group, only one `stands_for_node`, since they
    /// share the machine.
    pub fn add(&mut self, window: Window, stands_for_node: bool) {
        if window.logged_seconds == 0 {
            return;
        }
        let (start, seconds) = (window.start.floor(self.seconds), self.seconds);
        let step = self.steps.entry(start).or_insert_with(|| SummedStep {
            requests: Window::unknown(start, seconds),
            nodes: 0.0,
            measured_nodes: 0.0,
            used: 0.0,
            capacity: 0.0,
        });
        let share = f64::from(window.logged_seconds) / f64::from(seconds);
        if stands_for_node {
            step.nodes += share;
        }
        if let Some(cpu) = window.cpu.filter(|_| stands_for_node) {
            step.measured_nodes += share;
            step.used += share * f64::from(cpu.used);
            step.capacity += share * f64::from(cpu.capacity);
        }
        step.requests.merge(&window);
    }

    /// Each step's window, and how many nodes it holds.
    pub fn finish(self) -> (Vec<Window>, Vec<f64>) {
        let seconds = self.seconds;
        let finish = |step: SummedStep| {
            // A node without CPU figures is taken to be like the others, if those are the most.
            let is_measured = step.measured_nodes > 0.0 && step.measured_nodes * 2.0 >= step.nodes;
            let of_all = |sum: f64| (sum * step.nodes / step.measured_nodes) as f32;
            let cpu =
                is_measured.then(|| Cpu::new(of_all(step.used), of_all(step.capacity), seconds));
            let window = Window {
                logged_seconds: seconds,
                cpu,
                ..step.requests
            };
            (window, step.nodes)
        };
        self.steps.into_values().map(finish).unzip()
    }
}

/// The hour with the most CPU among those with at least the usual rate of requests, which passes
/// over a nightly job. Without CPU it is the hour with the most requests. Windows are in order.
pub fn busiest_hour(windows: &[Window]) -> Option<Range<Timestamp>> {
    let end = windows.last()?.end();
    let hour = |(index, first): (usize, &Window)| {
        let range = first.start
            ..first
                .start
                .plus_seconds(BUSIEST_SECONDS.max(first.seconds.into()));
        let rest = &windows[index..];
        let within = &rest[..rest.partition_point(|window| window.start < range.end)];
        // A gap counts as idle, so that a few busy minutes beside one do not pass for an hour.
        let share =
            f64::from(first.seconds) * within.len() as f64 / range.end.seconds_since(range.start);
        let level = |target| Some(share * mean(within.iter().filter_map(|w| w.value(target)))?);
        (
            range,
            level(Target::Requests).unwrap_or(0.0),
            level(Target::Cpu),
        )
    };
    let is_whole = |&(index, first): &(usize, &Window)| {
        index == 0 || first.start.plus_seconds(BUSIEST_SECONDS) <= end
    };
    let hours: Vec<_> = windows
        .iter()
        .enumerate()
        .filter(is_whole)
        .map(hour)
        .collect();
    let usual = median(hours.iter().map(|hour| hour.1))?;
    let has_cpu = hours.iter().filter(|hour| hour.2.is_some()).count() * 2 > hours.len();
    let load = |&(_, requests, cpu): &(_, f64, Option<f64>)| match has_cpu {
        true => cpu.unwrap_or(0.0),
        false => requests,
    };
    let busy = hours.into_iter().filter(|hour| hour.1 >= usual);
    Some(busy.max_by(|a, b| load(a).total_cmp(&load(b)))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::{Template, TemplateCount};

    fn minute(number: i64, served: u32, used: Option<f32>) -> Window {
        Window {
            logged_seconds: 60,
            templates: vec![TemplateCount {
                template: Template::new("GET /"),
                served,
                rejected: 0,
            }],
            cpu: used.map(|used| Cpu::new(used, 4.0, 60)),
            ..Window::unknown(Timestamp::from_seconds(number * 60), 60)
        }
    }

    #[test]
    fn nodes_add_up_and_a_second_service_is_no_second_node() {
        let mut sum = NodeSum::new(60);
        sum.add(minute(0, 60, Some(1.0)), true);
        sum.add(minute(0, 60, Some(1.0)), false);
        sum.add(minute(0, 120, Some(3.0)), true);
        sum.add(minute(0, 120, None), true);
        let (windows, nodes) = sum.finish();
        assert_eq!(nodes, [3.0]);
        assert_eq!(windows[0].value(Target::Requests), Some(6.0));
        assert_eq!(windows[0].cpu, Some(Cpu::new(6.0, 12.0, 60)));
    }

    #[test]
    fn neither_a_nightly_job_nor_a_cheap_flood_is_the_busiest_hour() {
        let day = (0..1440).map(|number| match number / 60 {
            2 => minute(number, 10, Some(3.9)),
            9 => minute(number, 9000, Some(1.5)),
            15 => minute(number, 300, Some(3.0)),
            _ => minute(number, 100, Some(1.0)),
        });
        let busiest = busiest_hour(&Vec::from_iter(day)).unwrap();
        assert_eq!(busiest.start.seconds(), 15 * 3600);
        assert_eq!(busiest.end.seconds(), 16 * 3600);
    }
}

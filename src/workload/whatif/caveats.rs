//! Which figures of an answer lie outside what the models have seen.

use serde::Serialize;

use super::{Answer, Capacity};
use crate::costs::unsaturated_cpu;
use crate::types::{Target, Window};

/// A figure is called an extrapolation if the load is new for more than this share of the time.
const NEW_TIME_SHARE: f64 = 0.05;

/// Overload is new if it lasts this many times as long as the input's, and this share of the time.
const OVERLOAD_GROWTH: f64 = 1.2;
const LEAST_OVERLOAD: f64 = 0.01;

/// A template's cost is doubted if it makes up this share of the CPU but was seen fewer times than this.
const WEIGHTY_SHARE: f64 = 0.1;
const FEWEST_SIGHTINGS: f64 = 200.0;

/// Past this relative standard error, the input does not settle what the load costs.
const LARGEST_DOUBT: f64 = 0.1;

const CPU: &[Target] = &[Target::Cpu];
const PERFORMANCE: &[Target] = &[Target::Latency, Target::LatencyP99, Target::ErrorRate];

#[derive(Clone, Debug, Serialize)]
pub struct Caveat {
    pub figures: &'static [Target],
    pub reason: String,
}

/// `load` is the requests per second in each window on as many nodes as `windows` add up, and
/// `cost_doubt` the relative standard error of its price.
pub fn find(
    answer: &Answer,
    windows: &[Window],
    load: &[f64],
    measured_nodes: f64,
    cost_doubt: f64,
) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    let mut add = |figures, reason: String| caveats.push(Caveat { figures, reason });
    let highest_rate = windows
        .iter()
        .filter_map(|window| window.value(Target::Requests))
        .fold(0.0, f64::max);
    let above_highest =
        load.iter().filter(|&&rate| rate > highest_rate).count() as f64 / load.len() as f64;
    if above_highest > NEW_TIME_SHARE {
        add(
            PERFORMANCE,
            format!(
                "For {} of the time a node gets more requests than the input ever shows ({:.1} a second), so latency and errors are guesses.",
                percent(above_highest),
                highest_rate / measured_nodes,
            ),
        );
    }
    if answer.error_rate.is_some() && answer.today.error_rate == Some(0.0) {
        add(
            &[Target::ErrorRate],
            "The input has no errors, so the model cannot know what load causes them.".into(),
        );
    }
    if cost_doubt > LARGEST_DOUBT {
        add(CPU, "The input's rate and mix vary too little to tell what these requests cost on their own, so the range of CPU is wide. Learn from a longer or more varied stretch.".into());
    }
    if let Some(capacity) = &answer.capacity {
        caveats.extend(beyond_seen_demand(capacity, windows));
        caveats.extend(thinly_priced(answer, windows));
    }
    caveats
}

fn beyond_seen_demand(capacity: &Capacity, windows: &[Window]) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    let highest = capacity.demand_today.highest();
    let above_highest = capacity.demand.time_above(highest);
    if above_highest > NEW_TIME_SHARE {
        let reason = format!(
            "For {} of the time a node's demand is above the most that the input shows ({} of its capacity). CPU assumes that each request costs what it does today; latency and errors are guesses.",
            percent(above_highest),
            percent(highest / capacity.cores_per_node)
        );
        caveats.push(Caveat {
            figures: &[
                Target::Cpu,
                Target::Latency,
                Target::LatencyP99,
                Target::ErrorRate,
            ],
            reason,
        });
    }
    let was_saturated = windows
        .iter()
        .any(|window| window.cpu.is_some() && unsaturated_cpu(window).is_none());
    let overloaded_today = capacity.demand_today.time_above(capacity.cores_per_node);
    if capacity.overloaded_time > (OVERLOAD_GROWTH * overloaded_today).max(LEAST_OVERLOAD) {
        let reason = format!(
            "Demand exceeds capacity for {} of the time, and {} of the work would queue or fail. {}Expect latency and errors to be worse than shown.",
            percent(capacity.overloaded_time),
            percent(capacity.unserved_work),
            if was_saturated {
                ""
            } else {
                "The input never reaches capacity. "
            },
        );
        caveats.push(Caveat {
            figures: PERFORMANCE,
            reason,
        });
    }
    caveats
}

fn thinly_priced(answer: &Answer, windows: &[Window]) -> impl Iterator<Item = Caveat> {
    let weighty = answer
        .costliest
        .iter()
        .filter(|share| share.share >= WEIGHTY_SHARE);
    weighty.filter_map(|share| {
        let counts = windows.iter().flat_map(|window| &window.templates);
        let seen: f64 = counts
            .filter(|count| count.template == share.template)
            .map(|count| f64::from(count.served))
            .sum();
        let reason = format!(
            "{} would take {} of the CPU, but its cost rests on only {seen} requests.",
            share.template,
            percent(share.share)
        );
        (seen < FEWEST_SIGHTINGS).then_some(Caveat {
            figures: CPU,
            reason,
        })
    })
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

//! The peaks of the days ahead, and the nodes that they need.

use jiff::tz::TimeZone;

use super::growth::{Growth, NoTrend};
use crate::forecast::DayForecast;
use crate::types::{Target, Timestamp, Total};

/// What a service's nodes can serve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Supply {
    /// The target that fills them.
    pub target: Target,
    /// One node's ceiling in that target's units, if it is known.
    pub per_node: Option<f64>,
    /// How many nodes there are now.
    pub nodes: f64,
    /// The share of its ceiling that a node should stay under.
    pub target_utilisation: f64,
}

/// The busiest step of a day, or of all the days ahead.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peak {
    /// The step with the highest median.
    pub step: DayForecast,
    /// To stay under the target utilisation at the highest `p90` of any step.
    pub nodes_needed: Option<u64>,
}

/// The days ahead, set against a service's nodes.
pub struct Sizing {
    pub supply: Supply,
    /// One for each day of the calendar that the forecasts touch.
    pub days: Vec<Peak>,
    pub peak: Peak,
    /// With the target that it is of.
    pub growth: Result<(Target, Growth), NoTrend>,
}

impl Supply {
    /// Of all the nodes.
    pub fn capacity(&self) -> Option<f64> {
        Some(self.per_node? * self.nodes)
    }

    fn peak(&self, steps: &[DayForecast]) -> Option<Peak> {
        // Of equal steps, the first is the one to prepare for.
        let latest_first = steps.iter().rev();
        let step = *latest_first.max_by(|a, b| a.quantiles.p50.total_cmp(&b.quantiles.p50))?;
        let highest = steps
            .iter()
            .map(|step| step.quantiles.p90)
            .fold(0.0, f64::max);
        let needed = |per_node: f64| (highest / (per_node * self.target_utilisation)).ceil();
        Some(Peak {
            step,
            nodes_needed: self
                .per_node
                .map(|per_node| needed(per_node).max(1.0) as u64),
        })
    }
}

impl Sizing {
    /// `None` if there is no forecast of the supply's target. Both slices are in time order.
    pub fn new(
        past: &[Total],
        forecasts: &[DayForecast],
        supply: Supply,
        zone: &TimeZone,
    ) -> Option<Self> {
        let steps = forecasts.iter().filter(|step| step.target == supply.target);
        let steps: Vec<DayForecast> = steps.copied().collect();
        let date = |time: Timestamp| {
            let time = jiff::Timestamp::from_second(time.seconds()).ok()?;
            Some(zone.to_datetime(time).date())
        };
        let days = steps.chunk_by(|a, b| date(a.at) == date(b.at));
        Some(Self {
            supply,
            peak: supply.peak(&steps)?,
            days: days.filter_map(|day| supply.peak(day)).collect(),
            growth: trend(past, supply.target, supply.capacity()),
        })
    }
}

/// The complete total that shows what a service has to serve with, among those with this figure.
///
/// An autoscaler removes nodes at night, so it is that of the last day's peak, unless the latest has more.
pub fn at_hand(past: &[Total], figure: fn(&Total) -> Option<f64>) -> Option<&Total> {
    let known = past
        .iter()
        .rev()
        .filter(|total| total.is_complete && figure(total).is_some());
    let latest = known.clone().next()?;
    let day = known.take_while(|total| latest.start.seconds_since(total.start) < 86_400.0);
    let load = |total: &Total| total.values[Target::Cpu].or(total.values[Target::Requests]);
    let peak = day.reduce(|peak, total| {
        if load(total) > load(peak) {
            total
        } else {
            peak
        }
    })?;
    Some(if figure(peak) > figure(latest) {
        peak
    } else {
        latest
    })
}

/// The growth of a target, or that of requests, with no date, if too little of the past has it.
pub fn trend(
    past: &[Total],
    target: Target,
    capacity: Option<f64>,
) -> Result<(Target, Growth), NoTrend> {
    let growth_of = |target: Target, capacity| {
        let complete = past.iter().filter(|total| total.is_complete);
        let points = complete.filter_map(|total| Some((total.start, total.values[target]?)));
        Growth::of(points, capacity).map(|growth| (target, growth))
    };
    match growth_of(target, capacity) {
        Err(NoTrend::TooShort { days }) => match growth_of(Target::Requests, None) {
            Err(NoTrend::TooShort { days: other }) => Err(NoTrend::TooShort {
                days: days.max(other),
            }),
            found => found,
        },
        found => found,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Twenty days of growing requests by the hour. The last three have CPU, and more nodes at noon.
    fn autoscaled() -> Vec<Total> {
        let hour = |hour: i64| {
            let load = (100.0 + hour as f64 / 10.0) * if hour % 24 == 12 { 3.0 } else { 1.0 };
            let mut total = Total {
                start: Timestamp::from_seconds(hour * 3600),
                seconds: 3600,
                known_seconds: 3600,
                nodes: Some(if hour % 24 == 12 { 6.0 } else { 2.0 }),
                is_complete: true,
                ..Total::default()
            };
            total.values[Target::Requests] = Some(load);
            total.values[Target::Cpu] = (hour >= 17 * 24).then_some(load / 100.0);
            total
        };
        (0..20 * 24).map(hour).collect()
    }

    #[test]
    fn the_nodes_at_hand_are_those_of_the_last_peak_or_any_added_since() {
        let mut past = autoscaled();
        let nodes = |past: &[Total]| at_hand(past, |total| total.nodes).unwrap().nodes;
        assert_eq!(nodes(&past), Some(6.0));
        past.last_mut().unwrap().nodes = Some(8.0);
        assert_eq!(nodes(&past), Some(8.0));
    }

    #[test]
    fn requests_tell_the_growth_until_cpu_has_enough_history() {
        let (target, growth) = trend(&autoscaled(), Target::Cpu, Some(5.0)).unwrap();
        assert_eq!((target, growth.runs_out), (Target::Requests, None));
        assert!((growth.per_week - 16.8 / 146.8).abs() < 0.005, "{growth:?}");
    }
}

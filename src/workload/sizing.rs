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
    pub growth: Result<Growth, NoTrend>,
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
        let complete = past.iter().filter(|total| total.is_complete);
        let points = complete.filter_map(|total| Some((total.start, total.values[supply.target]?)));
        Some(Self {
            supply,
            peak: supply.peak(&steps)?,
            days: days.filter_map(|day| supply.peak(day)).collect(),
            growth: Growth::of(points, supply.capacity()),
        })
    }
}

//! The list of time scales, from windows up, and the forecasts that they make together.

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::budget::Effort;
use super::member::MemberForecasts;
use super::scale::{Attention, TimeScale};
use super::step::{OpenRollup, Step};
use crate::types::{Forecast, Outlook, Quantiles, ROLLUP_SECONDS, Target, Timestamp};

/// How far ahead an agent forecasts, in seconds. Each is rounded up to whole windows.
pub const HORIZONS_SECONDS: [u32; 7] = [1, 5, 15, 60, 300, 900, 3600];

/// The widths of the scales above the windows, ascending. Each takes over the usual horizons that
/// are longer than its step.
const ROLLUP_WIDTHS: [u32; 1] = [ROLLUP_SECONDS];

/// After this many windows the intervals can be trusted.
pub const WARM_WINDOWS: u32 = 30;

/// Fewer rollups say nothing of how one differs from the next.
const FEWEST_ROLLUPS: u32 = 2;

/// The width of the window that a forecast this far ahead predicts: a window's, or a rollup's.
pub fn predicted_seconds(window_seconds: u32, horizon_seconds: u32) -> u32 {
    let takes_over = |&width: &u32| {
        width.is_multiple_of(window_seconds)
            && horizon_seconds > width
            && HORIZONS_SECONDS.contains(&horizon_seconds)
    };
    let widest = ROLLUP_WIDTHS.into_iter().rfind(takes_over);
    widest.unwrap_or(window_seconds)
}

/// Time scales that are fed windows, or totals.
#[derive(Clone, Serialize, Deserialize)]
pub struct TimeScales<T> {
    /// The first sees each step as it comes, and the others see rollups. Never empty.
    scales: Vec<(TimeScale, OpenRollup<T>)>,
}

impl<T: Step> TimeScales<T> {
    /// `horizons` are in seconds, in any order.
    pub fn new(window_seconds: u32, horizons: &[u32], effort: Effort) -> Self {
        let scale = |width: u32| {
            let is_own = |&&seconds: &&u32| predicted_seconds(window_seconds, seconds) == width;
            let steps = horizons.iter().filter(is_own);
            let steps: Vec<u32> = steps.map(|seconds| seconds.div_ceil(width)).collect();
            (!steps.is_empty()).then(|| (TimeScale::new(width, steps, effort), None))
        };
        let wider = ROLLUP_WIDTHS.into_iter().filter(|&w| w > window_seconds);
        Self::of([window_seconds].into_iter().chain(wider).filter_map(scale))
    }

    /// Each scale with its open rollup, narrowest first.
    pub fn of(scales: impl IntoIterator<Item = (TimeScale, Option<T>)>) -> Self {
        let scales = scales.into_iter();
        Self {
            scales: scales.map(|(s, open)| (s, OpenRollup(open))).collect(),
        }
    }

    pub fn windows(&self) -> &TimeScale {
        &self.scales[0].0
    }

    pub fn windows_mut(&mut self) -> &mut TimeScale {
        &mut self.scales[0].0
    }

    pub fn is_warm(&self) -> bool {
        self.windows().known >= WARM_WINDOWS
    }

    /// Whether every scale has the same width, horizons and effort as the other's.
    pub fn has_settings_of(&self, other: &Self) -> bool {
        let (own, other) = (self.scales.iter(), other.scales.iter());
        own.map(|(scale, _)| scale.settings())
            .eq(other.map(|(scale, _)| scale.settings()))
    }

    /// Shows a step to the first scale.
    pub fn observe(&mut self, step: &T, zone: &TimeZone) {
        self.windows_mut().observe(step, zone, Attention::Forecast);
    }

    /// Adds a step to the other scales' rollups, and shows them those that close.
    pub fn roll_up(&mut self, step: &T, zone: &TimeZone) {
        for (scale, open) in &mut self.scales[1..] {
            for rollup in open.add(step, scale.seconds) {
                scale.observe(&rollup, zone, Attention::Forecast);
            }
        }
    }

    /// The scales that stored history is fine enough to teach.
    pub fn slow_mut(&mut self) -> impl Iterator<Item = &mut (TimeScale, OpenRollup<T>)> {
        let scales = self.scales.iter_mut();
        scales.filter(|(scale, _)| scale.seconds >= ROLLUP_SECONDS)
    }

    /// What each member said for a forecast in the latest outlook.
    pub fn members(&self, forecast: &Forecast) -> Option<&MemberForecasts> {
        let width = predicted_seconds(self.windows().seconds, forecast.horizon_seconds);
        let (scale, _) = self.scales.iter().find(|(s, _)| s.seconds == width)?;
        let mut lanes = scale.lanes(forecast.target);
        let (_, combined) =
            lanes.find(|(lane, _)| lane.steps == forecast.horizon_seconds / width)?;
        Some(&combined.members)
    }

    /// Adds every target's forecasts and scores. `now` is the start of the latest window.
    pub fn publish(&self, now: Timestamp, outlook: &mut Outlook) {
        for target in Target::ALL {
            self.publish_target(target, now, outlook);
        }
    }

    fn publish_target(&self, target: Target, now: Timestamp, outlook: &mut Outlook) {
        let rollups = self.scales[1..].iter().map(|(scale, _)| scale);
        let rollups = rollups.filter(|scale| is_current(scale, now));
        let scales = [self.windows()].into_iter().chain(rollups);
        let lanes = scales.flat_map(|scale| scale.lanes(target).map(move |lane| (scale, lane)));
        let mut lanes: Vec<_> = lanes
            .map(|(scale, lane)| (lane.0.steps.saturating_mul(scale.seconds), scale, lane))
            .collect();
        lanes.sort_by_key(|&(horizon_seconds, ..)| horizon_seconds);
        // Capacity may have shrunk since the last rollup.
        let ceiling = f64::from(self.windows().ceiling(target));
        // Whatever may come soon may also come within a longer time.
        let mut peak = 0.0f64;
        for (horizon_seconds, scale, (lane, combined)) in lanes {
            peak = peak.max(combined.peak()).min(ceiling);
            let Quantiles { p10, p50, p90 } = combined.quantiles();
            let [p10, p50, p90] = [p10, p50, p90].map(|value| value.min(ceiling));
            outlook.forecasts.push(Forecast {
                target,
                horizon_seconds,
                at: scale
                    .latest
                    .unwrap_or(now)
                    .plus_seconds(horizon_seconds.into()),
                quantiles: Quantiles { p10, p50, p90 },
                peak: (target == Target::Cpu).then_some(peak),
            });
            outlook
                .scores
                .extend(lane.tally.score(target, horizon_seconds));
        }
    }
}

/// Whether a scale of rollups made its forecasts within its last step.
fn is_current(scale: &TimeScale, now: Timestamp) -> bool {
    let ages = 0.0..f64::from(2 * scale.seconds);
    let is_fresh = |latest| ages.contains(&now.seconds_since(latest));
    scale.latest.is_some_and(is_fresh) && scale.known >= FEWEST_ROLLUPS
}

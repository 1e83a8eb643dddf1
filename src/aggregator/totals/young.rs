//! Keeps the bands of a new group's forecasts within what its total has done so far.
//!
//! A forecaster makes an untested band several times wider than a tested one. For a node that is
//! cheap caution, but an autoscaler would add half as many replicas again for some minutes.

use crate::stats::quantile;
use crate::types::{ByTarget, Forecast, Target, Total};

/// After this many windows, the bands that are limited here have been tested.
const YOUNG_WINDOWS: usize = 900;
/// A few minutes of history say nothing of farther horizons, whose bands stay wide.
const REACH_SECONDS: u32 = 300;
/// Each side of a band may be this share of the 80% range: a half, and a quarter more for doubt.
const SIDE_SHARE: f64 = 0.625;
/// The range moves slowly, and takes a sort to find.
const REFRESH_WINDOWS: usize = 10;

/// The totals of a group's first windows.
#[derive(Default)]
pub struct YoungGroup {
    seen: Vec<ByTarget<Option<f64>>>,
    /// The median, and the widest that a side of a band may be.
    spreads: ByTarget<Option<(f64, f64)>>,
}

impl YoungGroup {
    /// Returns whether the group is still young.
    pub fn add(&mut self, total: &Total) -> bool {
        self.seen.push(total.values);
        if self.seen.len().is_multiple_of(REFRESH_WINDOWS) {
            let spread = |target: Target| {
                let at = |share| quantile(self.seen.iter().filter_map(|v| v[target]), share);
                Some((at(0.5)?, SIDE_SHARE * (at(0.9)? - at(0.1)?)))
            };
            self.spreads = ByTarget::from_fn(|target| target.adds_up().then(|| spread(target))?);
        }
        self.seen.len() < YOUNG_WINDOWS
    }

    /// A young median still follows noise. The side that it has strayed to is shortened, by up to half.
    pub fn narrow(&self, forecast: &mut Forecast) {
        let spread = self.spreads[forecast.target];
        if let (Some((median, side)), ..=REACH_SECONDS) = (spread, forecast.horizon_seconds) {
            let band = &mut forecast.quantiles;
            let reach = |strayed: f64| side - strayed.max(0.0).min(side / 2.0);
            band.p10 = band.p10.max(band.p50 - reach(median - band.p50));
            band.p90 = band.p90.min(band.p50 + reach(band.p50 - median));
        }
    }
}

//! A source's past and future, one chart for each target.

use anyhow::Result;

use super::Dashboard;
use super::trails::{CHART_STEPS, Figures, TrailPoint, Zoom};
use crate::publish::load;
use crate::types::{Forecast, Prediction, Target, Timestamp, Total, Window};
use crate::web::chart::{Axis, Chart, Tone, Unit};

/// A pause of more than this many steps is drawn as a gap.
const GAP_STEPS: f64 = 3.0;
/// A ceiling this many times higher than the curve would flatten it, and is left out.
const FAR_CEILING: f64 = 5.0;
/// Farther forecasts would squeeze the past into a corner. They have a page of their own.
const REACH_SECONDS: u32 = 3600;

pub struct Charts<'a> {
    prediction: &'a Prediction,
    scale: Zoom,
    now: Timestamp,
    from: Timestamp,
    trail: Vec<TrailPoint>,
    /// What came before the trail.
    stored: Vec<Total>,
}

impl<'a> Charts<'a> {
    pub fn new(
        dashboard: &Dashboard,
        prediction: &'a Prediction,
        scale: Zoom,
        now: Timestamp,
    ) -> Self {
        let reach = i64::from(scale.step_seconds(prediction)) * (CHART_STEPS as i64 - 1);
        let from = prediction.window_start.plus_seconds(-reach);
        let mut trail = dashboard.trails.points(&prediction.source, scale);
        trail.retain(|point| point.at >= from);
        Self {
            prediction,
            scale,
            now,
            from,
            trail,
            stored: Vec::new(),
        }
    }

    /// Fills in from stored history what the trail does not reach. Totals have no seconds there.
    pub async fn reach_back(&mut self, dashboard: &Dashboard) -> Result<()> {
        let (source, archive) = (&self.prediction.source, &dashboard.archive);
        let until = self.trail.first().map_or(Timestamp::MAX, |point| point.at);
        if until <= self.from {
            return Ok(());
        }
        let of_node = |windows: Vec<Window>| windows.iter().map(Total::of).collect();
        self.stored = match (self.scale, source.node.is_empty()) {
            (Zoom::Seconds, true) => Vec::new(),
            (Zoom::Minutes, true) => archive.totals(&source.group, self.from).await?,
            (Zoom::Seconds, false) => of_node(archive.windows(source, self.from).await?),
            (Zoom::Minutes, false) => of_node(archive.minutes(source, self.from).await?),
        };
        self.stored
            .retain(|step| step.is_complete && step.start < until);
        Ok(())
    }

    /// `None` for a target that the source does not have.
    pub fn chart(&self, target: Target) -> Option<Chart> {
        let stored = self.stored.iter();
        let stored = stored.map(|w| (x(w.start), w.values[target].unwrap_or(f64::NAN)));
        let observed = self.with_gaps(stored.chain(self.past(target, |f| f.observed)));
        let last = *observed.iter().rfind(|point| point.1.is_finite())?;
        let highest = observed.iter().map(|point| point.1).fold(0.0, f64::max);

        let mut chart = Chart::new(title(target), Axis::Time, Unit::of(target));
        let band = self.band(target);
        if !band.is_empty() {
            chart = chart.band("80% band", Tone::Blue, band);
        }
        let estimate = self.with_gaps(self.past(target, |f| f.estimate));
        if estimate.iter().any(|point| point.1.is_finite()) {
            chart = chart.line("estimate", Tone::Orange, estimate);
        }
        chart = chart.line("observed", Tone::Ink, observed);
        if self.future(target).next().is_some() {
            let medians = self.future(target).map(|f| (x(f.at), f.quantiles.p50));
            chart = chart.dashed("forecast", Tone::Blue, [last].into_iter().chain(medians));
        }
        let ceiling = self.prediction.outlook.capacity;
        if let Some(ceiling) =
            ceiling.filter(|&c| target == Target::Cpu && c < highest * FAR_CEILING)
        {
            chart = chart.level("capacity", Tone::Red, ceiling);
        }
        Some(match load::outlook(self.prediction, self.now) {
            Some(_) => chart.marker("now", last.0),
            None => chart.marker("last heard", last.0),
        })
    }

    fn past(
        &self,
        target: Target,
        figure: fn(&Figures) -> f32,
    ) -> impl Iterator<Item = (f64, f64)> {
        let points = self.trail.iter();
        points.map(move |point| (x(point.at), figure(&point.figures[target]).into()))
    }

    fn future(&self, target: Target) -> impl Iterator<Item = &Forecast> {
        let outlook = load::outlook(self.prediction, self.now).into_iter();
        let forecasts = outlook.flat_map(|outlook| &outlook.forecasts);
        let reach = REACH_SECONDS.max(self.prediction.window_seconds);
        forecasts
            .filter(move |f| f.target == target && f.horizon_seconds <= reach)
            .filter(|f| Zoom::of(f.horizon_seconds) == self.scale)
    }

    /// What was forecast for each past step, running on into what is forecast now.
    fn band(&self, target: Target) -> Vec<(f64, f64, f64)> {
        let mut band: Vec<(f64, f64, f64)> = Vec::new();
        let mut extend = |at: f64, low: f64, high: f64| {
            while band.pop_if(|last| last.0 >= at).is_some() {}
            band.push((at, low, high));
        };
        let mut made = None;
        for point in self
            .trail
            .iter()
            .filter(|point| point.figures[target].p90.is_finite())
        {
            let figures = point.figures[target];
            let at = x(point.at) + f64::from(figures.ahead_seconds);
            if made
                .replace(x(point.at))
                .is_some_and(|made| self.is_gap(made, x(point.at)))
            {
                extend(at - 0.5, f64::NAN, f64::NAN);
            }
            extend(at, figures.p10.into(), figures.p90.into());
        }
        for forecast in self.future(target) {
            extend(
                x(forecast.at),
                forecast.quantiles.p10,
                forecast.quantiles.p90,
            );
        }
        band
    }

    fn with_gaps(&self, points: impl Iterator<Item = (f64, f64)>) -> Vec<(f64, f64)> {
        let mut curve: Vec<(f64, f64)> = Vec::new();
        for point in points {
            if curve
                .last()
                .is_some_and(|last| self.is_gap(last.0, point.0))
            {
                curve.push((point.0, f64::NAN));
            }
            curve.push(point);
        }
        curve
    }

    fn is_gap(&self, from: f64, to: f64) -> bool {
        to - from > GAP_STEPS * f64::from(self.scale.step_seconds(self.prediction))
    }
}

/// A time as charts take it.
pub fn x(at: Timestamp) -> f64 {
    at.seconds() as f64
}

pub const fn title(target: Target) -> &'static str {
    match target {
        Target::Cpu => "CPU, cores",
        Target::Requests => "Requests per second",
        Target::Latency => "Mean latency",
        Target::LatencyP99 => "p99 latency",
        Target::Throughput => "Throughput",
        Target::ErrorRate => "Error rate",
    }
}

//! What recent predictions said. Stored history comes a batch late, and has no estimates or bands.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use foldhash::HashMap;

use crate::types::{ByTarget, Prediction, Source, Target, Timestamp};

/// How many steps back a chart reaches, at either scale.
pub const CHART_STEPS: usize = 180;
/// Shared out among the sources, so that a large fleet has short trails. A point is 150 bytes.
const POINTS_PER_SCALE: usize = 60_000;
/// Enough for a sparkline, and to bridge the wait for a batch.
const LEAST_WINDOWS: usize = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Zoom {
    #[default]
    Seconds,
    Minutes,
}

impl Zoom {
    /// Forecasts of five minutes and more are made from one-minute rollups.
    pub fn of(horizon_seconds: u32) -> Self {
        match horizon_seconds {
            ..300 => Self::Seconds,
            _ => Self::Minutes,
        }
    }

    pub fn step_seconds(self, prediction: &Prediction) -> u32 {
        prediction.window_seconds.max(match self {
            Self::Seconds => 1,
            Self::Minutes => 60,
        })
    }
}

/// One target in one step. What is missing is NaN, which a chart leaves as a gap.
#[derive(Clone, Copy)]
pub struct Figures {
    pub observed: f32,
    pub estimate: f32,
    /// The nearest forecast that was made then: how many seconds ahead, and its band.
    pub ahead_seconds: f32,
    pub p10: f32,
    pub p90: f32,
}

#[derive(Clone, Copy)]
pub struct TrailPoint {
    pub at: Timestamp,
    windows: u32,
    pub figures: ByTarget<Figures>,
}

impl TrailPoint {
    fn new(prediction: &Prediction, scale: Zoom) -> Self {
        let at = prediction
            .window_start
            .floor(scale.step_seconds(prediction));
        let outlook = &prediction.outlook;
        let narrow = |value: Option<f64>| value.map_or(f32::NAN, |value| value as f32);
        let figures = |target: Target| {
            let mut forecasts = outlook.forecasts.iter();
            let nearest =
                forecasts.find(|f| f.target == target && Zoom::of(f.horizon_seconds) == scale);
            Figures {
                observed: narrow(outlook.observed[target]),
                estimate: narrow(outlook.estimate[target]),
                ahead_seconds: narrow(nearest.map(|f| f.at.seconds_since(at))),
                p10: narrow(nearest.map(|f| f.quantiles.p10)),
                p90: narrow(nearest.map(|f| f.quantiles.p90)),
            }
        };
        Self {
            at,
            windows: 1,
            figures: ByTarget::from_fn(figures),
        }
    }

    /// Averages a later window of the same step into this point, and keeps its forecast.
    fn absorb(&mut self, later: &Self) {
        self.windows = self.windows.saturating_add(1);
        let windows = self.windows as f32;
        let mean = |so_far: f32, next: f32| match so_far + (next - so_far) / windows {
            mean if mean.is_nan() => so_far.max(next),
            mean => mean,
        };
        for (target, figures) in self.figures.iter_mut() {
            let later = later.figures[target];
            *figures = Figures {
                observed: mean(figures.observed, later.observed),
                estimate: mean(figures.estimate, later.estimate),
                ..later
            };
        }
    }
}

#[derive(Default)]
pub struct Trails(Mutex<RecordedTrail>);

#[derive(Default)]
struct RecordedTrail {
    /// Indexed by scale.
    by_source: HashMap<Source, [VecDeque<TrailPoint>; 2]>,
    swept: Timestamp,
}

impl Trails {
    pub fn record(&self, prediction: &Prediction) {
        if prediction.outlook.observed.present().next().is_none() {
            return;
        }
        let mut recorded = self.lock();
        recorded.sweep(prediction.window_start);
        if !recorded.by_source.contains_key(&prediction.source) {
            let source = prediction.source.clone();
            recorded.by_source.insert(source, Default::default());
        }
        let share = (POINTS_PER_SCALE / recorded.by_source.len()).min(CHART_STEPS);
        if let Some([windows, minutes]) = recorded.by_source.get_mut(&prediction.source) {
            let window = TrailPoint::new(prediction, Zoom::Seconds);
            append(windows, window, share.max(LEAST_WINDOWS));
            append(
                minutes,
                TrailPoint::new(prediction, Zoom::Minutes),
                share.max(1),
            );
        }
    }

    /// Oldest first.
    pub fn points(&self, source: &Source, scale: Zoom) -> Vec<TrailPoint> {
        let recorded = self.lock();
        let trail = recorded.by_source.get(source).into_iter();
        trail
            .flat_map(|trail| &trail[scale as usize])
            .copied()
            .collect()
    }

    fn lock(&self) -> MutexGuard<'_, RecordedTrail> {
        self.0.lock().expect("recording does not panic")
    }
}

impl RecordedTrail {
    /// Once an hour, forgets the sources that no chart reaches back to.
    fn sweep(&mut self, now: Timestamp) {
        if now.seconds_since(self.swept) >= 3600.0 {
            self.swept = now;
            let oldest = now.plus_seconds(-60 * CHART_STEPS as i64);
            self.by_source
                .retain(|_, [windows, _]| windows.back().is_some_and(|last| last.at >= oldest));
        }
    }
}

fn append(trail: &mut VecDeque<TrailPoint>, point: TrailPoint, length: usize) {
    // The agent's clock was set back.
    while trail.pop_back_if(|last| last.at > point.at).is_some() {}
    match trail.back_mut() {
        Some(last) if last.at == point.at => last.absorb(&point),
        _ => {
            trail.drain(..(trail.len() + 1).saturating_sub(length));
            trail.shrink_to(length);
            trail.push_back(point);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::publish::samples::{NOW, prediction};

    fn at(second: i64, node: &str, share: f64) -> Prediction {
        Prediction {
            window_start: NOW.plus_seconds(second),
            ..prediction(node, share)
        }
    }

    #[test]
    fn a_minute_is_the_mean_of_its_windows() {
        let trails = Trails::default();
        for (second, share) in [(0, 0.25), (1, 0.75), (60, 1.0)] {
            trails.record(&at(second, "a", share));
        }
        trails.record(&at(60, "a", 1.0).stale());
        let cpu = |scale| {
            let points = trails.points(&at(0, "a", 0.0).source, scale);
            Vec::from_iter(points.iter().map(|p| p.figures[Target::Cpu].observed))
        };
        assert_eq!(cpu(Zoom::Seconds), [1.0, 3.0, 4.0]);
        assert_eq!(cpu(Zoom::Minutes), [2.0, 4.0]);
    }

    #[test]
    fn trails_shorten_as_the_fleet_grows_and_go_when_their_node_has() {
        let trails = Trails::default();
        let length = || trails.points(&at(0, "a", 0.0).source, Zoom::Seconds).len();
        (0..300).for_each(|second| trails.record(&at(second, "a", 0.5)));
        assert_eq!(length(), CHART_STEPS);
        (0..5000).for_each(|node| trails.record(&at(300, &node.to_string(), 0.5)));
        trails.record(&at(300, "a", 0.5));
        assert_eq!(length(), LEAST_WINDOWS);
        trails.record(&at(86_400, "b", 0.5));
        assert_eq!(length(), 0);
    }
}

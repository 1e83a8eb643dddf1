//! One time scale: a track for each target, kept in step with the clock.

use serde::{Deserialize, Serialize};

use super::track::Track;
use crate::types::{ByTarget, Forecast, Outlook, Target, Timestamp, Window};

#[derive(Clone, Serialize, Deserialize)]
pub struct Scale {
    seconds: u32,
    horizons: Vec<u32>,
    latest: Timestamp,
    known: u32,
    tracks: ByTarget<Option<Track>>,
}

impl Scale {
    pub fn new(seconds: u32, horizons: Vec<u32>) -> Self {
        Self {
            seconds,
            horizons,
            latest: Timestamp::MIN,
            known: 0,
            tracks: ByTarget::default(),
        }
    }

    pub fn known(&self) -> u32 {
        self.known
    }

    pub fn has_shape_of(&self, other: &Self) -> bool {
        (self.seconds, &self.horizons) == (other.seconds, &other.horizons)
    }

    pub fn observe(&mut self, window: &Window) {
        self.latest = window.start;
        self.known = self.known.saturating_add(1);
        for (target, value) in window.values().present() {
            self.tracks[target].get_or_insert_default().observe(value);
        }
    }

    pub fn publish(&self, target: Target, outlook: &mut Outlook) {
        let Some(track) = &self.tracks[target] else {
            return;
        };
        for &steps in &self.horizons {
            let horizon_seconds = steps.saturating_mul(self.seconds);
            outlook.forecasts.push(Forecast {
                target,
                horizon_seconds,
                at: self.latest.plus_seconds(horizon_seconds.into()),
                quantiles: track.quantiles(),
                peak: (target == Target::Cpu).then(|| track.peak()),
            });
            outlook.scores.push(track.score(target, horizon_seconds));
        }
    }
}

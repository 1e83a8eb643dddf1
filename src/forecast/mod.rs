//! From windows to an [`Outlook`]: the ensemble, its intervals, its scores and its drift.
//!
//! A [`Forecaster`] keeps two time scales, windows and one-minute rollups. Each has a track for
//! every target, which asks its members for quantiles, mixes them, and learns from the outcome.

mod scale;
mod state;
mod track;

use serde::{Deserialize, Serialize};

use self::scale::Scale;
pub use self::state::RestoreError;
use crate::types::{Outlook, Target, Window};

/// How far ahead an agent forecasts, in seconds. Each is rounded up to whole windows.
pub const HORIZONS_SECONDS: [u32; 7] = [1, 5, 15, 60, 300, 900, 3600];

/// Forecasts further ahead than this come from rollups of this width, where windows are narrower.
pub const ROLLUP_SECONDS: u32 = 60;

/// After this many windows the intervals can be trusted.
pub const WARM_WINDOWS: u32 = 30;

/// Forecasts one service's targets. It reads no clock, so a replay gives what a live run gave.
#[derive(Clone, Serialize, Deserialize)]
pub struct Forecaster {
    windows: Scale,
}

impl Forecaster {
    pub fn new(window_seconds: u32) -> Self {
        Self::with_horizons(window_seconds, &[])
    }

    /// Smoothers only, and up to a minute ahead: cheap enough to run for each backend.
    pub fn light(window_seconds: u32) -> Self {
        Self::new(window_seconds)
    }

    /// Forecasts these numbers of windows ahead as well as the usual horizons.
    pub fn with_horizons(window_seconds: u32, steps: &[u32]) -> Self {
        let usual = HORIZONS_SECONDS.map(|seconds| seconds.div_ceil(window_seconds));
        let mut steps: Vec<u32> = usual.iter().chain(steps).copied().collect();
        steps.retain(|&steps| steps > 0);
        steps.sort_unstable();
        steps.dedup();
        Self {
            windows: Scale::new(window_seconds, steps),
        }
    }

    /// Learns from the next window, and says what follows it. Windows may have gaps between them.
    pub fn observe(&mut self, window: &Window) -> Outlook {
        self.windows.observe(window);
        let mut outlook = Outlook {
            observed: window.values(),
            capacity: window.cpu.map(|cpu| cpu.capacity.into()),
            ..Outlook::default()
        };
        for target in Target::ALL {
            self.windows.publish(target, &mut outlook);
        }
        outlook
    }

    pub fn is_warm(&self) -> bool {
        self.windows.known() >= WARM_WINDOWS
    }
}

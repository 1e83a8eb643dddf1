//! The slower time scale, which sees one window a minute.

use serde::{Deserialize, Serialize};

use super::scale::{Effort, TimeScale};
use crate::types::{ROLLUP_SECONDS, Template, TemplateCount, Timestamp, Window};

/// Fewer minutes say nothing of how a minute differs from the next.
const FEWEST_ROLLUPS: u32 = 2;

#[derive(Clone, Serialize, Deserialize)]
pub struct Rollups {
    pub scale: TimeScale,
    open: Option<Window>,
}

impl Rollups {
    /// `horizons` are in minutes.
    pub fn new(horizons: Vec<u32>) -> Self {
        Self {
            scale: TimeScale::new(ROLLUP_SECONDS, horizons, Effort::Full),
            open: None,
        }
    }

    pub fn observe(&mut self, window: &Window) {
        let start = window.start.floor(ROLLUP_SECONDS);
        self.close_if(|open| open.start != start);
        let open = self
            .open
            .get_or_insert_with(|| Window::unknown(start, ROLLUP_SECONDS));
        open.merge(&totals(window));
        self.close_if(|open| window.end() >= open.end());
    }

    /// The scale, if its forecasts were made within the last minute.
    pub fn current(&self, now: Timestamp) -> Option<&TimeScale> {
        let age = now.seconds_since(self.scale.latest?);
        let fresh = (0.0..f64::from(2 * ROLLUP_SECONDS)).contains(&age);
        (fresh && self.scale.known >= FEWEST_ROLLUPS).then_some(&self.scale)
    }

    fn close_if(&mut self, is_done: impl FnOnce(&mut Window) -> bool) {
        if let Some(rollup) = self.open.take_if(is_done) {
            self.scale.observe(&rollup, None, None);
        }
    }
}

/// The rollups that a forecaster makes of these windows, which are in order.
pub fn roll_up(windows: &[Window]) -> Vec<Window> {
    let start = |window: &Window| window.start.floor(ROLLUP_SECONDS);
    let merged = |minute: &[Window]| {
        let mut rollup = Window::unknown(start(&minute[0]), ROLLUP_SECONDS);
        minute
            .iter()
            .for_each(|window| rollup.merge(&totals(window)));
        rollup
    };
    windows
        .chunk_by(|a, b| start(a) == start(b))
        .map(merged)
        .collect()
}

/// The window with its templates counted as one, which is far cheaper to merge.
fn totals(window: &Window) -> Window {
    let all = TemplateCount {
        template: Template::new(""),
        served: window.requests().try_into().unwrap_or(u32::MAX),
        rejected: 0,
    };
    Window {
        templates: vec![all],
        latency: window.latency.clone(),
        ..*window
    }
}

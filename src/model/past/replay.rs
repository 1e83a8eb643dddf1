//! Each target's past where no forecaster keeps it, as in training.

use super::{DRIVERS, PATIENCE_STEPS, Past, Pasts, measured, reach};
use crate::types::{ByTarget, Target, Timestamp, Window};

/// Follows one service's windows, which are in order and of one width.
#[derive(Default)]
pub struct ReplayedPasts {
    pasts: ByTarget<Option<(Past, u64)>>,
    latest: Option<Timestamp>,
}

impl ReplayedPasts {
    /// How many steps are kept: three days of minutes, and the six that give a level.
    pub const MEMORY_STEPS: usize = 3 * 1_440 + 6;

    /// The pasts with one more window.
    pub fn observe(&mut self, window: &Window) -> Pasts<'_> {
        let latest = self.latest.replace(window.start).unwrap_or(window.start);
        let steps = window.start.seconds_since(latest) / f64::from(window.seconds);
        let skipped = (steps.round() as u64).saturating_sub(1);
        for target in Target::ALL {
            let (value, entry) = (measured(window, target), &mut self.pasts[target]);
            if let Some((past, missing)) = entry {
                let steps = skipped.saturating_add(value.is_none().into());
                past.skip(steps);
                *missing = missing.saturating_add(steps);
            }
            if let Some(value) = value {
                let new = || Past::new(window.seconds.max(1), Self::MEMORY_STEPS, reach(target));
                let (past, missing) = entry.get_or_insert_with(|| (new(), 0));
                past.observe(value, value, [None; DRIVERS]);
                past.search();
                *missing = 0;
            }
        }
        ByTarget::from_fn(|target| {
            let (past, missing) = self.pasts[target].as_ref()?;
            (*missing <= PATIENCE_STEPS).then_some((past, *missing))
        })
    }
}

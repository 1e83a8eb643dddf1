//! Forecasts that wait for their outcome.

use std::collections::VecDeque;

use crate::forecast::online::Reading;

/// One horizon's forecasts, oldest first, each with its due step and the highest value since it was made.
#[derive(Clone)]
pub struct Pending<T>(VecDeque<(i64, f32, T)>);

impl<T> Default for Pending<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Pending<T> {
    pub fn push(&mut self, now: i64, steps: u32, forecast: T) {
        let due = now.saturating_add(steps.into());
        // While values are missing, nothing else drops the overdue.
        while self.0.pop_front_if(|entry| entry.0 < now).is_some() {}
        self.0.push_back((due, 0.0, forecast));
    }

    /// The forecast for this step, with its outcome. Those whose step had no value are dropped.
    pub fn settle(&mut self, step: i64, reading: Reading) -> Option<(T, Reading)> {
        while self.0.pop_front_if(|entry| entry.0 < step).is_some() {}
        for (_, peak, _) in &mut self.0 {
            *peak = peak.max(reading.peak);
        }
        let (_, peak, forecast) = self.0.pop_front_if(|entry| entry.0 == step)?;
        Some((forecast, Reading { peak, ..reading }))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, _, forecast)| forecast)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}

//! What a time scale is told of one step, from a node's window or a group's total, and how several
//! of those become a wider one.

use serde::{Deserialize, Serialize};

use super::online::Reading;
use crate::model::past::{LARGEST, bounded};
use crate::types::{Target, Timestamp, Total, Window};

/// A [`Window`] or a [`Total`].
pub trait Step: Sized {
    fn start(&self) -> Timestamp;
    fn end(&self) -> Timestamp;
    /// `None` if the target is missing.
    fn reading(&self, target: Target) -> Option<Reading>;
    /// The most that CPU can be, if that is known.
    fn cpu_ceiling(&self) -> Option<f32>;
    /// Adds it to the rollup that holds it, or begins that.
    fn rolled_into(&self, rollup: Option<Self>, seconds: u32) -> Self;
}

impl Step for Window {
    fn start(&self) -> Timestamp {
        self.start
    }

    fn end(&self) -> Timestamp {
        self.end()
    }

    fn reading(&self, target: Target) -> Option<Reading> {
        let value = bounded(self.value(target)?)?;
        let cpu = self.cpu.filter(|_| target == Target::Cpu);
        let peak = cpu.and_then(|cpu| bounded(cpu.peak.into()));
        let peak = peak.map_or(value, |peak| peak.max(value));
        Some(Reading { value, peak })
    }

    fn cpu_ceiling(&self) -> Option<f32> {
        let cpu = self.cpu.filter(|cpu| cpu.capacity > 0.0)?;
        Some(cpu.capacity.min(LARGEST))
    }

    fn rolled_into(&self, rollup: Option<Self>, seconds: u32) -> Self {
        let blank = || Self::unknown(self.start.floor(seconds), seconds);
        let mut rollup = rollup.unwrap_or_else(blank);
        rollup.merge(&self.totals());
        rollup
    }
}

impl Step for Total {
    fn start(&self) -> Timestamp {
        self.start
    }

    fn end(&self) -> Timestamp {
        self.end()
    }

    /// A total that lacks a node is unknown, not low.
    fn reading(&self, target: Target) -> Option<Reading> {
        let value = bounded(self.values[target].filter(|_| self.is_complete)?)?;
        Some(Reading { value, peak: value })
    }

    /// Its CPU is demand, which tomorrow may exceed tonight's nodes.
    fn cpu_ceiling(&self) -> Option<f32> {
        None
    }

    fn rolled_into(&self, rollup: Option<Self>, seconds: u32) -> Self {
        match rollup {
            Some(rollup) => Self::roll_up(&[rollup, *self], seconds)[0],
            None => Self::roll_up(&[*self], seconds)[0],
        }
    }
}

/// The rollup that is being filled.
#[derive(Clone, Serialize, Deserialize)]
pub struct OpenRollup<T>(pub Option<T>);

impl<T: Step> OpenRollup<T> {
    /// Adds a step that is no wider than `seconds`, and returns the rollups that this closes.
    pub fn add(&mut self, step: &T, seconds: u32) -> impl Iterator<Item = T> + use<T> {
        let start = step.start().floor(seconds);
        let other = self.0.take_if(|open| open.start() != start);
        // One from the future was begun by a wrong clock.
        let earlier = other.filter(|other| other.start() < start);
        self.0 = Some(step.rolled_into(self.0.take(), seconds));
        let full = self.0.take_if(|open| step.end() >= open.end());
        earlier.into_iter().chain(full)
    }
}

/// The total in pieces that each lie within one step of `seconds`, all with its rates. Of a very
/// wide one, only the last `most` pieces.
pub fn pieces(total: &Total, seconds: u32, most: u32) -> impl Iterator<Item = Total> {
    let reach = i64::from(seconds) * i64::from(most);
    let first = total.start.max(total.end().plus_seconds(-reach));
    let next = move |start: &Timestamp| Some(start.floor(seconds).plus_seconds(seconds.into()));
    let starts = std::iter::successors(Some(first), next).take(most as usize + 1);
    let starts = starts.take_while(|&start| start < total.end());
    starts.map(move |start| {
        let end = next(&start).unwrap_or(start).min(total.end());
        let width = end.seconds_since(start).ceil() as u32;
        Total {
            start,
            seconds: width,
            known_seconds: total.known_seconds.min(width),
            ..*total
        }
    })
}

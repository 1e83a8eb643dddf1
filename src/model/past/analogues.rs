//! The method of analogues (nearest neighbours in a delay embedding): finds the earlier moments that
//! most resemble the present.

use serde::{Deserialize, Serialize};

use super::recent::RecentValues;
use crate::stats::fast::{ewma_rate, ewma_update};

/// A match this many steps older must be twice as close.
const AGE_STEPS: f32 = 5_000.0;
/// The latest moments have too little known future to be of use.
const LEAST_LAG: usize = 6;

/// Keeps, for each lag, an EWMA of the gap between a value and the one that many steps
/// earlier. That is the distance between the two patterns, at one operation per lag and step.
#[derive(Clone, Serialize, Deserialize)]
pub struct Analogues {
    distances: Vec<f32>,
    reach: usize,
    rate: f32,
    wanted: usize,
}

impl Analogues {
    /// Compares patterns about `1 / rate` steps long, up to `reach` steps back.
    pub fn new(reach: usize, rate: f32, wanted: usize) -> Self {
        Self {
            distances: Vec::with_capacity(reach),
            reach,
            rate,
            wanted,
        }
    }

    pub fn observe(&mut self, history: &RecentValues) {
        let past = history.stretch(0, self.reach);
        if self.distances.len() < past.len() {
            // A lag that has only now come within reach starts as an average match.
            let older = &self.distances[self.distances.len() / 2..];
            let usual = older.iter().sum::<f32>() / older.len().max(1) as f32;
            self.distances.resize(past.len(), usual);
        }
        self.compare(past);
    }

    /// Starts again from a history that has been revised.
    pub fn relearn(&mut self, history: &RecentValues) {
        let (steps, rate) = (((3.0 / self.rate) as usize).min(history.len()), self.rate);
        let known = self.distances.len();
        self.distances.fill(0.0);
        for (count, lag) in (1..).zip((0..steps).rev()) {
            self.rate = ewma_rate(count, rate);
            self.compare(history.stretch(lag, known));
        }
        self.rate = rate;
    }

    /// Compares the last of these values with those before it.
    fn compare(&mut self, past: &[f32]) {
        let Some(&latest) = past.last() else { return };
        for (distance, value) in self.distances.iter_mut().zip(past.iter().rev()) {
            ewma_update(distance, (latest - value).abs(), self.rate);
        }
    }

    /// The lags of the closest matches, closest first.
    pub fn lags(&self) -> impl Iterator<Item = usize> {
        let wanted = self.wanted.min(self.distances.len() / 6).max(1);
        let mut closest: Vec<(f32, usize)> = Vec::with_capacity(wanted + 1);
        let mut bar = f32::MAX;
        for (lag, distance) in self.distances.iter().enumerate().skip(LEAST_LAG) {
            let distance = distance * (1.0 + lag as i32 as f32 * AGE_STEPS.recip());
            if distance < bar {
                let place = closest.partition_point(|found| found.0 <= distance);
                closest.insert(place, (distance, lag));
                closest.truncate(wanted);
                bar = closest.get(wanted - 1).map_or(f32::MAX, |found| found.0);
            }
        }
        closest.into_iter().map(|found| found.1)
    }
}

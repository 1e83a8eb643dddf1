//! When generated requests arrive.
//!
//! Three times the traffic is three times the visitors, who follow the same trend but do not click in
//! step. So the log's own arrivals are laid over one another, each copy a little shifted: the trend
//! grows with the scale, and chance bursts with its square root, as they would in life.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::trace::Event;
use crate::types::Timestamp;

/// Copies lie within this span of one another. What lasts longer counts as trend.
pub const SHIFT_SECONDS: u32 = 60;

/// A longer silence is a gap in the log or a wild timestamp, and is shortened to this.
const LONGEST_SILENCE_MICROS: i64 = 3_600_000_000;

/// The rhythm of a log, which repeats when it runs out.
#[derive(Clone, Debug)]
pub struct Rhythm {
    start: Timestamp,
    /// Microseconds from the start to each request.
    offsets: Vec<i64>,
    period_micros: i64,
}

impl Rhythm {
    /// `events` is in order of time, and not empty.
    pub fn of(events: &[Event]) -> Self {
        let mut offsets = vec![0];
        let mut last = 0;
        for pair in events.windows(2) {
            let gap = pair[1].time.micros().saturating_sub(pair[0].time.micros());
            last += gap.min(LONGEST_SILENCE_MICROS);
            offsets.push(last);
        }
        let mean_gap = last / (offsets.len() as i64 - 1).max(1);
        Self {
            start: events[0].time,
            offsets,
            period_micros: period_micros(last, mean_gap),
        }
    }

    /// A multiple of the mean rate, with no bursts.
    pub fn evened(self, scale: f64) -> Self {
        let gap_micros = 1e6 / (self.requests_per_second() * scale);
        let offsets = (0..self.offsets.len())
            .map(|index| (index as f64 * gap_micros) as i64)
            .collect();
        let period_micros = (self.period_micros as f64 / scale).ceil() as i64;
        Self {
            offsets,
            period_micros,
            ..self
        }
    }

    pub fn start(&self) -> Timestamp {
        self.start
    }

    pub fn requests_per_second(&self) -> f64 {
        self.offsets.len() as f64 * 1e6 / self.period_micros as f64
    }

    /// The offset of a request, counted on through the repeats.
    fn offset(&self, index: usize) -> i64 {
        let repeats = (index / self.offsets.len()) as i64;
        let before = repeats.saturating_mul(self.period_micros);
        before.saturating_add(self.offsets[index % self.offsets.len()])
    }
}

/// All but a short log repeat after whole seconds, so that each second's burst stays in one second.
fn period_micros(length: i64, mean_gap: i64) -> i64 {
    const SECOND: i64 = 1_000_000;
    let period = length + mean_gap.max(1);
    if period < 30 * SECOND {
        return period;
    }
    let nearest = (period + SECOND / 2) / SECOND * SECOND;
    if nearest > length {
        nearest
    } else {
        nearest + SECOND
    }
}

/// One shifted copy of a rhythm.
struct ShiftedRhythm {
    shift_micros: i64,
    next: usize,
    /// The share of its requests that are kept: less than 1 for a scale's fraction.
    share: f64,
}

/// Endless arrival times, in order.
pub struct Arrivals {
    rhythm: Rhythm,
    layers: Vec<ShiftedRhythm>,
    /// Each layer's next offset.
    due: BinaryHeap<Reverse<(i64, usize)>>,
    rng: fastrand::Rng,
}

impl Arrivals {
    pub fn new(rhythm: Rhythm, scale: f64, mut rng: fastrand::Rng) -> Self {
        let widest = (i64::from(SHIFT_SECONDS) * 1_000_000).min(rhythm.period_micros);
        let layer = |index: usize| {
            let shift_micros = if index == 0 { 0 } else { rng.i64(0..widest) };
            let next = rhythm
                .offsets
                .partition_point(|&offset| offset < shift_micros);
            ShiftedRhythm {
                shift_micros,
                next,
                share: scale - index as f64,
            }
        };
        let layers: Vec<ShiftedRhythm> = (0..scale.ceil() as usize).map(layer).collect();
        let offsets = layers
            .iter()
            .map(|layer| rhythm.offset(layer.next) - layer.shift_micros);
        let due = offsets.zip(0..).map(Reverse).collect();
        Self {
            rhythm,
            layers,
            due,
            rng,
        }
    }
}

impl Iterator for Arrivals {
    type Item = Timestamp;

    fn next(&mut self) -> Option<Timestamp> {
        loop {
            let mut first = self.due.peek_mut()?;
            let Reverse((offset, index)) = *first;
            let layer = &mut self.layers[index];
            layer.next += 1;
            *first = Reverse((self.rhythm.offset(layer.next) - layer.shift_micros, index));
            if self.rng.f64() < layer.share {
                let start = self.rhythm.start.micros();
                return Some(Timestamp::from_micros(start.saturating_add(offset)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::fidelity::burstiness;

    fn at(times: impl Iterator<Item = Timestamp>) -> Vec<Event> {
        times
            .map(|time| Event {
                time,
                client: 0,
                kind: 0,
            })
            .collect()
    }

    /// Ten requests at once, on average every two seconds, for an hour.
    fn bursty() -> Vec<Event> {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut bursts: Vec<i64> = (0..1800).map(|_| rng.i64(0..3_600_000_000)).collect();
        bursts.sort_unstable();
        at(bursts
            .iter()
            .flat_map(|&burst| [Timestamp::from_micros(burst); 10]))
    }

    #[test]
    fn the_rate_follows_the_scale_and_the_bursts_stay() {
        let log = bursty();
        for scale in [0.25, 1.0, 2.5, 20.0] {
            let arrivals = Arrivals::new(Rhythm::of(&log), scale, fastrand::Rng::with_seed(2));
            let events = at(arrivals.take_while(|time| time.seconds() < 7200));
            assert!(events.is_sorted_by_key(|event| event.time));
            let rate = events.len() as f64 / (2.0 * log.len() as f64);
            assert!((rate / scale - 1.0).abs() < 0.03, "{rate} at {scale}");
            let kept = burstiness(&events) / burstiness(&log);
            assert!(
                scale < 1.0 || (0.8..1.2).contains(&kept),
                "{kept} at {scale}"
            );
        }
    }

    #[test]
    fn a_wild_timestamp_does_not_stall_the_load() {
        let seconds = [0, 1_700_000_000, 1_700_000_001];
        let log = at(seconds.into_iter().map(Timestamp::from_seconds));
        let mut arrivals = Arrivals::new(Rhythm::of(&log), 1.0, fastrand::Rng::with_seed(1));
        assert_eq!(arrivals.nth(2).unwrap().seconds(), 3601);
    }
}

//! How alike two workloads are, in mix, order and timing.

use std::collections::BTreeMap;

use serde::Serialize;

use super::arrivals::Rhythm;
use super::trace::{self, Event, Trace};
use crate::types::Timestamp;

/// One workload measured against the held-back part of a log. Mix and order go by template.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Likeness {
    pub cosine: f64,
    pub pair_divergence: f64,
    /// The same, with often repeated URLs or statements told from the rest of their templates.
    pub exact_pair_divergence: f64,
    pub burstiness: f64,
}

impl Likeness {
    pub fn of(events: &[Event], held_back: &[Event], trace: &Trace) -> Self {
        let [coarse, coarse_held_back] =
            [events, held_back].map(|events| trace.by_template(events));
        Self {
            cosine: cosine(&coarse, &coarse_held_back, trace.templates.len()),
            pair_divergence: pair_divergence(&coarse, &coarse_held_back),
            exact_pair_divergence: pair_divergence(events, held_back),
            burstiness: burstiness(events),
        }
    }
}

/// The cosine similarity of the kinds' proportions: 1 if they are the same.
pub fn cosine(a: &[Event], b: &[Event], kinds: usize) -> f64 {
    let (a, b) = (trace::counts(a, kinds), trace::counts(b, kinds));
    let dot = |x: &[f64], y: &[f64]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
    dot(&a, &b) / (dot(&a, &a) * dot(&b, &b)).sqrt().max(1.0)
}

/// The Jensen-Shannon divergence, in bits, between the proportions of pairs of kinds that follow
/// one another within a visit: 0 if they are the same, and 1 if they have no pair in common.
pub fn pair_divergence(a: &[Event], b: &[Event]) -> f64 {
    let mut shares: BTreeMap<(usize, usize), [f64; 2]> = BTreeMap::new();
    for (side, events) in [a, b].into_iter().enumerate() {
        let visits = trace::visits(events);
        let each = 1.0 / (events.len() - visits.len()) as f64;
        for pair in visits.iter().flat_map(|visit| visit.windows(2)) {
            shares.entry((pair[0].kind, pair[1].kind)).or_default()[side] += each;
        }
    }
    let part = |own: f64, other: f64| match own > 0.0 {
        true => own * (2.0 * own / (own + other)).log2(),
        false => 0.0,
    };
    shares
        .values()
        .map(|&[a, b]| (part(a, b) + part(b, a)) / 2.0)
        .sum()
}

/// The Allan factor of requests per second: half the mean squared change from one second to the
/// next, over the mean. It is 1 for independent arrivals, more for bursts, and blind to a slow trend.
pub fn burstiness(events: &[Event]) -> f64 {
    let seconds = events.chunk_by(|a, b| a.time.seconds() == b.time.seconds());
    let counts: Vec<(i64, f64)> = seconds
        .map(|s| (s[0].time.seconds(), s.len() as f64))
        .collect();
    // The first and the last second are cut short.
    let counts = counts
        .get(1..counts.len().saturating_sub(1))
        .unwrap_or_default();
    let requests: f64 = counts.iter().map(|&(_, count)| count).sum();
    let change = |pair: &[(i64, f64)]| match pair[1].0 - pair[0].0 {
        1 => (pair[1].1 - pair[0].1).powi(2),
        _ => pair[0].1.powi(2) + pair[1].1.powi(2),
    };
    counts.windows(2).map(change).sum::<f64>() / (2.0 * requests.max(1.0))
}

/// What a load tool does when given only the mix and the mean rate: one client draws kinds
/// independently, at independent times.
pub fn by_frequency(log: &[Event], count: usize, rng: &mut fastrand::Rng) -> Vec<Event> {
    let mean_gap_micros = 1e6 / Rhythm::of(log).requests_per_second();
    let mut micros = 0.0;
    let draw = |_| {
        micros -= (1.0 - rng.f64()).ln() * mean_gap_micros;
        let kind = log[rng.usize(0..log.len())].kind;
        Event {
            time: Timestamp::from_micros(micros as i64),
            client: 0,
            kind,
        }
    };
    (0..count).map(draw).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticking(kinds: impl IntoIterator<Item = usize>) -> Vec<Event> {
        let event = |(kind, tenths): (usize, i64)| Event {
            time: Timestamp::from_micros(tenths * 100_000),
            client: 0,
            kind,
        };
        kinds.into_iter().zip(0..).map(event).collect()
    }

    #[test]
    fn cosine_sees_the_mix_and_pairs_see_the_order() {
        let forwards = ticking([0, 1, 2].repeat(50));
        let backwards = ticking([2, 1, 0].repeat(50));
        assert!((cosine(&forwards, &backwards, 3) - 1.0).abs() < 1e-12);
        assert!((cosine(&ticking([0, 1]), &ticking([0]), 2) - 0.5f64.sqrt()).abs() < 1e-12);
        assert!((pair_divergence(&forwards, &backwards) - 1.0).abs() < 1e-9);
        assert!(pair_divergence(&forwards, &forwards).abs() < 1e-9);
    }

    #[test]
    fn burstiness_is_zero_for_a_clock_and_one_for_independent_arrivals() {
        let clock = ticking(vec![0; 1000]);
        assert_eq!(burstiness(&clock), 0.0);
        let random = by_frequency(&clock, 50_000, &mut fastrand::Rng::with_seed(1));
        assert!((burstiness(&random) - 1.0).abs() < 0.08);
    }
}

//! Interleaves visits over arrival times.
//!
//! The arrivals are fixed, so the rate and the bursts are the log's. Each goes to the visit that has
//! waited longest past its pause, or opens a new visit if none is ready.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::deck::Deck;
use super::trace::{self, Event};
use crate::types::Timestamp;

/// With this many visits open, pauses are cut short. That bounds memory, and the share of a short
/// workload that is the beginnings of visits.
const MOST_OPEN_VISITS: usize = 1024;

/// Ordered by when its next request is due.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OpenVisit {
    due: Timestamp,
    client: u64,
    /// The kinds still to come, last first.
    remaining: Vec<usize>,
}

pub struct Schedule {
    open: BinaryHeap<Reverse<OpenVisit>>,
    /// By kind: the pauses, in microseconds, that came before it in real visits.
    pauses: Vec<Deck<i64>>,
    clients: u64,
    rng: fastrand::Rng,
}

impl Schedule {
    pub fn new(log: &[Event], kinds: usize, rng: fastrand::Rng) -> Self {
        let mut pauses = vec![Vec::new(); kinds];
        for pair in trace::visits(log).iter().flat_map(|visit| visit.windows(2)) {
            pauses[pair[1].kind].push(pair[1].time.micros() - pair[0].time.micros());
        }
        let pauses = pauses.into_iter().map(Deck::new).collect();
        Self {
            open: BinaryHeap::new(),
            pauses,
            clients: 0,
            rng,
        }
    }

    /// Opens a visit, which must not be empty, and gives it the next arrival.
    pub fn open(&mut self, mut kinds: Vec<usize>) {
        kinds.reverse();
        self.clients += 1;
        let visit = OpenVisit {
            due: Timestamp::MIN,
            client: self.clients,
            remaining: kinds,
        };
        self.open.push(Reverse(visit));
    }

    /// The request that arrives at `time`.
    pub fn fill(&mut self, time: Timestamp, new_visit: impl FnOnce() -> Vec<usize>) -> Event {
        let is_ready = self.open.peek().is_some_and(|first| first.0.due <= time);
        if !is_ready && self.open.len() < MOST_OPEN_VISITS {
            self.open(new_visit());
        }
        let Reverse(mut visit) = self.open.pop().expect("a visit is open");
        let kind = visit.remaining.pop().expect("open visits are not empty");
        let event = Event {
            time,
            client: visit.client,
            kind,
        };
        if let Some(&next) = visit.remaining.last() {
            let pause = self.pauses[next].draw(&mut self.rng).copied().unwrap_or(0);
            visit.due = Timestamp::from_micros(time.micros().saturating_add(pause));
            self.open.push(Reverse(visit));
        }
        event
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Visits of kind 0, then kind 1 ten seconds later, filled at the given rate.
    fn filled(per_second: i64) -> (Schedule, Vec<Vec<Event>>) {
        let log = [(0, 0), (10, 1)].map(|(at, kind)| Event {
            time: Timestamp::from_seconds(at),
            client: 0,
            kind,
        });
        let mut schedule = Schedule::new(&log, 2, fastrand::Rng::with_seed(1));
        let times = (0..20_000).map(|n| Timestamp::from_micros(n * 1_000_000 / per_second));
        let events: Vec<Event> = times
            .map(|time| schedule.fill(time, || vec![0, 1]))
            .collect();
        (schedule, trace::visits(&events))
    }

    #[test]
    fn visits_keep_their_order_and_their_pauses() {
        let (_, visits) = filled(5);
        for visit in &visits[..9000] {
            assert_eq!([visit[0].kind, visit[1].kind], [0, 1]);
            assert!((10.0..11.0).contains(&visit[1].time.seconds_since(visit[0].time)));
        }
    }

    #[test]
    fn a_high_rate_opens_a_bounded_number_of_visits() {
        let (schedule, visits) = filled(100_000);
        assert!(schedule.open.len() <= MOST_OPEN_VISITS);
        assert!(visits.iter().filter(|visit| visit.len() == 2).count() > 9000);
    }
}

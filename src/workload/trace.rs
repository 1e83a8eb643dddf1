//! A log as the workload model sees it: when each request came, from whom, and of which kind.

use foldhash::HashMap;

use crate::types::{Template, Timestamp};

/// A client that is silent for this long starts a new visit.
const VISIT_TIMEOUT_SECONDS: f64 = 1800.0;

/// A crawler or a pooled connection never leaves, so its requests are cut into visits this long.
pub const LONGEST_VISIT: usize = 256;

/// The share of a log, at its end, that no model learns from.
const HELD_BACK_SHARE: f64 = 0.2;

/// One request, real or generated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Event {
    pub time: Timestamp,
    pub client: u64,
    /// An index into [`Trace::kinds`].
    pub kind: usize,
}

#[derive(Clone, Debug)]
pub struct Trace {
    pub templates: Vec<Template>,
    /// Each kind's index in `templates`. The first kinds are the templates themselves, in order. The
    /// others are single URLs or statements, repeated often enough to be told from their template.
    pub kinds: Vec<usize>,
    /// In order of time.
    pub events: Vec<Event>,
}

impl Trace {
    /// Sorts the events. If the log has only whole seconds, each second's requests are spread over
    /// it in their order, since a load test must not send them all on the tick.
    pub fn new(
        templates: Vec<Template>,
        kinds: Vec<usize>,
        mut events: Vec<Event>,
        rng: &mut fastrand::Rng,
    ) -> Self {
        events.sort_by_key(|event| event.time);
        if events.iter().all(|event| event.time == event.time.floor(1)) {
            for second in events.chunk_by_mut(|a, b| a.time == b.time) {
                let mut offsets: Vec<i64> = second.iter().map(|_| rng.i64(0..1_000_000)).collect();
                offsets.sort_unstable();
                for (event, offset) in second.iter_mut().zip(offsets) {
                    event.time = Timestamp::from_micros(event.time.micros().saturating_add(offset));
                }
            }
        }
        Self {
            templates,
            kinds,
            events,
        }
    }

    /// The events with their templates for kinds.
    pub fn by_template(&self, events: &[Event]) -> Vec<Event> {
        events
            .iter()
            .map(|&event| Event {
                kind: self.kinds[event.kind],
                ..event
            })
            .collect()
    }

    /// The commonest kind among those of some templates, which are sorted and at least one.
    pub fn commonest_kind(&self, templates: &[usize]) -> usize {
        let counts = counts(&self.events, self.kinds.len());
        let kinds = (0..self.kinds.len())
            .filter(|&kind| templates.binary_search(&self.kinds[kind]).is_ok());
        kinds
            .max_by(|&a, &b| counts[a].total_cmp(&counts[b]))
            .expect("each template is a kind")
    }
}

/// The part of a log to learn from, and the part to judge by.
pub fn split<T>(events: &[T]) -> (&[T], &[T]) {
    events.split_at(events.len() - (events.len() as f64 * HELD_BACK_SHARE) as usize)
}

/// Each client's runs of requests, in the order in which they began.
pub fn visits(events: &[Event]) -> Vec<Vec<Event>> {
    let mut visits: Vec<Vec<Event>> = Vec::new();
    let mut latest: HashMap<u64, usize> = HashMap::default();
    for &event in events {
        let open = latest.get(&event.client).map(|&index| &mut visits[index]);
        match open.filter(|visit| continues(visit, event)) {
            Some(visit) => visit.push(event),
            None => {
                latest.insert(event.client, visits.len());
                visits.push(vec![event]);
            }
        }
    }
    visits
}

fn continues(visit: &[Event], next: Event) -> bool {
    let is_recent = |last: &Event| next.time.seconds_since(last.time) < VISIT_TIMEOUT_SECONDS;
    visit.len() < LONGEST_VISIT && visit.last().is_some_and(is_recent)
}

/// How many of the events are of each kind.
pub fn counts(events: &[Event], kinds: usize) -> Vec<f64> {
    let mut counts = vec![0.0; kinds];
    for event in events {
        counts[event.kind] += 1.0;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(seconds: i64, client: u64, kind: usize) -> Event {
        let time = Timestamp::from_seconds(seconds);
        Event { time, client, kind }
    }

    #[test]
    fn a_visit_ends_with_a_long_silence_or_at_the_longest_length() {
        let mut events = vec![
            event(0, 1, 0),
            event(1, 2, 0),
            event(5, 1, 1),
            event(4000, 1, 0),
        ];
        events.extend([event(4001, 3, 0); LONGEST_VISIT + 1]);
        let lengths: Vec<usize> = visits(&events).iter().map(Vec::len).collect();
        assert_eq!(lengths, [2, 1, 1, LONGEST_VISIT, 1]);
    }

    #[test]
    fn whole_seconds_are_spread_without_changing_the_order() {
        let events = (0..100)
            .map(|index| event(7 - index / 50, 0, index as usize))
            .collect();
        let trace = Trace::new(
            Vec::new(),
            Vec::new(),
            events,
            &mut fastrand::Rng::with_seed(1),
        );
        let order: Vec<usize> = trace.events.iter().map(|event| event.kind).collect();
        assert_eq!(order, (50..100).chain(0..50).collect::<Vec<_>>());
        assert!(trace.events.is_sorted_by(|a, b| a.time < b.time));
        assert!(
            trace.events[..50]
                .iter()
                .all(|event| event.time.seconds() == 6)
        );
    }
}

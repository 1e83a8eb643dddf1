//! From a log's requests to a trace, and from generated events back to requests.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::deck::Deck;
use super::examples::{Output, RequestExample, Reservoirs};
use super::scripts::k6;
use super::trace::{self, Event, Trace};
use crate::logs::{Action, Request};
use crate::types::{Template, Timestamp};

/// Of a longer log, only the latest requests are modelled.
pub const MOST_EVENTS: usize = 2_000_000;

/// A URL or statement that is repeated this often is a kind of its own, so that a page is followed
/// by its own images and not by any images.
const FEWEST_REPEATS: usize = 8;
const MOST_EXACT_KINDS: usize = 400;

pub struct Collector {
    output: Output,
    writes: bool,
    indices: HashMap<Template, usize>,
    templates: Vec<Template>,
    /// Each with the hash of its exact text. Until the end, its kind is its template.
    events: VecDeque<(Event, u64)>,
    examples: Reservoirs,
    /// Whether the log stamps anything finer than seconds.
    has_fractions: bool,
    left_out: u64,
    rng: fastrand::Rng,
}

impl Collector {
    /// It takes only the requests that may be written as `output`, so the model learns no others.
    pub fn new(output: Output, writes: bool, seed: u64) -> Self {
        Self {
            output,
            writes,
            indices: HashMap::default(),
            templates: Vec::new(),
            events: VecDeque::new(),
            examples: Reservoirs::default(),
            has_fractions: false,
            left_out: 0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn add(&mut self, request: &Request<'_>, template: &Template) {
        let Some((time, example)) =
            request
                .end
                .zip(RequestExample::new(request, self.output, self.writes))
        else {
            self.left_out += 1;
            return;
        };
        let kind = *self.indices.entry(template.clone()).or_insert_with(|| {
            self.templates.push(template.clone());
            self.templates.len() - 1
        });
        let start = time
            .micros()
            .saturating_sub_unsigned(request.latency_micros.unwrap_or(0));
        self.has_fractions |= time.micros() % 1_000_000 != 0 && start % 1_000_000 != 0;
        let text = hash(request.action, template.id().0);
        self.examples.offer(kind, (text, example), &mut self.rng);
        if self.events.len() == MOST_EVENTS {
            self.events.pop_front();
        }
        let client = request.client_id().unwrap_or_default();
        self.events.push_back((Event { time, client, kind }, text));
    }

    /// How many requests were writes, could not be sent again, or had no time.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    pub fn finish(mut self) -> (Trace, Writer) {
        let mut events = Vec::from(self.events);
        // A whole second's start plus a latency would sort each second's requests by their latency.
        if !self.has_fractions {
            for (event, _) in &mut events {
                event.time = event.time.floor(1);
            }
        }
        events.sort_by_key(|(event, _)| event.time);
        let samples = self.examples.into_samples();
        let kept = samples.iter().flatten().map(|&(text, _)| text).collect();
        let mut kinds: Vec<usize> = (0..self.templates.len()).collect();
        let mut exact: HashMap<u64, usize> = HashMap::default();
        for (text, template) in most_repeated(trace::split(&events).0, &kept) {
            exact.insert(text, kinds.len());
            kinds.push(template);
        }
        let kind_of = |text: u64, template: usize| exact.get(&text).copied().unwrap_or(template);

        let mut examples = vec![Vec::new(); kinds.len()];
        for (template, sample) in samples.into_iter().enumerate() {
            let spare = sample[0].1.clone();
            for (text, example) in sample {
                examples[kind_of(text, template)].push(example);
            }
            // The sample may have missed all of a template's less repeated requests.
            if examples[template].is_empty() {
                examples[template].push(spare);
            }
        }
        let events = events.into_iter().map(|(event, text)| Event {
            kind: kind_of(text, event.kind),
            ..event
        });
        let writer = Writer {
            frame: if self.output == Output::K6 {
                k6::frame()
            } else {
                ("", "")
            },
            templates: kinds
                .iter()
                .map(|&template| self.templates[template].clone())
                .collect(),
            examples: examples.into_iter().map(Deck::new).collect(),
            start: None,
            rng: self.rng.fork(),
        };
        (
            Trace::new(self.templates, kinds, events.collect(), &mut self.rng),
            writer,
        )
    }
}

fn hash(action: Action<'_>, seed: u64) -> u64 {
    match action {
        Action::Http { target, query, .. } => {
            xxh3_64_with_seed(query, xxh3_64_with_seed(target, seed))
        }
        Action::Sql(statement) => xxh3_64_with_seed(statement, seed),
        Action::Malformed => seed,
    }
}

/// The texts that deserve a kind of their own, each with its template. `kept` are those with an example.
fn most_repeated(events: &[(Event, u64)], kept: &HashSet<u64>) -> Vec<(u64, usize)> {
    let texts = events.iter().map(|&(event, text)| (text, event.kind));
    let mut texts: Vec<_> = texts.filter(|(text, _)| kept.contains(text)).collect();
    texts.sort_unstable();
    let mut runs: Vec<_> = texts
        .chunk_by(|a, b| a == b)
        .filter(|run| run.len() >= FEWEST_REPEATS)
        .collect();
    runs.sort_by_key(|run| Reverse(run.len()));
    runs.iter()
        .take(MOST_EXACT_KINDS)
        .map(|run| run[0])
        .collect()
}

/// Writes each generated event as one of the log's own requests of its kind.
pub struct Writer {
    /// What goes before the first event, and after the last.
    pub frame: (&'static str, &'static str),
    /// By kind, as are the examples.
    templates: Vec<Template>,
    examples: Vec<Deck<RequestExample>>,
    start: Option<Timestamp>,
    rng: fastrand::Rng,
}

impl Writer {
    pub fn write(&mut self, event: Event, out: &mut Vec<u8>) {
        let elapsed = self.start.get_or_insert(event.time).until(event.time);
        let example = self.examples[event.kind].draw(&mut self.rng);
        match example.expect("every kind of a trace keeps an example") {
            RequestExample::Record(record) => record.write(event.time, event.client, out),
            RequestExample::Call(call) => call.write(
                elapsed.as_millis() as u64,
                self.templates[event.kind].text(),
                out,
            ),
            RequestExample::Statement(line) => out.extend_from_slice(line),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_stamped_with_their_starting_second_keep_the_logs_order() {
        let mut collector = Collector::new(Output::Sql, false, 1);
        for (latency, statement) in [(900, "select a"), (20, "select b"), (300, "select c")] {
            let request = Request {
                end: Some(Timestamp::from_micros(7_000_000 + latency as i64)),
                latency_micros: Some(latency),
                action: Action::Sql(statement.as_bytes()),
                ..Request::default()
            };
            collector.add(&request, &Template::new(statement));
        }
        let events = collector.finish().0.events;
        assert_eq!(
            events.iter().map(|event| event.kind).collect::<Vec<_>>(),
            [0, 1, 2]
        );
        assert!(events[2].time.seconds_since(events[0].time) > 0.001);
    }
}

//! From a log's requests to a trace, and from generated events back to requests.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::deck::Deck;
use super::examples::{Example, Output, Reservoirs};
use super::scripts::k6;
use super::trace::{Event, Trace};
use crate::logs::Request;
use crate::types::{Template, Timestamp};

/// Of a longer log, only the latest requests are modelled.
const MOST_EVENTS: usize = 2_000_000;

pub struct Collector {
    output: Output,
    writes: bool,
    indices: HashMap<Template, usize>,
    templates: Vec<Template>,
    events: VecDeque<Event>,
    examples: Reservoirs,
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
            left_out: 0,
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn add(&mut self, request: &Request<'_>, template: &Template) {
        let Some((time, example)) =
            request
                .end
                .zip(Example::new(request, self.output, self.writes))
        else {
            self.left_out += 1;
            return;
        };
        let template = *self.indices.entry(template.clone()).or_insert_with(|| {
            self.templates.push(template.clone());
            self.templates.len() - 1
        });
        self.examples.offer(template, example, &mut self.rng);
        if self.events.len() == MOST_EVENTS {
            self.events.pop_front();
        }
        let client = request.visitor().unwrap_or_default();
        self.events.push_back(Event {
            time,
            client,
            template,
        });
    }

    /// How many requests were writes, could not be sent again, or had no time.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    pub fn finish(mut self) -> (Trace, Writer) {
        let trace = Trace::new(self.templates.clone(), self.events.into(), &mut self.rng);
        let writer = Writer {
            frame: if self.output == Output::K6 {
                k6::frame()
            } else {
                ("", "")
            },
            templates: self.templates,
            examples: self.examples.into_decks(),
            start: None,
            rng: self.rng,
        };
        (trace, writer)
    }
}

/// Writes each generated event as one of the log's own requests of its template.
pub struct Writer {
    /// What goes before the first event, and after the last.
    pub frame: (&'static str, &'static str),
    templates: Vec<Template>,
    examples: Vec<Deck<Example>>,
    start: Option<Timestamp>,
    rng: fastrand::Rng,
}

impl Writer {
    pub fn write(&mut self, event: Event, out: &mut Vec<u8>) {
        let elapsed = self.start.get_or_insert(event.time).until(event.time);
        let example = self.examples[event.template].draw(&mut self.rng);
        match example.expect("every template of a trace keeps an example") {
            Example::Record(record) => record.write(event.time, event.client, out),
            Example::Call(call) => call.write(
                elapsed.as_millis() as u64,
                self.templates[event.template].text(),
                out,
            ),
            Example::Statement(line) => out.extend_from_slice(line),
        }
    }
}

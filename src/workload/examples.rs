//! Real requests to stand for each template. They stay in memory, and never enter a model.

use std::ops::Range;

use super::scripts::{k6, sql};
use crate::logs::{Action, Request};
use crate::types::Timestamp;

/// Past this, each template keeps a smaller sample of its requests.
const BUDGET_BYTES: usize = 64 << 20;

/// The form that a workload is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    /// A log of the input's kind
    Log,
    /// A script for k6, from an access log
    K6,
    /// Statements for mysqlslap, from a query log
    Sql,
}

/// A request, ready to be written in one form.
#[derive(Clone, Debug)]
pub enum RequestExample {
    Record(LogEntry),
    Call(k6::Call),
    Statement(Vec<u8>),
}

impl RequestExample {
    /// `None` if the form cannot or may not hold this request.
    pub fn new(request: &Request<'_>, output: Output, writes: bool) -> Option<Self> {
        match (output, request.action) {
            (Output::Log, _) => Some(Self::Record(LogEntry::new(request))),
            (
                Output::K6,
                Action::Http {
                    method,
                    target,
                    query,
                },
            ) => {
                let url = match query.strip_prefix(b"?").unwrap_or(query) {
                    b"" | b"-" => target.to_vec(),
                    query => [target, b"?", query].concat(),
                };
                k6::Call::new(method, &url, writes).map(Self::Call)
            }
            (Output::Sql, Action::Sql(statement)) => {
                sql::line(statement, writes).map(Self::Statement)
            }
            _ => None,
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Record(record) => record.bytes.len(),
                Self::Call(call) => call.path_length(),
                Self::Statement(line) => line.len(),
            }
    }
}

/// A log's entry, with as much of its parse as rewriting it takes.
#[derive(Clone, Debug)]
pub struct LogEntry {
    bytes: Box<[u8]>,
    end: Option<Timestamp>,
    client: Range<usize>,
    statement: Option<Range<usize>>,
}

impl LogEntry {
    fn new(request: &Request<'_>) -> Self {
        let place = |part: &[u8]| {
            let start = part
                .first()
                .and_then(|first| request.record.element_offset(first));
            start.map_or(0..0, |start| start..start + part.len())
        };
        let statement = match request.action {
            Action::Sql(statement) => Some(place(statement)),
            _ => None,
        };
        Self {
            bytes: request.record.into(),
            end: request.end,
            client: place(request.client),
            statement,
        }
    }

    pub fn write(&self, time: Timestamp, client: u64, out: &mut Vec<u8>) {
        let request = Request {
            end: self.end,
            action: self
                .statement
                .clone()
                .map(|range| Action::Sql(&self.bytes[range]))
                .unwrap_or_default(),
            client: &self.bytes[self.client.clone()],
            record: &self.bytes,
            ..Request::default()
        };
        request.rewrite(time, client as u32, out);
    }
}

/// An example, after the hash of its request's exact text.
type Tagged = (u64, RequestExample);

/// A uniform sample of each template's requests, within one budget of memory.
pub struct Reservoirs {
    /// By template: how many were offered, and those kept.
    samples: Vec<(usize, Vec<Tagged>)>,
    capacity: usize,
    bytes: usize,
}

impl Default for Reservoirs {
    fn default() -> Self {
        Self {
            samples: Vec::new(),
            capacity: usize::MAX,
            bytes: 0,
        }
    }
}

impl Reservoirs {
    pub fn offer(&mut self, template: usize, example: Tagged, rng: &mut fastrand::Rng) {
        self.samples
            .resize_with(self.samples.len().max(template + 1), Default::default);
        let (offered, kept) = &mut self.samples[template];
        *offered += 1;
        if kept.len() < self.capacity {
            self.bytes += example.1.size();
            kept.push(example);
        } else if let Some(slot) = kept.get_mut(rng.usize(0..*offered)) {
            self.bytes = self.bytes + example.1.size() - slot.1.size();
            *slot = example;
        }
        while self.bytes > BUDGET_BYTES && self.capacity > 1 {
            self.halve(rng);
        }
    }

    fn halve(&mut self, rng: &mut fastrand::Rng) {
        let longest = self
            .samples
            .iter()
            .map(|(_, kept)| kept.len())
            .max()
            .unwrap_or(0);
        self.capacity = (longest / 2).max(1);
        for (_, kept) in &mut self.samples {
            while kept.len() > self.capacity {
                self.bytes -= kept.swap_remove(rng.usize(0..kept.len())).1.size();
            }
            kept.shrink_to_fit();
        }
    }

    /// By template. None is empty.
    pub fn into_samples(self) -> Vec<Vec<Tagged>> {
        self.samples.into_iter().map(|(_, kept)| kept).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_log_is_sampled_evenly_within_the_budget_and_keeps_its_rare_templates() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut reservoirs = Reservoirs::default();
        reservoirs.offer(1, (0, RequestExample::Statement(Vec::new())), &mut rng);
        for index in 0..2000 {
            let is_late = u8::from(index >= 1000);
            reservoirs.offer(
                0,
                (0, RequestExample::Statement(vec![is_late; 100_000])),
                &mut rng,
            );
            assert!(reservoirs.bytes <= BUDGET_BYTES);
        }
        let kept = &reservoirs.samples[0].1;
        let late = kept.iter().filter(
            |example| matches!(&example.1, RequestExample::Statement(text) if text[0] == 1),
        );
        assert!((0.4..0.6).contains(&(late.count() as f64 / kept.len() as f64)));
        assert_eq!(reservoirs.samples[1].1.len(), 1);
    }
}

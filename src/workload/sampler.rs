//! Drawing visits from the network.

use std::collections::VecDeque;

use super::calibration::Calibration;
use super::deck::Deck;
use super::network::{LANES, SequenceNetwork, SequenceReader};
use super::probabilities::draw;
use super::tokens::{BOUNDARY, RARE, Tokens};
use super::trace::{Event, LONGEST_VISIT};

/// What every way of sampling needs.
pub struct Sampler<'a> {
    network: &'a SequenceNetwork,
    vocabulary: &'a Tokens,
    temperature: f32,
    /// The kinds of the log's requests that [`RARE`] stands for.
    rare: Deck<usize>,
    rng: fastrand::Rng,
}

impl<'a> Sampler<'a> {
    pub fn new(
        network: &'a SequenceNetwork,
        vocabulary: &'a Tokens,
        log: &[Event],
        temperature: f32,
        rng: fastrand::Rng,
    ) -> Self {
        let kinds = log.iter().map(|event| event.kind);
        let rare = Deck::new(
            kinds
                .filter(|&kind| vocabulary.token(kind) == RARE)
                .collect(),
        );
        Self {
            network,
            vocabulary,
            temperature,
            rare,
            rng,
        }
    }

    fn kind(&mut self, token: usize) -> usize {
        let known = self.vocabulary.kind(token);
        let kind = known.or_else(|| self.rare.draw(&mut self.rng).copied());
        kind.expect("only tokens that the log holds are drawn")
    }

    fn after(&self, opening: &[usize]) -> Continuation<'a> {
        let mut reader = SequenceReader::new(self.network, 1, self.temperature);
        let mut last = BOUNDARY;
        for &kind in opening {
            reader.read([last].into_iter(), &[]);
            last = self.vocabulary.token(kind);
        }
        Continuation { reader, last }
    }
}

/// One sequence, of which the network has read all but the last token.
struct Continuation<'a> {
    reader: SequenceReader<'a>,
    last: usize,
}

impl Continuation<'_> {
    fn draw(&mut self, biases: &[f32], rng: &mut fastrand::Rng) -> usize {
        self.last = draw(self.reader.read([self.last].into_iter(), biases), rng);
        self.last
    }
}

/// Endless visits, whose mix is held to the log's.
pub struct Visits<'a> {
    sampler: Sampler<'a>,
    reader: SequenceReader<'a>,
    calibration: Calibration,
    /// Each lane's latest token, and the kinds of its visit so far.
    tokens: [usize; LANES],
    lanes: [Vec<usize>; LANES],
    finished: VecDeque<Vec<usize>>,
}

impl<'a> Visits<'a> {
    /// `tokens` are the log's visits, joined.
    pub fn new(sampler: Sampler<'a>, tokens: &[usize]) -> Self {
        Self {
            reader: SequenceReader::new(sampler.network, LANES, sampler.temperature),
            calibration: Calibration::new(&tokens[1..], sampler.vocabulary.size()),
            sampler,
            tokens: [BOUNDARY; LANES],
            lanes: Default::default(),
            finished: VecDeque::new(),
        }
    }

    /// The kinds of the next visit: at least one.
    pub fn draw(&mut self) -> Vec<usize> {
        loop {
            match self.finished.pop_front() {
                Some(visit) => return visit,
                None => self.advance(),
            }
        }
    }

    /// A visit that opens with these kinds.
    pub fn continuing(&mut self, opening: &[usize]) -> Vec<usize> {
        let (mut continuation, mut visit) = (self.sampler.after(opening), opening.to_vec());
        while visit.len() < LONGEST_VISIT {
            match continuation.draw(self.calibration.biases(), &mut self.sampler.rng) {
                BOUNDARY => break,
                token => visit.push(self.sampler.kind(token)),
            }
        }
        visit
    }

    fn advance(&mut self) {
        let probabilities = self
            .reader
            .read(self.tokens.into_iter(), self.calibration.biases());
        for (row, (lane, token)) in self.lanes.iter_mut().zip(&mut self.tokens).enumerate() {
            *token = match lane.len() {
                LONGEST_VISIT => BOUNDARY,
                _ => draw(probabilities.row(row), &mut self.sampler.rng),
            };
            if *token != BOUNDARY {
                lane.push(self.sampler.kind(*token));
            } else if !lane.is_empty() {
                self.finished.push_back(std::mem::take(lane));
            }
        }
        self.calibration.record(&self.tokens);
    }
}

/// The published method: one endless sequence, each kind drawn from the ones before it.
pub fn sequence(mut sampler: Sampler<'_>, seed: Vec<usize>) -> impl Iterator<Item = usize> {
    // Tokens that stand for no request are ruled out.
    let mut biases = [f32::NEG_INFINITY; RARE + 1];
    if sampler.rare.draw(&mut sampler.rng).is_some() {
        biases[RARE] = 0.0;
    }
    let mut continuation = sampler.after(&seed);
    seed.into_iter().chain(std::iter::repeat_with(move || {
        let token = continuation.draw(&biases, &mut sampler.rng);
        sampler.kind(token)
    }))
}

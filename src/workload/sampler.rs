//! Drawing visits from the network.

use std::collections::VecDeque;
use std::slice;

use super::calibration::Calibration;
use super::deck::Deck;
use super::network::{Batch, CONTEXT, Network};
use super::softmax::draw;
use super::trace::{Event, LONGEST_VISIT};
use super::vocabulary::{BOUNDARY, RARE, Vocabulary};

/// Visits drawn side by side, so that each pass over the weights serves them all.
const LANES: usize = 32;

/// What every way of sampling needs.
pub struct Sampler<'a> {
    network: &'a Network,
    vocabulary: &'a Vocabulary,
    temperature: f32,
    /// The templates of the log's requests that [`RARE`] stands for.
    rare: Deck<usize>,
    batch: Batch,
    rng: fastrand::Rng,
}

impl<'a> Sampler<'a> {
    pub fn new(
        network: &'a Network,
        vocabulary: &'a Vocabulary,
        log: &[Event],
        temperature: f32,
        rng: fastrand::Rng,
    ) -> Self {
        let templates = log.iter().map(|event| event.template);
        let rare = Deck::new(
            templates
                .filter(|&template| vocabulary.token(template) == RARE)
                .collect(),
        );
        Self {
            network,
            vocabulary,
            temperature,
            rare,
            batch: Batch::default(),
            rng,
        }
    }

    /// Draws the token after each history.
    fn draw(&mut self, histories: &[Vec<usize>], biases: &[f32]) -> Vec<usize> {
        self.batch
            .load(histories.iter().map(Vec::as_slice), |token| token);
        let probabilities = self
            .batch
            .predict_with(self.network, self.temperature, biases);
        (0..histories.len())
            .map(|row| draw(probabilities.row(row), &mut self.rng))
            .collect()
    }

    fn template(&mut self, token: usize) -> usize {
        let known = self.vocabulary.template(token);
        let template = known.or_else(|| self.rare.draw(&mut self.rng).copied());
        template.expect("only tokens that the log holds are drawn")
    }

    fn history(&self, templates: &[usize]) -> Vec<usize> {
        let tokens = templates
            .iter()
            .map(|&template| self.vocabulary.token(template));
        [BOUNDARY].into_iter().chain(tokens).collect()
    }
}

/// Endless visits, whose mix is held to the log's.
pub struct Visits<'a> {
    sampler: Sampler<'a>,
    calibration: Calibration,
    /// The tokens of the visits under way, each after a [`BOUNDARY`].
    lanes: Vec<Vec<usize>>,
    finished: VecDeque<Vec<usize>>,
}

impl<'a> Visits<'a> {
    /// `tokens` are the log's visits, joined.
    pub fn new(sampler: Sampler<'a>, tokens: &[usize]) -> Self {
        let calibration = Calibration::new(&tokens[1..], sampler.vocabulary.size());
        Self {
            sampler,
            calibration,
            lanes: vec![vec![BOUNDARY]; LANES],
            finished: VecDeque::new(),
        }
    }

    /// The templates of the next visit: at least one.
    pub fn draw(&mut self) -> Vec<usize> {
        loop {
            match self.finished.pop_front() {
                Some(visit) => return visit,
                None => self.advance(),
            }
        }
    }

    /// A visit that opens with these templates.
    pub fn continuing(&mut self, opening: &[usize]) -> Vec<usize> {
        let (mut history, mut visit) = (self.sampler.history(opening), opening.to_vec());
        while visit.len() < LONGEST_VISIT {
            let token = self
                .sampler
                .draw(slice::from_ref(&history), self.calibration.biases())[0];
            if token == BOUNDARY {
                break;
            }
            history.push(token);
            visit.push(self.sampler.template(token));
        }
        visit
    }

    fn advance(&mut self) {
        let mut drawn = self.sampler.draw(&self.lanes, self.calibration.biases());
        for (lane, token) in self.lanes.iter_mut().zip(&mut drawn) {
            if lane.len() > LONGEST_VISIT {
                *token = BOUNDARY;
            }
            if *token != BOUNDARY {
                lane.push(*token);
            } else if lane.len() > 1 {
                let visit = lane.drain(1..).map(|token| self.sampler.template(token));
                self.finished.push_back(visit.collect());
            }
        }
        self.calibration.record(&drawn);
    }
}

/// The published method: one endless sequence, each template drawn from the ones before it.
pub struct Sequence<'a> {
    sampler: Sampler<'a>,
    history: Vec<usize>,
    /// Rules out the tokens that stand for no request.
    biases: [f32; RARE + 1],
}

impl<'a> Sequence<'a> {
    pub fn new(mut sampler: Sampler<'a>, seed: &[usize]) -> Self {
        let mut biases = [f32::NEG_INFINITY; RARE + 1];
        if sampler.rare.draw(&mut sampler.rng).is_some() {
            biases[RARE] = 0.0;
        }
        Self {
            history: sampler.history(seed),
            sampler,
            biases,
        }
    }

    pub fn draw(&mut self) -> usize {
        let token = self
            .sampler
            .draw(slice::from_ref(&self.history), &self.biases)[0];
        self.history
            .drain(..self.history.len().saturating_sub(CONTEXT));
        self.history.push(token);
        self.sampler.template(token)
    }
}

//! The workload LSTM: the last requests of a visit in, the probabilities of the next one out.

use super::softmax::softmax;
use super::vocabulary::BOUNDARY;
use crate::models::Preset;
use crate::models::lstm::{Cell, Lstm, Matrix, Pass, Read, Rows, Shape};

/// How many requests the network looks back on.
pub const CONTEXT: usize = 15;

#[derive(Clone)]
pub struct Network {
    pub lstm: Lstm,
    /// Added to the logits. Starting from the tokens' frequencies leaves only the order to learn.
    /// It is minus infinity for the padding after the last token.
    priors: Vec<f32>,
}

impl Network {
    pub fn new(
        preset: Preset,
        tokens: &[usize],
        vocabulary: usize,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let (layers, hidden, cell) = match preset {
            Preset::Default => (1, 64, Cell::Standard),
            Preset::Published => (2, 32, Cell::Published),
        };
        let (inputs, outputs) = (vocabulary, vocabulary);
        let shape = Shape {
            inputs,
            hidden,
            layers,
            head: Vec::new(),
            outputs,
            steps: CONTEXT,
            cell,
        };
        let mut counts = vec![1.0f32; vocabulary];
        if preset == Preset::Default {
            tokens.iter().for_each(|&token| counts[token] += 1.0);
        }
        counts.resize(shape.output_width(), 0.0);
        let priors = counts.into_iter().map(f32::ln).collect();
        let mut lstm = Lstm::new(shape, rng);
        lstm.silence();
        Self { lstm, priors }
    }

    /// The geometric mean of one over the probability given to each token after the first. At most
    /// `limit` evenly spaced tokens are scored.
    pub fn perplexity(&self, tokens: &[usize], limit: usize) -> f64 {
        let stride = tokens.len().div_ceil(limit);
        let places: Vec<usize> = (1..tokens.len()).step_by(stride).collect();
        let mut batch = Batch::default();
        let mut surprise = 0.0;
        for places in places.chunks(64) {
            batch.load(places.iter().map(|&place| &tokens[..place]), |token| token);
            let probabilities = batch.predict(self);
            for (row, &place) in places.iter().enumerate() {
                surprise -= f64::from(probabilities.row(row)[tokens[place]].max(1e-18)).ln();
            }
        }
        (surprise / places.len().max(1) as f64).exp()
    }
}

/// Some histories on their way through a network, in buffers that are used again.
#[derive(Default)]
pub struct Batch {
    rows: Rows,
    ends: Vec<usize>,
    pass: Pass,
    offsets: Vec<f32>,
    probabilities: Matrix,
}

impl Batch {
    /// Takes the end of each history, back to the start of its visit. Each token passes through `disguise`.
    pub fn load<'a>(
        &mut self,
        histories: impl Iterator<Item = &'a [usize]>,
        mut disguise: impl FnMut(usize) -> usize,
    ) {
        self.rows.clear();
        self.ends.clear();
        for history in histories {
            let recent = &history[history.len().saturating_sub(CONTEXT)..];
            let visit = &recent[recent
                .iter()
                .rposition(|&token| token == BOUNDARY)
                .unwrap_or(0)..];
            (visit.len()..CONTEXT).for_each(|_| self.rows.push([]));
            visit
                .iter()
                .for_each(|&token| self.rows.push([(disguise(token) as u32, 1.0)]));
            self.ends.push(self.rows.len() - 1);
        }
    }

    /// For each history, the probability of each token coming next.
    pub fn predict(&mut self, network: &Network) -> &Matrix {
        self.predict_with(network, 1.0, &[])
    }

    /// The same at a temperature, and with biases added to the first logits.
    pub fn predict_with(&mut self, network: &Network, temperature: f32, biases: &[f32]) -> &Matrix {
        let sharpness = temperature.recip();
        self.offsets.clear();
        self.offsets
            .extend(network.priors.iter().map(|prior| prior * sharpness));
        self.offsets
            .iter_mut()
            .zip(biases)
            .for_each(|(offset, bias)| *offset += bias);
        let logits = self
            .pass
            .forward(&network.lstm, &self.rows, &self.ends, Read::Last, None);
        softmax(logits, sharpness, &self.offsets, &mut self.probabilities);
        &self.probabilities
    }

    /// The gradient of the summed cross-entropy, given the token that did come after each history.
    pub fn gradient(&mut self, network: &Network, next: impl Iterator<Item = usize>) -> &[f32] {
        self.predict(network);
        for (row, token) in next.enumerate() {
            self.probabilities.row_mut(row)[token] -= 1.0;
        }
        self.pass
            .backward(&network.lstm, &self.rows, &self.probabilities)
    }
}

//! The workload LSTM: requests in, the probabilities of the next one out.

use super::probabilities::set_probabilities;
use super::tokens::{self, BOUNDARY};
use crate::model::Preset;
use crate::model::preset::WorkloadSettings;
use crate::nn::lstm::{CellState, Lstm, Matrix, Read, Shape, SparseRows, StreamingPass};

/// Visits read side by side, so that each pass over the weights serves them all.
pub const LANES: usize = 32;

#[derive(Clone)]
pub struct SequenceNetwork {
    pub lstm: Lstm,
    /// The published network reads its whole context anew for each prediction. The default predicts
    /// at every step and keeps its memory, which is one step of work for a request instead of 15.
    pub read: Read,
    /// Added to the logits. Starting from the tokens' frequencies leaves only the order to learn.
    /// It is minus infinity for the padding after the last token.
    pub priors: Vec<f32>,
}

impl SequenceNetwork {
    pub fn new(
        preset: Preset,
        visits: &[Vec<usize>],
        vocabulary: usize,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let &WorkloadSettings {
            layers,
            hidden,
            steps,
            cell,
            read,
            has_visits,
            ..
        } = &preset.settings().workload;
        let mut shape = Shape {
            inputs: vocabulary,
            hidden,
            layers,
            head: Vec::new(),
            outputs: vocabulary,
            steps,
            cell,
        };
        shape.outputs = shape.output_width();
        let mut counts = vec![1.0f32; vocabulary];
        if has_visits {
            tokens::joined(visits)
                .into_iter()
                .for_each(|token| counts[token] += 1.0);
        }
        counts.resize(shape.outputs, 0.0);
        let priors = counts.into_iter().map(f32::ln).collect();
        let mut lstm = Lstm::new(shape, rng);
        lstm.zero_output_layer();
        Self { lstm, read, priors }
    }

    /// The geometric mean of one over the probability given to each request, and to each visit's end.
    /// Tokens of the same class count as one answer.
    pub fn perplexity(&self, visits: &[Vec<usize>], classes: &[usize]) -> f64 {
        let mut members = vec![Vec::new(); classes.iter().max().map_or(0, |last| last + 1)];
        (0..classes.len()).for_each(|token| members[classes[token]].push(token));
        let mut lanes = vec![vec![BOUNDARY]; visits.len().clamp(1, LANES)];
        for visit in visits {
            let shortest = lanes
                .iter_mut()
                .min_by_key(|lane| lane.len())
                .expect("there is a lane");
            shortest.extend(visit.iter().chain([&BOUNDARY]));
        }
        let mut reader = SequenceReader::new(self, lanes.len(), 1.0);
        let (mut surprise, mut scored) = (0.0, 0.0);
        for step in 1..lanes.iter().map(Vec::len).max().unwrap_or(0) {
            let tokens = lanes
                .iter()
                .map(|lane| lane.get(step - 1).copied().unwrap_or(BOUNDARY));
            let probabilities = reader.read(tokens, &[]);
            for (row, lane) in lanes
                .iter()
                .enumerate()
                .filter(|(_, lane)| step < lane.len())
            {
                let right = members[classes[lane[step]]]
                    .iter()
                    .map(|&token| probabilities.row(row)[token]);
                surprise -= f64::from(right.sum::<f32>().max(1e-18)).ln();
                scored += 1.0;
            }
        }
        (surprise / f64::max(scored, 1.0)).exp()
    }
}

/// A network's memory of some sequences that advance together.
pub struct SequenceReader<'a> {
    network: &'a SequenceNetwork,
    memory: RecurrentState,
    sharpness: f32,
    rows: SparseRows,
    offsets: Vec<f32>,
    probabilities: Matrix,
}

enum RecurrentState {
    Whole(CellState),
    LastSteps(StreamingPass),
}

impl<'a> SequenceReader<'a> {
    /// The published network has only one lane.
    pub fn new(network: &'a SequenceNetwork, lanes: usize, temperature: f32) -> Self {
        let memory = match network.read {
            Read::Every => RecurrentState::Whole(CellState::new(&network.lstm, lanes)),
            Read::Last => RecurrentState::LastSteps(StreamingPass::new(&network.lstm)),
        };
        let sharpness = temperature.recip();
        Self {
            network,
            memory,
            sharpness,
            rows: SparseRows::new(),
            offsets: Vec::new(),
            probabilities: Matrix::default(),
        }
    }

    /// Takes each lane's next token, and gives the probabilities of the one after it. `biases` are
    /// added to the first logits.
    pub fn read(&mut self, tokens: impl Iterator<Item = usize>, biases: &[f32]) -> &Matrix {
        let SequenceNetwork { lstm, priors, .. } = self.network;
        self.rows.clear();
        tokens.for_each(|token| self.rows.push([(token as u32, 1.0)]));
        let logits: &[f32] = match &mut self.memory {
            RecurrentState::Whole(state) => {
                state.step(lstm, &self.rows);
                state.outputs(lstm, 0..self.rows.len())
            }
            RecurrentState::LastSteps(stream) => stream.advance(lstm, self.rows.row(0)),
        };
        self.offsets.clear();
        self.offsets
            .extend(priors.iter().map(|prior| prior * self.sharpness));
        self.offsets
            .iter_mut()
            .zip(biases)
            .for_each(|(offset, bias)| *offset += bias);
        set_probabilities(
            logits,
            self.sharpness,
            &self.offsets,
            &mut self.probabilities,
        );
        &self.probabilities
    }
}

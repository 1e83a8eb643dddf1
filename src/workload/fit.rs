//! Training the workload LSTM.

use super::network::SequenceNetwork;
use super::probabilities::set_probabilities;
use super::tokens::{self, BOUNDARY, RARE};
use crate::model::preset::WorkloadSettings;
use crate::nn::lstm::{Matrix, Optimiser, Pass, Read, SparseRows};

/// An epoch over a larger log takes a fresh sample of this size, so training time has a ceiling.
const LONGEST_EPOCH: usize = 50_000;

/// An epoch over a tiny log goes round it again, so that it has enough updates to learn anything.
const SHORTEST_EPOCH: usize = 8000;

struct SequenceTrainer<'a> {
    settings: &'a WorkloadSettings,
    network: SequenceNetwork,
    average: SequenceNetwork,
    optimiser: Optimiser,
    updates: f32,
    rows: SparseRows,
    pass: Pass,
    output_gradients: Matrix,
    rng: &'a mut fastrand::Rng,
}

impl SequenceTrainer<'_> {
    /// Joins the visits in a new order, and cuts that into sequences which predict each token once.
    fn epoch(&mut self, visits: &mut [Vec<usize>]) {
        self.rng.shuffle(visits);
        let tokens = tokens::joined(&*visits);
        let stride = self.predicted_steps().len();
        let first = self.rng.usize(0..stride);
        let mut starts: Vec<usize> = (first..tokens.len().max(SHORTEST_EPOCH))
            .step_by(stride)
            .collect();
        self.rng.shuffle(&mut starts);
        starts.truncate(LONGEST_EPOCH / stride);
        for starts in starts.chunks_exact(self.settings.batch) {
            // The last token is the same boundary as the first, so they form a ring.
            self.update(&tokens[1..], starts);
        }
    }

    fn predicted_steps(&self) -> std::ops::Range<usize> {
        let steps = self.network.lstm.shape().steps;
        match self.network.read {
            Read::Every => 0..steps,
            Read::Last => steps - 1..steps,
        }
    }

    /// One step down the cross-entropy of the sequences that begin at these places in a ring of tokens.
    fn update(&mut self, ring: &[usize], starts: &[usize]) {
        let (settings, predicted) = (self.settings, self.predicted_steps());
        let SequenceNetwork { lstm, read, priors } = &mut self.network;
        let token = |place: usize| ring[place % ring.len()];
        let steps = predicted.end;
        self.rows.clear();
        for token in starts
            .iter()
            .flat_map(|&start| start..start + steps)
            .map(token)
        {
            let is_hidden = token != BOUNDARY && self.rng.f32() < settings.hidden_share;
            self.rows
                .push([(if is_hidden { RARE } else { token } as u32, 1.0)]);
        }
        let ends: Vec<usize> = (1..=starts.len()).map(|count| count * steps - 1).collect();
        let logits = self.pass.forward(lstm, &self.rows, &ends, *read, None);
        set_probabilities(logits, 1.0, priors, &mut self.output_gradients);
        let places = predicted.flat_map(|step| starts.iter().map(move |start| start + step + 1));
        for (row, next) in places.map(token).enumerate() {
            self.output_gradients.row_mut(row)[next] -= 1.0;
        }
        let gradient = self.pass.backward(lstm, &self.rows, &self.output_gradients);
        self.optimiser.step(lstm, gradient, settings.learning_rate);
        self.updates += 1.0;
        let span = settings.averaged_updates.min(self.updates.sqrt() * 4.0);
        self.average.lstm.blend(lstm, span.recip());
    }
}

/// Trains on the visits in `fit`, and keeps the weights that do best on `validation`.
pub fn train(
    network: SequenceNetwork,
    mut fit: Vec<Vec<usize>>,
    validation: Vec<Vec<usize>>,
    settings: &WorkloadSettings,
    rng: &mut fastrand::Rng,
    progress: &dyn Fn(f64),
) -> SequenceNetwork {
    let tokens: Vec<usize> = (0..network.lstm.shape().inputs).collect();
    let mut trainer = SequenceTrainer {
        settings,
        optimiser: (settings.optimiser)(&network.lstm),
        average: network.clone(),
        network,
        updates: 0.0,
        rows: SparseRows::new(),
        pass: Pass::new(),
        output_gradients: Matrix::default(),
        rng,
    };
    let (mut best, mut best_perplexity, mut best_epoch) =
        (trainer.average.clone(), f64::INFINITY, 0);
    for epoch in 1..=settings.epochs {
        trainer.epoch(&mut fit);
        progress(epoch as f64 / settings.epochs as f64);
        let perplexity = trainer.average.perplexity(&validation, &tokens);
        tracing::debug!(epoch, perplexity, "trained the workload model");
        // A gain of under a thousandth is not worth another epoch's wait.
        if perplexity < best_perplexity * 0.999 {
            (best, best_perplexity, best_epoch) = (trainer.average.clone(), perplexity, epoch);
        } else if epoch - best_epoch >= settings.patience {
            break;
        }
    }
    if !settings.learns_validation {
        return best;
    }
    (trainer.network, trainer.average) = (best.clone(), best);
    fit.extend(validation);
    trainer.epoch(&mut fit);
    trainer.average
}

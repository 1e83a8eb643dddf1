//! Training the workload LSTM.

use super::network::SequenceNetwork;
use super::softmax::softmax;
use super::tokens::{self, BOUNDARY, RARE};
use crate::model::Preset;
use crate::nn::lstm::{Lstm, Matrix, Optimiser, Pass, Read, SparseRows};

/// An epoch over a larger log takes a fresh sample of this size, so training time has a ceiling.
const LONGEST_EPOCH: usize = 50_000;

/// An epoch over a tiny log goes round it again, so that it has enough updates to learn anything.
const SHORTEST_EPOCH: usize = 8000;

/// Settings that differ between the presets.
pub struct Recipe {
    pub epochs: usize,
    /// How many epochs may pass without a gain on the validation part.
    patience: usize,
    /// Sequences in each update.
    batch: usize,
    rate: f32,
    optimiser: fn(&Lstm) -> Optimiser,
    /// The share of input tokens that are hidden as [`RARE`], against learning visits by heart.
    hidden_share: f32,
    /// What is judged and kept is a running average of the weights, over about this many updates.
    averaged_updates: f32,
    /// Whether to end with an epoch that includes the validation part.
    learns_validation: bool,
}

impl Recipe {
    pub fn of(preset: Preset) -> Self {
        match preset {
            Preset::Default => Self {
                epochs: 30,
                patience: 3,
                batch: 8,
                rate: 0.01,
                optimiser: Optimiser::adam,
                hidden_share: 0.1,
                averaged_updates: 100.0,
                learns_validation: true,
            },
            Preset::Published => Self {
                epochs: 200,
                patience: 5,
                batch: 64,
                rate: 0.002,
                optimiser: Optimiser::rms_prop,
                hidden_share: 0.0,
                averaged_updates: 1.0,
                learns_validation: false,
            },
        }
    }
}

struct SequenceTrainer<'a> {
    recipe: &'a Recipe,
    network: SequenceNetwork,
    average: SequenceNetwork,
    optimiser: Optimiser,
    updates: f32,
    rows: SparseRows,
    pass: Pass,
    slopes: Matrix,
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
        for starts in starts.chunks_exact(self.recipe.batch) {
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
        let (recipe, predicted) = (self.recipe, self.predicted_steps());
        let SequenceNetwork { lstm, read, priors } = &mut self.network;
        let token = |place: usize| ring[place % ring.len()];
        let steps = predicted.end;
        self.rows.clear();
        for token in starts
            .iter()
            .flat_map(|&start| start..start + steps)
            .map(token)
        {
            let is_hidden = token != BOUNDARY && self.rng.f32() < recipe.hidden_share;
            self.rows
                .push([(if is_hidden { RARE } else { token } as u32, 1.0)]);
        }
        let ends: Vec<usize> = (1..=starts.len()).map(|count| count * steps - 1).collect();
        let logits = self.pass.forward(lstm, &self.rows, &ends, *read, None);
        softmax(logits, 1.0, priors, &mut self.slopes);
        let places = predicted.flat_map(|step| starts.iter().map(move |start| start + step + 1));
        for (row, next) in places.map(token).enumerate() {
            self.slopes.row_mut(row)[next] -= 1.0;
        }
        let gradient = self.pass.backward(lstm, &self.rows, &self.slopes);
        self.optimiser.step(lstm, gradient, recipe.rate);
        self.updates += 1.0;
        let span = recipe.averaged_updates.min(self.updates.sqrt() * 4.0);
        self.average.lstm.blend(lstm, span.recip());
    }
}

/// Trains on the visits in `fit`, and keeps the weights that do best on `validation`.
pub fn train(
    network: SequenceNetwork,
    mut fit: Vec<Vec<usize>>,
    validation: Vec<Vec<usize>>,
    recipe: &Recipe,
    rng: &mut fastrand::Rng,
    progress: &dyn Fn(f64),
) -> SequenceNetwork {
    let tokens: Vec<usize> = (0..network.lstm.shape().inputs).collect();
    let mut trainer = SequenceTrainer {
        recipe,
        optimiser: (recipe.optimiser)(&network.lstm),
        average: network.clone(),
        network,
        updates: 0.0,
        rows: SparseRows::new(),
        pass: Pass::new(),
        slopes: Matrix::default(),
        rng,
    };
    let (mut best, mut best_perplexity, mut best_epoch) =
        (trainer.average.clone(), f64::INFINITY, 0);
    for epoch in 1..=recipe.epochs {
        trainer.epoch(&mut fit);
        progress(epoch as f64 / recipe.epochs as f64);
        let perplexity = trainer.average.perplexity(&validation, &tokens);
        tracing::debug!(epoch, perplexity, "trained the workload model");
        // A gain of under a thousandth is not worth another epoch's wait.
        if perplexity < best_perplexity * 0.999 {
            (best, best_perplexity, best_epoch) = (trainer.average.clone(), perplexity, epoch);
        } else if epoch - best_epoch >= recipe.patience {
            break;
        }
    }
    if !recipe.learns_validation {
        return best;
    }
    (trainer.network, trainer.average) = (best.clone(), best);
    fit.extend(validation);
    trainer.epoch(&mut fit);
    trainer.average
}

//! Training the workload LSTM.

use super::deck::Deck;
use super::network::{Batch, Network};
use super::vocabulary::{BOUNDARY, RARE};
use crate::models::Preset;
use crate::models::lstm::Optimiser;

/// An epoch over a larger log takes a fresh sample of this size, so training time has a ceiling.
const LONGEST_EPOCH: usize = 50_000;

/// An epoch over a tiny log goes round it again, so that it has enough updates to learn anything.
const SHORTEST_EPOCH: usize = 4000;

const VALIDATION_TOKENS: usize = 10_000;

/// Settings that differ between the presets.
pub struct Recipe {
    pub epochs: usize,
    /// How many epochs may pass without a gain on the validation part.
    patience: usize,
    batch: usize,
    rate: f32,
    optimiser: fn(&crate::models::lstm::Lstm) -> Optimiser,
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
                epochs: 20,
                patience: 2,
                batch: 128,
                rate: 0.01,
                optimiser: Optimiser::adam,
                hidden_share: 0.15,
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

struct Trainer<'a> {
    recipe: &'a Recipe,
    network: Network,
    average: Network,
    optimiser: Optimiser,
    updates: f32,
    batch: Batch,
    rng: &'a mut fastrand::Rng,
}

impl Trainer<'_> {
    /// Learns to predict `tokens` at the next epoch's worth of `places`.
    fn epoch(&mut self, tokens: &[usize], places: &mut Deck<usize>) {
        let recipe = self.recipe;
        for _ in 0..tokens.len().clamp(SHORTEST_EPOCH, LONGEST_EPOCH) / recipe.batch {
            let drawn = (0..recipe.batch).filter_map(|_| places.draw(self.rng).copied());
            let drawn: Vec<usize> = drawn.collect();
            let disguise = |token| match token != BOUNDARY && self.rng.f32() < recipe.hidden_share {
                true => RARE,
                false => token,
            };
            self.batch
                .load(drawn.iter().map(|&place| &tokens[..place]), disguise);
            let gradient = self
                .batch
                .gradient(&self.network, drawn.iter().map(|&place| tokens[place]));
            self.optimiser
                .step(&mut self.network.lstm, gradient, recipe.rate);
            self.updates += 1.0;
            let span = recipe.averaged_updates.min(self.updates.sqrt() * 4.0);
            self.average.lstm.blend(&self.network.lstm, span.recip());
        }
    }
}

/// Trains on `fit`, and keeps the weights that do best on `validation`.
pub fn train(
    network: Network,
    fit: &[usize],
    validation: &[usize],
    recipe: &Recipe,
    rng: &mut fastrand::Rng,
    progress: &dyn Fn(f64),
) -> Network {
    let mut trainer = Trainer {
        recipe,
        optimiser: (recipe.optimiser)(&network.lstm),
        average: network.clone(),
        network,
        updates: 0.0,
        batch: Batch::default(),
        rng,
    };
    let mut places = Deck::new((1..fit.len()).collect());
    let (mut best, mut best_perplexity, mut best_epoch) =
        (trainer.average.clone(), f64::INFINITY, 0);
    for epoch in 1..=recipe.epochs {
        trainer.epoch(fit, &mut places);
        progress(epoch as f64 / recipe.epochs as f64);
        let perplexity = trainer.average.perplexity(validation, VALIDATION_TOKENS);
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
    let both = [fit, &validation[1..]].concat();
    trainer.epoch(&both, &mut Deck::new((1..both.len()).collect()));
    trainer.average
}

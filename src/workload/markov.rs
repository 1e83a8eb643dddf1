//! The baseline that the network must beat: a first-order Markov chain with Kneser-Ney smoothing.

use foldhash::HashMap;

/// Counts of consecutive tokens.
struct Chain {
    pairs: HashMap<(usize, usize), f64>,
    /// By token: how often anything followed it.
    totals: Vec<f64>,
    /// By token: how many different tokens followed it, and how many it followed.
    followers: Vec<f64>,
    leaders: Vec<f64>,
}

impl Chain {
    fn new(sequences: &[&[usize]], vocabulary: usize) -> Self {
        let zeros = || vec![0.0; vocabulary];
        let mut chain = Self {
            pairs: HashMap::default(),
            totals: zeros(),
            followers: zeros(),
            leaders: zeros(),
        };
        for pair in sequences.iter().flat_map(|tokens| tokens.windows(2)) {
            let count = chain.pairs.entry((pair[0], pair[1])).or_default();
            if *count == 0.0 {
                chain.followers[pair[0]] += 1.0;
                chain.leaders[pair[1]] += 1.0;
            }
            *count += 1.0;
            chain.totals[pair[0]] += 1.0;
        }
        chain
    }

    fn probability(&self, from: usize, to: usize, discount: f64) -> f64 {
        let novelty = (self.leaders[to] + 1.0) / (self.pairs.len() + self.leaders.len()) as f64;
        if self.totals[from] == 0.0 {
            return novelty;
        }
        let seen = self
            .pairs
            .get(&(from, to))
            .map_or(0.0, |count| count - discount);
        (seen + discount * self.followers[from] * novelty) / self.totals[from]
    }

    fn perplexity(&self, tokens: &[usize], discount: f64) -> f64 {
        let pairs = tokens.windows(2);
        let count = pairs.len().max(1) as f64;
        let surprise = pairs.map(|pair| -self.probability(pair[0], pair[1], discount).ln());
        (surprise.sum::<f64>() / count).exp()
    }
}

/// The chain's perplexity on `held_back`. Like the network, it is tuned on `validation` and then
/// learns from that too.
pub fn perplexity(
    fit: &[usize],
    validation: &[usize],
    held_back: &[usize],
    vocabulary: usize,
) -> f64 {
    let trial = Chain::new(&[fit], vocabulary);
    let discounts = (1..20).map(|twentieths| f64::from(twentieths) / 20.0);
    let scored = discounts.map(|discount| (trial.perplexity(validation, discount), discount));
    let (_, discount) = scored
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .expect("there are discounts");
    Chain::new(&[fit, validation], vocabulary).perplexity(held_back, discount)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probabilities_sum_to_one_after_seen_and_unseen_tokens() {
        let chain = Chain::new(&[&[0, 1, 2, 1, 2, 0, 2, 2]], 5);
        for from in 0..5 {
            let sum: f64 = (0..5).map(|to| chain.probability(from, to, 0.6)).sum();
            assert!((sum - 1.0).abs() < 1e-12, "{sum} after {from}");
        }
    }

    #[test]
    fn perplexity_is_one_for_a_cycle_and_the_alphabet_for_noise() {
        let cycle: Vec<usize> = (0..3000).map(|index| index % 4).collect();
        assert!(perplexity(&cycle, &cycle, &cycle, 4) < 1.001);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut noise = || (0..5000).map(|_| rng.usize(0..4)).collect::<Vec<_>>();
        assert!((perplexity(&noise(), &noise(), &noise(), 4) - 4.0).abs() < 0.05);
    }
}

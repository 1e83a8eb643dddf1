use fastrand::Rng;

use super::genome::{Genome, Weights};
use super::{MAX_INPUTS, MAX_NODES, Program, Samples};
use crate::nn::kernels::Matrix;

/// λ.
const OFFSPRING: usize = 9;

/// One 1+λ evolution.
#[derive(Clone, Copy, Debug)]
pub struct Search {
    pub seed: u64,
    /// The chromosome's length, outputs included.
    pub nodes: usize,
    /// The share of genes that each mutant changes.
    pub mutation: f32,
    pub weights: Weights,
    /// Whether the first parent predicts zero, in place of being wholly random.
    pub starts_silent: bool,
    pub generations: usize,
    /// The search stops once the error is this low.
    pub target_error: f32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SearchResult {
    pub program: Program,
    /// The mean weighted absolute error.
    pub error: f32,
    /// Sigmoid nodes times samples that were really computed.
    pub evaluations: u64,
}

impl Search {
    pub fn run(&self, samples: &Samples) -> SearchResult {
        assert!(
            samples.inputs <= MAX_INPUTS && (samples.outputs..=MAX_NODES).contains(&self.nodes)
        );
        let rng = &mut Rng::with_seed(self.seed);
        let mut parent = Genome::random(samples.inputs, self.nodes, samples.outputs, rng);
        if self.starts_silent {
            parent.silence();
        }
        let (mut best, mut mutant) = (parent.clone(), parent.clone());
        let (mut places, mut values) = (Vec::new(), Matrix::default());
        let (mut program, mut candidate) = (Program::default(), Program::default());
        parent.compile(&mut program, &mut places);
        let (mut error, _) = samples.score(&program, f32::INFINITY, &mut values);
        let labels = (samples.len() * samples.outputs).max(1) as f32;
        let mut evaluations = 0;

        for _ in 0..self.generations {
            if error / labels <= self.target_error {
                break;
            }
            let parent_error = error;
            let mut is_replaced = false;
            for _ in 0..OFFSPRING {
                mutant.mutate_from(&parent, self.mutation, self.weights, rng);
                mutant.compile(&mut candidate, &mut places);
                let mutant_error = if candidate == program {
                    parent_error
                } else {
                    let (mutant_error, scored) = samples.score(&candidate, error, &mut values);
                    evaluations += (candidate.hidden_nodes() * scored) as u64;
                    mutant_error
                };
                // A tie goes to the mutant: drift in the inactive genes is how CGP leaves a plateau.
                if mutant_error <= error {
                    std::mem::swap(&mut best, &mut mutant);
                    (error, is_replaced) = (mutant_error, true);
                }
            }
            if is_replaced {
                std::mem::swap(&mut parent, &mut best);
                parent.compile(&mut program, &mut places);
            }
        }
        SearchResult {
            program,
            error: error / labels,
            evaluations,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEARCH: Search = Search {
        seed: 1,
        nodes: 20,
        mutation: 0.05,
        weights: Weights::Nudged,
        starts_silent: true,
        generations: 300,
        target_error: 0.0,
    };

    /// More than a block of them, and not a whole number of blocks.
    fn examples() -> (Vec<([f32; 3], f32)>, Samples) {
        let rng = &mut Rng::with_seed(2);
        let inputs = (0..300).map(|_| [1.0, rng.f32() - 0.5, rng.f32() - 0.5]);
        let examples: Vec<_> = inputs.map(|x| (x, 1.5 * x[1] - 0.4 * x[2])).collect();
        let mut samples = Samples::new(3, 1);
        examples
            .iter()
            .for_each(|(inputs, label)| samples.push(inputs, &[(*label, 2.0)]));
        (examples, samples)
    }

    #[test]
    fn a_search_learns_and_reports_the_error_of_its_program() {
        let (examples, samples) = examples();
        let start = Search {
            generations: 0,
            ..SEARCH
        }
        .run(&samples);
        let outcome = SEARCH.run(&samples);
        assert!(
            outcome.error < 0.3 * start.error,
            "{} from {}",
            outcome.error,
            start.error
        );
        let errors = examples
            .iter()
            .map(|(inputs, label)| 2.0 * (outcome.program.run(inputs, 0) - label).abs());
        assert!((errors.sum::<f32>() / 300.0 - outcome.error).abs() < 1e-5);
    }

    #[test]
    fn a_search_stops_at_its_target_and_a_seed_repeats_it() {
        let (_, samples) = examples();
        let search = Search {
            generations: usize::MAX,
            target_error: 0.4,
            ..SEARCH
        };
        let outcome = search.run(&samples);
        assert!(outcome.error <= 0.4);
        assert_eq!(outcome, search.run(&samples));
    }
}

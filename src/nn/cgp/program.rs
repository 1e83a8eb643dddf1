use serde::{Deserialize, Serialize};

use super::{ARITY, MAX_INPUTS, MAX_NODES};
use crate::nn::kernels::Lanes;

/// A source, numbered with the inputs first and then the nodes, and its weight.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Term(pub u16, pub f32);

impl Term {
    /// A connection that is off. It stays in place so that evaluation has no branches.
    pub const NONE: Self = Self(0, 0.0);
}

/// A genome's active nodes, in order: sigmoid ones, then the linear outputs. Input 0 is the bias.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub(super) inputs: usize,
    outputs: usize,
    pub(super) nodes: Vec<[Term; ARITY]>,
}

impl Program {
    pub(super) fn restart(&mut self, inputs: usize, outputs: usize) {
        (self.inputs, self.outputs) = (inputs, outputs);
        self.nodes.clear();
    }

    /// Returns the new node's number as a source.
    pub(super) fn push(&mut self, terms: [Term; ARITY]) -> u16 {
        self.nodes.push(terms);
        (self.inputs + self.nodes.len() - 1) as u16
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    /// The outputs included.
    pub fn active_nodes(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn hidden_nodes(&self) -> usize {
        self.nodes.len() - self.outputs
    }

    /// The multipliers and sigmoids on the longest path from an input to an output.
    pub fn critical_path(&self) -> usize {
        let mut depths = vec![0; self.inputs];
        for (index, terms) in self.nodes.iter().enumerate() {
            let live = terms.iter().filter(|&&term| term != Term::NONE);
            let deepest = live.map(|term| depths[usize::from(term.0)] + 1).max();
            depths.push(deepest.unwrap_or(0) + usize::from(index < self.hidden_nodes()));
        }
        depths.into_iter().max().unwrap_or(0)
    }

    /// One output for one sample.
    pub fn run(&self, inputs: &[f32], output: usize) -> f32 {
        let mut values = [0.0; MAX_INPUTS + MAX_NODES];
        values[..self.inputs].copy_from_slice(inputs);
        for (index, terms) in self.nodes.iter().enumerate() {
            let sum = terms
                .iter()
                .map(|&Term(source, weight)| weight * values[usize::from(source)])
                .sum();
            values[self.inputs + index] = match index < self.hidden_nodes() {
                true => Lanes::splat(pulp::Scalar::new(), sum).sigmoid().1,
                false => sum,
            };
        }
        values[self.inputs + self.hidden_nodes() + output]
    }

    pub(crate) fn is_sound(&self, inputs: usize) -> bool {
        let looks_back = |(index, terms): (usize, &[Term; ARITY])| {
            terms.iter().all(|&Term(source, weight)| {
                usize::from(source) < inputs + index && weight.is_finite()
            })
        };
        self.inputs == inputs
            && self.nodes.len() <= MAX_NODES
            && (1..=self.nodes.len()).contains(&self.outputs)
            && self.nodes.iter().enumerate().all(looks_back)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_critical_path_counts_multipliers_and_sigmoids() {
        let mut program = Program::default();
        program.restart(2, 1);
        let first = program.push([Term(1, 0.5), Term(0, 1.0), Term::NONE]);
        let second = program.push([Term(first, -1.0), Term::NONE, Term::NONE]);
        program.push([Term(second, 2.0), Term(1, 0.25), Term::NONE]);
        assert_eq!((program.active_nodes(), program.critical_path()), (3, 5));

        let dot = program.to_dot("cpu", &["bias".into(), "x".into()]);
        assert_eq!(dot.matches("->").count(), 5);
        assert!(dot.contains("n3 -> n4 [label=\"2.000\"]"), "{dot}");
    }
}

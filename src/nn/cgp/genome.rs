use fastrand::Rng;

use super::ARITY;
use super::program::{Program, Term};

/// How a mutation changes a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weights {
    /// A new draw from -1 to 1.
    Redrawn,
    /// A step of any size from 0.01 to 2, so that the search can fine-tune and leave that range.
    Nudged,
}

#[derive(Clone, Copy)]
struct Link {
    /// An input, or the number of inputs plus an earlier node's index.
    source: u16,
    /// Φ.
    is_on: bool,
    /// θ.
    weight: f32,
}

/// Its function gene is not stored, having one value: sigmoid, or linear in an output.
#[derive(Clone, Copy)]
struct NodeGene {
    links: [Link; ARITY],
    /// Ψ. An output is on whatever this says.
    is_on: bool,
}

/// One row of nodes, of which the last are the outputs. Input 0 is the bias.
#[derive(Clone)]
pub struct Genome {
    inputs: usize,
    outputs: usize,
    nodes: Vec<NodeGene>,
}

impl Genome {
    pub fn random(inputs: usize, nodes: usize, outputs: usize, rng: &mut Rng) -> Self {
        let node = |index| NodeGene {
            links: [(); ARITY].map(|()| Link {
                source: rng.usize(..inputs + index) as u16,
                is_on: rng.bool(),
                weight: random_weight(rng),
            }),
            is_on: rng.bool(),
        };
        Self {
            inputs,
            outputs,
            nodes: (0..nodes).map(node).collect(),
        }
    }

    /// Disconnects the outputs, so that the search starts from predicting zero.
    pub fn silence(&mut self) {
        let first = self.nodes.len() - self.outputs;
        let links = self.nodes[first..]
            .iter_mut()
            .flat_map(|node| &mut node.links);
        links.for_each(|link| link.is_on = false);
    }

    /// Becomes `parent` with this share of its genes mutated.
    pub fn mutate_from(&mut self, parent: &Self, share: f32, weights: Weights, rng: &mut Rng) {
        self.nodes.copy_from_slice(&parent.nodes);
        let nodes = self.nodes.len();
        // A loop for each kind of gene: one loop that branched on the kind took half of a search.
        let draws = |genes: usize, rng: &mut Rng| 0..(genes as f32 * share + rng.f32()) as usize;
        let pick = |rng: &mut Rng| {
            let link = below(ARITY * nodes, rng);
            (link / ARITY, link % ARITY)
        };
        for _ in draws(ARITY * nodes, rng) {
            let (node, link) = pick(rng);
            self.nodes[node].links[link].source = below(self.inputs + node, rng) as u16;
        }
        for _ in draws(ARITY * nodes, rng) {
            let (node, link) = pick(rng);
            self.nodes[node].links[link].is_on ^= true;
        }
        for _ in draws(ARITY * nodes, rng) {
            let (node, link) = pick(rng);
            let weight = &mut self.nodes[node].links[link].weight;
            *weight = match weights {
                Weights::Redrawn => random_weight(rng),
                Weights::Nudged => *weight + random_weight(rng) * 2.0 / (1 << below(8, rng)) as f32,
            };
        }
        for _ in draws(nodes, rng) {
            self.nodes[below(nodes, rng)].is_on ^= true;
        }
    }

    /// Overwrites `program` with the nodes that reach an output. `places` is working memory.
    pub fn compile(&self, program: &mut Program, places: &mut Vec<u16>) {
        const UNUSED: u16 = u16::MAX;
        let first_output = self.nodes.len() - self.outputs;
        let is_on = |index: usize| index >= first_output || self.nodes[index].is_on;
        let is_live = |link: &Link| {
            link.is_on
                && usize::from(link.source)
                    .checked_sub(self.inputs)
                    .is_none_or(is_on)
        };

        places.clear();
        places.resize(self.inputs + first_output, UNUSED);
        places.resize(self.inputs + self.nodes.len(), 0);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if places[self.inputs + index] != UNUSED {
                node.links
                    .iter()
                    .filter(|link| is_live(link))
                    .for_each(|link| places[usize::from(link.source)] = 0);
            }
        }

        places[..self.inputs]
            .iter_mut()
            .zip(0..)
            .for_each(|(place, input)| *place = input);
        program.restart(self.inputs, self.outputs);
        for (index, node) in self.nodes.iter().enumerate() {
            if places[self.inputs + index] != UNUSED {
                let term = |link: Link| match is_live(&link) {
                    true => Term(places[usize::from(link.source)], link.weight),
                    false => Term::NONE,
                };
                places[self.inputs + index] = program.push(node.links.map(term));
            }
        }
    }
}

/// Not exactly uniform, but to one part in a million, and with no retry loop.
fn below(limit: usize, rng: &mut Rng) -> usize {
    (((rng.u64(..) >> 32) * limit as u64) >> 32) as usize
}

fn random_weight(rng: &mut Rng) -> f32 {
    rng.u64(..) as i32 as f32 / i32::MAX as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The published formula on every node: Ψ · f(Σ θ · Φ · input).
    fn interpret(genome: &Genome, inputs: &[f32]) -> Vec<f32> {
        let mut values = inputs.to_vec();
        let first_output = genome.nodes.len() - genome.outputs;
        for (index, node) in genome.nodes.iter().enumerate() {
            let term = |link: &Link| {
                link.weight * f32::from(link.is_on) * values[usize::from(link.source)]
            };
            let sum: f32 = node.links.iter().map(term).sum();
            values.push(if index < first_output {
                f32::from(node.is_on) / (1.0 + (-sum).exp())
            } else {
                sum
            });
        }
        values.split_off(inputs.len() + first_output)
    }

    #[test]
    fn a_compiled_genome_computes_the_published_formula() {
        let rng = &mut Rng::with_seed(5);
        let inputs = [1.0, 0.3, -2.0, 0.8];
        let mut genome = Genome::random(inputs.len(), 30, 3, rng);
        let (mut program, mut largest) = (Program::default(), 0);
        for _ in 0..300 {
            genome.mutate_from(&genome.clone(), 0.1, Weights::Redrawn, rng);
            genome.compile(&mut program, &mut Vec::new());
            assert!(program.is_sound(inputs.len()));
            for (output, expected) in interpret(&genome, &inputs).into_iter().enumerate() {
                assert!((program.run(&inputs, output) - expected).abs() < 1e-4);
            }
            largest = largest.max(program.active_nodes());
        }
        assert!((8..30).contains(&largest), "{largest}");
    }
}

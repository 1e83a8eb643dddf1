//! CGPNN: a feed-forward network whose weights, wiring and size evolve by Cartesian genetic
//! programming.

mod dot;
mod genome;
mod program;
mod samples;
mod search;

pub use genome::Weights;
pub use program::Program;
pub use samples::Samples;
pub use search::{Search, SearchResult};

/// The connections of a node.
const ARITY: usize = 3;
/// The longest chromosome, outputs included.
const MAX_NODES: usize = 512;
const MAX_INPUTS: usize = 32;

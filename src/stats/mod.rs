//! The statistics that the other modules share, each written once.

pub mod fast;
mod least_squares;
mod measurements;
mod summary;

pub use least_squares::{NormalEquations, least_squares};
pub use measurements::Measurements;
pub use summary::{Float, geometric_mean, mean, median, middle_by, quantile, spread};

//! Strict TOML, with flags and the environment over it.

pub mod aggregator;
pub mod control;

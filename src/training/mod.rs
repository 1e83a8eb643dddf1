//! Fitting models and judging them.

pub mod backtest;

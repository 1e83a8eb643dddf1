//! Self-contained HTML reports.

pub mod backtest;
pub mod forecast;
pub mod page;
pub mod simulate;
pub mod whatif;

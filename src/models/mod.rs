//! What predicts: the two published networks, the cost model and the online forecasters.

pub mod online;

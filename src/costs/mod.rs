//! What requests cost.

pub mod online;
pub mod prices;
pub mod vocabulary;

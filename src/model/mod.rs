//! A trained model: its file, its features, and running it over windows.

pub mod features;
pub mod past;
pub mod predictors;
pub mod preset;

mod contents;
mod file;
mod runner;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use contents::{Contents, Model, Summary, Validation};
pub use file::{MAX_MODEL_BYTES, NewerModel};
pub use runner::{Replay, Runner};

/// A trained network that can be asked for a prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Network {
    /// The request-to-vector LSTM.
    Lstm,
    /// The same design, fed only the targets' own past.
    HistoryLstm,
    Cgp,
}

impl Network {
    pub const ALL: [Self; 3] = [Self::Lstm, Self::HistoryLstm, Self::Cgp];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Lstm => "lstm",
            Self::HistoryLstm => "history-lstm",
            Self::Cgp => "cgp",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    /// The most accurate settings
    #[default]
    Default,
    /// The networks as their papers describe them
    Published,
}

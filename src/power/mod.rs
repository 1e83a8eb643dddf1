//! How much of a machine to keep powered, and a simulator that scores the answer.

mod settings;

pub use settings::PolicySettings;

//! The flags of every command that trains.

use super::values;
use crate::model::Preset;
use crate::nn::Device;
use crate::training::TrainOptions;

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Training")]
pub struct TrainArgs {
    /// The same seed and input give the same result
    #[arg(long, default_value_t = TrainOptions::default().seed)]
    pub seed: u64,

    /// Which settings the networks have
    #[arg(long, value_enum, default_value_t)]
    pub preset: Preset,

    /// Where the LSTMs train
    #[arg(long, value_enum, default_value_t)]
    pub device: Device,

    /// Multiplies the LSTMs' updates and CGP's generations: 0.1 for a quick look
    #[arg(long, default_value_t = 1.0, value_parser = values::effort, value_name = "FACTOR")]
    pub effort: f64,
}

impl TrainArgs {
    /// With the default horizons.
    pub fn options(&self) -> TrainOptions {
        TrainOptions {
            seed: self.seed,
            preset: self.preset,
            device: self.device,
            horizons: Vec::new(),
            effort: self.effort,
        }
    }
}

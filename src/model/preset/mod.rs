//! The two designs of the networks. All that differs between them is in their two files.

mod anchored;
mod published;

use super::Preset;
use super::features::{Basis, Encoder, FeatureLayout, Frame};
use super::past::Pasts;
use super::predictors::{Band, Label, LstmRole, QuantileOffsets, TrainedCgp};
use crate::nn::cgp::Search;
use crate::nn::lstm::{Cell, Lstm, Optimiser, Read};
use crate::types::Template;
pub use published::{CGP_LAGS, sliding_inputs};

impl Preset {
    pub fn design(self) -> &'static dyn Design {
        match self {
            Self::Default => &anchored::Anchored,
            Self::Published => &published::Published,
        }
    }

    pub fn settings(self) -> &'static PresetSettings {
        self.design().settings()
    }
}

impl FeatureLayout {
    pub fn design(&self) -> &'static dyn Design {
        self.preset.design()
    }
}

/// What the networks read, what their outputs mean, and what they are trained to minimise.
pub trait Design: Sync {
    fn settings(&self) -> &'static PresetSettings;

    /// Fills an empty frame for the window that `encoder` has just read.
    fn encode(&self, layout: &FeatureLayout, encoder: &Encoder, pasts: &Pasts, frame: &mut Frame);

    /// The inputs of the LSTM that forecasts from the requests.
    fn forecast_inputs<'a>(&self, frame: &'a Frame) -> &'a [(u32, f32)];

    /// How many of an LSTM's outputs make one prediction.
    fn outputs_each(&self, role: LstmRole) -> usize;

    /// Reads one prediction's outputs. `band` widens a point.
    fn offsets(&self, outputs: &[f32], basis: &Basis, band: Band) -> QuantileOffsets;

    fn loss(&self, outputs: &[f32], basis: &Basis, label: Label) -> f32;

    /// Writes the gradient of one prediction's loss at its outputs.
    fn gradient(&self, outputs: &[f32], basis: &Basis, label: Label, gradient: &mut [f32]);

    /// What one prediction's summed loss adds to the figure that chooses the weights.
    fn validation_term(&self, loss: f64) -> f64;

    fn cgp_input_names(&self) -> Vec<String>;

    /// A CGP network's prediction, in the basis's units above its base.
    fn cgp_point(&self, cgp: &TrainedCgp, frame: &Frame, basis: &Basis) -> f32;

    /// How much a CGP network's absolute error counts at this answer.
    fn cgp_weight(&self, label: Label) -> f32;
}

/// The sizes and rates of a preset.
pub struct PresetSettings {
    /// How many inputs describe each target's past.
    pub features_per_target: usize,
    /// How many templates can have an input of their own.
    pub most_templates: usize,
    /// Whether one that was seen in so many windows may.
    pub has_input: fn(&Template, u64) -> bool,
    /// Answers are clipped at this many units from their base.
    pub farthest_answer: f32,
    pub lstm: LstmSettings,
    pub cgp: CgpSettings,
    pub workload: WorkloadSettings,
}

/// The hyperparameters of the LSTMs that predict the targets.
pub struct LstmSettings {
    pub hidden: usize,
    pub cell: Cell,
    pub dropout: f32,
    /// Whether it gives points, which get a band from their errors in validation.
    pub gives_points: bool,
    /// How many steps first find the best constant outputs. With none, it starts at random.
    pub constant_steps: usize,
    pub optimiser: fn(&Lstm) -> Optimiser,
    /// From the share of training done.
    pub learning_rate: fn(f32) -> f32,
    pub epochs: usize,
    /// Fewer epochs are run rather than pass this many examples.
    pub max_examples: usize,
    /// How many neighbouring sequences go into a batch together, to share their projections.
    pub run: usize,
    /// Validation judges an EWMA of the weights, which moves this share each update.
    pub averaging: f32,
    /// How often validation is run, and after how many runs without a gain training stops.
    pub checks: usize,
    pub patience: usize,
}

/// The grid of CGP searches.
pub struct CgpSettings {
    /// Each search differs from this in its seed and its number of nodes.
    pub search: Search,
    pub seeds: u64,
    pub sizes: &'static [usize],
    /// If set, networks slide along the first target and predict up to this many of its next
    /// values. Otherwise each target and horizon has a search of its own.
    pub sliding_points: Option<usize>,
}

/// The hyperparameters of the LSTM that predicts the next request.
#[derive(Clone)]
pub struct WorkloadSettings {
    /// Whether it learns each client's visit, and the tokens' frequencies as a prior. Otherwise the
    /// log is one sequence with no clients and no timing, which `whatif` chains to the other LSTM.
    pub has_visits: bool,
    pub layers: usize,
    pub hidden: usize,
    /// How many requests a training sequence has.
    pub steps: usize,
    pub cell: Cell,
    pub read: Read,
    /// How many of so many known requests are kept for validation.
    pub validated: fn(usize) -> usize,
    pub epochs: usize,
    /// How many epochs may pass without a gain on the validation part.
    pub patience: usize,
    /// Sequences in each update.
    pub batch: usize,
    pub learning_rate: f32,
    pub optimiser: fn(&Lstm) -> Optimiser,
    /// The share of input tokens that are hidden, against learning visits by heart.
    pub hidden_share: f32,
    /// What is judged and kept is an EWMA of the weights, over about this many updates.
    pub averaged_updates: f32,
    /// Whether to end with an epoch that includes the validation part.
    pub learns_validation: bool,
}

//! Fitting models and judging them.

pub mod backtest;
pub mod holdout;

mod cgp;
mod costs;
mod dataset;
mod layout;
mod lstm;
mod progress;
mod regression;
mod sample;
#[cfg(test)]
mod tests;
mod validation;
mod vocabulary;

use std::sync::Arc;

use anyhow::{Result, ensure};
use rayon::prelude::*;

use crate::model::features::{FeatureLayout, MAX_HORIZONS};
use crate::model::predictors::{LstmRole, TrainedCgp};
use crate::model::{Contents, Model, Preset, Summary};
use crate::nn::Device;
use crate::types::Window;
use dataset::Dataset;
use progress::Progress;
use sample::TrainingSample;

/// The fewest windows that [`train`] accepts.
pub const MIN_WINDOWS: usize = 120;

/// One service's windows on one node. They may have gaps.
#[derive(Clone, Debug, Default)]
pub struct NodeHistory {
    pub windows: Vec<Window>,
}

#[derive(Clone, Debug)]
pub struct TrainOptions {
    pub seed: u64,
    pub preset: Preset,
    pub device: Device,
    /// In windows; empty for [`default_horizons`]. Estimates are always trained, so `[0]` trains
    /// only those.
    pub horizons: Vec<u32>,
    /// Multiplies the LSTMs' updates and CGP's generations.
    pub effort: f64,
}

impl Default for TrainOptions {
    fn default() -> Self {
        Self {
            seed: 1,
            preset: Preset::Default,
            device: Device::Auto,
            horizons: Vec::new(),
            effort: 1.0,
        }
    }
}

/// In windows: those that reach 1, 5, 15 and 60 seconds, or the next six of a minute or more.
pub fn default_horizons(window_seconds: u32) -> Vec<u32> {
    if window_seconds >= 60 {
        return (1..=6).collect();
    }
    let mut horizons: Vec<_> = [1u32, 5, 15, 60]
        .map(|seconds| seconds.div_ceil(window_seconds.max(1)))
        .into();
    horizons.dedup();
    horizons
}

/// Fits a model to a group's histories, on the current rayon pool. The result depends on the seed
/// but not on the number of threads. `progress` is called with the share done.
pub fn train(
    histories: &[NodeHistory],
    options: &TrainOptions,
    progress: &(dyn Fn(f64) + Sync),
) -> Result<Model> {
    let engine = options.device.open()?;
    let (sample, mut contents) = prepare(histories, options)?;
    let dataset = Dataset::new(&sample, &contents.layout);
    let roles = roles(&contents.layout);
    let progress = Progress::new(progress, roles.len() + 1);
    let fit = |&role| lstm::fit(&dataset, role, options, &engine, &progress);
    let (lstms, cgps) = rayon::join(
        || roles.par_iter().map(fit).collect::<Result<Vec<_>>>(),
        || cgp::fit(&dataset, options, &progress),
    );
    (contents.lstms, contents.cgps) = (lstms?, cgps);
    drop(dataset);

    let model = Arc::new(Model::new(contents.clone())?);
    contents.summary.validation = validation::validate(&model, &sample);
    Model::new(contents)
}

/// The CGP networks that [`train`] would find, without the time for the LSTMs.
pub fn evolve(histories: &[NodeHistory], options: &TrainOptions) -> Result<Vec<TrainedCgp>> {
    let (sample, contents) = prepare(histories, options)?;
    let dataset = Dataset::new(&sample, &contents.layout);
    Ok(cgp::fit(&dataset, options, &Progress::new(&|_| {}, 1)))
}

/// A model with costs and no networks, which takes milliseconds and needs few windows.
pub fn fit_costs(histories: &[NodeHistory]) -> Result<Model> {
    let mut sample = TrainingSample::new(histories, regression::MIN_OBSERVATIONS)?;
    let contents = fit_sums(&mut sample, &TrainOptions::default())?;
    ensure!(
        contents.layout.costs.is_some(),
        "costs need at least {} windows with both requests and CPU below capacity",
        regression::MIN_OBSERVATIONS
    );
    Model::new(contents)
}

/// The windows to learn from, and all that the networks' inputs depend on.
fn prepare<'a>(
    histories: &'a [NodeHistory],
    options: &TrainOptions,
) -> Result<(TrainingSample<'a>, Contents)> {
    let mut sample = TrainingSample::new(histories, MIN_WINDOWS)?;
    let mut contents = fit_sums(&mut sample, options)?;
    contents.layout.horizons = usable_horizons(&sample, options)?;
    Ok((sample, contents))
}

/// Everything but the networks. It drops from `sample` the nodes that cannot be believed.
fn fit_sums(sample: &mut TrainingSample, options: &TrainOptions) -> Result<Contents> {
    let excluded_nodes = costs::screen(sample, options.preset);
    let mut layout = layout::describe(sample, options.preset)?;
    costs::fit(sample, &mut layout);
    let (first, last) = sample.span();
    let summary = Summary {
        preset: options.preset,
        seed: options.seed,
        nodes: sample.nodes.len() as u32,
        excluded_nodes,
        windows: sample.windows().count() as u64,
        first,
        last,
        validation: Vec::new(),
    };
    Ok(Contents {
        layout,
        lstms: Vec::new(),
        cgps: Vec::new(),
        summary,
    })
}

/// Those asked for, less any so long that the history holds too few examples of it.
fn usable_horizons(sample: &TrainingSample, options: &TrainOptions) -> Result<Vec<u32>> {
    let mut horizons = match options.horizons.is_empty() {
        true => default_horizons(sample.window_seconds),
        false => options.horizons.clone(),
    };
    horizons.sort_unstable();
    horizons.dedup();
    let longest = sample
        .nodes
        .iter()
        .map(|node| node.windows.len())
        .max()
        .unwrap_or(0);
    horizons.retain(|&horizon| (1..=longest / 2).contains(&(horizon as usize)));
    ensure!(
        horizons.len() <= MAX_HORIZONS,
        "a model can have at most {MAX_HORIZONS} horizons, not {}",
        horizons.len()
    );
    Ok(horizons)
}

fn roles(layout: &FeatureLayout) -> Vec<LstmRole> {
    let (has_log, looks_ahead) = (layout.has_log(), !layout.horizons.is_empty());
    let wanted = [
        (LstmRole::Estimate, has_log),
        (LstmRole::Forecast, has_log && looks_ahead),
        (LstmRole::History, looks_ahead),
    ];
    wanted
        .into_iter()
        .filter_map(|(role, is_wanted)| is_wanted.then_some(role))
        .collect()
}

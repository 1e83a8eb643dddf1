//! Evolving CGP networks over a grid of searches, and choosing among them on validation data.

use rayon::prelude::*;

use super::TrainOptions;
use super::dataset::{Dataset, Label, band};
use super::progress::Progress;
use crate::model::Preset;
use crate::model::features::ANCHORS;
use crate::model::predictors::{Band, CGP_LAGS, CGP_POINTS, LstmRole, TrainedCgp};
use crate::nn::cgp::{Program, Samples, Search, Weights};
use crate::stats::spread;

const MAX_SAMPLES: usize = 4096;

const PUBLISHED: Search = Search {
    seed: 0,
    nodes: 0,
    mutation: 0.1,
    weights: Weights::Redrawn,
    starts_silent: false,
    generations: 2000,
    target_error: 0.01,
};
const PUBLISHED_SEEDS: u64 = 5;
const PUBLISHED_SIZES: [usize; 3] = [50, 100, 500];
/// MAPE divides by no less than this share of the maximum, as it is undefined at zero load.
const MAPE_FLOOR: f32 = 0.01;

const DEFAULT: Search = Search {
    seed: 0,
    nodes: 50,
    mutation: 0.03,
    weights: Weights::Nudged,
    starts_silent: true,
    generations: 2000,
    target_error: 0.0,
};
const DEFAULT_SEEDS: u64 = 3;

/// The winner for each target and horizon, in order.
pub fn fit(dataset: &Dataset, options: &TrainOptions, progress: &Progress) -> Vec<TrainedCgp> {
    let predictions = dataset.layout.forecasts().count();
    if predictions == 0 {
        progress.advance(1.0);
        return Vec::new();
    }
    if options.preset == Preset::Published {
        return fit_published(dataset, options, progress);
    }
    let fit_one = |index| {
        let samples = default_samples(dataset, index);
        let searches: Vec<_> = searches(DEFAULT, DEFAULT_SEEDS, options).collect();
        // No generations leave the last value, which stays if no search beats it.
        let searches = searches.into_par_iter().chain([Search {
            generations: 0,
            ..DEFAULT
        }]);
        let programs: Vec<_> = searches
            .map(|search| search.run(&samples).program)
            .collect();
        progress.advance(1.0 / predictions as f64);
        choose(dataset, index, programs.iter())
    };
    (0..predictions)
        .into_par_iter()
        .filter_map(fit_one)
        .collect()
}

/// The paper's grid, on the first target: CPU, if there is any.
fn fit_published(
    dataset: &Dataset,
    options: &TrainOptions,
    progress: &Progress,
) -> Vec<TrainedCgp> {
    let samples: Vec<_> = (1..=CGP_POINTS)
        .map(|points| published_samples(dataset, points))
        .collect();
    let mut grid = Vec::new();
    for nodes in PUBLISHED_SIZES {
        for search in searches(Search { nodes, ..PUBLISHED }, PUBLISHED_SEEDS, options) {
            grid.extend(
                samples
                    .iter()
                    .filter(|samples| !samples.is_empty())
                    .map(|samples| (search, samples)),
            );
        }
    }
    let run = |(search, samples): &(Search, &Samples)| {
        let program = search.run(samples).program;
        progress.advance(1.0 / grid.len() as f64);
        program
    };
    let programs: Vec<_> = grid.par_iter().map(run).collect();
    let horizons = dataset.layout.horizons.par_iter().enumerate();
    let winners = horizons.filter_map(|(index, &horizon)| {
        choose(
            dataset,
            index,
            programs
                .iter()
                .filter(|program| program.outputs() >= horizon as usize),
        )
    });
    winners.collect()
}

fn searches(search: Search, seeds: u64, options: &TrainOptions) -> impl Iterator<Item = Search> {
    let generations = (search.generations as f64 * options.effort).ceil() as usize;
    let first = options.seed.wrapping_mul(seeds);
    (0..seeds).map(move |offset| Search {
        seed: first.wrapping_add(offset),
        generations,
        ..search
    })
}

fn default_samples(dataset: &Dataset, index: usize) -> Samples {
    let labelled: Vec<_> = dataset
        .labelled(&dataset.fitting, LstmRole::Forecast, index)
        .collect();
    let mut samples = Samples::new(ANCHORS, 1);
    for (_, basis, label) in spread(&labelled, MAX_SAMPLES) {
        samples.push(&basis.anchors, &[(label.offset, label.weight)]);
    }
    samples
}

fn published_samples(dataset: &Dataset, points: usize) -> Samples {
    let mut samples = Samples::new(CGP_LAGS + 1, points);
    for example in spread(&dataset.fitting, MAX_SAMPLES) {
        if let Some(next) = example.next_values.get(..points) {
            let labels: Vec<_> = next
                .iter()
                .map(|&value| (value, mape_weight(value)))
                .collect();
            samples.push(
                &TrainedCgp::published_inputs(&dataset.frames[example.frame], 0),
                &labels,
            );
        }
    }
    samples
}

fn mape_weight(value: f32) -> f32 {
    value.max(MAPE_FLOOR).recip()
}

/// The least validation error wins, then the fewest active nodes, then the shortest critical path.
fn choose<'a>(
    dataset: &Dataset,
    index: usize,
    programs: impl Iterator<Item = &'a Program>,
) -> Option<TrainedCgp> {
    let preset = dataset.layout.preset;
    let (target, horizon) = dataset.layout.forecasts().nth(index)?;
    let labelled: Vec<_> = dataset
        .labelled(&dataset.validation, LstmRole::Forecast, index)
        .collect();
    let weight = |label: &Label| match preset {
        Preset::Default => label.weight,
        Preset::Published => mape_weight(label.offset),
    };
    let judged = programs.map(|program| {
        let mut cgp = TrainedCgp {
            target,
            horizon,
            program: program.clone(),
            band: Band::default(),
        };
        let residuals: Vec<f32> = labelled
            .iter()
            .map(|(frame, basis, label)| label.offset - cgp.point(preset, frame, basis))
            .collect();
        cgp.band = band(&residuals);
        let errors = residuals
            .iter()
            .zip(&labelled)
            .map(|(residual, (_, _, label))| residual.abs() * weight(label));
        (errors.sum::<f32>(), cgp)
    });
    let size = |cgp: &TrainedCgp| (cgp.program.active_nodes(), cgp.program.critical_path());
    let winner = judged.min_by(|a, b| {
        a.0.total_cmp(&b.0)
            .then_with(|| size(&a.1).cmp(&size(&b.1)))
    });
    winner.map(|(_, cgp)| cgp)
}

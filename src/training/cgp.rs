//! Evolving CGP networks over a grid of searches, and choosing among them on validation data.

use rayon::prelude::*;

use super::TrainOptions;
use super::dataset::{Dataset, band};
use super::progress::Progress;
use crate::model::features::ANCHORS;
use crate::model::predictors::{Band, LstmRole, TrainedCgp};
use crate::model::preset::{CGP_LAGS, sliding_inputs};
use crate::nn::cgp::{Program, Samples, Search};
use crate::stats::spread;

/// A search scores at most this many examples, which bounds its time.
const MAX_SAMPLES: usize = 4096;

/// The winner for each target and horizon, in order.
pub fn fit(dataset: &Dataset, options: &TrainOptions, progress: &Progress) -> Vec<TrainedCgp> {
    let predictions = dataset.layout.forecasts().count();
    if predictions == 0 {
        progress.advance(1.0);
        return Vec::new();
    }
    let settings = &options.preset.settings().cgp;
    if let Some(points) = settings.sliding_points {
        return fit_sliding(dataset, points, options, progress);
    }
    let fit_one = |index| {
        let samples = anchored_samples(dataset, index);
        let searches: Vec<_> = searches(options).collect();
        // No generations leave the last value, which stays if no search beats it.
        let searches = searches.into_par_iter().chain([Search {
            generations: 0,
            ..settings.search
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

/// One grid for all horizons of the first target: CPU, if there is any.
fn fit_sliding(
    dataset: &Dataset,
    most_points: usize,
    options: &TrainOptions,
    progress: &Progress,
) -> Vec<TrainedCgp> {
    let samples: Vec<_> = (1..=most_points)
        .map(|points| sliding_samples(dataset, points))
        .collect();
    let usable = || samples.iter().filter(|samples| !samples.is_empty());
    let grid = searches(options).flat_map(|search| usable().map(move |samples| (search, samples)));
    let grid: Vec<_> = grid.collect();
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

fn searches(options: &TrainOptions) -> impl Iterator<Item = Search> {
    let settings = &options.preset.settings().cgp;
    let generations = (settings.search.generations as f64 * options.effort).ceil() as usize;
    let first = options.seed.wrapping_mul(settings.seeds);
    settings.sizes.iter().flat_map(move |&nodes| {
        (0..settings.seeds).map(move |offset| Search {
            seed: first.wrapping_add(offset),
            nodes,
            generations,
            ..settings.search
        })
    })
}

fn anchored_samples(dataset: &Dataset, index: usize) -> Samples {
    let labelled: Vec<_> = dataset
        .labelled(&dataset.fitting, LstmRole::Forecast, index)
        .collect();
    let mut samples = Samples::new(ANCHORS, 1);
    for (_, basis, label) in spread(&labelled, MAX_SAMPLES) {
        samples.push(&basis.anchors, &[(label.offset, label.weight)]);
    }
    samples
}

fn sliding_samples(dataset: &Dataset, points: usize) -> Samples {
    let mut samples = Samples::new(CGP_LAGS + 1, points);
    for example in spread(&dataset.fitting, MAX_SAMPLES) {
        if let Some(next) = example.next_values.get(..points) {
            let labels: Vec<_> = next
                .iter()
                .map(|&label| (label.offset, dataset.layout.design().cgp_weight(label)))
                .collect();
            samples.push(&sliding_inputs(&dataset.frames[example.frame], 0), &labels);
        }
    }
    samples
}

/// The least validation error wins, then the fewest active nodes, then the shortest critical path.
fn choose<'a>(
    dataset: &Dataset,
    index: usize,
    programs: impl Iterator<Item = &'a Program>,
) -> Option<TrainedCgp> {
    let design = dataset.layout.design();
    let (target, horizon) = dataset.layout.forecasts().nth(index)?;
    let labelled: Vec<_> = dataset
        .labelled(&dataset.validation, LstmRole::Forecast, index)
        .collect();
    let judged = programs.map(|program| {
        let mut cgp = TrainedCgp {
            target,
            horizon,
            program: program.clone(),
            band: Band::default(),
        };
        let residuals: Vec<f32> = labelled
            .iter()
            .map(|(frame, basis, label)| label.offset - design.cgp_point(&cgp, frame, basis))
            .collect();
        cgp.band = band(&residuals);
        let errors = residuals
            .iter()
            .zip(&labelled)
            .map(|(residual, (_, _, label))| residual.abs() * design.cgp_weight(*label));
        (errors.sum::<f32>(), cgp)
    });
    let size = |cgp: &TrainedCgp| (cgp.program.active_nodes(), cgp.program.critical_path());
    let winner = judged.min_by(|a, b| {
        a.0.total_cmp(&b.0)
            .then_with(|| size(&a.1).cmp(&size(&b.1)))
    });
    winner.map(|(_, cgp)| cgp)
}

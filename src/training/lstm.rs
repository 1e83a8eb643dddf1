//! Training one of a model's LSTMs.

use std::f32::consts::PI;

use anyhow::Result;
use fastrand::Rng;

use super::TrainOptions;
use super::dataset::{Dataset, Example, Label, SEQUENCE, band};
use super::progress::Progress;
use crate::model::Preset;
use crate::model::features::Basis;
use crate::model::predictors::{Band, LstmRole, TrainedLstm, read_quantiles};
use crate::nn::lstm::{
    Cell, Dropout, Lstm, Matrix, Optimiser, Pass, Read, Shape, SparseRows, TensorPass,
};
use crate::stats::spread;

const BATCH: usize = 32;
const MAX_VALIDATION: usize = 1024;
const QUANTILES: [f32; 3] = [0.1, 0.5, 0.9];
/// The most that one example may pull on an anchor's weight.
const MAX_SLOPE: f32 = 8.0;
/// The steps and first rate of [`fit_constants`].
const CONSTANT_STEPS: usize = 20_000;
const CONSTANT_RATE: f32 = 0.3;

struct Hyperparameters {
    hidden: usize,
    cell: Cell,
    dropout: f32,
    optimiser: fn(&Lstm) -> Optimiser,
    /// The learning rate, from the share of training done.
    rate: fn(f32) -> f32,
    epochs: usize,
    /// Fewer epochs are run rather than pass this many examples.
    max_examples: usize,
    /// How many neighbouring sequences go into a batch together, to share their projections.
    run: usize,
    /// Validation judges a running average of the weights, which moves this share each update.
    averaging: f32,
    /// How often validation is run, and after how many runs without a gain training stops.
    checks: usize,
    patience: usize,
}

impl Hyperparameters {
    fn of(preset: Preset) -> Self {
        match preset {
            Preset::Default => Self {
                hidden: 32,
                cell: Cell::Standard,
                dropout: 0.0,
                optimiser: Optimiser::adam,
                rate: |done| 0.004 * (1.0 + (PI * done).cos()) / 2.0,
                epochs: 30,
                max_examples: 120_000,
                run: 2,
                averaging: 0.02,
                checks: 30,
                patience: 8,
            },
            Preset::Published => Self {
                hidden: 64,
                cell: Cell::Published,
                dropout: 0.5,
                optimiser: Optimiser::rms_prop,
                rate: |_| 0.001,
                epochs: 200,
                max_examples: 1_000_000,
                run: 1,
                averaging: 1.0,
                checks: 200,
                patience: 200,
            },
        }
    }
}

pub fn fit(
    dataset: &Dataset,
    role: LstmRole,
    options: &TrainOptions,
    gpu: Option<&candle_core::Device>,
    progress: &Progress,
) -> Result<TrainedLstm> {
    let recipe = Hyperparameters::of(options.preset);
    let rng = &mut Rng::with_seed(options.seed.wrapping_mul(3).wrapping_add(role as u64));
    let mut net = first_weights(dataset, role, &recipe, rng);
    if options.preset == Preset::Default {
        let steps = (CONSTANT_STEPS as f64 * options.effort.clamp(0.05, 1.0)) as usize;
        net.zero_output_layer();
        fit_constants(dataset, role, steps, net.output_bias_mut(), rng);
    }
    let mut trainer = Trainer::new(dataset, role, gpu);
    let mut optimiser = (recipe.optimiser)(&net);
    let mut batches = Batches {
        examples: &dataset.fitting,
        run: recipe.run,
        queue: Vec::new(),
        batch: Vec::new(),
    };

    let examples = (recipe.epochs * dataset.fitting.len()).min(recipe.max_examples);
    let updates = ((examples / BATCH) as f64 * options.effort).ceil() as usize;
    let checks = ((recipe.checks as f64 * options.effort.min(1.0)).ceil() as usize)
        .min(updates)
        .max(1);
    let mut average = net.clone();
    let (mut best, mut best_loss, mut best_check) =
        (net.clone(), trainer.validation_loss(&net)?, 0);
    for check in 0..checks {
        if check <= best_check + recipe.patience {
            for update in check * updates / checks..(check + 1) * updates / checks {
                let batch = batches.next(rng);
                let dropout = (recipe.dropout > 0.0).then_some(Dropout {
                    share: recipe.dropout,
                    rng,
                });
                let gradient = trainer.gradient(&net, batch, dropout)?;
                optimiser.step(
                    &mut net,
                    gradient,
                    (recipe.rate)(update as f32 / updates as f32),
                );
                average.blend(&net, recipe.averaging.max(4.0 / (update + 4) as f32));
            }
            let loss = trainer.validation_loss(&average)?;
            if loss < best_loss {
                (best, best_loss, best_check) = (average.clone(), loss, check);
            }
        }
        progress.advance(1.0 / checks as f64);
    }
    Ok(TrainedLstm {
        role,
        bands: trainer.bands(&best)?,
        net: best,
    })
}

fn first_weights(
    dataset: &Dataset,
    role: LstmRole,
    recipe: &Hyperparameters,
    rng: &mut Rng,
) -> Lstm {
    let layout = dataset.layout;
    let shape = Shape {
        inputs: role.input_count(layout),
        hidden: recipe.hidden,
        layers: 2,
        head: vec![recipe.hidden],
        outputs: role.prediction_count(layout) * role.outputs_each(layout.preset),
        steps: SEQUENCE,
        cell: recipe.cell,
    };
    Lstm::new(shape, rng)
}

/// Finds the outputs that are best on the whole, by AdaGrad. The network then has only to learn
/// when to depart from them, and where there is nothing to learn it stays a sound linear model.
fn fit_constants(
    dataset: &Dataset,
    role: LstmRole,
    steps: usize,
    constants: &mut [f32],
    rng: &mut Rng,
) {
    let each = role.outputs_each(Preset::Default);
    let predictions = constants
        .chunks_exact_mut(each)
        .take(role.prediction_count(dataset.layout));
    for (index, outputs) in predictions.enumerate() {
        let labelled: Vec<_> = dataset.labelled(&dataset.fitting, role, index).collect();
        let (mut slopes, mut squares) = (vec![0.0; each], vec![1e-6; each]);
        for step in 0..steps {
            let Some(&(_, basis, label)) = rng.choice(&labelled) else {
                break;
            };
            Item {
                index,
                outputs,
                slopes: &mut slopes,
                basis,
                label,
            }
            .set_slopes(Preset::Default);
            let rate = CONSTANT_RATE * (1.0 - step as f32 / steps as f32);
            for ((output, square), slope) in outputs.iter_mut().zip(&mut squares).zip(&slopes) {
                *square += slope * slope;
                *output -= rate * slope / f32::sqrt(*square);
            }
        }
    }
}

/// Deals out the examples in short runs, shuffled anew for each epoch.
struct Batches<'a> {
    examples: &'a [Example],
    run: usize,
    queue: Vec<&'a [Example]>,
    batch: Vec<&'a Example>,
}

impl<'a> Batches<'a> {
    fn next(&mut self, rng: &mut Rng) -> &[&'a Example] {
        self.batch.clear();
        while self.batch.len() + self.run <= BATCH {
            if let Some(run) = self.queue.pop() {
                self.batch.extend(run);
            } else {
                self.queue.extend(self.examples.chunks(self.run));
                rng.shuffle(&mut self.queue);
            }
        }
        &self.batch
    }
}

enum Engine {
    Kernels(Box<Pass>),
    Tensors(TensorPass),
}

struct Trainer<'a> {
    dataset: &'a Dataset<'a>,
    role: LstmRole,
    rows: SparseRows,
    engine: Engine,
    ends: Vec<usize>,
    slopes: Matrix,
}

/// One prediction of one example in a batch.
struct Item<'a> {
    index: usize,
    outputs: &'a [f32],
    slopes: &'a mut [f32],
    basis: &'a Basis,
    label: Label,
}

impl<'a> Trainer<'a> {
    fn new(dataset: &'a Dataset, role: LstmRole, gpu: Option<&candle_core::Device>) -> Self {
        let mut rows = SparseRows::new();
        for frame in &dataset.frames {
            rows.push(role.inputs(dataset.layout.preset, frame).iter().copied());
        }
        let engine = match gpu {
            None => Engine::Kernels(Box::default()),
            Some(gpu) => Engine::Tensors(TensorPass::new(gpu.clone())),
        };
        Self {
            dataset,
            role,
            rows,
            engine,
            ends: Vec::new(),
            slopes: Matrix::default(),
        }
    }

    /// Runs a batch, and shows `visit` each prediction that has an answer.
    fn forward(
        &mut self,
        net: &Lstm,
        batch: &[&Example],
        dropout: Option<Dropout>,
        mut visit: impl FnMut(Item),
    ) -> Result<()> {
        self.ends.clear();
        self.ends.extend(batch.iter().map(|example| example.frame));
        let outputs = match &mut self.engine {
            Engine::Kernels(pass) => pass.forward(net, &self.rows, &self.ends, Read::Last, dropout),
            Engine::Tensors(pass) => pass.forward(net, &self.rows, &self.ends, dropout)?,
        };
        self.slopes.reshape(batch.len(), outputs.width());
        self.slopes.fill(0.0);
        let each = self.role.outputs_each(self.dataset.layout.preset);
        for (row, example) in batch.iter().enumerate() {
            let answers = self
                .role
                .bases(&self.dataset.frames[example.frame])
                .iter()
                .zip(example.labels(self.role));
            let values = outputs
                .row(row)
                .chunks_exact(each)
                .zip(self.slopes.row_mut(row).chunks_exact_mut(each));
            for (index, (answer, (outputs, slopes))) in answers.zip(values).enumerate() {
                if let (Some(basis), &Some(label)) = answer {
                    visit(Item {
                        index,
                        outputs,
                        slopes,
                        basis,
                        label,
                    });
                }
            }
        }
        Ok(())
    }

    fn gradient(
        &mut self,
        net: &Lstm,
        batch: &[&Example],
        dropout: Option<Dropout>,
    ) -> Result<&[f32]> {
        let preset = self.dataset.layout.preset;
        self.forward(net, batch, dropout, |item| item.set_slopes(preset))?;
        match &mut self.engine {
            Engine::Kernels(pass) => Ok(pass.backward(net, &self.rows, &self.slopes)),
            Engine::Tensors(pass) => pass.backward(&self.slopes),
        }
    }

    fn validate(&mut self, net: &Lstm, mut visit: impl FnMut(Item)) -> Result<()> {
        let examples: Vec<_> = spread(&self.dataset.validation, MAX_VALIDATION).collect();
        examples
            .chunks(BATCH)
            .try_for_each(|batch| self.forward(net, batch, None, &mut visit))
    }

    fn validation_loss(&mut self, net: &Lstm) -> Result<f64> {
        let layout = self.dataset.layout;
        let mut losses = vec![f64::MIN_POSITIVE; self.role.prediction_count(layout)];
        self.validate(net, |item| {
            losses[item.index] += f64::from(item.loss(layout.preset))
        })?;
        Ok(match layout.preset {
            // In a plain sum, one burst of errors would choose the weights for every target.
            Preset::Default => losses.iter().map(|loss| loss.ln_1p()).sum(),
            _ => losses.iter().sum(),
        })
    }

    fn bands(&mut self, net: &Lstm) -> Result<Vec<Band>> {
        if self.dataset.layout.preset == Preset::Default {
            return Ok(Vec::new());
        }
        let mut residuals = vec![Vec::new(); net.shape().outputs];
        self.validate(net, |item| {
            residuals[item.index].push(item.label.offset - item.outputs[0].max(0.0))
        })?;
        Ok(residuals.iter().map(|residuals| band(residuals)).collect())
    }
}

impl Item<'_> {
    /// Squared error as published; by default, the pinball loss of the three quantiles.
    fn loss(&self, preset: Preset) -> f32 {
        if preset == Preset::Published {
            return (self.outputs[0].max(0.0) - self.label.offset).powi(2);
        }
        let predicted = read_quantiles(self.outputs, self.basis)
            .into_iter()
            .zip(QUANTILES);
        let losses = predicted
            .map(|(value, share)| (value - self.label.offset) * self.pinball_slope(value, share));
        self.label.weight * losses.sum::<f32>()
    }

    fn pinball_slope(&self, predicted: f32, share: f32) -> f32 {
        f32::from(predicted > self.label.offset) - share
    }

    fn set_slopes(self, preset: Preset) {
        if preset == Preset::Published {
            // The slope passes the output's ReLU even below zero, or a dead output could never return.
            self.slopes[0] = 2.0 * (self.outputs[0].max(0.0) - self.label.offset) / BATCH as f32;
            return;
        }
        let [low, median, high] = read_quantiles(self.outputs, self.basis);
        // The root lets calm stretches teach too, where the plain weight leaves it all to the storms.
        let weight = self.label.weight.sqrt();
        self.slopes[0] = weight * self.pinball_slope(low, QUANTILES[0]) * (low - median);
        self.slopes[1] = weight * self.pinball_slope(high, QUANTILES[2]) * (high - median);
        let slope = weight * self.pinball_slope(median, QUANTILES[1]);
        for (target, anchor) in self.slopes[2..].iter_mut().zip(self.basis.anchors) {
            *target = slope * anchor;
        }
        self.slopes
            .iter_mut()
            .for_each(|slope| *slope = slope.clamp(-MAX_SLOPE, MAX_SLOPE) / BATCH as f32);
    }
}

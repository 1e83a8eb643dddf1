//! Training one of a model's LSTMs.

use anyhow::Result;
use fastrand::Rng;

use super::TrainOptions;
use super::dataset::{Dataset, Example, SEQUENCE, band};
use super::progress::Progress;
use crate::model::features::Basis;
use crate::model::predictors::{Band, Label, LstmRole, TrainedLstm};
use crate::model::preset::LstmSettings;
use crate::nn::lstm::{Backpropagation, Dropout, Engine, Lstm, Matrix, Shape, SparseRows};
use crate::stats::spread;

const BATCH: usize = 32;
const MAX_VALIDATION: usize = 1024;
/// The first learning rate of [`fit_constants`].
const CONSTANT_RATE: f32 = 0.3;

/// Trains by backpropagation through time, and keeps the weights that do best in validation.
pub fn fit(
    dataset: &Dataset,
    role: LstmRole,
    options: &TrainOptions,
    engine: &Engine,
    progress: &Progress,
) -> Result<TrainedLstm> {
    let settings = &options.preset.settings().lstm;
    let rng = &mut Rng::with_seed(options.seed.wrapping_mul(3).wrapping_add(role as u64));
    let mut net = first_weights(dataset, role, settings, rng);
    if settings.constant_steps > 0 {
        let steps = (settings.constant_steps as f64 * options.effort.clamp(0.05, 1.0)) as usize;
        net.zero_output_layer();
        fit_constants(dataset, role, steps, net.output_bias_mut(), rng);
    }
    let mut trainer = Trainer::new(dataset, role, engine);
    let mut optimiser = (settings.optimiser)(&net);
    let mut batches = Batches {
        examples: &dataset.fitting,
        run: settings.run,
        queue: Vec::new(),
        batch: Vec::new(),
    };

    let examples = (settings.epochs * dataset.fitting.len()).min(settings.max_examples);
    let updates = ((examples / BATCH) as f64 * options.effort).ceil() as usize;
    let checks = ((settings.checks as f64 * options.effort.min(1.0)).ceil() as usize)
        .min(updates)
        .max(1);
    let mut average = net.clone();
    let (mut best, mut best_loss, mut best_check) =
        (net.clone(), trainer.validation_loss(&net)?, 0);
    for check in 0..checks {
        if check <= best_check + settings.patience {
            for update in check * updates / checks..(check + 1) * updates / checks {
                let batch = batches.next(rng);
                let dropout = (settings.dropout > 0.0).then_some(Dropout {
                    share: settings.dropout,
                    rng,
                });
                let gradient = trainer.gradient(&net, batch, dropout)?;
                optimiser.step(
                    &mut net,
                    gradient,
                    (settings.learning_rate)(update as f32 / updates as f32),
                );
                average.blend(&net, settings.averaging.max(4.0 / (update + 4) as f32));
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
    settings: &LstmSettings,
    rng: &mut Rng,
) -> Lstm {
    let layout = dataset.layout;
    let shape = Shape {
        inputs: role.input_count(layout),
        hidden: settings.hidden,
        layers: 2,
        head: vec![settings.hidden],
        outputs: role.prediction_count(layout) * layout.design().outputs_each(role),
        steps: SEQUENCE,
        cell: settings.cell,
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
    let design = dataset.layout.design();
    let each = design.outputs_each(role);
    let predictions = constants
        .chunks_exact_mut(each)
        .take(role.prediction_count(dataset.layout));
    for (index, outputs) in predictions.enumerate() {
        let labelled: Vec<_> = dataset.labelled(&dataset.fitting, role, index).collect();
        let (mut gradients, mut squares) = (vec![0.0; each], vec![1e-3; each]);
        for step in 0..steps {
            let Some(&(_, basis, label)) = rng.choice(&labelled) else {
                break;
            };
            design.gradient(outputs, basis, label, &mut gradients);
            let rate = CONSTANT_RATE * (1.0 - step as f32 / steps as f32);
            for ((output, square), gradient) in outputs.iter_mut().zip(&mut squares).zip(&gradients)
            {
                *square += gradient * gradient;
                *output -= rate * gradient / f32::sqrt(*square);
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

struct Trainer<'a> {
    dataset: &'a Dataset<'a>,
    role: LstmRole,
    rows: SparseRows,
    pass: Backpropagation,
    ends: Vec<usize>,
    gradients: Matrix,
}

/// One prediction of one example in a batch.
struct Item<'a> {
    index: usize,
    outputs: &'a [f32],
    gradients: &'a mut [f32],
    basis: &'a Basis,
    label: Label,
}

impl<'a> Trainer<'a> {
    fn new(dataset: &'a Dataset, role: LstmRole, engine: &Engine) -> Self {
        let mut rows = SparseRows::new();
        for frame in &dataset.frames {
            rows.push(role.inputs(dataset.layout, frame).iter().copied());
        }
        Self {
            dataset,
            role,
            rows,
            pass: engine.backpropagation(),
            ends: Vec::new(),
            gradients: Matrix::default(),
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
        let outputs = self.pass.forward(net, &self.rows, &self.ends, dropout)?;
        self.gradients.reshape(batch.len(), outputs.width());
        self.gradients.fill(0.0);
        let each = self.dataset.layout.design().outputs_each(self.role);
        for (row, example) in batch.iter().enumerate() {
            let answers = self
                .role
                .bases(&self.dataset.frames[example.frame])
                .iter()
                .zip(example.labels(self.role));
            let values = outputs
                .row(row)
                .chunks_exact(each)
                .zip(self.gradients.row_mut(row).chunks_exact_mut(each));
            for (index, (answer, (outputs, gradients))) in answers.zip(values).enumerate() {
                if let (Some(basis), &Some(label)) = answer {
                    visit(Item {
                        index,
                        outputs,
                        gradients,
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
        let design = self.dataset.layout.design();
        self.forward(net, batch, dropout, |item| {
            design.gradient(item.outputs, item.basis, item.label, item.gradients);
            item.gradients
                .iter_mut()
                .for_each(|entry| *entry /= BATCH as f32);
        })?;
        self.pass.backward(net, &self.rows, &self.gradients)
    }

    fn validate(&mut self, net: &Lstm, mut visit: impl FnMut(Item)) -> Result<()> {
        let examples: Vec<_> = spread(&self.dataset.validation, MAX_VALIDATION).collect();
        examples
            .chunks(BATCH)
            .try_for_each(|batch| self.forward(net, batch, None, &mut visit))
    }

    fn validation_loss(&mut self, net: &Lstm) -> Result<f64> {
        let (layout, design) = (self.dataset.layout, self.dataset.layout.design());
        let mut losses = vec![f64::MIN_POSITIVE; self.role.prediction_count(layout)];
        self.validate(net, |item| {
            losses[item.index] += f64::from(design.loss(item.outputs, item.basis, item.label))
        })?;
        Ok(losses
            .into_iter()
            .map(|loss| design.validation_term(loss))
            .sum())
    }

    fn bands(&mut self, net: &Lstm) -> Result<Vec<Band>> {
        if !self.dataset.layout.preset.settings().lstm.gives_points {
            return Ok(Vec::new());
        }
        let mut residuals = vec![Vec::new(); net.shape().outputs];
        self.validate(net, |item| {
            residuals[item.index].push(item.label.offset - item.outputs[0].max(0.0))
        })?;
        Ok(residuals.iter().map(|residuals| band(residuals)).collect())
    }
}

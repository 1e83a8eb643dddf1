//! Times the LSTM and CGP kernels in CPU time.
//!
//! With no arguments it prints a table. `networks CASE FOLDER` runs one case, prints its figure and
//! results as JSON, and leaves its problem in the folder for `comparisons/networks.py` to repeat.
//! `networks cgp-grid CSV` runs the published 90 searches on the first half of a series.

use std::hint::black_box;
use std::path::Path;

use anyhow::{Result, bail};
use fastrand::Rng;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use tailcast::input::{csv, logs};
use tailcast::model::Preset;
use tailcast::nn::cgp::{Samples, Search, Weights};
use tailcast::nn::lstm::{
    Cell, Lstm, Matrix, Optimiser, Pass, Read, Shape, SparseRows, StreamingPass,
};
use tailcast::training::{self, NodeHistory, TrainOptions};

const CASES: [&str; 5] = [
    "inference-small",
    "inference-large",
    "training-small",
    "training-large",
    "cgp",
];
const STEPS: usize = 15;
const NONZERO: usize = 50;
const WINDOWS: usize = 96;
const BATCH: usize = 64;
const OUTPUTS: usize = 3;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    match &arguments[..] {
        [] => {
            let folder = tempfile::tempdir()?;
            for case in CASES {
                let result = run(case, folder.path())?;
                let unit = result["unit"].as_str().unwrap_or_default();
                println!(
                    "{case:16} {:12.0} {unit} per CPU-second",
                    result["rate"].as_f64().unwrap_or_default()
                );
            }
        }
        [case, series] if case == "cgp-grid" => println!("{}", grid(series.as_ref())?),
        [case, folder] => println!("{}", run(case, folder.as_ref())?),
        _ => bail!("usage: networks [CASE FOLDER | cgp-grid CSV]"),
    }
    Ok(())
}

fn run(case: &str, folder: &Path) -> Result<Value> {
    Ok(match case {
        "inference-small" => Problem::new(256, 64, folder)?.infer(),
        "inference-large" => Problem::new(2049, 128, folder)?.infer(),
        "training-small" => Problem::new(256, 64, folder)?.train(),
        "training-large" => Problem::new(2049, 128, folder)?.train(),
        "cgp" => evolve(folder)?,
        _ => bail!("the cases are {}", CASES.join(", ")),
    })
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The median of three periods' rates, where each call returns the work that it did.
fn rate(mut call: impl FnMut() -> u64) -> f64 {
    let mut rates = [0.0; 3].map(|_| {
        let (start, mut work) = (cpu_seconds(), 0);
        while cpu_seconds() - start < 0.3 {
            work += call();
        }
        work as f64 / (cpu_seconds() - start)
    });
    rates.sort_by(f64::total_cmp);
    rates[1]
}

fn save(folder: &Path, name: &str, values: &[f32]) -> Result<()> {
    Ok(std::fs::write(
        folder.join(name),
        bytemuck::cast_slice(values),
    )?)
}

struct Problem {
    net: Lstm,
    rows: SparseRows,
    labels: Vec<f32>,
}

impl Problem {
    fn new(inputs: usize, hidden: usize, folder: &Path) -> Result<Self> {
        let rng = &mut Rng::with_seed(1);
        let shape = Shape {
            inputs,
            hidden,
            layers: 2,
            head: vec![hidden / 2],
            outputs: OUTPUTS,
            steps: STEPS,
            cell: Cell::Standard,
        };
        let net = Lstm::new(shape, rng);
        let (mut rows, mut dense) = (SparseRows::new(), vec![0.0; WINDOWS * inputs]);
        for window in dense.chunks_exact_mut(inputs) {
            for input in rng.choose_multiple(0..inputs, NONZERO) {
                window[input] = f32::from(rng.u8(1..20)).ln_1p();
            }
            rows.push(
                (0..)
                    .zip(window.iter().copied())
                    .filter(|entry| entry.1 > 0.0),
            );
        }
        let labels: Vec<f32> = (0..BATCH * OUTPUTS).map(|_| rng.f32()).collect();
        save(folder, "shape", &[inputs as f32, hidden as f32])?;
        save(folder, "weights", net.weights())?;
        save(folder, "windows", &dense)?;
        save(folder, "labels", &labels)?;
        Ok(Self { net, rows, labels })
    }

    /// Its result is the outputs after the last window.
    fn infer(self) -> Value {
        let (mut stream, mut outputs) = (StreamingPass::new(&self.net), [0.0; OUTPUTS]);
        let rate = rate(|| {
            for window in 0..WINDOWS {
                outputs
                    .copy_from_slice(black_box(stream.advance(&self.net, self.rows.row(window))));
            }
            WINDOWS as u64
        });
        json!({ "rate": rate, "unit": "windows", "result": outputs })
    }

    /// Its result is the mean squared error before each of the first three updates.
    fn train(mut self) -> Value {
        let ends: Vec<usize> = (STEPS - 1..).take(BATCH).collect();
        let (mut pass, mut optimiser) = (Pass::new(), Optimiser::rms_prop(&self.net));
        let mut slopes = Matrix::zeros(BATCH, self.net.shape().output_width());
        let mut update = || {
            let outputs = pass.forward(&self.net, &self.rows, &ends, Read::Last, None);
            let (count, mut loss) = (self.labels.len() as f32, 0.0);
            for (at, label) in self.labels.iter().enumerate() {
                let error = outputs.row(at / OUTPUTS)[at % OUTPUTS] - label;
                slopes.row_mut(at / OUTPUTS)[at % OUTPUTS] = 2.0 * error / count;
                loss += error * error / count;
            }
            let gradient = pass.backward(&self.net, &self.rows, &slopes);
            optimiser.step(&mut self.net, gradient, 0.001);
            loss
        };
        let losses = [update(), update(), update()];
        let rate = rate(|| {
            black_box(update());
            BATCH as u64
        });
        json!({ "rate": rate, "unit": "samples", "result": losses })
    }
}

/// Counts only the sigmoid nodes and samples that were really computed, so skipped mutants and the
/// linear output earn nothing. Its result is the last winner and its mean absolute error.
fn evolve(folder: &Path) -> Result<Value> {
    const LAGS: usize = 10;
    let rng = &mut Rng::with_seed(1);
    let wave = |step: usize| 0.45 + 0.25 * (step as f32 * std::f32::consts::TAU / 288.0).sin();
    let series: Vec<f32> = (0..4300 + LAGS)
        .map(|step| wave(step) + 0.17 * (rng.f32() - 0.5))
        .collect();
    save(folder, "series", &series)?;
    let mut samples = Samples::new(LAGS + 1, 1);
    for values in series.windows(LAGS + 1) {
        samples.push(&[&[1.0], &values[..LAGS]].concat(), &[(values[LAGS], 1.0)]);
    }
    let mut search = Search {
        seed: 0,
        nodes: 50,
        mutation: 0.1,
        weights: Weights::Redrawn,
        starts_silent: false,
        generations: 300,
        target_error: 0.0,
    };
    let rate = rate(|| {
        search.seed += 1;
        search.run(&samples).evaluations
    });
    let outcome = search.run(&samples);
    Ok(
        json!({ "rate": rate, "unit": "node-samples", "result": [outcome.error], "program": outcome.program }),
    )
}

/// On every core that it is given. Its result is each horizon's number of active nodes.
fn grid(path: &Path) -> Result<Value> {
    let series = csv::read(logs::open(path)?, &csv::CsvOptions::default())?;
    let mut windows = series.windows(series.span().0, series.step_seconds, f32::INFINITY)?;
    windows.truncate(windows.len() / 2);
    let options = TrainOptions {
        preset: Preset::Published,
        ..TrainOptions::default()
    };
    let start = cpu_seconds();
    let winners = training::evolve(&[NodeHistory { windows }], &options)?;
    let sizes: Vec<_> = winners
        .iter()
        .map(|cgp| cgp.program.active_nodes())
        .collect();
    Ok(json!({ "cpu_seconds": cpu_seconds() - start, "result": sizes }))
}

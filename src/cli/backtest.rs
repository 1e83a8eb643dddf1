use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::csv_writer::{CsvCell, CsvWriter};
use super::files::{self, cannot_write};
use super::input_args::{Input, InputArgs};
use super::output;
use super::train_args::TrainArgs;
use super::values;
use crate::input::series::infer_capacity;
use crate::model::Model;
use crate::training::MIN_WINDOWS;
use crate::training::backtest::{self, BacktestPlan, Outcome, ScoreRow, mean_coverage, mean_ratio};
use crate::types::Quantiles;
use crate::web::report::backtest::{BacktestReport, ScoreTable, target_name};

/// About a day of one-second windows. Past this a replay takes long enough to offer a quicker one.
const MANY_WINDOWS: usize = 100_000;

/// Show how well tailcast would have forecast the end of a recording
///
/// The networks train on the first part. The agent's forecaster then runs over all of it, and what
/// it said of the last part is scored beside repeating the last value.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tailcast backtest --log /var/log/nginx/access.log* --report backtest.html
  tailcast backtest --log access.log --metrics cpu.csv --horizons 0,1,15 --json
  tailcast backtest --series cpu.csv --split 0.5 --predictions predictions.csv")]
pub struct Args {
    /// The share of the input that trains; the rest is scored
    #[arg(long, default_value_t = 0.8, value_parser = |text: &str| values::share(text, 0.001, 0.999), value_name = "SHARE")]
    split: f64,

    /// How many windows ahead to predict; 0 is the estimate from the log alone [default: those of
    /// the agent that the input is long enough to test]
    #[arg(long, value_delimiter = ',', value_name = "STEPS")]
    horizons: Vec<u32>,

    /// Train no networks, as an agent with no model; this is much quicker
    #[arg(long)]
    online: bool,

    /// Also score each member of the ensemble, and the ensemble without it
    #[arg(long)]
    members: bool,

    /// Write every scored prediction to this CSV file
    #[arg(long, value_name = "CSV")]
    predictions: Option<PathBuf>,

    /// Write a self-contained page with charts
    #[arg(long, value_name = "HTML")]
    report: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    input: InputArgs,

    #[command(flatten)]
    training: TrainArgs,
}

pub fn run(args: Args) -> Result<()> {
    files::check_outputs(
        args.predictions.iter().chain(&args.report),
        &args.input.files(),
    )?;
    let mut input = args.input.load()?;
    let mut plan = BacktestPlan::new(&input.windows, args.split, &args.horizons, args.members)?;
    plan.zone = input.zone.clone();
    hide_the_future(&mut input, &plan);
    if input.windows.len() > MANY_WINDOWS {
        tracing::info!(
            "{} windows take a while to replay; wider ones, such as --window {}, are quicker",
            input.windows.len(),
            plan.window_seconds * 10
        );
    }

    let mut model = None;
    if !args.online && plan.uses_networks() {
        let options = args.training.options();
        model = backtest::fit(
            &input.windows,
            &plan,
            options,
            &output::progress("training"),
        )?;
        if model.is_none() {
            tracing::warn!(
                "the networks need {MIN_WINDOWS} windows to train on, so only the online members forecast"
            );
        }
    }

    let mut predictions = args
        .predictions
        .as_deref()
        .map(PredictionsFile::create)
        .transpose()?;
    let mut report = args.report.as_deref().map(|page| {
        (
            page,
            BacktestReport::new(&input.name, input.is_series, &input.windows, &plan),
        )
    });
    let mut record = |outcome: &Outcome| {
        if let Some((_, report)) = &mut report {
            report.add(outcome);
        }
        predictions
            .as_mut()
            .map_or(Ok(()), |file| file.add(outcome, input.is_series))
    };
    let rows = backtest::replay(
        &input.windows,
        &plan,
        model.clone(),
        &output::progress("replaying"),
        &mut record,
    )?;
    ensure!(
        !rows.is_empty(),
        "nothing after {} can be scored: a forecast needs values before and after that time, and horizon 0 needs a log with CPU data or a trained model",
        plan.test_start
    );
    predictions.map(PredictionsFile::finish).transpose()?;
    if let Some((page, report)) = report {
        files::write(page, &report.render(&rows, model.as_deref()))?;
    }
    if args.json {
        print_json(&input, &plan, model.as_deref(), &rows)
    } else {
        print_table(&input, &plan, &rows)
    }
}

fn hide_the_future(input: &mut Input, plan: &BacktestPlan) {
    if input.capacity_is_inferred {
        let infer = |highest| infer_capacity(highest, input.is_percent);
        let capacity = backtest::infer_from_the_past(&mut input.windows, plan.model_from, infer);
        if input.capacity.replace(capacity.into()) != Some(capacity.into()) {
            tracing::info!(
                "the training part suggests a capacity of {capacity}, which holds until a value passes it"
            );
        }
    }
}

fn print_json(
    input: &Input,
    plan: &BacktestPlan,
    model: Option<&Model>,
    rows: &[ScoreRow],
) -> Result<()> {
    let result = |row: &ScoreRow| {
        let mut result = json!(row);
        result["target"] = target_name(row.target, input.is_series).into();
        result
    };
    output::json(&json!({
        "window_seconds": plan.window_seconds,
        "train_windows": plan.split,
        "test_windows": input.windows.len() - plan.split,
        "test_start": plan.test_start.seconds(),
        "capacity": input.capacity,
        "model": model.map(Model::version),
        "results": rows.iter().map(result).collect::<Vec<_>>(),
    }))
}

fn print_table(input: &Input, plan: &BacktestPlan, rows: &[ScoreRow]) -> Result<()> {
    let tested = input.windows.len() - plan.split;
    tracing::info!(
        "scored {tested} windows of {} s from {}; a model's column is its MAE over the last value's, so below 1 is better",
        plan.window_seconds,
        plan.test_start
    );
    let table = ScoreTable::new(rows, plan, input.is_series);
    output::table(&table.header(), &table.rows)?;
    if let Some((ratio, coverage)) = mean_ratio(rows).zip(mean_coverage(rows)) {
        tracing::info!(
            "overall, the forecasts' error is {ratio:.2} of the last value's, and {:.0}% of values lie in the 80% band",
            coverage * 100.0
        );
    }
    Ok(())
}

/// The file of `--predictions`, whose errors name it.
struct PredictionsFile {
    path: PathBuf,
    rows: CsvWriter<File>,
}

impl PredictionsFile {
    fn create(path: &Path) -> Result<Self> {
        let header = "timestamp target horizon model p10 p50 p90 actual".split(' ');
        let rows = File::create(path).and_then(|file| CsvWriter::start(file, header));
        Ok(Self {
            path: path.into(),
            rows: rows.with_context(|| cannot_write(path))?,
        })
    }

    fn add(&mut self, outcome: &Outcome, is_series: bool) -> Result<()> {
        let Quantiles { p10, p50, p90 } = outcome.quantiles;
        let model = outcome.model.to_string();
        let keys = [
            CsvCell::Integer(outcome.at.seconds()),
            CsvCell::Text(target_name(outcome.target, is_series)),
            CsvCell::Integer(outcome.horizon.into()),
            CsvCell::Text(&model),
        ];
        let values = [p10, p50, p90, outcome.actual].map(|value| CsvCell::Single(value as f32));
        let written = self.rows.row(keys.into_iter().chain(values));
        written.with_context(|| cannot_write(&self.path))
    }

    fn finish(self) -> Result<()> {
        self.rows.finish().with_context(|| cannot_write(&self.path))
    }
}

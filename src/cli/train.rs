use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::files::{check_outputs, replace};
use super::input_args::{Input, InputArgs};
use super::output;
use super::train_args::TrainArgs;
use crate::model::predictors::TrainedCgp;
use crate::model::{Model, Validation};
use crate::training::{NodeHistory, TrainOptions, train};
use crate::types::{Target, Template};

const TEMPLATES_SHOWN: usize = 10;

/// Fit a model to logs or a series, for `agent --model`
///
/// The last fifth of the input is held back, to choose the weights and to give the errors shown.
/// For errors on data that had no part in training, use `backtest`.
#[derive(clap::Args)]
#[command(after_help = "Example:
  tailcast train --log demo/access.log.zst --metrics demo/metrics.csv \\
      --out site.model")]
pub struct Args {
    /// Where to write the model
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Also write the CGP networks here, as Graphviz graphs
    #[arg(long, value_name = "FILE")]
    dot: Option<PathBuf>,
    /// How many windows ahead to forecast [default: those that reach 1, 5, 15 and 60 s, or 1 to 6 for windows of a minute or more]
    #[arg(long, value_name = "STEPS", value_delimiter = ',')]
    horizons: Vec<u32>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    training: TrainArgs,
}

pub fn run(args: Args) -> Result<()> {
    check_outputs(
        [&args.out].into_iter().chain(&args.dot),
        &args.input.files(),
    )?;
    let inputs = args.input.load_nodes()?;
    let (name, is_series) = (inputs[0].name.clone(), inputs[0].is_series);
    if !is_series && inputs[0].capacity_is_inferred && inputs[0].capacity == Some(100.0) {
        tracing::warn!(
            "the CPU looks like a percentage, but an agent measures cores: convert the column before giving this model to one"
        );
    }
    let longest = inputs.iter().map(|input| input.windows.len()).max();
    let farthest = longest.unwrap_or(0) / 2;
    if let Some(horizon) = args.horizons.iter().find(|&&h| h as usize > farthest) {
        bail!(
            "horizon {horizon} is too far for {name}, which can teach {farthest}; horizons count windows of {} s",
            inputs[0].window_seconds
        );
    }
    let options = TrainOptions {
        horizons: args.horizons,
        ..args.training.options()
    };
    let histories = inputs
        .into_iter()
        .map(|Input { windows, .. }| NodeHistory { windows });
    let histories: Vec<_> = histories.collect();
    let model = train(&histories, &options, &output::progress("training"));
    let model = model.with_context(|| format!("cannot train on {name}"))?;

    let report = TrainReport {
        model: &model,
        is_series,
    };
    replace(&args.out, &model.to_bytes())?;
    if let Some(path) = &args.dot {
        replace(path, report.graphs().as_bytes())?;
    }
    match args.json {
        true => output::json(&report.json()),
        false => Ok(report.print(&args.out)?),
    }
}

struct TrainReport<'a> {
    model: &'a Model,
    is_series: bool,
}

impl TrainReport<'_> {
    fn name(&self, target: Target) -> &'static str {
        if self.is_series {
            "value"
        } else {
            target.name()
        }
    }

    fn costliest(&self) -> Vec<(Template, f64)> {
        let prices = self.model.prices();
        let listed = prices.iter().flat_map(|prices| prices.list());
        let mut costs: Vec<_> = listed
            .map(|(template, cost)| (template.clone(), cost))
            .collect();
        costs.sort_by(|a, b| b.1.total_cmp(&a.1));
        costs
    }

    fn graphs(&self) -> String {
        let inputs = self.model.summary().preset.design().cgp_input_names();
        let graph = |cgp: &TrainedCgp| {
            cgp.program.to_dot(
                &format!("{} +{}", self.name(cgp.target), cgp.horizon),
                &inputs,
            )
        };
        self.model.contents().cgps.iter().map(graph).collect()
    }

    fn json(&self) -> serde_json::Value {
        let (model, summary) = (self.model, self.model.summary());
        let validation = |row: &Validation| {
            json!({
                "target": self.name(row.target), "horizon": row.horizon, "model": row.network,
                "mae": row.mae, "last_value_mae": row.last_value_mae,
            })
        };
        let cgp = |cgp: &TrainedCgp| {
            json!({
                "target": self.name(cgp.target), "horizon": cgp.horizon, "points": cgp.program.outputs(),
                "active_nodes": cgp.program.active_nodes(), "critical_path": cgp.program.critical_path(),
            })
        };
        let cost = |(template, cost)| json!({ "template": template, "cpu_seconds": cost });
        json!({
            "version": model.version(),
            "preset": summary.preset,
            "seed": summary.seed,
            "windows": summary.windows,
            "window_seconds": model.window_seconds(),
            "templates": model.vocabulary().len(),
            "validation": summary.validation.iter().map(validation).collect::<Vec<_>>(),
            "cgp": model.contents().cgps.iter().map(cgp).collect::<Vec<_>>(),
            "idle_cpu": model.costs().map(|costs| costs.idle()),
            "costs": self.costliest().into_iter().map(cost).collect::<Vec<_>>(),
        })
    }

    fn print(&self, path: &Path) -> io::Result<()> {
        let (model, mut out) = (self.model, io::stdout());
        let (windows, seconds) = (model.summary().windows, model.window_seconds());
        writeln!(
            out,
            "Wrote model {} to {}, from {windows} windows of {seconds} s.",
            model.version(),
            path.display()
        )?;
        writeln!(
            out,
            "\nError on the last fifth, over that of repeating the last value (below 1 is better):"
        )?;
        let header = [
            "target",
            "horizon",
            "lstm",
            "history-lstm",
            "cgp",
            "cgp nodes",
            "cgp path",
        ];
        output::table(&header, &self.error_rows())?;

        if model.costs().is_some() {
            writeln!(out, "\nThe costliest templates:")?;
            let row = |(template, cost): (Template, f64)| {
                vec![format!("{:.2}", cost * 1e3), template.to_string()]
            };
            let rows: Vec<_> = self
                .costliest()
                .into_iter()
                .take(TEMPLATES_SHOWN)
                .map(row)
                .collect();
            output::table(&["cpu ms", "template"], &rows)?;
        } else if !self.is_series {
            writeln!(
                out,
                "\nNo costs were learned: they need CPU figures below capacity, from --metrics."
            )?;
        }
        Ok(())
    }

    fn error_rows(&self) -> Vec<Vec<String>> {
        let mut rows = std::collections::BTreeMap::new();
        let blank = |target, horizon: u32| {
            let cells = [self.name(target).into(), horizon.to_string()].into_iter();
            cells.chain(vec![String::from("-"); 5]).collect::<Vec<_>>()
        };
        for found in self
            .model
            .summary()
            .validation
            .iter()
            .filter(|row| row.last_value_mae > 0.0)
        {
            let row = rows
                .entry((found.target, found.horizon))
                .or_insert_with(|| blank(found.target, found.horizon));
            row[2 + found.network as usize] = format!("{:.2}", found.mae / found.last_value_mae);
        }
        for cgp in &self.model.contents().cgps {
            let row = rows
                .entry((cgp.target, cgp.horizon))
                .or_insert_with(|| blank(cgp.target, cgp.horizon));
            row[5] = cgp.program.active_nodes().to_string();
            row[6] = cgp.program.critical_path().to_string();
        }
        rows.into_values().collect()
    }
}

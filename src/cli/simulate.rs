use std::path::PathBuf;

use anyhow::Result;

use super::input_args::InputArgs;
use super::{files, output, values};
use crate::config::Config;
use crate::power::{PowerModel, Scenario, simulate};
use crate::web::report;

/// Score the power policy on the second half of a trace
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailcast simulate --series demo/metrics.csv --report power.html
  tailcast simulate --series cores-used.csv --unscaled --cpus 16 --no-frequency")]
pub struct Args {
    /// The simulated machine's CPUs
    #[arg(long, value_name = "N", default_value_t = Scenario::default().cpus, value_parser = clap::value_parser!(u32).range(1..=8192))]
    cpus: u32,
    /// The share of the machine to which the first half's highest value is scaled
    #[arg(long, value_name = "SHARE", default_value_t = Scenario::PEAK_SHARE, value_parser = |text: &str| values::share(text, 0.001, 10.0))]
    peak: f64,
    /// Take the trace to be in CPUs already
    #[arg(long, conflicts_with = "peak")]
    unscaled: bool,
    /// Simulate a machine that cannot park cores
    #[arg(long)]
    no_parking: bool,
    /// Simulate a machine that cannot limit its frequency
    #[arg(long, conflicts_with = "no_parking")]
    no_frequency: bool,
    /// A TOML file whose [control.policy] sets the policy and the levers' delays
    #[arg(long, value_name = "FILE", env = "TAILCAST_CONFIG")]
    config: Option<PathBuf>,
    /// Power that no lever changes
    #[arg(long, value_name = "WATTS", default_value_t = PowerModel::default().base_watts, value_parser = watts)]
    base_watts: f64,
    /// Power of each online CPU, even idle
    #[arg(long, value_name = "WATTS", default_value_t = PowerModel::default().cpu_watts, value_parser = watts)]
    cpu_watts: f64,
    /// Extra power of a CPU that is busy at full frequency
    #[arg(long, value_name = "WATTS", default_value_t = PowerModel::default().busy_watts, value_parser = watts)]
    busy_watts: f64,
    /// Write a page that plots demand against capacity
    #[arg(long, value_name = "HTML")]
    report: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: Args) -> Result<()> {
    let scenario = Scenario {
        cpus: args.cpus,
        parks_cores: !args.no_parking,
        limits_frequency: !args.no_frequency,
        peak_share: (!args.unscaled).then_some(args.peak),
        policy: Config::load(args.config.as_deref())?.control.policy,
        power: PowerModel {
            base_watts: args.base_watts,
            cpu_watts: args.cpu_watts,
            busy_watts: args.busy_watts,
        },
    };
    let inputs = [args.input.files(), Vec::from_iter(args.config.clone())].concat();
    files::check_outputs(&args.report, &inputs)?;
    let input = args.input.load()?;
    let simulation = simulate(&input.windows, &scenario, output::progress("simulating"))?;
    if let Some(path) = &args.report {
        files::write(
            path,
            &report::simulate::page(&input.name, &scenario, &simulation),
        )?;
    }
    if args.json {
        return output::json(&serde_json::json!({
            "results": simulation.outcomes(),
            "steps": simulation.times.len(),
            "step_seconds": simulation.step_seconds,
            "scale": simulation.scale,
            "reactive_factor": simulation.reactive_factor,
            "scenario": scenario,
        }));
    }
    tracing::info!("{}", report::simulate::assumptions(&scenario, &simulation));
    Ok(output::table(
        &report::simulate::COLUMNS,
        &simulation.outcomes().map(report::simulate::row),
    )?)
}

fn watts(text: &str) -> Result<f64, String> {
    values::number(text, 0.0, 1e6)
}

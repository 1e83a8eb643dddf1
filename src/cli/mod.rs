//! The command line: one short file for each command.

mod agent;
mod aggregator;
mod backtest;
mod certs;
mod check;
mod control;
mod demo;
mod generate;
mod history;
mod inspect;
mod manual;
mod models;
mod run;
mod simulate;
mod train;
mod watch;
mod whatif;

pub mod daemon_args;
pub mod history_args;
pub mod input_args;
pub mod log_args;
pub mod output;
pub mod predictions;
pub mod remote_args;
pub mod service_args;
pub mod train_args;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Forecasts CPU, request rate, latency and errors from nginx and MySQL logs.
#[derive(Parser)]
#[command(name = "tailcast", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "one value exists, once")]
enum Command {
    Demo(demo::Args),
    Run(run::Args),
    Agent(agent::Args),
    Aggregator(aggregator::Args),
    Watch(watch::Args),
    Check(check::Args),
    Inspect(inspect::Args),
    Backtest(backtest::Args),
    Train(train::Args),
    Whatif(whatif::Args),
    Generate(generate::Args),
    Control(control::Args),
    Simulate(simulate::Args),
    History(history::Args),
    Models(models::Args),
    Certs(certs::Args),
    Manual(manual::Args),
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Demo(args) => demo::run(args),
            Self::Run(args) => run::run(args),
            Self::Agent(args) => agent::run(args),
            Self::Aggregator(args) => aggregator::run(args),
            Self::Watch(args) => watch::run(args),
            Self::Check(args) => check::run(args),
            Self::Inspect(args) => inspect::run(args),
            Self::Backtest(args) => backtest::run(args),
            Self::Train(args) => train::run(args),
            Self::Whatif(args) => whatif::run(args),
            Self::Generate(args) => generate::run(args),
            Self::Control(args) => control::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::History(args) => history::run(args),
            Self::Models(args) => models::run(args),
            Self::Certs(args) => certs::run(args),
            Self::Manual(args) => manual::run(args),
        }
    }
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    output::log_to_stderr();
    match command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tailcast: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// `tailcast … | head` is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<std::io::Error>();
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

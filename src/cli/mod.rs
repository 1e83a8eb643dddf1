//! The command line: one short file for each command.

// `println!` and `eprintln!` panic on a closed pipe.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod agent;
mod aggregator;
mod backtest;
mod certs;
mod check;
mod control;
mod demo;
mod erase;
mod forecast;
mod generate;
mod history;
mod import;
mod inspect;
mod inspect_text;
mod manual;
mod models;
mod nodes;
mod run;
mod simulate;
mod train;
mod watch;
mod whatif;

pub mod csv_writer;
pub mod daemon_args;
pub mod files;
pub mod history_args;
pub mod input_args;
pub mod log_args;
pub mod metric_args;
pub mod output;
pub mod predictions;
pub mod range_args;
pub mod recording_args;
pub mod remote_args;
pub mod service_args;
pub mod train_args;
pub mod values;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Forecasts CPU, request rate, latency and errors from nginx and MySQL logs.
#[derive(Parser)]
#[command(name = "tailcast", version, max_term_width = 100)]
#[command(after_help = "Examples:
  tailcast demo
  tailcast check /var/log/nginx/access.log
  tailcast run /var/log/nginx/access.log")]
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
    Forecast(forecast::Args),
    Whatif(whatif::Args),
    Generate(generate::Args),
    Control(control::Args),
    Simulate(simulate::Args),
    History(history::Args),
    Import(import::Args),
    Models(models::Args),
    Nodes(nodes::Args),
    Erase(erase::Args),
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
            Self::Forecast(args) => forecast::run(args),
            Self::Whatif(args) => whatif::run(args),
            Self::Generate(args) => generate::run(args),
            Self::Control(args) => control::run(args),
            Self::Simulate(args) => simulate::run(args),
            Self::History(args) => history::run(args),
            Self::Import(args) => import::run(args),
            Self::Models(args) => models::run(args),
            Self::Nodes(args) => nodes::run(args),
            Self::Erase(args) => erase::run(args),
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
            output::note(format_args!("tailcast: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// `tailcast … | head` is no failure.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<std::io::Error>();
    cause.is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// The arguments of a shell command, up to its first redirection or `&&`.
    fn words(line: &str) -> Vec<&str> {
        let words = line
            .split('\'')
            .enumerate()
            .flat_map(|(index, part)| match index % 2 {
                0 => part.split_whitespace().collect(),
                _ => vec![part],
            });
        words
            .skip_while(|word| *word != "tailcast")
            .take_while(|word| ![">", "&&"].contains(word))
            .collect()
    }

    fn check_help(command: &clap::Command) {
        let name = command.get_name();
        let about = command.get_about().unwrap().to_string();
        assert!(!about.starts_with("Shows"), "{name}: {about}");
        let examples = command.get_after_help().expect(name).to_string();
        // A longer line would be wrapped in mid-command on a narrow terminal.
        assert!(examples.lines().all(|line| line.len() <= 80), "{examples}");
        let examples = examples.replace("\\\n", "").replace("sudo -u tailcast", "");
        for line in examples.lines().skip(1) {
            let parsed = Cli::try_parse_from(words(line));
            assert_eq!(parsed.err().map(|error| error.to_string()), None, "{line}");
        }
        command.get_subcommands().for_each(check_help);
    }

    #[test]
    fn every_help_has_examples_that_fit_and_parse() {
        check_help(&Cli::command());
    }
}

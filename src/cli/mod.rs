//! The command line: one short file for each command.

pub mod output;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Forecasts CPU, request rate, latency and errors from nginx and MySQL logs.
#[derive(Parser)]
#[command(name = "tailcast", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

impl Command {
    fn run(self) -> Result<()> {
        match self {}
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

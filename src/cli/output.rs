//! How every command prints: data to stdout, progress and logs to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use comfy_table::{CellAlignment, Table};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

const PROGRESS_STEPS: u64 = 1000;

/// Logs at the level in `TAILCAST_LOG`, by default `info`.
pub fn log_to_stderr() {
    use tracing_subscriber::filter::{LevelFilter, Targets};
    use tracing_subscriber::prelude::*;

    let level = std::env::var("TAILCAST_LOG").ok();
    let level = level.and_then(|name| name.parse().ok());
    let filter = Targets::new().with_target("tailcast", level.unwrap_or(LevelFilter::INFO));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        .without_time();
    tracing_subscriber::registry()
        .with(lines)
        .with(filter)
        .init();
}

/// A line on stderr. Unlike `eprintln!`, it does not panic when that is a closed pipe.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// One JSON value on one line.
pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    let line = serde_json::to_string(value)?;
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Aligned columns on a terminal, and tab-separated lines in a pipe. Columns of numbers align right.
pub fn table(header: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if !out.is_terminal() {
        writeln!(out, "{}", header.join("\t"))?;
        return rows
            .iter()
            .try_for_each(|row| writeln!(out, "{}", row.join("\t")));
    }
    writeln!(out, "{}", aligned(header, rows))
}

pub fn aligned(header: &[&str], rows: &[Vec<String>]) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        let mut cells = rows.iter().filter_map(|row| row.get(index));
        if cells.all(|cell| !cell.starts_with(char::is_alphabetic)) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// A bar on a terminal's stderr, moved by calling the result with the share done. It clears on drop.
pub fn progress(label: &'static str) -> impl Fn(f64) + Sync {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent:>3}% {eta:>4}");
    let bar = ProgressBar::new(PROGRESS_STEPS)
        .with_style(style.expect("the template is valid"))
        .with_message(label)
        .with_finish(ProgressFinish::AndClear);
    move |share| bar.set_position((share * PROGRESS_STEPS as f64) as u64)
}

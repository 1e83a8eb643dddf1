use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::csv_writer::{CsvCell, CsvWriter};
use super::log_args::LogArgs;
use super::{inspect_text, output};
use crate::input::logs::{audit_logs, count_logs};
use crate::input::sequence::with_quiet;
use crate::logs::Format;
use crate::pipeline::{Pipeline, Totals};
use crate::templates::MALFORMED;
use crate::types::{Target, Template, Timestamp, Window};

/// Show what tailcast reads in finished logs: totals, windows, templates or labels
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  tailcast inspect /var/log/nginx/access.log*
  tailcast inspect --templates --route '/users/{name}' access.log
  tailcast inspect --labels access.log
  tailcast inspect --windows --window 60 slow.log.zst > minutes.csv")]
pub struct Args {
    /// Logs or globs, in any order: plain, .gz, .zst, or - for standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,

    #[command(flatten)]
    reading: LogArgs,

    /// Print a CSV row for each window
    #[arg(long, conflicts_with = "text")]
    windows: bool,

    /// Print every template that could leave the node; those with a count of 0 only from an agent
    /// that started at another time
    #[arg(long, group = "text")]
    templates: bool,

    /// Print the name that each label such as {#3fa} stands for, and the config line that reveals it
    #[arg(long, group = "text")]
    labels: bool,

    /// Also list the backends that this variable gives, such as '$host'
    #[arg(long, value_name = "VARIABLE", requires = "text")]
    split_by: Option<String>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut settings = args.reading.settings();
    settings.split_by = args.split_by;
    let mut counts = foldhash::HashMap::<Template, u64>::default();
    let mut windows = BTreeMap::new();
    let mut add = |window: Window| {
        if args.windows {
            // Rows name no templates, and these would take most of the memory.
            return window.totals().roll_into(&mut windows, window.seconds);
        }
        for count in window.templates {
            match counts.get_mut(&count.template) {
                Some(total) => *total += count.total(),
                None => _ = counts.insert(count.template.clone(), count.total()),
            }
        }
    };
    let progress = output::progress("reading");
    let (totals, format, audited) = if args.templates || args.labels {
        let (pipeline, format) = audit_logs(&args.logs, &settings, &progress, &mut add)?;
        (pipeline.totals().clone(), format, Some(pipeline))
    } else {
        let (totals, format) = count_logs(&args.logs, &settings, &progress, &mut add)?;
        (totals, format, None)
    };
    drop(progress);
    warn(&totals, &format);
    let malformed = counts.get(&Template::new(MALFORMED));
    if malformed.is_some_and(|&count| count > totals.events / 2) {
        tracing::warn!("most requests are {MALFORMED}: check that the format fits the log");
    }
    if args.windows {
        print_windows(with_quiet(windows.into_values()), args.json)
    } else if let Some(audit) = audited.as_ref().and_then(Pipeline::audit) {
        match args.labels {
            true => inspect_text::print_labels(counts, audit, args.json),
            false => inspect_text::print_templates(counts, audit, args.json),
        }
    } else {
        print_totals(&totals, &format, counts.len(), args.json)
    }
}

fn warn(totals: &Totals, format: &Format) {
    for note in &format.notes {
        tracing::info!("{note}");
    }
    if totals.unparsed > totals.events / 10 {
        let lines = totals.unparsed;
        tracing::warn!("lines that do not fit the format ({format}) were skipped: {lines}");
    }
}

fn print_totals(totals: &Totals, format: &Format, templates: usize, as_json: bool) -> Result<()> {
    let second = |time: Option<Timestamp>| time.map(|time| time.floor(1).to_string());
    let fields = [
        ("format", json!(format.name)),
        ("log_format", json!(format.layout)),
        ("events", json!(totals.events)),
        ("unparsed", json!(totals.unparsed)),
        ("excluded", json!(totals.excluded)),
        ("errors", json!(totals.errors)),
        ("bytes", json!(totals.bytes)),
        (
            "latency_seconds",
            json!(totals.latency_micros.map(|micros| micros as f64 / 1e6)),
        ),
        ("templates", json!(templates)),
        ("first", json!(second(totals.first))),
        ("last", json!(second(totals.last))),
    ];
    if as_json {
        let fields = fields.into_iter().chain([("notes", json!(format.notes))]);
        return output::json(&Value::from_iter(fields));
    }
    let mut out = io::stdout().lock();
    for (name, value) in fields {
        match value {
            Value::Null if name == "log_format" => {}
            Value::Null => writeln!(out, "{name:16} not in the log")?,
            Value::String(text) => writeln!(out, "{name:16} {text}")?,
            number => writeln!(out, "{name:16} {number}")?,
        }
    }
    Ok(())
}

/// The columns after `timestamp`. `requests` is a count, and the other targets have their own units.
fn columns(window: &Window) -> [(&'static str, Option<f64>); 8] {
    let target = |target: Target| (target.name(), window.value(target));
    [
        ("requests", Some(window.requests() as f64)),
        ("rejected", Some(window.rejected() as f64)),
        ("errors", window.errors.map(|errors| errors as f64)),
        ("bytes", window.bytes.map(|bytes| bytes as f64)),
        target(Target::Latency),
        target(Target::LatencyP99),
        target(Target::Throughput),
        target(Target::ErrorRate),
    ]
}

fn print_windows(windows: impl Iterator<Item = Window>, as_json: bool) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    if as_json {
        write!(out, "{{\"windows\":[")?;
        for (index, window) in windows.enumerate() {
            let mut row =
                Map::from_iter(columns(&window).map(|(name, value)| (name.into(), json!(value))));
            row.insert("timestamp".into(), json!(window.start.seconds()));
            write!(
                out,
                "{}{}",
                if index > 0 { "," } else { "" },
                Value::from(row)
            )?;
        }
        writeln!(out, "]}}")?;
        return Ok(out.flush()?);
    }
    let names = columns(&Window::unknown(Timestamp::default(), 1)).map(|(name, _)| name);
    let mut rows = CsvWriter::start(out, ["timestamp"].into_iter().chain(names))?;
    for window in windows {
        let cell = |(_, value): (_, Option<f64>)| {
            CsvCell::Number(value.map(|value| (value * 1e9).round() / 1e9))
        };
        let start = CsvCell::Integer(window.start.seconds());
        rows.row([start].into_iter().chain(columns(&window).map(cell)))?;
    }
    Ok(rows.finish()?)
}
